"""The table of convolution algorithms. A convolution uses the first one that applies to it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from runner.compute.plan import Launch, TiledLaunch
from runner.nn.kernels import depthwise, one_row, panels, sliding, strips, tensor_cores, tiles, winograd
from runner.nn.kernels.convolution import Convolution


class Algorithm(NamedTuple):
    """One way to run a convolution: a test of whether it applies, and a function that plans its launches."""

    applies: Callable[[Convolution], bool]
    launches: Callable[[Convolution], Sequence[Launch]]
    takes_any_layout: bool = False  # If not, the input must be of a float type, with adjacent channels.
    takes_prologue: Callable[[Convolution], bool] = lambda conv: False  # Asked only of a pointwise convolution.


def algorithm_for(conv: Convolution) -> Algorithm:
    return next(each for each in ALGORITHMS if each.applies(conv))


def launches_for(conv: Convolution) -> Sequence[Launch]:
    """Returns the launches that run `conv`.

    The launch that does the multiplications is credited with the FLOPs of a direct convolution, whatever the algorithm.
    """
    launches = algorithm_for(conv).launches(conv)
    main = next((each for each in launches if isinstance(each, TiledLaunch)), launches[-1])
    return [replace(each, flops=conv.flops) if each is main else each for each in launches]


ALGORITHMS = (
    Algorithm(sliding.applies, sliding.launches),
    Algorithm(lambda conv: conv.groups > 1 and conv.filters.shape[1] == 1, depthwise.launches),
    Algorithm(winograd.applies, winograd.launches),
    Algorithm(strips.applies, strips.launches, takes_prologue=strips.takes_prologue),
    Algorithm(lambda conv: conv.device.uses_cpu_schedules, panels.launches),
    Algorithm(one_row.applies, one_row.launches),
    Algorithm(tensor_cores.applies, tensor_cores.launches, True, tensor_cores.takes_prologue),
    Algorithm(lambda conv: True, tiles.launches, takes_prologue=lambda conv: conv.is_aligned(4)),
)
