"""Recognises other launchers' files, which `trainctl convert` can turn into specs."""

from typing import Any

from trainctl.spec.model import Resources, Spec

SKYPILOT = "a SkyPilot task"
WANDB = "a W&B sweep"
VERTEX = "a Vertex AI job"
DEEPSQUARE = "a DeepSquare workflow"

_INCL = {"hpo_meta", "job_meta"}
_VERTEX = {"workerpoolspecs", "jobspec", "trialjobspec", "studyspec"}
_SHARED_WITH_SKYPILOT = {"name", "workdir", "resources", "setup", "run", "secrets", "inputs", "outputs"}
_SHARED_RESOURCES = {"cpus", "memory"}
_SKYPILOT = {"num_nodes", "envs", "file_mounts", "volumes", "service", "pool", "config", "experimental"}
_SKYPILOT_RESOURCES = {
    *("infra", "cloud", "region", "zone", "accelerators", "accelerator_args", "instance_type", "use_spot"),
    *("disk_size", "disk_tier", "network_tier", "image_id", "ports", "labels", "autostop", "any_of", "ordered"),
    *("job_recovery", "spot_recovery", "max_hourly_cost"),
}


def foreign_format(data: dict[str, Any], least_signs: int = 2) -> str | None:
    """Returns the name of the file's format, or None if it may be a trainctl spec.

    SkyPilot's tasks look much like specs. One of its fields alone is more likely a slip, which the spec's own errors
    explain better, so by default a task must have two.
    """
    resources = data["resources"] if isinstance(data.get("resources"), dict) else {}
    if not data.keys() & {"run", "sweep", "cloud", *_INCL}:
        if _VERTEX & {str(name).replace("_", "").lower() for name in data}:
            return VERTEX
        if "parameters" in data and data.keys() & {"method", "program", "metric", "command"}:
            return WANDB
        if "steps" in data and resources.keys() & {"tasks", "cpusPerTask", "memPerCpu"}:
            return DEEPSQUARE
    own_fields = _INCL | (Spec.model_fields.keys() - _SHARED_WITH_SKYPILOT)
    if data.keys() & own_fields or resources.keys() & (Resources.model_fields.keys() - _SHARED_RESOURCES):
        return None
    signs = len(data.keys() & _SKYPILOT) + len(resources.keys() & _SKYPILOT_RESOURCES)
    if not data.keys() & {"run", "setup", "resources"}:
        return None
    if signs and "SKYPILOT_" in str(data.get("run")):
        signs += 1
    return SKYPILOT if signs >= least_signs else None
