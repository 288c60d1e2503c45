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
from runner.cluster.visibility import SharedPaths, Sight
from runner.sweep.records import Machine
from runner.version import __version__

_INTERVAL_SECONDS = 0.5
SILENT_SECONDS = 20  # Dask's own patience with a worker is five minutes.


@dataclass(eq=False)
class Node:
    address: str
    machine: Machine

    def __str__(self) -> str:
        return f"{self.machine.host} ({self.address})"


class Unfit(NamedTuple):
    problem: str


class Presence(NamedTuple):
    """A worker that is alive."""

    found: Node | Unfit | None  # None while it is being surveyed.
    threads: int
    tasks: tuple[Any, ...]  # The keys of those that it has, whoever's they are.


@dataclass
class _Survey:
    found: Node | Unfit | None = None


class Nodes:
    def __init__(self, client: Any, storage: SharedPaths, tell: Callable[[Mapping[str, Presence]], None]) -> None:
        self._client, self._storage, self._tell = client, storage, tell
        self._surveys: dict[str, _Survey] = {}  # A worker that comes back gets a new one.
        self._surveyors: list[threading.Thread] = []
        self._heard: dict[str, tuple[float, float]] = {}  # Each one's last heartbeat, and when that was news.
        self._is_due, self._is_closed = threading.Event(), False
        in_background(self._take_all)

    def close(self) -> None:
        """Returns once the files that surveys look for are gone."""
        self._is_closed = True
        for thread in self._surveyors:
            thread.join(2 * _INTERVAL_SECONDS)

    def _take_all(self) -> None:
        while not self._is_closed:
            with suppress(Exception):  # That no census comes is how a lost scheduler shows.
                self._take()
            self._is_due.wait(_INTERVAL_SECONDS)
            self._is_due.clear()

    def _take(self) -> None:
        workers = self._client.sync(self._client.scheduler.identity, n_workers=-1)["workers"]
        tasks, now = self._client.processing(), time.monotonic()
        alive = [address for address, each in workers.items() if self._is_alive(address, each, now)]
        new = {address: _Survey() for address in alive if address not in self._surveys}
        self._surveys = {address: new.get(address) or self._surveys[address] for address in alive}
        if new and not self._is_closed:
            self._surveyors.append(in_background(self._survey_all, new))
        self._tell(
            {
                address: Presence(survey.found, workers[address]["nthreads"], tuple(tasks.get(address, ())))
                for address, survey in self._surveys.items()
            }
        )

    def _is_alive(self, address: str, described: dict[str, Any], now: float) -> bool:
        beat, since = self._heard.get(address, (None, now))
        self._heard[address] = described["last_seen"], since if beat == described["last_seen"] else now
        return described["status"] in ("running", "paused") and now - self._heard[address][1] < SILENT_SECONDS

    def _survey_all(self, surveys: Mapping[str, _Survey]) -> None:
        def fill(address: str, sights: list[Sight]) -> None:
            surveys[address].found = self._survey(address, sights)
            self._is_due.set()

        with self._storage.sights() as sights:
            for address, thread in [(address, in_background(fill, address, sights)) for address in surveys]:
                while thread.is_alive() and not self._is_closed and self._surveys.get(address) is surveys[address]:
                    thread.join(_INTERVAL_SECONDS)

    def _survey(self, address: str, sights: list[Sight]) -> Node | Unfit:
        def ask(function: Callable[..., Any], *args: object) -> Any:
            return self._client.run(function, *args, workers=[address])[address]

        try:
            # By a function that any Python has.
            if (version := ask(pkgutil.resolve_name, "runner.version:__version__")) != __version__:
                return Unfit(f"the worker {address} has runner {version}, and this is {__version__}; install the same")
            found = pickle.loads(ask(worker.survey, sights))
        except ImportError as error:
            return Unfit(f"the worker {address} cannot import runner ({error}); install {__version__} there")
        except Exception as error:
            return Unfit(f"the worker {address} cannot be asked about its devices: {error}")
        return Node(address, found) if isinstance(found, Machine) else Unfit(f"the worker {address} {found}")


def in_background(function: Callable[..., object], *args: object) -> threading.Thread:
    (thread := threading.Thread(target=function, args=args, daemon=True)).start()
    return thread
