"""Boot images, on both simulated clouds."""

import pytest

from tests.support.clouds import NO_PYTORCH, UNBAKED, assert_nothing_left, on_gcp, on_simulated, with_images
from tests.support.waiting import until

pytestmark = pytest.mark.long

BUILDER = "done provider create (Instance|VirtualMachine)$"
AWKWARD = 'it\'s "q" $(id) {{ 7*7 }} ${x} %{y} %h é'
RECIPE = {"apt": ["ffmpeg"], "pip": ["greeting"], "run": f"cat > /opt/note <<'END'\n{AWKWARD}\nEND"}
CHECK = "python -c 'import greeting, torch; print(greeting.TEXT)'; cat $(dirname $(command -v python))/../../../note"


@on_simulated
def test_two_launches_that_race_bake_once_and_an_image_in_use_stays(user, make_user, cloud, tmp_path):
    users = [user, make_user("bob")]
    for one in users:
        one.spec(f"{CHECK}; until [ -e {tmp_path}/go ]; do sleep 0.2; done", boot_image=RECIPE)
    launches = [one.fork("up", "--yes", "--detach") for one in users]
    shown = [launch.finish().err for launch in launches]
    assert len(cloud.events.matching(BUILDER)) == 1
    assert sorted("Waiting for another trainctl that is baking" in text for text in shown) == [False, True]
    for one in users:
        until(lambda: one.logs() == ["from the image", AWKWARD])  # noqa: B023
    assert not any(call[0] == "apt-get" for vm in cloud.compute.vms for call in vm.machine.calls())
    assert all(
        next(vm.machine.root.glob("var/lib/trainctl/agent-*/dependencies")).is_symlink() for vm in cloud.compute.vms
    )

    newest, _ = user.json("image", "ls")
    assert (newest["state"], newest["packages"]) == ("ready", ["ffmpeg", "greeting"])
    assert newest["name"] == user.json("preview")["recipe"]["hash"]
    assert "A live run needs this image" in user.run("image", "rm", newest["name"], "--yes", code=2).err
    (tmp_path / "go").touch()
    until(lambda: not cloud.billing())
    user.run("image", "rm", newest["name"][:8], "--yes")
    assert (len(user.json("image", "ls")), len(cloud.baked)) == (1, 1)


@on_simulated
def test_a_failed_bake_shows_its_log_and_leaves_no_vm(user, cloud):
    user.spec("true", boot_image=NO_PYTORCH | {"run": "echo compiling; echo 'ext.c: no such file' >&2; exit 4"})
    status = user.up(code=1)
    assert (status["reason"], status["cost_usd"]) == ("boot_failed", 0)
    assert "exited with code 4" in status["message"]
    assert status["message"].endswith("  | compiling\n  | ext.c: no such file")
    assert_nothing_left(cloud)
    assert len(user.json("image", "ls")) == len(cloud.baked) == 1


@on_simulated
def test_a_builder_ends_by_itself_after_its_launcher_was_killed(user, make_user, cloud):
    with_images(cloud, cloud_init=False)
    user.workspace({"bake": "1h"})
    user.spec("true", boot_image={"apt": ["ffmpeg"]})
    cloud.events.on(BUILDER, lambda: launcher.kill())
    launcher = user.fork("up", "--yes")
    launcher.finish(-9)
    assert cloud.billing()
    cloud.ahead = 5401
    until(lambda: not cloud.billing())
    assert [found["id"] for found in make_user("bob").json("gc", "--all")] == ["workspace"]
    assert_nothing_left(cloud)


@on_gcp
def test_a_silent_builder_is_given_up_and_destroy_stops_a_bake(user, cloud):
    with_images(cloud, cloud_init=False)
    user.spec("true", boot_image={"apt": ["ffmpeg"]})
    launcher = user.fork("up", "--yes", "--json")
    until(lambda: cloud.events.matching(BUILDER))
    user.run("destroy", "--yes")
    assert launcher.finish(1).json()["reason"] == "destroyed"
    user.workspace({"boot_patience": "1s"})
    assert "fell silent" in user.run("image", "bake", "--yes", code=1).err
    assert_nothing_left(cloud)


@on_gcp
def test_an_image_that_was_deleted_by_hand_is_baked_again(user, cloud):
    cloud.forget(cloud.baked.popitem()[0])
    user.spec("true")
    assert user.json("image", "bake", "--yes")["id"] in cloud.baked


@on_gcp
def test_without_baking_each_node_runs_the_same_recipe_on_one_exact_image(user, cloud):
    user.spec(CHECK, boot_image=RECIPE | {"bake": False})
    assert user.up()["image"].endswith("/ubuntu-2404-lts-amd64-v20261201")
    assert user.logs()[-2:] == ["from the image", AWKWARD]
    status = user.up("--set", "boot_image.run=apt-get install no-such-package", code=1)
    assert status["reason"] == "boot_failed"
    assert "Unable to locate package" in status["failures"][0]["last_lines"][-1]
    assert not cloud.events.matching(BUILDER)


@on_gcp
def test_a_node_that_lacks_a_gpu_is_not_ready(user, cloud):
    with_images(cloud, missing_gpus=1)
    user.workspace({"boot_patience": "6s"})
    user.spec("echo trained", resources={"gpus": "t4:2"}, boot_image=UNBAKED)
    status = user.up(code=1)
    assert (status["reason"], status["attempts"]) == ("boot_failed", 0)
    assert status["failures"][0]["last_lines"] == ["The driver sees 1 of 2 GPUs."]
    assert_nothing_left(cloud)
