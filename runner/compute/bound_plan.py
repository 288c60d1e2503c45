"""Builds the kernels of a Plan for one device, and enqueues its steps."""

import math
from collections.abc import MutableMapping
from dataclasses import replace
from typing import Any

import numpy as np

from runner.compute.advice import cpu_driver_advice
from runner.compute.device import DeviceInfo
from runner.compute.memory import BatchMemory, constant_buffer
from runner.compute.opencl import cl, group_limit, kernel_names, launch_without_event, set_number
from runner.compute.plan import Buffer, Constant, Copy, Fill, Launch, Plan, Step, TiledLaunch, UserLaunch
from runner.compute.programs import BuildError, ProgramCache
from runner.compute.user_arguments import typed_arguments
from runner.errors import RunnerError, choose_from, in_units
from runner.rounding import ceil_div

_STEPS_PER_EVENT = 32  # The time-out counts finished events as progress, so a long batch needs some on the way.


class BoundPlan:
    """A Plan whose kernels are built, and have every argument set that does not change between batches.

    An ExecutionObject makes one for each Plan, and calls `enqueue` for each batch. A BoundPlan owns its kernels and
    uploaded constants. The buffers come with each batch, in a BatchMemory.
    """

    def __init__(
        self,
        plan: Plan,
        programs: ProgramCache,
        uploaded: MutableMapping[Constant, Any],
        queue: Any,
        device: DeviceInfo,
    ) -> None:
        """`uploaded` has the constants that are on the device, which the plans for different frame sizes may share."""
        self._queue, self._device, self._uploaded = queue, device, uploaded
        self._constants: dict[Constant, Any] = {}
        bound = [self._bind(step, programs) if isinstance(step, Launch) else (step, None) for step in plan.steps]
        # The plan's steps, with work groups that the built kernels allow.
        self.steps: tuple[Step, ...] = tuple(step for step, _ in bound)
        self._kernels: list[Any] = [kernel for _, kernel in bound]

    def enqueue(
        self,
        queue: Any,
        memory: BatchMemory,
        steps: slice,
        count: int,
        after: list[Any],
        built_in_only: bool = False,
        has_every_event: bool = True,
    ) -> list[Any]:
        """Enqueues some of the steps for `count` frames, and returns their events in order.

        The first step waits for the events in `after`. With `built_in_only`, users' kernels are skipped. Without
        `has_every_event`, most built-in launches between the first and the last have none.
        """
        events: list[Any] = []
        chosen = self.steps[steps]
        for at, (step, kernel) in enumerate(zip(chosen, self._kernels[steps], strict=True)):
            wait = None if events else after
            if isinstance(step, Copy):
                events.append(self._copy(queue, step, memory, count, wait))
            elif isinstance(step, Fill):
                margin = 0 if step.with_margins else step.target.margin
                target, nbytes = memory.whole(step.target), step.target.pitch * count - 2 * margin
                events.append(cl.enqueue_fill_buffer(queue, target, np.uint8(step.value), margin, nbytes, wait))
            elif not isinstance(step, UserLaunch):
                items, group = _sized_for_batch(step, kernel, count)
                _set_buffers(step, kernel, memory, 0)
                needs_event = has_every_event or not events or not at % _STEPS_PER_EVENT or at == len(chosen) - 1
                # If the driver refuses the launch, pyopencl repeats it, and raises the error.
                if needs_event or not (group and launch_without_event(queue, kernel, items, group)):
                    events.append(cl.enqueue_nd_range_kernel(queue, kernel, items, group, None, wait))
            elif not built_in_only:
                events += self._launch_user_kernel(queue, step, kernel, memory, count, wait)
        return events

    def _copy(self, queue: Any, step: Copy, memory: BatchMemory, count: int, wait: Any) -> Any:
        source, target = memory.whole(step.source), memory.whole(step.target)
        if step.source.pitch == step.target.pitch:
            return cl.enqueue_copy(queue, target, source, byte_count=step.source.pitch * count, wait_for=wait)
        return cl.enqueue_copy(
            queue,
            target,
            source,
            src_origin=(step.offset, 0),
            dst_origin=(0, 0),
            region=(min(step.source.pitch, step.target.pitch), count),
            src_pitches=(step.source.pitch,),
            dst_pitches=(step.target.pitch,),
            wait_for=wait,
        )

    def _launch_user_kernel(
        self, queue: Any, step: UserLaunch, kernel: Any, memory: BatchMemory, count: int, wait: Any
    ) -> list[Any]:
        def launch(frame: int) -> Any:
            _set_buffers(step, kernel, memory, frame)
            return cl.enqueue_nd_range_kernel(queue, kernel, step.global_size, step.local_size, None, wait)

        try:
            return list(map(launch, range(count)))
        except cl.Error as error:
            sizing = f"global_size {list(step.global_size)} and local_size {list(step.local_size or ())}"
            limits = f"{group_limit(kernel, queue.device)} work items, and {list(self._device.max_items)} side by side"
            advice = f"; its groups may have at most {limits}" if step.local_size else ""
            message = f"the device refused '{step.kernel}' with {sizing}: {error}{advice}"
            raise RunnerError(message, step.place) from None

    def _bind(self, step: Launch, programs: ProgramCache) -> tuple[Launch, Any]:
        args: Any
        if isinstance(step, UserLaunch):
            kernel = self._user_kernel(step, programs)
            args = typed_arguments(step, kernel, programs, self._queue)
        else:
            step, kernel = self._built_in_kernel(step, programs)
            args = step.args
        for index, arg in enumerate(args):
            if isinstance(arg, Constant):
                kernel.set_arg(index, self._upload(arg))
            elif not isinstance(arg, Buffer):
                set_number(kernel, index, arg)
        return step, kernel

    def _user_kernel(self, step: UserLaunch, programs: ProgramCache) -> Any:
        program = self._build(step, programs)
        names = kernel_names(program)
        if step.kernel not in names:
            raise RunnerError(
                f"the source has no kernel '{step.kernel}'; {choose_from(step.kernel, names)}", step.place
            )
        kernel, available = cl.Kernel(program, step.kernel), self._device.local_memory
        # Without this check, PoCL would abort the process at the launch.
        needed = kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, self._queue.device)
        if needed > available:
            message = (
                f"'{step.kernel}' needs {in_units(needed)} of local memory, and the device has {in_units(available)}"
            )
            raise RunnerError(message, step.place)
        return kernel

    def _built_in_kernel(self, step: Launch, programs: ProgramCache) -> tuple[Launch, Any]:
        """Returns the launch and its kernel, with smaller work groups if the driver refuses the planned size."""
        if step.fallback and not programs.builds(step.program):
            step = replace(step.fallback, flops=step.flops)
        while True:
            kernel = cl.Kernel(self._build(step, programs), step.kernel)
            if (group := _group_size(step)) <= (limit := group_limit(kernel, self._queue.device)):
                return step, kernel
            smaller = step.regrouped(limit) if step.regrouped else step
            if _group_size(smaller) >= group:
                raise RunnerError(
                    f"{step.label} needs work groups of {group} items, and {self._device.name} allows it {limit}"
                )
            step = replace(smaller, flops=step.flops, regrouped=step.regrouped)

    def _build(self, step: Launch, programs: ProgramCache) -> Any:
        try:
            return programs.get(step.program)
        except BuildError as error:
            if isinstance(step, UserLaunch) and "unknown target CPU" not in error.message:
                raise RunnerError(f"the kernel did not build:\n{error.message}", step.place) from None
            advice = f"\n{cpu_driver_advice()}" if self._device.is_cpu else ""
            raise RunnerError(f"the driver could not build {step.label}:\n{error.message}{advice}") from None

    def _upload(self, constant: Constant) -> Any:
        if constant not in self._uploaded:
            self._uploaded[constant] = constant_buffer(self._queue, constant.data(), self._device.uses_cpu_schedules)
        self._constants[constant] = self._uploaded[constant]
        return self._constants[constant]


def _sized_for_batch(launch: Launch, kernel: Any, count: int) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
    """Returns the global and the local size for `count` frames, and tells a tiled kernel that number."""
    if not isinstance(launch, TiledLaunch):
        return (*launch.global_size, count), launch.local_size and (*launch.local_size, 1)
    set_number(kernel, len(launch.args), np.int32(count))
    return (launch.global_size[0] * ceil_div(count * launch.rows, launch.tile),), launch.local_size


def _set_buffers(launch: Launch, kernel: Any, memory: BatchMemory, frame: int) -> None:
    for index, arg in enumerate(launch.args):
        if isinstance(arg, Buffer):
            kernel.set_arg(index, memory.from_frame(arg, frame))


def _group_size(launch: Launch) -> int:
    return math.prod(launch.local_size or ())
