"""`destroy` and `gc` stop the billing whatever state the bucket is in, and `gc` spares what is alive."""

import json
import shutil
import signal
import subprocess

import pytest

from tests.support.clouds import UNBAKED, assert_nothing_left, on, on_simulated, with_images
from tests.support.folders import contents, list_files
from tests.support.sweeps import block
from tests.support.waiting import until
from trainctl.system import processes

SAVES = "trap 'echo saved > $TRAINCTL_OUTPUT_DIR/last; exit 0' TERM; touch {}; sleep 1000 & wait"


def garble(path):
    path.write_bytes(b"\0garbage")


def make_newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 2}))


def delete(path):
    path.unlink()


@pytest.fixture
def launch(user, tmp_path):
    """Starts a local run, and returns its folder in the bucket once it trains."""

    def start(**fields):
        user.spec(SAVES.format(ready := tmp_path / "ready"), **fields)
        run_id = user.up("--detach")["id"]
        until(ready.exists)
        ready.unlink()
        return user.home / "bucket/runs" / run_id

    return start


def freeze(cloud, run):
    """The run's processes stay, as VMs would, and write nothing more."""
    for process in cloud.billing():
        if run.name in processes.variables(process).get("TRAINCTL_GROUP", ""):
            processes.send([process], signal.SIGSTOP)


def snapshot(folder):
    return contents(list_files(folder))


@pytest.mark.parametrize(
    ("record", "damage"),
    [("job.json", garble), ("job.json", delete), ("log/00000001", make_newer), ("cleanup", garble)],
)
def test_a_job_with_a_damaged_record_still_saves_before_it_is_destroyed(user, cloud, launch, record, damage):
    damage((run := launch()) / record)
    result = user.run("destroy", "--yes", "--json")
    assert (result.json()["id"], result.json()["reason"]) == (run.name, "destroyed")
    assert f"{run.name}/{record}" in result.err
    assert [path.read_text() for path in run.glob("outputs/*/last")] == ["saved\n"]
    assert_nothing_left(cloud)


def test_a_stop_is_appended_after_a_gap_in_the_log_and_a_damaged_claim_is_taken_over(user, cloud, launch):
    run = launch()
    user.run("extend", run.name, "--time", "1h")
    delete(run / "log/00000001")
    (claims := user.home / f"bucket/claims/run-{run.name}").mkdir(parents=True)
    for name, content in [("empty", b""), ("garbled", b"{")]:
        (claims / name).write_bytes(content)
        subprocess.run(["touch", "-t", "202001010000", claims / name], check=True)
    assert "00000001 is missing" in user.run("destroy", "--yes").err
    assert list(run.glob("outputs/*/last"))
    assert_nothing_left(cloud)


def test_a_full_disk_does_not_keep_the_nodes_alive(user, cloud, launch):
    launch()
    command = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", *user.program, "destroy", "--yes", "--json"]
    result = subprocess.run(command, cwd=user.folder, env=user.env, capture_output=True, text=True)
    assert (result.returncode, json.loads(result.stdout)["state"]) == (0, "cancelled"), result.stderr
    assert "could not be recorded" in result.stderr
    assert_nothing_left(cloud)


def test_a_sweep_is_found_by_name_with_no_bucket_and_no_launch_record(user, cloud, launch):
    run = launch(name="Big Sweep", sweep=block(4, 2))
    freeze(cloud, run)
    garble(user.home / f"launches/{run.name}.json")
    shutil.rmtree(user.home / "bucket")
    (user.home / "bucket").touch()
    assert "trainctl destroy" in user.run("gc", code=3).err
    assert len(cloud.of_runs()) == 2
    assert user.json("destroy", "Big Sweep", "--yes")["id"] == run.name
    assert_nothing_left(cloud)


def test_a_sweep_with_a_damaged_journal_loses_every_lane(user, cloud, launch):
    garble((run := launch(sweep=block(4, 2))) / "journal/00000001")
    assert "journal/00000001 is damaged" in user.run("destroy", run.name[:-2], "--yes").err
    assert_nothing_left(cloud)


def test_an_ended_run_is_not_taken_for_a_live_one_whose_records_are_damaged(user, cloud, launch):
    user.spec("true", name="same")
    user.up()
    run = launch(name="same")
    for path in (run / "job.json", user.home / f"launches/{run.name}.json"):
        garble(path)
    for arguments in ([], ["same"]):
        assert run.name in user.run("destroy", *arguments, "--yes", code=2).err.splitlines()[-1]
    assert "--yes" in user.run("destroy", run.name, code=2).err
    user.run("destroy", run.name, "--yes", "--purge")
    assert (list(run.glob("outputs/*/*")), user.json("gc")) == ([], [])
    assert_nothing_left(cloud)


def test_gc_removes_the_silent_and_the_ended_and_spares_the_living(user, cloud, launch):
    user.workspace({"lost_after": "5s"})
    silent, ended, leased, reporting = (launch() for _ in range(4))
    for run in (silent, ended, leased):
        freeze(cloud, run)
    garble(silent / "lease")
    (ended / "log/00000002").write_text('{"format": 1, "kind": "outcome", "at": 1, "reason": "lost", "message": ""}')
    garble(ended / "log/00000001")
    garble(reporting / "lease")
    for run in (silent, leased, reporting):
        garble(run / "job.json")

    before = [snapshot(run) for run in (silent, ended, leased)]
    assert {run["id"] for run in user.json("gc", "--dry-run", code=3)} == {silent.name, ended.name}
    assert ([snapshot(run) for run in (silent, ended, leased)] == before, len(cloud.of_runs())) == (True, 4)
    result = user.run("gc", "--json", code=3)
    assert {run["id"] for run in result.json()} == {silent.name, ended.name}
    assert {folder.name for folder in cloud.of_runs()} == {leased.name, reporting.name}
    assert all(f"'trainctl destroy {run.name}'" in result.err for run in (leased, reporting))


def test_gc_spares_a_run_whose_lease_is_set_back_while_its_nodes_report(user, cloud, launch):
    user.workspace({"recheck": "10m"})  # the watchdog would otherwise be quicker
    ((run := launch()) / "lease").write_text('{"format": 1, "expires": "2020-01-01T00:00:00Z"}')
    move = min(run.glob("moves/*"))  # new VMs would have a lease's time to report
    move.write_text(json.dumps(json.loads(move.read_text()) | {"since": -10_000}))
    assert "its nodes still report" in user.run("gc", code=3).err
    assert user.json("destroy", "--yes")["reason"] == "destroyed"
    assert list(run.glob("outputs/*/last"))


@pytest.fixture
def idle_sweep(user, cloud):
    """Nothing but the command under test removes anything."""
    cloud.scheduler.paused = True
    with_images(cloud, cloud_init=False)
    user.env["TOKEN"] = "s3cr3t-value"
    user.spec("sleep 1000", sweep=block(4, 2), secrets=["TOKEN"], boot_image=UNBAKED)


@on_simulated
def test_a_teammate_destroys_a_sweep_through_an_outage_of_both_buckets(user, make_user, cloud, idle_sweep):
    run_id, bob = user.up("--detach")["id"], make_user("bob")
    results = cloud.events.refuse(r"user \w+ /(trainctl-[^/]*(?<!-state)(/|$)|\w+/results)", 403)
    state = cloud.events.refuse(r"user \w+ /(trainctl-[^/]*-state|\w+/state)", 403)
    assert f"trainctl destroy {run_id}" in bob.run("gc", code=3).err
    assert cloud.billing()

    result = bob.run("destroy", run_id[:-2], "--yes", "--json", code=3)
    assert (result.json()["id"], "stack may be left" in result.err) == (run_id, True)
    assert (cloud.billing(), cloud.secrets) == ([], {})
    state.remove()
    user.run("destroy", "--yes")
    assert results.fired
    assert_nothing_left(cloud)


@on_simulated
def test_a_launch_whose_bucket_fails_deletes_its_groups(user, cloud, idle_sweep):
    group_made = "done provider create (InstanceGroupManager|VirtualMachineScaleSet)"
    cloud.events.on(group_made, lambda: cloud.events.refuse("user .*/runs/", 403))
    user.run("up", "--yes", "--detach", code=3)
    assert_nothing_left(cloud)


@on("gcp")
def test_a_log_that_cannot_be_written_is_a_warning(user, cloud, idle_sweep):
    user.up("--detach")
    outage = cloud.events.refuse("user PUT .*/runs/", 503)
    status = user.json("destroy", "--yes")
    assert (status["state"], "Cannot write" in status["warnings"][0]) == ("cancelled", True)
    assert_nothing_left(cloud)
    outage.remove()
    assert [run["id"] for run in user.json("gc")] == [status["id"]]
