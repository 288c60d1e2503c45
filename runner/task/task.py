"""Task: all that one executor process needs to know."""

import os
from dataclasses import dataclass, field
from functools import cached_property

from runner.checkpoint.store import CheckpointStore
from runner.errors import JobError
from runner.frames import containers
from runner.job.model import ExecutorConfig
from runner.shards.split import Split
from runner.shards.split_store import SplitStore
from runner.storage.lease import Lease
from runner.storage.template import Template
from runner.task.devices import DeviceAssignment


@dataclass(frozen=True)
class Options:
    fail_fast: bool = False
    update_golden: bool = False
    verify: bool = False
    dump: str | None = None
    wants_pictures: bool = False  # Whether a page will show pictures of mismatches.
    resume: bool = False
    restart: bool = False
    trace: bool = False
    is_sweep: bool = False  # Then inputs loop, and nothing of the job's is written, nor a checkpoint.
    node: str = ""  # Tells apart the scratch folders of timed runs that share storage.
    folder: str = field(default_factory=os.getcwd)  # Where the command was given.
    run: str = field(default_factory=lambda: os.urandom(8).hex())  # Tells this run's checkpoints from older ones.

    def __post_init__(self) -> None:
        if self.resume and self.restart:
            raise JobError("give --resume or --restart, not both")


@dataclass(frozen=True, eq=False)
class Task:
    job: str
    executor: ExecutorConfig
    assignment: DeviceAssignment
    options: Options
    updates_golden: bool = False
    needs: tuple[ExecutorConfig, ...] = ()  # Those that write what it reads, and must have passed.
    job_file: str | None = None
    attempt: int = 1
    moves: int = 0  # The attempts that were lost with a node, which `retries` does not count.
    lease: Lease | None = None
    split: Split | None = None
    shard: int | None = None

    @property
    def is_join(self) -> bool:
        return self.split is not None and self.shard is None

    @property
    def has_predecessor(self) -> bool:
        return self.lease is not None and self.lease.has_predecessor

    @property
    def split_store(self) -> SplitStore:
        return SplitStore(self.job_file, self._identity)

    @property
    def store(self) -> CheckpointStore:
        """Of its checkpoint."""
        return (
            CheckpointStore(self.job_file, self._identity)
            if self.shard is None
            else self.split_store.of_shard(self.shard)
        )

    @property
    def backup_store(self) -> CheckpointStore:
        """Holds the checkpoint of a finished run for as long as a later one is adding new input files to that."""
        return CheckpointStore(self.job_file, [*self._identity, "backup"])

    @property
    def _identity(self) -> list[str]:
        return [self.job, self.executor.name, *self.written_paths]

    @property
    def keeps_checkpoints(self) -> bool:
        return self.executor.is_resumable and not self.options.is_sweep

    @cached_property
    def written_paths(self) -> list[str]:
        """The real paths of its outputs and of the goldens that it updates, with their placeholders."""
        paths = [config.output.path for config in self.executor.output_configs if config.output]
        paths += [
            config.golden.path[0] for config in self.executor.output_configs if config.golden and self.updates_golden
        ]
        return [os.path.realpath(path) for path in paths if not containers.is_stream(Template(path).render())]
