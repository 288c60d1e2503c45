"""The keys of an executor's `accuracy`."""

import os
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from runner.frames import containers
from runner.keys.kinds import PATH, VALUE_NAME, Flag, Kind, UserPath, number, whole
from runner.keys.model import Keys, key
from runner.result import METRICS
from runner.storage.template import Template

TruthKind = Literal["labels", "boxes", "masks"]
_METRICS_OF = {"labels": ("top1", "top5"), "boxes": ("map", "map50"), "masks": ("miou",)}
_TABLES = (".csv", ".tsv", ".txt")
_FRACTION = number(0, 1)
_CLASS = whole(0)


def _truth(value: Any) -> UserPath | None:
    return None if isinstance(value, str) and value.strip().lower() == "folders" else PATH.read(value)


def _ignored(value: Any) -> int | None:
    return None if str(value).strip().lower() == "none" else _CLASS.read(value)


class AccuracyKeys(Keys):
    """The true answers to score the output against, and the lowest scores that pass."""

    truth: Annotated[UserPath | None, Kind(_truth, "folders, or a path", {"type": "string"})] = key(
        "`folders` if each file's folder is its label, a CSV file of `source,label`, a COCO `.json` file, or a path "
        "of masks with `%stem` in it."
    )
    min_top1: Annotated[float | None, _FRACTION] = key("The lowest top-1 accuracy that passes.", None)
    min_top5: Annotated[float | None, _FRACTION] = key("The lowest top-5 accuracy that passes.", None)
    min_map: Annotated[float | None, _FRACTION] = key("The lowest mAP, over IoU 0.5 to 0.95, that passes.", None)
    min_map50: Annotated[float | None, _FRACTION] = key("The lowest mAP at IoU 0.5 that passes.", None)
    min_miou: Annotated[float | None, _FRACTION] = key("The lowest mean IoU that passes.", None)
    partial: Flag = key("Allows input files without truth, and truth without input files. Neither is scored.", False)
    ignore: Annotated[int | None, Kind(_ignored, "whole number, or none", {"type": ["integer", "string"]})] = key(
        "The value in a mask of the pixels that are not scored.", 255
    )
    from_: Annotated[str | None, VALUE_NAME] = key(
        "The value to score: a name from `as`, or `NAME.OUTPUT`. By default the last stage's.", None
    )

    def check(self) -> None:
        if path := self.truth:
            if Template(path).is_numbered:
                raise self.error("has a frame's number; masks are found by %stem, one for each input file", "truth")
            if self.kind == "labels" and path.extension not in _TABLES:
                raise self.error(
                    f"expected 'folders', a .csv file, a COCO .json file or masks such as masks/%stem.png, not {path}",
                    "truth",
                )
            is_lossless = containers.IMAGES.get(path.extension, "JPEG") != "JPEG" or path.extension == ".npy"
            if self.kind == "masks" and not is_lossless:
                raise self.error("masks are .npy files or lossless images, such as .png", "truth")
        metrics = _METRICS_OF[self.kind]
        for name in self.bounds.keys() - metrics:
            raise self.error(
                f"does not apply: {self.title} has {self.kind}, which give {' and '.join(metrics)}", f"min_{name}"
            )
        if self.kind != "masks" and self.given("ignore"):
            raise self.error("applies only to masks", "ignore")

    @property
    def kind(self) -> TruthKind:
        if self.truth and Template(self.truth).by_stem:
            return "masks"
        return "boxes" if self.truth and self.truth.extension == ".json" else "labels"

    @property
    def title(self) -> str:
        """What messages call the truth."""
        return str(self.truth or "'truth: folders'")

    @property
    def bounds(self) -> dict[str, float]:
        """The lowest value that passes, for each metric that has one."""
        return {name: bound for name in METRICS if (bound := getattr(self, f"min_{name}")) is not None}

    def files(self) -> Iterator[str]:
        """Yields the path of each file that holds the truth."""
        if self.truth:
            yield from Template(self.truth).existing() if self.kind == "masks" else [os.fspath(self.truth)]
