"""The life of an executor process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runner.compute.execution_object import DeviceError
from runner.compute.opencl import confine
from runner.errors import RunnerError, os_problem
from runner.executor.attempt import Attempt
from runner.executor.producer import Drained
from runner.executor.verify import VerificationError
from runner.process.parent import Ended, Parent
from runner.process.progress import Progress
from runner.storage import lease
from runner.task.task import Task


class Crash(RunnerError):
    """What would have ended the process on a CPU."""


def run_executor(parent: Parent, task: Task) -> None:
    progress, is_crash = settle_in(parent, task), False
    attempt = Attempt(parent, task, progress)
    parent.on_word(attempt.drain)
    try:
        with explained(task):
            attempt.run()
    except Drained:
        attempt.conclude("interrupted", "; --resume goes on from there" if attempt.is_saved else "")
    except RunnerError as error:
        attempt.conclude("fail" if isinstance(error, VerificationError) else "error", str(error))
        is_crash = isinstance(error, Crash)
    progress.send_spans(parent)
    parent.send(Ended(attempt.result, is_crash))


def settle_in(parent: Parent, task: Task) -> Progress:
    """What every executor does first."""
    confine(task.assignment.cores, task.assignment.kernel_threads)
    lease.hold(task.lease)
    with suppress(OSError):  # Another machine need not have it.
        os.chdir(task.options.folder)
    (progress := Progress()).beat(parent)
    return progress


@contextmanager
def explained(task: Task) -> Iterator[None]:
    """Turns the machine's failures into messages."""
    try:
        yield
    except DeviceError as error:
        raise Crash(f"{error}{task.executor.stages.suspects()}") from None
    except OSError as error:
        raise RunnerError(os_problem(error)) from None
    except MemoryError:
        raise RunnerError("ran out of memory; lower 'batch' or 'depth'") from None
