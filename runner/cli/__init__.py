"""The command line."""

import gc
import io
import os
import signal
import sys
from contextlib import nullcontext

from runner.errors import JobError, RunnerError
from runner.execution.launcher import Launcher

_NEED_DEVICES = ("run", "plan", "devices", "compile", "sweep", "serve")
# Imports make many objects and little garbage, and collecting at the usual rate is a tenth of a short job.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def _needs_devices(arguments: list[str]) -> bool:
    is_for_cluster = any(argument.partition("=")[0] == "--cluster" for argument in arguments)
    return bool(set(arguments).intersection(_NEED_DEVICES)) and not is_for_cluster


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        # Started before anything else is imported, so that its imports and ours overlap.
        with Launcher() if _needs_devices(sys.argv[1:]) else nullcontext() as launcher:
            # This process does no linear algebra, and BLAS's idle threads would spin on the executors' cores.
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
            from runner.cli.app import app

            app(prog_name="runner", obj=launcher)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except RunnerError as error:
        from runner.report.text import printable

        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, JobError) else 1)
    finally:
        gc.freeze()
