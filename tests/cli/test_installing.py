"""Installed outside the checkout, with none of the extras."""

import shutil
import subprocess
import sys
import venv

import pytest

from tests.support.user import REPOSITORY

pytestmark = pytest.mark.long


def run(*command, cwd=None):
    subprocess.run(list(map(str, command)), cwd=cwd, check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_example(user, software, tmp_path, source):
    litter = shutil.ignore_patterns(".venv", ".tools", ".git", "__pycache__", ".*_cache", "tests", "demo-results")
    checkout = shutil.copytree(REPOSITORY, tmp_path / "checkout", ignore=litter)
    pip, offline = (
        [sys.executable, "-m", "pip"],
        ["--quiet", "--no-index", "--find-links", REPOSITORY / ".tools/wheels"],
    )
    if source == "wheel":
        run(*pip, "wheel", *offline, "--no-deps", "--wheel-dir", tmp_path, checkout)
        requirement = next(tmp_path.glob("trainctl-*.whl"))
    else:
        author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "all"]):
            run("git", *arguments, cwd=checkout)
        requirement = f"git+file://{checkout}"
    venv.create(tmp_path / "venv", symlinks=True)
    run(*pip, "--python", tmp_path / "venv/bin/python", "install", *offline, "--no-compile", requirement)
    shutil.copytree(checkout / "stacks/digits", user.folder, dirs_exist_ok=True)
    shutil.rmtree(checkout)

    user.program = [tmp_path / "venv/bin/trainctl"]
    # The job's Python has PyTorch. A folder named in a .pth file has its own ignored, and so lacks the checkout.
    venv.create(job := tmp_path / "job", symlinks=True)
    run(*pip, "--python", job / "bin/python", "install", "--quiet", *software.folder.glob("index/torch-2.13*"))
    user.env["PATH"] = f"{job}/bin:/usr/bin:/bin"
    assert user.up("--set", "run=torchrun train.py --epochs 1")["state"] == "succeeded"
    assert "model.pt" in user.download()
    assert "pip install '.[gcp]'" in user.run("preview", "--cloud", "gcp", code=3).err
