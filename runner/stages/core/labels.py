"""The `labels` key of top_k, yolo_boxes and boxes, which names a network's classes."""

from collections.abc import Callable, Mapping
from typing import Annotated

from pydantic import PrivateAttr

from runner import limits
from runner.errors import counted, in_units, os_problem
from runner.keys.kinds import PATH, Kind, UserPath
from runner.keys.model import key
from runner.stages.core.base import Stage
from runner.stages.core.host import HostStage
from runner.stages.core.label_formats import in_file, in_metadata, listed_names
from runner.stages.core.wiring import Wiring

_LABELS = Kind(
    lambda value: listed_names(value) if isinstance(value, list) else PATH.read(value),
    "path, or a list",
    {"type": ["string", "array"]},
)


class LabellingStage(HostStage):
    """The base of the host stages that make records with the names of classes in them."""

    makes = "record"
    drops_frames = False

    labels: Annotated[UserPath | tuple[str, ...] | None, _LABELS] = key(
        "The names of the classes, in order: a list, or a text, `.json` or `.yaml` file. By default those in the "
        "model's metadata, or else the classes' numbers.",
        None,
    )

    _network: Stage | None = PrivateAttr(None)

    @property
    def keeps_state(self) -> bool:
        return False

    def files(self) -> list[UserPath]:
        return [self.labels] if isinstance(self.labels, UserPath) else []

    def add_to(self, wiring: Wiring, last: int) -> int:
        self.find_network(wiring, given := wiring.input_of(self, last))
        return wiring.add(self, given)

    def find_network(self, wiring: Wiring, given: int) -> None:
        """Remembers the network that made the stage's input, for its metadata."""
        network = wiring.network_before(given)
        self._network = None if network is None else wiring.maker(network)

    def model_metadata(self) -> Mapping[str, str]:
        return self._network.model_metadata() if self._network else {}

    def known_names(self) -> tuple[str, ...] | None:
        """Returns the names in `labels`, or else any in the model. Raises JobError if a file cannot be read."""
        if self.labels is None:
            return in_metadata(self.model_metadata())
        if not (names := self._read(self.labels) if isinstance(self.labels, UserPath) else self.labels):
            raise self.error("has no labels", "labels")
        return names

    def class_names(self, classes: int, advice_for: Callable[[int], str | None] = lambda _: None) -> tuple[str, ...]:
        """Returns the name of each class. Raises JobError if the labels cannot be read, or their count is wrong.

        `advice_for` says which keys would suit so many labels. Unless some would, a model's own labels of another
        count are passed over, since the tensor may be an inner one that has nothing to do with them.
        """
        if (names := self.known_names()) is not None and len(names) == classes:
            return names
        advice = advice_for(len(names)) if names else None
        if names is None or (self.labels is None and not advice):
            return tuple(map(str, range(classes)))
        problem = f"has {counted(len(names), 'label')}, and the tensor has {classes} class{'es' * (classes != 1)}"
        if self.labels is None:
            problem = f"the model {problem}"
        elif isinstance(self.labels, UserPath):
            problem = f"{self.labels} {problem}"
        raise self.error(f"{problem}; {advice}" if advice else problem, "labels" if self.labels is not None else None)

    def _read(self, path: UserPath) -> tuple[str, ...]:
        try:
            with open(path, "rb") as file:
                content = file.read(limits.LABEL_BYTES + 1)
            if len(content) > limits.LABEL_BYTES:
                raise ValueError(f"it is larger than the limit of {in_units(limits.LABEL_BYTES)}")
            return in_file(content, path.extension)
        except OSError as error:
            raise self.error(os_problem(error), "labels") from None
        except UnicodeDecodeError:
            raise self.error(f"{path} is not UTF-8 text; save it as UTF-8", "labels") from None
        except ValueError as error:
            raise self.error(f"{path} is not a list of labels: {error}", "labels") from None
