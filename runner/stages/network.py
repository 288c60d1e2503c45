import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Annotated, NamedTuple
from weakref import WeakKeyDictionary

from pydantic import PrivateAttr

from runner.compute.device import DeviceInfo
from runner.compute.plan import Buffer, Launch, with_buffers
from runner.errors import os_problem
from runner.frames.spec import FrameSpec
from runner.keys.kinds import PATH, Kind, UserPath, choice, several
from runner.keys.model import key
from runner.keys.tree import described
from runner.nn.graph import ModelError
from runner.stages.core.base import DeviceStage
from runner.stages.core.builder import PlanBuilder

if TYPE_CHECKING:  # Jobs without a network do not pay for importing the compiler.
    from runner.nn.fitting import FittedModel
    from runner.nn.importers.model import Model


def _tensor_name(value: object) -> str:
    """Returns a tensor's name as a string. Integers are accepted, since exporters often number their tensors."""
    if type(value) is not int and not isinstance(value, str):
        raise ValueError(f"expected the name of a tensor, not {described(value)}; quote this")
    return str(value)


_PRECISION = choice(("fp32", "fp16"), {"float32": "fp32", "float16": "fp16"})
TENSOR_NAME = Kind(_tensor_name, "name", {"type": ["string", "integer"]})
_NAMES = several(TENSOR_NAME)


class _LoweredModel(NamedTuple):
    source: Buffer
    launches: list[Launch]
    target: Buffer


# By device, precision and the pitch of the input, for as long as the fitted model is kept.
_LOWERED = WeakKeyDictionary["FittedModel", dict[tuple[DeviceInfo, str, int], _LoweredModel]]()


class Network(DeviceStage):
    """Runs a neural network. A frame is one item of its input, without the batch axis."""

    label = "network"
    runs_user_code = False
    takes_named_tensors = True
    has_named_outputs = True

    model: Annotated[UserPath, PATH] = key(
        "An `.onnx` file; an NNEF folder, `graph.nnef` or `.tgz`; or a folder from `runner compile`."
    )
    precision: Annotated[str, _PRECISION] = key(
        "The precision of convolutions. `fp16` stores their inputs and outputs as float16, and still sums in float32.",
        "fp32",
    )
    outputs: Annotated[tuple[str, ...], _NAMES] = key(
        "The names of the tensors to output, which may be any in the network. By default the model's own outputs.", ()
    )

    # Once the stage has opened its model, it no longer checks whether the files have changed.
    _has_opened: bool = PrivateAttr(False)

    def files(self) -> list[UserPath]:
        return [self.model, *(UserPath(path, ".") for path in self.opened().files if path != os.fspath(self.model))]

    def opened(self) -> "Model":
        """Returns the model, having checked that it can compute `outputs`."""
        from runner.nn.opening import open_model

        with self._reporting_model_errors():
            model = open_model(os.fspath(self.model), check_for_changes=not self._has_opened)
            self._has_opened = True
            model.check(self.outputs or model.outputs)
        return model

    def output_names(self) -> list[str]:
        return list(dict.fromkeys(self.outputs or self.opened().outputs))

    def model_metadata(self) -> Mapping[str, str]:
        return self.opened().metadata

    def fitted(self, spec: FrameSpec) -> "FittedModel":
        """Returns the model's graph for frames of `spec`."""
        from runner.nn.fitting import fit

        with self._reporting_model_errors():
            return fit(self.opened(), spec, self.outputs)

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        return replace(self.fitted(spec).made, playback=spec.playback)

    def image_size(self, spec: FrameSpec) -> tuple[int, int] | None:
        if len(spec.shape) not in (2, 3):
            return None
        is_channels_first = len(spec.shape) == 3 and spec.shape[0] <= 4
        height, width = spec.shape[1:] if is_channels_first else spec.shape[:2]
        return width, height

    def lower(self, builder: PlanBuilder) -> None:
        """Reuses the launches of earlier plans, so that plans for other frame sizes share the uploaded weights."""
        fitted, given = self.fitted(builder.spec), builder.current_buffer()
        known, kind = _LOWERED.setdefault(fitted, {}), (builder.device, self.precision, given.pitch)
        if kind not in known:
            known[kind] = self._lowered(fitted, builder.device, Buffer(given.pitch))
        source, launches, target = known[kind]
        # Every buffer is replaced, since one plan may run the same network twice.
        own = cache(lambda buffer: given if buffer is source else replace(buffer))
        for launch in launches:
            builder.add(with_buffers(launch, own))
        builder.set_output(self.output_spec(builder.spec), own(target))

    def _lowered(self, fitted: "FittedModel", device: DeviceInfo, source: Buffer) -> _LoweredModel:
        from runner.nn.lowering.layers import lower

        model = self.opened()
        launches, target = lower(fitted.fused, device, self.precision == "fp16", source, fitted.given, fitted.made)
        programs = {
            each: replace(each, binary=model.binary_of(each, device)) for each in {step.program for step in launches}
        }
        return _LoweredModel(source, [replace(each, program=programs[each.program]) for each in launches], target)

    @contextmanager
    def _reporting_model_errors(self) -> Iterator[None]:
        """Turns a ModelError or an OSError into a job error that points at the `model` key."""
        try:
            yield
        except ModelError as problem:
            raise self.error(f"{self.model} {problem}", "model") from None
        except OSError as error:
            raise self.error(os_problem(error), "model") from None
