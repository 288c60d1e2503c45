"""Fixtures that start a Dask scheduler and its workers on this machine."""

import os

import pytest

from scripts.rack import Rack
from tests.conftest import ROOT

pytest.importorskip("distributed")


def started_rack(folder, workers=2, with_gpus=False):
    if len(os.sched_getaffinity(0)) < workers:
        pytest.skip("needs a core for each worker")
    path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    hidden = {} if with_gpus else {"CUDA_VISIBLE_DEVICES": ""}  # Or the workers would take turns on one.
    return Rack(folder, workers, PYTHONPATH=path, RUNNER_LOCK_FILE=str(folder / "lock"), **hidden)


@pytest.fixture(scope="package")
def rack(tmp_path_factory):
    """A cluster that a package's tests share, so they must not kill or add workers."""
    with started_rack(tmp_path_factory.mktemp("rack")) as started:
        yield started


@pytest.fixture
def own_rack(tmp_path_factory):
    """A cluster for one test, which may kill or add workers."""
    with started_rack(tmp_path_factory.mktemp("rack")) as started:
        yield started
