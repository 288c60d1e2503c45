"""Makes docs/result.jpg, the README's picture: the example photos, with the boxes that YOLOX-Nano finds in them.

Run it as `python -m scripts.make_picture MODEL LABELS`.
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

import runner

ROOT = Path(__file__).parent.parent
HEIGHT, GAP = 216, 6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scripts.make_picture", description=__doc__)
    parser.add_argument("model", help="yolox_nano.onnx")
    parser.add_argument("labels", help="a text file with COCO's 80 names")
    args = parser.parse_args()
    stages = [
        {"resize": {"short_side": HEIGHT, "method": "bicubic", "as": "photo"}},
        {"resize": {"size": "416x416", "fit": "letterbox", "fill": 114}},
        {"to_tensor": {"channels": "bgr"}},
        {"network": {"model": args.model}},
        {"yolo_boxes": {"layout": "yolox", "labels": args.labels, "confidence": 0.3, "as": "found"}},
        {"draw": {"from": "photo", "boxes": "found", "thickness": 2}},
    ]
    photos = [np.asarray(Image.open(path)) for path in sorted((ROOT / "data" / "photos").iterdir())]
    with runner.Pipeline(stages, format="rgb24") as pipeline:
        spaced = [np.pad(each, ((0, 0), (0, GAP), (0, 0)), constant_values=255) for each in pipeline.map(photos)]
    Image.fromarray(np.hstack(spaced)[:, :-GAP]).save(ROOT / "docs" / "result.jpg", quality=90, subsampling=0)


if __name__ == "__main__":
    main()
