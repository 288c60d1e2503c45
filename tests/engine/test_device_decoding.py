"""Runs folders and clients' images with JPEGs decoded on the device, and compares that with decoding on the host."""

import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from runner.checkpoint.fingerprints import digest_of_keys
from runner.compute.jpeg.decoder import JpegDecoder
from runner.errors import InputError
from runner.executor.decoder_check import check_decoder
from runner.executor.serving.client_images import ClientImages
from runner.executor.verify import VerificationError
from runner.frames.sources.keys import InputKeys
from runner.frames.sources.pools import decoder_choice, jpegs
from runner.frames.sources.pools.device_decoder import DecoderFailed
from runner.frames.sources.sequence import FileSequence
from runner.job.model import ExecutorConfig, ExecutorKeys
from runner.process.progress import Progress
from runner.task.decoding import why_host_decodes
from runner.task.devices import DeviceAssignment
from runner.task.task import Options, Task
from tests import files, harness
from tests.jpegs import encoded, picture, random_jpeg
from tests.stages.python_stages import python
from tests.streaming import streamed

RESIZE = [{"resize": {"size": "9x7"}}]
FILES = 160


def write_folder(folder, contents):
    for number, content in enumerate(contents):
        (folder / f"{number}.jpg").write_bytes(content)
    return str(folder)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Baseline files of every kind, among progressive ones, PNGs and a PNG that is named as a JPEG."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("mixed")
    contents = [random_jpeg(rng) if n % 9 else encoded(picture(rng, 30, 20), progressive=True) for n in range(FILES)]
    write_folder(folder, contents)
    for name in ("100.png", "120.jpg"):
        Image.fromarray(picture(rng, 12, 34)).save(folder / name, "PNG")
    return str(folder)


@pytest.fixture
def groups(monkeypatch):
    """The number of files that the device has decoded in each group. Groups are small, so that there are many."""
    taken, decode = [], JpegDecoder.decode

    def counting(*args):
        taken.append(sum(map(bool, (group := decode(*args)).pictures)))
        return group

    monkeypatch.setattr(JpegDecoder, "decode", counting)
    monkeypatch.setattr(jpegs, "_GROUP_FILES", 8)
    monkeypatch.setattr(jpegs, "_GROUPS_AHEAD", 2)
    return taken


def run(pipeline, path, decode, schedule="gpu-on-cpu", skip_bad=False, **keys):
    with closing(files.source(skip_bad, path=path, decode=decode, **keys)) as source:
        frames, _ = streamed(pipeline, source, (schedule,), batch=11)
    return [(frame.shape, frame.tobytes()) for frame in frames], list(source.skipped), source.notes


@pytest.mark.parametrize("schedule", [name for name in harness.schedules() if "-" not in name or name == "gpu-on-cpu"])
@pytest.mark.parametrize("pipeline", [RESIZE, []], ids=["kept on the device", "downloaded"])
def test_a_mixed_folder_gives_the_hosts_frames(mixed, groups, pipeline, schedule):
    expected = run(pipeline, mixed, "host", schedule)
    assert not groups and len(expected[0]) == FILES + 1
    assert run(pipeline, mixed, "device", schedule) == expected
    assert sum(groups) == FILES - len(range(0, FILES, 9)) - 1


@pytest.mark.parametrize("size", [(16, 12), (15, 11)])
def test_frames_of_one_size_share_batches_with_the_hosts(tmp_path, groups, monkeypatch, size):
    rng, keys = np.random.default_rng(0), {"start": 3, "frames": 90, "loop": True, "format": "rgba"}
    path = write_folder(tmp_path, (encoded(picture(rng, *size), progressive=n % 13 == 5) for n in range(40)))
    monkeypatch.setattr(decoder_choice, "compare_with_host", lambda *_: 1)
    monkeypatch.setattr(JpegDecoder, "download", None)  # The pixels must stay on the device.
    assert run(["flip"], path, "device", **keys) == run(["flip"], path, "host", **keys)
    assert sum(groups) > 70


def test_bad_files_are_skipped_and_reported_as_on_the_host(tmp_path, groups):
    rng = np.random.default_rng(0)
    contents = [encoded(picture(rng, 48, 40), restart_marker_blocks=2) for _ in range(40)]
    contents[20], contents[21], contents[30] = contents[20][:-60], b"", contents[30].replace(b"\xff\xd1", b"\xff\xd3")
    contents[25] = contents[25][:-2]  # The host reads a file that lacks only its last marker.
    path, messages = write_folder(tmp_path, contents), set()
    expected = run(RESIZE, path, "host", skip_bad=True)
    assert expected[1] == ["20.jpg", "21.jpg", "30.jpg"]
    assert run(RESIZE, path, "device", skip_bad=True) == expected and sum(groups) == 36
    (tmp_path / "21.jpg").unlink()
    for decode in ("host", "device"):
        with pytest.raises(InputError, match=r"20\.jpg cannot be decoded") as raised:
            run(RESIZE, path, decode)
        messages.add(str(raised.value))
    assert len(messages) == 1


@pytest.mark.parametrize(("device_seconds", "is_kept"), [(1e-9, True), (1e3, False)])
def test_the_device_is_kept_only_if_it_is_faster(tmp_path, groups, monkeypatch, device_seconds, is_kept):
    path, decode = (
        write_folder(tmp_path, [encoded(picture(np.random.default_rng(0), 40, 30))] * FILES),
        JpegDecoder.decode,
    )
    monkeypatch.setattr(JpegDecoder, "decode", lambda *args: decode(*args)._replace(seconds=device_seconds))
    monkeypatch.setattr(decoder_choice, "compare_with_host", lambda *_: 0.5)
    assert run(RESIZE, path, "auto") == run(RESIZE, path, "host")
    assert sum(groups) == FILES if is_kept else 0 < sum(groups) < FILES / 2


def test_the_choice_follows_the_pipelines_kernels_and_the_latest_groups(monkeypatch):
    decoder, kernel_seconds = harness.execution_object("gpu-on-cpu").jpeg_decoder(), [1e-6]
    group = decoder.decoded([encoded(np.zeros((8, 8, 3), np.uint8))], 3)._replace(seconds=1e-9)
    monkeypatch.setattr(decoder_choice, "compare_with_host", lambda *_: 0.01)
    choice = decoder_choice.DecoderChoice(decoder, False, lambda: kernel_seconds[-1], print)
    for _ in range(3):
        choice.learn(1000, group, None)
    assert choice.takes(1000)
    kernel_seconds.append(0.03)
    assert not choice.takes(1000)
    kernel_seconds.pop()
    for _ in range(3):
        assert choice.takes(1000)
        choice.learn(1000, group._replace(seconds=1.0), None)
    assert sum(choice.takes(1000) for _ in range(128)) == 2
    choice.learn(1000, group, None)
    assert choice.takes(1000)


def test_a_folder_of_progressive_files_is_seldom_read_twice(tmp_path, groups):
    path = write_folder(tmp_path, [encoded(np.zeros((8, 8, 3), np.uint8), progressive=True)] * FILES)
    assert len(run(RESIZE, path, "auto")[0]) == FILES
    assert 0 < len(groups) < FILES / 8 / 2


@pytest.mark.parametrize("fault", ["wrong bytes", "driver error"])
def test_a_faulty_device_leaves_the_files_to_the_host(mixed, groups, monkeypatch, fault):
    def download(_decoder, _picture, row):
        if fault == "driver error":
            raise DecoderFailed("OUT_OF_RESOURCES")
        row[:] = 7

    expected, notes, give_up = run([], mixed, "host"), [], decoder_choice.DecoderChoice.give_up
    monkeypatch.setattr(JpegDecoder, "download", download)
    monkeypatch.setattr(decoder_choice.DecoderChoice, "give_up", lambda *args: (notes.append(args[1]), give_up(*args)))
    assert run([], mixed, "device") == expected
    assert ("differs in" if fault == "wrong bytes" else "OUT_OF_RESOURCES") in notes[0] and len(groups) < 6


def test_a_clients_images_are_decoded_as_on_the_host(groups):
    rng = np.random.default_rng(0)
    contents = [random_jpeg(rng) if n % 7 else encoded(picture(rng, 20, 9), progressive=True) for n in range(60)]
    contents[10], contents[11] = encoded(picture(rng, 64, 64))[:-40], b""
    contents[12] = encoded(rng.integers(0, 256, (500, 600, 3), np.uint8), quality=95)
    assert len(contents[12]) > 256 << 10  # Large images are copied in another way.

    def served(decode):
        bad = []
        with closing(ClientImages("rgb24", threading.Condition(), bad.append, decode)) as images:
            for tag, content in enumerate(contents):
                images.put(tag, bytearray(content))
            images.end()
            return [frame.tobytes() for frame in streamed(RESIZE, images, ("gpu-on-cpu",))[0]], bad

    expected = served("host")
    assert expected[1] == [10, 11] and not groups
    assert served("device") == expected and sum(groups) == 49


def test_where_the_host_decodes(project):
    cpu = harness.schedules()["cpu"]
    gpu, stages = replace(cpu, kind="gpu"), harness.parse(RESIZE)
    assert why_host_decodes("auto", stages, [gpu]) is None
    assert "CPU device" in why_host_decodes("auto", stages, [cpu])
    assert "several devices" in why_host_decodes("auto", stages, [gpu, gpu])
    assert "needs the pixels" in why_host_decodes(
        "auto", harness.parse([python("same", project.write("own.py", "same = lambda x: x").name)]), [gpu]
    )


def test_the_key_is_no_part_of_a_checkpoints_digest():
    each_way = ({}, {"decode": "host"}, {"decode": "device"})
    assert len({digest_of_keys(files.parse(InputKeys, path="in", **keys)) for keys in each_way}) == 1


def test_verify_compares_the_first_jpegs_with_the_host(mixed, monkeypatch):
    keys, device = files.parse(InputKeys, path=mixed, decode="device"), harness.schedules()["gpu-on-cpu"]
    executor = ExecutorConfig("test", files.parse(ExecutorKeys), keys, harness.parse(RESIZE))
    task = Task("test", executor, DeviceAssignment((), (device,), ()), Options())
    with closing(FileSequence(keys)) as source:
        check_decoder(task, source, source.peek(), Progress())
        assert source.notes == ["verified the device's decoder on 7 JPEGs"]
        monkeypatch.setattr(JpegDecoder, "download", lambda _decoder, _picture, row: row.fill(7))
        with pytest.raises(VerificationError, match=r"1\.jpg is decoded wrongly: the host's decoder differs in \d+ of"):
            check_decoder(task, source, source.peek(), Progress())


def jobs_for(project, folder):
    executors = (
        {"name": name, "input": {"path": folder, "decode": name}, "pipeline": RESIZE, "devices": "cpu"}
        | {"output": f"{name}.framehash"}
        for name in ("host", "device")
    )
    return [project.job(each, file=f"{each['name']}.yaml") for each in executors]


def test_plan_says_where_jpegs_are_decoded(project, mixed):
    planned = project.cli("plan", *jobs_for(project, mixed)).out
    assert "JPEGs on the host, since the input has 'decode: host'" in planned and "baseline JPEGs on " in planned


@pytest.mark.slow
def test_a_verified_run_has_the_same_output_either_way(project, mixed):
    ran = project.run(*jobs_for(project, mixed), "--verify").executors
    assert "verified the device's decoder on 7 JPEGs" in ran["device"]["notes"]
    assert not any("decoder" in note for note in ran["host"]["notes"])
    assert (project / "host.framehash").read_text() == (project / "device.framehash").read_text()
