"""The recipe that a spec and its machine call for."""

from dataclasses import replace

from trainctl.plan.machine import Machine
from trainctl.records.environment import Dependencies
from trainctl.records.hardware import Fabric
from trainctl.spec.faults import Problem
from trainctl.spec.model import Spec
from trainctl_images import Recipe
from trainctl_images.recipe import names_torch

DRIVER = 580
"""The branch that serves every GPU in the catalogs, and the first that runs CUDA 13."""
BEFORE_TURING = ("p4", "v100")
_WITH_PROPRIETARY_MODULES = (*BEFORE_TURING, "t4")
"""The open modules need GSP firmware, which has failed on Azure's T4."""
_BLACKWELL = ("b200", "rtx-pro-6000")
_WITH_NVSWITCH = ("a100", "a100-80gb", "h100", "h100-mega", "h200", "b200")
_TORCH_INDEX = "https://download.pytorch.org/whl"


def _packages(spec: Spec, machine: Machine) -> list[str]:
    has_mpi = spec.container or any("mpich" in name or "openmpi" in name for name in spec.boot_image.apt)
    packages = []
    if spec.launcher == "mpi" and not has_mpi:
        packages += ["openmpi-bin", "libopenmpi-dev"]
    if any(source.scheme == "nfs" for source in spec.inputs.values()):
        packages.append("nfs-common")
    if machine.local_disks:
        packages.append("mdadm")
    return packages


def python_recipe(spec: Spec, wanted: Dependencies, base: str) -> Recipe:
    """Returns the part of the recipe that makes the Python environment, which is the same on any machine."""
    is_complete = wanted.is_locked or bool(wanted.conda)
    comes_later = names_torch(wanted.on_node, wanted.python)
    return Recipe(
        base=base,
        torch=spec.launcher not in ("tensorflow", "mxnet") and not is_complete and not comes_later,
        python=wanted.python,
        conda=wanted.conda,
        requirements=wanted.requirements,
        constraints=wanted.constraints,
        is_locked=wanted.is_locked,
    )


def recipe_for(spec: Spec, dependencies: Dependencies, machine: Machine, problems: list[Problem]) -> Recipe | None:
    """Returns None for a machine that boots no image."""
    if machine.image is None:
        return None
    wanted, gpu = spec.boot_image, machine.gpus.type if machine.gpus else ""
    driver = wanted.driver or (DRIVER if gpu else None)
    if driver and driver > DRIVER and gpu in BEFORE_TURING:
        problems.append(Problem("boot_image.driver", f"{DRIVER} is the last driver for the {gpu.upper()}. Use that."))
    if driver and driver < DRIVER and gpu in _BLACKWELL:
        message = f"the default PyTorch needs driver {DRIVER} or later on the {gpu.upper()}. Use that."
        problems.append(Problem("boot_image.driver", message))
    if not driver:
        torch_index = f"{_TORCH_INDEX}/cpu"
    else:  # PyPI's builds are for CUDA 13
        torch_index = f"{_TORCH_INDEX}/cu126" if gpu in BEFORE_TURING or driver < DRIVER else ""
    return replace(
        python_recipe(spec, dependencies, machine.image),
        driver=driver,
        open_modules=gpu not in _WITH_PROPRIETARY_MODULES,
        fabric_manager=gpu in _WITH_NVSWITCH and machine.gpu_count >= 8,
        torch_index=torch_index or None,
        container=bool(spec.container),
        apt=tuple(sorted({*wanted.apt, *_packages(spec, machine)})),
        run=wanted.run or "",
        secure_boot=machine.secure_boot,
        keeps_newer_driver=":ubuntu-hpc:" in machine.image.lower(),
        fabric=machine.fabric.value if machine.fabric in (Fabric.ROCE, Fabric.TCPXO) and machine.fabric else None,
        mounts=tuple(sorted({source.scheme for source in spec.inputs.values() if source.mount} - {"nfs"})),
    )
