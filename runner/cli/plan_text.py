"""What `runner plan` prints."""

from collections.abc import Iterator
from dataclasses import replace

from runner.compute.plan import Launch, TiledLaunch, UserLaunch
from runner.errors import counted, in_units
from runner.frames.sinks.keys import OutputKeys
from runner.frames.spec import FrameSpec
from runner.report.text import device_list
from runner.stages.core.host import HostStage
from runner.stages.core.pipeline import Stages
from runner.stages.core.regions import RegionStage
from runner.stages.delay import DELAYED, Delay
from runner.supervisor.preflight import CheckedJob
from runner.task.checked import CheckedTask
from runner.task.decoding import why_host_decodes
from runner.task.output_checks import spec_of_each_output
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
    rows += [("decode", _describe_decoding(checked))] if checked.jpeg_decoding else []
    rows += _stage_rows(executor.stages, spec)
    outputs = [_with_value(_with_codec(output), output.from_) for output in executor.outputs]
    for config, made in spec_of_each_output(executor, spec) if spec else ():
        if config.output and (held := config.conversion(made, executor.stages.kind(config.value) == "frames")):
            rows.append(("convert", f"-> {held}, for {config.output.path}"))
    goldens = [_with_value(golden.title, golden.from_) for golden in executor.goldens]
    rows += [("output", text) for text in outputs or ["discarded"]] + [("golden", text) for text in goldens or ["none"]]
    if accuracy := executor.accuracy:
        rows.append(("truth", _with_value(str(accuracy.truth or "folders"), accuracy.from_)))
    width = max(len(name) for name, _ in rows)
    yield from (f"{name:{width}}  {text}".rstrip() for name, text in rows)
    if checked.problem:
        yield f"error: {checked.problem}"
    for at in executor.stages.unused():
        stage = executor.stages.listed[at]
        yield f"note: nothing uses the value of {stage.label} ({replace(stage.place(), key='')})"
    for planner in checked.planners() if spec else ():
        assert spec is not None
        yield from _describe_plan(planner.device.name, planner, executor.stages_for(spec), spec)


def _describe_decoding(checked: CheckedTask) -> str:
    stages, devices = checked.task.executor.stages_for(checked.spec), checked.task.assignment.devices
    if reason := why_host_decodes(checked.jpeg_decoding, stages, devices):
        return f"JPEGs on the host, since {reason}"
    condition = ", where timing the first files shows that to be faster" if checked.jpeg_decoding == "auto" else ""
    return f"baseline JPEGs on {devices[0].name}{condition}"


def _with_codec(output: OutputKeys) -> str:
    return ", ".join(filter(None, [str(output.path), output.write_options().codec]))


def _with_value(path: str, name: str | None) -> str:
    return f"{path}, from {name}" if name else path


def _stage_rows(stages: Stages, spec: FrameSpec | None) -> Iterator[tuple[str, str]]:
    """Yields each listed stage, with what it makes and where it runs."""
    for at, (stage, value) in enumerate(zip(stages.listed, stages.results, strict=True)):
        nodes = [node for node in stages.nodes.values() if node.listed == at]
        kind, made = stages.kind(value), stages.values(spec)[value].spec if spec else None
        makes = {"frames": made or "", "record": "a record", "crops": f"{made or 'an image'} for each box"}.get(kind)
        on_host = [isinstance(node.stage, HostStage) for node in nodes]
        words = [
            f"from {stage.from_}" if stage.from_ else "",
            f"-> {makes}" if makes and (stage.saves or not stage.passes_input_on) else "",
            f"as {stage.as_}" if stage.as_ else "",
        ]
        where = "on the host" if all(on_host) else "partly on the host" if any(on_host) else ""
        yield stage.label, ", ".join(filter(None, [" ".join(filter(None, words)), where]))
        if isinstance(stage, RegionStage):
            region = stage.region_spec(stages.inputs_of(value, spec).spec) if spec else None
            yield from ((f"  {label}", text) for label, text in _stage_rows(stage.inner, region))


def _describe_plan(title: str, planner: Planner, stages: Stages, spec: FrameSpec) -> Iterator[str]:
    """Yields a device's steps in order, with each value that crosses between it and the host."""
    plan = planner.plan_for(spec)
    sizes = "; one plan for every size" if plan.geometry_of else ""
    memory = in_units(sum(plan.allocations(planner.depth)))
    launches = f"{len(plan.steps)} launch{'' if len(plan.steps) == 1 else 'es'}"
    yield f"{title}: batch {plan.batch}, depth {planner.depth}, memory {memory}, {launches}{sizes}"

    def crossings(direction: str, values: list[int]) -> Iterator[str]:
        for value in values:
            yield f"  {direction} {stages.name_of(value)}, {in_units(plan.values[value][1].nbytes)} a frame"

    for section, planned in zip(stages.sections, plan.sections, strict=True):
        yield from crossings("upload", section.uploads)
        for number, step in enumerate(plan.steps[planned.steps], planned.steps.start + 1):
            detail = _describe_launch(step) if isinstance(step, Launch) else type(step).__name__.lower()
            yield f"  {number}. {step.label} ({detail})"
        yield from crossings("download", section.downloads)
        for number in section.on_host:
            stage = stages.nodes[abs(number)].stage
            if isinstance(stage, RegionStage):
                region = stage.region_spec(stages.inputs_of(number, spec).spec)
                inner = _describe_plan(stage.label, planner.for_inner(stage), stage.inner, region)
                yield from (f"  {line}" for line in inner)
            elif isinstance(stage, Delay):
                delayed = stages.name_of(stages.nodes[abs(number)].others[DELAYED])
                yield f"  delay: {'keeps' if number < 0 else 'copies the earlier frame of'} {delayed}"
            else:
                yield f"  on the host: {stage.label}"


def _describe_launch(launch: Launch) -> str:
    size = "x".join(map(str, launch.global_size))
    items = f"{launch.kernel}, {size} work item{'' if size == '1' else 's'}"
    if isinstance(launch, TiledLaunch):
        return f"{items} per tile of {counted(launch.tile, 'pixel')}, with {counted(launch.rows, 'pixel')} per frame"
    return f"{items} per frame" + (", launched once for each frame" if isinstance(launch, UserLaunch) else "")
