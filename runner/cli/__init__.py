"""The command line."""

import gc
import io
import os
import signal
import sys
import warnings
from contextlib import nullcontext
from typing import NoReturn

from runner.errors import JobError, RunnerError, os_problem
from runner.process.launcher import Launcher, reserve_standard_descriptors

_NEED_DEVICES = ("run", "apply", "plan", "devices", "compile", "sweep", "serve")
# Imports make many objects and little garbage, and collecting as often as usual takes a tenth of a short job.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def _is_for_cluster(arguments: list[str]) -> bool:
    return any(argument.partition("=")[0] == "--cluster" for argument in arguments)


def _needs_devices(arguments: list[str]) -> bool:
    return bool(set(arguments).intersection(_NEED_DEVICES)) and not _is_for_cluster(arguments)


def _silence_dask() -> None:
    """Hides Dask's logs and warnings.

    Only the command line does this, since logging and warnings belong to the program that calls `runner.run`.
    """
    import logging

    logging.disable()  # Dask logs a traceback for each failure that runner handles and reports.
    warnings.filterwarnings("ignore", "Mismatched versions")  # runner sends no objects of those packages.


def _exit_with_error(message: str, code: int) -> NoReturn:
    from runner.report.text import printable

    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(code)


def _require_working_folder() -> None:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise JobError("the working folder no longer exists; change to another") from None


def main() -> None:
    reserve_standard_descriptors()
    # Python has None for a stream that was closed when it started.
    sys.stdout, sys.stderr = (each or open(os.devnull, "w") for each in (sys.stdout, sys.stderr))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        # With lines written at once, a failure to write them is raised here, and not as the interpreter exits.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if _is_for_cluster(sys.argv[1:]):
        _silence_dask()
    try:
        _require_working_folder()
        # The fork server starts before anything else is imported, so that its imports and ours overlap.
        with Launcher() if _needs_devices(sys.argv[1:]) else nullcontext() as launcher:
            # This process does no linear algebra, and BLAS's idle threads would spin on the executors' cores.
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
            from runner.cli.app import app
            from runner.frames.quiet import silence_decoders

            silence_decoders()
            app(prog_name="runner", obj=launcher)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except RunnerError as error:
        _exit_with_error(str(error), 2 if isinstance(error, JobError) else 1)
    except OSError as error:
        from runner.report.progress import silence

        silence(sys.stdout)  # It may be what has failed, and the interpreter would try its buffer again.
        _exit_with_error(os_problem(error), 1)
    finally:
        gc.freeze()  # This spares the interpreter a last collection as it exits.
