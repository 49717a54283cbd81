"""The launcher dies, or meets a `destroy`, in the middle of a request. Whoever comes next leaves nothing."""

import dataclasses

import pytest

from tests.support.clouds import SIMULATED, on, on_simulated
from tests.support.waiting import until

pytestmark = pytest.mark.long

CHANGE = r"(done )?(provider (create|delete)|(user|engine) (PUT|POST|DELETE) (?!.*(/claims/|listManaged)))"
MOST_CHANGES = 160

DURING_UP = [
    "done user PUT .*/job.json",
    "done engine (POST /upload/|PUT .*/locks/)",  # the first thing that it writes is its lock
    "provider create (InstanceGroupManager|VirtualMachineScaleSet)",
    "done provider create (InstanceTemplate|ResourceGroup)",
    "done provider create (InstanceGroupManager|VirtualMachineScaleSet)",
]
DURING_DESTROY = ["done user PUT .*/log/", "done provider delete", "done engine DELETE .*/stacks/"]


def pytest_generate_tests(metafunc):
    if "point" in metafunc.fixturenames:
        points = [(line, 0) for line in (DURING_DESTROY if "destroy" in metafunc.function.__name__ else DURING_UP)]
        if metafunc.config.getoption("--every-kill"):
            points = [(CHANGE, skip) for skip in range(MOST_CHANGES)]
        metafunc.parametrize("point", points, ids=str)


def kill_at(point, user, cloud, *command):
    """The request gets its answer only once the launcher is dead."""
    hook = cloud.events.on(point[0], lambda: launcher.kill(), skip=point[1])
    launcher = user.fork(*command)
    result = launcher.finish(None)
    hook.remove()
    if not hook.fired and point[0] == CHANGE:
        pytest.skip("the command makes fewer changes than this")
    result.expecting(-9)


@pytest.fixture
def idle(user, cloud):
    """Nothing but the command under test removes anything."""
    cloud.scheduler.paused = True
    cloud.compute.software = dataclasses.replace(cloud.compute.software, cloud_init=False)
    user.workspace({"lost_after": "3s"})
    user.spec("sleep 1000", nodes=2, resources={"gpus": "a100-80gb"}, boot_image={"bake": False})


@on_simulated
def test_a_teammate_cleans_up_after_a_killed_up(user, make_user, cloud, idle, point):
    kill_at(point, user, cloud, "up", "--yes", "--detach")
    bob = make_user("bob")
    for run in bob.json("ls", "--all"):
        bob.run("destroy", run["id"], "--yes")
    assert (cloud.of_runs(), cloud.locks()) == ([], [])


@on_simulated
def test_gc_or_destroy_finishes_a_killed_destroy(user, cloud, idle, point):
    user.up("--detach")
    kill_at(point, user, cloud, "destroy", "--yes")
    user.run(*(["gc"] if user.json("status")["reason"] else ["destroy", "--yes"]))
    assert (cloud.of_runs(), cloud.locks()) == ([], [])


@on_simulated
def test_gc_removes_a_launch_that_died_before_its_group(user, cloud, idle):
    kill_at((DURING_UP[3], 0), user, cloud, "up", "--yes")
    assert [found["removed"] for found in user.json("gc", "--dry-run")] == [False]
    assert cloud.of_runs()
    user.run("gc")
    assert (cloud.of_runs(), cloud.locks()) == ([], [])
    assert user.json("status")["reason"] == "lost"


@on(*SIMULATED, with_workspace=False)
def test_a_workspace_that_was_half_made_is_unlocked_and_finished(user, cloud, idle):
    kill_at(("done provider create (Network|VirtualNetwork)", 0), user, cloud, "up", "--yes")
    assert cloud.locks()
    user.run("destroy", "--yes")
    assert cloud.locks() == []
    assert user.up("--detach")["state"] == "provisioning"


@on_simulated
def test_a_destroy_that_comes_while_up_is_creating_leaves_nothing(user, cloud, idle):
    user.workspace()  # nobody dies here, and on a busy machine a live launcher may be silent for 3 s
    destroyers = []

    def destroy_now():
        destroyers.append(user.fork("destroy", "--yes"))
        until(lambda: "Waiting for another trainctl" in destroyers[0].printed()[1])

    cloud.events.on(DURING_UP[2], destroy_now)
    assert user.up(code=1)["reason"] == "destroyed"
    destroyers[0].finish()
    assert (cloud.of_runs(), cloud.locks()) == ([], [])
