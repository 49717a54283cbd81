"""Real Lightning, in scripts that never mention trainctl."""

import pytest

from tests.support.frameworks import OFFLINE, TIDY_EXIT, curve, preempt_after, printed, with_extras
from tests.support.waiting import until

pytestmark = [pytest.mark.long, pytest.mark.usefixtures("only_lightning")]

PRELUDE = """
    import os, time, torch
    from {package} import LightningModule, Trainer
    from {package}.callbacks import ModelCheckpoint
    import gc; gc.freeze()  # the Trainer asks for full collections, which would scan every imported module

    def wait(seconds):
        time.sleep(0 if os.path.exists(os.environ["QUICK"]) else seconds)

    class Model(LightningModule):
        def __init__(self, name="trains", logs=True):
            super().__init__()
            self.name, self.logs, self.net = name, logs, torch.nn.Linear(1, 1)
        def training_step(self, batch):
            self.print(f"{{self.name}} {{self.global_step}}", flush=True)
            wait(0.3)
            loss = (self.net(batch) ** 2).mean()
            if self.logs:
                self.log("loss", loss)
            return loss
        def validation_step(self, batch):
            self.print("validates", self.global_step, flush=True)
            wait(1)
            self.log("val_loss", float(self.current_epoch), batch_size=1)  # it only gets worse
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.01)

    def data(batches):
        return torch.utils.data.DataLoader(torch.ones(batches, 1))
"""


@pytest.fixture
def run(user, tmp_path):
    def preempted(command, body, word, count, package="lightning.pytorch", resources=(), **fields):
        user.workspace({"grace": "60s"})
        files = {"train.py": PRELUDE.format(package=package) + f"{body}\n    {TIDY_EXIT}\n"}
        env = OFFLINE | {"QUICK": str(tmp_path / "quick")}
        user.spec(command, files, resources={"spot": True, **dict(resources)}, env=env, **fields)
        user.up("--detach")
        preempt_after(user, word, count, 0)
        until(lambda: user.json("status")["attempts"] == 2)
        (tmp_path / "quick").touch()
        return user.json("wait")

    return preempted


def steps(user, word="trains"):
    return [int(step) for step in printed(user, word, "--node", 0) if step.isdecimal()]


@pytest.mark.parametrize(("launcher", "processes"), [("torchrun", 1), ("python", 2)])
def test_two_nodes_repeat_no_step_and_show_their_loss(user, run, launcher, processes):
    body = f"""
    trainer = Trainer(max_epochs=2, enable_progress_bar=False)
    trainer.fit(Model(logs={launcher == "python"}), data({200 * processes}))
    trainer.validate(dataloaders=data(1), ckpt_path="best")  # only the first node has written it
    print("world", trainer.world_size)
    del trainer
    """
    status = run(f"{launcher} train.py", body, "trains", 3, nodes=2, resources={"processes": processes})
    assert (steps(user), status["history"][0]["steps_lost"]) == (list(range(200)), 0)
    assert list(curve(user, "loss")) == [49, 99, 149, 199]
    assert set(printed(user, "world")) == {str(2 * processes)}
    assert [text for text in status["warnings"] if "not kept" not in text] == []


def test_a_second_fit_is_interrupted_in_its_validation_and_still_knows_its_best(user, run):
    body = """
    options = dict(enable_progress_bar=False, num_sanity_val_steps=0, log_every_n_steps=1)
    Trainer(max_steps=2, **options).fit(Model("first"), data(5))
    best = ModelCheckpoint(monitor="val_loss")
    class Longer(Model):
        def on_validation_batch_start(self, *_):
            wait(4 * self.current_epoch)
    Trainer(max_epochs=3, callbacks=[best], **options).fit(Longer("second"), data(2), data(3))
    print("best", os.path.exists(best.best_model_path), os.path.basename(best.best_model_path))
    """
    user.env = with_extras(user.env)  # so that the default logger is TensorBoard's
    run("python train.py", body, "second", 4, package="pytorch_lightning")
    assert (steps(user, "first"), steps(user, "second")) == ([0, 1], list(range(6)))
    assert printed(user, "best") == ["True epoch=0-step=2.ckpt"]
    assert (list(curve(user, "loss")), list(curve(user, "val_loss").values())) == (list(range(8)), [0, 1, 2])
