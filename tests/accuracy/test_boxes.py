import json

import numpy as np
import pytest

from runner.errors import InputError
from tests.accuracy.scoring import by_pycocotools, dictate, random_detections, scored

BOX = {"label": "cat", "score": 0.9, "cx": 0.25, "cy": 0.5, "w": 0.5, "h": 1.0}


def coco(**changes):
    return {
        "images": [{"id": 1, "file_name": "a.png", "width": 16, "height": 12}],
        "annotations": [{"image_id": 1, "category_id": 3, "bbox": [0, 0, 8, 12]}],
        "categories": [{"id": 3, "name": "cat"}],
    } | changes


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 100))])
def test_map_equals_pycocotools(project, seed):
    expected, expected50, classes = by_pycocotools("truth.json", random_detections(project, seed))
    accuracy = scored(project, "truth.json")["accuracy"]
    assert 0 < expected < expected50 < 1
    assert (accuracy["map"], accuracy["map50"]) == pytest.approx((expected, expected50), abs=1e-12)
    assert {each["label"]: each["score"] for each in accuracy["classes"]} == pytest.approx(classes, abs=1e-12)
    assert np.all(np.diff([each["score"] for each in accuracy["classes"]]) >= 0)


def test_a_scaled_copy_is_scored_and_a_wrong_file_names_its_boxes(project):
    dictate(project, {"a.png": {"boxes": [BOX, BOX | {"cx": 0.75, "score": 0.6}]}}, {"a.png": (32, 24)})
    missed = {"image_id": 1, "category_id": 4, "bbox": [1, 1, 2, 2]}
    truth = coco(categories=[{"id": 3, "name": "cat"}, {"id": 4, "name": "dog"}])
    project.write("truth.json", json.dumps(truth | {"annotations": [*truth["annotations"], missed]}))
    result = scored(project, {"truth": "truth.json", "min_map": 0.6, "min_map50": 0.5}, wants_pictures=True)
    assert (result["status"], result["message"]) == ("fail", "accuracy: map is 0.5000, and min_map is 0.6")
    (wrong,) = result["accuracy"]["wrong_files"]
    assert wrong["reason"] == "missed: dog; extra: cat" and wrong["picture"].startswith("data:image/jpeg")


@pytest.mark.parametrize(
    ("truth", "problem"),
    [
        ([{"image_id": 1}], "is not a COCO file"),
        (coco(annotations=[]), "has no boxes"),
        (coco(annotations=[{"image_id": 1, "category_id": 9, "bbox": [0, 0, 1, 1]}]), "no such category"),
        (coco(annotations=[{"image_id": 1, "category_id": 3, "bbox": [0, 0, 1]}]), r"'bbox' in annotations\[0\]"),
        (coco(images=coco()["images"] * 2), "the id 1 a second time"),
        (coco(images=[{"id": 1, "file_name": "a.png", "width": 12, "height": 16}]), "turned upright"),
        (coco(images=[{"id": 1, "file_name": "b.png"}]), r"nothing for 1 input file \(a.png\)"),
    ],
)
def test_a_wrong_coco_file_is_refused(project, truth, problem):
    dictate(project, {"a.png": {"boxes": [BOX]}})
    project.write("truth.json", json.dumps(truth))
    with pytest.raises(InputError, match=problem):
        scored(project, "truth.json")
