"""What goes into a boot image. One recipe serves every cloud, whether it is baked or run at first boot."""

import functools
import hashlib
import json
import re
import shlex
from dataclasses import dataclass

from trainctl_images.templating import packaged, render

FOLDER = "/opt/trainctl/recipe"
SCRIPT = f"{FOLDER}/recipe.sh"
PYTHON_TOOLS = "/opt/trainctl/python/bin"
ROOM_GB = 50
"""A recipe may add this much to its base image."""
TORCH = "torch==2.13.0"
TCPXO_PLUGIN = "us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/nccl-plugin-gpudirecttcpx-dev:v1.0.17"
TCPXO_MANAGER = "us-docker.pkg.dev/gce-ai-infra/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.23"
"""Google releases these two in pairs."""
MICROMAMBA_URL = "https://conda.anaconda.org/conda-forge/linux-64/micromamba-2.9.0-0.tar.bz2"
MICROMAMBA_SHA256 = "8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd"
LOCAL_SCRIPT = "local.sh"
UBUNTUS_PYTHON = "3.12"


@dataclass(frozen=True)
class Recipe:
    base: str
    """This is a family or an exact image, in the cloud's own notation."""
    driver: int | None = None
    """This is the branch of NVIDIA's driver, or None for a machine with no GPU."""
    open_modules: bool = True
    """Volta and older need the proprietary kernel modules, and Blackwell the open ones."""
    fabric_manager: bool = False
    container: bool = False
    """Install Docker and NVIDIA's toolkit, and no PyTorch."""
    torch: bool = True
    torch_index: str | None = None
    """PyTorch comes from this index where PyPI's build does not suit the machine."""
    apt: tuple[str, ...] = ()
    requirements: str = ""
    """This is the text of a requirements file."""
    run: str = ""
    secure_boot: bool = False
    """The kernel then loads only signed modules, and none that DKMS builds."""
    keeps_newer_driver: bool = False
    """The base's other software belongs to its driver, so that is replaced only if it is older than `driver`."""
    fabric: str | None = None
    """This is `roce` or `tcpxo`. Install NCCL's plugin for it."""
    mounts: tuple[str, ...] = ()
    """Install the vendors' programs that mount `gs` and `az`."""
    python: str = ""
    """This is a version or a range of versions. If it is empty, the base's Python is used."""
    conda: str = ""
    """This is the text of an environment.yml, without its pip section."""
    constraints: str = ""
    """This is the text of a constraints file for `requirements`."""
    is_locked: bool = False
    """Whether `requirements` lists every package, so that no dependency is to be added."""

    @property
    def has_docker(self) -> bool:
        return self.container or self.fabric == "tcpxo"

    @property
    def has_torch(self) -> bool:
        return self.torch and not self.container

    @property
    def users_files(self) -> dict[str, str]:
        """A user's text has its own files, so no shell or template reads it as ours."""
        texts = {
            "requirements.txt": self.requirements,
            "constraints.txt": self.constraints,
            "environment.yml": self.conda,
            "run.sh": self.run,
        }
        return {name: text.rstrip("\n") + "\n" for name, text in texts.items() if text}

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """Returns the files by path."""
        files = {"recipe.sh": self._script("recipe.sh.j2", is_local=False)}
        files |= {name: packaged(name) for name in ("agent.lock", "installer.lock")}
        return {f"{FOLDER}/{name}": text for name, text in (files | self.users_files).items()}

    @property
    def local_files(self) -> dict[str, str]:
        """Returns, by name, the files that build only the Python environment, in any folder."""
        return {LOCAL_SCRIPT: self._script("local.sh.j2", is_local=True), **self.users_files}

    def _script(self, template: str, is_local: bool) -> str:
        pip_options = ["--requirement", "requirements.txt"]
        if self.constraints:
            pip_options += ["--constraint", "constraints.txt"]
        if self.is_locked:
            pip_options.append("--no-deps")
        elif self.torch_index:
            pip_options += ["--extra-index-url", self.torch_index]
        return render(
            template,
            recipe=self,
            is_local=is_local,
            tcpxo_plugin=TCPXO_PLUGIN,
            tcpxo_manager=TCPXO_MANAGER,
            micromamba_url=MICROMAMBA_URL,
            micromamba_sha256=MICROMAMBA_SHA256,
            apt=shlex.join(self.apt),
            python=self.python and shlex.quote(self.python),
            torch=self._default_torch(),
            torch_index=self.torch_index and shlex.quote(self.torch_index),
            pip_options=shlex.join(pip_options),
            names_index=bool(re.search(r"(?m)^(-i|--index-url)", self.requirements)),
            allows_prereleases="--pre" in self.requirements.split(),
        )

    def _default_torch(self) -> str | None:
        if not self.has_torch or names_torch(self.requirements, self.python):
            return None
        if self.python:  # the newest PyTorch may have no build for it
            return shlex.quote(TORCH.replace("==", "<="))
        return TORCH

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.base, self.files]).encode()).hexdigest()[:16]


def names_torch(requirements: str, python: str) -> bool:
    """Says whether the requirements install PyTorch on a node. A line may be meant for macOS or Windows alone."""
    lines = re.findall(r"(?im)^\s*torch(?![\w.-]).*", requirements)
    return any(_holds_on_a_node(line.partition(";")[2].partition(" --")[0], python) for line in lines)


def _holds_on_a_node(marker: str, python: str) -> bool:
    if not marker.strip():
        return True
    from packaging.markers import Marker

    version = python if python[:1].isdigit() else UBUNTUS_PYTHON
    node = {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix", "platform_machine": "x86_64"}
    node |= {"python_version": ".".join(version.split(".")[:2]), "python_full_version": version}
    try:
        return Marker(marker).evaluate(node)
    except ValueError:  # the installer reports a faulty marker
        return True
