"""How each part of an executor describes itself for a checkpoint.

A State is made of JSON values, and of two more kinds. A function is called off the frame path, to sync files and
give the value. News is added to all that stood in its place in earlier checkpoints, and comes back as one sequence.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from runner.storage.spill import SpillList

State: TypeAlias = dict[str, Any]
_Item = TypeVar("_Item")


class StaleCheckpoint(Exception):
    """Why a checkpoint cannot be resumed, as a clause."""


class NewItems(NamedTuple):
    items: Sequence[Any]


class AppendLog(SpillList[_Item]):
    """A list that only grows, so that a checkpoint costs the same however long it gets."""

    _saved = 0

    def new_items(self) -> NewItems:
        new_items = NewItems(self[self._saved :])
        self._saved = len(self)
        return new_items

    def resume(self, items: Iterable[_Item] = ()) -> None:
        """Adds `items`, and takes all that it then has to be in the checkpoint already."""
        self.extend(items)
        self._saved = len(self)
