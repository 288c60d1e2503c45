"""A bad client ends only its own connection, is told the reason, and leaves the devices free for the next client."""

import os
import signal
import struct
import time
from contextlib import suppress
from itertools import repeat
from pathlib import Path

import pytest

from runner.executor.serving.result_queue import ResultQueue
from runner.server.protocol import SessionError
from scripts.chaos import descendants
from scripts.infcom_client import SEND_IMAGES, SEND_MODE, Ended
from tests.conftest import wait_until
from tests.server.conftest import PHOTOS, SIZES, serving


def assert_still_serving(server):
    with server.start_inference() as client:
        assert len(list(client.results(PHOTOS[:2]))) == 2


def asked_for_images(server, count=1, **keywords):
    client = server.start_inference(**keywords)
    client.receive(SEND_IMAGES)
    client.send(SEND_IMAGES, count)
    return client


def executor_of(server):
    """Returns the process id of the server's executor, which is the first child of the fork server."""
    return descendants(server.process.pid)[1]


@pytest.mark.parametrize(
    ("data", "keywords", "reason"),
    [
        ((1,), {"magic": 7}, "wrong magic 0x00000007"),
        ((2,), {}, "mode 2 is refused"),
        ((4,), {}, "mode 4 is refused"),
        ((9,), {}, "unknown mode 9"),
        ((3, 1, *SIZES["labels"]), {"message": "lables"}, "unknown model 'lables'; did you mean 'labels'"),
        ((3, 1, *SIZES["labels"]), {}, "unknown model ''"),
        ((3, 1, *SIZES["boxes"]), {"message": "labels"}, "wrong sizes: it takes 6x4x3 and makes 1x1x7"),
        ((3, 0, *SIZES["labels"]), {"message": "labels"}, "number of devices"),
        ((3, 1, *SIZES["labels"], 0, 6), {"message": "labels"}, "k is 0 to 5"),
        ((3, 1, *SIZES["labels"], 0, 0, 1), {"message": "labels"}, "does not detect boxes"),
    ],
)
def test_a_bad_request(server, data, keywords, reason):
    with server.client() as client, pytest.raises(Ended, match=reason):
        client.receive(SEND_MODE)
        client.send(SEND_MODE, *data, **keywords)
        client.receive()


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (struct.pack("<2i", 0, 50_000_001) + bytes(5_000_000), "not 50000001"),
        (struct.pack("<2i", 0, 0), "size is 1 to"),
        (struct.pack("<2i", -4, 1), "tag is 0 or more"),
        (struct.pack("<2i4si", 3, 4, b"abcd", 1), "wrong marker 0x00000001 at the end of image 3"),
    ],
    ids=["oversized", "empty", "tag", "marker"],
)
def test_a_bad_image(server, sent, reason):
    with asked_for_images(server) as client, pytest.raises(Ended, match=reason):
        client.socket.sendall(sent)
        client.receive()


@pytest.mark.parametrize("name", ["../outside.png", "../missing.png", "way out/outside.png", "{folder}/outside.png"])
def test_a_name_that_leaves_the_shadow_folder(server, name):
    (server.folder / "outside.png").write_bytes(PHOTOS[0])
    with suppress(FileExistsError):
        (server.folder / "shadow" / "way out").symlink_to(server.folder)
    with server.start_inference(names=1) as client, pytest.raises(Ended, match="leaves the shadow folder"):
        list(client.results([name.format(folder=server.folder).encode()]))


def test_a_client_that_vanishes(server):
    with asked_for_images(server) as client:
        client.socket.sendall(struct.pack("<2i", 0, 1000))
    assert_still_serving(server)
    assert "ended: the client went away" in server.log


def test_a_crashed_executor(server):
    with server.start_inference() as client, pytest.raises(Ended, match="was killed"):
        os.kill(executor_of(server), signal.SIGKILL)
        list(client.results([], last=0))
    assert_still_serving(server)


def test_a_client_that_stalls_or_trickles(tmp_path):
    with serving(tmp_path, timeout=3) as server, asked_for_images(server) as client:
        client.socket.sendall(struct.pack("<2i", 0, 1000))
        wait_until(lambda: client.socket.send(b"x") and (time.sleep(0.2) or "stalled for 3 s" in server.log))
        with pytest.raises(Ended, match="stalled"):
            client.receive()
        assert_still_serving(server)


def test_a_flood_takes_bounded_memory(server):
    def peak_megabytes():
        return int(Path(f"/proc/{executor_of(server)}/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10

    with server.start_inference() as client:
        before = peak_megabytes()
        results = client.results(repeat(PHOTOS[0] + bytes(5_000_000), 160), last=0, is_greedy=True)
        assert next(results)[1] >= 0
        assert peak_megabytes() - before < 300


def test_results_that_are_never_read_do_not_pile_up():
    results = ResultQueue(k=5, has_boxes=False, packet_bytes=320)
    with pytest.raises(SessionError, match="unread"):
        for tag in range(1_000_000):
            results.add(tag, None)
            results.check_size_limit()
