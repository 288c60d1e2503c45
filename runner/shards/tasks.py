"""The tasks into which a cluster divides an executor that has `shards`."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

from runner.errors import RunnerError
from runner.shards.split import Split
from runner.shards.split_store import SplitStore
from runner.storage.checkpoint_store import CheckpointStore
from runner.storage.state import StaleCheckpoint, State
from runner.task.task import Task


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitTask(Task):
    """One part of an executor's work: a shard, or the join."""

    split: Split

    @classmethod
    def of(cls, whole: Task, **changes: Any) -> Self:
        """Returns a part of the task `whole`. It has no other work to guard, since it continues that work."""
        inherited = {each.name: getattr(whole, each.name) for each in fields(Task)}
        inherited["find_other_work"] = None
        return cls(**inherited | changes)

    @property
    def label(self) -> str:
        return "the join"

    def stored_split(self) -> State:
        """Returns the SplitStore's record, which lists the input files. Raises RunnerError if it has changed."""
        try:
            saved = SplitStore(self).load()
        except StaleCheckpoint as reason:
            raise RunnerError(f"the shards cannot run, as {reason}") from None
        if saved is None or saved["split"] != self.split:
            raise RunnerError("the list of shards is gone, or another run has replaced it")
        return saved


@dataclass(frozen=True, eq=False, kw_only=True)
class ShardTask(SplitTask):
    """Runs the pipeline on one range of the input, and leaves a spool."""

    entry_point: ClassVar[str] = "runner.executor.shard_attempts:run_shard"

    shard: int

    @property
    def label(self) -> str:
        return f"shard {self.shard + 1} of {len(self.split.ranges)}"

    @property
    def store(self) -> CheckpointStore:
        return SplitStore(self).of_shard(self.shard)


@dataclass(frozen=True, eq=False, kw_only=True)
class JoinTask(SplitTask):
    """Reads the spools in order, and writes the outputs and checks the goldens as one run would have."""

    entry_point: ClassVar[str] = "runner.executor.shard_attempts:run_join"
