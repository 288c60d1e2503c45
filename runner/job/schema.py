"""The JSON Schema of job and pipeline files, for editors."""

from typing import Any

from runner import limits
from runner.accuracy.keys import AccuracyKeys
from runner.frames.sinks.keys import OutputKeys
from runner.frames.sources.keys import InputKeys
from runner.golden.keys import GoldenKeys
from runner.job.model import ExecutorKeys, SweepKeys
from runner.keys.kinds import or_variable
from runner.keys.model import Keys
from runner.stages.registry import STAGES

Schema = dict[str, Any]


def json_schema() -> Schema:
    stages = {name: {"anyOf": [_mapping(stage), {"type": "null"}]} for name, stage in STAGES.items()}
    keyless = [name for name, stage in STAGES.items() if not _mapping(stage)["required"]]
    stage = {"anyOf": [{"enum": keyless}, {**_object(stages), "minProperties": 1, "maxProperties": 1}]}
    executor = _mapping(ExecutorKeys)
    executor["properties"]["vars"] = or_variable({"type": ["object", "null"]})
    executor["properties"]["pipeline"] = {"$ref": "#/$defs/pipeline"}
    for name, model in (("input", InputKeys), ("output", OutputKeys), ("golden", GoldenKeys)):
        entry = [model.kinds()["path"].schema, _mapping(model)]
        listed = {"type": "array", "items": {"anyOf": entry}, "minItems": 1, "maxItems": limits.OUTPUTS}
        executor["properties"][name] = {"anyOf": [*entry, *([] if name == "input" else [listed]), {"type": "null"}]}
    executor["properties"]["accuracy"] = {"anyOf": [_mapping(AccuracyKeys), {"type": ["string", "null"]}]}
    sweep = _mapping(SweepKeys)
    matrix = {"type": ["object", "array"], "description": "A list of values for each variable."}
    sweep["properties"]["matrix"] = matrix
    top = {
        "name": {"type": "string"},
        "vars": {"type": ["object", "null"]},
        "matrix": matrix,
        "defaults": {"$ref": "#/$defs/executor"},
        "executors": or_variable({"type": "array", "items": {"$ref": "#/$defs/executor"}, "minItems": 1}),
        "sweep": sweep,
        "pipeline": {"$ref": "#/$defs/pipeline"},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A runner job, or a pipeline file",
        **_object(top),
        "oneOf": [{"required": ["executors"]}, {"required": ["pipeline"]}],
        "$defs": {
            "executor": executor,
            "pipeline": {"anyOf": [{"type": "string"}, {"$ref": "#/$defs/stages"}]},
            "stages": {"type": "array", "items": or_variable(stage)},
        },
    }


def _object(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _mapping(model: type[Keys]) -> Schema:
    fields = {key: model.model_fields[name] for key, name in model.fields_by_key().items()}
    properties = {
        name: or_variable(kind.schema) | {"description": fields[name].description}
        for name, kind in model.kinds().items()
    }
    required = [name for name, field in fields.items() if field.is_required()]
    return {**_object(properties), "description": model.__doc__, "required": required}
