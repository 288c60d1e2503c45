"""The ways to run a convolution. Each says where it applies, and the first that does is taken."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from runner.compute.plan import Launch, TiledLaunch
from runner.nn.kernels import depthwise, panels, sliding, strips, tensor_cores, tiles, winograd
from runner.nn.kernels.convolution import Convolution


class Algorithm(NamedTuple):
    applies: Callable[[Convolution], bool]
    launches: Callable[[Convolution], Sequence[Launch]]
    takes_any_layout: bool = False


def algorithm_for(conv: Convolution) -> Algorithm:
    return next(each for each in ALGORITHMS if each.applies(conv))


def launches_for(conv: Convolution) -> Sequence[Launch]:
    """The one that multiplies is credited with the arithmetic of a direct convolution."""
    launches, flops = algorithm_for(conv).launches(conv), 2 * conv.rows * conv.filters.size
    main = next((each for each in launches if isinstance(each, TiledLaunch)), launches[-1])
    return [replace(each, flops=flops) if each is main else each for each in launches]


ALGORITHMS = (
    Algorithm(sliding.applies, sliding.launches),
    Algorithm(lambda conv: conv.groups > 1 and conv.filters.shape[1] == 1, depthwise.launches),
    Algorithm(winograd.applies, winograd.launches),
    Algorithm(strips.applies, strips.launches),
    Algorithm(lambda conv: conv.device.uses_cpu_schedules, panels.launches),
    Algorithm(tensor_cores.applies, tensor_cores.launches, takes_any_layout=True),
    Algorithm(lambda conv: True, tiles.launches),
)
