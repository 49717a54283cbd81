"""What every cloud must do alike. Each run here goes through the real command line and real agents."""

import importlib
import json
import re
import signal

import psutil
import pytest

from tests.support.clouds import assert_nothing_left, on_every_cloud
from tests.support.folders import contents, list_files
from tests.support.waiting import until

pytestmark = on_every_cloud

AWKWARD = 'it\'s "q" $(touch pwned) `id` {{ 7*7 }} ${x} %{y} %h 100%\nsecond line \\n é'


def test_nodes_get_the_cluster_and_the_users_text_and_their_results_outlive_them(user, cloud):
    script = """
        import json, os, trainctl
        rank = os.environ["NODE_RANK"]
        seen = dict(os.environ, hosts=open(os.environ["TRAINCTL_HOSTFILE"]).read(), setup=open("setups").read())
        json.dump(seen, open(f"{os.environ['TRAINCTL_OUTPUT_DIR']}/{rank}.json", "w"))
        open("kept é.txt", "w").write(rank)
        print("hello from", rank)
    """
    user.spec(
        "python3 show.py",
        {"show.py": script},
        nodes=2,
        name=AWKWARD,
        setup="export LEAK=1; echo once >> setups",
        env={"TEXT": AWKWARD},
        labels={"Cost Center": AWKWARD},
        outputs=["kept é.txt"],
    )
    status = user.up()
    assert (status["state"], status["reason"], status["nodes_up"]) == ("succeeded", "completed", 0)
    assert (status["name"], status["owner"], status["cloud"]) == (AWKWARD, "alice", cloud.name)
    assert_nothing_left(cloud)

    files = user.download()
    first, second = json.loads(files["0.json"]), json.loads(files["1.json"])
    for rank, seen in enumerate((first, second)):
        assert (seen["TEXT"], seen["setup"], "LEAK" in seen) == (AWKWARD, "once\n", False)
        assert (seen["NUM_NODES"], seen["PET_NNODES"], seen["PET_NODE_RANK"]) == ("2", "2", str(rank))
        assert (seen["TRAINCTL_RUN_ID"], seen["TRAINCTL_ATTEMPT"]) == (status["id"], "1")
        assert seen["MASTER_ADDR"] == seen["TRAINCTL_NODE_IPS"].split()[0] == seen["hosts"].split()[0]
    assert first["MASTER_PORT"] == second["MASTER_PORT"] == second["PET_MASTER_PORT"]
    assert files["kept é.txt"] == b"0"
    assert user.download("--node", 1)["kept é.txt"] == b"1"
    assert user.logs("--node", 1) == ["hello from 1"]
    assert [run["id"] for run in user.json("ls")] == [status["id"]]


def test_a_failure_on_one_node_stops_the_others_and_keeps_the_files(user, cloud):
    user.spec(
        """
        echo partial > $TRAINCTL_OUTPUT_DIR/$NODE_RANK.txt
        if [ $NODE_RANK = 0 ]; then sleep 1000; fi
        sleep 1; echo out of memory; exit 7
        """,
        nodes=2,
    )
    shown = user.run("up", "--yes", code=1).out
    assert "Last lines of node 1 (exit code 7):\n  | out of memory" in shown
    status = user.json("wait", code=1)
    assert (status["state"], status["reason"], status["exit_code"]) == ("failed", "command_failed", 7)
    assert user.download()["1.txt"] == b"partial\n"
    assert_nothing_left(cloud)


def test_a_teammate_with_an_empty_home_destroys_a_live_run_which_saves_first(user, make_user, cloud):
    user.spec("trap 'echo saved > $TRAINCTL_OUTPUT_DIR/last; exit 0' TERM; echo ready; sleep 1000 & wait")
    run_id = user.up("--detach")["id"]
    until(lambda: "ready" in user.logs())
    assert user.json("status")["state"] == "running"
    bob = make_user("bob")
    if cloud.name == "local":
        bob.env["TRAINCTL_HOME"] = str(user.home)  # there, the home is the account
    assert bob.json("ls") == []
    assert [run["owner"] for run in bob.json("ls", "--all")] == ["alice"]
    assert "--yes" in bob.run("destroy", run_id, code=2).err
    assert bob.json("gc", "--all") == []

    status = bob.json("destroy", run_id[:-2], "--yes")
    assert (status["state"], status["reason"]) == ("cancelled", "destroyed")
    assert_nothing_left(cloud)
    assert user.download() == {"last": b"saved\n"}

    assert user.json("destroy", "--purge", "--yes")["reason"] == "destroyed"
    assert (user.download(), user.logs()) == ({}, [])


@pytest.mark.long
@pytest.mark.first
def test_ctrl_c_detaches_and_the_time_limit_ends_the_run_with_no_launcher(user, cloud):
    user.spec("echo ready; sleep 1000", limits={"time": "20s" if cloud.name == "local" else "60s"})
    launcher = user.start("up", "--yes")
    until(lambda: "[node-0] ready" in launcher.printed()[0])
    launcher.process.send_signal(signal.SIGINT)
    assert "The run goes on" in launcher.finish(130).err
    until(lambda: not cloud.billing())
    assert user.json("status")["reason"] == "time_limit"
    user.run("gc")
    assert_nothing_left(cloud)


@pytest.mark.long
def test_a_workspace_with_results_goes_only_with_purge(user, cloud):
    user.spec("true")
    user.up()
    destroy = ("workspace", "destroy", "--cloud", cloud.name, "--yes")
    assert "--purge" in user.run(*destroy, code=2).err
    assert user.json("workspace", "show", "--cloud", cloud.name)["exists"]
    assert not user.json(*destroy, "--purge")["exists"]
    assert cloud.kinds() == []
    if cloud.name != "local":  # `doctor` must ask for every right that all this has needed
        readiness = importlib.import_module(f"trainctl.clouds.{cloud.name}.checks")
        needed = {right for right in cloud.iam.used if not right.endswith("/read")}
        needed.discard("storage.buckets.setIamPolicy")  # whoever makes a bucket has this on it
        assert needed <= {
            right for name, rights in vars(readiness).items() if name.startswith(("FOR_", "ON_")) for right in rights
        }
    assert user.json("ls") == []


def test_a_secret_reaches_the_job_and_nothing_else(user, cloud, tmp_path):
    value = "s3cr3t-Zq9 $(id)\nsecond-l1ne-of-it"
    script = f"""
        printf %s "$TOKEN" > {tmp_path}/seen
        echo "the token is $TOKEN"
        until [ -e {tmp_path}/go ]; do sleep 0.1; done
        python3 -c 'import os; raise KeyError(os.environ["TOKEN"])'
    """
    user.spec(script, setup='test -n "$TOKEN"', secrets=["TOKEN"])
    assert "unset or empty: TOKEN" in user.run("up", "--yes", code=2).err
    assert cloud.name == "local" or all(line.endswith(("/skus", "/prices")) for line in cloud.events.lines)
    user.env["TOKEN"] = value
    shown = [user.run("preview", "--json"), user.run("validate", "--json"), user.run("up", "--yes", "--detach")]
    until(lambda: "the token is ***" in user.logs())
    assert (tmp_path / "seen").read_text() == value

    texts = [" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"])]
    if cloud.name == "local":
        (private,) = user.home.glob("local/*/secrets.json")
        assert private.stat().st_mode & 0o077 == 0
        disks = [path for path in list_files(user.home) if path != private]
    else:
        texts += [str(cloud.resources), *map(str, cloud.objects().values())]
        disks = [
            path for vm in cloud.compute.vms for top in ("etc", "var") for path in list_files(vm.machine.root / top)
        ]
        assert len(cloud.secrets) == 1
    texts += map(str, contents(disks).values())
    (tmp_path / "go").touch()
    shown += [user.run("wait", code=1), user.run("logs")]
    assert "KeyError: '***" in shown[-2].out
    assert not re.search("s3cr3t-Zq9|second-l1ne", " ".join([*texts, *map(str, shown)]))
    until(lambda: not cloud.billing())
    assert not (list(user.home.glob("local/*/secrets.json")) if cloud.name == "local" else cloud.secrets)


def test_doctor_finds_a_ready_account_and_changes_nothing(user, cloud):
    user.spec("true")
    checks = user.json("doctor", "spec.yaml")
    assert {check["status"] for check in checks} == {"ok"}
    if cloud.name != "local":
        assert {"engine", "credentials", "APIs", "rights", "quota", "workspace"} <= {check["name"] for check in checks}
        assert not cloud.events.matching("provider|user (PUT|DELETE)")
