"""Each recipe runs as it is printed, and does what its text says.

Small models with the same inputs and outputs stand in for the trained ones, which the slow cases use.
"""

import csv
import json
import re
import runpy
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import runner
from tests import videos
from tests.conftest import ROOT, ffmpeg, needs_ffmpeg
from tests.nn.models import SHARED, Onnx, by_onnxruntime, error, needs_shared, normal

PAGE = (ROOT / "docs" / "recipes.md").read_text()
FILES = {name: text for text, name in re.findall(r"(?ms)^```\w+\n(# (\S+)\n.*?)^```", PAGE)}
PHOTOS = {path.stem: Image.open(path).convert("RGB") for path in sorted((ROOT / "data" / "photos").iterdir())}
IS_TRAINED = [False, pytest.param(True, marks=[pytest.mark.slow, needs_shared])]


@pytest.fixture(autouse=True)
def printed_files(project):
    for name, text in FILES.items():
        project.write(name, text)


def run(job, **keys):
    result = runner.run(job, **keys)
    assert result, result
    return result


def commands(job):
    """Returns the arguments of each printed command that names the job."""
    return [shlex.split(line, comments=True)[1:] for line in re.findall(rf"(?m)^runner \w+ {job}.*", PAGE)]


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def save(photo, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    photo.save(path)


def write_clip(name, frames, rate=25):
    pytest.importorskip("av")
    Path("clips").mkdir(exist_ok=True)
    pictures = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "{1}x{0}".format(*frames[0].shape), "-r", rate, "-i", "-"]
    sound = ["-f", "lavfi", "-i", f"sine=d={len(frames) / rate}", "-c:a", "flac"]
    ffmpeg(*pictures, *sound, "-c:v", "ffv1", "-pix_fmt", "yuv420p", f"clips/{name}", stdin=np.stack(frames).tobytes())


def read_clip(path, shape):
    return videos.decoded(path, "rgb24").reshape(-1, *shape)


def test_every_printed_job_has_a_test():
    jobs = [name for name in FILES if name.endswith(".yaml")]
    assert len(jobs) == PAGE.count("```yaml") == PAGE.count("\n## ")
    assert all(f'"{name}"' in Path(__file__).read_text() for name in jobs)


@needs_ffmpeg
@pytest.mark.parametrize("is_trained", IS_TRAINED)
def test_blur_faces(is_trained):
    if is_trained:
        shutil.copy(SHARED / "onnx" / "ultraface-slim-320-nopost.onnx", "ultraface.onnx")
    else:
        g, scores = Onnx(x=(1, 3, 240, 320)), np.tile([1.0, 0.0], (1, 4420, 1))
        scores[0, 30 * 40 * 3 + (3 * 20 + 9) * 2 + 1] = 0, 1  # The prior of 48 pixels at 152, 56.
        zero = g.Mul(g.ReduceMax("x", axes=[1, 2, 3], keepdims=0), 0.0)
        g.save("ultraface.onnx", g.Add(zero, scores, name="scores"), g.Add(zero, np.zeros((1, 4420, 4)), name="boxes"))
    frame = np.asarray(ImageOps.pad(PHOTOS["astronaut"], (320, 240)))
    write_clip("a.mkv", [frame] * 3)
    run("faces.yaml")

    def detail(image, area):
        return cv2.Laplacian(cv2.cvtColor(image[area], cv2.COLOR_RGB2GRAY), cv2.CV_64F).var()

    face, badges = np.s_[40:76, 130:162], np.s_[140:220, 70:170]
    for made in read_clip("out/a.mp4", frame.shape):
        assert detail(made, face) < detail(frame, face) / 20 and detail(made, badges) > detail(frame, badges) / 2
    assert [row["frame"] for row in rows("out/faces.csv")] == ["0", "1", "2"]
    assert len(videos.streams("out/a.mp4", "a")) == 1


@needs_ffmpeg
def test_sample_a_data_set():
    cat, coffee = (np.asarray(PHOTOS[name].resize((192, 128))) for name in ("cat", "coffee"))
    seconds = [cat, cat, coffee // 8, cv2.blur(cat, (15, 15)), coffee]
    write_clip("a.mkv", np.repeat(seconds, 3, axis=0), rate=3)
    run("sample.yaml")
    assert sorted(map(str, Path("set").rglob("*.jpg"))) == ["set/a/000000.jpg", "set/a/000012.jpg"]
    assert [float(row["time"]) for row in rows("set/index.csv")] == [0, 4]
    assert np.abs(np.asarray(Image.open("set/a/000012.jpg"), int) - cv2.resize(coffee, (768, 512))).mean() < 5


@pytest.mark.parametrize("is_clip", [False, pytest.param(True, marks=needs_ffmpeg)])
def test_replace_a_background(project, is_clip):
    g = Onnx(x=(1, 3, 512, 512))
    g.save("matte.onnx", g.Sigmoid(g.Conv("x", np.reshape([30.0, 0, -30], (1, 3, 1, 1)))))  # Red is the subject.
    save(PHOTOS["coffee"], "beach.jpg")
    photo = np.full((90, 200, 3), (0, 50, 200), np.uint8)
    photo[20:60, 30:80] = 220, 90, 10
    expected = np.array(ImageOps.fit(Image.open("beach.jpg"), (200, 90)))
    expected[20:60, 30:80] = photo[20:60, 30:80]
    if is_clip:
        write_clip("a.mkv", [photo])
        project.write("background.yaml", FILES["background.yaml"].replace("photos/", "clips/").replace(".png", ".mp4"))
        run("background.yaml")
        difference = np.abs(read_clip("out/a.mp4", photo.shape)[0] - expected.astype(int))
        assert difference.mean() < 10 and difference[24:56, 34:76].mean() < 10
        return
    save(Image.fromarray(photo), "photos/a.png")
    run("background.yaml")
    made = np.asarray(Image.open("out/a.png"))
    is_different = (made != expected).any(axis=2)
    assert not is_different[22:58, 32:78].any()
    is_different[18:62, 28:82] = False
    assert not is_different[1:-1].any()


def classifier():
    """Returns a model that names a photo by its strongest colour."""
    g = Onnx(x=(1, 3, 224, 224))
    colours = g.Conv("x", np.eye(3).reshape(3, 3, 1, 1) * np.ones((1, 1, 4, 4)) / 16, strides=[4, 4])
    features = g.Flatten(g.GlobalAveragePool(colours), name="features")
    g.save("classifier.onnx", g.MatMul(features, np.eye(3, 5)))
    return g.model("features")


def test_embed_a_folder(project, capsys):
    parquet = pytest.importorskip("pyarrow.parquet")
    model = classifier()
    for name, photo in (PHOTOS | {"z/astronaut": ImageOps.mirror(PHOTOS["astronaut"])}).items():
        save(photo, f"photos/{name}" + {"cat": ".png", "coffee": ".jpeg"}.get(name, ".jpg"))
    project.write("photos/broken.jpg", b"nonsense")
    run("embed.yaml")
    table = parquet.read_table("embeddings.parquet").to_pylist()
    assert len(table) == 4
    for row in table:
        photo = np.asarray(ImageOps.fit(Image.open(f"photos/{row['source']}"), (224, 224), Image.Resampling.BILINEAR))
        tensor = ((photo / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
        assert error(row["value"], by_onnxruntime(model, {"x": np.float32(tensor[None])})["features"]) < 0.02
    runpy.run_path("nearest.py")
    assert capsys.readouterr().out.split()[:2] == ["astronaut.jpg", "z/astronaut.jpg"]


def test_check_an_isp_nightly(project):
    project.write("colours.txt", "1.5 -0.35 -0.15\n-0.25 1.4 -0.15\n-0.05 -0.45 1.5\n")
    dump = np.random.default_rng(0).integers(0, 256, 2 * 32 * 48 * 5 // 4, np.uint8)
    for clip in ("day", "night"):
        project.write(f"dumps/{clip}.raw", dump.tobytes())
    once, nightly, dumping = ([*each, "--set", "size=48x32"] for each in commands("isp.yaml"))
    assert project.cli(*once).code == 0
    soft, sharp = (
        np.frombuffer((project / f"out/day-{each}.y4m").read_bytes()[-2304:-768], np.uint8) for each in (0, 0.3)
    )
    assert sharp.std() > soft.std()
    dump[-500:-490] ^= 0xF0
    project.write("dumps/night.raw", dump.tobytes())
    assert project.cli(*nightly).code == 1
    suites = ElementTree.parse("junit.xml").iter("testsuite")
    failed = {each.get("name"): int(each.get("failures")) for each in suites}
    assert failed == {f"isp[clip={c},sharp={s}]": c == "night" for c in ("day", "night") for s in (0, 0.3)}
    assert project.cli(*dumping).code == 1
    assert len(list(Path("stages").rglob("000001-*-demosaic.npy"))) == 2


def test_choose_a_precision(project):
    classifier()
    project.write("labels.txt", "red\ngreen\nblue\nblack\nwhite\n")
    # The last photo is in the wrong folder, so each precision gets three of the four.
    for at, (label, colour) in enumerate([("red", "red"), ("green", "lime"), ("blue", "blue"), ("blue", "red")]):
        for folder in (f"val/{label}", "calibration"):
            save(Image.new("RGB", (40, 30), colour), f"{folder}/{at}.jpg")
    runpy.run_path("quantise.py")
    project.write("precision.yaml", FILES["precision.yaml"] + "  repeats: 1\n  min_seconds: 0.01\n")
    (sweep,) = commands("precision.yaml")
    outcome = project.cli(*sweep, "--json", "points.json")
    assert outcome.code == 0, outcome.out
    points = json.loads(Path("points.json").read_text())["points"]
    assert [(each["rank"], each["accuracy"]["top1"]) for each in sorted(points, key=lambda each: -each["fps"])] == [
        (rank, 0.75) for rank in (1, 2, 3)
    ]


@pytest.mark.parametrize("is_trained", IS_TRAINED)
def test_upscale_in_tiles(is_trained):
    if is_trained:
        shutil.copy(SHARED / "onnx" / "super_resolution.onnx", ".")
    else:
        g = Onnx(input=(1, 1, 224, 224))
        g.save("super_resolution.onnx", g.DepthToSpace(g.Conv("input", 1 + normal(0, 9, 1, 1, 1) / 20), blocksize=3))
    save(photo := PHOTOS["cat"].resize((300, 224)), "photos/cat.png")
    run("upscale.yaml")
    made = np.asarray(Image.open("out/cat.png").convert("YCbCr"), int)
    assert np.abs(made - np.asarray(photo.resize((900, 672)).convert("YCbCr")))[..., 1:].mean() < 1
    gray = np.asarray(photo.convert("L"), np.float32)[None, None] / 255
    for tile, part in ((np.s_[..., :224], np.s_[:, :400]), (np.s_[..., -224:], np.s_[:, -400:])):
        (expected,) = by_onnxruntime("super_resolution.onnx", {"input": gray[tile].copy()}).values()
        assert np.abs(made[..., 0][part] - expected[0, 0][part] * 255).mean() < 1


def tracks():
    """Returns, for each clip and number, the x of that box's centre in each frame, in pixels."""
    found = {}
    for row in rows("out/tracks.csv"):
        found.setdefault((row["source"], row["label"]), []).append(round(float(row["cx"]) * int(row["width"])))
    return found


@needs_ffmpeg
def test_track_with_a_python_class(project):
    g, weights, bias = Onnx(x=(1, 3, 416, 416)), np.zeros((85, 3, 1, 1)), np.zeros(85)
    weights[4], bias[[0, 1, 5]] = 1 / 3 / 300, (0.5, 0.5, 1)  # A bright cell of the coarsest grid is of class 0.
    cells = g.Conv(g.AveragePool("x", kernel_shape=[32, 32], strides=[32, 32]), weights, bias)
    coarse = g.Transpose(g.Reshape(cells, [1, 85, 169]), perm=[0, 2, 1])
    g.save("yolox_nano.onnx", g.Concat(np.zeros((1, 52 * 52 + 26 * 26, 85)), coarse, axis=1))
    project.write("coco.txt", "".join(f"c{index}\n" for index in range(80)))
    frames = np.zeros((4, 13, 13, 3), np.uint8)
    for at in range(4):
        frames[at, 2, 1 + at], frames[at, 9, 8 - at] = 200 + 15 * at, 220 * (at > 0)
    frames = frames.repeat(32, axis=1).repeat(32, axis=2)
    write_clip("a.mkv", frames)
    write_clip("b.mkv", frames[:1])
    run("track.yaml")
    expected = {("a.mkv", "c0 1"): [48, 80, 112, 144], ("a.mkv", "c0 2"): [240, 208, 176], ("b.mkv", "c0 1"): [48]}
    assert tracks() == expected
    drawn = read_clip("out/a.mp4", frames.shape[1:])
    assert len(drawn) == 4 and np.ptp(drawn[0, 60:100, 28:68], axis=2).max() > 50  # The clip itself is gray.


@pytest.mark.slow
@needs_shared
@needs_ffmpeg
def test_track_with_a_trained_detector(project):
    shutil.copy(SHARED / "onnx" / "yolox_nano.onnx", ".")
    project.write("coco.txt", "".join(f"c{index}\n" for index in range(80)))
    wide = np.asarray(ImageOps.pad(PHOTOS["astronaut"], (720, 360)))
    write_clip("a.mkv", [wide[:, 20 * at :][:, :640] for at in range(4)])
    run("track.yaml")
    assert np.abs(np.diff(tracks()["a.mkv", "c0 1"]) + 20).max() < 12
