"""A stage that declares no traits gets the safe defaults, and a stage that claims to be exact is tested for it."""

import pytest

from runner.stages.core.base import DeviceStage, PixelStage
from runner.stages.core.host import HostStage, HostStep
from runner.stages.filters.planes import PlaneStage
from runner.stages.registry import STAGES
from tests import harness
from tests.stages.test_schedules import COVERED

EXACT = [label for label, stage in STAGES.items() if issubclass(stage, DeviceStage) and stage.is_exact_everywhere]


class NewDeviceStage(DeviceStage):
    label = "new_device_stage"

    def output_spec(self, spec):
        return spec

    def lower(self, builder):
        pass


class NewPixelStage(PixelStage):
    label = "new_pixel_stage"

    def pixels(self, upstream):
        return upstream

    def compute(self, source, target, components):
        return components


class NewHostStage(HostStage):
    label = "new_host_stage"

    makes = "any"

    def start(self, context):
        return HostStep(lambda frame: frame.given)


@pytest.fixture
def after_flip(monkeypatch):
    """Returns a function that registers a stage for this test, and parses a pipeline of `flip` and that stage."""

    def parse(stage):
        monkeypatch.setitem(STAGES, stage.label, stage)
        return harness.parse(["flip", stage.label])

    return parse


def test_flip_alone_is_exact_everywhere_and_not_suspected():
    stages = harness.parse(["flip"])
    assert stages.is_exact_everywhere
    assert stages.user_code_note() == ""


@pytest.mark.parametrize("stage", [NewDeviceStage, NewPixelStage])
def test_a_stage_that_declares_nothing_makes_the_pipeline_inexact(after_flip, stage):
    assert not after_flip(stage).is_exact_everywhere


@pytest.mark.parametrize("stage", [NewDeviceStage, NewPixelStage, NewHostStage])
def test_a_stage_that_declares_nothing_is_named_after_a_crash(after_flip, stage):
    line = after_flip(stage).user_code_note()
    assert stage.label in line
    assert "flip" not in line


@pytest.mark.parametrize("label", EXACT)
def test_an_exact_stage_has_a_numpy_reference_of_its_own(label):
    stage = STAGES[label]
    # Their `reference` only unpacks the frame, calls `compute`, and packs the result.
    name = "compute" if issubclass(stage, PixelStage | PlaneStage) else "reference"
    assert getattr(stage, name).__qualname__.split(".")[0] not in ("DeviceStage", "PixelStage", "PlaneStage")


@pytest.mark.parametrize("label", EXACT)
def test_an_exact_stage_has_a_case_in_test_schedules(label):
    assert label in COVERED
