"""What every boot image has installed, and the package index that a VM can reach. Neither has trainctl."""

import ensurepip
import importlib.util
import shutil
import sysconfig
import venv
import zipfile
from dataclasses import dataclass
from pathlib import Path

from tests.simcloud.machine import Machine

PIP_WHEEL = next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"))
EMPTY_TORCH = "2.4.0"
"""The index's wheel of this version has only its number. A recipe imports PyTorch, and that takes over a second."""


@dataclass(frozen=True)
class Software:
    folder: Path
    python: Path
    """/usr/bin/python3. It has pip and nothing else, so the agent gets only what its lock file names."""
    env: dict
    cloud_init: bool = True
    missing_gpus: int = 0
    ports_down: int = 0
    machine: type = Machine


def write_wheel(folder, name, version, files, scripts=""):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


def install(folder, wheels, startup, env):
    """Every Python runs `startup` first."""
    venv.create(folder / "system", symlinks=True)
    packages = next(folder.glob("system/lib/python*/site-packages"))
    shutil.copy(startup, packages / "sitecustomize.py")
    (packages / "pip").symlink_to(Path(importlib.util.find_spec("pip").origin).parent)

    # No image has PyTorch until a recipe installs it. The index's wheel is a pointer to the tests' own packages, which
    # saves a gigabyte for each image. Their own .pth files are then ignored, and the checkout is installed by one.
    (index := folder / "index").mkdir()
    pointer = {"torch.pth": sysconfig.get_path("purelib")}
    write_wheel(index, "torch", "2.13.0", pointer, "torchrun = torch.distributed.run:main")
    write_wheel(index, "torch", EMPTY_TORCH, {"torch.py": f"__version__ = '{EMPTY_TORCH}'"})
    write_wheel(index, "greeting", "1.0", {"greeting.py": "TEXT = 'from the image'"})
    shutil.copy(PIP_WHEEL, index)
    pip = {"NO_INDEX": "1", "FIND_LINKS": f"{wheels} {index}", "CONFIG_FILE": "/dev/null", "COMPILE": "0"}
    pip["DISABLE_PIP_VERSION_CHECK"] = "1"
    env = env | {f"PIP_{name}": value for name, value in pip.items()} | {"PYTHONPATH": str(startup.parent)}
    return Software(folder, folder / "system/bin/python", env)
