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

    @property
    def has_docker(self) -> bool:
        return self.container or self.fabric == "tcpxo"

    @property
    def has_torch(self) -> bool:
        return self.torch and not self.container

    @functools.cached_property
    def files(self) -> dict[str, str]:
        """Returns the files by path. A user's text has its own files, so no shell or template reads it as ours."""
        script = render(
            "recipe.sh.j2",
            recipe=self,
            tcpxo_plugin=TCPXO_PLUGIN,
            tcpxo_manager=TCPXO_MANAGER,
            apt=shlex.join(self.apt),
            torch=None if not self.has_torch or re.search(r"(?im)^\s*torch(?![\w.-])", self.requirements) else TORCH,
            torch_index=self.torch_index and shlex.quote(self.torch_index),
        )
        own = {"requirements.txt": self.requirements, "run.sh": self.run}
        files = {"recipe.sh": script, "agent.lock": packaged("agent.lock")}
        files |= {name: text.rstrip("\n") + "\n" for name, text in own.items() if text}
        return {f"{FOLDER}/{name}": text for name, text in files.items()}

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.base, self.files]).encode()).hexdigest()[:16]
