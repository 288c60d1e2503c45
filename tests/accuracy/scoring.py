"""Jobs whose output is whatever a test dictates for each input file."""

import json

import numpy as np
from PIL import Image

from tests.checkpoint.test_breaks import attempt

STAGE = """
    import json, os
    import numpy as np

    def record(frame, info):
        with open(os.path.join(os.path.dirname(__file__), "said.json")) as file:
            return json.load(file)[info.source]

    def same(frame):
        return frame
"""
DICTATED = [{"python": {"file": "stage.py", "function": "record", "with": "info"}}]


def save_picture(project, name, pixels=None, size=(16, 12)):
    pixels = np.zeros(size[::-1], np.uint8) if pixels is None else pixels
    Image.fromarray(pixels).save(project.write(name, b""))


def dictate(project, records, sizes=None):
    """Writes a picture in `in` for each source, and a stage that returns its record."""
    for source in records:
        save_picture(project, f"in/{source}", size=(sizes or {}).get(source, (16, 12)))
    project.write("stage.py", STAGE)
    project.write("said.json", json.dumps(records))


def top(*labels):
    return {"top": [{"label": label, "score": 0.9 / rank} for rank, label in enumerate(labels, 1)]}


def executor(accuracy, **keys):
    return {"input": "in/**/*.png", "pipeline": DICTATED, "accuracy": accuracy, **keys}


def scored(project, accuracy, wants_pictures=False, **keys):
    """Runs the executor in this process, and returns its result."""
    project.job(executor(accuracy, **keys))
    return attempt(restart=True, wants_pictures=wants_pictures)


def random_detections(project, seed, images=12):
    """Writes truth.json and dictates boxes near its own, with ties, crowds, duplicates and empty images.

    Returns the boxes in the form that pycocotools takes.
    """
    rng, names = np.random.default_rng(seed), {1: "person", 7: "traffic light", 90: "dog", 91: "never there"}
    truth = {"images": [], "annotations": [], "categories": [{"id": at, "name": name} for at, name in names.items()]}
    records, sizes, found = {}, {}, []
    for image in rng.permutation(images * 3)[:images].tolist():
        source, (width, height) = f"{len(records):03}.png", rng.choice([32, 64, 128], 2).tolist()
        truth["images"].append({"id": image, "file_name": source, "width": width, "height": height})
        true = [[*rng.integers(0, 12, 2).tolist(), *rng.integers(1, 20, 2).tolist()] for _ in range(rng.integers(7))]
        boxes = []
        for bbox in true:
            category, is_crowd = int(rng.choice([1, 1, 7, 90])), int(rng.random() < 0.15)
            entry = {"image_id": image, "category_id": category, "bbox": bbox, "iscrowd": is_crowd}
            truth["annotations"].append({"id": len(truth["annotations"]) + 1, "area": bbox[2] * bbox[3], **entry})
            boxes += [(category, bbox + rng.integers(0, 4, 4) / 2) for _ in range(rng.integers(3))]
        strays = 130 if len(records) == 3 else rng.integers(4)
        boxes += [(int(rng.choice([1] * 20 + [7, 91])), rng.integers(1, 20, 4)) for _ in range(strays)]
        records[source], sizes[source] = {"boxes": []}, (width, height)
        for category, bbox in boxes:
            (x, y, w, h), score = bbox.tolist(), int(rng.integers(1, 10)) / 10
            found.append({"image_id": image, "category_id": category, "bbox": [x, y, w, h], "score": score})
            place = {"cx": (x + w / 2) / width, "cy": (y + h / 2) / height, "w": w / width, "h": h / height}
            records[source]["boxes"].append({"label": names[category], "score": score, **place})
    dictate(project, records, sizes)
    project.write("truth.json", json.dumps(truth))
    return found


def by_pycocotools(truth_file, found):
    """Returns mAP, mAP at 0.5, and each class's average precision."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    truth = COCO(truth_file)
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    means = evaluation.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
    classes = {truth.cats[at]["name"]: mean for at, mean in zip(evaluation.params.catIds, means, strict=True)}
    return *evaluation.stats[:2], {name: mean for name, mean in classes.items() if mean >= 0}


def random_masks(project, seed, count=6):
    """Writes class maps to `in` and their truth to `masks`, and returns all the pixels of the truth and the output."""
    rng, pairs = np.random.default_rng(seed), []
    for at in range(count):
        true = rng.choice(np.uint8([0, 1, 2, 5, 255]), rng.integers(5, 40, 2))
        made = np.where((rng.random(true.shape) < 0.7) & (true != 255), true, rng.integers(0, 4, true.shape, np.uint8))
        save_picture(project, f"in/{at}.png", made)
        save_picture(project, f"masks/{at}.png", true)
        pairs.append(np.stack([true.ravel(), made.ravel()]))
    return np.concatenate(pairs, axis=1)


AS_CLASS_MAP = {"input": {"path": "in/*.png", "format": "gray"}, "pipeline": []}
