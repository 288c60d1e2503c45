"""Model: an executor as clients see it."""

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
from runner.server.wire import MESSAGE_BYTES, Command, Packet
from runner.stages.network import Network
from runner.stages.to_tensor import ToTensor
from runner.stages.top_k import TopK
from runner.stages.yolo_boxes import YoloBoxes
from runner.task.devices import DeviceAssignment, DeviceId, assign_devices, device_requests
from runner.task.planner import Planner
from runner.task.task import Options, Task

_ANY_SIZE = 640, 480


@dataclass(frozen=True)
class ServedModel:
    task: Task
    sample: ImageSpec  # An image that its pipeline takes.
    sizes: tuple[int, ...]  # The width, height and channels of its network's input, and then of its output.

    @property
    def name(self) -> str:
        return self.task.executor.name

    @property
    def has_boxes(self) -> bool:
        return isinstance(self.task.executor.stages.on_host, YoloBoxes)

    @property
    def devices(self) -> list[tuple[DeviceId, ...]]:
        """In the order of its allotment's. Its cores are one together, as they are to OpenCL."""
        units = self.task.assignment.device_ids
        cores = tuple(unit for unit in units if unit.kind == "cpu")
        return [*((unit,) for unit in units if unit.kind != "cpu"), *([cores] if cores else [])]

    def info(self) -> Packet:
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
        """On those of its devices, with the client's `k` for the job's."""
        executor, share = self.task.executor, self.task.assignment
        if isinstance(last := executor.stages.on_host, TopK):
            stages = replace(executor.stages, on_host=last.model_copy(update={"k": max(k, 1)}))
            executor = replace(executor, stages=stages)
        units = tuple(unit for at in devices for unit in self.devices[at])
        chosen = DeviceAssignment(units, tuple(share.devices[at] for at in devices), share.cores)
        return replace(self.task, executor=executor, assignment=chosen)


def models_of(job: Job, inventory: Inventory, limit: Sequence[DeviceName], packet_bytes: int) -> list[ServedModel]:
    """Raises JobError."""
    served = [each for each in job.executors if isinstance(each.stages.on_host, TopK | YoloBoxes)]
    if not served:
        raise JobError(
            "no executor ends in top_k or yolo_boxes, so there is nothing to serve", Place(job.file or "job")
        )
    models = []
    for executor, share in zip(served, assign_devices(device_requests(served), inventory, limit), strict=True):
        longest = MESSAGE_BYTES[packet_bytes] - 1
        if executor.name.split() != [executor.name] or len(executor.name.encode(errors="replace")) > longest:
            raise executor.keys.error(f"clients ask for a model by one word of at most {longest} bytes", "name")
        specs = _specs_for_a_sample(executor)
        for device in share.devices:
            Planner(executor.stages, executor.keys, device, None, may_vary=True).plan_for(specs[0])
        assert isinstance(specs[0], ImageSpec)
        models.append(ServedModel(Task(job.name, executor, share, Options()), specs[0], _sizes(executor, specs)))
    return models


def _specs_for_a_sample(executor: ExecutorConfig) -> list[FrameSpec]:
    name, stages = executor.input.format if executor.input.format in PHOTO_FORMATS else "rgb24", executor.stages
    for size in _network_sizes(executor):
        with suppress(JobError):
            stages.checked_output(sample := image_spec(name, *size))
            return stages.specs(sample)
    stages.checked_output(sample := image_spec(name, *_ANY_SIZE))
    return stages.specs(sample)


def _network_sizes(executor: ExecutorConfig) -> Iterator[tuple[int, int]]:
    """Without a resize, only the network knows what size an image must be."""
    for stage in (each for each in executor.stages.on_device if isinstance(each, Network)):
        shape = stage.opened().inputs[0].shape or ()
        for sides in (shape[-2:], shape[-3:-1]):
            if len(sides) == 2 and sides[0] and sides[1]:
                yield sides[1], sides[0]


def _sizes(executor: ExecutorConfig, specs: Sequence[FrameSpec]) -> tuple[int, ...]:
    networks = (at for at, stage in enumerate(executor.stages.on_device) if isinstance(stage, Network))
    image = [spec for spec in specs[: next(networks, len(specs)) + 1] if isinstance(spec, ImageSpec)][-1]
    made = specs[-1]
    is_scores = isinstance(executor.stages.on_host, TopK)
    *channels, height, width = (made.count, 1, 1) if is_scores else made.shape
    return image.width, image.height, 1 if image.format.model == "gray" else 3, width, height, math.prod(channels)
