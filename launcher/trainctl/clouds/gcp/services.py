"""The calls for secrets, boot images and the state bucket on GCP."""

import base64
import secrets
from dataclasses import dataclass
from typing import Any

from trainctl.clouds import retrying
from trainctl.clouds.gcp import images
from trainctl.clouds.gcp.account import GcpAccount
from trainctl.errors import CloudError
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
        """Automatic replication counts as the location `global`, which an organisation's policy may forbid."""
        api, config, name = self.account.api, self.account.config, secret_name(job.id)
        folder, replicas = f"projects/{config.project}/secrets", [{"location": config.region}]
        settings = {"replication": {"userManaged": {"replicas": replicas}}, "expireTime": job.delete_after()}
        api.call("POST", "secretmanager", folder, {"secretId": name}, settings, tolerate=(409,))
        version = {"payload": {"data": base64.b64encode(values.encode()).decode()}}
        api.call("POST", "secretmanager", f"{folder}/{name}:addVersion", body=version)

    def delete(self, job: Job) -> None:
        path = f"projects/{self.account.config.project}/secrets/{secret_name(job.id)}"
        self.account.api.call("DELETE", "secretmanager", path, tolerate=(404,))


@dataclass(frozen=True)
class GcpImageApi:
    account: GcpAccount
    copies = 1

    def replicate(self, image_id: str, progress: Progress) -> None:
        """An image boots in every region."""

    def find_base(self, base: str) -> tuple[str, int] | None:
        for path in images.candidates(base, self.account.config.project):
            image = self.account.api.call("GET", "compute", path, tolerate=(404,))
            if image and image.get("deprecated", {}).get("state") not in ("OBSOLETE", "DELETED"):
                return image["selfLink"].partition("/compute/v1/")[2], int(image["diskSizeGb"])
        return None

    def has_image(self, image_id: str) -> bool:
        return self.account.api.exists(image_id)

    def stop_builder(self, record: ImageRecord) -> None:
        api, name = self.account.api, self.account.config.names.image(record.recipe)
        path = api.vm_path(record.zone, name)
        retrying.poll_until(
            lambda: api.call("POST", "compute", f"{path}/stop"),
            lambda: (api.call("GET", "compute", path) or {})["status"] == "TERMINATED",
            self.account.timings.poll,
            f"The VM {name} did not stop. Try again.",
        )

    def delete_builder(self, record: ImageRecord) -> None:
        api, name = self.account.api, self.account.config.names.image(record.recipe)
        api.delete(api.vm_path(record.zone, name), self.account.timings.poll)


@dataclass(frozen=True)
class GcpWorkspaceApi:
    account: GcpAccount

    def has_state_bucket(self) -> bool:
        """Bucket names are global, so that a bucket exists does not make it ours."""
        project, name = self.account.config.project, self.account.config.names.state_bucket
        pages = self.account.api.pages("storage", "b", project=project, prefix=name)
        return any(bucket["name"] == name for page in pages for bucket in page.get("items", []))

    def make_state_bucket(self, progress: Progress) -> None:
        if self.has_state_bucket():
            return
        api, config = self.account.api, self.account.config
        query, name = {"project": config.project}, config.names.state_bucket
        created = api.call("POST", "storage", "b", query, config.state_bucket_request(), tolerate=(409,))
        if not created and not self.has_state_bucket():
            raise CloudError(f"The bucket gs://{name} belongs to another project. Use another region or project.")

    def delete_state_bucket(self) -> None:
        self.account.api.call("DELETE", "storage", f"b/{self.account.config.names.state_bucket}", tolerate=(404,))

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
