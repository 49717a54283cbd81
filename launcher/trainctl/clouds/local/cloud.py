"""Puts the parts of `cloud: local` together."""

import functools
from typing import Any

from trainctl.clouds.base import Cloud, CloudDescriptor
from trainctl.clouds.local.groups import LocalGroups, LocalSecrets, LocalSsh
from trainctl.clouds.local.machines import LocalCapacity, LocalMachines, LocalPreflight
from trainctl.records.timings import LOCAL_TIMINGS
from trainctl.spec.workspace import Policy, Workspace
from trainctl.store.bucket import Bucket
from trainctl.system import folders
from trainctl.system.home import home
from trainctl.system.progress import Progress


class LocalAccount:
    label = "local"
    is_configured = True
    is_shared = False

    def __init__(self) -> None:
        self.address: dict[str, str] = {}

    def sign_in(self) -> None:
        """There is nothing to sign in to."""

    @functools.cached_property
    def bucket(self) -> Bucket:
        return Bucket.folder(home() / "bucket")

    @property
    def state_bucket(self) -> Bucket:
        return self.bucket


class LocalWorkspace:
    """The workspace is only the bucket's folder, which the first write makes."""

    def status(self) -> dict[str, Any]:
        return {"exists": (home() / "bucket").is_dir(), "bucket": str(home() / "bucket")}

    def why_no_failover(self) -> None:
        return None

    def ensure(self, progress: Progress) -> None:
        pass

    def apply(self, progress: Progress) -> None:
        progress.note(f"The bucket is the folder {LocalAccount().bucket.url}")

    def repair(self, progress: Progress) -> bool:
        return False

    def destroy(self, progress: Progress) -> None:
        folders.remove(home() / "bucket")


def _open(workspace: Workspace, address: dict[str, str] | None) -> Cloud:
    account = LocalAccount()
    return Cloud(
        name="local",
        timings=workspace.timings_from(LOCAL_TIMINGS),
        policy=Policy(),
        self_delete=True,
        external_workspace=False,
        allows_failover=True,
        account=account,
        machines=LocalMachines(),
        capacity=LocalCapacity(),
        preflight=LocalPreflight(account),
        groups=LocalGroups(account),
        secrets=LocalSecrets(),
        ssh=LocalSsh(),
        workspace=LocalWorkspace(),
    )


DESCRIPTOR = CloudDescriptor(_open)
