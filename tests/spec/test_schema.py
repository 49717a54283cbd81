import json

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.examples import what_it_lacks
from tests.support.user import REPOSITORY
from trainctl.spec import units


@pytest.mark.recorded
def test_the_published_schemas_are_current(cli, recorded):
    recorded("docs/spec.schema.json", cli("schema").out)
    recorded("docs/workspace.schema.json", cli("schema", "--for-workspace").out)


@pytest.mark.parametrize("path", sorted(REPOSITORY.glob("stacks/*/spec.yaml")), ids=lambda path: path.parent.name)
def test_the_schema_takes_each_example_and_its_resolved_form_but_no_misspelling(cli, path):
    schema = json.loads(cli("schema").out)
    jsonschema.validate(spec := yaml.safe_load(path.read_text()), schema)
    jsonschema.validate(cli("validate", path, "--json", *what_it_lacks(path)).json(), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(spec | {"resources": {"node": 2}}, schema)


@given(st.integers(1, 366 * 86400 * 1000))
def test_a_duration_survives_being_printed(milliseconds):
    assert units.duration(units.format_duration(milliseconds / 1000)) == pytest.approx(milliseconds / 1000)


@given(st.text())
def test_units_refuse_with_advice_and_never_crash(text):
    for parse in (units.duration, units.gigabytes, units.dollars):
        try:
            value = parse(text)
        except ValueError as error:
            value = "Try" in str(error)
        assert value > 0
