"""The record of what happened in a run, from which every report is made."""

import math
from dataclasses import InitVar, dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any, Literal, TypeVar, cast

from runner.errors import counted

Status = Literal["pass", "fail", "error", "timeout", "interrupted", "skipped"]

VERSION = 1
_REPR_LENGTH = 230  # pytest cuts the middle out of a `repr` of more than 240 characters.
STEPS = ("read", "upload", "compute", "download", "write")
METRICS = ("top1", "top5", "map", "map50", "miou")
_Kind = TypeVar("_Kind")
_UNREPORTED = {"reported": False}


@dataclass
class Mismatch:
    """How one frame differs from its golden. Fields that the kind of golden does not give are None."""

    frame: int
    source: str
    reason: str
    plane: int | None = None
    channel: str | None = None
    x: int | None = None
    y: int | None = None
    index: list[int] | None = None  # The position in a tensor.
    output: Any = None
    golden: Any = None
    missed: int | None = None  # How many of the frame's `samples` are outside the tolerance.
    samples: int | None = None
    max_abs_error: int | float | None = None


@dataclass
class Picture:
    caption: str
    png: bytes
    mark: tuple[float, float] | None = None  # A point to highlight, as fractions of the width and height.


@dataclass
class MismatchDetails:
    """What the HTML report shows of a mismatch."""

    pictures: list[Picture]  # They show the worst frame.
    measure: str
    errors: list[tuple[int, float]]  # The first frame number and the largest error of each group of frames.


@dataclass
class WrongFile:
    """An input frame whose result differs from its truth, or from its golden record."""

    source: str
    frame: int | None  # None if the file could not be read.
    source_frame: int
    reason: str
    picture: str = field(default="", repr=False, metadata=_UNREPORTED)  # A data URL.


@dataclass
class ClassScore:
    label: str
    score: float  # Its top-1 accuracy, average precision or IoU.
    count: int  # Its frames, boxes or pixels in the truth.
    mistakes: str


@dataclass
class AccuracyResult:
    """The scores against the truth. Those that its kind does not give are None."""

    top1: float | None = None
    top5: float | None = None
    map: float | None = None
    map50: float | None = None
    miou: float | None = None
    below_bound: list[str] = field(default_factory=list)  # The names of the metrics that fail.
    frames: int = 0
    wrong: int = 0
    classes: list[ClassScore] = field(default_factory=list, repr=False)  # The worst is first, in both lists.
    wrong_files: list[WrongFile] = field(default_factory=list, repr=False)

    @property
    def metrics(self) -> dict[str, float]:
        return {name: score for name in METRICS if (score := getattr(self, name)) is not None}


@dataclass
class GoldenResult:
    checked: int = 0
    mismatched: int = 0
    first_mismatch: int | None = None
    max_abs_error: int | float | None = None
    first: Mismatch | None = None
    worst: Mismatch | None = None
    passing_tolerance: dict[str, int | float] | None = None
    min_psnr: float | None = None
    min_ssim: float | None = None
    top1_agreement: float | None = None
    updated: list[str] = field(default_factory=list)
    wrong_files: list[WrongFile] = field(default_factory=list, repr=False)  # Only for records.
    has_passed: bool = field(default=False, repr=False, metadata=_UNREPORTED)  # The executor may still have failed.
    exhibit: MismatchDetails | None = field(default=None, repr=False, metadata=_UNREPORTED)


@dataclass
class ExecutorResult:
    name: str
    status: Status
    message: str = ""
    devices: list[str] = field(default_factory=list)
    pid: int | None = None
    attempts: int = 0
    frames: int = 0
    dropped: int = 0  # How many of `frames` a stage left out of the outputs.
    resumed_from: int = 0
    skipped_inputs: list[str] = field(default_factory=list)
    setup_seconds: float = 0.0
    seconds: float = 0.0
    fps: float = 0.0
    busy: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STEPS, 0.0))
    golden: GoldenResult | None = None
    notes: list[str] = field(default_factory=list)
    host: str | None = None  # The cluster node that ran it. With shards, all their nodes, separated by commas.
    is_from_earlier_run: bool = field(default=False, repr=False, metadata=_UNREPORTED)  # A resume had nothing to do.
    accuracy: AccuracyResult | None = None


def _overall(statuses: list[Status]) -> Status:
    found = set(statuses)
    if found in ({"pass"}, {"skipped"}):
        return statuses[0]
    return "interrupted" if "interrupted" in found and not found & {"fail", "error", "timeout"} else "fail"


@dataclass
class JobResult:
    name: str
    file: str | None
    status: Status = field(init=False)
    executors: list[ExecutorResult]
    case: dict[str, Any] | None = None  # The values of the job's matrix, if it has one.

    def __post_init__(self) -> None:
        self.status = _overall([executor.status for executor in self.executors])


@dataclass
class Result:
    version: int = field(init=False, default=VERSION)
    status: Status = field(init=False)
    jobs: list[JobResult]
    interrupted: InitVar[bool] = False

    def __post_init__(self, interrupted: bool) -> None:
        self.status = "interrupted" if interrupted else _overall([job.status for job in self.jobs])

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    def __bool__(self) -> bool:
        """A result is true only if it passed, so that `assert runner.run(job)` cannot pass wrongly."""
        return self.passed

    def __repr__(self) -> str:
        """Gives the first reason for not passing, since pytest shows a few hundred characters of a failed `assert`."""
        if not (reasons := self._reasons()):
            return f"<Result {self.status}: {counted(sum(len(job.executors) for job in self.jobs), 'executor')}>"
        others = f" (and {len(reasons) - 1} more)" if reasons[1:] else ""
        text, *details = reasons[0].splitlines()
        for line in details:
            if len(longer := f"{text}; {line.strip()}") + len(others) > _REPR_LENGTH:
                break
            text = longer
        return f"<Result {text}{others}>"

    def __str__(self) -> str:
        """Gives the whole message of each executor that did not pass."""
        return "\n".join(self._reasons()) or repr(self)

    def _reasons(self) -> list[str]:
        """Returns a message for each executor that did not pass, with the interrupted and skipped ones last."""
        unpassed = [(job, each) for job in self.jobs for each in job.executors if each.status != "pass"]
        unpassed.sort(key=lambda pair: pair[1].status in ("interrupted", "skipped"))
        return [f"{each.status}: {job.name}/{each.name}: {each.message}" for job, each in unpassed]

    def to_dict(self) -> dict[str, Any]:
        """Returns what `--report` writes."""
        record: dict[str, Any] = plain(self)
        return record


def restored(kind: type[_Kind], stored: dict[str, Any]) -> _Kind:
    """Rebuilds a dataclass from what `dataclasses.asdict` made of it."""
    value: _Kind = _adapter(cast(Any, kind)).validate_python(stored)
    return value


@cache
def _adapter(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def plain(value: Any) -> Any:
    """Returns a result, or any part of one, as values that JSON can hold."""
    if is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in fields(value) if f.metadata != _UNREPORTED}
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [plain(each) for each in value]
    # JSON has no such numbers.
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
