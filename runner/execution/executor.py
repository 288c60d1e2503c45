"""The life of an executor process."""

from collections.abc import Iterator
from contextlib import contextmanager

from runner.compute.execution_object import DeviceError
from runner.compute.opencl import confine
from runner.errors import RunnerError, os_problem
from runner.execution.delivery import Delivery
from runner.execution.ends import check_ends
from runner.execution.inspection import Inspection, VerificationError
from runner.execution.link import Link
from runner.execution.planner import Planner
from runner.execution.pulse import Pulse
from runner.execution.pump import Pump
from runner.execution.task import Task
from runner.frames.sources.sequence import FileSequence
from runner.frames.sources.source import Source
from runner.report.result import ExecutorResult


def run_executor(link: Link, task: Task) -> None:
    confine(task.allotment.cores, task.allotment.kernel_threads)
    pulse, result = Pulse(), ExecutorResult(task.executor.name, "error")
    pulse.beat(link)
    try:
        with explained(task):
            _run(link, task, pulse, result)
    except RunnerError as error:
        result.status, result.message = ("fail" if isinstance(error, VerificationError) else "error", str(error))
    progress = pulse.progress()
    result.busy = {
        step: min(spent / progress.seconds, 1.0) if progress.seconds else 0.0 for step, spent in pulse.busy.items()
    }
    link.send((progress, result))


def pump_for(task: Task, source: Source, pulse: Pulse) -> Pump:
    stages, keys = task.executor.stages, task.executor.keys
    return Pump(
        source, [Planner(stages, keys, each, source.total, source.may_vary) for each in task.allotment.devices], pulse
    )


@contextmanager
def explained(task: Task) -> Iterator[None]:
    """Turns the machine's failures into messages."""
    try:
        yield
    except DeviceError as error:
        raise RunnerError(f"{error}{task.executor.stages.suspects()}") from None
    except OSError as error:
        raise RunnerError(os_problem(error)) from None
    except MemoryError:
        raise RunnerError("ran out of memory; lower 'batch' or 'depth'") from None


def _run(link: Link, task: Task, pulse: Pulse, result: ExecutorResult) -> None:
    executor = task.executor
    files = FileSequence(executor.input, executor.keys.on_bad_input == "skip", on_progress=pulse.tick)
    # Shared, so that the result has them however the run ends.
    result.skipped_inputs, result.notes = files.skipped, files.notes
    pulse.total = files.total
    with pulse.spending("read", files.is_stream):
        spec = files.peek()
    assert spec is not None  # An input without frames has raised.
    check_ends(executor, spec, files, task.updates_golden)
    source: Source = files
    if task.options.verify or task.options.dump:
        source = Inspection(task, files, pulse).run(result.notes)
    delivery = Delivery(task, pulse, link.standard_output)
    try:
        pump = pump_for(task, source, pulse)
        pump.prepare(spec)
        pump.run(delivery.receive)
        delivery.finish(files, result)
    except BaseException:
        delivery.abandon()
        raise
