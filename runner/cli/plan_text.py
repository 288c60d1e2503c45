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
        device_ids = set(checked.task.assignment.device_ids)
        is_sharing = any(
            device_ids & set(other.task.assignment.device_ids) for other in job.executors if other is not checked
        )
        devices = device_list(checked.task.assignment.labels) + (", taking turns" if is_sharing else "")
        yield f"  executor {checked.task.executor.name} on {devices}"
        yield from (f"    {line}" for line in _describe_executor(checked))


def _describe_executor(checked: CheckedTask) -> Iterator[str]:
    executor, spec = checked.task.executor, checked.spec
    source = ", ".join(map(str, executor.input.path)) or f"pattern {executor.input.pattern}"
    frames = f", {counted(checked.total, 'frame')}" if checked.total else ""
    rows = [("input", f"{source}{frames}"), ("", str(spec or "known once it starts"))]
    specs = executor.stages.specs(spec)[1:] if spec else [None] * len(executor.stages.on_device)
    rows += [
        (stage.label, f"-> {output_spec}" if output_spec else "")
        for stage, output_spec in zip(executor.stages.on_device, specs, strict=True)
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
        yield from _describe_plan(planner, planner.plan_for(spec))


def _describe_plan(planner: Planner, plan: Plan) -> Iterator[str]:
    sizes = "; one plan for every size" if plan.geometry_of else ""
    memory = in_units(sum(plan.allocations(planner.depth)))
    launches = f"{len(plan.steps)} launch{'es' if plan.steps[1:] else ''}"
    yield f"{planner.device.name}: batch {plan.batch}, depth {planner.depth}, memory {memory}, {launches}{sizes}"
    for number, step in enumerate(plan.steps, 1):
        detail = _describe_launch(step) if isinstance(step, Launch) else type(step).__name__.lower()
        yield f"  {number}. {step.label} ({detail})"


def _describe_launch(launch: Launch) -> str:
    size = "x".join(map(str, launch.global_size))
    items = f"{launch.kernel}, {size} work item{'' if size == '1' else 's'}"
    if isinstance(launch, TiledLaunch):
        return f"{items} per tile of {counted(launch.tile, 'pixel')}, with {counted(launch.rows, 'pixel')} per frame"
    return f"{items} per frame" + (", launched once for each frame" if isinstance(launch, UserLaunch) else "")
