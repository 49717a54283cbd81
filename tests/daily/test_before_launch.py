"""What a launch or a preview says before any node starts, about kept nodes, installs and inputs."""

import json
from pathlib import Path

import pytest


def write_spec(**fields):
    Path("spec.yaml").write_text(json.dumps({"run": "true"} | fields))


@pytest.mark.parametrize(("keep", "warns"), [("2h", True), ("30m", False)])
def test_nodes_that_the_time_limit_would_take_early_get_a_warning(cli, keep, warns):
    write_spec(keep_nodes=keep, limits={"time": "1h"})
    assert ("so they go 1h after the launch" in cli("validate").err) == warns


@pytest.mark.parametrize(
    ("fields", "warns"),
    [
        ({"setup": "pip install -q -e ."}, True),
        ({"setup": "pip install -e .", "boot_image": {"local": True}}, False),
        ({"setup": "pip install -e .", "cloud": "gcp"}, False),
        ({"setup": "python -m venv env && env/bin/pip install -e ."}, False),
    ],
)
def test_an_editable_install_into_the_callers_own_python_gets_a_warning(cli, fields, warns):
    write_spec(**fields)
    assert ("changes your own Python" in cli("validate").err) == warns


def test_an_input_cannot_take_the_place_of_uploaded_files_and_the_advice_works(cli):
    write_spec(inputs={"data": {"url": "https://example.org/data", "path": "./data/"}})
    Path("data").mkdir()
    Path("data/sample.csv").touch()
    Path("database.py").touch()
    assert "add the line '/data' to .trainctlignore" in cli("preview", code=2).err
    Path(".trainctlignore").write_text("/data\n")
    cli("preview")


def test_a_preview_mentions_kept_nodes_and_a_bucket_in_another_cloud(cli):
    write_spec(cloud="gcp", keep_nodes="1h", inputs={"near": "gs://acme/near", "far": "az://acme/data/far"})
    notes = " ".join(json.loads(cli("preview", "--json").out)["notes"])
    assert "kept for up to 1h" in notes
    assert "'far' is in another cloud. It must be public" in notes
    assert "'near'" not in notes
