"""The example of stacks/spot, with a brake and a record of every step that it executes."""

import io
import os
import pickle
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.user import REPOSITORY, write_files

_BRAKED = """
import os, pathlib, pickle, sys, time, types

# Importing scikit-learn, only for its data, would take a quarter of each rank's start.
digits = pickle.loads(pathlib.Path("digits.pickle").read_bytes())
sys.modules["sklearn.datasets"] = types.SimpleNamespace(load_digits=lambda return_X_y: digits)
import train, trainctl

outside, log = pathlib.Path(os.environ["OUTSIDE"]), trainctl.log

def braked(values, step):
    if os.environ["RANK"] == "0":
        with (outside / "executed").open("a") as executed:
            executed.write(f"{step}\\n")
    log(values, step)
    brake, pause = (outside / "brake").read_text().split()
    if step >= int(brake):
        time.sleep(float(pause))

trainctl.log = braked
train.main()
"""


class Training:
    def __init__(self, user, outside, steps, every, **fields):
        self._user, self._outside = user, outside
        self._arguments = ["--steps", str(steps), "--every", str(every)]
        shutil.copy(REPOSITORY / "stacks/spot/train.py", user.folder)
        write_files(user.folder, {"braked.py": _BRAKED, "digits.pickle": _digits()})
        env = {"OUTSIDE": str(outside), "OMP_NUM_THREADS": "1", "PYTHONWARNINGS": "ignore"}
        user.spec(
            f"torchrun braked.py {' '.join(self._arguments)}", nodes=2, resources={"spot": True}, env=env, **fields
        )
        (outside / "executed").touch()

    def brake(self, step, pause=0.5):
        """From this step on, training crawls."""
        (self._outside / "brake.new").write_text(f"{step} {pause}")
        (self._outside / "brake.new").replace(self._outside / "brake")

    def executed(self):
        return list(map(int, (self._outside / "executed").read_text().split()))

    def undisturbed(self, shared_folder):
        """The weights that bare torchrun gives. Tests with the same arguments share them."""
        shared = shared_folder / f"undisturbed{''.join(self._arguments)}.pt"
        if not shared.exists():
            self._train_bare().replace(shared)
        return weights(shared.read_bytes())

    def _train_bare(self):
        (folder := self._outside / "bare").mkdir()
        torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", f"--master-port={free_port()}"]
        env = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
        script = Path(self._user.folder, "train.py")
        subprocess.run([*torchrun, script, *self._arguments], cwd=folder, env=env, check=True, capture_output=True)
        return folder / "model.pt"


def _digits():
    from sklearn.datasets import load_digits

    return pickle.dumps(load_digits(return_X_y=True))


def weights(data):
    """As bytes, so that equal means bit-identical."""
    import torch

    return {name: tensor.numpy().tobytes() for name, tensor in torch.load(io.BytesIO(data)).items()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
