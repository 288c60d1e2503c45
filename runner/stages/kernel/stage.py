import math
import os
from typing import Annotated, Any

import numpy as np

from runner.compute.plan import Argument, Buffer, Constant, Copy, Fill, Untyped, UserLaunch
from runner.errors import choose_from
from runner.frames.spec import FrameSpec, ImageSpec, as_raster
from runner.keys.key_files import reporting_file_errors
from runner.keys.kinds import PATH, TEXT, Flag, UserPath
from runner.keys.model import key
from runner.keys.number_files import read_npy
from runner.rounding import rounded_up
from runner.stages.core.base import DeviceStage
from runner.stages.core.builder import PlanBuilder
from runner.stages.core.declared_output import OUTPUT, declared_spec
from runner.stages.core.values import Need
from runner.stages.core.wiring import Wiring
from runner.stages.kernel import keys as kinds
from runner.stages.kernel.source import headers_of, user_program

_WorkSize = Annotated[tuple[int | str, ...] | None, kinds.WORK_SIZE]


class Kernel(DeviceStage):
    """Runs your own OpenCL C on each frame."""

    label = "kernel"
    takes_mosaic = True
    runs_user_code = True

    source: Annotated[UserPath, PATH] = key("The .cl file that contains the kernel.")
    name: Annotated[str | None, kinds.IDENTIFIER] = key(
        "The name of the kernel function. By default the source file's name without its extension.", None
    )
    args: Annotated[tuple[Untyped | UserPath | kinds.Saved, ...], kinds.ARGUMENTS] = key(
        "The kernel's arguments after its input and output buffers: numbers, .npy files and `{buffer: NAME}`.", ()
    )
    defines: Annotated[dict[str, str] | None, kinds.DEFINES] = key(
        "Preprocessor macros to define for the source.", None
    )
    options: Annotated[tuple[str, ...], kinds.OPTIONS] = key("Options for the OpenCL compiler.", ())
    output: Annotated[dict[str, Any] | None, OUTPUT] = key(
        "The output's `format` and `size`, or its `dtype` and `shape`. By default the same as the input's.", None
    )
    save: Annotated[str | None, TEXT] = key(
        "Keeps the output under this name, for a later kernel's `{buffer: NAME}`. The next stage then gets this "
        "stage's input.",
        None,
    )
    zero: Flag = key("Fills the output with zeros before the kernel runs.", False)
    global_size: _WorkSize = key(
        "The global work size. By default the output's width and height, or a tensor's element count.", None
    )
    local_size: _WorkSize = key("The work group size. By default the driver chooses it.", None)

    def files(self) -> list[UserPath]:
        headers = (
            headers_of(os.fspath(self.source), self.defines or {}, self.options).texts
            if os.access(self.source, os.R_OK) and os.path.isfile(self.source)
            else ()
        )
        arrays = (arg for arg in self.args if isinstance(arg, UserPath))
        return [self.source, *arrays, *(UserPath(path, ".") for path in headers)]

    @property
    def passes_input_on(self) -> bool:
        return bool(self.save)

    @property
    def saves(self) -> str | None:
        return self.save

    def needs(self) -> list[Need]:
        return [Need(arg.name, "args", "frames") for arg in self.args if isinstance(arg, kinds.Saved)]

    def add_to(self, wiring: Wiring, last: int) -> int:
        saved = {name: wiring.saved[name] for name, *_ in self.needs() if name in wiring.saved}
        for name, *_ in self.needs():
            if name not in saved and name.partition(".")[0] not in wiring.names and not wiring.is_later(name):
                advice = choose_from(name, [*wiring.saved, *wiring.names])
                raise self.error(f"no earlier kernel saves '{name}', and no stage makes it; {advice}", "args")
        return wiring.add(self, wiring.input_of(self, last), saved)

    def lower(self, builder: PlanBuilder) -> None:
        spec, written = builder.spec, self.output_spec(builder.spec)
        sizes = _sizes(spec) | {f"OUT_{name}": value for name, value in _sizes(written).items()}
        if taken := sizes.keys() & (self.defines or {}).keys():
            raise self.error(f"{min(taken)} is defined already, from the frame", "defines")
        with reporting_file_errors(self, "source", self.source):
            program = user_program(os.fspath(self.source), sizes, self.defines or {}, self.options)
        name = self.name or os.path.splitext(os.path.basename(self.source))[0]
        label = f"kernel {name}"

        source = _with_alignment(builder, builder.current_buffer(), label)
        args = [self._argument(arg, builder) for arg in self.args]
        target = _aligned(builder, written.nbytes)
        if target.pitch == written.nbytes:
            target = builder.new_output(written)
        if self.zero:
            builder.add(Fill(label, target))
        work = self._work_sizes(written, sizes, builder.device.max_group)
        builder.add(UserLaunch(label, program, name, (source, target, *args), *work, self.place()))
        if target.pitch != written.nbytes:
            builder.add(Copy(label, target, builder.new_output(written)))

    def output_spec(self, spec: FrameSpec) -> FrameSpec:
        """Returns the spec of what the kernel writes, whether that goes to the next stage or is saved."""
        return declared_spec(self, self.output or {}, spec)

    def _argument(self, arg: Untyped | UserPath | kinds.Saved, builder: PlanBuilder) -> Argument:
        if isinstance(arg, Untyped):
            return arg
        if isinstance(arg, kinds.Saved):
            return _with_alignment(builder, builder.other(arg.name), self.label)
        with reporting_file_errors(self, "args", arg):
            array = read_npy(arg)
        if not array.size:
            raise self.error(f"{arg} is empty", "args")
        return Constant.of(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))

    def _work_sizes(
        self, written: FrameSpec, names: dict[str, int], max_group: int
    ) -> tuple[tuple[int, ...], tuple[int, ...] | None]:
        default = (written.width, written.height) if isinstance(written, ImageSpec) else (written.count,)
        total = self._work_size("global_size", names) or default
        group = self._work_size("local_size", names)
        if group and (len(group) != len(total) or any(side % part for side, part in zip(total, group, strict=True))):
            raise self.error(f"{list(group)} must divide the global size, {list(total)}, in each axis", "local_size")
        if group and math.prod(group) > max_group:
            raise self.error(
                f"{list(group)} is more than the {max_group} work items that the device takes", "local_size"
            )
        return total, group

    def _work_size(self, name: str, names: dict[str, int]) -> tuple[int, ...] | None:
        try:
            sides = tuple(kinds.evaluate(side, names) for side in getattr(self, name) or ())
        except ValueError as error:
            raise self.error(str(error), name) from None
        if not all(1 <= side < 2**32 for side in sides):
            raise self.error(f"comes to {list(sides)}, and each side must be from 1 to {2**32 - 1}", name)
        return sides or None


def _sizes(spec: FrameSpec) -> dict[str, int]:
    """Returns the size macros that a user's kernel gets for a frame of `spec`."""
    if isinstance(spec, ImageSpec):
        channels = len(spec.format.planes[0].cell) >> spec.format.planes[0].grid.x
        return {"WIDTH": spec.width, "HEIGHT": spec.height, "CHANNELS": channels, "COUNT": spec.count}
    if raster := as_raster(spec):
        return _sizes(raster)
    *outer, height, width = (1, *spec.shape)
    return {"WIDTH": width, "HEIGHT": height, "CHANNELS": math.prod(outer), "COUNT": spec.count}


def _with_alignment(builder: PlanBuilder, stored: Buffer, label: str) -> Buffer:
    """Returns the buffer, or a copy of it if its frames do not start where the device allows a sub-buffer."""
    aligned = _aligned(builder, stored.pitch)
    if aligned.pitch == stored.pitch:
        return stored
    builder.add(Copy(label, stored, aligned))
    return aligned


def _aligned(builder: PlanBuilder, nbytes: int) -> Buffer:
    """Returns a buffer in which every frame starts at an offset that the device allows for a sub-buffer."""
    alignment = builder.device.alignment if builder.batch > 1 else 1
    return Buffer(rounded_up(nbytes, alignment))
