"""One client's session in the server process. The client's images go straight to an executor, and never pass here."""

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
from runner.server.protocol import ClientDone, Command, InfcomConnection, Packet, SessionError
from runner.server.request import InferenceRequest, parse_request
from runner.supervisor.child import Ended, Printed
from runner.supervisor.reservation import Reservation, Resources
from runner.supervisor.watcher import Watcher
from runner.task.task import Task

_CONFIGURE, _COMPILE, _INFERENCE, _SHADOW_SET_UP = 1, 2, 3, 4
_SERVE_CLIENT = "runner.executor.serving.main:serve_client"
_HANDOVER_SECONDS = 1.5  # How long to wait for devices, since the previous client may only just have left.
_HANG_UP_SECONDS = 0.5  # How long an executor has to find out why its client hung up, before it is killed.


@dataclass(frozen=True)
class ServerContext:
    """The settings and resources that all of a server's sessions share."""

    models: Mapping[str, ServedModel]
    packet_bytes: int
    shadow: str | None
    launcher: Launcher
    inventory: Inventory
    log: Callable[[str], None]
    is_stopping: threading.Event


class Session:
    """Describes the models to a client, or reserves devices and hands the client's socket to a new executor."""

    def __init__(self, server: ServerContext, sock: socket.socket, client: str) -> None:
        self._server, self._client = server, client
        self._connection = InfcomConnection(sock, server.packet_bytes)

    def run(self) -> None:
        """Serves the client until the session ends. Its devices are free again by the time that it receives DONE."""
        reason = ""
        try:
            self._serve()
        except ClientDone:
            pass
        except (RunnerError, OSError) as error:
            reason = os_problem(error) if isinstance(error, OSError) else error.message
            self._log(f"ended: {reason}")
        with self._connection.socket:
            self._connection.send_done(reason)

    def _serve(self) -> None:
        reply, server = self._connection.exchange(Packet(Command.SEND_MODE)), self._server
        if (mode := reply.data[0]) == _CONFIGURE:
            self._describe_models()
        elif mode == _INFERENCE:
            self._infer(*parse_request(reply, server.models, server.shadow, server.packet_bytes))
        elif mode in (_COMPILE, _SHADOW_SET_UP):
            raise SessionError(f"mode {mode} is refused, as it would write files on the server")
        else:
            raise SessionError(f"unknown mode {mode}")

    def _describe_models(self) -> None:
        models = self._server.models.values()
        devices = len({device for model in models for device in model.devices})
        self._connection.exchange(Packet(Command.CONFIG_INFO, (len(models), devices, self._server.shadow is not None)))
        for model in models:
            self._connection.exchange(model.info())

    def _infer(self, model: ServedModel, request: InferenceRequest) -> None:
        with Reservation(self._server.inventory) as reservation, Watcher[Task](self._server.launcher) as watcher:
            task = model.task_for(self._reserve_devices(model, request.devices, reservation), request.k)
            self._log(f"{model.name} on {device_list(task.assignment.labels)}")
            descriptors = self._connection.socket.fileno(), reservation.descriptor
            timeout = task.executor.keys.timeout
            watcher.start(task, _SERVE_CLIENT, task, request, timeout=timeout, descriptors=descriptors)
            ended = self._watch(watcher)
        if isinstance(ended.last_message, Failed):
            raise SessionError(ended.last_message.error.message)
        if (result := ended.result_for(task)).status == "interrupted":
            raise SessionError(
                "the server is stopping" if self._server.is_stopping.is_set() else "the client went away"
            )
        if result.status != "pass":
            raise SessionError(result.message)
        self._log(f"done, after {counted(result.frames, 'image')}")

    def _reserve_devices(self, model: ServedModel, count: int, reservation: Reservation) -> list[int]:
        """Reserves `count` of the model's devices, and returns their positions in its list."""
        chosen, deadline = list[int](), time.monotonic() + _HANDOVER_SECONDS

        def choose() -> Resources:
            busy = reservation.busy_devices()
            free_first = sorted(range(len(model.devices)), key=lambda at: not busy.isdisjoint(model.devices[at]))
            chosen[:] = free_first[:count]
            return Resources([device for at in chosen for device in model.devices[at]])

        if not reservation.wait_for(choose, lambda: time.monotonic() > deadline, lambda _: None):
            self._log(reservation.holders_of(Resources(model.task.assignment.device_ids)))
            raise SessionError(f"busy: the devices of {model.name} are in use; try again later")
        return chosen

    def _watch(self, watcher: Watcher[Task]) -> Ended:
        """Returns how the executor ended. It is killed if the server stops or the client hangs up."""
        hang_up, kill_at = select.poll(), math.inf
        hang_up.register(self._connection.socket, select.POLLRDHUP)

        def kill_if_due() -> None:
            nonlocal kill_at
            if hang_up.poll(0):
                kill_at = min(kill_at, time.monotonic() + _HANG_UP_SECONDS)
            if self._server.is_stopping.is_set() or time.monotonic() > kill_at:
                watcher.kill_all()

        for task, event in watcher.events(kill_if_due):
            if isinstance(event, Printed):
                Observer().printed(task.job, task.executor.name, event.line)
            elif isinstance(event, Ended):
                ended = event
        return ended

    def _log(self, text: str) -> None:
        self._server.log(f"{self._client}: {text}")
