"""The `labels` key of top_k and yolo_boxes, which names a network's classes."""

import json
from pathlib import Path
from typing import Annotated, Any

from runner.errors import counted, os_problem
from runner.keys.kinds import PATH, Kind, UserPath
from runner.keys.model import key
from runner.stages.core.host import HostStage


def _names(items: list[Any]) -> tuple[str, ...]:
    if not all(isinstance(item, str) or type(item) is int for item in items):
        raise ValueError("expected each label to be text or a whole number; quote the others")
    return tuple(map(str, items))


_LABELS = Kind(
    lambda value: _names(value) if isinstance(value, list) else PATH.read(value),
    "path, or a list",
    {"type": ["string", "array"]},
)


class LabellingStage(HostStage):
    """The base of the host stages that make records with the names of classes in them."""

    makes = "record"
    drops_frames = False

    labels: Annotated[UserPath | tuple[str, ...] | None, _LABELS] = key(
        "The names of the classes, in order: a list, a text file with one name on each line, or a `.json` file. By "
        "default the classes' numbers.",
        None,
    )

    @property
    def keeps_state(self) -> bool:
        return False

    def files(self) -> list[UserPath]:
        return [self.labels] if isinstance(self.labels, UserPath) else []

    def class_names(self, classes: int) -> tuple[str, ...]:
        """Returns the name of each class. Raises JobError if the labels cannot be read, or their count is wrong."""
        if self.labels is None:
            return tuple(map(str, range(classes)))
        names = self._read(self.labels) if isinstance(self.labels, UserPath) else self.labels
        if len(names) != classes:
            holder = f"{self.labels} " if self.files() else ""
            raise self.error(
                f"{holder}has {counted(len(names), 'label')}, and the tensor has {classes} classes", "labels"
            )
        return names

    def _read(self, path: UserPath) -> tuple[str, ...]:
        try:
            text = Path(path).read_text("utf-8-sig")
            if path.extension == ".json":
                return _from_json(json.loads(text))
        except OSError as error:
            raise self.error(os_problem(error), "labels") from None
        except UnicodeDecodeError:
            raise self.error(f"{path} is not UTF-8 text; save it as UTF-8", "labels") from None
        except ValueError as error:
            raise self.error(f"{path} is not a list of labels: {error}", "labels") from None
        return tuple(filter(None, map(str.strip, text.split("\n"))))


def _from_json(stored: Any) -> tuple[str, ...]:
    """Returns the labels in a JSON list, or in a mapping by index such as `id2label` in a model's config.json."""
    stored = stored.get("id2label", stored) if isinstance(stored, dict) else stored
    if isinstance(stored, dict) and stored.keys() == set(map(str, range(len(stored)))):
        stored = [stored[str(index)] for index in range(len(stored))]
    if not isinstance(stored, list):
        raise ValueError('expected ["cat", "dog"], or {"0": "cat", "1": "dog"}')
    return _names(stored)
