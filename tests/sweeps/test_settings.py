"""Settings as people write them, and how their values reach the script."""

import json
import os
import statistics
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.sweeps import block
from trainctl.plan.sweep import design
from trainctl.records import codec, journal
from trainctl.records.journal import TrialState
from trainctl.records.space import Sweep
from trainctl.spec.model import Spec
from trainctl.tuning.worker import Worker

AWKWARD = "a  'b' \"c\" $(echo d) `echo e` * \\ ${args}\n!"
SETTINGS = {"model.lr": "1e-3", "run-name": AWKWARD, "tag": ""}
OPTIONS = ["--model.lr=1e-3", f"--run-name={AWKWARD}", "--tag="]


def sweep_of(space, run="true", env=(), **fields):
    return design(Spec.model_validate({"run": run, "env": dict(env), "sweep": block(4, space=space) | fields}))


def words(run, space=SETTINGS, env=()):
    """Returns the arguments that the first trial gives to `show`."""
    sweep = sweep_of(space, run, env)
    point = dict.fromkeys(space, 0)
    script = "show() { printf '%s\\0' \"$@\"; }; export -f show\n" + sweep.command(run, point)
    variables = os.environ | dict(env) | sweep.variables(point)
    return subprocess.check_output(["bash", "-ec", script], env=variables, text=True).split("\0")[:-1]


def resolved(cli, text, code=0):
    Path("spec.yaml").write_text(f"run: a\nsweep:\n  metric: loss\n  {text}\n")
    result = cli("validate", "--json", code=code)
    return result.err if code else result.json()["sweep"]


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        ("show ${args}", OPTIONS),
        ('show "${args}" last', [*OPTIONS, "last"]),
        ("set -u; IFS=$'\\n\\t'  # it's strict\nshow $args", OPTIONS),
        ("bash -c 'show ${args}'", OPTIONS),
        ("show ${args_no_hyphens}", [option[2:] for option in OPTIONS]),
        ('show ${run-name} "<${run-name}>" ${model.lr} $model_lr', [AWKWARD, f"<{AWKWARD}>", "1e-3", "1e-3"]),
        ('text=$(cat <<END\nit\'s ${model.lr}\nEND\n); show "$text" ${model.lr}', ["it's 1e-3", "1e-3"]),
        ("show 'dir=${model.lr}' \\${args} ${unset-default}", ["dir=${model.lr}", "${args}", "default"]),
    ],
)
def test_each_value_is_one_word_whatever_it_holds(run, expected):
    assert words(run) == expected


def test_a_specs_own_variables_keep_their_meaning():
    assert words("args='-a -b'; show ${args}") == ["-a", "-b"]
    assert words("for args in 1; do show ${args}; done") == ["1"]
    assert words("show ${args}", env={"args": "-c -d"}) == ["-c", "-d"]
    assert words("show ${args}", {"args": "-e -f"}) == ["-e", "-f"]
    assert words("show ${a.b} ${a-b} $a_b", {"a.b": "1", "a-b": "2"}, env={"a_b": "3"}) == ["1", "2", "3"]


def test_a_stored_sweep_of_an_earlier_release_means_the_same():
    stored = {"trials": 4, "lanes": 1, "metric": "loss", "maximize": False, "sampler": "random"}
    old = codec.build(Sweep, stored | {"space": [{"name": "x", "texts": ["64", "16", "32"]}]}, "job.json")
    assert old.space == sweep_of({"x": {"distribution": "categorical", "values": [64, 16, 32]}}).space
    assert (old.variables({"x": 0}), old.command("a ${args}", {"x": 0}), old.rank_by) == (
        {"x": "64"},
        "a ${args}",
        "last",
    )


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("{min: 1, max: 4}", {"distribution": "int", "min": 1, "max": 4}),
        ("{min: 0.0, max: 1}", {"distribution": "uniform", "min": 0, "max": 1}),
        ("{min: 0, max: 1, step: 0.5}", {"distribution": "uniform", "min": 0, "max": 1, "step": 0.5}),
        ("{min: 1e-5, max: 1e0, log: true}", {"distribution": "uniform", "min": 1e-5, "max": 1, "log": True}),
        ("{values: [adam, 3.10]}", {"distribution": "categorical", "values": ["adam", "3.10"]}),
        ("[16, 32]", {"distribution": "categorical", "values": [16, 32]}),
        ("007", {"distribution": "categorical", "values": ["007"]}),
        ("{value: null}", {"distribution": "categorical", "values": ["null"]}),
        ("{distribution: constant, value: [1e-3, a]}", {"distribution": "categorical", "values": ['[1e-3, "a"]']}),
        ("[[64, 64], {a: true}]", {"distribution": "categorical", "values": ["[64, 64]", '{"a": true}']}),
    ],
)
def test_a_setting_needs_no_distribution_and_its_resolved_form_means_the_same(cli, setting, expected):
    sweep = resolved(cli, f"trials: 2\n  space:\n    model.x: {setting}")
    assert sweep["space"] == {"model.x": expected}
    Path("again.json").write_text(json.dumps({"run": "a", "sweep": sweep}))
    assert cli("validate", "again.json", "--json").json()["sweep"] == sweep


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("space: {x: {min: 0.0, max: 1}}", "'sweep.trials' is missing"),
        ("sampler: tpe\n  space: {x: [1, 2]}", "'sweep.trials' is missing"),
        ("space: {x: {min: 0, max: 10000}}", "over 10,000 points"),
        ("space: {x: {value: 1, values: [2]}}", "makes the setting a constant"),
        ("space: {x: }", "this is empty"),
        ("space: {x: {vaules: [1]}}", "Did you mean 'values'?"),
        ("rank_by: bets\n  space: {x: 1}", "Did you mean 'best'?"),
        ("trials: 2\n  sampler: grid\n  space:\n    a.b: {min: 0.0, max: 1}", "spec.yaml:7: sweep.space.a.b: a grid"),
    ],
)
def test_a_fault_names_its_cause(cli, text, cause):
    assert cause in resolved(cli, text, code=2)


def test_numeric_choices_are_ordered_so_a_sampler_tries_the_neighbours_of_a_good_one():
    """The choices are listed out of order, and no trial is repeated, so order alone can lead to the best."""
    sweep = sweep_of({"x": [number * 37 % 101 for number in range(101)]}, trials=30, sampler="tpe")
    worker, distances = Worker("test", sweep, "0"), []
    for number in range(sweep.trials):
        point = worker.choose()["point"]
        distances.append(distance := abs(sweep.values(point)["x"] - 10))
        ended = journal.set_state(number, TrialState.COMPLETE, 0, distance)
        worker.mirror.extend([journal.create_trial(sweep, point, 0), ended])
    assert min(distances) <= 1
    assert statistics.median(distances[10:]) < 20  # at random it is 40


def test_a_grid_runs_every_point_and_is_ranked_by_its_best_nested_value(user):
    script = """
        import json, sys, trainctl
        options = dict(word[2:].split("=", 1) for word in sys.argv[1:])
        assert json.loads(options["hidden-sizes"]) == [64, 64]
        for step, loss in enumerate({"0.1": [0.5, 0.1, 0.9, "nan"], "0.2": [0.5, 0.3]}[options["model.lr"]]):
            trainctl.log({"val": {"loss": float(loss)}}, step=step)
    """
    space = yaml.safe_load("{model.lr: [0.1, 0.2], hidden-sizes: {value: [64, 64]}}")
    sweep = {"metric": "val/loss", "rank_by": "best", "space": space}
    user.spec("python train.py ${args}", {"train.py": script}, sweep=sweep)
    assert "model.lr=0.1" in user.run("up", "--yes").out
    trials = user.json("trials")
    assert {trial["params"]["model.lr"]: trial["value"] for trial in trials} == {0.1: 0.1, 0.2: 0.3}
    assert "has tried every point" in user.run("resume", "--yes", code=2).err


def test_a_comparison_shows_a_trials_command_as_it_was_written(user):
    user.spec("true ${args}", sweep={"trials": 1, "metric": "loss", "space": {"model.lr": {"values": [0.5]}}})
    trial = f"{user.up(code=None)['id']}-t0"
    user.spec("true")
    compared = user.json("compare", trial, user.up()["id"])
    assert compared["differences"]["run"] == ["true ${args}", "true"]
    assert [name for name in compared["differences"] if "lr" in name] == ["params.model.lr"]
    assert compared["runs"][0]["settings"] == {"model.lr": 0.5}
