"""A real Dask scheduler and workers on loopback, each worker on a core of its own, for tests and benchmarks."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_START_TIMEOUT_SECONDS = 120


class Rack:
    """A Dask cluster on this machine. Its processes are killed when it closes, or when its owner dies."""

    def __init__(self, folder: Path, workers: int, **environment: str) -> None:
        self.workers: list[subprocess.Popen[bytes]] = []
        self._folder, self._environment = folder, os.environ | environment
        self._processes: list[subprocess.Popen[bytes]] = []
        self.file = folder / "scheduler.json"
        try:
            self.scheduler = self._start(["scheduler", "--port", "0", "--scheduler-file", str(self.file)])
            # Dask logs its address before it writes the file.
            self._wait_until_ready(0, lambda _: self._has_whole_file())
            self.address = json.loads(self.file.read_text())["address"]
            self.add_workers(*([core] for core in sorted(os.sched_getaffinity(0))[:workers]))
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Rack":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def add_workers(self, *cores_of_each: list[int], folder: Path | None = None, **environment: str) -> None:
        first = len(self._processes)
        for cores in cores_of_each:
            command = ["worker", self.address, "--no-nanny", "--local-directory", str(self._folder)]
            self.workers.append(self._start(command, cores, folder, **environment))
        for number in range(first, len(self._processes)):
            self._wait_until_ready(number, lambda log_text: "Registered to" in log_text)

    def close(self) -> None:
        for process in reversed(self._processes):
            process.kill()
            process.wait()

    def _start(
        self, arguments: list[str], cores: list[int] | None = None, folder: Path | None = None, **environment: str
    ) -> subprocess.Popen[bytes]:
        pinned = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
        with self._log(len(self._processes)).open("wb") as log:
            command = ["setpriv", "--pdeathsig", "KILL", *pinned, sys.executable, "-m", "dask", *arguments, *_LOOPBACK]
            process = subprocess.Popen(
                command, cwd=folder or self._folder, env=self._environment | environment, stdout=log, stderr=log
            )
        self._processes.append(process)
        return process

    def _wait_until_ready(self, number: int, is_ready: Callable[[str], bool]) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not is_ready(log_text := self._log(number).read_text()):
            if self._processes[number].poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Dask did not start:\n{log_text}")
            time.sleep(0.05)

    def _has_whole_file(self) -> bool:
        try:
            return bool(json.loads(self.file.read_text()))
        except (FileNotFoundError, json.JSONDecodeError):
            return False

    def _log(self, number: int) -> Path:
        return self._folder / f"{number}.log"
