import json

import jsonschema
import pytest
import yaml

from tests.conftest import ROOT


def test_the_schema_takes_the_examples_and_refuses_slips(project):
    schema = json.loads(project.cli("stages", "--schema").out)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    examples = [path for folder in ("jobs", "configs", "runner/example") for path in (ROOT / folder).rglob("*.yaml")]
    assert len(examples) > 5
    for path in examples:
        validator.validate(yaml.safe_load(path.read_text()))
    for slip in ({"devise": "cpu"}, {"pipeline": [{"lut": {"gama": 2}}]}, {"pipeline": ["crop"]}, {"batch": 0}):
        with pytest.raises(jsonschema.ValidationError):
            validator.validate({"executors": [slip]})
