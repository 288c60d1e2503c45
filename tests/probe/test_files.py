import json
import re
import subprocess

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from runner.cli.app import app
from runner.errors import JobError
from tests.conftest import ROOT, ffmpeg, needs_ffmpeg
from tests.nn.models import Onnx, normal


def probe(*args):
    """Returns the entries of the JSON, after checking that the text for people is made too, with the same status."""
    text, data = (
        CliRunner().invoke(app, ["probe", *map(str, args), *more], catch_exceptions=False) for more in ([], ["--json"])
    )
    files = json.loads(data.output)["files"]
    assert text.exit_code == data.exit_code == any("error" in each for each in files)
    assert all(each["path"] in text.output for each in files)
    return files


def has(facts, **expected):
    assert {name: facts.get(name) for name in expected} == expected


@needs_ffmpeg
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_video_is_described_as_ffprobe_does(project, name):
    pytest.importorskip("av")
    sources = ["-f", "lavfi", "-i", "testsrc2=s=96x64:r=30000/1001:d=0.5", "-f", "lavfi", "-i", "sine=d=0.5"]
    tags = "setparams=colorspace=bt2020nc:color_primaries=bt2020:color_trc=smpte2084:range=tv,setsar=4/3"
    ffmpeg(*sources, "-vf", tags, "-c:v", "libx264", "-pix_fmt", "yuv420p10le", "-c:a", "aac", name)
    command = ["ffprobe", "-v", "error", "-of", "json", "-show_streams", "-count_frames", name]
    video, sound = json.loads(subprocess.check_output(command))["streams"]
    (facts,) = probe(name, "--count")
    has(facts, kind="clip", width=96, height=64, codec=video["codec_name"], format=video["pix_fmt"], hdr="PQ")
    has(facts, rate=video["r_frame_rate"], frames=int(video["nb_read_frames"]), frames_are_counted=True)
    has(facts, pixel_aspect=video["sample_aspect_ratio"], matrix="bt2020", range="limited")
    has(facts, sound=[{"codec": "aac", "rate": int(sound["sample_rate"]), "channels": sound["channels"]}])
    assert list(facts["tags"].values()) == [
        video[f"color_{tag}"] for tag in ("primaries", "transfer", "space", "range")
    ]
    (quick,) = probe(name)
    assert not quick["frames_are_counted"] and abs(quick["frames"] - facts["frames"]) <= 2


@needs_ffmpeg
def test_a_clip_that_is_cut_short_is_described_and_reported(project):
    pytest.importorskip("av")
    for name in ("a.mkv", "a.y4m"):
        ffmpeg("-f", "lavfi", "-i", "testsrc2=s=96x64:d=2", name)
        project.write(name, (whole := (project / name).read_bytes())[: len(whole) * 3 // 4])
        (facts,) = probe(name)
        assert facts["width"] == 96 and facts["error"].startswith(f"{name} ")


def test_photos_and_tensors_in_a_folder(project):
    (project / "in").mkdir()
    Image.fromarray(np.zeros((5, 7), np.uint16)).save("in/a.png")
    (exif := Image.Exif())[0x112] = 6
    Image.new("RGB", (16, 8)).save("in/b.png", "JPEG", exif=exif)
    Image.new("RGBA", (3, 2)).save("in/c.tiff", save_all=True, append_images=[Image.new("RGBA", (3, 2))] * 2)
    np.save("in/d.npy", np.zeros((5, 2, 9, 9), np.float16))
    np.savez("in/e.npz", x=np.zeros((2, 4), np.int32), y=np.zeros((2, 1), np.float32))
    deep, turned, stack, tensors, named = probe("in")
    has(deep, path="in/a.png", kind="photo", codec="png", width=7, height=5, format="rgb24", stored_format="gray16le")
    has(turned, codec="jpeg", width=8, height=16, frames=1)
    has(stack, codec="tiff", stored_format="rgba", frames=3)
    has(tensors, kind="tensors", dtype="float16", shape=[2, 9, 9], frames=5)
    assert named["tensors"][0] == {"name": "x", "dtype": "int32", "shape": [4]}


def test_a_raw_file_lists_what_divides_its_length(project):
    def candidates(name, length):
        (facts,) = probe(project.write(name, bytes(length)).name)
        return {
            (each["width"], each["height"], name): each["frames"]
            for each in facts["candidates"]
            for name in each["formats"]
        }

    found = candidates("dump.yuv", length := 1280 * 720 * 3)
    assert (found[1280, 720, "nv12"], found[1280, 720, "rgb24"], found[640, 360, "rgba"]) == (2, 1, 3)
    pixel_bytes = {"gray": 1, "nv12": 1.5, "yuyv422": 2, "rgb24": 3, "p010le": 3, "rgba": 4}
    assert all(w * h * pixel_bytes[name] * n == length for (w, h, name), n in found.items() if name in pixel_bytes)
    assert candidates("cam_1000x6.I420", 18_000) == {(1000, 6, "yuv420p"): 2}
    assert candidates("sensor.raw", 4056 * 3040 * 3 // 2)[4056, 3040, "bayer_rggb12p"] == 1
    assert candidates("SGRBG10_CSI2P_64x4.raw", 640) == {(64, 4, "bayer_grbg10p"): 2}
    assert (176, 144, "gray") in candidates("not_1000x6.nv12", 176 * 144)
    assert candidates("prime.bin", 7919) == {}


@needs_ffmpeg
def test_goldens(project):
    ffmpeg("-f", "lavfi", "-i", "testsrc2=s=96x64:d=0.2", "-f", "framemd5", "a.framemd5")
    project.write("b.md5", "0123456789abcdef" * 2 + "  out.yuv\n")
    project.write("c.csv", "frame,source,mean\n0,a.png,1\n1,a.png,2\n2,b.png,3\n")
    frames, whole, records, own = probe("a.framemd5", "b.md5", "c.csv", ROOT / "data/golden/blur.framehash")
    has(frames, kind="checksums", frames=5, hash="MD5", layouts=["96x64"])
    has(whole, md5="0123456789abcdef" * 2)
    has(records, kind="records", frames=3, sources=2, fields=["mean"])
    assert [each["path"] for each in probe(".")] == ["a.framemd5", "b.md5", "c.csv"]
    has(own, frames=60, layouts=["rgba 320x180"])


def test_a_model_says_whether_it_can_run(project):
    g = Onnx(x=("n", 3, "h", "w"))
    g.save("open.onnx", g.Conv("x", normal(0, 5, 3, 3, 3), name="y"))
    g.save("flat.onnx", g.MatMul(g.Flatten("y"), normal(0, 5 * 6 * 6, 2), name="z"))
    g.save("refused.onnx", g.Det("y", name="d"))
    guessed, flat, refused = probe("open.onnx", "flat.onnx", "refused.onnx")
    has(guessed, inputs=[{"name": "x", "dtype": "float32", "shape": [3, None, None]}], can_run=True)
    has(guessed, outputs=[{"name": "y", "dtype": "float32", "shape": [5, 222, 222]}])
    assert flat["can_run"] is None and "--shape" in flat["problem"]
    assert refused["can_run"] is False and "Det" in refused["problem"] and refused["outputs"][0]["name"] == "d"
    has(
        *probe("flat.onnx", "--shape", "3,8,8"), can_run=True, outputs=[{"name": "z", "dtype": "float32", "shape": [2]}]
    )
    has(*probe("flat.onnx", "--shape", "3,9,9"), can_run=False)
    with pytest.raises(JobError, match="--shape"):
        probe("flat.onnx", "--shape", "three")


def test_each_bad_file_is_named_and_the_others_are_still_described(project):
    bad = {
        "empty.yuv": (b"", "is empty"),
        "a.png": (b"nonsense", "is not a PNG"),
        "a.onnx": (b"version https://git-lfs", "not a whole ONNX file"),
        "a.pt": (b"PK\3\4", "export it as ONNX"),
        "a.jsonl": (b"{", "line 1"),
        "notes.md": (b"Some words.\n", "is text"),
        "job.yaml": (b"executors: []", "runner plan"),
    }
    for name, (content, _) in bad.items():
        project.write(name, content)
    *refused, gone, good = probe(*bad, "gone.mp4", ROOT / "data/scene.png")
    for facts, (name, (_, message)) in zip(refused, bad.items(), strict=True):
        assert facts["error"].startswith(name) and message in facts["error"]
    assert "No such file" in gone["error"] and good["width"] == 480


def test_the_manual_shows_what_is_printed(project):
    command, shown = re.search(r"(?s)\$ runner (probe .*?)\n(.*?)```", (ROOT / "docs/commands.md").read_text()).groups()
    (project / "data").symlink_to(ROOT / "data")
    assert project.cli(*command.split()).out == shown


def test_a_models_last_tensors_leave_out_constants_and_shapes(project):
    g, x = Onnx(x=(1, 3, 4, 4)), "x"
    for at in range(9):
        x = g.Relu(x, name=f"r{at}")
    pooled = g.GlobalAveragePool(x, name="pooled")
    g.save("m.onnx", g.Add(g.Expand(pooled, g.Shape(x), name="wide"), g.Relu(normal(0, 4))))
    found = [(each["name"], each["shape"]) for each in probe("m.onnx")[0]["last_tensors"]]
    assert found == [*((f"r{at}", [3, 4, 4]) for at in range(3, 9)), ("pooled", [3, 1, 1]), ("wide", [3, 4, 4])]


def test_a_folders_subfolders_get_a_note(project):
    for name in ("nest/top.png", "nest/a/beach.png"):
        Image.new("RGB", (2, 2)).save(project.write(name, b""))
    text, data = (CliRunner().invoke(app, ["probe", "nest", *more]).output for more in ([], ["--json"]))
    (note,) = json.loads(data)["notes"]
    assert "a/beach.png" in note and f"note: {note}" in text
