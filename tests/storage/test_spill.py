import gc
import glob
import os
import random
import re
from pathlib import Path

import pytest

from runner.errors import RunnerError
from runner.frames.sources.listing import natural_order
from runner.storage import spill
from runner.storage.spill import SpillList, SpillMap, SpillSet
from runner.storage.wildcards import files_matching


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(spill, "PAGE", 7)


def names(count):
    rng, letters = random.Random(count), "aB00129/. \1é\udcff\udc80\ue000😀"
    return ["".join(rng.choices(letters, k=rng.randrange(6))) for _ in range(count)]


@pytest.mark.parametrize("count", [0, 6, 7, 8, 100])
def test_a_list_is_as_a_plain_one(count):
    plain = names(count)
    spilled = SpillList(plain)
    assert list(spilled) == [spilled[at] for at in range(-count, 0)] == plain
    for start, stop in [(0, 3), (3, None), (7, 14), (5, -1), (200, None), (9, 2)]:
        assert list(spilled[start:stop]) == plain[start:stop]
        assert len(spilled[start:stop]) == len(plain[start:stop])


@pytest.mark.parametrize("count", [0, 6, 7, 500])
def test_a_map_is_as_a_sorted_dict(count):
    pairs = list(zip(names(count), reversed(names(count)), strict=True))
    spilled, plain = SpillMap(pairs), dict(pairs)
    assert all((name in spilled) == (name in plain) for name in names(count) + names(300))
    assert (list(spilled.items()), bool(spilled)) == (sorted(plain.items()), bool(plain))


def test_all_share_one_descriptor_and_give_it_back():
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    lists = [SpillList(os.urandom(10_000) for _ in range(14)) for _ in range(20)]
    assert len(os.listdir("/proc/self/fd")) <= before + 1
    del lists
    assert len(os.listdir("/proc/self/fd")) == before


def test_a_full_temporary_folder_is_named():
    kept = SpillSet(names(100))
    kept._disk().run("PRAGMA max_page_count = 1")
    with pytest.raises(RunnerError, match="temporary folder: database or disk is full; TMPDIR"):
        SpillList(os.urandom(100_000) for _ in range(100))
    assert list(SpillSet(names(100))) == sorted(set(names(100)))


def test_natural_order_is_that_of_lists_of_texts_and_numbers():
    def as_lists(path):
        parts = (re.split("([0-9]+)", name) for name in path.casefold().split("/"))
        return [[int(run) if at % 2 else run for at, run in enumerate(runs)] for runs in parts], path

    paths = [*names(3000), "1" * 47, "1" * 48, "9" * 46 + "/"]
    assert sorted(paths, key=natural_order) == sorted(paths, key=as_lists)


def test_wildcards_find_what_glob_finds(tmp_path):
    for name in ("a.x", ".b.x", "[a].x", "a/a.x", "a/.h/a.x", "a/b/a/c.y", ".h/a.x", "b.x/a", "b/\udcff.x"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    Path(tmp_path, "link").symlink_to("a")
    Path(tmp_path, "broken.x").symlink_to("nowhere")
    rng, parts = random.Random(0), ["*", "**", "**", "a", "*.x", ".*", "?", "[ab]", "[[]a].x", "a.x", ".h", "a**", ""]
    for _ in range(500):
        pattern = "/".join([rng.choice(parts[:-1]), *rng.choices(parts, k=rng.randrange(4))])
        found = filter(os.path.lexists, glob.glob(f"{tmp_path}/{pattern}", recursive=True))
        expected = {os.path.normpath(each) for each in found if not os.path.isdir(each)}
        assert set(files_matching(str(tmp_path), pattern)) == expected, pattern
