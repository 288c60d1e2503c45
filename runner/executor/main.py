"""The entry point of an ordinary executor, and the first steps that every kind of executor takes."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runner.compute.execution_object import DeviceError
from runner.compute.opencl import pin_to_cores
from runner.errors import ProcessCrash, RunnerError, os_problem
from runner.executor.attempt import Attempt
from runner.executor.verify import VerificationError
from runner.process.drain import Drained
from runner.process.messages import ExecutorCommand, Finished
from runner.process.parent import Parent
from runner.process.progress import Progress
from runner.stages.core.host import HostStage
from runner.storage import lease
from runner.task.task import Task

# With thousands of small frames in flight, collecting as often as usual takes a fifth of the time. Users' code keeps
# the usual rate, since it may leave whole frames in reference cycles.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def run_executor(parent: Parent, task: Task) -> Finished:
    return run_attempt(parent, task, Attempt)


def run_attempt(parent: Parent, task: Task, kind: type[Attempt]) -> Finished:
    """Runs one attempt, and turns however it ends into a result."""
    progress, is_crash = set_up_process(parent, task), False
    attempt = kind(parent, task, progress)
    parent.on_command(ExecutorCommand.DRAIN, attempt.drain.request)
    try:
        with errors_explained(task):
            attempt.run()
    except Drained:
        attempt.conclude("interrupted", "")
    except RunnerError as error:
        attempt.conclude("fail" if isinstance(error, VerificationError) else "error", str(error))
        # On a CPU, or without workers, the same fault would have ended the process.
        is_crash = isinstance(error, DeviceError | ProcessCrash)
    progress.send_spans(parent)
    return Finished(attempt.result, is_crash)


def set_up_process(parent: Parent, task: Task) -> Progress:
    """Pins this process to its cores before any driver loads, takes up its lease, and starts its heartbeats."""
    pin_to_cores(task.assignment.cores, task.assignment.kernel_threads)
    if not any(isinstance(each, HostStage) and each.runs_user_code for each in task.executor.stages.all_stages()):
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    lease.hold(task.lease)
    with suppress(OSError):  # A cluster's node need not have that folder.
        os.chdir(task.options.folder)
    (progress := Progress()).report_to(parent)
    return progress


@contextmanager
def errors_explained(task: Task) -> Iterator[None]:
    """Turns failures of a device, a disk or memory into RunnerErrors with a message for the user."""
    try:
        yield
    except DeviceError as error:
        raise DeviceError(f"{error}{task.executor.stages.user_code_note()}") from None
    except OSError as error:
        raise RunnerError(os_problem(error)) from None
    except MemoryError:
        raise RunnerError("ran out of memory; lower 'batch' or 'depth'") from None
