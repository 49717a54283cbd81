"""What a boot image has installed. Neither of its Pythons can see trainctl."""

import importlib.util
import shutil
import sysconfig
import venv
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Software:
    python: Path
    """/usr/bin/python3. It has pip and nothing else, so the agent gets only what its lock file names."""
    path: tuple = ()
    env: dict = field(default_factory=dict)
    cloud_init: bool = True


def _environment(folder, startup):
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    shutil.copy(startup, packages / "sitecustomize.py")
    return packages


def install(folder, wheels, startup, env):
    """An image with PyTorch in a second environment, as the vendors' images have. Every Python runs `startup`."""
    bare = _environment(folder / "system", startup)
    (bare / "pip").symlink_to(Path(importlib.util.find_spec("pip").origin).parent)
    # A folder named in a .pth file has its own .pth files ignored, and the checkout is installed through one.
    (_environment(folder / "pytorch", startup) / "pytorch.pth").write_text(sysconfig.get_path("purelib"))
    tools = folder / "pytorch/bin"
    for name, module in (("pip", "pip"), ("torchrun", "torch.distributed.run")):
        (tools / name).write_text(f'#!/bin/sh\nexec "{tools}/python" -m {module} "$@"\n')
        (tools / name).chmod(0o755)
    index = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "PIP_CONFIG_FILE": "/dev/null"}
    return Software(folder / "system/bin/python", (tools,), {**env, **index, "PIP_DISABLE_PIP_VERSION_CHECK": "1"})
