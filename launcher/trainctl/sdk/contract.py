"""All that the library and the agent know of each other: some variables, and some names in the checkpoint folder."""

from __future__ import annotations

import json
import os
import re
from pathlib import Path

CHECKPOINT_DIR = "TRAINCTL_CHECKPOINT_DIR"
SCRATCH_DIR = "TRAINCTL_SCRATCH_DIR"
FABRIC_LIBRARIES = "TRAINCTL_FABRIC_LIBRARIES"
"""This folder has NCCL's plugin for the fabric, and goes first in the job's LD_LIBRARY_PATH."""
KEEP = "TRAINCTL_CHECKPOINT_KEEP"
METRICS_FILE = "TRAINCTL_METRICS_FILE"
STEP_FILE = "TRAINCTL_STEP_FILE"
"""The library writes the number of steps done to this file, as text."""
NOTICE_FILE = "TRAINCTL_NOTICE_FILE"
"""This file exists on a node that is being taken away."""
RESUMED = "TRAINCTL_RESUMED"

INDEX = "trainctl.json"
"""Each of the library's checkpoints has this file. It lists every file, whichever node wrote it."""
SAVING = ".saving-"
"""The name of a checkpoint that is still being written begins with this."""
TRAINER_RECORDS = ".auto-resume"
"""This folder has a record for each trainer, which names its newest save and is written when that is whole."""


def entry_name(step: int) -> str:
    return f"step-{step:09}"


def step_of(name: str) -> int | None:
    match = re.fullmatch(r"step-(\d{9,})", name)
    return int(match[1]) if match else None


def is_of_one_rank(name: str) -> bool:
    """Says whether this file of a checkpoint has one rank's part. Only the node that wrote it gets it back."""
    return bool(re.fullmatch(r"rank-\d+\.pt|shards/__\d+_\d+\.distcp", name))


def files_of(entry: Path) -> list[str]:
    """Returns the paths of all files of one of the library's checkpoints, whichever node has them."""
    return [INDEX, *json.loads((entry / INDEX).read_text())["files"]]


def saved_steps(folder: Path) -> list[int]:
    """Returns the steps of the library's checkpoints, newest first."""
    try:
        names = [name for name in os.listdir(folder) if (folder / name / INDEX).exists()]
    except OSError:
        return []
    return sorted((step for step in map(step_of, names) if step is not None), reverse=True)
