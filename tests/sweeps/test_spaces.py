"""The `sweep` block, and the values that samplers draw from it."""

from pathlib import Path

import pytest
import yaml

from tests.support.sweeps import block
from trainctl.plan.sweep import design
from trainctl.records import journal
from trainctl.records.journal import TrialState
from trainctl.spec.model import Spec
from trainctl.tuning.worker import Worker

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

SPACE = {
    "rate": {"distribution": "log_uniform", "min": "1e-5", "max": "1e-1"},
    "share": {"distribution": "uniform", "min": 0, "max": 0.35, "step": 0.1},
    "width": {"distribution": "int", "min": 16, "max": 1024, "log": True},
    "depth": {"distribution": "int", "min": 2, "max": 9, "step": 3},
    "python": {"distribution": "categorical", "values": ["3.1", "3.10"]},
    "batch": {"distribution": "categorical", "values": [32, 64]},
    "heads": [8, 2, 4],
    "fixed": {"distribution": "uniform", "min": 1, "max": 1},
}


def sweep_of(*arguments, **fields):
    return design(Spec.model_validate({"run": "true", "sweep": block(*arguments, **fields)}))


def drawn(sweep, told, seed="0"):
    """Only the first `told` trials end."""
    worker, points = Worker("test", sweep, seed), []
    for number in range(sweep.trials):
        points.append(point := worker.choose()["point"])
        worker.mirror.extend([journal.create_trial(sweep, point, 0)])
        if number < told:
            worker.mirror.extend([journal.set_state(number, TrialState.COMPLETE, 0, sum(point.values()))])
    return points


@pytest.mark.parametrize("sampler", ["random", "tpe", "gp"])
def test_values_stay_in_their_space_and_trials_in_flight_differ(sampler):
    sweep = sweep_of(9, space=SPACE, sampler=sampler)
    found = [sweep.variables(point) for point in drawn(sweep, told=5)]
    assert len(set(map(str, found))) == 9
    for values in found:
        assert 1e-5 <= float(values["rate"]) <= 0.1
        assert 16 <= int(values["width"]) <= 1024
        assert values["share"] in ("0.0", "0.1", "0.2", "0.3")
        assert values["depth"] in ("2", "5", "8")
        assert values["python"] in ("3.1", "3.10")
        assert values["batch"] in ("32", "64")
        assert values["heads"] in ("2", "4", "8")


@pytest.mark.parametrize("pruner", ["median", "hyperband"])
@pytest.mark.parametrize(("goal", "sign"), [("minimize", 1), ("maximize", -1)])
def test_a_pruner_spares_the_best_and_stops_most_poor_trials_by_what_the_journal_holds(pruner, goal, sign):
    sweep = sweep_of(60, pruner=pruner, goal=goal)
    worker, verdicts = Worker("test", sweep, "0"), {1: [], -1: []}
    for number in range(60):
        worker.mirror.extend([journal.create_trial(sweep, {"x": 0}, 0)])
        quality = -1 if number % 4 == 0 else 1
        steps = {step: sign * (quality * number + 1 / (1 + step)) for step in range(81)}
        if number >= 20:  # the earlier ones ended before they were looked at
            verdicts[quality].append(worker.prune(number, list(steps.items()))["pruned_at"] is not None)
        else:
            worker.mirror.extend([*journal.report(number, steps), journal.set_state(number, TrialState.COMPLETE, 0, 0)])
    assert not any(verdicts[-1])
    assert sum(verdicts[1]) > len(verdicts[1]) / 2


def test_a_grid_has_each_point_once_and_a_seed_repeats():
    sweep = sweep_of(100, space={name: SPACE[name] for name in ("share", "depth", "batch")}, sampler="grid")
    assert sweep.trials == len(set(map(str, drawn(sweep, told=0)))) == 24
    sweep = sweep_of(8, sampler="tpe")
    assert drawn(sweep, 8) == drawn(sweep, 8) != drawn(sweep, 8, seed="1")


@pytest.mark.parametrize(
    ("names", "trials", "sampler"), [(["depth", "batch"], 6, "grid"), (["rate"], 64, "gp"), (["rate"], 1000, "tpe")]
)
def test_auto_picks_from_the_space_and_the_budget(names, trials, sampler):
    assert sweep_of(trials, space={name: SPACE[name] for name in names}, sampler="auto").sampler == sampler


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("PATH: {distribution: int, min: 1, max: 2}", "would overwrite the variable PATH"),
        ("NODE_RANK: {distribution: int, min: 1, max: 2}", "trainctl sets this variable"),
        ("learning rate: {distribution: int, min: 1, max: 2}", "not a setting's name"),
        ("x: {distribution: log_unifrom, min: 1, max: 2}", "Did you mean 'log_uniform'?"),
        ("x: {distribution: log_uniform, min: -5, max: -1}", "and not its exponent"),
        ("x: {distribution: uniform, min: 2, max: 1}", "Swap them"),
        ("x: {distribution: uniform, min: 2}", "both 'min' and 'max'"),
        ("x: {distribution: uniform, min: 0, max: .inf}", "number"),
        ("x: {distribution: int, min: 0.5, max: 2}", "whole numbers"),
        ("x: {distribution: categorical, values: [a, a]}", "listed twice"),
        ("x: {distribution: uniform, min: 0, max: 1}\n  sampler: grid", "Add a 'step'"),
    ],
)
def test_a_fault_in_the_space_is_named_with_its_line(cli, setting, cause):
    Path("spec.yaml").write_text(f"run: a\nsweep:\n  trials: 2\n  metric: loss\n  space:\n    {setting}\n")
    said = cli("validate", code=2).err
    assert said.startswith("spec.yaml:6: ")
    assert cause in said


def test_a_resolved_sweep_is_a_spec_that_means_the_same(cli):
    Path("spec.yaml").write_text(yaml.safe_dump({"run": "a", "sweep": block(4, space=SPACE)}))
    Path("again.yaml").write_text((first := cli("validate", "--json")).out)
    assert cli("validate", "again.yaml", "--json").json() == first.json()
    assert first.json()["sweep"]["space"]["python"]["values"] == [3.1, "3.10"]


def test_a_fault_in_an_incl_file_has_its_own_line(cli):
    Path("spec.yaml").write_text(
        "hpo_meta:\n  num_total_trial: 0\n  num_paralel: 2\n  metric: {name: loss}\n"
        "  search_space:\n  - {name: x, distribution: int, min: 3, max: 1}\njob_meta:\n  script: a\n"
    )
    said = cli("validate", code=2).err.splitlines()
    assert [line.split(":")[1] for line in said] == ["2", "3", "6"]
    assert "Did you mean 'num_parallel'?" in said[1]
