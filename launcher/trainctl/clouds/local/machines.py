"""What this machine can give for a spec."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from trainctl.clouds import descriptor
from trainctl.clouds.base import Account, Check
from trainctl.errors import UsageError
from trainctl.plan.build import Plan
from trainctl.plan.machine import Machine, fit
from trainctl.plan.sweep import design
from trainctl.spec.faults import Problem
from trainctl.spec.model import Gpus, Resources, Spec
from trainctl.spec.workspace import REMOTE_CLOUDS
from trainctl.system import containers

MAX_NODES = 64


class LocalMachines:
    def choose(self, spec: Spec, problems: list[Problem]) -> Machine:
        wanted = spec.resources
        if wanted.gpus or wanted.machine or wanted.disk_type:
            problems += _refused_by_every_cloud(wanted)
        lanes = sweep.lanes if (sweep := design(spec)) else 1
        field = "sweep.parallel" if lanes > wanted.nodes else "resources.nodes"
        if wanted.nodes * lanes > MAX_NODES:
            message = f"a local run has at most {MAX_NODES} nodes. Rehearse with '--set {field}=2'."
            problems.append(Problem(field, message))
        present = len(visible_gpus())
        per_node = min(present // (wanted.nodes * lanes), wanted.gpu.number if wanted.gpu else present)
        return Machine(
            type="this machine",
            cpus=os.cpu_count() or 1,
            memory_gb=round(psutil.virtual_memory().total / 2**30),
            gpus=Gpus("gpu", per_node) if per_node else None,
            hourly_usd=0.0,
            on_demand_usd=0.0,
            has_callers_disk=True,
            notes=tuple(filter(None, [_set_aside(spec), _gpu_shortage(spec, present, per_node, field)])),
        )

    def zones(self, spec: Spec) -> dict[str, str]:
        """The spec's zones are pretended, so that a drill can close one."""
        return dict.fromkeys(spec.zones or ["local"], "local")

    def problems(self, plan: Plan) -> list[Problem]:
        if plan.lanes == 1 or plan.spec.container:
            return []
        outside = [name for name, one in plan.spec.inputs.items() if (one.path or "").startswith(("/", "~"))]
        message = "a local sweep's lanes cannot share this path. Make it relative, or add '--set sweep.parallel=1'."
        return [Problem(f"inputs.{name}.path", f"inputs.{name}.path: {message}") for name in outside]


class LocalCapacity:
    def zones(self, spec: Spec, machine: Machine) -> dict[str, str]:
        if spec.container and not containers.find_engine():
            raise UsageError(
                "The spec has a container, and neither Docker nor Podman works here. Install or start one."
            )
        if spec.boot_image.local and spec.boot_image.conda and not shutil.which("micromamba", path=search_path()):
            raise UsageError(
                "On local a conda environment is built by micromamba, which is not on PATH. Install it, as with "
                "'conda install -c conda-forge micromamba', or do without it: '--set boot_image.local=false'."
            )
        mounted = [name for name, one in spec.inputs.items() if one.mount and one.scheme != "nfs"]
        if mounted and not shutil.which("rclone", path=search_path()):
            advice = f"Install it and FUSE, or copy the input with '--set inputs.{mounted[0]}.mount=false'."
            raise UsageError(f"On local a bucket is mounted through rclone, which is not on PATH. {advice}")
        return LocalMachines().zones(spec)

    def fitted(self, plan: Plan, will_wait: bool) -> tuple[Plan, list[str]]:
        return plan, []

    def quota(self, plan: Plan, will_wait: bool = False) -> Check:
        return Check("quota", "ok", "This machine has none.")


@dataclass(frozen=True)
class LocalPreflight:
    account: Account

    def before_launch(self, plan: Plan) -> Iterator[Check]:
        return iter(())

    def before_bake(self) -> Iterator[Check]:
        return iter(())

    def checks(self, plan: Plan | None) -> Iterator[Check]:
        yield Check("bucket", "ok", self.account.bucket.url)
        yield Check("GPUs", "ok", f"{len(visible_gpus())} on this machine")
        bash, torchrun = (shutil.which(program, path=search_path()) for program in ("bash", "torchrun"))
        yield Check("bash", "ok" if bash else "failed", bash or "It is not on PATH, and every job needs it.")
        yield Check("torchrun", "ok" if torchrun else "warning", torchrun or "It is not on PATH. Install PyTorch.")


def visible_gpus() -> list[str]:
    """Returns the values for CUDA_VISIBLE_DEVICES, one for each GPU that the caller may use."""
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        present = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout.split()
    except (OSError, subprocess.SubprocessError):
        return []
    if (allowed := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return present
    chosen = []
    for entry in map(str.strip, allowed.split(",")):  # CUDA stops at the first entry that is not a device
        if not (int(entry) < len(present) if entry.isdecimal() else entry.startswith(("GPU-", "MIG-"))):
            break
        chosen.append(entry)
    return chosen


def search_path() -> str:
    """Returns PATH with absolute folders. trainctl's own environment comes last, in case it is not activated."""
    path = [os.path.abspath(folder) for folder in os.get_exec_path()]
    return os.pathsep.join(dict.fromkeys([*path, str(Path(sys.executable).parent)]))


def _refused_by_every_cloud(wanted: Resources) -> list[Problem]:
    """A rehearsal should catch these. They are those of the cloud whose machine names are most like the spec's."""
    prefix, refusals = (wanted.machine or "").lower()[:4], []
    for catalog in filter(None, (descriptor(name).catalog for name in REMOTE_CLOUDS)):
        problems: list[Problem] = []
        fit(catalog, wanted, problems)
        if not problems:
            return []
        is_alike = any(offer.machine.lower().startswith(prefix) for offer in catalog.offers)
        refusals.append((is_alike, problems))
    return max(refusals, key=lambda refusal: refusal[0])[1]


def _set_aside(spec: Spec) -> str | None:
    names = [f"resources.{name}" for name in sorted(spec.resources.model_fields_set - {"nodes", "processes", "gpus"})]
    if spec.resources.gpus:
        names.append("the GPU type")
    if spec.boot_image.local:
        of_the_vm = spec.boot_image.model_fields_set - {"local", "python", "pip", "conda"}
        names += [f"boot_image.{name}" for name in sorted(of_the_vm)]
    elif "boot_image" in spec.model_fields_set:
        names.append("boot_image")
    names += [f"inputs.{name}" for name, source in spec.inputs.items() if source.scheme == "nfs"]
    if spec.limits.cost:
        names.append("limits.cost")
    if not names:
        return None
    text = f"Set aside on local, as only a cloud can honour them: {', '.join(names)}."
    if "boot_image" in names and not spec.container:
        text += " The job uses your own packages, unless you set 'boot_image.local: true'."
    return text


def _gpu_shortage(spec: Spec, present: int, per_node: int, field: str) -> str | None:
    wanted = spec.resources
    if per_node >= (wanted.gpu.number if wanted.gpu else min(present, 1)):
        return None
    if not present:
        return "This machine has no GPU, so the job runs on its CPU."
    advice = "" if per_node else f" Use '--set {field}=1' to train on a GPU."
    return f"This machine has {present} GPU(s), and nodes cannot share one, so each node gets {per_node}.{advice}"
