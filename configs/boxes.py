"""The Python stages of jobs/boxes.yaml."""

import numpy as np


def bright_objects(gray):
    """Returns a box for each group of touching bright pixels. It stands in for a detector and `yolo_boxes`."""
    height, width = gray.shape
    unseen, boxes = set(map(tuple, np.argwhere(gray > 128).tolist())), []
    while unseen:
        group = [min(unseen)]
        unseen.remove(group[0])
        for y, x in group:
            touching = unseen & {(y + down, x + across) for down in (-1, 0, 1) for across in (-1, 0, 1)}
            unseen -= touching
            group += touching
        (top, left), (bottom, right) = np.min(group, axis=0), np.max(group, axis=0) + 1
        centre = {"cx": (left + right) / 2 / width, "cy": (top + bottom) / 2 / height}
        boxes.append(centre | {"w": (right - left) / width, "h": (bottom - top) / height})
    return {"boxes": boxes}


def best_class(record):
    """Gives a box the `index`, `label` and `score` of its best class, which `draw` shows."""
    return record["top"][0]
