"""How files are recognised and read, whatever their format."""

import json
from pathlib import Path

import pytest
import yaml

FILES = {
    "a SkyPilot task": "run: a\nnum_nodes: 2\nresources: {accelerators: T4}\n",
    "a W&B sweep": "program: a.py\nmethod: grid\nparameters: {x: {values: [1, 2]}}\n",
    "a Vertex AI job": "workerPoolSpecs: [{containerSpec: {imageUri: a, command: [a]}}]\nlabels: {a: b}\n",
    "a DeepSquare workflow": "resources: {tasks: 1}\nenv: []\nsteps: [{run: {command: a}}]\n",
}


@pytest.mark.parametrize("source", FILES)
def test_up_points_to_convert_which_also_prints_json(cli, source):
    Path("my job.yaml").write_text(FILES[source])
    said = cli("up", "my job.yaml", code=2).err
    assert f"this is {source}" in said
    assert "trainctl convert 'my job.yaml'" in said
    plain, document = cli("convert", "my job.yaml"), cli("convert", "my job.yaml", "--json").json()
    assert (document["source"], document["spec"]) == (source, yaml.safe_load(plain.out))
    assert plain.err.splitlines() == [f"note: {note}" for note in document["notes"]]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("run: a\nenvs: {A: b}", "env"),
        ("run: a\nresources: {accelerators: t4}", "resources.gpus"),
        ("run: a\nnum_nodes: 2\nresources: {gpus: t4, use_spot: true}", "resources.spot"),
        ("command: a\nparameters: {}\nsweep: {}", "run"),
    ],
)
def test_a_spec_with_a_stray_field_gets_the_usual_advice(cli, text, meant):
    Path("spec.yaml").write_text(text)
    assert f"Did you mean '{meant}'?" in cli("validate", code=2).err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("dump", [yaml.safe_dump, lambda data: json.dumps(data, indent="\t")])
def test_a_file_may_be_json_and_have_a_bom_and_crlf(cli, encoding, dump):
    run = "cat <<END\n\té \nEND\n"
    Path("job").write_bytes(dump({"run": run, "envs": {"A": "b"}}).replace("\n", "\r\n").encode(encoding))
    printed = cli("convert", "job").out
    assert "run: |" in printed
    assert yaml.safe_load(printed)["run"].endswith(run)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected lines of"),
        ("- a", "expected lines of"),
        ("kind: Pod", "it is not a SkyPilot task"),
        ("run: a\nenv: {}", "a spec already"),
        ("name: both\n---\nrun: a\n---\nrun: b", "trainctl up --after"),
        ("name: a\n---\nrun: 'a", "job.yaml:3: a quote"),
        ("run: a\nrun: b", "line 2: 'run' is given twice"),
        ("run: a\nenvs: [A]", "envs: expected indented lines"),
        ("run: a\nnum_nodes: many", "num_nodes: 'many' is not a number"),
        ("run: a\nnum_nodes: 1000", "resources.nodes"),
    ],
)
def test_what_cannot_be_converted_is_refused_with_its_cause(refusal, text, cause):
    assert cause in refusal(text)
