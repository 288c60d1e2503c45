"""Reads a pipeline's list of stages."""

from dataclasses import replace

from runner import limits
from runner.errors import choose_from
from runner.keys.tree import ConfigNode, described
from runner.stages.core.base import Stage
from runner.stages.registry import STAGES


def parse_stages(node: ConfigNode) -> tuple[Stage, ...]:
    if not isinstance(node.value, list):
        raise node.error(
            f"expected a list of stages, each on a line that starts with '- ', not {described(node.plain())}"
        )
    if len(node.value) > limits.STAGES:
        raise node.error(f"a pipeline has at most {limits.STAGES} stages, not {len(node.value)}")
    return tuple(map(_parse_stage, node.value))


def _parse_stage(node: ConfigNode) -> Stage:
    if isinstance(node.value, str):
        name, keys = node.value, node.holding(None)
    elif isinstance(node.value, dict) and len(node.value) == 1:
        ((name, keys),) = node.value.items()
    elif isinstance(node.value, dict) and node.value:
        first, second, *_ = node.value
        advice = (
            "start each stage with '- '" if second.lower() in STAGES else f"indent '{second}' further, under '{first}'"
        )
        raise node.value[second].error(f"an item of a pipeline has one stage; {advice}")
    else:
        raise node.error(
            f"expected a stage, such as '- transpose' or '- lut: {{gamma: 2.2}}', not {described(node.plain())}"
        )
    if name.lower() not in STAGES:
        advice = "put a space after the colon" if ":" in name else choose_from(name, STAGES)
        if (first := name.replace("=", " ").partition(" ")[0].lower()) in STAGES:  # As in FFmpeg's resize=640x360.
            advice = f"write its keys as in '{first}: {{key: value}}'; 'runner stages {first}' lists them"
        raise node.error(f"unknown stage '{name}'; {advice}")
    stage = STAGES[name.lower()]
    if keys.value is not None and not isinstance(keys.value, dict):
        example = f"{{{stage.help()[0][0]}: ...}}" if stage.help() else "nothing"
        raise keys.error(f"expected {example} after '{name}', not {described(keys.plain())}")
    return stage.parse(replace(keys, place=replace(keys.place, key=stage.label)))
