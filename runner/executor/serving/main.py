"""The entry point of the executor that serves one client. The client's socket is its source and its sink."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from runner.engine.stream import stream
from runner.executor.main import errors_explained, set_up_process
from runner.executor.serving.client_images import ClientImages
from runner.executor.serving.result_queue import ResultQueue
from runner.executor.serving.shadow import read_shadow_file
from runner.frames.frames import Record
from runner.frames.results import FrameResults
from runner.frames.sinks.sink import Sink
from runner.process.messages import Finished
from runner.process.parent import Parent
from runner.process.progress import Progress
from runner.result import ExecutorResult
from runner.server.protocol import CLIENT_TIMEOUT_SECONDS, ClientDone, Command, InfcomConnection, Packet, SessionError
from runner.server.request import InferenceRequest
from runner.task.task import Task

_IMAGES_PER_REQUEST = 6
_IDLE_SECONDS = 0.005  # The pause between requests to a client that has no image ready.


def serve_client(parent: Parent, task: Task, request: InferenceRequest) -> Finished:
    progress, timeout = set_up_process(parent, task), min(task.executor.keys.timeout, CLIENT_TIMEOUT_SECONDS)
    connection = InfcomConnection(socket.socket(fileno=parent.descriptors[0]), request.packet_bytes, timeout)
    with errors_explained(task), suppress(ClientDone):
        _Inference(connection, task, request, progress).run()
    return Finished(ExecutorResult(task.executor.name, "pass", frames=progress.frames))


class _Inference(Sink):
    """Talks to the client on the thread that calls `run`, while another thread streams its images to `write`."""

    def __init__(self, connection: InfcomConnection, task: Task, request: InferenceRequest, progress: Progress) -> None:
        self._connection, self._task, self._request, self._progress = connection, task, request, progress
        self._changed = threading.Condition()
        self._results = ResultQueue(request.k, request.has_boxes, request.packet_bytes)
        decode = task.executor.input.decode
        self._images = ClientImages(request.sample.format.name, self._changed, self._add_result, decode)
        self._is_ready = self._has_finished = False
        self._failure: BaseException | None = None

    def run(self) -> None:
        self._connection.exchange(Packet(Command.INFERENCE_INITIALIZATION, (0,), "loading the model"))
        threading.Thread(target=self._stream, name="stream", daemon=True).start()
        self._wait_for(lambda: self._is_ready)
        self._connection.exchange(Packet(Command.INFERENCE_INITIALIZATION, (100,), "ready"))
        has_more = True
        while has_more or not self._has_finished or self._results:
            self._wait_for(lambda: self._results or self._has_finished or (has_more and self._images.has_room))  # noqa: B023
            with self._progress.spending("write", on_pipe=True):
                while self._results:
                    self._connection.exchange(self._results.next_packet())
            if has_more and self._images.has_room:
                has_more = self._receive_images()

    def start(self) -> None:
        with self._changed:
            self._is_ready = True
            self._changed.notify_all()

    def write(self, results: FrameResults) -> None:
        """Answers for a dropped image as for one that does not decode."""
        records = [item for items in results.values.values() for item in items if isinstance(item, Record)]
        for at in range(results.origin.count):
            self._add_result(int(results.origin.source), records[at] if records else None)

    def _receive_images(self) -> bool:
        """Asks the client for images, and queues those that it sends. Returns whether more may follow."""
        count = self._connection.exchange(Packet(Command.SEND_IMAGES, (_IMAGES_PER_REQUEST,))).data[0]
        if count < -1:
            raise SessionError(f"the number of images that follow cannot be {count}")
        self._images.is_client_keeping_up = count >= _IMAGES_PER_REQUEST
        if count == -1:
            self._images.end()
        elif count == 0:
            self._wait_for(lambda: self._results, _IDLE_SECONDS)
        for _ in range(count):  # AMD's Python client sends all that it has, whatever was asked for.
            self._wait_for(lambda: self._images.has_room)
            self._results.check_size_limit()
            tag, content = self._connection.receive_image()
            self._images.put(tag, read_shadow_file(self._request.shadow, content) if self._request.shadow else content)
        return count >= 0

    def _wait_for(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        """Waits until the condition holds or the time is up. Raises the streaming thread's error, if it has failed."""
        with self._changed:
            self._changed.wait_for(lambda: self._failure or condition(), seconds)
        if self._failure:
            raise self._failure

    def _stream(self) -> None:
        failure = None
        try:
            stream(self._task, self._images, self, self._progress, prepare_for=self._request.sample)
        except BaseException as error:
            failure = error
        with self._changed:
            self._failure, self._has_finished = failure, failure is None
            self._changed.notify_all()

    def _add_result(self, tag: int, record: Record | None = None) -> None:
        with self._changed:
            self._results.add(tag, record.fields if record else None)
            self._progress.frames += 1
            self._changed.notify_all()
