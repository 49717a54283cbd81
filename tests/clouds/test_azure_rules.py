"""Rules from Microsoft's documents that a first run would meet."""

import contextlib
import time
from pathlib import Path

import pytest
import yaml

from tests.simcloud.azure.throttling import Throttling
from tests.simcloud.web import Refusal, Response, Server
from tests.support.clouds import NO_PYTORCH, ONE_PLACEMENT, UNBAKED, assert_nothing_left, on, on_azure, with_images
from tests.support.waiting import until
from trainctl.agent.hosts import vm
from trainctl.clouds.azure import credentials
from trainctl.clouds.azure.api import AzureApi
from trainctl.clouds.azure.errors import explain
from trainctl.records.timings import Timings
from trainctl_infra.azure.names import CUSTOM_ROLES


@pytest.mark.parametrize(("timings", "is_throttled"), [(Timings(), False), (Timings(heartbeat=0.1), True)])
def test_a_slow_deallocation_keeps_within_computes_limit_and_outlasts_throttling(monkeypatch, timings, is_throttled):
    clock, complaints = [7.0], []
    throttling = Throttling(lambda: clock[0])

    def answer(request):
        if request.method == "POST":
            return Response.json({})
        throttling.read(request.path)
        power = "deallocated" if clock[0] > 600 else "deallocating"
        return Response.json({"statuses": [{"code": "ProvisioningState/succeeded"}, {"code": f"PowerState/{power}"}]})

    with contextlib.closing(Server(answer, complaints)) as server:
        monkeypatch.setenv("TRAINCTL_AZURE_MANAGEMENT_URL", server.url)
        monkeypatch.setattr(credentials, "token", lambda audience: "token")
        monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
        AzureApi("s", "eastus", timings).generalize("/providers/Microsoft.Compute/virtualMachines/builder")
    assert (clock[0] > 600, bool(throttling.refused), throttling.refused <= 10, complaints) == (
        True,
        is_throttled,
        True,
        [],
    )


@on_azure
def test_nccl_gets_defaults_that_the_spec_can_change_and_destroy_asks_seldom_while_the_job_saves(user, cloud):
    user.workspace({"poll": "0.02s"})
    show = 'echo "$NCCL_SOCKET_IFNAME $NCCL_IB_DISABLE"'
    user.spec(f"trap 'sleep 4; exit' TERM; {show}; sleep 1000 & wait", env={"NCCL_SOCKET_IFNAME": "mine"}, setup=show)
    user.up("--detach")
    until(lambda: user.logs() == ["mine 1", "mine 1"])
    cloud.throttling = Throttling(time.monotonic, minute=6)  # the tests' heartbeat is ten times as quick, too
    user.run("destroy", "--yes")
    assert cloud.throttling.refused == 0


@on_azure
def test_the_hpc_images_driver_stays_unless_it_is_older_and_infiniband_stays_on(user, cloud):
    script = 'echo "$NCCL_SOCKET_IFNAME [$NCCL_IB_DISABLE] $(modinfo)"'
    user.spec(script, resources={"gpus": "h100:8"}, boot_image=UNBAKED | {"driver": 570})
    user.up()
    assert user.logs()[-1] == "eth0 [] 580.95.05"
    user.up("--set", "boot_image.driver=590")
    assert user.logs()[-1] == "eth0 [] 590.95.05"


@on_azure
def test_the_builder_is_a_size_that_the_subscription_can_have_and_a_failure_names_it(user, cloud):
    cloud.compute.quotas["standardDSv5Family"] = 0
    cloud.compute.builder_errors["Standard_D4as_v5"] = ("SkuNotAvailable", "The size is not available.")
    user.spec("true", boot_image=NO_PYTORCH)
    assert "no VM to bake the boot image on. Tried: Standard_D4as_v5" in user.run("image", "bake", "--yes", code=1).err
    user.workspace(azure={"builder_machine": "Standard_D8as_v5", "secure_boot": True})
    image = user.json("image", "bake", "--yes")
    definition = cloud.find(image["id"].partition("/versions/")[0])
    assert {"name": "SecurityType", "value": "TrustedLaunch"} in definition["features"]

    def race():
        raise Refusal(409, "Cannot delete resource while nested resources exist.", "CannotDeleteResource")

    raced = cloud.events.on("provider delete GalleryImage$", race)
    user.run("image", "rm", image["name"], "--yes")
    assert (raced.fired, len(cloud.baked)) == (1, 1)
    assert_nothing_left(cloud)


@on_azure
def test_a_group_that_seems_missing_for_a_while_keeps_its_watchdog(user, cloud):
    with_images(cloud, cloud_init=False)
    user.workspace({"recheck": "2s"}, azure=ONE_PLACEMENT)
    user.spec("true")
    cloud.events.refuse("watchdog GET /subscriptions/[^/]+/resourceGroups/[^/]+$", 404, times=3)
    user.up("--detach")
    until(lambda: any(result.get("find_group_again") == "Succeeded" for result in cloud.scheduler.results))
    assert (len(cloud.scheduler.timers()), cloud.events.matching("watchdog DELETE")) == (1, [])


@on("azure", with_workspace=False)
def test_a_role_that_was_never_made_and_a_container_deleted_by_hand_block_nothing(user, cloud):
    def die():
        launcher.kill()
        raise Refusal(500, "The request never arrived.")

    user.workspace({"lost_after": "3s"})
    cloud.events.on("provider create RoleDefinition", die)
    launcher = user.fork("workspace", "up", "--cloud", "azure", "--yes")
    launcher.finish(-9)
    user.run("workspace", "up", "--cloud", "azure", "--yes")
    assert len(cloud.of_kind("RoleDefinition")) == len(CUSTOM_ROLES)
    cloud.forget(next(iter(cloud.of_kind("RoleDefinition"))))
    user.run("workspace", "destroy", "--cloud", "azure", "--yes")
    assert cloud.kinds() == []


@pytest.mark.parametrize(
    ("resources", "zone", "expected"),
    [
        ({"gpus": "t4", "nodes": 2}, "eastus", (1, False, True)),
        ({"gpus": "t4", "nodes": 2, "spot": True}, "eastus", (1, False, False)),
        ({"gpus": "h100:8"}, "eastus", (1, False, False)),
        ({"gpus": "h100:8", "nodes": 2}, "eastus", (None, True, False)),
        ({"gpus": "h100:8", "nodes": 2, "placement": "compact"}, 2, (5, True, True)),
    ],
)
def test_fault_domains_placement_groups_and_kernel_modules(cli, resources, zone, expected):
    Path("spec.yaml").write_text(
        yaml.safe_dump({"cloud": "azure", "run": "torchrun x", "resources": resources, "zones": [zone]})
    )
    found = cli("preview", "--json").json()
    (made,) = (one["inputs"] for one in found["resources"] if one["type"].endswith(":VirtualMachineScaleSet"))
    assert (
        made.get("platformFaultDomainCount"),
        made["singlePlacementGroup"],
        "proximityPlacementGroup" in made,
    ) == expected
    assert ("580-server-open" in str(found["recipe"])) == (resources["gpus"] != "t4")


def test_a_container_gets_nccls_settings_and_the_gpus_devices(tmp_path, monkeypatch):
    (settings := tmp_path / "nccl.conf").touch()
    (tmp_path / "nvidia0").symlink_to("/dev/null")
    (tmp_path / "nvidia-caps").mkdir()
    monkeypatch.setattr(vm, "NCCL_SETTINGS", (str(settings), str(tmp_path / "missing")))
    monkeypatch.setattr(vm, "DEVICES", tmp_path)
    options = vm.VmHost({"tools": ""}, tmp_path).container_options()
    assert [one for one in options if str(tmp_path) in one] == [
        f"--device={tmp_path}/nvidia0",
        f"--volume={settings}:{settings}:ro",
    ]


def test_a_subscription_in_another_tenant_names_the_cure():
    assert "az account set -s ID" in str(explain("InvalidAuthenticationTokenTenant: wrong issuer", "ID", 401))
