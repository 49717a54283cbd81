"""The ways in which a run ends, with real agents on the local cloud."""

import psutil
import pytest

from tests.support.user import write_files
from tests.support.waiting import until


def ending(status):
    return status["state"], status["reason"]


def test_rank_0_waits_for_the_others(user, tmp_path):
    user.spec(
        f"""
        if [ $NODE_RANK = 1 ]; then until [ -e {tmp_path}/go ]; do sleep 0.1; done; fi
        echo $NODE_RANK > $TRAINCTL_OUTPUT_DIR/$NODE_RANK
        """,
        nodes=2,
    )
    run_id = user.up("--detach")["id"]
    until((user.home / f"bucket/runs/{run_id}/attempts/1/0.done").exists)
    assert user.json("status")["state"] == "running"
    (tmp_path / "go").touch()
    assert ending(user.json("wait")) == ("succeeded", "completed")
    assert user.download().keys() == {"0", "1"}


@pytest.mark.parametrize("how", ["sleep 1000 &", "setsid nohup sleep 1000 &", "(env -i setsid sleep 1000 &) ;"])
def test_a_background_process_ends_with_the_run(user, how):
    user.spec(f"{how.replace('1000', '98765')} echo started")
    assert ending(user.up()) == ("succeeded", "completed")
    until(lambda: not any(p.info["cmdline"] == ["sleep", "98765"] for p in psutil.process_iter(["cmdline"])))


@pytest.mark.parametrize(("exit_code", "reason"), [(0, "upload_failed"), (3, "command_failed")])
def test_a_failed_upload_is_no_success_and_hides_no_failure(user, exit_code, reason):
    user.spec(
        f"""
        bucket=$TRAINCTL_HOME/bucket/runs/$TRAINCTL_RUN_ID
        touch $bucket/outputs
        echo model > $TRAINCTL_OUTPUT_DIR/model
        exit {exit_code}
        """
    )
    assert ending(user.up(code=1)) == ("failed", reason)
    assert any("not every output was saved" in line for line in user.logs())


def test_retries_start_the_command_again_and_keep_setup(user):
    script = "[ $NODE_RANK = 1 ] || { cat count; [ $TRAINCTL_ATTEMPT = 3 ]; }"
    user.spec(script, nodes=2, setup="echo set up >> count", limits={"retries": 2})
    status = user.up()
    assert (status["state"], status["attempts"], status["preemptions"]) == ("succeeded", 3, 0)
    assert user.logs("--node", 0) == ["set up"] * 3
    status = user.up("--set", "limits.retries=1", code=1)
    assert (status["reason"], status["attempts"]) == ("command_failed", 2)


def test_a_failing_line_stops_the_script(user):
    user.spec("false\necho went on")
    assert ending(user.up(code=1)) == ("failed", "command_failed")
    assert user.logs() == []


def test_a_failed_setup_runs_nothing(user):
    user.spec("echo trained", nodes=2, setup="echo no such package; exit 9")
    status = user.up(code=1)
    assert (status["reason"], status["exit_code"], status["attempts"]) == ("setup_failed", 9, 0)
    assert status["failures"][0]["last_lines"] == ["no such package"]
    assert "trained" not in user.logs()


def test_the_time_limit_holds_against_a_job_that_ignores_sigterm_and_during_setup(user):
    user.workspace({"grace": "1s"})
    user.spec("trap '' TERM; while true; do sleep 0.2 || true; done", limits={"time": "4s"})
    assert ending(user.up(code=1)) == ("failed", "time_limit")
    assert ending(user.up("--set", "setup=sleep 1000", code=1)) == ("failed", "time_limit")
    assert user.cloud.billing() == []


def test_launcher_torchrun_runs_each_process_and_reports_the_workers_own_exit_code(user):
    script = """
        import os, time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
        print(f"sum {total.item()}")
        dist.barrier()
        if dist.get_rank() == 3:
            print("the real cause")
            os._exit(75)
        time.sleep(1000)
    """
    user.spec("python sum.py", {"sum.py": script}, nodes=2, resources={"processes": 2}, launcher="torchrun")
    status = user.up(code=1)
    assert "".join(user.logs()).count("sum 10") == 4
    failure = next(failure for failure in status["failures"] if failure["node"] == 1)
    assert failure["exit_code"] == 75
    assert "the real cause" in "".join(failure["last_lines"])


def test_a_killed_node_is_replaced_and_spends_no_retry(user):
    user.spec("echo attempt $TRAINCTL_ATTEMPT; [ $TRAINCTL_ATTEMPT = 2 ] || sleep 1000", nodes=2)
    user.up("--detach")
    until(lambda: user.logs().count("attempt 1") == 2)
    user.cloud.agents()[1].kill()
    status = user.json("wait")
    assert (status["state"], status["attempts"], status["preemptions"]) == ("succeeded", 2, 1)


def test_the_machines_gpus_are_shared_out(user, tmp_path):
    write_files(tmp_path, {"bin/nvidia-smi": "#!/bin/sh\nprintf 'GPU-%s\\n' a b c d\n"})
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    user.env["PATH"] = f"{tmp_path}/bin:{user.env['PATH']}"
    del user.env["CUDA_VISIBLE_DEVICES"]
    user.spec("echo $CUDA_VISIBLE_DEVICES $NUM_GPU_PER_NODE $PET_NPROC_PER_NODE", nodes=2)
    user.up()
    assert sorted(user.logs()) == ["GPU-a,GPU-b 2 2", "GPU-c,GPU-d 2 2"]


def test_outputs_and_logs_arrive_while_the_job_runs(user):
    user.spec(
        r"""
        printf 'bar 1%%\rbar 100%%\n\033]0;title\007\xff\n'
        mkdir $TRAINCTL_OUTPUT_DIR/{a,'50%'}; echo 1 > "$TRAINCTL_OUTPUT_DIR/a/#1"; : > $TRAINCTL_OUTPUT_DIR/50%/x%2F
        sleep 1000
        """
    )
    user.up("--detach")
    until(lambda: user.download() == {"a/#1": b"1\n", "50%/x%2F": b""})
    assert until(lambda: user.run("logs").out) == "[node-0] bar 100%\n[node-0] \\x1b]0;title\\x07\ufffd\n"


def test_destroy_without_a_name_refuses_to_guess(user):
    user.spec("sleep 1000")
    first, second = (user.up("--detach")["id"] for _ in range(2))
    refusal = user.run("destroy", "--yes", code=2).err
    assert first in refusal
    assert second in refusal
    assert user.json("destroy", "alice-project", "--yes")["id"] == second
    assert user.run("destroy", "--json", stdin="y\n").json()["id"] == first
    assert user.cloud.billing() == []


def test_run_needs_no_file_and_init_gives_one_that_works(user):
    assert user.json("run", "--script", "echo $NUM_NODES", "--node-num", 2, "--name", "ad hoc")["state"] == "succeeded"
    assert user.logs("ad hoc") == ["2", "2"]
    user.run("init")
    user.run("up")
    assert b'"slope": 2.99' in user.download()["model.json"]
    assert "already exists" in user.run("init", code=2).err


def test_results_are_offered_only_if_the_command_has_started(user):
    user.spec("false")
    assert "Fetch the results" in user.run("up", code=1).out
    user.spec("true", setup="false")
    assert "Fetch the results" not in user.run("up", code=1).out
