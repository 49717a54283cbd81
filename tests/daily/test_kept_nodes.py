"""`keep_nodes` and `up --on`."""

import pytest

from tests.support.clouds import assert_nothing_left, on_every_cloud, on_gcp
from tests.support.user import write_files
from tests.support.waiting import until


@on_every_cloud
def test_a_failed_run_is_corrected_and_run_again_on_its_nodes(user, cloud):
    user.env["KEY"] = "s3cret"
    fields = {"nodes": 2, "setup": "cp deps.txt installed; echo set up", "keep_nodes": "1h", "inputs": {"data": "set"}}
    files = {"deps.txt": "one", "set/x": "data", "old.py": "", "settings.py": "WORD = 'tpyo'"}
    script = """
        python3 -c 'import settings; print(settings.WORD); assert settings.WORD == "typo"' || { touch stale; exit 7; }
        test ! -e stale -a ! -e old.py; echo "$(cat installed $TRAINCTL_INPUT_DIR/data/x) ${#KEY}"
    """
    user.spec(f"echo $TRAINCTL_RUN_ID >> $TRAINCTL_OUTPUT_DIR/runs\n{script}", files, **fields)
    first = user.up(code=1)
    assert (first["reason"], first["nodes_up"], bool(first["kept_until"])) == ("command_failed", 2, True)
    assert user.json("gc") == []
    vms = cloud.billing() if cloud.name == "local" else cloud.compute.vms

    (user.folder / "old.py").unlink()
    write_files(user.folder, {"settings.py": "WORD = 'typo'"})
    assert "see resources.nodes" in user.run("up", "-y", "--on", first["id"], "--set=resources.nodes=1", code=2).err
    second = user.up("--on", first["id"], "--set=secrets=KEY")
    logs = user.logs()
    assert (second["on"], logs.count("onedata 6"), "set up" in logs) == (first["id"], 2, False)
    assert sum("has not changed, and is not copied again" in line for line in logs) == 2
    assert user.download() == {"runs": f"{second['id']}\n".encode()}
    assert user.download(first["id"]) == {"runs": f"{first['id']}\n".encode()}
    assert [bool(run["kept_until"]) for run in user.json("ls")] == [True, False]
    assert [run["id"] for run in user.json("gc")] == [first["id"]]
    assert cloud.name == "local" or cloud.compute.vms == vms

    write_files(user.folder, {"deps.txt": "two", "set/x": "more"})
    user.up("--on", first["id"], "--set=keep_nodes=")
    assert (user.logs().count("set up"), len(user.logs("--grep", "twomore"))) == (2, 2)
    assert_nothing_left(cloud)


def test_kept_nodes_give_a_shell_with_the_jobs_variables_and_go_on_time(user, cloud):
    user.spec("echo $NODE_RANK > seen", nodes=2, keep_nodes="1h")
    first = user.up()
    assert user.run("ssh", "--node", 1, "--", "echo $(cat seen) $NODE_RANK $PET_NNODES").out == "1 1 2\n"
    assert user.json("extend", "--time", "1h")["kept_until"] > first["kept_until"]
    user.up("--on", first["id"], "--set=keep_nodes=1s", "--set=run=true")
    until(lambda: not cloud.billing())
    assert "are gone. Their time was over" in user.run("up", "--on", first["id"], code=2).err


def test_destroy_removes_kept_nodes_and_never_those_of_a_later_live_run(user, cloud):
    user.spec("true", setup="test -d x\nif [ $? -ne 0 ]; then mkdir x; fi", keep_nodes="1h")
    first = user.up(code=1)
    assert "Line 1 of 'setup' failed, and that ends the script unless it has 'set +e': test -d x" in first["message"]
    user.spec("echo began; sleep 1000", keep_nodes="1h")
    second = user.up("--detach", "--on", first["id"])
    until(lambda: "began" in user.logs())
    assert "is still using its nodes" in user.run("up", "--on", first["id"], code=2).err
    assert f"trainctl destroy {second['id']}" in user.run("destroy", first["id"], "--yes", code=3).err
    assert user.json("status")["state"] == "running"
    assert user.json("destroy", "--yes")["kept_until"] is None
    assert_nothing_left(cloud)


@on_gcp
@pytest.mark.long
def test_kept_gpus_cost_and_count_and_the_watchdog_removes_them_if_the_agents_die(user, cloud):
    user.workspace(policy={"max_gpus": 1})
    user.spec("true", resources={"gpus": "t4"}, boot_image={"bake": False}, keep_nodes="2h", zones="us-central1-a")
    run = user.up()
    until(lambda: user.json("status")["cost_usd"] > run["cost_usd"])
    assert [holder["id"] for holder in user.json("team")["gpus"][0]["holders"]] == [run["id"]]
    assert f"{run['id']} (alice): 1" in user.run("up", "--yes", code=2).err
    cloud.compute.vms[0].machine.power_off()
    cloud.ahead, ticks = 3600, len(cloud.scheduler.results)
    until(lambda: len(cloud.scheduler.results) > ticks + 3)
    assert cloud.compute.vms
    cloud.ahead = 2 * 3600 + 60
    until(lambda: not cloud.billing())
