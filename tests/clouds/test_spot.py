"""Preemptions of real training, on every cloud."""

import shutil

import pytest

from tests.simcloud.web import Refusal
from tests.support.clouds import (
    assert_nothing_left,
    on_azure,
    on_every_cloud,
    on_gcp,
    on_simulated,
    with_images,
)
from tests.support.training import Training, weights
from tests.support.user import REPOSITORY
from tests.support.waiting import until

TWICE = "echo attempt $TRAINCTL_ATTEMPT; [ $TRAINCTL_ATTEMPT = 2 ] || sleep 1000"


def published(user):
    return next((kept["step"] for kept in user.json("status")["checkpoints"]), 0)


@on_every_cloud
@pytest.mark.long
def test_a_notice_repeats_no_step_and_no_preemption_changes_a_bit(user, cloud, tmp_path, shared_folder):
    user.workspace({"lost_after": "10s"})
    training = Training(user, tmp_path, steps=600, every=200, setup=f"echo >> {tmp_path}/setups")
    training.brake(40)
    user.up("--detach")
    until(lambda: len(training.executed()) > 40)
    user.run("preempt", "--node", 0)
    at_notice = until(lambda: published(user))
    training.brake(230)
    until(lambda: len(training.executed()) > 232 and published(user) == 200)
    executed = training.executed()
    assert executed == list(range(len(executed)))

    user.run("preempt", "--node", 1, "--no-notice")
    until(lambda: user.json("status")["attempts"] == 3)
    training.brake(600)
    status = user.json("wait")
    assert training.executed()[-400:] == list(range(200, 600))
    assert weights(user.download()["model.pt"]) == training.undisturbed(shared_folder)

    first, second, third = status["history"]
    assert (status["preemptions"], first["ended_by"], first["steps_lost"], second["from_step"]) == (
        2,
        "notice",
        0,
        at_notice,
    )
    assert (second["ended_by"], third["from_step"], second["steps_lost"] > 30) == ("lost", 200, True)
    assert first["recovery_seconds"] > 0
    assert (tmp_path / "setups").read_text().count("\n") == 4, "survivors keep their setup"
    assert [point["step"] for point in user.json("metrics")] == list(range(600))
    assert user.download("--checkpoint").keys() == {"step-000000600/state.pt", "step-000000600/trainctl.json"}
    user.run("destroy")
    assert_nothing_left(cloud)


@pytest.mark.parametrize(
    ("example", "setting", "steps"), [("lightning", "EPOCHS=20", 580), ("hf-trainer", "STEPS=400", 400)]
)
@pytest.mark.long
def test_the_examples_of_frameworks_lose_no_step(user, example, setting, steps):
    shutil.copytree(REPOSITORY / "stacks" / example, user.folder, dirs_exist_ok=True)
    assert "trainctl" not in next(user.folder.glob("*.py")).read_text().lower()
    user.up("--detach", "--set", f"env.{setting}", "--set", "env.HF_HUB_OFFLINE=1")
    until(lambda: user.json("metrics"))
    user.run("preempt", "--node", 0)
    first, second = user.json("wait")["history"]
    assert (first["steps_lost"], second["from_step"] > 0) == (0, True)
    assert [line for line in user.logs("--node", 0) if "ends at step" in line] == [f"ends at step {steps}"]


@on_azure
def test_an_event_for_another_vm_a_freeze_and_a_distant_reboot_are_ignored(user, cloud):
    user.spec(TWICE, resources={"spot": True})
    user.up("--detach")
    until(lambda: user.logs() == ["attempt 1"])
    (vm,) = cloud.compute.vms
    for event in (("Preempt", f"{vm.name}0"), ("Freeze", vm.name), ("Reboot", vm.name, 900)):
        vm.announce(*event)
    until(lambda: len(cloud.events.matching("node reads 3 events")) >= 3)
    assert user.json("status")["history"][0]["ended_by"] is None
    cloud.compute.preempt(vm, notice=30)
    assert user.json("wait")["history"][0]["ended_by"] == "notice"


@on_gcp
def test_host_maintenance_is_a_notice_once_its_time_has_come(user, cloud):
    user.workspace({"maintenance": "2s"})
    user.spec(TWICE)
    user.up("--detach")
    until(lambda: user.logs() == ["attempt 1"])
    assert "spot machines only" in user.run("preempt", "--node", 0, code=2).err
    (vm,) = cloud.compute.vms
    vm.announce("instance/maintenance-event", "TERMINATE_ON_HOST_MAINTENANCE")
    until(lambda: vm.machine.has_restarted)
    cloud.compute.preempt(vm, notice=None)
    status = user.json("wait")
    assert [chapter["ended_by"] for chapter in status["history"]] == ["notice", None]
    assert "with nothing saved" in status["warnings"][0]


@on_gcp
@pytest.mark.long
def test_training_goes_on_through_an_outage_and_lost_replies_publish_nothing_twice(user, cloud, tmp_path):
    user.workspace({"lost_after": "4s", "upload_patience": "60s"})
    script = f"""
        echo ready; until [ -e {tmp_path}/outage ]; do sleep 0.1; done
        echo $NODE_RANK > $TRAINCTL_CHECKPOINT_DIR/$NODE_RANK; echo '{{"step": 1, "loss": 2}}' >> $TRAINCTL_METRICS_FILE
        echo trained | tee -a {tmp_path}/count; until [ -e {tmp_path}/go ]; do sleep 0.1; done
    """
    user.spec(script, nodes=2)
    user.up("--detach")
    until(lambda: user.logs().count("ready") == 2)
    outage, began = cloud.events.refuse("node ", 503), cloud.now()
    (tmp_path / "outage").touch()
    until(lambda: (tmp_path / "count").exists() and cloud.now() > began + 3 * 4)  # three times `lost_after`
    lost = [
        cloud.events.refuse(f"done node PUT .*/{what}/", 503, times=3) for what in ("log", "offers", "blobs", "metrics")
    ]
    outage.remove()
    until(lambda: user.json("status")["checkpoints"])
    (tmp_path / "go").touch()
    status = user.json("wait")
    assert (status["attempts"], len(status["checkpoints"]), all(fault.fired for fault in lost)) == (1, 1, True)
    assert (user.logs().count("trained"), user.download("--checkpoint")) == (2, {"0": b"0\n", "1": b"1\n"})
    assert user.json("metrics") == [{"name": "loss", "step": 1, "value": 2}]


@on_gcp
@pytest.mark.parametrize(
    ("moment", "skip", "expected"),
    [
        ("node GET .*/agent/", 0, ["nothing"]),
        ("node PUT .*/blobs/", 1, ["nothing", "first"]),
        ("node PUT .*/outputs/", 0, ["nothing", "second"]),
    ],
    ids=["boot", "upload", "final upload"],
)
@pytest.mark.long
def test_a_node_that_is_lost_in_a_request_goes_on_from_the_newest_whole_checkpoint(
    user, cloud, tmp_path, moment, skip, expected
):
    script = f"""
        cd $TRAINCTL_CHECKPOINT_DIR; (cat last || echo nothing) >> {tmp_path}/began; [ $TRAINCTL_ATTEMPT = 1 ] || exit 0
        echo first > last; until [ -e {tmp_path}/go ]; do sleep 0.1; done
        echo second > last; echo model > $TRAINCTL_OUTPUT_DIR/model
    """

    def lose():
        cloud.compute.preempt(cloud.compute.vms[0], notice=None)
        raise Refusal(503, "the node is gone")

    hook = cloud.events.on(moment, lose, skip=skip)
    user.spec(script, resources={"spot": True})
    user.up("--detach")
    until(lambda: user.json("status")["checkpoints"])
    (tmp_path / "go").touch()
    user.run("wait")
    assert (hook.fired, (tmp_path / "began").read_text().split()) == (1, expected)


@on_gcp
@pytest.mark.long
def test_a_node_that_is_lost_while_it_restores_is_replaced_and_the_bucket_copies_for_resume(user, cloud):
    user.spec(
        "cat $TRAINCTL_CHECKPOINT_DIR/last || echo saved > $TRAINCTL_CHECKPOINT_DIR/last", resources={"spot": True}
    )
    user.up()
    hook = cloud.events.on("node GET .*/blobs/", lambda: cloud.compute.preempt(cloud.compute.vms[0], notice=None))
    assert user.json("resume", "--yes")["state"] == "succeeded"
    assert (hook.fired, user.logs()) == (1, ["saved"])
    assert not cloud.events.matching("user GET .*/blobs/")


@on_simulated
@pytest.mark.long
def test_extend_checks_policy_and_moves_the_watchdog(user, cloud):
    with_images(cloud, cloud_init=False)
    user.workspace({"lease": "9h"}, policy={"max_time": "4h"})
    user.env["TOKEN"] = "value"
    user.spec("true", limits={"time": "1h"}, secrets=["TOKEN"])
    before = user.up("--detach")["deadline"]
    assert "policy.max_time" in user.run("extend", "--time", "4h", code=2).err
    assert user.json("extend", "--time", "2h")["deadline"] > before
    cloud.ahead, ticks = 3 * 3600, len(cloud.scheduler.results)
    until(lambda: len(cloud.scheduler.results) > ticks + 2)
    assert cloud.compute.vms
    cloud.ahead += 901
    until(lambda: not cloud.billing())


@pytest.mark.long
def test_after_a_preemption_each_node_gets_its_own_shards_and_the_bucket_has_all(user, tmp_path):
    shutil.copy(REPOSITORY / "tests/sdk/ranks.py", user.folder)
    script = """
        find $TRAINCTL_CHECKPOINT_DIR -name '*.distcp' -printf "node $NODE_RANK has %f\\n"
        torchrun ranks.py fsdp $([ $TRAINCTL_ATTEMPT = 2 ] || echo interrupted)
    """
    user.spec(script, nodes=2, limits={"retries": 1})
    status = user.up()
    assert set(user.logs("--grep", ".distcp")) == {"node 0 has __0_0.distcp", "node 1 has __1_0.distcp"}
    assert status["history"][1]["from_step"] in (6, 7)
    assert {"__0_0.distcp", "__1_0.distcp", ".metadata"} < {
        name.rpartition("/")[2] for name in user.download("--checkpoint")
    }


@pytest.mark.long
def test_a_survivor_saves_what_is_too_slow_for_the_notice(user, tmp_path):
    user.workspace({"grace": "2s"})
    training = Training(user, tmp_path, steps=200, every=1000)
    slow = (
        "import time, torch\nsave = torch.save\n"
        "torch.save = lambda what, to, **how: (time.sleep(9 * ('state.pt' in str(to))), save(what, to, **how))\n"
    )
    (user.folder / "braked.py").write_text(slow + (user.folder / "braked.py").read_text())
    training.brake(20, 0.3)
    user.up("--detach")
    until(lambda: len(training.executed()) > 22)
    user.run("preempt", "--node", 0)
    until(lambda: user.json("status")["attempts"] == 2)
    training.brake(200)
    user.run("wait")
    assert training.executed() == list(range(200))


@on_azure
@pytest.mark.long
def test_a_rehearsal_resumes_in_a_cloud_which_then_copies_within_its_bucket(user, cloud):
    user.spec("cd $TRAINCTL_CHECKPOINT_DIR; echo $TRAINCTL_CLOUD >> seen; cat seen", cloud="local")
    user.up()
    user.run("resume", "--cloud", "azure", "--yes")
    user.run("resume", "--yes")
    assert user.logs() == ["local", "azure", "azure"]
