"""Turns a job's executors into the models that the server offers its clients."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from runner.compute.device import Inventory
from runner.errors import JobError, Place
from runner.frames.sources.keys import PHOTO_FORMATS
from runner.frames.spec import ImageSpec, image_spec
from runner.job.device_names import DeviceName
from runner.job.model import ExecutorConfig, Job
from runner.server.protocol import MESSAGE_BYTES, Command, Packet
from runner.stages.detection.base import DetectionStage
from runner.stages.detection.best_classes import BestClasses
from runner.stages.network import Network
from runner.stages.to_tensor import ToTensor
from runner.stages.top_k import TopK
from runner.task.devices import DeviceAssignment, DeviceId, assign_devices, device_requests
from runner.task.planner import Planner
from runner.task.task import Options, Task

_FALLBACK_SIZE = 640, 480


@dataclass(frozen=True)
class ServedModel:
    """An executor whose pipeline ends in `top_k`, `yolo_boxes` or `boxes`, which clients ask for by its name."""

    task: Task
    sample: ImageSpec  # The spec of one image that the pipeline accepts.
    sizes: tuple[int, ...]  # The width, height and channels of the network's input, and then of its output.

    @property
    def name(self) -> str:
        return self.task.executor.name

    @property
    def has_boxes(self) -> bool:
        return isinstance(self.task.executor.stages.listed[-1], DetectionStage)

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
        for number, node in stages.nodes.items():
            if isinstance(stage := node.stage, ToTensor):
                spec = stages.inputs_of(number, self.sample).spec
                channels = (stage.channels_for(stage.raster(spec)) * 3)[:3]
                is_bgr = stage.channels == "bgr"
                scales, biases = [each.scale for each in channels], [each.bias for each in channels]
        bits = struct.unpack("<6i", struct.pack("<6f", *scales, *biases))
        return Packet(Command.MODEL_INFO, (*self.sizes, is_bgr, *bits), self.name)

    def task_for(self, devices: Sequence[int], k: int) -> Task:
        """Returns a client's task, on the devices at the given indices, with the client's `k` in place of the job's."""
        executor, assignment = self.task.executor, self.task.assignment
        if isinstance(last := executor.stages.listed[-1], TopK):
            last = last.model_copy(update={"k": max(k, 1)})
        executor = replace(executor, stages=executor.stages.with_last(last))
        device_ids = tuple(device_id for at in devices for device_id in self.devices[at])
        chosen = DeviceAssignment(device_ids, tuple(assignment.devices[at] for at in devices), assignment.cores)
        return replace(self.task, executor=executor, assignment=chosen)


def served_models(job: Job, inventory: Inventory, limit: Sequence[DeviceName], packet_bytes: int) -> list[ServedModel]:
    """Returns a model for each executor that can be served. Raises JobError if there is none, or one is invalid."""
    served = [
        each for each in job.executors if isinstance(next(reversed(each.stages.listed), None), TopK | DetectionStage)
    ]
    if not served:
        raise JobError(
            "no executor ends in top_k, yolo_boxes or boxes, so there is nothing to serve", Place(job.file or "job")
        )
    models = []
    for executor, assignment in zip(served, assign_devices(device_requests(served), inventory, limit), strict=True):
        longest = MESSAGE_BYTES[packet_bytes] - 1
        if executor.name.split() != [executor.name] or len(executor.name.encode(errors="replace")) > longest:
            raise executor.keys.error(f"clients ask for a model by one word of at most {longest} bytes", "name")
        sample = _sample(executor)
        for device in assignment.devices:
            Planner(executor.stages, executor.keys, device, None, may_vary=True).plan_for(sample)
        task = Task(job.name, executor, assignment, Options())
        models.append(ServedModel(task, sample, _input_and_output_sizes(executor, sample)))
    return models


def _sample(executor: ExecutorConfig) -> ImageSpec:
    """Returns the spec of an image that the pipeline accepts."""
    name, stages = executor.input.format if executor.input.format in PHOTO_FORMATS else "rgb24", executor.stages
    for size in _network_sizes(executor):
        with suppress(JobError):
            stages.check(sample := image_spec(name, *size))
            return sample
    stages.check(sample := image_spec(name, *_FALLBACK_SIZE))
    return sample


def _network_sizes(executor: ExecutorConfig) -> Iterator[tuple[int, int]]:
    """Yields the sizes that the networks' input shapes suggest. Without a resize, no other size of image will do."""
    for stage in (each for each in executor.stages.on_device if isinstance(each, Network)):
        shape = stage.opened().inputs[0].shape or ()
        for sides in (shape[-2:], shape[-3:-1]):
            if len(sides) == 2 and sides[0] and sides[1]:
                yield sides[1], sides[0]


def _input_and_output_sizes(executor: ExecutorConfig, sample: ImageSpec) -> tuple[int, ...]:
    stages, values = executor.stages, executor.stages.values(sample)
    networks = (number for number, node in stages.nodes.items() if isinstance(node.stage, Network))
    image = [each.spec for each in values[: next(networks, None)] if isinstance(each.spec, ImageSpec)][-1]
    given = stages.nodes[stages.last].given
    output = stages.inputs_of(given if isinstance(stages.maker(given), BestClasses) else stages.last, sample).spec
    is_scores = isinstance(stages.maker(stages.last), TopK)
    *channels, height, width = (output.count, 1, 1) if is_scores else (1, *output.shape)
    return image.width, image.height, 1 if image.format.model == "gray" else 3, width, height, math.prod(channels)
