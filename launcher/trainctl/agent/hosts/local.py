"""A node that is a process on the caller's machine."""

import contextlib
import fcntl
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainctl.agent.hosts import fuse
from trainctl.agent.hosts.fuse import MountCommand, MountRequest
from trainctl.agent.packages import SOURCE, calling
from trainctl.records.job import Job
from trainctl.store.bucket import Bucket
from trainctl.system.links import LINK_RECORDS

TOKEN_SECONDS = 100
_FOR_CONTAINERS = ("TRAINCTL_GROUP", "TRAINCTL_VM", "GLOO_SOCKET_IFNAME", "OMP_NUM_THREADS")


class LocalHost:
    address = "127.0.0.1"
    image_python: str | None = None
    replacement_keeps_name = True

    def __init__(self, config: dict[str, Any], folder: Path) -> None:
        self.vm = str(config["vm"])
        self.placement = int(config["placement"])
        self.bucket = Bucket.folder(Path(config["bucket"]))
        self._delete_request = Path(config["delete_request"])
        self._notice = Path(config["notice"])
        self._secret = Path(config["secret"])
        self._tokens: dict[str, tuple[float, str]] = {}
        self.kernel_log_command = ["dmesg"]
        self.booted, self._folder = time.time(), folder

    def job_folder(self) -> Path:
        return self._folder

    def fabric_check(self, job: Job) -> list[str] | None:
        return None

    def bucket_mount(self, request: MountRequest) -> MountCommand:
        return fuse.rclone(request)

    def link(self, path: str, target: Path) -> None:
        """The nodes share the caller's disk, so one link serves them all. Nothing of the caller's is replaced."""
        link, group = Path(path).expanduser(), self._folder.parent
        (records := group / LINK_RECORDS).mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):
            (records / target.name).symlink_to(link)
        with (records / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if link.is_symlink() and (earlier := link.readlink()).is_relative_to(group.parent):
                if not earlier.exists():
                    link.unlink()
                elif earlier.is_relative_to(group):
                    return
                else:
                    raise OSError(f"the run {earlier.relative_to(group.parent).parts[0]} is using {link}")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)

    def replace(self, patience: float) -> None:
        """The supervisor replaces a node whose agent has exited."""

    def boot_steps(self, job: Job) -> list[tuple[str, list[str]]]:
        return []

    def secrets(self) -> dict[str, str]:
        return dict(json.loads(self._secret.read_text()))

    def delete_secrets(self) -> None:
        self._secret.unlink(missing_ok=True)

    def token(self, scheme: str) -> str | None:
        """Returns the caller's own token. A subprocess gets it, to keep the vendors' libraries out of the agent."""
        if scheme not in self._tokens or time.time() > self._tokens[scheme][0]:
            asked = subprocess.run(
                calling(sys.executable, "trainctl.clouds.tokens", SOURCE, scheme), capture_output=True
            )
            self._tokens[scheme] = (time.time() + TOKEN_SECONDS, asked.stdout.decode().strip())
        return self._tokens[scheme][1] or None

    def registry_login(self, registry: str) -> tuple[str, str] | None:
        """The engine uses the caller's own logins."""
        return None

    def container_options(self) -> list[str]:
        return [f"--env={name}" for name in _FOR_CONTAINERS if name in os.environ]

    def mount_command(self, url: str, path: Path) -> list[str] | None:
        return None

    def environment(self) -> dict[str, str]:
        return dict(os.environ)

    def job_defaults(self) -> dict[str, str]:
        return {}

    def has_notice(self) -> bool:
        return self._notice.exists()

    def watch(self, on_notice: Callable[[float], None]) -> None:
        """The supervisor follows its notice with SIGTERM, which the agent takes on every host."""

    def delete_groups(self, job: Job) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._delete_request.touch()
