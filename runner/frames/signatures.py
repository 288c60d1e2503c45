"""Recognises a kind of file by its first bytes."""

import re

SIGNATURE_BYTES = 4096

_START_CODE = rb"\x00{2,3}\x01"
_IMAGE_CODECS = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "BMP": rb"BM",
    "TIFF": rb"II[*+]\x00|MM\x00[*+]",
    "PPM": rb"P[1-6f]",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....){1,8}?avi[fs])",
    "HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
}
_VIDEOS = (
    rb"....ftyp|\x00\x00\x00\x08(wide|free)....mdat|....moov....mvhd",
    rb"\x1a\x45\xdf\xa3|RIFF....AVI |DKIF\x00|GIF8[79]a|OggS\x00|FLV\x01.\x00\x00\x00\x09|nut/multimedia",
    rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11",  # ASF
    rb"\x06\x0e\x2b\x34\x02\x05\x01\x01",  # MXF
    rb"\x1f\x07\x00[\x3f\xbf].{76}\x3f\x07\x00",  # DV
    rb"\x00\x00\x01\xba[\x21-\x7f].{7,16}\x00\x00\x01[\xbb-\xef]",  # An MPEG program stream
    rb"\x00\x00\x01\xb3.{8}(.{64}){0,2}\x00\x00\x01[\xb2\xb5\xb8]",  # MPEG-1 and MPEG-2 video
    rb"\x00\x00\x01\xb0.\x00\x00\x01\xb5",  # MPEG-4 video
    # H.264 and HEVC: perhaps a delimiter or a message, and then two parameter sets.
    rb"(%b[\x06\x09].{1,1024}?)?%b[\x27\x47\x67][\x2c\x42\x4d\x58\x64\x6e\x7a\xf4].{4,256}?%b[\x28\x48\x68]"
    % ((_START_CODE,) * 3),
    rb"(%b\x46\x01.)?%b\x40\x01\x0c.{4,256}?%b\x42\x01" % ((_START_CODE,) * 3),
)
# Each is long enough that raw pixels do not begin with it by chance.
_SIGNATURES = (
    ("y4m", "a y4m file", rb"YUV4MPEG2 "),
    ("npy", "a .npy file", rb"\x93NUMPY"),
    ("nnef", "an NNEF tensor", rb"\x4e\xef\x01\x00"),
    ("image", "a PNG image", rb"\x89PNG\r\n\x1a\n"),
    ("image", "a JPEG image", rb"\xff\xd8\xff([\xe0-\xef]..[A-Za-z]{3}|[\xdb\xfe]\x00)"),
    ("image", "a BMP image", rb"BM....\x00{4}..\x00\x00[\x0c\x28\x38\x6c\x7c]\x00{3}"),
    ("image", "a TIFF image", rb"II\*\x00|MM\x00\*|II\+\x00\x08\x00{3}|MM\x00\+\x00\x08\x00\x00"),
    ("image", "a WebP image", _IMAGE_CODECS["WEBP"]),
    ("image", "a PNM image", rb"P[1-6]\s+(#[ -~]{4}|\d+\s+\d+\s)"),
    ("image", "an AVIF image", _IMAGE_CODECS["AVIF"]),
    ("image", "a HEIC image", _IMAGE_CODECS["HEIF"]),
    ("unsupported", "an OpenEXR image", rb"\x76\x2f\x31\x01\x02"),
    ("unsupported", "a JPEG 2000 or JPEG XL image", rb"\x00\x00\x00\x0c(jP  |JXL )\r\n"),
    ("unsupported", "an HDF5 file", rb"\x89HDF\r\n\x1a\n"),
    ("unsupported", "a DICOM file", rb".{128}DICM\x02\x00"),
    ("video", "a video file", b"|".join(_VIDEOS)),
    ("archive", "a compressed archive", rb"\x1f\x8b\x08[\x00\x08]|PK\x03\x04|\xfd7zXZ\x00|\x28\xb5\x2f\xfd"),
)
_TS_SYNC, _TS_PADDING_ID, _TS_LEAST_PACKETS = 0x47, 0x1FFF, 4


def by_signature(head: bytes) -> tuple[str, str] | tuple[None, None]:
    """Returns the kind of file that begins with `head`, and its description for messages."""
    for kind, description, pattern in _SIGNATURES:
        if re.match(pattern, head, re.DOTALL):
            return kind, description
    if _is_transport_stream(head[:SIGNATURE_BYTES], 188) or _is_transport_stream(head[4:SIGNATURE_BYTES], 192):
        return "video", "a video file"
    return None, None


def image_codec(head: bytes) -> str | None:
    """Returns the codec of a file that is known to be an image. Extensions are often wrong."""
    return next((codec for codec, pattern in _IMAGE_CODECS.items() if re.match(pattern, head, re.DOTALL)), None)


def may_have_several_pictures(head: bytes) -> bool:
    """Returns False for an image file whose first bytes show that it is one picture."""
    codec = image_codec(head)
    if codec == "PNG":
        return b"acTL" in head or b"IDAT" not in head
    if codec == "WEBP":
        return head[12:16] == b"VP8X"
    return codec in ("TIFF", "HEIF") or (codec == "AVIF" and b"avis" in head[:64])


def _is_transport_stream(head: bytes, packet_bytes: int) -> bool:
    """Returns whether the bytes look like an MPEG transport stream.

    A column of pixels can look like the sync bytes, so each stream's continuity counter must also count up.
    """
    packets = [head[at : at + 4] for at in range(0, len(head) - 3, packet_bytes)]
    if len(packets) < _TS_LEAST_PACKETS or any(sync != _TS_SYNC or not flags & 0x30 for sync, _, _, flags in packets):
        return False
    counters, steps = dict[int, int](), []
    for _, high, low, flags in packets:
        if (stream := (high & 0x1F) << 8 | low) != _TS_PADDING_ID and flags & 0x10:
            if stream in counters:
                steps.append((flags - counters[stream]) % 16)
            counters[stream] = flags
    return set(steps) == {1} or (not steps and 0 in counters)
