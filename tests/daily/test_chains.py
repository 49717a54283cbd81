"""`up --after`."""

import pytest

from tests.support.clouds import assert_nothing_left, on_every_cloud, on_gcp
from tests.support.waiting import until


def launch_chain(user, first_command, **fields):
    """Every launcher has exited before the first step ends."""
    user.spec(first_command, name="train", **fields)
    runs = [user.up("--detach")]
    for name, inputs in [("evaluate", {"a": "run:train/out"}), ("report", {"a": "run:train", "b": "run:evaluate"})]:
        user.spec("cp -r $TRAINCTL_INPUT_DIR/. $TRAINCTL_OUTPUT_DIR", name=name, inputs=inputs, **fields)
        runs.append(user.up("--detach", "--after", runs[-1]["id"]))
    assert [(run["state"], run["waiting"]["for"], run["cost_usd"]) for run in runs[1:]] == [("queued", "run", 0)] * 2
    return [run["id"] for run in runs]


@on_every_cloud
def test_three_steps_finish_with_no_launcher_and_pass_their_outputs_on(user, cloud, tmp_path):
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.2; done"
    zones = {"gcp": "us-central1-a", "azure": "1"}.get(cloud.name, "local")
    train, _, report = launch_chain(user, f"{wait}; echo -n weights > $TRAINCTL_OUTPUT_DIR/out", zones=zones)
    before = user.json("status", report)["deadline"]
    user.run("extend", train, "--time", "1h")
    assert user.json("status", report)["deadline"] > before
    assert cloud.name == "local" or len(cloud.compute.vms) == 1
    (tmp_path / "go").touch()
    until(lambda: not cloud.billing())
    last, middle, first = user.json("ls")
    assert [run["state"] for run in (first, middle, last)] == ["succeeded"] * 3
    assert middle["history"][0]["started"] >= first["ended"]
    assert last["deadline"] < before, "its time counts from the end of the run before"
    assert user.download(report) == {"a/out": b"weights", "b/a": b"weights"}


@on_gcp
@pytest.mark.long
def test_if_the_first_step_fails_no_later_vm_is_made_and_a_chain_holds_its_gpus_once(user, cloud, tmp_path):
    user.workspace(policy={"max_gpus": 1})
    fields = {"resources": {"gpus": "t4"}, "boot_image": {"bake": False}, "zones": "us-central1-a"}
    launch_chain(user, f"until [ -e {tmp_path}/go ]; do sleep 0.2; done; false", **fields)
    assert "policy.max_gpus" in user.run("up", "--yes", "--set=inputs={}", code=2).err
    (tmp_path / "go").touch()
    until(lambda: not cloud.billing())
    assert [(run["state"], run["reason"]) for run in user.json("ls")[:2]] == [("cancelled", "earlier_run_failed")] * 2
    assert len(list(cloud.folder.glob("tc-*.address"))) == 1


def test_destroying_a_step_cancels_those_after_it_and_a_failed_run_is_not_waited_for(user, cloud):
    train, evaluate, report = launch_chain(user, "sleep 1000")
    user.run("destroy", evaluate, "--yes")
    assert [user.json("status", run)["reason"] for run in (train, report)] == [None, "earlier_run_failed"]
    assert "did not succeed" in user.run("up", "--after", report, code=2).err
    user.run("destroy", train, "--yes")
    user.run("gc")
    assert_nothing_left(cloud)


def test_a_run_takes_the_best_trial_of_the_sweep_that_it_waited_for(user, tmp_path):
    script = f"""
        until [ -e {tmp_path}/go ]; do sleep 0.1; done
        echo -n $x > $TRAINCTL_OUTPUT_DIR/x; echo "{{\\"loss\\": $x}}" >> $TRAINCTL_METRICS_FILE
    """
    space = {"x": {"distribution": "categorical", "values": [2, 1, 3]}}
    user.spec(script, name="search", sweep={"trials": 3, "metric": "loss", "space": space})
    user.up("--detach")
    user.spec("cat $TRAINCTL_INPUT_DIR/best", inputs={"best": "run:search/x"})
    user.up("--detach", "--after", "search")
    (tmp_path / "go").touch()
    user.run("wait")
    assert user.logs()[-1] == "1"
