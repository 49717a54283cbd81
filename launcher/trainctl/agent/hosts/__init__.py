"""What an agent needs from the cloud that it runs on."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from trainctl.agent.hosts.fuse import MountCommand, MountRequest
from trainctl.errors import CloudError
from trainctl.records.job import Job
from trainctl.store.bucket import Bucket


class Host(Protocol):
    vm: str
    address: str
    placement: int
    bucket: Bucket
    image_python: str | None
    """This is None where the agent runs on the launcher's own Python, which has Optuna."""
    kernel_log_command: list[str]
    replacement_keeps_name: bool
    booted: float
    """The VM first booted at this time."""

    def job_folder(self) -> Path:
        """Returns the node's own folder, on its local disks if it has them. Raises OSError if those do not mount."""

    def fabric_check(self, job: Job) -> list[str] | None:
        """Returns the command that waits for the network between the GPUs, and gives `job_defaults` its settings."""

    def bucket_mount(self, request: MountRequest) -> MountCommand: ...

    def link(self, path: str, target: Path) -> None:
        """Makes a link at a path that is absolute or begins with `~/`. Raises OSError if something else is there."""

    def replace(self, patience: float) -> None:
        """Asks the cloud for another machine in this one's place.

        If that is agreed, it waits for `patience` seconds, so that the node does nothing more before it is gone.
        """

    def boot_steps(self, job: Job) -> list[tuple[str, list[str]]]:
        """Returns named commands that must succeed before the node is fit for the job."""

    def secrets(self) -> dict[str, str]: ...

    def delete_secrets(self) -> None:
        """Deletes the run's secrets. It is no error if they are already gone."""

    def token(self, scheme: str) -> str | None:
        """Returns a token of the node's identity for `gs` or `az`, or None if it has no identity there."""

    def registry_login(self, registry: str) -> tuple[str, str] | None:
        """Returns the user and password with which the node's identity signs in to a container registry."""

    def container_options(self) -> list[str]: ...

    def mount_command(self, url: str, path: Path) -> list[str] | None:
        """Returns the command that mounts the share, or None on a host that mounts nothing."""

    def environment(self) -> dict[str, str]:
        """Returns the base environment of the job."""

    def job_defaults(self) -> dict[str, str]:
        """Returns variables for the job, also in a container. The spec's own win."""

    def has_notice(self) -> bool:
        """Asks the cloud, without a cache, whether this VM is being taken away."""

    def watch(self, on_notice: Callable[[float], None]) -> None:
        """Returns at once. When a notice comes, another thread calls back with the seconds that the VM has left."""

    def delete_groups(self, job: Job) -> None:
        """Asks for every group of the run to be deleted. A group that is already gone is no error."""


def is_leaving(host: Host) -> bool:
    """Says whether the VM is known to have a notice. systemd starts an agent again also on such a VM."""
    with contextlib.suppress(CloudError):
        return host.has_notice()
    return False
