"""Sharded runs that a release began on a cluster."""

from tests.racks import started_rack
from tests.release.comparisons import assert_ends_as_unbroken


def test_shards_resume(released, tmp_path):
    project = released("shards")
    with started_rack(tmp_path, workers=1) as rack:
        outcome = project.run("jobs", "--resume", "--cluster", rack.address)
    for name, executor in outcome.executors.items():
        notes = "\n".join(executor["notes"])
        assert "shard 1 of 2: finished in an earlier run" in notes, name
        assert "shard 2 of 2: resumed from frame" in notes, name
        assert (executor["resumed_from"] > 0, "started over" in notes) == (True, False), name
    assert_ends_as_unbroken(project, outcome)
