"""Keeps track of a scheduler's workers, on threads of its own, since any call to Dask may never return."""

import pickle
import pkgutil
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from runner.cluster import worker
from runner.cluster.messages import Unusable
from runner.cluster.visibility import PathProbe, SharedPaths
from runner.sweep.records import Machine
from runner.version import __version__

_INTERVAL_SECONDS = 0.5
SILENT_SECONDS = 20  # A worker or scheduler that is silent for this long is lost. Dask gives a worker five minutes.


@dataclass(eq=False)
class Node:
    """A Dask worker that has this version of runner, sees the job's files, and has listed its devices."""

    address: str
    machine: Machine

    def __str__(self) -> str:
        return f"{self.machine.host} ({self.address})"


class WorkerStatus(NamedTuple):
    """What is known of a worker that is alive."""

    node: Node | Unusable | None  # None while the worker is being inspected.
    threads: int
    task_keys: tuple[Any, ...]  # Includes the tasks of other clients.


@dataclass
class _Inspection:
    """The check of one worker's version, files and devices, which another thread completes."""

    result: Node | Unusable | None = None


class WorkerMonitor:
    """Lists the live workers twice a second, inspects each new one, and passes every list to `report`."""

    def __init__(self, client: Any, storage: SharedPaths, report: Callable[[Mapping[str, WorkerStatus]], None]) -> None:
        self._client, self._storage, self._report = client, storage, report
        self._inspections: dict[str, _Inspection] = {}  # By address. A worker that comes back is inspected again.
        self._inspection_threads: list[threading.Thread] = []
        # For each worker, the scheduler's time of its last heartbeat, and this process's time when that last changed.
        self._heartbeats: dict[str, tuple[float, float]] = {}
        self._refresh_now, self._is_closed = threading.Event(), False
        in_background(self._refresh_until_closed)

    def close(self) -> None:
        """Stops monitoring, and waits for inspections to remove their marker files."""
        self._is_closed = True
        for thread in self._inspection_threads:
            thread.join(2 * _INTERVAL_SECONDS)

    def _refresh_until_closed(self) -> None:
        while not self._is_closed:
            with suppress(Exception):  # The Cluster detects a lost scheduler by the lack of reports.
                self._refresh()
            self._refresh_now.wait(_INTERVAL_SECONDS)
            self._refresh_now.clear()

    def _refresh(self) -> None:
        workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        tasks, now = self._client.processing(), time.monotonic()
        alive = [address for address, each in workers.items() if self._is_alive(address, each, now)]
        new = {address: _Inspection() for address in alive if address not in self._inspections}
        self._inspections = {address: new.get(address) or self._inspections[address] for address in alive}
        if new and not self._is_closed:
            self._inspection_threads.append(in_background(self._inspect_all, new))
        self._report(
            {
                address: WorkerStatus(inspection.result, workers[address]["nthreads"], tuple(tasks.get(address, ())))
                for address, inspection in self._inspections.items()
            }
        )

    def _is_alive(self, address: str, details: dict[str, Any], now: float) -> bool:
        previous, changed_at = self._heartbeats.get(address, (None, now))
        changed_at = changed_at if previous == details["last_seen"] else now
        self._heartbeats[address] = details["last_seen"], changed_at
        return details["status"] in ("running", "paused") and now - changed_at < SILENT_SECONDS

    def _inspect_all(self, inspections: Mapping[str, _Inspection]) -> None:
        """Inspects workers side by side, and keeps the marker files until each has answered or is lost."""

        def complete(address: str, probes: list[PathProbe]) -> None:
            inspections[address].result = self._inspect(address, probes)
            self._refresh_now.set()

        def is_awaited(address: str) -> bool:
            return not self._is_closed and self._inspections.get(address) is inspections[address]

        with self._storage.probes() as probes:
            for address, thread in [(address, in_background(complete, address, probes)) for address in inspections]:
                while thread.is_alive() and is_awaited(address):
                    thread.join(_INTERVAL_SECONDS)

    def _inspect(self, address: str, probes: list[PathProbe]) -> Node | Unusable:
        def ask(function: Callable[..., Any], *args: object) -> Any:
            return self._client.run(function, *args, workers=[address])[address]

        name = f"the worker {address}"
        try:
            # The standard library is asked, since another version of runner may lack any function of this one.
            if (version := ask(pkgutil.resolve_name, "runner.version:__version__")) != __version__:
                return Unusable(f"{name} has runner {version}, and this is {__version__}; install the same")
            found: Machine | Unusable = pickle.loads(ask(worker.inspect_machine, probes))
        except ImportError as error:
            return Unusable(f"{name} cannot import runner ({error}); install {__version__} there")
        except Exception as error:
            return Unusable(f"{name} cannot be asked about its devices: {error}")
        return Node(address, found) if isinstance(found, Machine) else Unusable(f"{name} {found.problem}")


def in_background(function: Callable[..., object], *args: object) -> threading.Thread:
    (thread := threading.Thread(target=function, args=args, daemon=True)).start()
    return thread
