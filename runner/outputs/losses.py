"""Notes on what an input has and its frames or their output lack, such as depth, HDR and timing.

Raw files get notes too, where their format is probably not the one that was meant.
"""

from runner.frames import containers
from runner.frames.formats import ALIASES, FORMATS, PixelFormat, loses_alpha
from runner.frames.frames import Frames
from runner.frames.results import FrameResults
from runner.frames.spec import FrameSpec, ImageSpec, as_image
from runner.job.model import ExecutorConfig
from runner.job.output_config import OutputConfig
from runner.storage import streams
from runner.storage.state import State
from runner.storage.template import Template

_FFMPEG_NAMES = {"bt709": "bt709", "bt2020": "bt2020nc"}
_RAW_EXTENSIONS = {*containers.RAW, *(f".{name.lower()}" for name in (*FORMATS, *ALIASES))}


class Losses:
    """Looks at everything that a SinkGroup writes, and keeps a note on the first loss of each kind."""

    def __init__(self, executor: ExecutorConfig) -> None:
        self._executor, configs = executor, executor.output_configs
        self._y4m = [each for each in configs if each.output and each.output.kind == "y4m"]
        self._videos = [each for each in configs if each.output and each.output.kind == "video"]
        self._writes_one_file = any(each.output and Template(each.output.path).is_single for each in self._y4m)
        of_frames = [each for each in configs if executor.stages.kind(each.value) != "record"]
        self._keeps_transfer = 0 < len(self._videos) == len(of_frames)
        self._maps_tones = any(stage.label == "tonemap" for stage in executor.stages.all_stages())
        self._keeps_sound = any(each.options.keeps_sound for each in self._videos)
        self._notes: dict[str, str] = {}
        self._first_rate: list[int] | None = None
        self._kinds_seen = set[object]()
        self._last_seen: FrameSpec | None = None

    @property
    def notes(self) -> list[str]:
        return list(self._notes.values())

    def observe(self, results: FrameResults) -> None:
        source, spec, keys = results.origin.source, results.origin.spec, self._executor.input
        if self._keeps_sound and spec.playback.has_sound and (results.is_dropped or keys.is_sampled):
            note = f"frames of {source} are left out; the others keep their times, and its sound is kept whole"
            self._notes.setdefault("sound", note)
        if results.is_dropped or spec is self._last_seen:
            return
        self._last_seen, playback = spec, spec.playback
        # A folder of photos may have thousands of sizes, which matter here only if they are odd.
        kind = (spec.format.name, spec.matrix, spec.width % 2, spec.height % 2) if isinstance(spec, ImageSpec) else spec
        if (kind, playback) in self._kinds_seen:
            return
        self._kinds_seen.add((kind, playback))
        if keys.rate and not keys.is_sampled and playback.rate != keys.default_rate:
            self._notes.setdefault("rate", f"{source} states its own frame rate, so 'rate' does not apply to it")
        for config in self._executor.output_configs:
            self._observe_conversion(config, source, spec)
            if note := _unasked_raw_note(config):
                self._notes.setdefault(f"raw {config.own_key}", note)
        if not isinstance(spec, ImageSpec):
            return
        if self._videos and playback.interlacing != "p":
            note = f"{source} is interlaced, and its fields are encoded together as progressive frames"
            self._notes.setdefault("interlacing", note)
        if whole := playback.lossless_format:
            note = f"{source} has more depth or alpha than {spec.format.name} holds; 'format: {whole}' keeps it"
            self._notes.setdefault(f"format {whole}", note)
        if playback.has_misplaced_bits:
            self._notes.setdefault("bits", f"{source} {_misplaced_bits(spec.format)}")
        if playback.transfer and not self._keeps_transfer and not self._maps_tones:
            note = f"{source} is HDR ({playback.transfer}), and is not tone-mapped, so it will look dull; add tonemap"
            self._notes.setdefault("transfer", note)
        for config in self._y4m:
            made = next((item.spec for item in results.items(config.value) if isinstance(item, Frames)), None)
            if isinstance(written := config.conversion(made) or made, ImageSpec):
                self._observe_y4m(source, spec, written)

    def state(self) -> State:
        return {"notes": list(self._notes.items()), "first_rate": self._first_rate}

    def resume(self, state: State) -> None:
        self._notes, self._first_rate = dict(state["notes"]), state["first_rate"]

    def _observe_conversion(self, config: OutputConfig, source: str, given: FrameSpec) -> None:
        if config.output is None or config.output.kind not in ("image", "video", "y4m"):
            return
        spec = self._executor.stages.values(given)[config.value].spec
        if (made := spec and as_image(spec)) and (held := config.conversion(made)):
            lost = ["depth"] if held.format.depth < made.format.depth else []
            lost += ["alpha"] if loses_alpha(made.format, held.format) else []
            written = f"{config.output.path} is written as {held.format.name}"
            written = written if Template(config.output.path).is_single else f"for {source}, {written}"
            if lost:
                note = f"{written}, and loses the {' and the '.join(lost)} of {made.format.name}"
                self._notes.setdefault(f"conversion {config.own_key}", note)
            if config.options.codec and (config.conversion(made.resized(2, 2)) or made).format != held.format:
                note = f"{written}, which few players take, since a side of {made.width}x{made.height} is odd"
                self._notes.setdefault(f"odd size {config.own_key}", note)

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


def _unasked_raw_note(config: OutputConfig) -> str:
    """Returns a note for an output that is raw only because its extension means nothing, and otherwise ""."""
    if (keys := config.output) is None or keys.container or keys.kind != "raw":
        return ""
    extension, template = keys.path.extension, Template(keys.path)
    if extension in _RAW_EXTENSIONS or streams.is_stream(template.render()):
        return ""
    reason = f"{extension} is no known extension" if extension else "it has no extension"
    meant = "end it in .mp4, .png or .npy for such a file"
    if template.is_single and not extension:
        meant = f"for a folder of pictures write {keys.path}/%stem.png"
    return f"{keys.path} is written as raw frames with no header, since {reason}; {meant}, or set 'container: raw'"


def _misplaced_bits(fmt: PixelFormat) -> str:
    """Describes samples that do not fit `fmt`, and names the formats that they may have."""
    if fmt.shift:
        planar = f"yuv{420 if fmt.chroma.y else 422}p{fmt.depth}le"
        return f"has its samples in the low bits of their words, and {fmt.name} has the high bits; is it {planar}?"
    wide = fmt.name.replace(f"{fmt.depth}le", "16le")
    advice = f"if they are in the high bits of their words, write 'format: {wide}'"
    if fmt.order and (packed := f"s{fmt.order}{fmt.depth}_csi2p") in ALIASES:
        advice += f", and if they are packed, 'format: {packed.upper()}'"
    return f"has samples above {fmt.peak}, the most that {fmt.name} holds; {advice}"
