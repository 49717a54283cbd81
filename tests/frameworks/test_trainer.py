"""Hugging Face's real Trainer, in scripts that never mention trainctl."""

import subprocess
import sys

import pytest

from tests.support.frameworks import OFFLINE, TIDY_EXIT, curve, preempt_after, printed, with_extras
from tests.support.sweeps import block
from tests.support.waiting import until

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("only_transformers")]

PRELUDE = """
    import os, sys, time, torch
    from transformers import Trainer, TrainerCallback, TrainingArguments, set_seed
    from transformers.trainer_utils import get_last_checkpoint
    import gc; gc.freeze()  # the Trainer asks for full collections, which would scan every imported module

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Dropout(0.3), torch.nn.Linear(8, 1))
        def forward(self, x, labels):
            if not self.training:
                print("\\nevaluates a batch", flush=True)
                time.sleep(float(os.environ.get("EVAL_SECONDS", 0)) * (not os.path.exists(os.environ["QUICK"])))
            return {"loss": ((self.net(x) - labels) ** 2).mean()}

    class Slow(TrainerCallback):
        def __init__(self, name="trains"):
            self.name = name
        def on_step_end(self, args, state, control, **_):
            print(f"\\n{self.name} {state.global_step}", flush=True)
            time.sleep(0 if os.path.exists(os.environ["QUICK"]) else 0.3)

    def trainer(folder, model, name="trains", callbacks=(), **options):
        options = dict(max_steps=200, learning_rate=0.01, use_cpu=True, disable_tqdm=True) | options
        data = [{"x": torch.tensor([x / 100]), "labels": torch.tensor([x / 50])} for x in range(100)]
        arguments = TrainingArguments(folder, **options)
        return Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=[Slow(name), *callbacks])

    set_seed(0)
    model = Model()
"""
EPILOGUE = f"""
    sums = [parameter.sum().item() for parameter in model.parameters()]
    sys.stdout.write(f"\\nweights {{sums}}\\n")  # in one piece, since two ranks may share the pipe
    {TIDY_EXIT}
"""


@pytest.fixture
def quick(tmp_path):
    """The scripts train slowly until this file exists."""
    return tmp_path / "quick"


@pytest.fixture
def write(user, quick):
    def write_spec(command, body, env=(), spot=True, files=(), **fields):
        user.workspace({"grace": "60s"})
        files = {"train.py": PRELUDE + body + EPILOGUE, **dict(files)}
        user.spec(command, files, resources={"spot": spot}, env=OFFLINE | {"QUICK": str(quick)} | dict(env), **fields)

    return write_spec


def hurry_after_attempt(user, number, quick):
    until(lambda: user.json("status")["attempts"] > number)
    quick.touch()
    return user.json("wait")


def undisturbed(user, quick, *launcher):
    env = user.env | OFFLINE | {"QUICK": str(quick)}
    output = subprocess.check_output([*launcher, "train.py"], cwd=user.folder, env=env, text=True)
    return next(line for line in output.splitlines() if line.startswith("weights ")).partition(" ")[2]


def steps(user, word="trains"):
    return [int(step) for step in printed(user, word, "--node", 0) if step.isdecimal()]


@pytest.mark.parametrize("launcher", ["torchrun", "accelerate launch"])
def test_two_nodes_repeat_no_step_and_end_with_the_weights_of_an_undisturbed_run(user, write, quick, launcher):
    write(f"{launcher} train.py", "    trainer('out', model, gradient_accumulation_steps=2).train()", nodes=2)
    user.up("--detach")
    preempt_after(user, "trains", 5, 1 if launcher == "torchrun" else 0)
    status = hurry_after_attempt(user, 1, quick)
    assert (steps(user), status["history"][0]["steps_lost"], status["warnings"]) == (list(range(1, 201)), 0, [])
    assert len(printed(user, "will save at a notice")) == 1
    losses = curve(user, "loss")
    assert (len(losses) >= 99, losses[max(losses)] < losses[min(losses)]) == (True, True)
    assert "out/checkpoint-200/optimizer.pt" in user.download("--checkpoint")
    alone = undisturbed(user, quick, "torchrun", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    assert printed(user, "weights", "--node", 0) == [alone]


def test_every_node_loads_the_best_model_and_drops_the_saves_that_the_first_has_deleted(user, write, quick):
    body = """
    options = dict(eval_strategy="steps", eval_steps=4, save_steps=4, max_steps=30, save_total_limit=1)
    trainer("out", model, load_best_model_at_end=True, **options).train()
    print("\\nleft", sorted(name for name in os.listdir("out") if name == "checkpoint-4"))
    """
    write("torchrun train.py", body, nodes=2, outputs=["out/none"])
    user.up("--detach")
    preempt_after(user, "trains", 5, 1)
    status = hurry_after_attempt(user, 1, quick)
    first, second = printed(user, "weights")
    assert (first == second, printed(user, "left")) == (True, ["[]", "[]"])
    assert [text for text in status["warnings"] if "not kept" in text] == []


def test_two_trainers_with_dated_folders_outside_the_workdir_and_a_resume_of_their_own(user, write, quick, tmp_path):
    body = f"""
    folder = time.strftime("{tmp_path}/elsewhere/%Y-%m-%d_%H-%M-%S")
    first = trainer(folder + "/a", model, "first", max_steps=3, save_strategy="no").train()
    print("\\nreturned", first.global_step, first.training_loss)
    is_back = os.path.isdir(folder + "/b")
    trainer(folder + "/b", model, "second", logging_steps=1).train(resume_from_checkpoint=is_back)
    """
    write("PYTHONPATH=. python train.py", body)
    user.up("--detach")
    preempt_after(user, "second", 3, 0)
    hurry_after_attempt(user, 1, quick)
    assert (steps(user, "first"), steps(user, "second")) == ([1, 2, 3], list(range(1, 201)))
    assert len(set(printed(user, "returned"))) == 1
    assert list(curve(user, "loss")) == list(range(1, 204))
    assert printed(user, "weights") == [undisturbed(user, quick, sys.executable)]


def test_an_interrupted_evaluation_is_made_up_and_a_vanished_node_goes_on_from_the_last_save(user, write, quick):
    body = """
    options = dict(eval_strategy="steps", eval_steps=4, save_steps=4, max_steps=40, load_best_model_at_end=True)
    trainer("out", model, **options).train()
    """
    left_in_the_workdir = {"out/checkpoint-900/trainer_state.json": "{}"}
    write("python train.py", body, env={"EVAL_SECONDS": 2}, files=left_in_the_workdir)
    user.up("--detach")
    preempt_after(user, "evaluates", 1, 0)
    until(lambda: user.json("status")["attempts"] == 2 and printed(user, "resumes from step"))
    user.run("preempt", "--node", 0, "--no-notice")
    status = hurry_after_attempt(user, 2, quick)
    assert [attempt["from_step"] for attempt in status["history"]] == [0, 4, 4]
    assert (steps(user), list(curve(user, "eval_loss"))) == (list(range(1, 41)), list(range(4, 41, 4)))


def test_a_trial_never_resumes_from_an_earlier_one_and_its_points_count_once(user, write, quick, tmp_path):
    body = f"""
    for folder in ("out", "{tmp_path}/elsewhere"):
        last = get_last_checkpoint(folder) if os.path.isdir(folder) else None
        made = trainer(folder, model, max_steps=4, logging_steps=2, report_to="tensorboard")
        made.train(resume_from_checkpoint=last)
    made.evaluate()
    """
    quick.touch()
    user.env = with_extras(user.env)
    write("python train.py", body, sweep=block(2, 1) | {"metric": "eval_loss"})
    status = user.up()
    assert (status["sweep"]["states"]["complete"], printed(user, "trains")) == (2, ["1", "2", "3", "4"] * 4)
    points = [(point["name"], point["step"]) for point in user.json("metrics", f"{status['id']}-t1")]
    assert [step for name, step in points if name == "loss"] == [2, 4, 6, 8]
    assert [name for name, _ in points if "/" in name] == []


def test_it_can_be_turned_off_or_asked_for_and_steps_aside_for_an_unknown_version(user, write, quick):
    body = """
    import trainctl
    trainer("plain", model, max_steps=2).train()
    trainer("asked", model, max_steps=2, callbacks=[trainctl.HuggingFaceCallback()]).train()
    """
    future = "from transformers import Trainer; import transformers as t; t.__version__ = '7.0.0'; import train"
    quick.touch()
    write(f'python train.py; python -c "{future}"', body, checkpoints={"auto": False})
    status = user.up()
    assert {name.split("/")[0] for name in user.download("--checkpoint")} == {".auto-resume", "asked"}
    assert sum("knows transformers from 4.50 to 5.x, and the job has 7.0.0" in text for text in status["warnings"]) == 1
    assert "loss" in status["metrics"]
