"""Changes a frame's memory layout, for stages whose own kernels do not take every layout."""

from collections.abc import Sequence
from dataclasses import dataclass

from runner.frames.spec import FrameSpec, ImageSpec
from runner.stages.fusion.code import CodeEmitter
from runner.stages.fusion.index import Index
from runner.stages.fusion.pixels import Pixels


@dataclass(frozen=True)
class Repack:
    """A fusable step that moves the samples of `source`, unchanged, into the layout of `target`."""

    label: str
    source: ImageSpec
    target: ImageSpec
    order: tuple[int, ...]  # The source component of each target component.
    has_fixed_output_size = False

    def raster(self, spec: FrameSpec) -> ImageSpec:
        return self.source

    def pixels(self, upstream: Pixels) -> Pixels:
        return _Repacked(upstream, self)


class _Repacked(Pixels):
    def __init__(self, upstream: Pixels, repack: Repack) -> None:
        super().__init__(upstream, repack.target, repack.target)
        self._order = repack.order

    def read(self, code: CodeEmitter, components: Sequence[int], x: Index, y: Index) -> list[str]:
        return self.upstream.read(code, [self._order[index] for index in components], x, y)
