"""The keys of an output."""

from typing import Annotated, Any

from runner.errors import choose_from
from runner.frames import containers
from runner.frames.sinks.options import WriteOptions
from runner.frames.sinks.videos.codecs import CODECS, CONTAINERS
from runner.frames.sources.keys import InputKeys
from runner.keys.kinds import PATH, VALUE_NAME, Kind, UserPath, choice, number, whole
from runner.keys.model import Keys, key
from runner.keys.tree import described
from runner.storage import streams
from runner.storage.template import Template


def _encoder_options(value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a mapping of options, such as {{preset: slow}}, not {described(value)}")
    for name, each in value.items():
        if not isinstance(each, str | int | float) or "\0" in f"{name}{each}":
            raise ValueError(f"for '{name}', expected text or a number, not {described(each)}")
    # People copy them from FFmpeg's command line, as in `-b:v 2M`.
    names = (str(name).removeprefix("-").removesuffix(":v") for name in value)
    return {
        name: str(int(each) if isinstance(each, bool) else each)
        for name, each in zip(names, value.values(), strict=True)
    }


_OPTIONS = Kind(
    _encoder_options, "mapping", {"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}
)
_CODEC = choice(CODECS, {codec.encoder: name for name, codec in CODECS.items()} | {"h265": "hevc", "avc": "h264"})


class OutputKeys(Keys):
    """Where frames go. A path on its own stands for `{path: ...}`."""

    path: Annotated[UserPath, PATH] = key(
        "The file to write, or `-` for standard output. The path may contain `%stem`, `%name`, `%06d`, `%06i` and "
        "`%02b`."
    )
    container: Annotated[str | None, choice(("raw", "y4m", *containers.CHECKSUMS, *containers.RECORDS))] = key(
        "The file format to write, if the path's extension does not determine it.", None
    )
    from_: Annotated[str | None, VALUE_NAME] = key(
        "The value to write: a name from `as`, `source`, or `NAME.OUTPUT`. By default the last stage's.",
        None,
        is_added=True,
    )
    quality: Annotated[int | None, whole(1, 100)] = key(
        "The quality of a JPEG, which then has 4:2:0 chroma, or of a lossy WebP. By default a JPEG has 95 and full "
        "chroma, and a WebP is lossless.",
        None,
        is_added=True,
    )
    codec: Annotated[str | None, _CODEC] = key(
        "The codec of a video. By default `vp9` for `.webm`, and otherwise `h264`.", None, is_added=True
    )
    crf: Annotated[float | None, number(0, 63)] = key(
        "The constant rate factor of a video: lower is better and larger. By default the encoder's.",
        None,
        is_added=True,
    )
    options: Annotated[dict[str, str] | None, _OPTIONS] = key(
        "Options for the video's encoder, by FFmpeg's names, such as `{preset: slow}`.", None, is_added=True
    )
    audio: Annotated[str, choice(("copy", "none"))] = key(
        "Whether a video keeps the sound of its input.", "copy", is_added=True
    )

    def check(self) -> None:
        if self.kind == "npz":
            raise self.error(
                ".npz cannot be written a frame at a time; write .npy, with %name for several outputs", "path"
            )
        if self.kind == "video":
            self._check_video()
        elif for_video := self.given("codec", "crf", "options", "audio"):
            raise self.error(f"applies only to video: {', '.join(CONTAINERS)}", for_video[0])
        if self.quality and (self.kind != "image" or containers.IMAGES[self.path.extension] not in ("JPEG", "WEBP")):
            advice = "; a video takes 'crf'" if self.kind == "video" else ""
            raise self.error(f"applies only to .jpg and .webp{advice}", "quality")
        if self.container is None and not containers.is_writable(self.path.extension):
            raise self.error(
                f"{self.path.extension} cannot be written; write .png, .tiff or .npy for frames, and .jsonl or .csv "
                "for records, or set 'container: raw' to get raw bytes under this name",
                "path",
            )

    @property
    def kind(self) -> str:
        return self.container or containers.by_extension(self.path.text) or "raw"

    def write_options(self, source: InputKeys | None = None) -> WriteOptions:
        return WriteOptions(
            self.path.extension,
            self.quality,
            self.codec or (CONTAINERS[self.path.extension].codecs[0] if self.kind == "video" else None),
            self.crf,
            self.options,
            self.audio == "copy",
            Template(self.path).by_stem,
            source.start if source else 0,
            bool(source and source.frames),
        )

    def _check_video(self) -> None:
        extension, template = self.path.extension, Template(self.path)
        if extension not in CONTAINERS:
            advice = f"write {', '.join(CONTAINERS)} or .y4m, or pipe {{path: '-', container: y4m}} into an encoder"
            raise self.error(f"{extension} cannot be written; {advice}", "path")
        if template.is_numbered:
            raise self.error(
                "a video holds many frames, so its path takes no number; %stem makes one for each input file", "path"
            )
        if streams.is_stream(template.render()):
            raise self.error("a video cannot be written to a pipe or a device; write y4m there", "path")
        held = CONTAINERS[extension].codecs
        if (name := self.codec or held[0]) not in held:
            raise self.error(f"{extension} cannot hold {name}; {choose_from('', held)}, or write .mkv", "codec")
        if self.crf is not None and not (most := CODECS[name].most_crf):
            raise self.error(f"does not apply to {name}", "crf")
        if self.crf is not None and self.crf > most:
            raise self.error(f"is at most {most} for {name}", "crf")
