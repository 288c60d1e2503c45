"""What `runner plan` prints."""

from collections.abc import Iterator

from runner.compute.plan import Launch, Plan, TiledLaunch, UserLaunch
from runner.errors import counted, in_units
from runner.report.text import device_list
from runner.supervisor.preflight import CheckedJob
from runner.task.checked import CheckedTask
from runner.task.planner import Planner


def describe(job: CheckedJob) -> Iterator[str]:
    yield f"job {job.job.name} ({job.job.file})"
    for checked in job.executors:
        units = set(checked.task.assignment.device_ids)
        shares = any(units & set(other.task.assignment.device_ids) for other in job.executors if other is not checked)
        devices = device_list(checked.task.assignment.labels) + (", taking turns" if shares else "")
        yield f"  executor {checked.task.executor.name} on {devices}"
        yield from (f"    {line}" for line in _executor(checked))


def _executor(checked: CheckedTask) -> Iterator[str]:
    executor, spec = checked.task.executor, checked.spec
    source = ", ".join(map(str, executor.input.path)) or f"pattern {executor.input.pattern}"
    frames = f", {counted(checked.total, 'frame')}" if checked.total else ""
    rows = [("input", f"{source}{frames}"), ("", str(spec or "known once it starts"))]
    specs = executor.stages.specs(spec)[1:] if spec else [None] * len(executor.stages.on_device)
    rows += [
        (stage.label, f"-> {made}" if made else "")
        for stage, made in zip(executor.stages.on_device, specs, strict=True)
    ]
    if executor.stages.on_host:
        rows.append((executor.stages.on_host.label, "on the host"))
    rows.append(("output", str(executor.output.path) if executor.output else "discarded"))
    rows.append(("golden", ", ".join(map(str, executor.golden.path)) if executor.golden else "none"))
    width = max(len(name) for name, _ in rows)
    yield from (f"{name:{width}}  {text}".rstrip() for name, text in rows)
    if checked.problem:
        yield f"error: {checked.problem}"
    for planner in checked.planners() if spec else ():
        assert spec is not None
        yield from _plan(planner, planner.plan_for(spec))


def _plan(planner: Planner, plan: Plan) -> Iterator[str]:
    sizes = "; one plan for every size" if plan.geometry_of else ""
    memory = in_units(sum(plan.allocations(planner.depth)))
    launches = f"{len(plan.steps)} launch{'es' if plan.steps[1:] else ''}"
    yield f"{planner.device.name}: batch {plan.batch}, depth {planner.depth}, memory {memory}, {launches}{sizes}"
    for number, step in enumerate(plan.steps, 1):
        how = type(step).__name__.lower()
        if isinstance(step, Launch):
            share = f"for each {step.tile} of {step.rows} pixels " if isinstance(step, TiledLaunch) else ""
            how = f"{step.kernel}, {'x'.join(map(str, step.global_size))} work items {share}a frame"
            how += ", launched for each" if isinstance(step, UserLaunch) else ""
        yield f"  {number}. {step.label} ({how})"
