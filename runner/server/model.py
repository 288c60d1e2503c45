"""Turns a job's executors into the models that the server offers its clients."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from runner.compute.device import Inventory
from runner.errors import JobError, Place
from runner.frames.sources.keys import PHOTO_FORMATS
from runner.frames.spec import FrameSpec, ImageSpec, image_spec
from runner.job.device_names import DeviceName
from runner.job.model import ExecutorConfig, Job
from runner.server.protocol import MESSAGE_BYTES, Command, Packet
from runner.stages.network import Network
from runner.stages.to_tensor import ToTensor
from runner.stages.top_k import TopK
from runner.stages.yolo_boxes import YoloBoxes
from runner.task.devices import DeviceAssignment, DeviceId, assign_devices, device_requests
from runner.task.planner import Planner
from runner.task.task import Options, Task

_FALLBACK_SIZE = 640, 480


@dataclass(frozen=True)
class ServedModel:
    """An executor whose pipeline ends in `top_k` or `yolo_boxes`, which clients ask for by its name."""

    task: Task
    sample: ImageSpec  # The spec of one image that the pipeline accepts.
    sizes: tuple[int, ...]  # The width, height and channels of the network's input, and then of its output.

    @property
    def name(self) -> str:
        return self.task.executor.name

    @property
    def has_boxes(self) -> bool:
        return isinstance(self.task.executor.stages.on_host, YoloBoxes)

    @property
    def devices(self) -> list[tuple[DeviceId, ...]]:
        """The ids that make up each device of the assignment, in its order. As in OpenCL, all cores are one device."""
        device_ids = self.task.assignment.device_ids
        cores = tuple(device_id for device_id in device_ids if device_id.kind == "cpu")
        return [*((device_id,) for device_id in device_ids if device_id.kind != "cpu"), *([cores] if cores else [])]

    def info(self) -> Packet:
        """Returns the MODEL_INFO packet: the sizes, and the channel order, scales and biases of `to_tensor`."""
        stages = self.task.executor.stages
        is_bgr, scales, biases = False, [1.0] * 3, [0.0] * 3
        for stage, spec in zip(stages.on_device, stages.specs(self.sample), strict=False):
            if isinstance(stage, ToTensor):
                channels = (stage.channels_for(stage.raster(spec)) * 3)[:3]
                is_bgr, scales, biases = (
                    stage.channels == "bgr",
                    [c.scale for c in channels],
                    [c.bias for c in channels],
                )
        bits = struct.unpack("<6i", struct.pack("<6f", *scales, *biases))
        return Packet(Command.MODEL_INFO, (*self.sizes, is_bgr, *bits), self.name)

    def task_for(self, devices: Sequence[int], k: int) -> Task:
        """Returns a client's task, on the devices at the given indices, with the client's `k` in place of the job's."""
        executor, assignment = self.task.executor, self.task.assignment
        if isinstance(last := executor.stages.on_host, TopK):
            stages = replace(executor.stages, on_host=last.model_copy(update={"k": max(k, 1)}))
            executor = replace(executor, stages=stages)
        device_ids = tuple(device_id for at in devices for device_id in self.devices[at])
        chosen = DeviceAssignment(device_ids, tuple(assignment.devices[at] for at in devices), assignment.cores)
        return replace(self.task, executor=executor, assignment=chosen)


def served_models(job: Job, inventory: Inventory, limit: Sequence[DeviceName], packet_bytes: int) -> list[ServedModel]:
    """Returns a model for each executor that can be served. Raises JobError if there is none, or one is invalid."""
    served = [each for each in job.executors if isinstance(each.stages.on_host, TopK | YoloBoxes)]
    if not served:
        raise JobError(
            "no executor ends in top_k or yolo_boxes, so there is nothing to serve", Place(job.file or "job")
        )
    models = []
    for executor, assignment in zip(served, assign_devices(device_requests(served), inventory, limit), strict=True):
        longest = MESSAGE_BYTES[packet_bytes] - 1
        if executor.name.split() != [executor.name] or len(executor.name.encode(errors="replace")) > longest:
            raise executor.keys.error(f"clients ask for a model by one word of at most {longest} bytes", "name")
        specs = _sample_specs(executor)
        for device in assignment.devices:
            Planner(executor.stages, executor.keys, device, None, may_vary=True).plan_for(specs[0])
        assert isinstance(specs[0], ImageSpec)
        models.append(
            ServedModel(
                Task(job.name, executor, assignment, Options()), specs[0], _input_and_output_sizes(executor, specs)
            )
        )
    return models


def _sample_specs(executor: ExecutorConfig) -> list[FrameSpec]:
    """Returns the spec of an image that the pipeline accepts, followed by the spec of each stage's output for it."""
    name, stages = executor.input.format if executor.input.format in PHOTO_FORMATS else "rgb24", executor.stages
    for size in _network_sizes(executor):
        with suppress(JobError):
            stages.checked_output(sample := image_spec(name, *size))
            return stages.specs(sample)
    stages.checked_output(sample := image_spec(name, *_FALLBACK_SIZE))
    return stages.specs(sample)


def _network_sizes(executor: ExecutorConfig) -> Iterator[tuple[int, int]]:
    """Yields the sizes that the networks' input shapes suggest. Without a resize, no other size of image will do."""
    for stage in (each for each in executor.stages.on_device if isinstance(each, Network)):
        shape = stage.opened().inputs[0].shape or ()
        for sides in (shape[-2:], shape[-3:-1]):
            if len(sides) == 2 and sides[0] and sides[1]:
                yield sides[1], sides[0]


def _input_and_output_sizes(executor: ExecutorConfig, specs: Sequence[FrameSpec]) -> tuple[int, ...]:
    networks = (at for at, stage in enumerate(executor.stages.on_device) if isinstance(stage, Network))
    image = [spec for spec in specs[: next(networks, len(specs)) + 1] if isinstance(spec, ImageSpec)][-1]
    output = specs[-1]
    is_scores = isinstance(executor.stages.on_host, TopK)
    *channels, height, width = (output.count, 1, 1) if is_scores else output.shape
    return image.width, image.height, 1 if image.format.model == "gray" else 3, width, height, math.prod(channels)
