"""Notes on what an input has and its frames or their output lack, such as depth, HDR and timing."""

from collections.abc import Sequence

from runner.frames.frames import Frames
from runner.frames.results import FrameResults
from runner.frames.spec import FrameSpec, ImageSpec
from runner.job.model import OutputConfig
from runner.storage.state import State
from runner.storage.template import Template

_FFMPEG_NAMES = {"bt709": "bt709", "bt2020": "bt2020nc"}


class Losses:
    """Looks at everything that a SinkGroup writes, and keeps a note on the first loss of each kind."""

    def __init__(self, configs: Sequence[OutputConfig]) -> None:
        y4m = [(each.value, each.output) for each in configs if each.output and each.output.kind == "y4m"]
        self._y4m_values = [value for value, _ in y4m]
        self._writes_one_file = any(Template(output.path).is_single for _, output in y4m)
        self._notes: dict[str, str] = {}
        self._first_rate: list[int] | None = None
        self._last_seen: FrameSpec | None = None

    @property
    def notes(self) -> list[str]:
        return list(self._notes.values())

    def observe(self, results: FrameResults) -> None:
        source, spec = results.origin.source, results.origin.spec
        if results.is_dropped or spec is self._last_seen or not isinstance(spec, ImageSpec):
            return
        self._last_seen, playback = spec, spec.playback
        if whole := playback.lossless_format:
            note = f"{source} has more depth or alpha than {spec.format.name} holds; 'format: {whole}' keeps it"
            self._notes.setdefault(f"format {whole}", note)
        if playback.transfer:
            note = f"{source} is HDR ({playback.transfer}), and is not tone-mapped, so it will look dull as it is"
            self._notes.setdefault("transfer", note)
        for item in (results.values[value][0] for value in self._y4m_values):
            if isinstance(item, Frames) and isinstance(item.spec, ImageSpec):
                self._observe_y4m(source, spec, item.spec)

    def state(self) -> State:
        return {"notes": list(self._notes.items()), "first_rate": self._first_rate}

    def resume(self, state: State) -> None:
        self._notes, self._first_rate = dict(state["notes"]), state["first_rate"]

    def _observe_y4m(self, source: str, given: ImageSpec, made: ImageSpec) -> None:
        rate = list(made.playback.rate)
        if self._first_rate is None or not self._writes_one_file:
            self._first_rate = rate
        if given.playback.has_variable_rate or rate != self._first_rate:
            kind = "a variable frame rate" if rate == self._first_rate else "another frame rate than the first input"
            played = f"{self._first_rate[0] / self._first_rate[1]:.5g} frames a second"
            note = f"{source} has {kind}, and y4m cannot keep that timing; it will play at {played}"
            self._notes.setdefault("timing", note)
        if made.format.model == "yuv" and made.matrix != "bt601":
            note = (
                f"y4m cannot hold the colour matrix, {made.matrix}, and readers assume bt601; tell runner with "
                f"'matrix: {made.matrix}', and FFmpeg with '-vf setparams=colorspace={_FFMPEG_NAMES[made.matrix]}'"
            )
            self._notes.setdefault("matrix", note)
