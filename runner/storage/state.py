"""The types with which each part of an executor describes its state for a checkpoint.

A State holds JSON values, and three more kinds. A function is called on another thread than the one that handles
frames, to sync files and return the value. NewItems are appended to those that had the same key in earlier checkpoints,
and a resumed run gets them all back as one sequence. Bytes are stored in a file of their own.

The keys of a State are stored, so some differ from the names in the code: `stamp` and `stamps` are fingerprints, `runs`
are frame ranges, `delivery` is the SinkGroup and `routes` its sinks, `fresh` is a golden's replacement, `canvas` and
`patch` are the shards' shared output and one shard's part of it, and `forecheck` is a ShardComparison.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from runner.storage.spill import SpillList

State: TypeAlias = dict[str, Any]
_Item = TypeVar("_Item")


class StaleCheckpoint(Exception):
    """A checkpoint cannot be resumed. The message is a clause that gives the reason."""


class NotSaved(Exception):
    """Raised by a function in a State, if what it was waiting for will never be in its file."""


class NewItems(NamedTuple):
    """The items that were appended to an AppendLog since the last checkpoint."""

    items: Sequence[Any]


class AppendLog(SpillList[_Item]):
    """An append-only list of which a checkpoint saves only the new items, so that its cost does not grow."""

    _saved = 0

    def new_items(self) -> NewItems:
        new_items = NewItems(self[self._saved :])
        self._saved = len(self)
        return new_items

    def resume(self, items: Iterable[_Item] = ()) -> None:
        """Appends `items`, and marks the whole list as already saved."""
        self.extend(items)
        self._saved = len(self)
