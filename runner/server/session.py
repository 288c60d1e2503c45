"""Visit: one client's connection, from the server's side. Its images go to an executor, and never through here."""

import math
import select
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from runner.compute.device import Inventory
from runner.errors import RunnerError, counted, os_problem
from runner.process.launcher import Launcher
from runner.process.messages import Failed
from runner.report.progress import Observer
from runner.report.text import device_list
from runner.server.model import ServedModel
from runner.server.request import Request, read_request
from runner.server.wire import Command, Farewell, Packet, Refusal, Wire
from runner.supervisor.child import Ended, Printed
from runner.supervisor.reservation import Reservation, Resources
from runner.supervisor.watcher import Watcher
from runner.task.task import Task

_CONFIGURE, _COMPILE, _INFERENCE, _SHADOW_SET_UP = 1, 2, 3, 4
_SERVE_CLIENT = "runner.executor.serving.main:serve_client"
_HANDOVER_SECONDS = 1.5  # The client before may only just have left.
_HANG_UP_SECONDS = 0.5  # For an executor to find out why its client has hung up.


@dataclass(frozen=True)
class Service:
    models: Mapping[str, ServedModel]
    packet_bytes: int
    shadow: str | None
    launcher: Launcher
    inventory: Inventory
    say: Callable[[str], None]
    is_stopping: threading.Event


class Session:
    def __init__(self, service: Service, connection: socket.socket, client: str) -> None:
        self._service, self._client, self._wire = service, client, Wire(connection, service.packet_bytes)

    def run(self) -> None:
        """Its devices are free by the time that the client hears DONE."""
        reason = ""
        try:
            self._serve()
        except Farewell:
            pass
        except (RunnerError, OSError) as error:
            reason = os_problem(error) if isinstance(error, OSError) else error.message
            self._say(f"ended: {reason}")
        with self._wire.socket:
            self._wire.say_done(reason)

    def _serve(self) -> None:
        reply, service = self._wire.exchange(Packet(Command.SEND_MODE)), self._service
        if (mode := reply.data[0]) == _CONFIGURE:
            self._describe()
        elif mode == _INFERENCE:
            self._infer(*read_request(reply, service.models, service.shadow, service.packet_bytes))
        elif mode in (_COMPILE, _SHADOW_SET_UP):
            raise Refusal(f"mode {mode} is refused, as it would write files on the server")
        else:
            raise Refusal(f"unknown mode {mode}")

    def _describe(self) -> None:
        models = self._service.models.values()
        devices = len({device for model in models for device in model.devices})
        self._wire.exchange(Packet(Command.CONFIG_INFO, (len(models), devices, self._service.shadow is not None)))
        for model in models:
            self._wire.exchange(model.info())

    def _infer(self, model: ServedModel, request: Request) -> None:
        with Reservation(self._service.inventory) as reservation, Watcher[Task](self._service.launcher) as watcher:
            task = model.task_for(self._reserve_devices(model, request.devices, reservation), request.k)
            self._say(f"{model.name} on {device_list(task.assignment.labels)}")
            descriptors, timeout = (self._wire.socket.fileno(), reservation.descriptor), task.executor.keys.timeout
            watcher.start(task, _SERVE_CLIENT, task, request, timeout=timeout, descriptors=descriptors)
            ended = self._watch(watcher)
        if isinstance(ended.last_message, Failed):
            raise Refusal(ended.last_message.error.message)
        if (result := ended.result_for(task)).status == "interrupted":
            raise Refusal("the server is stopping" if self._service.is_stopping.is_set() else "the client went away")
        if result.status != "pass":
            raise Refusal(result.message)
        self._say(f"done, after {counted(result.frames, 'image')}")

    def _reserve_devices(self, model: ServedModel, count: int, reservation: Reservation) -> list[int]:
        """Reserves `count` of the model's devices, and returns their positions in its list."""
        chosen, deadline = list[int](), time.monotonic() + _HANDOVER_SECONDS

        def choose() -> Resources:
            busy = reservation.busy_devices()
            free_first = sorted(range(len(model.devices)), key=lambda at: not busy.isdisjoint(model.devices[at]))
            chosen[:] = free_first[:count]
            return Resources([device for at in chosen for device in model.devices[at]])

        if not reservation.wait_for(choose, lambda: time.monotonic() > deadline, lambda _: None):
            self._say(reservation.holders_of(Resources(model.task.assignment.device_ids)))
            raise Refusal(f"busy: the devices of {model.name} are in use; try again later")
        return chosen

    def _watch(self, watcher: Watcher[Task]) -> Ended:
        """Returns how the executor ended. It is killed if the server stops or the client hangs up."""
        hang_up, kill_at = select.poll(), math.inf
        hang_up.register(self._wire.socket, select.POLLRDHUP)

        def each_turn() -> None:
            nonlocal kill_at
            if hang_up.poll(0):
                kill_at = min(kill_at, time.monotonic() + _HANG_UP_SECONDS)
            if self._service.is_stopping.is_set() or time.monotonic() > kill_at:
                watcher.kill_all()

        for task, event in watcher.events(each_turn):
            if isinstance(event, Printed):
                Observer().printed(task.job, task.executor.name, event.line)
            elif isinstance(event, Ended):
                ended = event
        return ended

    def _say(self, text: str) -> None:
        self._service.say(f"{self._client}: {text}")
