"""Everything that one executor process needs to know."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from runner.errors import JobError
from runner.job.model import ExecutorConfig
from runner.job.output_config import OutputConfig, names_stream
from runner.keys.kinds import UserPath
from runner.storage.checkpoint_store import CheckpointStore
from runner.storage.lease import Lease
from runner.task.devices import DeviceAssignment
from runner.task.other_work import OtherWork


@dataclass(frozen=True)
class Options:
    """The flags of a command, which apply to all its executors."""

    fail_fast: bool = False
    update_golden: bool = False
    verify: bool = False
    dump: str | None = None
    wants_pictures: bool = False  # Whether an HTML report will show pictures of mismatches.
    resume: bool = False
    restart: bool = False
    trace: bool = False
    is_sweep: bool = False  # In a sweep inputs loop, and neither outputs nor checkpoints are written.
    node: str = ""  # Tells apart the scratch folders of timed runs that share storage.
    folder: str = field(default_factory=os.getcwd)  # The command's working folder.
    run: str = field(default_factory=lambda: os.urandom(8).hex())  # Tells this run's checkpoints from older ones.

    def __post_init__(self) -> None:
        if self.resume and self.restart:
            raise JobError("give --resume or --restart, not both")


@dataclass(frozen=True, eq=False)
class Task:
    """An executor's configuration, with its devices and the command's flags. The supervisor sends it to the child."""

    entry_point: ClassVar[str] = "runner.executor.main:run_executor"

    job: str
    executor: ExecutorConfig
    assignment: DeviceAssignment
    options: Options
    updates_golden: bool = False  # Whether it updates any of its goldens.
    needs: tuple[ExecutorConfig, ...] = ()  # The executors that write what it reads, which must have passed.
    job_file: str | None = None
    attempt: int = 1
    lost_attempts: int = 0  # The attempts that were lost with a cluster's node, which `retries` does not count.
    lease: Lease | None = None
    find_other_work: Callable[["Task"], OtherWork] | None = None  # Finds the work of an earlier run's shards.
    fixed_goldens: frozenset[tuple[UserPath, ...]] = frozenset()  # The `path` of each golden that it may not update.
    golden_updater: str = ""  # Another job's or case's executor that updates a golden of this one, as `job/executor`.

    def updates(self, config: OutputConfig) -> bool:
        """Whether it updates that golden."""
        return self.updates_golden and config.golden is not None and config.golden.path not in self.fixed_goldens

    @property
    def has_predecessor(self) -> bool:
        """Whether an earlier attempt may still be running on a lost node, with this task's files open."""
        return self.lease is not None and self.lease.has_predecessor

    @property
    def identity(self) -> list[str]:
        """The names by which its checkpoints are told from those of the job file's other executors."""
        return [self.job, self.executor.name, *self.written_paths]

    @property
    def store(self) -> CheckpointStore:
        return CheckpointStore(self.job_file, self.identity)

    @property
    def backup_store(self) -> CheckpointStore:
        """Holds the checkpoint of a finished run for as long as a later one is adding new input files to that."""
        return CheckpointStore(self.job_file, [*self.identity, "backup"])

    @property
    def other_work(self) -> OtherWork:
        return self.find_other_work(self) if self.find_other_work else OtherWork()

    @property
    def keeps_checkpoints(self) -> bool:
        return self.executor.is_resumable and not self.options.is_sweep

    @cached_property
    def written_paths(self) -> list[str]:
        """The real paths of its outputs and of the goldens that it updates, with their placeholders."""
        configs = self.executor.output_configs
        paths = [config.output.path for config in configs if config.output]
        paths += [config.golden.path[0] for config in configs if config.golden and self.updates(config)]
        return [os.path.realpath(path) for path in paths if not names_stream(path)]
