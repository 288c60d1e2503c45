"""Deriche's recursive filter: its coefficients, and the filter in NumPy. deriche.cl has the same arithmetic."""

import math
from typing import NamedTuple

import numpy as np

from runner.frames.spec import Array


class Filter(NamedTuple):
    """The coefficients of the filter along one axis.

    With `u[i] = x[i] + pole * u[i-1]` and `v[i] = u[i] + pole * v[i-1]`, taken from either end,

    forward[i]  = forward_u * u[i]           + forward_v * pole * v[i-1]
    backward[i] = backward_u * pole * u[i+1] + backward_v * pole * v[i+1]

    and each end starts from `u, v = x * edge_u, x * edge_v`.
    """

    pole: np.float32
    forward_u: np.float32
    forward_v: np.float32
    backward_u: np.float32
    backward_v: np.float32
    edge_u: np.float32
    edge_v: np.float32


def design(sigma: float, order: int, replicate: bool) -> Filter:
    """Returns the coefficients for a derivative of `order`. `replicate` repeats the edges, which are otherwise 0."""
    # Everything follows from the pole as float32 holds it, so that its rounding does not change the gain.
    e = float(np.float32(math.exp(-1.695 / sigma)))
    alpha = -math.log(e)
    if order == 0:
        k = (1 - e) ** 2 / (1 + 2 * alpha * e - e * e)
        weights = (k, k * alpha, k, k * alpha)
    elif order == 1:
        c = (1 - e) ** 3 / (2 * (1 + e)) / e
        weights = (0, -c, 0, c)
    else:
        n = -2 * (1 - e) ** 3 / (1 + e) ** 3
        slope = -n * (1 - e * e) / (2 * e)
        weights = (n, slope, n, slope)
    edge = 1 / (1 - e) if replicate else 0
    return Filter(*map(np.float32, (e, *weights, edge, edge * edge)))


def filter_columns(x: Array, k: Filter) -> Array:
    y = np.empty_like(x)
    with np.errstate(all="ignore"):
        u, v = x[0] * k.edge_u, x[0] * k.edge_v
        for i in range(len(x)):
            u, decayed = x[i] + k.pole * u, k.pole * v
            y[i], v = k.forward_u * u + k.forward_v * decayed, u + decayed
        u, v = x[-1] * k.edge_u, x[-1] * k.edge_v
        for i in reversed(range(len(x))):
            y[i] += k.backward_u * (k.pole * u) + k.backward_v * (k.pole * v)
            u = x[i] + k.pole * u
            v = u + k.pole * v
    return y
