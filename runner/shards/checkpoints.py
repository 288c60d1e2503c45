"""How the checkpoints of a shard and of a join differ from those of an ordinary run."""

from collections.abc import Callable, Container

from runner.checkpoint.checkpoints import Checkpoints
from runner.shards.tasks import ShardTask


class _SplitCheckpoints(Checkpoints):
    """The split has fixed the list of input files, so new files are not looked for, and there is no backup."""

    def _find_new_inputs(self, known: Container[str]) -> None:
        return None

    def _load_backup(self) -> None:
        self.new_inputs = None


class ShardCheckpoints(_SplitCheckpoints):
    def __init__(self, task: ShardTask, notify: Callable[[str], None]) -> None:
        super().__init__(task, notify)
        self._job += task.split.id  # In another split, the same shard has other frames.

    def _discard_backup(self) -> None:
        """Leaves the backup alone, since it belongs to the whole executor."""


class JoinCheckpoints(_SplitCheckpoints):
    @property
    def is_durable(self) -> bool:
        """However short a join is, its verdict must be synced, since the shards' work is removed after it."""
        return True
