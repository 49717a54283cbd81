"""The calls for secrets, boot images and the state bucket on GCP."""

import secrets
from dataclasses import dataclass
from typing import Any

from trainctl.clouds.gcp.account import GcpAccount
from trainctl.records import codec
from trainctl.records.images import ImageRecord
from trainctl.records.job import Job
from trainctl.store.lock import require_locks
from trainctl.system.progress import Progress
from trainctl_infra.gcp.names import secret_name

_ROLES = "roles.json"


@dataclass(frozen=True)
class RoleNames:
    """This record is in the state bucket if the workspace's roles could not have their usual ids."""

    suffix: str


@dataclass(frozen=True)
class GcpSecrets:
    account: GcpAccount

    def put(self, job: Job, values: str) -> None:
        self.account.api.put_secret(secret_name(job.id), values, job.delete_after(), self.account.config.region)

    def delete(self, job: Job) -> None:
        self.account.api.delete_secret(secret_name(job.id))


@dataclass(frozen=True)
class GcpImageApi:
    account: GcpAccount

    @property
    def copies(self) -> int:
        return 1

    def replicate(self, image_id: str, progress: Progress) -> None:
        """An image boots in every region."""

    def find_base(self, base: str) -> tuple[str, int] | None:
        return self.account.api.image(base)

    def has_image(self, image_id: str) -> bool:
        return self.account.api.exists(image_id)

    def stop_builder(self, record: ImageRecord) -> None:
        account = self.account
        account.api.stop_vm(record.zone, account.config.names.image(record.recipe), account.timings.poll)

    def delete_builder(self, record: ImageRecord) -> None:
        account = self.account
        account.api.delete_vm(record.zone, account.config.names.image(record.recipe), account.timings.poll)


@dataclass(frozen=True)
class GcpWorkspaceApi:
    account: GcpAccount

    def has_state_bucket(self) -> bool:
        return self.account.api.owns_bucket(self.account.config.names.state_bucket)

    def make_state_bucket(self, progress: Progress) -> None:
        self.account.api.ensure_bucket(self.account.config.state_bucket_request())

    def delete_state_bucket(self) -> None:
        self.account.api.delete_bucket(self.account.config.names.state_bucket)

    def admit_caller(self, progress: Progress) -> None:
        """The caller's roles on the project already cover its buckets."""

    def role_suffix(self) -> str:
        data = self.account.state_bucket.get(_ROLES)
        return "" if data is None else codec.decode(RoleNames, data, _ROLES).suffix

    def avoid(self, error: str) -> bool:
        """The ids of an earlier workspace's roles are blocked from 7 to 37 days after their deletion."""
        if "marked for deletion" not in error:
            return False
        require_locks()
        self.account.state_bucket.put(_ROLES, codec.encode(RoleNames(f"_{secrets.token_hex(3)}")))
        return True

    def clear_leftovers(self) -> bool:
        return False

    def describe(self) -> dict[str, Any]:
        config = self.account.config
        return {"project": config.project, "region": config.region, "node_identity": config.node_account}
