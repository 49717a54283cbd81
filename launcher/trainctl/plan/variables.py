"""Warnings about variables that will not hold what the spec's author expects."""

import re
from collections.abc import Iterator

from trainctl.records.placeholders import assigns
from trainctl.spec.model import Spec

_REFERENCE = re.compile(r"\$\{?([A-Za-z_]\w*)")
_EXPANDS_IN_A_SHELL = re.compile(r"\$\{[A-Za-z_]|\$[A-Z_][A-Z0-9_]+\b|\$\(|^~/")
_OURS = {
    "SKYPILOT_NODE_RANK": "NODE_RANK",
    "SKYPILOT_NUM_NODES": "NUM_NODES",
    "SKYPILOT_NUM_GPUS_PER_NODE": "NUM_GPU_PER_NODE",
    "SKYPILOT_NODE_IPS": "TRAINCTL_NODE_IPS",
    "SKYPILOT_TASK_ID": "TRAINCTL_RUN_ID",
    "SLURM_NODEID": "NODE_RANK",
    "SLURM_NNODES": "NUM_NODES",
    "SLURM_JOB_NUM_NODES": "NUM_NODES",
    "SLURM_GPUS_ON_NODE": "NUM_GPU_PER_NODE",
    "SLURM_JOB_ID": "TRAINCTL_RUN_ID",
    "AIP_MODEL_DIR": "TRAINCTL_OUTPUT_DIR",
    "AIP_CHECKPOINT_DIR": "TRAINCTL_CHECKPOINT_DIR",
    "SM_MODEL_DIR": "TRAINCTL_OUTPUT_DIR",
    "SM_NUM_GPUS": "NUM_GPU_PER_NODE",
    "NUM_GPUS_PER_NODE": "NUM_GPU_PER_NODE",
}
"""Other launchers set these variables. Each is mapped to the one that trainctl sets."""
_OF_OTHER_LAUNCHERS = ("SKYPILOT_", "SLURM_", "AIP_")


def warnings(spec: Spec) -> Iterator[str]:
    for name, value in spec.env.items():
        if _EXPANDS_IN_A_SHELL.search(value):
            yield (
                f"env.{name} arrives exactly as typed, with no '$' or '~' expanded. To have it expanded, remove it "
                f"from 'env', and begin 'run' with 'export {name}=...'."
            )
    for field, script in (("setup", spec.setup or ""), ("run", spec.run)):
        for name in dict.fromkeys(_REFERENCE.findall(re.sub(r"(?m)^\s*#.*", "", script))):
            is_set = name in spec.env or name in spec.secrets or assigns(script, name) or f"{name}:=" in script
            if not is_set and (name in _OURS or name.startswith(_OF_OTHER_LAUNCHERS)):
                advice = f"Use ${_OURS[name]}." if name in _OURS else "Set it under 'env', or remove it."
                yield f"'{field}' reads ${name}, which trainctl does not set, so it is empty. {advice}"
