"""The kinds of file that hold frames, by extension and by signature."""

import os
import re
import stat

IMAGES = {
    **{".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".jfif": "JPEG", ".bmp": "BMP", ".webp": "WEBP"},
    **{".tif": "TIFF", ".tiff": "TIFF", ".pnm": "PPM", ".ppm": "PPM", ".pgm": "PPM", ".pbm": "PPM"},
}
VIDEOS = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".flv", ".wmv"),
    *(".ogv", ".mxf", ".nut", ".3gp", ".ivf", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".gif"),
)
CHECKSUMS = ("framemd5", "framecrc", "framehash", "md5")
RECORDS = ("jsonl", "csv")

SIGNATURE_BYTES = 128

# Each is long enough that raw pixels do not begin with it by chance.
_SIGNATURES = (
    ("y4m", "a y4m file", rb"YUV4MPEG2 "),
    ("npy", "a .npy file", rb"\x93NUMPY"),
    ("nnef", "an NNEF tensor", rb"\x4e\xef\x01\x00"),
    ("image", "a PNG image", rb"\x89PNG\r\n\x1a\n"),
    ("image", "a JPEG image", rb"\xff\xd8\xff([\xe0-\xef]..[A-Za-z]{3}|[\xdb\xfe]\x00)"),
    ("image", "a BMP image", rb"BM....\x00{4}..\x00\x00[\x0c\x28\x38\x6c\x7c]\x00{3}"),
    ("image", "a TIFF image", rb"II\*\x00|MM\x00\*"),
    ("image", "a WebP image", rb"RIFF....WEBP"),
    ("image", "a PNM image", rb"P[1-6]\s+(#[ -~]{4}|\d+\s+\d+\s)"),
    ("video", "a video file", rb"....ftyp|\x1a\x45\xdf\xa3|RIFF....AVI |DKIF\x00|GIF8[79]a|OggS\x00"),
    ("archive", "a compressed archive", rb"\x1f\x8b\x08[\x00\x08]|PK\x03\x04|\xfd7zXZ\x00|\x28\xb5\x2f\xfd"),
)


def by_extension(path: str) -> str | None:
    extension = os.path.splitext(path)[1].lower()
    if extension in IMAGES:
        return "image"
    if extension in VIDEOS:
        return "video"
    return extension[1:] if extension[1:] in ("y4m", "npy", "npz", *CHECKSUMS, *RECORDS) else None


def by_signature(head: bytes) -> tuple[str, str] | tuple[None, None]:
    """The kind of file that begins with `head`, and what to call it."""
    for kind, description, pattern in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            return kind, description
    return None, None


def is_stream(path: str) -> bool:
    """A standard stream, pipe or device: it can be opened only once, and has no length."""
    if path == "-":
        return True
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return False
    return not stat.S_ISREG(mode) and not stat.S_ISDIR(mode)


def is_pipe(path: str) -> bool:
    """A stream with another process at its far end."""
    return path == "-" or (is_stream(path) and stat.S_ISFIFO(os.stat(path).st_mode))
