"""What is found out before anything is created: quota, rights, the team's GPUs, and the engine's diff."""

import re

import pytest

from tests.support.clouds import SIMULATED, UNBAKED, on, on_gcp, on_simulated, with_images
from tests.support.waiting import until

QUOTAS = {"gcp": "NVIDIA_T4_GPUS", "azure": "Standard NCASv3_T4 Family"}
SPOT_QUOTAS = {"gcp": "PREEMPTIBLE_NVIDIA_T4_GPUS", "azure": "lowPriorityCores"}
RIGHTS = {"gcp": "compute.images.create", "azure": "Microsoft.Authorization/roleAssignments/write"}
APIS = {"gcp": "workflows", "azure": "Microsoft.Logic"}


def by_name(checks):
    return {check["name"]: check for check in checks}


@on(*SIMULATED, with_workspace=False)
def test_too_little_quota_is_refused_before_anything_is_made(user, cloud):
    user.spec("torchrun x", nodes=2, resources={"gpus": "t4"})
    cloud.compute.quotas[QUOTAS[cloud.name]] = 1
    assert f"{QUOTAS[cloud.name]} has 1 of 1 free, and the run needs" in user.run("up", "--yes", code=3).err
    assert cloud.kinds() == []

    cloud.compute.quotas[SPOT_QUOTAS[cloud.name]] = 64
    spot = by_name(user.json("doctor", "spec.yaml", "--set", "resources.spot=true"))
    assert (spot["quota"]["status"], spot["workspace"]["status"]) == ("ok", "warning")
    cloud.iam.denied.add(RIGHTS[cloud.name])
    cloud.iam.disabled_apis.add(APIS[cloud.name])
    found = by_name(user.json("doctor", "spec.yaml", code=3))
    for name, cause in (("quota", QUOTAS), ("rights", RIGHTS), ("APIs", APIS)):
        assert (found[name]["status"], cause[cloud.name] in found[name]["detail"]) == ("failed", True)


def test_doctor_names_missing_credentials(cli):
    assert by_name(cli("doctor", "--cloud", "gcp", "--json", code=3).json())["credentials"]["status"] == "failed"


@on_gcp
@pytest.mark.long
def test_launches_that_race_stay_within_the_teams_gpus(user, make_user, cloud):
    with_images(cloud, cloud_init=False)
    users = [user, make_user("bob")]
    for one in users:
        one.workspace(policy={"max_gpus": 3})
        one.spec("torchrun x", resources={"gpus": "t4:2"}, boot_image=UNBAKED)
    launches = [one.fork("up", "--yes", "--detach") for one in users]
    admitted, refused = sorted((launch.finish(None) for launch in launches), key=lambda result: result.code)
    assert (admitted.code, refused.code) == (0, 2)
    (holder,) = user.json("ls", "--all")
    assert f"{holder['id']} ({holder['owner']}): 2" in refused.err

    queued = []
    for one in users:
        queued.append(one.fork("up", "--yes", "--detach", "--queue", "--json"))
        until(lambda: "Queued as" in queued[-1].printed()[1] or queued[-1].has_ended())
    (use,) = user.json("team")["gpus"]
    assert (use["in_use"], use["quota"], [run["owner"] for run in use["queued"]]) == (2, 3, ["alice", "bob"])
    assert [run["cost_usd"] for run in use["queued"]] == [0, 0]
    user.run("destroy", holder["id"], "--yes")
    first = queued[0].finish().json()
    assert first["created"] > use["queued"][0]["created"]
    assert [run["state"] for run in user.json("ls", "--all")] == ["provisioning", "queued", "cancelled"]
    user.run("destroy", use["queued"][1]["id"], "--yes")
    assert queued[1].finish(1).json()["reason"] == "destroyed"
    spent = user.json("team")["owners"]
    assert sum(one["runs"] for one in spent) == 3
    hours = sum(run["gpu_hours"] for run in user.json("ls", "--all"))
    assert (hours > 0, sum(one["gpu_hours"] for one in spent)) == (True, pytest.approx(hours, abs=0.011))


def operations(found, stack):
    return {change["operation"] for change in found["changes"] if change["stack"] == stack}


@on(*SIMULATED, with_workspace=False)
def test_live_in_a_new_account_would_create_what_the_offline_preview_shows(user, cloud):
    user.spec("true")
    found = user.json("preview", "--live")
    assert {change["operation"] for change in found["changes"]} == {"create"}
    offline, live = ({(one["type"], one["name"]) for one in found[key]} for key in ("resources", "changes"))
    assert live <= offline
    assert all(name.endswith(("-state", "-kept")) or "-you-" in name for _, name in offline - live)
    assert cloud.kinds() == []


@on_simulated
@pytest.mark.long
def test_live_shows_what_differs_from_the_account_and_changes_nothing(user, cloud):
    user.spec("true")
    found = user.json("preview", "--live")
    assert [operations(found, stack) for stack in ("workspace", "image", "run")] == [{"same"}, set(), {"create"}]
    user.workspace(labels={"team": "vision"})
    assert re.search(r"\n~ +workspace .* (labels|tags)\n", user.run("preview", "--live").out)
    assert not cloud.events.matching("provider (create|delete)")
    assert "vision" not in str(cloud.resources)
