"""Scripts that know nothing of trainctl but its checkpoint folder, with real agents on the local cloud."""

import os
import signal

import pytest

from tests.support.waiting import until
from trainctl.system import processes
from trainctl.system.folders import matching

IN_FOLDER = "cd $TRAINCTL_CHECKPOINT_DIR"


def checkpoints(user):
    return user.json("status")["checkpoints"]


def blobs(user):
    return matching(user.home, "bucket/runs/*/blobs/*")


def test_nodes_get_the_union_the_lowest_rank_wins_and_a_survivor_is_reset(user):
    script = f"""
        {IN_FOLDER}
        if [ $TRAINCTL_ATTEMPT = 1 ]; then
          mkdir -p 'run é'; echo $NODE_RANK > "run é/shard-$NODE_RANK"; echo $NODE_RANK > clash; chmod 755 clash
          touch -d 2020-01-02 clash; ln -s "$PWD/run é" latest; echo half > mine.tmp; echo saved; sleep 1000
        fi
        echo $(cat latest/* clash) $(ls -A | wc -l) $(stat -c '%a %y' clash | cut -c1-14)
    """
    user.spec(script, nodes=2)
    user.up("--detach")
    until(lambda: user.logs().count("saved") == 2 and any(kept["bytes"] == 6 for kept in checkpoints(user)))
    user.run("preempt", "--node", 0)
    user.run("wait")
    assert user.logs()[-2:] == ["0 1 0 3 755 2020-01-02"] * 2


@pytest.mark.parametrize("ending", ["notice", "no notice", "kill -9", "a handler that exits"])
def test_a_script_that_is_killed_halfway_through_last_pt_gets_the_earlier_one_back(user, tmp_path, ending):
    script = f"""
        import os, pathlib, signal, sys, time
        last = pathlib.Path(os.environ["TRAINCTL_CHECKPOINT_DIR"], "last.pt")
        if last.exists():
            sys.exit(print(last.read_text()))
        last.write_text("whole")
        while not os.path.exists("{tmp_path}/go"):
            time.sleep(0.05)
        if {ending == "a handler that exits"}:
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        with last.open("w") as file:
            print("half", file=file, flush=True)
            print("writing")
            os.kill(os.getpid(), 9) if {ending == "kill -9"} else time.sleep(1000)
    """
    user.spec("python save.py", {"save.py": script}, limits={"retries": 1})
    user.up("--detach")
    until(lambda: checkpoints(user))
    (tmp_path / "go").touch()
    if ending != "kill -9":
        until(lambda: "writing" in user.logs())
        user.run("preempt", "--node", 0, *["--no-notice"] * (ending == "no notice"))
    assert user.json("wait")["attempts"] == 2
    assert user.logs()[-1] == "whole"


def test_what_a_script_saves_on_sigterm_is_kept_and_its_exit_0_is_no_success(user):
    user.spec(
        f"{IN_FOLDER}; cat last 2>/dev/null && exit; "
        "trap 'echo at the notice > last; exit 0' TERM; echo ready; sleep 1000 & wait"
    )
    user.up("--detach")
    until(lambda: user.logs())
    user.run("preempt", "--node", 0)
    assert (user.json("wait")["attempts"], user.logs()) == (2, ["ready", "at the notice"])


def test_a_save_that_outlasts_the_notice_leaves_the_one_before_and_status_counts_the_lost_steps(user):
    script = f"""
        {IN_FOLDER}; [ $TRAINCTL_ATTEMPT = 1 ] || exec ls
        echo whole > step-100.pt; echo '{{"step": 130, "loss": 1}}' >> $TRAINCTL_METRICS_FILE
        trap 'mkdir step-130; echo a part > step-130/a; sleep 1000' TERM; sleep 1000 & wait
    """
    user.workspace({"grace": "2s"})
    user.spec(script)
    user.up("--detach")
    until(lambda: checkpoints(user))
    user.run("preempt", "--node", 0)
    assert user.json("wait")["history"][0]["steps_lost"] == 30
    assert user.logs()[-1] == "step-100.pt"
    assert "node 0 was preempted, with notice  30" in user.run("status").out


def test_a_file_or_a_folder_that_is_rewritten_all_the_time_is_still_published_whole(user):
    script = """
        import itertools, os, pathlib, time
        os.chdir(os.environ["TRAINCTL_CHECKPOINT_DIR"]); os.mkdir("folder")
        for step in itertools.count():
            for name in ("last.pt", "folder/a"):
                with open(name, "w") as file:
                    print(step, file=file, flush=True); time.sleep(0.02); print(step, file=file)
            time.sleep(0.3)
    """
    user.spec("python save.py", {"save.py": script})
    user.up("--detach")
    until(lambda: len(checkpoints(user)) == 3 and len(user.download("--checkpoint")) == 2)
    for text in user.download("--checkpoint").values():
        first, second = text.split()
        assert first == second


def test_keep_prunes_a_series_and_the_bucket_and_deleting_alone_makes_no_restore_point(user, tmp_path):
    script = f"""
        {IN_FOLDER}; echo settings > config.json
        for step in 100 200 300 400; do
          head -c 1000 /dev/urandom > checkpoint-$step.pt; until [ -e {tmp_path}/$step ]; do sleep 0.1; done
        done
        rm checkpoint-*; echo deleted; sleep 3
    """
    user.spec(script, checkpoints={"keep": 2})
    user.up("--detach")
    for step in (100, 200, 300, 400):
        until(lambda: [kept["step"] for kept in checkpoints(user)][:1] == [step])  # noqa: B023
        (tmp_path / str(step)).touch()
    user.run("wait")
    assert user.download("--checkpoint").keys() == {"config.json", "checkpoint-300.pt", "checkpoint-400.pt"}
    until(lambda: len(blobs(user)) == 4)


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"X" + data[1:]], ids=["truncated", "flipped"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before_with_a_warning(user, tmp_path, damage):
    script = f"""
        {IN_FOLDER}; [ $TRAINCTL_ATTEMPT = 1 ] || exec cat last
        [ $NODE_RANK = 0 ] || exec sleep 1000
        echo older > last; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo newer > last; sleep 1000
    """
    user.spec(script, nodes=2)
    user.up("--detach")
    until(lambda: checkpoints(user))
    (tmp_path / "go").touch()
    until(lambda: len(checkpoints(user)) == 2)
    max(blobs(user), key=os.path.getmtime).write_bytes(damage(b"newer\n"))
    assert user.download("--checkpoint") == {"last": b"older\n"}
    user.run("preempt", "--node", 1)
    assert "damaged" in user.json("wait")["warnings"][0]
    assert user.logs()[-2:] == ["older", "older"]


@pytest.mark.parametrize("moment", ["setup", "rendezvous"])
def test_a_node_that_is_lost_early_is_replaced(user, tmp_path, moment):
    wait = f"echo waiting; until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    if moment == "setup":
        user.spec("true", nodes=2, setup=wait)
    else:  # node 0's torchrun waits for a peer that never comes
        user.spec(f"if [ $NODE_RANK = 1 ]; then {wait}; else echo waiting; fi; torchrun --no-python true", nodes=2)
    user.up("--detach")
    until(lambda: user.logs().count("waiting") == 2)
    user.run("preempt", "--node", 1, "--no-notice")
    (tmp_path / "go").touch()
    assert user.json("wait")["attempts"] == (1 if moment == "setup" else 2)


def test_a_frozen_node_is_noticed_and_the_connection_error_before_that_spends_no_retry(user, tmp_path):
    script = f"""
        echo attempt $TRAINCTL_ATTEMPT; [ $TRAINCTL_ATTEMPT = 1 ] || exit 0
        until [ -e {tmp_path}/frozen ]; do sleep 0.1; done; echo Connection reset by peer; exit 1
    """
    user.workspace({"lost_after": "4s"})
    user.spec(script, nodes=2)
    run_id = user.up("--detach")["id"]
    until(lambda: user.logs().count("attempt 1") == 2)
    agent = user.cloud.agents()[1]
    frozen = [agent, *agent.children(recursive=True)]
    processes.send(frozen, signal.SIGSTOP)
    (tmp_path / "frozen").touch()
    until(lambda: user.json("status", run_id)["preemptions"] == 1)
    processes.send(frozen, signal.SIGCONT)
    status = user.json("wait")
    assert (status["state"], status["history"][0]["ended_by"]) == ("succeeded", "lost")


def test_a_time_limit_gives_a_notice_and_resume_needs_none_of_the_files(user):
    script = f"""
        {IN_FOLDER}; cat last && echo $NOTE && exit
        trap 'echo at the limit > last' TERM; echo ready; sleep 1000 & wait
    """
    user.spec("sh -e train.sh 2>/dev/null", {"train.sh": script}, limits={"time": "15s"}, env={"NOTE": "007"})
    first = user.up(code=1)
    assert (first["reason"], "trainctl resume" in first["message"]) == ("time_limit", True)
    (user.folder / "train.sh").unlink()
    second = user.json("resume", "--set", "limits.time=1h")
    assert (second["resumed_from"], user.logs()) == (first["id"], ["at the limit", "007"])

    user.run("destroy", first["id"], "--purge", "--yes")
    assert "was purged" in user.run("resume", first["id"], code=2).err
    assert "has no checkpoint" in user.run("up", "--resume-from", first["id"], code=2).err
    user.up("--resume-from", second["id"], "--set", "run=cat $TRAINCTL_CHECKPOINT_DIR/last")
    assert user.logs() == ["at the limit"]


def test_extend_lets_a_run_outlive_its_first_deadline(user, tmp_path):
    user.workspace({"overdue": "1s"})
    user.spec("sleep 24", limits={"time": "20s"})
    user.up("--detach")
    assert "has no unit" in user.run("extend", "--time", "6", code=2).err
    user.run("extend", "--time", "1h")
    assert "is still live" in user.run("resume", code=2).err
    assert user.json("wait")["seconds"] > 24
    assert "has ended" in user.run("extend", "--time", "1h", code=2).err


def test_metrics_come_from_any_language_and_a_restart_replaces_its_steps(user):
    script = """
        log() { echo "$1" >> $TRAINCTL_METRICS_FILE; }
        if [ $TRAINCTL_ATTEMPT = 1 ]; then
          for step in 1 2 3; do log "{\\"step\\": $step, \\"loss\\": 10}"; done
          log '{"count": 1}'; log 'not JSON'; exit 1
        fi
        python -c 'import trainctl; trainctl.log({"loss": float("nan")}, step=2); trainctl.log({"count": 2})'
        printf '{"step": 7, "last": 0.5}' >> $TRAINCTL_METRICS_FILE
    """
    user.spec(script, limits={"retries": 1})
    user.up()
    listed = user.run("metrics", "--json")
    assert [tuple(point.values()) for point in listed.json()] == [
        *[("count", 0, 1), ("count", 1, 2), ("last", 7, 0.5)],
        *[("loss", 1, 10), ("loss", 2, "NaN")],
    ]
    assert "1 line(s) were left out" in listed.err
