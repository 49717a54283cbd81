"""What the nodes of every cloud have in common: they are Ubuntu VMs, and the agent is a service."""

import contextlib
import math
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from trainctl.agent.activation import conda_variables
from trainctl.agent.hosts import fuse, gpu_check
from trainctl.agent.hosts.fuse import MountCommand, MountRequest
from trainctl.errors import CloudError
from trainctl.records.job import Job
from trainctl.sdk import contract
from trainctl.system.links import link_command
from trainctl.system.retries import log_and_suppress

GPU_CHECK = "The check of the GPUs"
FABRIC_CHECK = "The check of the GPUs' network"
DEVICES = Path("/dev")
NCCL_SETTINGS = ("/etc/nccl.conf", "/opt/microsoft")
"""Azure's HPC images keep NCCL's settings and the machine's topology here."""


class VmHost:
    def __init__(self, config: dict[str, Any], folder: Path) -> None:
        self._config = config
        self._folder = folder
        self._python_environment = Path(config["tools"]).parent
        self.image_python: str | None = str(self._python_environment.parent / "helper-python/bin/python")
        self.kernel_log_command = ["sudo", "dmesg"]
        self.booted = float(config.get("booted") or time.time())
        self._fabric_variables = folder / "fabric.env"

    def job_folder(self) -> Path:
        if "local_disks" not in self._config:
            return self._folder
        folder = self._folder / "nvme"
        _check_call("sudo", "bash", self._config["local_disks"], str(folder), str(os.getuid()))
        (folder / "cache").mkdir(exist_ok=True)
        with contextlib.suppress(OSError):  # an image that has its own cache keeps it
            (Path.home() / ".cache").symlink_to(folder / "cache")
        return folder

    def fabric_check(self, job: Job) -> list[str] | None:
        if "fabric" not in self._config:
            return None
        patience = math.ceil(job.timings.boot_patience / 3)
        return ["sudo", "bash", self._config["fabric"], str(self._fabric_variables), str(patience)]

    def bucket_mount(self, request: MountRequest) -> MountCommand:
        return fuse.gcsfuse(request) if request.is_google else fuse.blobfuse2(request, self._config["identity"])

    def link(self, path: str, target: Path) -> None:
        _check_call(*(["sudo"] if path.startswith("/") else []), *link_command(path, target))

    def replace(self, patience: float) -> None:
        with log_and_suppress(OSError, subprocess.SubprocessError, CloudError):
            self._leave_group()
            time.sleep(patience)

    def _leave_group(self) -> None:
        raise NotImplementedError

    def boot_steps(self, job: Job) -> list[tuple[str, list[str]]]:
        steps = []
        if self._config["recipe"]:
            steps.append(("The image's recipe", ["sudo", "bash", self._config["recipe"]]))
        if job.gpus:
            patience = str(job.timings.boot_patience / 3)
            steps.append((GPU_CHECK, [sys.executable, "-I", gpu_check.__file__, str(job.gpus), patience]))
        return steps

    def container_options(self) -> list[str]:
        infiniband = ["--device=/dev/infiniband", "--cap-add=IPC_LOCK"] if os.path.isdir("/dev/infiniband") else []
        # Unless Docker itself knows of the GPUs' devices, a reload of systemd takes them from the container.
        gpus = [f"--device={path}" for path in sorted(DEVICES.glob("nvidia*")) if path.is_char_device()]
        nccl = [f"--volume={path}:{path}:ro" for path in NCCL_SETTINGS if os.path.exists(path)]
        return ["--ulimit=memlock=-1", "--ulimit=stack=67108864", *infiniband, *gpus, *nccl, *self._plugin_options()]

    def _plugin_options(self) -> list[str]:
        """Gives a container NCCL's plugin for the fabric, with its settings and devices."""
        variables = self.job_defaults()
        if not (libraries := variables.get(contract.FABRIC_LIBRARIES)):
            return []
        options = [f"--volume={Path(libraries).parent}:{Path(libraries).parent}:ro"]
        if apertures := variables.get("NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY"):
            options += [
                f"--volume={apertures}:{apertures}",
                "--device=/dev/dmabuf_import_helper",
                "--cap-add=NET_ADMIN",
            ]
        return options

    def job_defaults(self) -> dict[str, str]:
        lines = self._fabric_variables.read_text().splitlines() if self._fabric_variables.exists() else []
        return {name: value for name, _, value in (line.partition("=") for line in lines)}

    def mount_command(self, url: str, path: Path) -> list[str] | None:
        """Names the NFS version only for Azure Files, which needs it. Filestore's basic tiers have only version 3."""
        server, _, export = url.removeprefix("nfs://").partition("/")
        options = "ro,hard,nosuid,nodev" + (",vers=4.1,sec=sys" if server.endswith(".file.core.windows.net") else "")
        return ["sudo", "mount", "-t", "nfs", "-o", options, f"{server}:/{export}", str(path)]

    def environment(self) -> dict[str, str]:
        """A service gets no login shell, so this gives the job what one would on the vendors' images."""
        installed = [folder for folder in ("/opt/conda/bin", "/usr/local/cuda/bin") if os.path.isdir(folder)]
        own = os.path.expanduser("~/.local/bin")
        uv = str(self._python_environment.with_name("uv") / "bin")
        path = [self._config["tools"], own, uv, *installed, os.environ["PATH"], str(self._folder / "bin")]
        return {
            "LANG": "C.UTF-8",
            **os.environ,
            **conda_variables(self._python_environment),
            "PATH": os.pathsep.join(path),
        }


def _check_call(*command: str) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode:
        raise OSError(done.stdout.decode(errors="replace").strip().rpartition("\n")[2])
