"""Metrics from scripts that never call trainctl: log lines, TensorBoard's files, and other trackers."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.frameworks import OFFLINE, curve, printed, with_extras
from tests.support.sweeps import block, states
from tests.support.user import TOOLS
from tests.support.waiting import until
from trainctl.agent.metrics.tfevents import DamagedEvents, EventFile

HERE = Path(__file__).parent
PATTERN = r"iter (?P<step>[\d,]+): loss (?P<loss>\S+)"


def scalars_of(step):
    return [("train/loss", step, (0.1, 0.2, 0.3)[step]), ("tokens", step, 2**40 + step)]


@pytest.mark.parametrize(
    "framework",
    [pytest.param("pytorch", marks=pytest.mark.long), pytest.param("tensorflow", marks=pytest.mark.frameworks)],
)
def test_a_real_writers_file_is_read_while_it_grows(framework, environment, tmp_path):
    python = sys.executable if framework == "pytorch" else TOOLS / "frameworks/tensorflow/bin/python"
    env = with_extras(environment) if framework == "pytorch" else environment
    command = [python, HERE / "write_events.py", framework, tmp_path]
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as writer:
        events = None
        for step in range(3):
            print(file=writer.stdin, flush=True)
            assert writer.stdout.readline() == "written\n"
            events = events or EventFile(next(tmp_path.glob("*tfevents*")))
            assert list(events.new_scalars()) == scalars_of(step)


def test_tensorflows_file_may_end_at_any_byte_and_damage_is_noticed(tmp_path):
    data, path, read = (HERE / "tensorflow.tfevents").read_bytes(), tmp_path / "events", []
    events = EventFile(path)
    for size in range(len(data) + 1):
        path.write_bytes(data[:size])
        read += events.new_scalars()
    assert read == scalars_of(0) + scalars_of(1) + scalars_of(2)
    path.write_bytes(data + bytes(range(1, 40)))
    with pytest.raises(DamagedEvents):
        list(events.new_scalars())


@pytest.mark.long
def test_events_outside_the_workdir_appear_while_the_job_runs_and_a_point_counts_once(user, tmp_path):
    script = f"""
        import time, trainctl
        from torch.utils.tensorboard import SummaryWriter
        writer, held_out = SummaryWriter("{tmp_path}/logs/train"), SummaryWriter("{tmp_path}/logs/validation")
        for step in range(3):
            trainctl.log({{"loss": step}}, step=step)
            print(f"iter {{step}}: loss {{step}} rate 0.5", flush=True)
            for name in ("loss", "rate"):
                writer.add_scalar(name, step, step)
        held_out.add_scalar("loss", 7, 2)
        time.sleep(1000)
    """
    user.env = with_extras(user.env)
    user.spec("python train.py", {"train.py": script}, metrics=[PATTERN])
    user.up("--detach")
    until(lambda: curve(user, "validation/loss") and len(curve(user, "rate")) == 3)
    user.run("destroy", "--yes")
    points = sorted((point["name"], point["step"]) for point in user.json("metrics"))
    assert points == [(name, step) for name in ("loss", "rate") for step in range(3)] + [("validation/loss", 2)]


def test_patterns_give_curves_and_the_count_of_lost_steps(user):
    script = r"""
        [ $TRAINCTL_ATTEMPT = 1 ] || exit 0
        echo saved > $TRAINCTL_CHECKPOINT_DIR/step-1000.pt
        printf 'iter 1,000: loss 2.5e-1\n\033[32miter 1,200: loss nan\033[0m\niter 1,300: loss 0.125.\naccuracy=91\n'
        sleep 1000
    """
    user.spec(script, metrics=[PATTERN, r"accuracy=(?P<accuracy>\d+)"])
    user.up("--detach")
    until(lambda: (status := user.json("status"))["checkpoints"] and "accuracy" in status["metrics"])
    user.run("preempt", "--node", 0)
    status = user.json("wait")
    assert curve(user, "loss") == {1000: 0.25, 1200: "NaN", 1300: 0.125}
    assert (status["metrics"]["accuracy"], status["history"][0]["steps_lost"]) == (91, 300)


def test_a_wrapped_number_is_read_and_what_gives_no_point_gets_a_warning(user):
    patterns = [rf"{name}=(?P<{name}>\S+)" for name in ("acc", "loss", "rate", "never")]
    user.spec("echo 'acc=62.5% loss=tensor(0.25) rate=n/a'", metrics=patterns)
    status = user.up()
    assert status["metrics"] == {"acc": 62.5, "loss": 0.25}
    assert sorted(("'n/a' as 'rate'" in text, "never, rate" in text) for text in status["warnings"]) == [
        (False, True),
        (True, False),
    ]


def test_a_sweep_ranks_its_trials_by_a_pattern(user):
    user.spec('echo "iter 1: loss $x"', metrics=PATTERN, sweep=block(2))
    best = user.up()["sweep"]["best"]
    assert (states(user), best["value"]) == (["complete"] * 2, best["params"]["x"])


@pytest.mark.parametrize(("pattern", "said"), [("loss (\\S+)", "names no metric"), ("(?P<loss>", "no regular expr")])
def test_a_pattern_that_cannot_work_is_refused(user, pattern, said):
    user.spec("true", metrics=[pattern])
    assert said in user.run("validate", code=2).err


@pytest.mark.long
def test_wandb_and_mlflow_continue_one_run_across_attempts(user, tmp_path):
    script = """
        import os, sys, mlflow, wandb
        attempt = int(os.environ["TRAINCTL_ATTEMPT"])
        for _ in range(2):
            with wandb.init() as run:
                print("wandb-id", run.id, os.environ["WANDB_RESUME"])
                wandb.log({"score": attempt, "note": "text"})
        with mlflow.start_run() as run:
            mlflow.log_param("folder", f"out-{attempt}")
            mlflow.log_metric("loss", 1, step=attempt)
        history = mlflow.MlflowClient().get_metric_history(run.info.run_id, "loss")
        print("mlflow-steps", [point.step for point in history])
        sys.exit(attempt == 1)
    """
    env = OFFLINE | {"MLFLOW_TRACKING_URI": f"file://{tmp_path}/mlruns", "MLFLOW_ALLOW_FILE_STORE": "true"}
    env["WANDB_SWEEP_PARAM_PATH"] = "values.yaml"  # a converted sweep sets it
    user.env = with_extras(user.env)
    files = {"train.py": script, "values.yaml": "lr: {value: 1}"}
    user.spec("python train.py", files, env=env, limits={"retries": 1})
    run_id = user.up()["id"]
    assert [point["value"] for point in user.json("metrics") if point["name"] == "score"] == [2]
    assert printed(user, "wandb-id") == [f"{run_id} allow", f"{run_id}-2 allow"] * 2
    assert printed(user, "mlflow-steps") == ["[1]", "[1, 2]"]


def test_the_users_own_wandb_settings_win(user):
    user.spec('echo "[$WANDB_RUN_ID] [$WANDB_RESUME]"', env={"WANDB_RUN_ID": "mine"})
    user.up()
    assert user.logs() == ["[mine] []"]
