"""Waiting and moving on the simulated clouds, with no launcher."""

import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from tests.support.clouds import SIMULATED, UNBAKED, assert_nothing_left, on, on_gcp, on_simulated, with_images
from tests.support.training import Training, weights
from tests.support.user import PROGRAM
from tests.support.waiting import until

ZONES = {"gcp": ["us-central1-a", "us-central1-b", "us-east4-a"], "azure": ["eastus-1", "eastus-2", "westus2-1"]}
OTHER_REGION = {"gcp": "us-east4", "azure": "westus2"}
STOCK_OUT = {
    "gcp": ("ZONE_RESOURCE_POOL_EXHAUSTED", "The zone does not have enough resources available"),
    "azure": ("ZonalAllocationFailed", "We do not have sufficient capacity for the requested VM size in this zone."),
}
TWICE = "echo attempt $TRAINCTL_ATTEMPT; [ $TRAINCTL_ATTEMPT = 2 ] || sleep 1000"


def groups_with_vms(cloud):
    return [group.zone for group in list(cloud.compute.groups.values()) if group.vms]


@on_simulated
def test_a_run_changes_zone_and_then_region_and_ends_with_the_same_weights(user, cloud, tmp_path, shared_folder):
    first, second, third = zones = ZONES[cloud.name]
    user.workspace({"placement_wait": "5s"}, **{cloud.name: {"failover_regions": [OTHER_REGION[cloud.name]]}})
    user.run("workspace", "up", "--yes")
    training = Training(user, tmp_path, steps=200, every=1000, zones=zones)
    training.brake(20)
    most = []
    cloud.every(0.05, lambda: most.append(len(groups_with_vms(cloud))))
    user.up("--detach")
    until(lambda: len(training.executed()) > 20)

    cloud.compute.zone_errors[first], cloud.compute.zone_room[first] = STOCK_OUT[cloud.name], 1
    user.run("preempt", "--node", 1)
    until(lambda: groups_with_vms(cloud) == [second])
    before = len(training.executed())
    until(lambda: len(training.executed()) > before + 1)

    assert user.json("preempt", "--all", "--outage", "1h")["zones"] == [second]
    until(lambda: groups_with_vms(cloud) == [third])
    training.brake(200)
    until(lambda: not cloud.billing() and not cloud.scheduler.timers())

    status = user.json("status")
    assert (status["state"], [attempt["zone"] for attempt in status["history"]]) == ("succeeded", zones)
    assert (training.executed(), max(most)) == (list(range(200)), 1)
    # The image was baked before the second region was added. Only Azure's images belong to regions.
    copies = cloud.events.matching("done user PATCH .*/galleries/.*/versions/")
    assert len(copies) == {"gcp": 0, "azure": 1}[cloud.name]
    assert weights(user.download()["model.pt"]) == training.undisturbed(shared_folder)
    user.run("gc")
    assert_nothing_left(cloud)


@on_simulated
@pytest.mark.first
def test_a_queued_run_starts_by_itself_and_outlasts_an_outage_of_many_leases_for_free(user, cloud):
    zone = ZONES[cloud.name][0]
    user.workspace({"lease": "3s", "recheck": "30s", "placement_wait": "2s", "lost_after": "4s"})
    user.spec(TWICE, resources={"spot": True}, zones=[zone])
    cloud.compute.zone_errors[zone] = STOCK_OUT[cloud.name]
    status = user.up("--detach", "--queue")
    assert (status["state"], status["waiting"]["for"], status["cost_usd"]) == ("queued", "capacity", 0)
    del cloud.compute.zone_errors[zone]
    until(lambda: "attempt 1" in user.logs())

    cloud.compute.zone_errors[zone] = STOCK_OUT[cloud.name]
    user.run("preempt", "--all")
    early = until(lambda: not cloud.compute.vms and (status := user.json("status"))["waiting"] and status)
    late = until(lambda: (status := user.json("status"))["time"]["waiting"] > early["time"]["waiting"] + 40 and status)
    assert (late["state"], late["waiting"]["since"], user.json("gc")) == ("recovering", early["waiting"]["since"], [])
    assert late["cost_usd"] == pytest.approx(early["cost_usd"], abs=0.0001)
    del cloud.compute.zone_errors[zone]
    until(lambda: not cloud.billing())
    assert user.json("status")["state"] == "succeeded"


@on_simulated
def test_a_cluster_whose_agents_never_report_is_deleted_and_goes_nowhere_else(user, cloud):
    with_images(cloud, cloud_init=False)
    user.spec("true", nodes=2, resources={"spot": True})
    user.up("--detach")
    cloud.ahead = 302
    until(lambda: not cloud.scheduler.timers())
    assert (cloud.billing(), len(cloud.events.matching("done .* (POST .*/resize|PATCH)"))) == ([], 1)
    status = user.json("status")
    assert (status["reason"], "cloud-init" in status["message"]) == ("boot_failed", True)


@on_gcp
def test_placements_without_quota_are_left_out_with_a_warning(user, cloud):
    user.workspace(gcp={"failover_regions": ["us-east4"]})
    user.spec("true", resources={"gpus": "t4"})
    cloud.compute.quotas |= {("us-east4", "NVIDIA_T4_GPUS"): 0, "INSTANCE_GROUP_MANAGERS": 2}
    checks = {check["name"]: check for check in user.json("doctor", "spec.yaml", code=None)}
    assert checks["machine"]["detail"].endswith("us-central1-a, us-central1-b")
    assert "NVIDIA_T4_GPUS in us-east4 has 0 of 0 free" in checks["placements"]["detail"]
    assert "INSTANCE_GROUP_MANAGERS has 2 of 2 free, and the run needs 3" in checks["placements"]["detail"]


@on(*SIMULATED, with_workspace=False)
def test_a_workspace_and_a_live_run_of_the_first_release_survive_the_upgrade(user, cloud, tmp_path):
    """first-release.tar.xz has the three packages of commit d0d0cd8, without the page's files."""
    with tarfile.open(Path(__file__).with_name("first-release.tar.xz")) as archive:
        archive.extractall(released := tmp_path / "released", filter="data")
    file, env = user.folder / "trainctl.workspace.yaml", user.env
    timings = yaml.safe_load(file.read_text())["timings"]
    file.write_text(yaml.safe_dump({"timings": {name: timings[name] for name in ("poll", "heartbeat", "recheck")}}))
    user.spec("echo attempt $TRAINCTL_ATTEMPT; sleep 1000", resources={"spot": True}, boot_image=UNBAKED, name="old")
    user.program = [sys.executable, "-m", "trainctl"]
    user.env = env | {"PYTHONPATH": ":".join([*map(str, released.iterdir()), env["PYTHONPATH"]])}
    assert "placements" not in user.up("--detach")
    user.program, user.env = PROGRAM, env

    user.spec("true", boot_image=UNBAKED, name="new")
    status = user.up()
    assert (status["placements"], f"workspace up --cloud {cloud.name}" in status["warnings"][0]) == (1, True)
    user.run("workspace", "up", "--cloud", cloud.name, "--yes")
    status = user.up()
    assert (status["placements"] > 1, status["warnings"]) == (True, [])

    assert "has one placement" in user.run("preempt", "old", "--all", "--outage", "1m", code=2).err
    user.run("preempt", "old", "--all")
    until(lambda: "attempt 2" in user.logs("old"))
    user.run("extend", "old", "--time", "1h")
    cloud.ahead = 26 * 3600
    until(lambda: not cloud.billing())
    user.run("destroy", "old", "--yes")
    assert_nothing_left(cloud)
