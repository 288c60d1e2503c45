import json

import jsonschema
import pytest
import yaml

from tests.conftest import ROOT


def test_the_schema_takes_the_examples_and_refuses_slips(project):
    schema = json.loads(project.cli("stages", "--schema").out)
    examples = [path for folder in ("jobs", "configs", "runner/example") for path in (ROOT / folder).rglob("*.yaml")]
    assert len(examples) > 5
    for path in examples:
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    for slip in ({"devise": "cpu"}, {"pipeline": [{"lut": {"gama": 2}}]}, {"pipeline": ["resize"]}, {"batch": 0}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"executors": [slip]}, schema)
