"""Reservations, flex-start, fabrics and local NVMe, from the launch to the job's own view."""

import pytest

from tests.support.clouds import UNBAKED, assert_nothing_left, on_azure, on_gcp, with_images
from tests.support.waiting import until

pytestmark = pytest.mark.long

STOCK_OUT = ("ZONE_RESOURCE_POOL_EXHAUSTED", "The zone does not have enough resources.")
SHOW = """
    env | grep -E '^(NCCL|LD_LIBRARY|TMPDIR|TRAINCTL_(INPUT|CHECKPOINT|SCRATCH)_DIR)' > $TRAINCTL_OUTPUT_DIR/env
    cp ~/../shims.log $TRAINCTL_OUTPUT_DIR/calls
"""


def seen_by_the_job(user):
    """Its variables, and its VM's calls of system programs."""
    files = user.download()
    variables = dict(line.split("=", 1) for line in files["env"].decode().splitlines())
    return variables, [line.split("\t")[:-1] for line in files["calls"].decode().splitlines()]


def assert_on_an_array(variables, calls, disks):
    (create,) = (call for call in calls if call[:2] == ["mdadm", "--create"])
    assert (f"--raid-devices={disks}" in create, len({word for word in create if "/nvme" in word})) == (True, disks)
    assert not any(word.endswith("nvme0n1") for word in create), "that is the boot disk"
    (folder,) = (call[-1] for call in calls if call[0] == "mount")
    for name in ("TMPDIR", "TRAINCTL_INPUT_DIR", "TRAINCTL_CHECKPOINT_DIR", "TRAINCTL_SCRATCH_DIR"):
        assert variables[name].startswith(f"{folder}/")


@on_gcp
def test_a_reservation_bound_run_finds_its_zone_and_has_roce_and_nvme(user, cloud):
    cloud.compute.zone_errors["us-central1-b"] = STOCK_OUT
    cloud.compute.quotas["GPUS_ALL_REGIONS"] = 0  # a reservation has held its quota since it was made
    cloud.compute.reservations.supply("block", "us-central1-b", "a3-ultragpu-8g", 3, in_use=1, deploymentType="DENSE")
    falls_back = "echo '[0] NCCL INFO Using network Socket' > $(env | sed -n 's/^NCCL.DEBUG.FILE=//p')"
    resources = {"machine": "a3-ultragpu-8g", "reservation": "block"}
    user.spec(SHOW + f"    {falls_back}", nodes=2, resources=resources, boot_image=UNBAKED)
    for change, cause in [
        ("nodes=3", "has 2 of its 3 VMs free, and the run needs 3. Add --queue"),
        ("machine=a4-highgpu-8g", "Set 'machine: a3-ultragpu-8g'"),
        ("reservation=other", "has no reservation called other"),
    ]:
        assert cause in user.run("up", "--yes", f"--set=resources.{change}", code=2).err

    status = user.up()
    assert (status["placement"]["zone"], status["purchase"]) == ("us-central1-b", "reservation")
    assert any("NCCL uses TCP sockets" in warning for warning in status["warnings"])
    variables, calls = seen_by_the_job(user)
    assert (variables["NCCL_SOCKET_IFNAME"], variables["LD_LIBRARY_PATH"][-20:]) == ("enp0s0", "/usr/local/gib/lib64")
    assert any("nccl-gib-plugins" in call for call in calls)
    assert_on_an_array(variables, calls, 32)
    assert_nothing_left(cloud)


@on_gcp
def test_tcpxo_gets_its_interfaces_in_the_order_of_the_gpus_and_too_few_networks_mean_one_interface(user, cloud):
    user.spec(SHOW, nodes=2, resources={"machine": "a3-megagpu-8g"}, zones="us-central1-a", boot_image=UNBAKED)
    cloud.compute.quotas["NETWORKS"] = 5
    assert "one network interface, and no GPUDirect-TCPXO. The quota NETWORKS" in str(user.json("doctor", "spec.yaml"))
    del cloud.compute.quotas["NETWORKS"]
    assert user.up()["warnings"] == []
    variables, calls = seen_by_the_job(user)
    assert variables["NCCL_FASTRAK_IFNAME"] == ",".join(f"enp{n}s0" for n in range(1, 9))
    assert any("--name=trainctl-rxdm" in call for call in calls)
    assert_nothing_left(cloud)


@on_gcp
@pytest.mark.first
def test_a_flex_start_run_queues_with_no_launcher_and_saves_before_its_time_ends(user, cloud):
    cloud.compute.zone_errors["us-central1-a"] = STOCK_OUT
    user.workspace({"last_save": "10m"})
    script = "trap 'echo saved > $TRAINCTL_CHECKPOINT_DIR/last; exit' TERM; sleep 1000 & wait"
    resources = {"gpus": "t4", "flex_start": True}
    user.spec(script, nodes=2, resources=resources, zones="us-central1-a", limits={"time": "50s"}, boot_image=UNBAKED)
    assert user.up("--detach")["state"] == "queued"

    cloud.ahead, ticks = 3 * 24 * 3600, len(cloud.scheduler.results)
    until(lambda: len(cloud.scheduler.results) > ticks + 3)
    (group,) = cloud.compute.groups.values()
    waiting = user.json("status")
    assert (group.deleting, group.vms, waiting["state"], waiting["cost_usd"]) == (False, {}, "queued", 0)
    assert "flex-start" in user.run("extend", "--time", "1h", code=2).err
    cloud.ahead = 0
    cloud.compute.zone_errors.clear()

    until(lambda: not cloud.billing())
    assert cloud.now() < group.ends
    status = user.json("status", code=None)
    assert (status["reason"], status["purchase"], status["attempts"]) == ("time_limit", "flex_start", 1)
    assert user.download("--checkpoint") == {"last": b"saved\n"}


@on_gcp
def test_the_watchdog_ends_a_flex_start_request_that_has_waited_too_long(user, cloud):
    cloud.compute.zone_errors["us-central1-a"] = STOCK_OUT
    resources = {"gpus": "t4", "flex_start": True}
    user.spec("true", resources=resources, zones="us-central1-a", limits={"capacity_wait": "2h"}, boot_image=UNBAKED)
    user.up("--detach")
    cloud.ahead = 3 * 3600
    until(lambda: not cloud.billing())
    user.run("destroy", "--yes")
    assert_nothing_left(cloud)


@on_azure
def test_a_reserved_run_on_azure_gets_its_vms_in_a_full_zone(user, cloud):
    cloud.compute.zone_errors["eastus-2"] = ("ZonalAllocationFailed", "There is no capacity.")
    cloud.compute.quotas["StandardNCADSA100v4Family"] = 0
    cloud.supply_reservation("a100s", "Standard_NC48ads_A100_v4", 2, zones=["2"])
    user.spec(SHOW, nodes=2, resources={"gpus": "a100-80gb:2", "reservation": "a100s"}, boot_image=UNBAKED)
    assert "reserves no Standard_NC4as_T4_v3" in user.run("up", "--yes", "--set=resources.gpus=t4", code=2).err
    status = user.up()
    assert (status["placement"]["zone"], status["purchase"]) == ("eastus-2", "reservation")
    assert_on_an_array(*seen_by_the_job(user), 2)
    assert_nothing_left(cloud)


@on_azure
def test_a_node_is_not_ready_until_all_its_infiniband_ports_are_active(user, cloud):
    with_images(cloud, ports_down=1)
    user.workspace({"boot_patience": "10m"})
    user.spec(SHOW, nodes=2, resources={"gpus": "a100:8"}, zones=[1], boot_image=UNBAKED)
    user.up("--detach")
    until(lambda: len(user.logs("--grep", "Waiting for")) == 2)
    assert user.json("status")["attempts"] == 0
    for vm in cloud.compute.vms:
        (vm.machine.root / "sys/class/infiniband/mlx5_ib0/ports/1/state").write_text("4: ACTIVE\n")
    user.run("wait")
    variables, _ = seen_by_the_job(user)
    assert (variables["NCCL_IB_HCA"], "NCCL_IB_DISABLE" in variables) == ("mlx5_ib", False)
