"""The life of the executor that serves one client. The client's socket is its source and its sink."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from runner.engine.host_stage import through_host_stage
from runner.engine.stream import Pump
from runner.errors import RunnerError
from runner.executor.main import explained, settle_in
from runner.executor.serving.client_images import ClientImages
from runner.executor.serving.shadow import read_shadowed
from runner.frames.frames import FramesOrRecord, Record
from runner.process.parent import Ended, Parent
from runner.process.progress import Progress
from runner.result import ExecutorResult
from runner.server.answers import Answers
from runner.server.request import Request
from runner.server.wire import PATIENCE_SECONDS, Command, Farewell, Packet, Refusal, Wire
from runner.task.task import Task

_IMAGES_ASKED = 6
_IDLE_SECONDS = 0.005  # Between requests to a client that has no image ready.


def infer(parent: Parent, task: Task, request: Request) -> None:
    progress, result = settle_in(parent, task), ExecutorResult(task.executor.name, "pass")
    patience = min(task.executor.keys.timeout, PATIENCE_SECONDS)
    wire = Wire(socket.socket(fileno=parent.descriptors[0]), request.packet_bytes, patience)
    try:
        with explained(task), suppress(Farewell):
            _Inference(wire, task, request, progress).run()
    except RunnerError as error:
        result.status, result.message = "error", error.message
    result.frames = progress.frames
    parent.send(Ended(result, is_crash=False))


class _Inference:
    """The caller's thread has the wire, and another has the pump."""

    def __init__(self, wire: Wire, task: Task, request: Request, progress: Progress) -> None:
        self._wire, self._task, self._request, self._progress = wire, task, request, progress
        self._changed = threading.Condition()
        self._answers = Answers(request.k, request.has_boxes, request.packet_bytes)
        self._inbox = ClientImages(request.sample.format.name, self._changed, self._answer)
        self._has_finished = False
        self._failure: BaseException | None = None

    def run(self) -> None:
        self._wire.exchange(Packet(Command.INFERENCE_INITIALIZATION, (0,), "loading the model"))
        pump = Pump.for_task(self._task, self._inbox, self._progress)
        pump.prepare(self._request.sample)
        threading.Thread(target=self._pump, args=(pump,), name="pump", daemon=True).start()
        self._wire.exchange(Packet(Command.INFERENCE_INITIALIZATION, (100,), "ready"))
        has_more = True
        while has_more or not self._has_finished or self._answers:
            self._await(lambda: self._answers or self._has_finished or (has_more and self._inbox.has_room))  # noqa: B023
            with self._progress.spending("write", on_pipe=True):
                while self._answers:
                    self._wire.exchange(self._answers.next_packet())
            if has_more and self._inbox.has_room:
                has_more = self._take_images()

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

    def _pump(self, pump: Pump) -> None:
        failure = None
        try:
            pump.run(through_host_stage(self._task.executor.stages, self._progress, self._deliver))
        except BaseException as error:
            failure = error
        with self._changed:
            self._failure, self._has_finished = failure, failure is None
            self._changed.notify_all()

    def _deliver(self, item: FramesOrRecord) -> None:
        assert isinstance(item, Record)
        self._answer(int(item.origin.source), item)

    def _answer(self, tag: int, record: Record | None = None) -> None:
        with self._changed:
            self._answers.add(tag, record.fields if record else None)
            self._progress.frames += 1
            self._changed.notify_all()
