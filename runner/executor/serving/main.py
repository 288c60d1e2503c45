"""The entry point of the executor that serves one client. The client's socket is its source and its sink."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from runner.engine.stream import stream
from runner.executor.main import errors_explained, set_up_process
from runner.executor.serving.answers import Answers
from runner.executor.serving.client_images import ClientImages
from runner.executor.serving.shadow import read_shadowed
from runner.frames.frames import FramesOrRecord, Record
from runner.frames.sinks.sink import Sink
from runner.process.messages import Finished
from runner.process.parent import Parent
from runner.process.progress import Progress
from runner.result import ExecutorResult
from runner.server.request import Request
from runner.server.wire import PATIENCE_SECONDS, Command, Farewell, Packet, Refusal, Wire
from runner.task.task import Task

_IMAGES_ASKED = 6
_IDLE_SECONDS = 0.005  # Between requests to a client that has no image ready.


def serve_client(parent: Parent, task: Task, request: Request) -> Finished:
    progress, timeout = set_up_process(parent, task), min(task.executor.keys.timeout, PATIENCE_SECONDS)
    wire = Wire(socket.socket(fileno=parent.descriptors[0]), request.packet_bytes, timeout)
    with errors_explained(task), suppress(Farewell):
        _Inference(wire, task, request, progress).run()
    return Finished(ExecutorResult(task.executor.name, "pass", frames=progress.frames))


class _Inference(Sink):
    """Talks to the client on the thread that calls `run`, while another thread streams its images to `write`."""

    def __init__(self, wire: Wire, task: Task, request: Request, progress: Progress) -> None:
        self._wire, self._task, self._request, self._progress = wire, task, request, progress
        self._changed = threading.Condition()
        self._answers = Answers(request.k, request.has_boxes, request.packet_bytes)
        self._inbox = ClientImages(request.sample.format.name, self._changed, self._answer)
        self._is_ready = self._has_finished = False
        self._failure: BaseException | None = None

    def run(self) -> None:
        self._wire.exchange(Packet(Command.INFERENCE_INITIALIZATION, (0,), "loading the model"))
        threading.Thread(target=self._stream, name="stream", daemon=True).start()
        self._await(lambda: self._is_ready)
        self._wire.exchange(Packet(Command.INFERENCE_INITIALIZATION, (100,), "ready"))
        has_more = True
        while has_more or not self._has_finished or self._answers:
            self._await(lambda: self._answers or self._has_finished or (has_more and self._inbox.has_room))  # noqa: B023
            with self._progress.spending("write", on_pipe=True):
                while self._answers:
                    self._wire.exchange(self._answers.next_packet())
            if has_more and self._inbox.has_room:
                has_more = self._take_images()

    def start(self) -> None:
        with self._changed:
            self._is_ready = True
            self._changed.notify_all()

    def write(self, item: FramesOrRecord) -> None:
        assert isinstance(item, Record)
        self._answer(int(item.origin.source), item)

    def _take_images(self) -> bool:
        """Returns whether more may follow."""
        count = self._wire.exchange(Packet(Command.SEND_IMAGES, (_IMAGES_ASKED,))).data[0]
        if count < -1:
            raise Refusal(f"the number of images that follow cannot be {count}")
        self._inbox.is_flowing = count >= _IMAGES_ASKED
        if count == -1:
            self._inbox.end()
        elif count == 0:
            self._await(lambda: self._answers, _IDLE_SECONDS)
        for _ in range(count):  # AMD's Python client sends all that it has, whatever was asked for.
            self._await(lambda: self._inbox.has_room)
            self._answers.require_room()
            tag, content = self._wire.receive_image()
            self._inbox.put(tag, read_shadowed(self._request.shadow, content) if self._request.shadow else content)
        return count >= 0

    def _await(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._failure or condition(), seconds)
        if self._failure:
            raise self._failure

    def _stream(self) -> None:
        failure = None
        try:
            stream(self._task, self._inbox, self, self._progress, prepare_for=self._request.sample)
        except BaseException as error:
            failure = error
        with self._changed:
            self._failure, self._has_finished = failure, failure is None
            self._changed.notify_all()

    def _answer(self, tag: int, record: Record | None = None) -> None:
        with self._changed:
            self._answers.add(tag, record.fields if record else None)
            self._progress.frames += 1
            self._changed.notify_all()
