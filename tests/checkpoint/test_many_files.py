import gc
import json
import os
import shutil
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from runner.storage import checkpoint_store as store
from runner.storage import spill
from runner.storage.state import NewItems
from tests.checkpoint.test_breaks import attempt

LONG = "/".join(["n" * 200] * 8)  # So that any list of names shows.


def peak_of_broken_runs(folder, count):
    os.makedirs(folder / "in" / LONG)
    os.chdir(folder)
    for number in range(count):
        Path(f"in/{LONG}/{number}.raw").write_bytes(number.to_bytes(4))
    keys = {"input": {"path": "in/**/*.raw", "format": "gray", "size": "2x2"}, "devices": "cpu:0", "batch": 2}
    keys |= {"pipeline": ["flip"], "output": "out/%stem-%d.raw", "golden": "golden/%stem.raw"}
    Path("job.yaml").write_text(json.dumps({"executors": [keys]}))
    attempt(["--update-golden"])
    gc.collect()  # The peak includes uncollected cycles, so each count must find the collector in the same state.
    tracemalloc.start()
    try:
        attempt(save_at=count - 5, break_at=count - 3)
        result = attempt(resume=True)
        assert (result["status"], result["resumed_from"], result["golden"]["checked"]) == ("pass", count - 5, count)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def growth_for_each_file(folder):
    patch = pytest.MonkeyPatch()
    patch.setattr(spill, "PAGE", 8)
    patch.setattr(store, "_ITEMS_A_LINE", 8)
    patch.setattr("runner.checkpoint.fingerprints._BYTES_HASHED", 0)
    patch.setattr("runner.golden.tally._MOST_POINTS", 8)
    _, few, many = (peak_of_broken_runs(folder / str(count), count) for count in (10, 40, 190))
    return (many - few) / 150


def test_memory_does_not_grow_with_the_files(tmp_path):
    """In a new process, since tracemalloc also counts the threads that other tests leave."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        assert pool.submit(growth_for_each_file, tmp_path).result() < len(LONG) / 2


def test_a_checkpoint_of_the_first_release_loads_and_grows(tmp_path):
    (job := tmp_path / "job.yaml").touch()
    kept, old = store.CheckpointStore(str(job), []), Path(__file__).with_name("checkpoint-1")
    kept.path.parent.mkdir()
    for suffix in (".json", ".journal"):
        shutil.copy(old.with_suffix(suffix), kept.path.with_suffix(suffix))
    saved = kept.load()
    runs = [[f"{first}.npy", first, first + 20] for first in range(0, 240, 20)]
    assert [source for _, source in saved["input"]["files"]] == [source for source, *_ in runs]
    assert (list(saved["delivery"]["runs"]), saved["delivery"]["last_run"]) == (runs[:6], [["120.npy", 120, 130]])
    assert list(saved["delivery"]["routes"]["0"]["golden"]["mismatching"]) == ["0.npy", "100.npy"]
    kept.save(kept.as_json({"delivery": {"runs": NewItems(runs[6:])}}), is_durable=False)
    assert list(store.CheckpointStore(str(job), []).load()["delivery"]["runs"]) == runs
