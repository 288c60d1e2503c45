"""Lists the candidates that survive non-maximum suppression, in a row that a device adds to a table of best classes.

The row has their number, then their positions with the best first, and then zeros. It begins with LEFT_TO_HOST if too
many candidates pass the threshold, if one of them has a number that needs a note or an error, or if the device has no
double precision. The host then suppresses the boxes itself, with the same result.
"""

import numpy as np

from runner.frames.spec import Array
from runner.stages.detection.head import Head
from runner.stages.detection.score_columns import BOX, CLASS, SCORE, is_out_of_range
from runner.stages.detection.suppression import unsuppressed

LEFT_TO_HOST = -1
MOST_PASSING = 1024  # The kernel holds them in local memory.


def room_for(candidates: int) -> int:
    """Returns how many of a frame's candidates may pass the threshold for the device to suppress them."""
    return min(MOST_PASSING, candidates - 1)


def with_survivors(head: Head, table: Array, most_overlap: float) -> Array:
    """Returns the table with its row of survivors, computed in NumPy."""
    row, passing = np.zeros(table.shape[1], table.dtype), np.flatnonzero(table[CLASS] >= 0)
    columns, row[0] = table[:, passing].astype(float), LEFT_TO_HOST
    with np.errstate(all="ignore"):
        boxes = head.boxes(columns[BOX : BOX + 4], passing)
    is_finite = np.isfinite(columns).all() and (abs(boxes) <= np.finfo(np.float32).max).all()
    if is_finite and not is_out_of_range(columns[SCORE]).any() and len(passing) <= room_for(len(row)):
        kept = unsuppressed(boxes, columns[CLASS], columns[SCORE], most_overlap)
        row[: len(kept) + 1] = len(kept), *passing[kept[np.argsort(-columns[SCORE, kept], kind="stable")]]
    return np.vstack([table, row])


def listed_survivors(rows: Array) -> tuple[Array, Array] | None:
    """Returns each survivor's frame and position, from a row for each frame, or None if one is left to the host."""
    if (counts := rows[:, 0].astype(np.intp)).min() == LEFT_TO_HOST:
        return None
    frames, ranks = (np.arange(counts.max()) < counts[:, None]).nonzero()
    return frames, rows[frames, ranks + 1].astype(np.intp)
