import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.user import write_files
from trainctl.plan.sweep import design
from trainctl.spec.model import Spec

SHOW = "import json, sys; print(json.dumps(sys.argv[1:]))"


def test_each_field_is_carried_over_or_named(convert):
    spec, notes = convert("""
        program: train.py
        name: search
        description: A search
        project: vision
        entity: acme
        method: bayes
        run_cap: 20
        metric: {name: val/accuracy, goal: maximize, target: 0.99}
        early_terminate: {type: hyperband, min_iter: 3, eta: 2}
        parameters:
          layers: {min: 1, max: 4}
          dropout: {min: 0, max: 1.0}
          learning-rate: {distribution: log_uniform_values, min: 1e-5, max: 1e-1}
          decay: {distribution: log_uniform, min: -9.21034037, max: 0}
          inverse: {distribution: inv_log_uniform, min: 0, max: 2.30258509}
          share: {distribution: q_uniform, min: 0.1, max: 0.3, q: 0.1}
          width: {distribution: q_log_uniform_values, min: 1, max: 512}
          batch: {distribution: q_log_uniform_values, min: 32, max: 64, q: 16}
          shift: {distribution: q_normal, mu: 0, sigma: 0.5}
          optimizer: {values: [adam, sgd], probabilities: [0.9, 0.1]}
          sizes: {values: [[64, 64], [a], true, null]}
          model: {parameters: {depth: {distribution: constant, value: 3}}}
    """)
    assert (spec["name"], spec["env"]) == ("search", {"WANDB_PROJECT": "vision", "WANDB_ENTITY": "acme"})
    assert spec["sweep"].pop("space") == {
        "layers": {"distribution": "int", "min": 1, "max": 4},
        "dropout": {"distribution": "uniform", "min": 0, "max": 1},
        "learning-rate": {"distribution": "log_uniform", "min": 1e-5, "max": 0.1},
        "decay": {"distribution": "log_uniform", "min": 1e-4, "max": 1},
        "inverse": {"distribution": "log_uniform", "min": 0.1, "max": 1},
        "share": {"distribution": "uniform", "min": 0.1, "max": 0.3, "step": 0.1},
        "width": {"distribution": "log_int", "min": 1, "max": 512},
        "batch": {"values": [32, 48, 64]},
        "shift": {"values": [-1, 0, 1]},
        "optimizer": {"values": ["adam", "sgd"]},
        "sizes": {"values": ["[64, 64]", "['a']", "True", "None"]},
        "model.depth": {"value": 3},
    }
    search = {"trials": 20, "sampler": "auto", "pruner": "hyperband"}
    assert spec["sweep"] == {"metric": "val/accuracy", "goal": "maximize", **search}
    named = ["description", "metric.target", "min_iter, eta", "probabilities", "shift", "decay", "wandb.log"]
    assert [word for word in named if word not in notes] == []


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ("${args}", ["--a.b=x $y", "--on=True", "--off=False"]),
        ("${args_no_hyphens}", ["a.b=x $y", "on=True", "off=False"]),
        ("${args_no_boolean_flags}", ["--a.b=x $y", "--on"]),
        ("${args_no_equals}", ["--a.b", "x $y", "--on", "True", "--off", "False"]),
        ("${args_append_hydra}", ["+a.b=x $y", "+on=True", "+off=False"]),
        ("${args_json}", ['{"a.b": "x $y", "on": true, "off": false}']),
        ("--to=${envvar:PLACE}/${a.b} *", ["--to=my place/${a.b} *"]),
    ],
)
def test_the_command_gets_the_words_that_wandb_would_give(convert, tmp_path, item, expected):
    Path("show.py").write_text(SHOW)
    parameters = {"a.b": {"value": "x $y"}, "on": {"value": True}, "off": {"values": [False]}}
    command = ["${env}", "${interpreter}", "${program}", item]
    spec, _ = convert(
        json.dumps({"program": "show.py", "method": "grid", "command": command, "parameters": parameters})
    )
    sweep, point = design(Spec.model_validate(spec)), dict.fromkeys(parameters, 0)
    env = os.environ | sweep.variables(point) | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    env |= {"TRAINCTL_SCRATCH_DIR": str(tmp_path), "TRAINCTL_METRICS_FILE": "metrics", "PLACE": "my place"}
    assert json.loads(subprocess.check_output(["bash", "-ec", sweep.command(spec["run"], point)], env=env)) == expected
    assert json.loads(Path("metrics").read_text()) == {sweep.metric: 1}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("method: grid\nparameters: {x: {value: 1}}", "no 'program'"),
        ("program: a\nparameters: {x: {distribution: beta, a: 1, b: 1}}", "no beta distribution"),
        ("program: a\nparameters: {x: {distribution: log_uniform, min: 1, max: 1000}}", "exponents"),
        ("program: a\nparameters: {x: {min: 1}}", "parameters.x.max is missing"),
    ],
)
def test_a_sweep_that_no_spec_can_express_is_refused(refusal, text, cause):
    assert cause in refusal(text)


def test_a_converted_sweep_gives_each_trial_its_options_and_its_wandb_config(user, launch):
    script = """
        import os, shutil, sys, trainctl
        shutil.copy(os.environ["WANDB_SWEEP_PARAM_PATH"], os.environ["TRAINCTL_OUTPUT_DIR"])
        trainctl.log({"loss": float(sys.argv[1].removeprefix("--optimizer.lr="))})
    """
    write_files(user.folder, {"train.py": script})
    status = launch("""
        program: train.py
        method: grid
        metric: {name: loss}
        parameters:
          optimizer: {parameters: {lr: {values: [0.1, 1e-5]}}}
          sizes: {value: [1, 2e5x]}
    """)
    assert (status["sweep"]["trials"], status["sweep"]["best"]["value"]) == (2, 1e-5)
    config = yaml.safe_load(user.download()["sweep.yaml"])
    assert config == {"optimizer": {"value": {"lr": 1e-5}}, "sizes": {"value": [1, "2e5x"]}}
