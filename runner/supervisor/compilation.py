"""Builds a network's kernels in a child process and writes the compiled model, for `runner compile`."""

from runner.compute.device import DeviceInfo
from runner.errors import JobError, Place, RunnerError, choose_from, os_problem, shown
from runner.frames.spec import FrameSpec, NamedSpec, TensorSpec, too_large
from runner.nn.compiled import may_replace, write_compiled
from runner.nn.fitting import FittedModel, wanted
from runner.nn.importers.model import Model, Port
from runner.process.launcher import Launcher
from runner.stages.network import Network
from runner.supervisor.watcher import ask

_BUILD = "runner.executor.queries:build_binaries"
_BUILD_SECONDS = 3600
_SHAPE = Place("--shape")


def compile_network(
    launcher: Launcher, stage: Network, shapes: dict[str, tuple[int, ...]], device: DeviceInfo, folder: str
) -> FittedModel:
    """Compiles into `folder`. `shapes` has one frame's shape by input name, and a lone input needs no name."""
    try:
        if not may_replace(folder):
            raise JobError(f"{shown(folder)} has other files; name a new folder, or a compiled model", Place("-o"))
        spec = frame_of(stage.opened(), shapes)
        stage.output_spec(spec)
        try:
            binaries = ask(launcher, _BUILD, stage, spec, device, seconds=_BUILD_SECONDS)
        except RunnerError as error:
            raise RunnerError(f"the kernels did not build on {device.name}: {error}") from None
        write_compiled(folder, stage.fitted(spec).folded, device, binaries, stage.opened().metadata)
    except OSError as error:
        raise RunnerError(os_problem(error), Place("-o")) from None
    return stage.fitted(spec)


def frame_shape(port: Port) -> tuple[int | None, ...] | None:
    """Returns the shape that a model's input declares, without its batch axis."""
    return port.shape[1:] if port.shape and len(port.shape) > 1 else port.shape


def frame_of(model: Model, shapes: dict[str, tuple[int, ...]]) -> FrameSpec:
    """Returns the frame that the model takes. Raises JobError if it leaves a length open that `shapes` lacks."""
    ports, specs = {port.name: port for port in model.inputs}, {}
    shapes = {name or (next(iter(ports)) if len(ports) == 1 else ""): shape for name, shape in shapes.items()}
    for name in shapes.keys() - ports.keys():
        raise JobError(f"write NAME=SHAPE, with the name of an input; {choose_from(name, ports)}", _SHAPE)
    for name, port in ports.items():
        own = frame_shape(port)
        if name not in shapes and (own is None or None in own):
            raise JobError(
                f"is needed, as '{name}' takes {wanted(port)}; give that of a frame, as in 3,224,224", _SHAPE
            )
        shape = shapes.get(name) or tuple(side or 1 for side in own or (1,))
        specs[name] = TensorSpec(port.dtype.replace("bool", "uint8"), shape)
    spec = next(iter(specs.values())) if len(specs) == 1 else NamedSpec.of(specs)
    if problem := too_large(spec):
        raise JobError(problem, _SHAPE)
    return spec
