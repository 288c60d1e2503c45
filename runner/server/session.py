"""Visit: one client's connection, from the server's side. Its images go to an executor, and never through here."""

import math
import select
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass

from runner.errors import RunnerError, counted, os_problem
from runner.process.launcher import Launcher
from runner.process.parent import Ended, Parent
from runner.report.progress import Observer
from runner.report.text import device_list
from runner.server.model import ServedModel
from runner.server.request import Request, read_request
from runner.server.wire import Command, Farewell, Packet, Refusal, Wire
from runner.supervisor.locks import Locks, opened_locks
from runner.supervisor.reservation import await_all, in_use
from runner.supervisor.watcher import Watched, wait_for_news
from runner.task.devices import DeviceId
from runner.task.task import Task

_CONFIGURE, _COMPILE, _INFERENCE, _SHADOW_SET_UP = 1, 2, 3, 4
_HANDOVER_SECONDS = 1.5  # The client before may only just have left.
_LAST_WORD_SECONDS = 0.5  # For an executor to find out why its client has hung up.


@dataclass(frozen=True)
class Service:
    models: Mapping[str, ServedModel]
    packet_bytes: int
    shadow: str | None
    launcher: Launcher
    lock_names: Mapping[DeviceId, str]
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
        with closing(opened_locks()) as locks:  # A descriptor of its own, which other clients' locks conflict with.
            task = model.task_for(self._take_devices(model, request.devices, locks), request.k)
            self._say(f"{model.name} on {device_list(task.assignment.labels)}")
            descriptors = self._wire.socket.fileno(), locks.descriptor
            child = self._service.launcher.spawn(_infer, task, request, descriptors=descriptors)
            result = self._watch(Watched(task, child, Observer())).result
        if result.status != "pass":
            raise Refusal(result.message)
        self._say(f"done, after {counted(result.frames, 'image')}")

    def _take_devices(self, model: ServedModel, count: int, locks: Locks) -> list[int]:
        names = [{unit: self._service.lock_names[unit] for unit in device} for device in model.devices]
        chosen, deadline = list[int](), time.monotonic() + _HANDOVER_SECONDS

        def take() -> str | None:
            chosen[:] = [at for at, each in enumerate(names) if not any(map(locks.holder, each.values()))][:count]
            wanted = [name for at in chosen for name in names[at].values()]
            return None if len(chosen) == count and locks.take(wanted) else ""

        if not await_all(take, lambda: time.monotonic() > deadline, self._say):
            self._say(in_use(locks, {unit: name for each in names for unit, name in each.items()}, ()))
            raise Refusal(f"busy: the devices of {model.name} are in use; try again later")
        return chosen

    def _watch(self, executor: Watched) -> Ended:
        hang_up, kill_at = select.poll(), math.inf
        hang_up.register(self._wire.socket, select.POLLRDHUP)
        while not self._service.is_stopping.is_set() and time.monotonic() < kill_at:
            wait_for_news([executor])
            for message in executor.hear():
                if isinstance(message, Ended):
                    return message
            if hang_up.poll(0):
                kill_at = min(kill_at, time.monotonic() + _LAST_WORD_SECONDS)
        executor.end()
        raise Refusal("the server is stopping" if self._service.is_stopping.is_set() else "the client went away")

    def _say(self, text: str) -> None:
        self._service.say(f"{self._client}: {text}")


def _infer(parent: Parent, task: Task, request: Request) -> None:
    """Runs in the child, which alone may import the driver's bindings."""
    from runner.executor.serving.main import infer

    infer(parent, task, request)
