import io
import json
import signal
import socket
import struct
import threading
from contextlib import closing
from itertools import islice

import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

import runner
from runner.executor.serving.client_images import ClientImages
from runner.job.loader import load_jobs
from scripts.infcom_client import DONE, Ended
from tests.conftest import needs_two_cores
from tests.server.conftest import CLASSES, EXECUTORS, PHOTOS, SIZES, WEIGHTS, encoded, serving


@pytest.fixture(scope="module")
def by_runner_run(server):
    (photos := server.folder / "photos").mkdir()
    for number, content in enumerate(PHOTOS):
        (photos / f"{number}.{'jpg' if number % 2 else 'png'}").write_bytes(content)
    executors = [each | {"input": "photos", "output": f"{each['name']}.jsonl"} for each in EXECUTORS]
    (server.folder / "run.yaml").write_text(json.dumps({"executors": executors}))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNNER_LOCK_FILE", str(server.folder / "lock"))
        assert runner.run(server.folder / "run.yaml", devices="cpu")
    return {name: list(map(json.loads, (server.folder / f"{name}.jsonl").read_text().splitlines())) for name in SIZES}


def test_configure_describes_each_model(server):
    with server.client() as client:
        config, models = client.configure()
    assert (config[0], config[2], {name: tuple(data[:6]) for name, data in models.items()}) == (2, 1, SIZES)
    floats = struct.unpack("<6f", struct.pack("<6i", *models["labels"][7:13]))
    assert (models["labels"][6], floats) == (1, pytest.approx((0.01, 0.02, 0.03, -1, -1, -1)))


def test_labels_are_those_of_a_run(server, by_runner_run):
    with server.start_inference() as client:
        found = sorted(client.results(PHOTOS))
    assert found == [(record["frame"], record["top"][0]["index"]) for record in by_runner_run["labels"]]


@pytest.mark.parametrize("k", [1, 3, 5])
def test_top_k_is_the_clients_k(server, k):
    pixels = np.random.default_rng(k).integers(0, 256, (9, 4, 6, 3), np.uint8)
    tensors = (pixels[..., ::-1] * [0.01, 0.02, 0.03] - 1).transpose(0, 3, 1, 2)
    with server.start_inference(k=k, devices=4) as client:
        found = dict(client.results([*map(encoded, pixels), b"not an image"]))
    for tag, scores in enumerate(softmax(tensors.reshape(9, -1) @ WEIGHTS, axis=1)):
        assert found[tag] == [(label, pytest.approx(scores[label], abs=1e-4)) for label in np.argsort(-scores)[:k]]
    assert found[9] == [(0xFFFF, 0)] * k


def test_boxes_are_those_of_a_run(server, by_runner_run):
    with server.start_inference("boxes") as client:
        found = dict(client.results([*PHOTOS, b"\x89PNG\r\n\x1a\n"]))
    assert found.pop(len(PHOTOS)) == [] and max(map(len, found.values())) > 3
    for record in by_runner_run["boxes"]:
        rows = [
            [box["index"], *np.clip([box[n] for n in ("score", "cx", "cy", "w", "h")], 0, 1)] for box in record["boxes"]
        ]
        assert found[record["frame"]] == [pytest.approx(tuple(row), abs=2e-5) for row in rows]


def test_a_short_batch_is_not_held_back_even_by_a_bad_image(server):
    bomb = encoded(np.zeros((8200, 8200), bool))
    np.save(server.folder / "frames.npy", np.zeros((1, 4, 6, 3), np.uint8))
    with server.start_inference() as client:
        images = [PHOTOS[0], PHOTOS[1][:100], bomb, (server.folder / "frames.npy").read_bytes()]
        found = dict(islice(client.results(images, last=0), 4))
    assert found[0] >= 0 and [found[tag] for tag in (1, 2, 3)] == [-1] * 3


def test_the_decoders_take_the_bytes_that_were_sent():
    sent, bad, found = [*PHOTOS, b"junk", PHOTOS[2] + bytes(5 << 20), *PHOTOS], [], {}
    images = ClientImages("rgb24", threading.Condition(), bad.append)
    for tag, content in enumerate(sent):
        images.put(tag, bytearray(content))
    images.end()
    with closing(images):
        while spec := images.peek():
            rows = np.empty((1, spec.nbytes), np.uint8)
            found[int(images.read(rows).source)] = rows.reshape(spec.shape)
    assert (bad, len(found)) == ([len(PHOTOS)], len(sent) - 1)
    assert all(np.array_equal(pixels, Image.open(io.BytesIO(sent[tag]))) for tag, pixels in found.items())


@pytest.mark.parametrize("decode", ["host", "device"])
def test_a_served_executor_keeps_its_format_and_decoder(project, decode):
    job = project.job({"input": {"path": "gone", "format": "gray", "decode": decode, "frames": 1}, "pipeline": []})
    keys = load_jobs([str(job)], {}, needs_input=False)[0].executors[0].input
    assert (keys.format, keys.decode, keys.frames) == ("gray", decode, None)


def test_names_are_read_from_the_shadow_folder(server, by_runner_run):
    (folder := server.folder / "shadow" / "some photos").mkdir()
    (folder / "é.png").write_bytes(PHOTOS[0])
    (folder / "link.png").symlink_to("é.png")
    names = ["some photos/é.png", "some photos/link.png\0", "some photos/missing.png", "some photos"]
    with server.start_inference(names=1) as client:
        found = dict(client.results(name.encode() for name in names))
    assert [found[tag] for tag in range(4)] == [by_runner_run["labels"][0]["top"][0]["index"]] * 2 + [-1, -1]


@needs_two_cores
def test_a_client_holds_its_own_models_devices_only(server):
    with server.start_inference() as first, server.start_inference("boxes") as second:
        with pytest.raises(Ended, match=r"busy: .* in use"):
            server.start_inference()
        assert len(list(second.results(PHOTOS))) == len(list(first.results(PHOTOS))) == len(PHOTOS)
    with server.start_inference() as third:
        assert len(list(third.results(PHOTOS[:1]))) == 1


@pytest.mark.parametrize("packet_size", [128, 192])
def test_older_clients_that_send_everything_at_once(tmp_path, by_runner_run, packet_size):
    with serving(tmp_path, packet_size=packet_size) as server:
        with server.start_inference() as client:
            found = dict(islice(client.results(PHOTOS * 30, last=0, is_greedy=True), 1200))
            client.send(DONE)
        assert found == dict(enumerate([record["top"][0]["index"] for record in by_runner_run["labels"]] * 30))
        with pytest.raises(Ended, match="shadow"):
            server.start_inference(names=1)
        with server.start_inference() as client, pytest.raises(Ended, match="the server is stopping"):
            server.process.send_signal(signal.SIGINT)
            list(client.results([], last=0))
        assert server.process.wait() == 130


def test_what_cannot_be_served_is_refused_at_the_start(project):
    good = project.job({"name": "a", "pipeline": [{"resize": {"size": "1x1"}}, "to_tensor", "top_k"]}, file="good.yaml")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, words in (
            ([project.job({}, file="none.yaml")], "nothing to serve"),
            ([project.job({"name": "a b", "pipeline": ["top_k"]})], "one word"),
            ([good, "--packet-size", 64], "320, 192 or 128"),
            ([good, "--shadow", "nowhere"], "nowhere is not a folder"),
            ([good, "--port", taken.getsockname()[1]], "Address already in use"),
        ):
            outcome = project.cli("serve", *arguments)
            assert (outcome.code, words in outcome.err) == (2, True)


def test_amds_python_client_gets_no_label_beyond_its_list_of_names(tmp_path):
    with serving(tmp_path, packet_size=128) as server, server.start_inference(k=2) as client:
        found = dict(client.results([PHOTOS[0], b"not an image", PHOTOS[1], b"nor this"]))
    assert (found.pop(1), found.pop(3), [len(top) for top in found.values()]) == (-1, -1, [2, 2])
    assert all(label < CLASSES for top in found.values() for label, _ in top)
