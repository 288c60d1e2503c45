"""Decides from a job alone whether a device may decode its JPEGs, so that `plan` and the run agree."""

from collections.abc import Sequence

from runner.compute.device import DeviceInfo
from runner.stages.core.pipeline import Stages
from runner.stages.core.regions import RegionStage
from runner.stages.core.values import SOURCE


def why_host_decodes(decode: str, stages: Stages, devices: Sequence[DeviceInfo]) -> str | None:
    """Returns why the host decodes all JPEGs, as a phrase, or None. `decode` is a source's `jpeg_decoding`."""
    if decode == "device":
        return None
    if decode != "auto":
        return decode
    if len(devices) > 1:
        return "the executor has several devices"
    if devices[0].is_cpu:
        return "that is faster than a CPU device"
    return None if stays_on_device(stages) else "the host needs the pixels"


def stays_on_device(stages: Stages) -> bool:
    """Returns whether the input's frames go to the device first, and nothing reads them on the host."""
    for node in (stages.nodes[abs(number)] for section in stages.sections for number in section.on_host):
        if SOURCE in (node.others.values() if isinstance(node.stage, RegionStage) else node.inputs):
            return False
    return SOURCE in stages.sections[0].uploads and SOURCE not in stages.delivered.values()
