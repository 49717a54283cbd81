"""Asks git about a run's code."""

import os
import subprocess
from pathlib import Path

from trainctl.records.job import Git


def run_git(folder: Path, *arguments: str, timeout: float = 60) -> str:
    """Returns what git prints, or nothing if it fails or is not installed."""
    try:
        result = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True, timeout=timeout)
    except (OSError, subprocess.SubprocessError):
        return ""
    return os.fsdecode(result.stdout)


def git_state(folder: Path) -> Git | None:
    """Returns None if there is no git, repository or commit. Only changes inside `folder` make it dirty."""
    status = ["--no-optional-locks", "-c", "core.fsmonitor=false", "status", "--porcelain=v2", "--branch"]
    lines = run_git(folder, *status, "--untracked-files=normal", ".", timeout=30).splitlines()
    commit = next((line.split()[2] for line in lines if line.startswith("# branch.oid ")), "(initial)")
    return None if commit == "(initial)" else Git(commit, any(not line.startswith("#") for line in lines))
