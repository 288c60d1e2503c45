"""The codecs and the containers that runner writes."""

from typing import NamedTuple

# An encoder starts afresh at each multiple of so many frames, so that a resume or a shard can begin there.
SEGMENT_FRAMES = 120
_INTRA_SEGMENT_FRAMES = 12  # Their packets are large, and they lose nothing by starting afresh.


class Codec(NamedTuple):
    encoder: str
    formats: tuple[str, ...]
    most_crf: int = 0  # 0 if it takes none.
    segment_frames: int = SEGMENT_FRAMES
    options: tuple[tuple[str, str], ...] = ()
    needs_even_sides: bool = False  # Along the axes on which chroma is halved.


class Container(NamedTuple):
    muxer: str
    codecs: tuple[str, ...]  # The first is the default.
    sound_codecs: tuple[str, ...]  # Those that players take from it, by FFmpeg's names.
    sound_encoder: str  # For any other.


def _yuv(*depths: int, chromas: tuple[int, ...] = (420, 422, 444)) -> tuple[str, ...]:
    return tuple(f"yuv{chroma}p" + (f"{depth}le" if depth > 8 else "") for depth in depths for chroma in chromas)


_GRAY_AND_RGB = (
    *("gray", "gray10le", "gray12le", "gray14le", "gray16le"),
    *("bgr0", "bgra", "gbrp10le", "gbrp12le", "gbrp16le", "rgb48le", "rgba64le"),
)
CODECS = {
    # With AVX-512, x264's bytes would otherwise depend on uninitialised memory at some frame sizes.
    "h264": Codec("libx264", _yuv(8, 10), 51, options=(("x264-params", "cpu-independent=1"),), needs_even_sides=True),
    # x265 would otherwise log to standard error, and put this machine's thread counts in the stream's header.
    "hevc": Codec(
        "libx265", _yuv(8, 10, 12), 51, options=(("x265-params", "log-level=none:info=0"),), needs_even_sides=True
    ),
    "av1": Codec("libsvtav1", _yuv(8, 10, chromas=(420,)), 63),
    "vp9": Codec("libvpx-vp9", _yuv(8, 10, 12), 63, options=(("row-mt", "1"),)),
    "ffv1": Codec("ffv1", (*_yuv(8, 10, 12, 14, 16), *_GRAY_AND_RGB), segment_frames=_INTRA_SEGMENT_FRAMES),
    "prores": Codec(
        "prores_ks", _yuv(10, chromas=(422, 444)), segment_frames=_INTRA_SEGMENT_FRAMES, needs_even_sides=True
    ),
}

_COMPRESSED = ("aac", "mp3", "ac3", "eac3", "alac")
_PCM = ("pcm_u8", "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be", "pcm_s32le", "pcm_s32be", "pcm_f32le")
CONTAINERS = {
    ".mp4": Container("mp4", ("h264", "hevc", "av1", "vp9"), (*_COMPRESSED, "opus", "flac"), "aac"),
    ".mov": Container("mov", ("h264", "hevc", "prores"), (*_COMPRESSED, *_PCM), "aac"),
    ".mkv": Container(
        "matroska", tuple(CODECS), (*_COMPRESSED, *_PCM, "opus", "vorbis", "flac", "mp2", "dts", "truehd"), "aac"
    ),
    ".webm": Container("webm", ("vp9", "av1"), ("opus", "vorbis"), "libopus"),
}
