import subprocess

import pytest
import xxhash

from runner.errors import InputError
from tests import files
from tests.conftest import ffmpeg, needs_ffmpeg

pytestmark = needs_ffmpeg


@pytest.fixture
def clip(project):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=33x17:r=24", "-frames:v", 3, "-pix_fmt", "yuv420p", "a.y4m")
    return files.read(path="a.y4m")


def lines(data):
    return [line for line in data.decode().splitlines() if not line.startswith("#software")]


@pytest.mark.parametrize("kind", ["framemd5", "framecrc"])
def test_we_write_the_lines_that_ffmpeg_writes(project, clip, kind):
    files.write(f"ours.{kind}", *clip)
    assert lines((project / f"ours.{kind}").read_bytes()) == lines(ffmpeg("-i", "a.y4m", "-f", kind, "-"))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *((kind, []) for kind in ("framemd5", "framecrc", "framehash", "md5")),
        *(("framehash", ["-hash", name]) for name in ("crc32", "adler32", "sha160", "SHA512/256")),
        ("framemd5", ["-f", "lavfi", "-i", "sine=d=0.1", "-map", "1:a", "-map", "0:v"]),
    ],
)
def test_we_read_what_ffmpeg_writes_however_it_is_saved(project, clip, kind, options):
    text = ffmpeg("-i", "a.y4m", *options, "-f", kind, "-")
    for saved in (text, b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n"):
        path = project.write(f"g.{kind}", saved)
        assert files.checked(*clip, path=path).status == "pass"
        assert files.checked(clip[0], clip[2], clip[1], path=path).status == "fail"


def test_md5sum_both_ways(project, clip):
    files.write("a.raw", *clip)
    files.write("ours.md5", *clip)
    assert subprocess.run(["md5sum", "-c", "ours.md5"], input=(project / "a.raw").read_bytes()).returncode == 0
    for flags in ([], ["--tag"], ["-b"]):
        path = project.write("g.md5", subprocess.check_output(["md5sum", *flags, "a.raw"]))
        assert files.checked(*clip, path=path).status == "pass"


def test_framehash_holds_xxh128(project, clip):
    files.write("a.framehash", *clip)
    written = lines((project / "a.framehash").read_bytes())
    assert "#hash: XXH128" in written
    assert written[-1].endswith(f" {xxhash.xxh128(clip[-1].data.tobytes()).hexdigest()}")


@pytest.mark.parametrize(
    ("options", "message"), [(["-hash", "murmur3"], "uses the hash 'murmur3'"), (["-c:v", "ffv1"], "not of frames")]
)
def test_checksums_that_cannot_match_say_why(project, clip, options, message):
    ffmpeg("-i", "a.y4m", *options, "-f", "framehash", "g.framehash")
    with pytest.raises(InputError, match=message):
        files.checked(*clip, path="g.framehash")


@pytest.mark.parametrize(("wrong", "status"), [(1, "pass"), (2, "fail"), (3, "fail")])
@pytest.mark.parametrize("keys", [{"path": "a.mkv"}, {"path": "a.y4m", "fps": 24}])
def test_frames_with_timestamps_count_once_towards_max_bad_frames(project, clip, keys, wrong, status):
    ffmpeg("-i", "a.y4m", "-c:v", "ffv1", "a.mkv")
    ffmpeg("-i", "a.y4m", "-vf", f"negate=enable='lt(n,{wrong})'", "-f", "framemd5", "g.framemd5")
    verdict = files.checked(*files.read(**keys), path="g.framemd5", max_bad_frames=0.4)
    assert (verdict.status, verdict.result.mismatched, verdict.result.checked) == (status, wrong, 3)


def test_a_size_of_thousands_of_digits_is_a_damaged_line(project):
    project.write("g.framemd5", f"0, 0, 0, 1, {'1' * 5000}, abc")
    with pytest.raises(InputError, match="no frame checksum on line 1"):
        files.checked(path="g.framemd5")
