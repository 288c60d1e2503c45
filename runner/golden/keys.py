"""The keys of a golden."""

import os
from typing import Annotated

from runner.errors import shown
from runner.frames import containers
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.listing import names_many
from runner.keys.kinds import VALUE_NAME, Flag, number
from runner.keys.model import key
from runner.storage import streams
from runner.storage.template import Template

_SAMPLE_KEYS = ("atol", "rtol", "max_mismatch")
_FRAME_KEYS = ("min_psnr", "min_ssim")
_OWN_KEYS = ("path", "max_bad_frames", "update")


class GoldenKeys(InputKeys):
    """What the output should be. It takes the keys of an input, and these."""

    atol: Annotated[float, number(0)] = key(
        "The absolute tolerance. A sample matches when `|out - golden| <= atol + rtol * |golden|`.", 0
    )
    rtol: Annotated[float, number(0)] = key(
        "The relative tolerance, as a fraction of the golden's sample. It is added to `atol`.", 0
    )
    max_mismatch: Annotated[float, number(0, 1)] = key(
        "The fraction of a frame's samples that may exceed the tolerance.", 0
    )
    min_psnr: Annotated[float | None, number(0)] = key("The lowest PSNR that a frame may have, in dB.", None)
    min_ssim: Annotated[float | None, number(0, 1)] = key("The lowest SSIM that a frame may have.", None)
    min_iou: Annotated[float | None, number(0, 1)] = key(
        "The lowest intersection over union at which two boxes match, and their masks. If it is set, their "
        "coordinates are not compared.",
        None,
    )
    max_bad_frames: Annotated[float, number(0, 1)] = key("The fraction of frames that may fail the comparison.", 0)
    update: Flag = key("Whether `--update-golden` may replace this golden.", True)
    from_: Annotated[str | None, VALUE_NAME] = key(
        "The value to compare: a name from `as`, `source`, or `NAME.OUTPUT`. By default the last stage's.",
        None,
        is_added=True,
    )

    def check(self) -> None:
        super().check()
        if any(path.is_standard_stream for path in self.path):
            raise self.error("a golden is a file, not standard input", "path")
        if self.kind in containers.CHECKSUMS:
            allowed: tuple[str, ...] = ("path", "update") if self.kind == "md5" else _OWN_KEYS
            advice = "a checksum is exact, and describes itself"
        elif self.kind in containers.RECORDS:
            allowed, advice = (*_OWN_KEYS, "atol", "rtol", "min_iou"), "it holds records"
        else:
            allowed, advice = tuple(set(GoldenKeys.model_fields) - {"min_iou"}), "it holds frames, not boxes"
        if extra := sorted(self.model_fields_set - {*allowed, "from_"}):
            raise self.error(f"does not apply to this golden: {advice}", extra[0])
        if self.kind in (*containers.CHECKSUMS, *containers.RECORDS) and not self.is_plain_path:
            raise self.error("must be one file, or one for each input file with %stem", "path")
        if len(self.path) > 1 and any(Template(path).by_stem for path in self.path):
            raise self.error("a list of paths cannot have %stem", "path")

    @property
    def kind(self) -> str:
        return (self.path and containers.by_extension(os.fspath(self.path[0]))) or "raw"

    @property
    def title(self) -> str:
        """What messages call it."""
        return ", ".join(map(shown, self.path)) or f"the pattern {self.pattern}"

    @property
    def written_kind(self) -> str:
        return "dat" if self.path and self.path[0].extension == ".dat" else self.kind

    @property
    def template(self) -> Template | None:
        return Template(self.path[0]) if len(self.path) == 1 else None

    @property
    def is_by_stem(self) -> bool:
        return self.template is not None and self.template.by_stem

    def for_stem(self, stem: str) -> "GoldenKeys":
        return self.model_copy(update={"path": (Template(self.path[0]).with_stem(stem),)})

    @property
    def is_plain_path(self) -> bool:
        return len(self.path) == 1 and not names_many(self.path[0])

    @property
    def tests_samples(self) -> bool:
        return bool(self.given(*_SAMPLE_KEYS)) or not self.given(*_FRAME_KEYS)

    def why_not_writable(self) -> str | None:
        """Returns the reason that the output cannot be saved as this golden and read back exactly, or None."""
        if self.template is None or (not self.is_plain_path and not self.template.is_numbered):
            return "it is not one file, or one pattern of files"
        if self.kind == "npz":
            return ".npz cannot be written a frame at a time"
        if self.kind == "video" or containers.IMAGES.get(self.path[0].extension) == "JPEG":
            return f"{self.path[0].extension} does not hold frames exactly"
        if not containers.is_writable(self.path[0].extension):
            return f"runner does not write {self.path[0].extension}"
        if streams.is_stream(os.fspath(self.path[0])):
            return "it is a pipe or a device"
        if picks := self.given("start", "frames", "loop", "every", "fps", "stride", "scanlines", "offset"):
            return f"it has '{picks[0]}'"
        return None
