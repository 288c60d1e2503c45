"""A folder of JPEGs, and the pipeline that labels them."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.architectures import SIDE
from benchmarks.work import PHOTO

PHOTOS = 2048
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def write_photos(folder: Path, size: tuple[int, int] = (500, 375), count: int = PHOTOS) -> Path:
    (photos := folder / "photos" / "all").mkdir(parents=True)
    photo, rng = np.asarray(Image.open(PHOTO).resize(size, Image.Resampling.BICUBIC)), np.random.default_rng(0)
    grainy = (photo + rng.normal(0, 12, photo.shape)).clip(0, 255).astype(np.uint8)
    for number in range(count):
        Image.fromarray(np.roll(grainy, number, axis=1)).save(photos / f"{number:04}.jpg", quality=95)
    return photos


def classifier(network: dict[str, Any]) -> list[Any]:
    resize = {"resize": {"size": "256x256", "fit": "cover", "antialias": True}}
    return [resize, {"crop": {"size": f"{SIDE}x{SIDE}"}}, {"to_tensor": {"mean": MEAN, "std": STD}}, network, "top_k"]
