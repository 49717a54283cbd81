"""Sweeps on every cloud: lanes, preemptions, and nothing left."""

import contextlib
import threading

import psutil
import pytest

from tests.support.clouds import assert_nothing_left, on_every_cloud, on_simulated
from tests.support.sweeps import REPORT, block, states
from tests.support.waiting import until


@on_every_cloud
def test_a_sweep_outlives_its_launcher_and_a_preemption_with_exactly_its_trials(user, cloud, tmp_path):
    script = f"""
        echo $TRAINCTL_RUN_ID $x $(ls $TRAINCTL_OUTPUT_DIR $TRAINCTL_CHECKPOINT_DIR | grep -v :) >> {tmp_path}/starts
        test -n "$TOKEN"
        if [ ! -e $TRAINCTL_CHECKPOINT_DIR/saved ]; then echo $x > $TRAINCTL_CHECKPOINT_DIR/saved; fi
        until [ -e {tmp_path}/go ]; do sleep 0.1; done
        cp $TRAINCTL_CHECKPOINT_DIR/saved $TRAINCTL_OUTPUT_DIR/model
        {REPORT}
    """
    setup = f"echo >> {tmp_path}/setups"
    user.env["TOKEN"] = "s3cr3t"
    user.spec(script, resources={"spot": True}, setup=setup, secrets=["TOKEN"], sweep=block(6, 2, sampler="tpe"))
    launcher = user.fork("up", "--yes")
    until(lambda: "Running 6 trials" in launcher.printed()[1] or launcher.has_ended())
    launcher.kill()
    launcher.finish(-9)
    until(lambda: states(user) == ["running"] * 2)
    until(lambda: all(user.json("status", trial["id"])["checkpoints"] for trial in user.json("trials")))
    user.run("extend", "--time", "1h")
    user.run("preempt", "--node", 1)
    until(lambda: (tmp_path / "starts").read_text().count("\n") == 3)
    (tmp_path / "go").touch()
    until(lambda: not cloud.billing())

    status, trials = user.json("wait"), user.json("trials")
    assert (status["state"], status["attempts"], status["preemptions"], status["nodes"]) == ("succeeded", 7, 1, 2)
    assert [(trial["number"], trial["state"]) for trial in trials] == [(n, "complete") for n in range(6)]
    assert all(trial["value"] == trial["params"]["x"] for trial in trials)
    starts = [line.split() for line in (tmp_path / "starts").read_text().splitlines()]
    assert [start[2:] for start in starts] == [[], [], ["saved"], [], [], [], []]
    assert starts[2][:2] in starts[:2]
    assert (tmp_path / "setups").read_text() == "\n" * 3
    best = min(trials, key=lambda trial: trial["value"])
    assert status["sweep"]["best"] == best
    assert user.download() == user.download(best["id"]) == {"model": f"{best['value']}\n".encode()}
    assert cloud.name == "local" or not cloud.secrets
    user.run("gc")
    assert_nothing_left(cloud)


@on_simulated
def test_a_sweep_is_previewed_and_checked_as_all_of_its_lanes(user, cloud):
    user.spec("true", resources={"gpus": "t4"})
    one = user.json("preview")
    user.spec("true", resources={"gpus": "t4"}, sweep=block(9, 3))
    three = user.json("preview")
    assert three["cost"]["hourly_usd"] == pytest.approx(3 * one["cost"]["hourly_usd"], rel=1e-3)
    of_run = [sum(resource["stack"] == "run" for resource in found["resources"]) for found in (one, three)]
    assert of_run[1] == 3 * of_run[0]
    user.workspace(policy={"max_gpus": 2})
    assert "needs 3 GPUs" in user.run("up", "--yes", code=2).err


@on_simulated
@pytest.mark.parametrize("failover", [True, False])
def test_a_sweep_goes_on_with_the_lanes_that_the_cloud_gives(user, cloud, failover):
    user.workspace(**{cloud.name: {"failover": failover}})
    code = {"gcp": "ZONE_RESOURCE_POOL_EXHAUSTED", "azure": "AllocationFailed"}[cloud.name]
    cloud.compute.name_errors["-l0"] = (code, "There is no such machine left.")
    user.spec(REPORT, sweep=block(3, 2))
    cloud.events.on("node GET .*/agent/", (launched := threading.Event()).wait)  # so that the launcher sees the refusal
    shown = user.run("up", "--yes", "--detach").err
    launched.set()
    until(lambda: not cloud.billing())
    assert states(user) == ["complete"] * 3
    if failover:
        assert "1 of 2 lanes have no VMs yet" in shown
    else:
        assert "goes on with 1 of 2 lanes" in shown
        assert any(text.startswith("Lane 0 ended early (no_capacity)") for text in user.json("status")["warnings"])
    user.run("gc")
    assert_nothing_left(cloud)


def test_a_lane_with_nothing_to_claim_deletes_itself_while_another_works(user, cloud, tmp_path):
    wait = f"if [ $CLOUD_ML_TRIAL_ID = 0 ]; then until [ -e {tmp_path}/go ]; do sleep 0.1; done; fi"
    user.spec(f"{wait}; {REPORT}", sweep=block(3, 2))
    user.up("--detach")
    until(lambda: states(user) == ["running", "complete", "complete"] and len(cloud.of_runs()) == 1)
    status = user.json("status")
    assert (status["state"], status["nodes_up"]) == ("running", 1)
    (tmp_path / "go").touch()
    assert user.json("wait")["state"] == "succeeded"


def test_trials_span_several_nodes_and_one_is_lost_without_notice(user, tmp_path):
    script = f"""
        echo $x > $TRAINCTL_OUTPUT_DIR/$NODE_RANK
        echo rank $NODE_RANK of $NUM_NODES
        until [ -e {tmp_path}/go ]; do sleep 0.1; done
        if [ $NODE_RANK = 0 ]; then {REPORT}; fi
    """
    user.spec(script, nodes=2, sweep=block(4, 2))
    user.up("--detach")
    until(lambda: user.logs().count("rank 1 of 2") == 2)
    assert user.logs("--node", 3) == ["rank 1 of 2"]
    user.run("preempt", "--node", 2, "--no-notice")
    (tmp_path / "go").touch()
    assert user.json("wait")["preemptions"] == 1
    for trial in user.json("trials"):
        assert user.download(trial["id"]) == dict.fromkeys("01", f"{trial['value']}\n".encode())


def test_a_node_killed_while_it_chooses_values_leaves_no_lock_and_no_gap(user, cloud):
    def samplers():
        children = (child for agent in cloud.agents() for child in agent.children())
        with contextlib.suppress(psutil.NoSuchProcess):  # a trial has just ended, and `until` asks again
            return [child for child in children if "tuning" in str(child.cmdline())]

    user.spec(f"sleep 0.3; {REPORT}", sweep=block(8, 2, sampler="tpe"))
    user.up("--detach")
    sampler = until(samplers)[0]
    sampler.suspend()
    sampler.parent().kill()
    assert user.json("wait")["state"] == "succeeded"
    assert states(user) == ["complete"] * 8
