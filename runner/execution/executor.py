"""The life of an executor process."""

from collections.abc import Iterator
from contextlib import contextmanager

from runner.compute.execution_object import DeviceError
from runner.compute.opencl import confine
from runner.errors import RunnerError, os_problem
from runner.execution.attempt import Attempt
from runner.execution.inspection import VerificationError
from runner.execution.link import Ended, Link
from runner.execution.pulse import Pulse
from runner.execution.pump import Drained
from runner.execution.task import Task


class Crash(RunnerError):
    """What would have ended the process on a CPU."""


def run_executor(link: Link, task: Task) -> None:
    confine(task.allotment.cores, task.allotment.kernel_threads)
    pulse, is_crash = Pulse(), False
    pulse.beat(link)
    attempt = Attempt(link, task, pulse)
    link.on_word(attempt.drain)
    try:
        with explained(task):
            attempt.run()
    except Drained:
        attempt.conclude("interrupted", "; --resume goes on from there" if attempt.is_saved else "")
    except RunnerError as error:
        attempt.conclude("fail" if isinstance(error, VerificationError) else "error", str(error))
        is_crash = isinstance(error, Crash)
    pulse.send_spans(link)
    link.send(Ended(attempt.result, is_crash))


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
