"""An executor's checkpoint on disk: a record that is replaced, a journal of its lists, and a file for any bytes."""

import itertools
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
import xxhash

from runner.errors import shown
from runner.storage.lease import through_lease
from runner.storage.output_file import sync_folder
from runner.storage.spill import SpillList
from runner.storage.state import NewItems, StaleCheckpoint, State

VERSION = 1
FOLDER = ".runner"
_IN_JOURNAL = "in the journal"
_IN_A_FILE = "in the file"
_ITEMS_A_LINE = 256


class CheckpointStore:
    """Saves and loads one checkpoint. `identity` tells it from the others of the same job file."""

    _written: int  # Bytes of the journal.
    _unwritten: list[tuple[str, NewItems]]  # Each with its path in the State.

    def __init__(self, job_file: str | None, identity: Sequence[str]) -> None:
        """Its files go beside the job file, where any machine finds them, or if that fails in the user's folder."""
        beside = Path(job_file).with_name(FOLDER) if job_file and os.path.isfile(job_file) else None
        if beside and os.access(beside if beside.exists() else beside.parent, os.W_OK):
            folder, name = beside, os.path.basename(job_file or "")
        else:
            folder, name = platformdirs.user_state_path("runner"), job_file or ""
        key = xxhash.xxh3_64_hexdigest(json.dumps([name, *identity]).encode())
        self.path, self._journal = folder / f"{key}.json", folder / f"{key}.journal"
        self._files = folder / f"{key}.state"  # A folder, in which each file is named by the hash of its bytes.
        self._unwritten_files: dict[str, bytes] = {}
        self._begin_journal()

    def summary(self) -> State:
        """Returns the `seconds` of work, the `phase` and the `run` of whatever checkpoint there is, unchecked."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            record = json.loads(self.path.read_bytes())
            return {"seconds": float(record["seconds"]), "phase": record["phase"], "run": record["run"]}
        return {}

    def load(self) -> State | None:
        """Returns the checkpoint, if there is one. Raises StaleCheckpoint if it is damaged or of another format."""
        if not self.path.exists():
            return None
        try:
            record = json.loads(self.path.read_bytes())
            if record["version"] != VERSION:
                raise StaleCheckpoint(
                    f"its checkpoint is of version {record['version']}, and this runner reads {VERSION}"
                )
            checksum, lists = record.pop("checksum"), self._read_journal(record["journal_bytes"])
            if checksum != self._checksum(record):
                raise ValueError
            return self._restored(record, lists)
        except (OSError, ValueError, LookupError, TypeError):
            raise StaleCheckpoint(f"its checkpoint, {shown(self.path)}, is damaged") from None

    def discard(self) -> None:
        self._begin_journal()
        for path in (self.path, self._journal):
            with suppress(OSError):
                os.remove(through_lease(path))
        shutil.rmtree(through_lease(self._files), ignore_errors=True)

    def copy_to(self, other: "CheckpointStore") -> None:
        """Replaces the other's checkpoint with this one. A kill meanwhile leaves it missing or seen to be damaged."""
        other.discard()
        for ours, theirs in ((self._journal, other._journal), (self.path, other.path)):
            shutil.copyfile(ours, through_lease(theirs))

    def as_json(self, value: Any, place: str = "") -> Any:
        """Returns a State as plain JSON values, and queues its NewItems. This waits for its files to be synced."""
        value = value() if callable(value) else value
        if isinstance(value, NewItems):
            if value.items:
                self._unwritten.append((place, value))
            return {_IN_JOURNAL: place}
        if isinstance(value, bytes):
            self._unwritten_files[name := xxhash.xxh3_128_hexdigest(value)] = value
            return {_IN_A_FILE: name}
        if isinstance(value, dict):
            return {name: self.as_json(each, f"{place}/{name}") for name, each in value.items()}
        return value

    def make_folder(self) -> None:
        if not self.path.parent.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.with_name(".gitignore").write_text("*\n")

    def save(self, values: State, is_durable: bool) -> None:
        """Replaces the checkpoint with what `as_json` returned. Unless it `is_durable`, a power cut may damage it."""
        self.make_folder()
        files, self._unwritten_files = self._unwritten_files, {}
        if files:
            self._write_files(files, is_durable)
        if self._unwritten:
            self._extend_journal(is_durable)
        record = {"version": VERSION, **values, "journal_bytes": self._written}
        record["checksum"] = self._checksum(record)
        _write_at(newer := self.path.with_suffix(".new"), 0, [json.dumps(record).encode()], is_durable)
        os.replace(through_lease(newer), self.path)
        if is_durable:
            sync_folder(str(self.path.parent))
        self._remove_files_but(files)

    def _restored(self, value: Any, lists: Mapping[str, Sequence[Any]]) -> Any:
        """Undoes `as_json`. Raises OSError or ValueError if a file of bytes is missing or damaged."""
        if not isinstance(value, dict):
            return value
        if _IN_JOURNAL in value:
            return lists[value[_IN_JOURNAL]]
        if name := value.get(_IN_A_FILE):
            if xxhash.xxh3_128_hexdigest(content := (self._files / name).read_bytes()) != name:
                raise ValueError
            return content
        return {name: self._restored(each, lists) for name, each in value.items()}

    def _write_files(self, files: Mapping[str, bytes], is_durable: bool) -> None:
        """Writes each file under a partial name first, since the last checkpoint may use a file of the same name."""
        os.makedirs(through_lease(self._files), exist_ok=True)
        for name, content in files.items():
            _write_at(partial := self._files / f"{name}.partial", 0, [content], is_durable)
            os.replace(through_lease(partial), through_lease(self._files / name))
        if is_durable:
            sync_folder(str(self._files))

    def _remove_files_but(self, kept: Mapping[str, bytes]) -> None:
        with suppress(OSError):
            for name in set(os.listdir(self._files)) - kept.keys():
                os.remove(through_lease(self._files / name))
            if not kept:
                os.rmdir(through_lease(self._files))

    def _begin_journal(self) -> None:
        self._digest, self._written, self._unwritten = xxhash.xxh3_128(), 0, []

    def _read_journal(self, length: int) -> Mapping[str, Sequence[Any]]:
        self._begin_journal()
        lists = defaultdict[str, SpillList[Any]](SpillList)
        with self._journal.open("rb") as journal:
            while self._written < length:
                place, items = json.loads(line := journal.readline())
                lists[place].extend(items)
                self._digest.update(line)
                self._written += len(line)
        return lists

    def _extend_journal(self, is_durable: bool) -> None:
        """Appends the queued items to the journal. If that fails, the next checkpoint writes them again."""
        digest = self._digest.copy()

        def lines() -> Iterator[bytes]:
            for place, new_items in self._unwritten:
                items = iter(new_items.items)
                while some := list(itertools.islice(items, _ITEMS_A_LINE)):
                    digest.update(line := f"{json.dumps([place, some])}\n".encode())
                    yield line

        self._written = _write_at(self._journal, self._written, lines(), is_durable)
        self._digest, self._unwritten = digest, []

    def _checksum(self, record: State) -> str:
        return xxhash.xxh3_128_hexdigest(self._digest.digest() + json.dumps(record).encode())


def _write_at(path: Path, offset: int, content: Iterable[bytes], is_durable: bool) -> int:
    """Replaces all that follows `offset` in a file, and returns the file's new length."""
    with open(through_lease(path), "ab") as file:
        file.truncate(offset)
        file.writelines(content)
        file.flush()
        if is_durable:
            os.fsync(file.fileno())
        return os.fstat(file.fileno()).st_size
