"""Draws data/scene.png, in which the example jobs find shapes. Run it as `python -m scripts.make_scene`."""

import numpy as np
from PIL import Image

from scripts.train_shapes import DATA, drawn

# Each shape's left and top edge, its side and its colour.
PLACES = [
    ("circle", 20, 24, 110, (255, 200, 120)),
    ("star", 170, 110, 140, (255, 245, 150)),
    ("triangle", 300, 20, 100, (170, 255, 190)),
    ("square", 370, 150, 90, (190, 220, 255)),
    ("star", 50, 170, 80, (255, 200, 230)),
]


def main() -> None:
    rng, (rows, columns) = np.random.default_rng(1), np.mgrid[:270, :480]
    scene = np.dstack([20 + rows // 10, 30 + columns // 24, 70 - rows // 10]).astype(np.uint8)
    for shape, left, top, side, colour in PLACES:
        scene[top : top + side, left : left + side][np.asarray(drawn(shape, side, rng)) > 128] = colour
    Image.fromarray(scene).save(DATA / "scene.png", optimize=True)


if __name__ == "__main__":
    main()
