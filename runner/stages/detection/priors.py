"""The `priors` key of `boxes`: the fixed boxes from which an SSD's own are offsets."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from runner import limits
from runner.errors import os_problem
from runner.frames.spec import Array
from runner.keys.kinds import PATH, Kind, UserPath, number, several, whole
from runner.keys.number_files import read_npy
from runner.rounding import ceil_div

if TYPE_CHECKING:
    from runner.stages.detection.boxes import Boxes

PriorLevels: TypeAlias = tuple[tuple[int, tuple[float, ...]], ...]  # Each grid's stride, and the sides of its squares.
_STRIDE, _SIDES = whole(1, limits.FRAME_SIDE), several(number(1e-6))


def _priors(value: Any) -> UserPath | PriorLevels:
    if isinstance(value, dict) and value:
        return tuple((_STRIDE.read(stride), _SIDES.read(sides)) for stride, sides in value.items())
    if not isinstance(value, str):
        raise ValueError("expected a .npy file, or the sizes of the squares for each stride, such as {8: [16, 32]}")
    path: UserPath = PATH.read(value)
    return path


PRIORS = Kind(_priors, "path or mapping", {"type": ["string", "object"]})


def prior_boxes(stage: "Boxes", size: tuple[int, int] | None, count: int) -> Array:
    """Returns rows of cx, cy, w and h in fractions of the image. Raises JobError unless there are `count` priors."""
    if isinstance(stage.priors, UserPath):
        return _from_file(stage, stage.priors, count)
    assert stage.priors is not None
    if size is None:
        raise stage.error("counts in pixels, and no image comes before it; give the network's 'size'", "priors")
    made = sum(ceil_div(size[0], stride) * ceil_div(size[1], stride) * len(sides) for stride, sides in stage.priors)
    if made != count:
        raise stage.error(f"makes {made} priors for {size[0]}x{size[1]}, and the tensor has {count} boxes", "priors")
    return _on_grids(stage.priors, *size)


def _from_file(stage: "Boxes", path: UserPath, count: int) -> Array:
    try:
        stored = read_npy(path)
    except OSError as error:
        raise stage.error(os_problem(error), "priors") from None
    except ValueError as error:
        raise stage.error(f"{path} {error}", "priors") from None
    if stored.shape[-2:] != (count, 4) or stored.size != count * 4 or stored.dtype.kind != "f":
        found = f"{stored.dtype} {list(stored.shape)}"
        raise stage.error(f"needs floats of the shape [{count}, 4], and {path} has {found}", "priors")
    priors = np.array(stored, float).reshape(count, 4).T
    if not ((abs(priors[:2] - 0.5) < 1).all() and (priors[2:] > 0).all()):
        raise stage.error(f"the rows of {path} are not cx, cy, w and h in fractions of the image", "priors")
    return priors


@lru_cache(16)
def _on_grids(levels: PriorLevels, width: int, height: int) -> Array:
    grids = []
    for stride, sides in levels:
        rows, columns, own = np.indices((ceil_div(height, stride), ceil_div(width, stride), len(sides))).reshape(3, -1)
        grids.append([(columns + 0.5) * stride, (rows + 0.5) * stride, *[np.take(sides, own)] * 2])
    priors: Array = np.concatenate(grids, axis=1) / np.c_[[width, height, width, height]]
    return priors
