"""The life of an executor process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runner.compute.execution_object import DeviceError
from runner.compute.opencl import confine
from runner.errors import RunnerError, os_problem
from runner.execution.attempt import Attempt
from runner.execution.inspection import VerificationError
from runner.execution.link import Ended, Link
from runner.execution.producer import Drained
from runner.execution.pulse import Pulse
from runner.execution.task import Task
from runner.frames.sinks import fence


class Crash(RunnerError):
    """What would have ended the process on a CPU."""


def run_executor(link: Link, task: Task) -> None:
    pulse, is_crash = settle_in(link, task), False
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


def settle_in(link: Link, task: Task) -> Pulse:
    """What every executor does first."""
    confine(task.allotment.cores, task.allotment.kernel_threads)
    fence.hold(task.lease)
    with suppress(OSError):  # Another machine need not have it.
        os.chdir(task.options.folder)
    (pulse := Pulse()).beat(link)
    return pulse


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
