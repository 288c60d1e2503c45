"""Photos and clips that are decoded on several threads arrive in order, with the pixels that other programs give."""

import io
import struct
import time
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from runner.errors import InputError, Place
from runner.frames import png
from runner.frames.sinks.output_files import OutputFiles
from runner.frames.sources.images import metadata
from runner.frames.sources.pools import clips, photos
from runner.keys.kinds import UserPath
from runner.storage.template import Template
from tests import files, streaming, videos
from tests.conftest import needs_ffmpeg


@pytest.fixture(params=[1, 5])
def cores(request, monkeypatch):
    for module in ("pools.photos", "pools.clips", "parallel_read"):
        monkeypatch.setattr(f"runner.frames.sources.{module}.usable_cores", lambda: request.param)


@pytest.fixture
def names(project):
    """Writes photos of many sizes and kinds."""
    rng = np.random.default_rng(0)
    found = [f"{number}.{('jpg', 'png', 'bmp')[number % 3]}" for number in range(90)]
    for number, name in enumerate(found):
        sides = (700, 600) if 40 < number < 50 else rng.integers(1, 40, 2)
        cv2.imwrite(name, rng.integers(0, 256, (*sides, 3 if number % 7 else 1), np.uint8))
    return found


@pytest.mark.parametrize("skips", [False, True])
@pytest.mark.parametrize(("batch", "depth"), [(1, 1), (7, 2), (64, 3)])
def test_photos_reach_their_batches(names, cores, skips, batch, depth):
    pipeline = [{"resize": {"size": "12x9"}}]
    found, _ = streaming.streamed(pipeline, files.source(skips, path="*.*"), batch=batch, depth=depth)
    expected = [cv2.resize(cv2.imread(name, cv2.IMREAD_COLOR_RGB), (12, 9)) for name in names]
    np.testing.assert_allclose(np.array(found, int), expected, atol=1)


def test_photos_are_what_opencv_decodes(names, cores):
    for name, found in zip(names, files.arrays(path="*.*"), strict=True):
        np.testing.assert_array_equal(found, cv2.imread(name, cv2.IMREAD_COLOR_RGB))


@pytest.mark.parametrize("number", [42, 43])
def test_a_photo_that_fails_after_its_header_is_named_or_skipped(project, names, cores, number):
    project.write(names[number], (project / names[number]).read_bytes()[:5000])
    with pytest.raises(InputError, match=f"{names[number]} cannot be decoded"):
        streaming.streamed([{"resize": {"size": "8x8"}}], files.source(path="*.*"))
    lenient = files.source(path="*.*", skip_bad=True)
    assert (len(files.drain(lenient)), lenient.skipped) == (89, [names[number]])


@pytest.mark.parametrize("decode", ["host", "device"])
def test_the_first_of_two_bad_photos_is_the_one_named(project, names, cores, decode):
    """The later file fails as soon as it is opened, and the earlier one only once its pixels are read."""
    project.write(names[42], (project / names[42]).read_bytes()[:5000])
    project.write(names[45], b"")
    with pytest.raises(InputError, match=f"{names[42]} cannot be decoded"):
        streaming.streamed([{"resize": {"size": "8x8"}}], files.source(path="*.*", decode=decode), batch=64)


def test_few_large_photos_wait_in_memory():
    pool = photos.PhotoPool(None, False)
    pool.expect(600_000_000)
    assert pool.ahead == 1


@pytest.mark.parametrize(
    ("name", "mode"), [("a.jpg", "L"), ("a.jpg", "RGB"), ("a.png", "L"), ("a.png", "RGB"), ("a.png", "RGBA")]
)
@pytest.mark.parametrize(("pixel_format", "wanted"), [("gray", "L"), ("rgb24", "RGB"), ("rgba", "RGBA")])
@pytest.mark.parametrize("orientation", [None, 3, 6])
def test_plain_files_are_what_pillow_decodes(project, monkeypatch, name, mode, pixel_format, wanted, orientation):
    monkeypatch.setattr(png, "_STRIP_BYTES", 5000)
    monkeypatch.setattr(png, "_MOST_BYTES_COPIED", 600_000)
    noise, exif = np.random.default_rng(0).integers(0, 256, (67, 37, 4), np.uint8), Image.Exif()
    exif[0x0112] = orientation or 1
    Image.fromarray(noise).resize((301, 533)).convert(mode).save(name, **{"exif": exif} if orientation else {})
    expected = np.asarray(ImageOps.exif_transpose(Image.open(name)).convert(wanted))
    np.testing.assert_array_equal(files.arrays(path=name, format=pixel_format)[0], expected)


@pytest.mark.parametrize("after", [bytes(1000), b"\0\0\0\1IDATx1234", b"a trailer that a phone added"])
def test_bytes_after_a_png_are_not_parsed(project, after):
    Image.fromarray(pixels := np.random.default_rng(0).integers(0, 256, (9, 5, 3), np.uint8)).save("a.png")
    content = (project / "a.png").read_bytes()
    (project / "a.png").write_bytes(content + after)
    np.testing.assert_array_equal(files.arrays(path="a.png")[0], pixels)
    assert [kind for kind, _ in metadata.png_chunks(content + after)] == [b"IHDR", b"IDAT", b"IEND"]
    assert [kind for kind, _ in metadata.png_chunks(content[:-12] + bytes(1000))] == [b"IHDR", b"IDAT"]


@pytest.mark.parametrize("kind", range(5))
def test_every_png_filter_across_strips(project, monkeypatch, kind):
    monkeypatch.setattr(png, "_STRIP_BYTES", 1)
    lines = np.random.default_rng(kind).integers(0, 256, (9, 16), np.uint8)
    lines[:, 0] = kind
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 5, 9, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(lines), b"IEND"]
    content = png.SIGNATURE + b"".join(
        (len(each) - 4).to_bytes(4) + each + zlib.crc32(each).to_bytes(4) for each in chunks
    )
    png.decode(content, [memoryview(chunks[1])[4:]], pixels := np.empty((9, 5, 3), np.uint8))
    np.testing.assert_array_equal(pixels, Image.open(io.BytesIO(content)))


@pytest.mark.parametrize("noise", [0, 3, 255])
def test_a_written_png_is_no_larger_than_opencvs(noise):
    photo = cv2.resize(cv2.imread(str(videos.PHOTO)), (900, 700), interpolation=cv2.INTER_CUBIC)
    photo = cv2.add(photo, np.random.default_rng(0).integers(0, noise + 1, photo.shape, np.uint8))
    content = b"".join(png.encode(photo))
    np.testing.assert_array_equal(Image.open(io.BytesIO(content)), photo)
    assert len(content) <= len(cv2.imencode(".png", photo)[1])


@needs_ffmpeg
@pytest.mark.parametrize("room", [1, 1 << 30])
@pytest.mark.parametrize("skips", [False, True])
def test_clips_arrive_in_order_whether_or_not_they_fit_in_memory(project, cores, monkeypatch, room, skips):
    pytest.importorskip("av")
    monkeypatch.setattr(clips, "_BYTES_PER_CORE", room)
    kinds = [
        videos.clip(f"{name}.mkv", seconds=seconds, size=size)
        for name, seconds, size in (("a", 1, "32x32"), ("b", 0.2, "1024x720"))
    ]
    paths = [project.write(f"in/{at}.mkv", (project / kinds[at % 3 == 2]).read_bytes()) for at in range(9)]
    if skips:
        project.write(paths[4], paths.pop(4).read_bytes()[:-900])
    expected = {name: videos.decoded(name) for name in kinds}
    found = iter(files.drain(files.source(skips, path="in")))
    for path in paths:
        for number, pixels in enumerate(expected[kinds[int(path.stem) % 3 == 2]]):
            frame = next(found)
            assert (frame.origin.source, frame.origin.source_frame) == (path.name, number)
            np.testing.assert_array_equal(frame.data[0], pixels)
    assert next(found, None) is None


def test_a_slot_is_not_reused_while_its_images_are_being_copied(project, monkeypatch):
    monkeypatch.setattr("runner.frames.sources.parallel_read.usable_cores", lambda: 8)
    copy = np.copyto
    monkeypatch.setattr(np, "copyto", lambda *sides: (time.sleep(0.03), copy(*sides)))
    np.save("a.npy", clip := np.random.default_rng(0).integers(0, 256, (8, 1100, 1000), np.uint8))
    output = OutputFiles(Template(UserPath(str(project.folder), "out/%d.bmp")), "image", Place("test"), hold=False)

    class Images(streaming.Collector):
        def write(self, results):
            for (frames,) in results.values.values():
                output.write(frames)

    streaming.streamed(["flip"], files.source(path="a.npy"), sink=Images(), batch=2, depth=1)
    output.finish()
    np.testing.assert_array_equal([Image.open(f"out/{at}.bmp") for at in range(8)], clip[..., ::-1])
