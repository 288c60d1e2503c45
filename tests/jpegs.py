"""Seeded JPEG files, sound and damaged, and the comparison of the device's decoder with the host's."""

import io
from unittest import mock

import numpy as np
from PIL import Image, ImageFile

from runner.frames.sources.images.plain import PhotoOpener
from runner.frames.sources.keys import PhotoFormat

FORMATS = {1: "gray", 3: "rgb24", 4: "rgba"}


def picture(rng, width, height):
    """Returns waves with a random amount of noise, and often a flat part and a saturated part."""
    y, x = np.mgrid[:height, :width][..., None]
    waves = 128 + 120 * np.sin(x * rng.uniform(0, 0.3, 3) + y * rng.uniform(0, 0.3, 3))
    pixels = (waves + rng.normal(0, rng.choice([0, 3, 20, 90]), waves.shape)).clip(0, 255).astype(np.uint8)
    if rng.random() < 0.3:
        pixels[rng.integers(height) :] = rng.integers(0, 256, 3)
    if rng.random() < 0.3:
        part = pixels[:, rng.integers(width) :]
        part[:] = np.where(part > 128, 255, 0)
    return pixels


def encoded(pixels, orientation=None, **options):
    if orientation:
        (exif := Image.Exif())[0x0112] = orientation
        options["exif"] = exif
    with mock.patch.object(ImageFile, "MAXBLOCK", 1 << 21):  # An optimised file must fit in Pillow's buffer.
        Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def random_jpeg(rng, longest=80, is_gray=None):
    """Returns a baseline file of any quality, subsampling, size, tables, restart interval and orientation."""
    width, height = (int(rng.integers(1, rng.choice([8, longest, longest]) + 1)) for _ in range(2))
    pixels = picture(rng, width, height)
    options = {"quality": int(rng.integers(1, 101)), "subsampling": int(rng.integers(3))}
    if rng.random() < 0.4:
        options["optimize"] = True
    if rng.random() < 0.4:
        options["restart_marker_blocks"] = int(rng.choice([1, 2, 3, 7, 50]))
    if rng.random() < 0.4:
        options["orientation"] = int(rng.integers(1, 9))
    is_gray = rng.random() < 0.2 if is_gray is None else is_gray
    return encoded(np.ascontiguousarray(pixels[..., 0]) if is_gray else pixels, **options)


def damaged(rng, content):
    """Returns the file with a few bytes changed, added or removed, in its header or in its scan."""
    data, scan = bytearray(content), content.rindex(b"\xff\xda") + 14
    low, high = (2, scan) if rng.random() < 0.5 else (scan - 4, len(data))
    for _ in range(rng.choice([1, 1, 1, 2, 6])):
        if not data:
            break
        at, kind = min(int(rng.integers(low, high)), len(data) - 1), rng.integers(8)
        if kind < 3:
            data[at] ^= 1 << rng.integers(8)
        elif kind < 5:
            data[at] = rng.choice([0, 1, 0xFF, rng.integers(256)])
        elif kind == 5:
            data[at:at] = [b"\0", b"\xff", b"\xff\0", b"\xff\xd0" * 3, b"\xff\xd9", rng.bytes(9)][rng.integers(6)]
        elif kind == 6:
            del data[at : at + rng.integers(1, 5)]
        else:
            data[at:] = b"\xff\xd9" * rng.integers(2)
    return bytes(data)


def on_host(content, channels=3):
    reader = PhotoOpener(PhotoFormat(FORMATS[channels])).open(content)
    reader.read(rows := np.empty((1, reader.spec.nbytes), np.uint8))
    return rows.reshape(reader.spec.height, reader.spec.width, channels)


def taken_by(decoder, contents, channels=3):
    """Returns for each file whether the device decodes it. If so, the host must give the same bytes, and no error."""
    pictures = decoder.decoded(contents, channels).pictures
    for at, (content, made) in enumerate(zip(contents, pictures, strict=True)):
        if made:
            decoder.download(made, pixels := np.empty((made.height, made.width, channels), np.uint8))
            np.testing.assert_array_equal(pixels, on_host(content, channels), f"file {at}")
    return [made is not None for made in pictures]
