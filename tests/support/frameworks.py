"""What the tests of real frameworks share."""

import os
import re
import sys
import sysconfig
import venv
from pathlib import Path

from tests.support.user import TOOLS
from tests.support.waiting import until

EXTRAS = TOOLS / "extras"
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}
# Gloo's threads can abort a process that exits while its group is alive.
TIDY_EXIT = "import gc; gc.collect(); torch.distributed.is_initialized() and torch.distributed.destroy_process_group()"


def with_extras(env):
    """Adds DeepSpeed, MLflow, TensorBoard and W&B to an environment."""
    assert (EXTRAS / "installed").exists(), "The extras are missing. Run 'make tools'."
    packages = sysconfig.get_path("purelib", vars={"base": EXTRAS})
    return env | {"PATH": f"{env['PATH']}:{EXTRAS}/bin", "PYTHONPATH": os.pathsep.join([env["PYTHONPATH"], packages])}


def python_without(folder, *packages):
    """Makes an environment with links to all of ours but these packages, and returns its folder of programs.

    Lightning and the Trainer import SciPy if it is there, and Lightning also Transformers. That is a third of a start.
    """
    venv.create(folder, symlinks=True)
    own = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if re.split("[-.]", entry.name)[0] not in packages:
            (own / entry.name).symlink_to(entry)
    for name in ("accelerate", "torchrun"):
        script = Path(sysconfig.get_path("scripts"), name).read_text().replace(sys.prefix, str(folder))
        (folder / "bin" / name).write_text(script)
        (folder / "bin" / name).chmod(0o755)
    return folder / "bin"


def printed(user, word, *arguments):
    """What follows the word, in each line of the log that has it."""
    return [line.partition(f"{word} ")[2] for line in user.logs(*arguments) if f"{word} " in line]


def preempt_after(user, word, count, *arguments):
    until(lambda: len(printed(user, word, "--node", 0)) >= count)
    user.run("preempt", "--node", *arguments)


def curve(user, name, *run):
    return {point["step"]: point["value"] for point in user.json("metrics", *run) if point["name"] == name}
