"""A Split on disk, with the files that it was made for. Shards read it, and so does a run that resumes them."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace

from runner.frames.sources.listing import InputFile, Listing
from runner.frames.spec import spec_as_json, spec_from_json
from runner.shards.split import Layout, ShardRange, Split
from runner.storage.checkpoint_store import CheckpointStore
from runner.storage.state import AppendLog, StaleCheckpoint, State
from runner.task.other_work import OtherWork
from runner.task.task import Task
from runner.version import __version__


class SplitStore(OtherWork):
    """Stores a task's Split and finds its shards' checkpoints. To an ordinary run, those are only OtherWork."""

    how_to_resume = "--resume, with --cluster and its 'shards',"

    def __init__(self, task: Task) -> None:
        self._job_file, self._identity = task.job_file, task.identity
        self._store = CheckpointStore(task.job_file, [*task.identity, "split"])
        self.spare_folder = str(self._store.path.with_suffix(".shards"))

    def of_shard(self, shard: int) -> CheckpointStore:
        return CheckpointStore(self._job_file, [*self._identity, f"shard {shard}"])

    def save(self, split: Split, job: str, listing: Listing, fingerprints: Iterable[tuple[str, str]]) -> None:
        lists = {
            "files": listing.files.new_items(),
            "ignored": listing.ignored.new_items(),
            "stamps": AppendLog(fingerprints).new_items(),
        }
        layout = split.layout and [split.layout.kind, spec_as_json(split.layout.spec)]
        fields = asdict(replace(split, layout=None)) | {"layout": layout}
        record = {"runner": __version__, "job": job, "split": fields, **lists}
        self._store.save(self._store.as_json(record), is_durable=True)

    def load(self) -> State | None:
        """Returns the stored record, with a Split under "split". Raises StaleCheckpoint."""
        if saved := self._store.load():
            ranges = tuple(ShardRange(*each) for each in saved["split"]["ranges"])
            kind, stored = saved["split"].get("layout") or ("", None)
            layout = Layout(kind, spec) if (spec := spec_from_json(stored)) else None
            saved["split"] = Split(**saved["split"] | {"ranges": ranges, "layout": layout})
        return saved

    def seconds(self) -> float:
        split = self._split()
        return sum(self.of_shard(at).summary().get("seconds", 0) for at in range(len(split.ranges) if split else 0))

    def output_bytes(self) -> int:
        with suppress(OSError):
            return os.stat(split.shared_output).st_blocks * 512 if (split := self._split()) else 0
        return 0

    def discard(self) -> None:
        if split := self._split():
            for at in range(len(split.ranges)):
                self.of_shard(at).discard()
            shutil.rmtree(split.folder, ignore_errors=True)
            self._store.discard()

    def _split(self) -> Split | None:
        with suppress(StaleCheckpoint):
            return (self.load() or {}).get("split")
        return None


def listing_in(saved: State, files: slice = slice(None)) -> Listing:
    return Listing(AppendLog(InputFile(*each) for each in saved["files"][files]), AppendLog(saved["ignored"]))
