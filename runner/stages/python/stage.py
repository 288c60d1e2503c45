import os
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import PrivateAttr

from runner import limits
from runner.cores import usable_cores
from runner.errors import os_problem
from runner.frames.spec import FrameSpec, NamedSpec, TensorSpec
from runner.keys.kinds import PATH, TEXT, VALUE_NAME, Kind, UserPath, several, whole
from runner.keys.model import key
from runner.keys.tree import described
from runner.stages.core.declared_output import OUTPUT, declared_spec
from runner.stages.core.host import HostContext, HostStage, HostStep
from runner.stages.core.values import Need, StageInputs
from runner.stages.core.wiring import Wiring
from runner.stages.python.arguments import INFO, keyword_for
from runner.stages.python.definition import DefinitionKind, advice_if_absent, definition_of, read_tree
from runner.stages.python.function import FunctionKeys, FunctionStep

# Workers wait for one another at the end of each batch, so each needs several frames of it.
_FRAMES_PER_WORKER, _LEAST_FRAMES = 4, 16
_COUNT = whole(1, limits.WORKERS)


def _workers(value: Any) -> int | str:
    if str(value).strip().lower() == "auto":
        return "auto"
    try:
        return int(_COUNT.read(value))
    except ValueError:
        raise ValueError(f"expected auto or a {_COUNT.text}, not {described(value)}") from None


_WORKERS = Kind(_workers, f"auto, or a {_COUNT.text}", {"anyOf": [{"enum": ["auto"]}, _COUNT.schema]})


class Python(HostStage):
    """Calls your function or class on each frame. It returns an array, a dict as a record, or None to drop it."""

    label = "python"
    takes_mosaic = True
    runs_user_code = True
    takes_named_tensors = True
    takes = "any"
    makes = "any"
    speed_keys = frozenset({"workers"})

    file: Annotated[UserPath, PATH] = key("The .py file that defines the function.")
    function: Annotated[str, TEXT] = key(
        "The name of the function to call on each frame, or of a class whose instance is called."
    )
    with_: Annotated[tuple[str, ...], several(VALUE_NAME, 0)] = key(
        "Values to pass as keyword arguments. `info` has `frame`, `source`, `source_frame` and `time`.",
        (),
        is_added=True,
    )
    output: Annotated[dict[str, Any] | None, OUTPUT] = key(
        "The `format` and `size`, or the `dtype` and `shape`, of what the function returns. By default its input's.",
        None,
        is_added=True,
    )
    workers: Annotated[int | str, _WORKERS] = key(
        "The number of processes that call a plain function, or `auto` for one a core.", 1, is_added=True
    )

    _kind: DefinitionKind = PrivateAttr("unknown")
    _is_inner: bool = PrivateAttr(False)

    def check(self) -> None:
        names: dict[str, str] = {}
        for name in self.with_:
            if (word := keyword_for(name)) in names:
                both = f"'{names[word]}' and '{name}' would both be passed as '{word}'; rename one"
                raise self.error(f"'{name}' is given twice" if names[word] == name else both, "with")
            names[word] = name
        with suppress(OSError, SyntaxError):  # `check_input` reports these.
            self._kind = definition_of(read_tree(Path(self.file)), self.function).kind
        if self._kind == "class" and self.workers != 1:
            raise self.error(self._class_refusal(), "workers")

    @property
    def keeps_state(self) -> bool:
        """A name of unknown kind counts as a class, except where `start` would refuse one."""
        return self._kind == "class" or (self._kind == "unknown" and self.workers == 1 and not self._is_inner)

    @property
    def reads_frame_numbers(self) -> bool:
        return INFO in self.with_

    def files(self) -> list[UserPath]:
        return [self.file]

    def needs(self) -> list[Need]:
        return [Need(name, "with", "any") for name in self.with_ if name != INFO]

    def add_to(self, wiring: Wiring, last: int) -> int:
        self._is_inner = wiring.is_inner
        return wiring.add(self, wiring.input_of(self, last), kind="any" if self.output is None else "frames")

    def output_spec(self, inputs: StageInputs) -> FrameSpec | None:
        given = inputs.given.spec
        if self.output is None:
            return given
        if given is None or isinstance(given, NamedSpec):
            if len(self.output) < 2:
                problem = f"since its input is {'several tensors' if given else 'a record'}"
                raise self.error(f"needs both format and size, or both dtype and shape, {problem}", "output")
            given = given or TensorSpec("uint8", (1,))
        return declared_spec(self, self.output, given)

    def check_input(self, inputs: StageInputs) -> None:
        """Checks what the file's syntax tree shows of the function and its parameters."""
        try:
            tree = read_tree(Path(self.file))
        except OSError as error:
            raise self.error(os_problem(error), "file") from None
        except SyntaxError as error:
            raise self.error(f"{self.file} is not valid Python: {error}".replace("<unknown>, ", ""), "file") from None
        if advice := advice_if_absent(tree, self.function):
            raise self.error(f"{self.file} has no '{self.function}'; {advice}", "function")
        _, parameters, class_problem = definition_of(tree, self.function)
        if class_problem:
            raise self.error(f"the class {self.function} {class_problem}", "function")
        if parameters and (problem := parameters.problem_with(self._keywords())):
            raise self.error(f"{self.function} {problem}", "with" if self.with_ else "function")

    def frames_at_once(self, cores: int) -> int:
        return self.workers if isinstance(self.workers, int) else min(cores, limits.WORKERS)

    def least_batch(self, cores: int) -> int:
        workers = self.frames_at_once(cores)
        return max(_FRAMES_PER_WORKER * workers, _LEAST_FRAMES) if workers > 1 else 1

    def start(self, context: HostContext) -> HostStep:
        refusal = None if self.keeps_state else self._class_refusal()
        has_output = self.output is not None
        keys = FunctionKeys(
            os.fspath(self.file), self.function, self._keywords(), has_output, bool(self.as_), refusal, self.place()
        )
        if (workers := self.frames_at_once(usable_cores())) == 1:
            return FunctionStep(keys, context.is_kept)
        from runner.stages.python.workers import WorkerPool  # Most runs start sooner without multiprocessing.

        return WorkerPool(keys, workers)

    def _keywords(self) -> dict[str, str]:
        return {name: keyword_for(name) for name in self.with_}

    def _class_refusal(self) -> str:
        if self.workers != 1:
            return f"{self.function} is a class, whose one instance must get every frame in order; remove 'workers'"
        if self._is_inner:
            return f"{self.function} is a class, and a stage cannot keep state inside each_box or tiles; use a function"
        return f"{self.function} has become a class since the job was checked; run the job again"
