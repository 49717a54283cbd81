"""Where on GCP a workspace is, and what its platform team has supplied."""

from dataclasses import dataclass
from typing import Any

from trainctl.spec.workspace import GcpSettings
from trainctl_infra.gcp.names import WorkspaceNames
from trainctl_infra.graph import Resource

PLACEHOLDER_PROJECT = "your-project"


@dataclass(frozen=True)
class Site:
    project: str
    region: str
    supplied_bucket: str | None
    settings: GcpSettings
    labels: dict[str, str]

    @property
    def names(self) -> WorkspaceNames:
        return WorkspaceNames(self.project, self.region)

    @property
    def bucket(self) -> str:
        return self.supplied_bucket or self.names.bucket

    @property
    def node_account(self) -> str:
        return self.settings.identity or self.names.account_email("node")

    @property
    def shape(self) -> dict[str, Any]:
        own = self.settings.model_dump(include={"subnet", "identity", "self_delete", "external"})
        return {"bucket": self.supplied_bucket, **own}

    @property
    def external(self) -> bool:
        return self.settings.external

    @property
    def subnet(self) -> str:
        return self.names.subnet_path(self.settings.subnet)

    def state_bucket_request(self) -> dict[str, Any]:
        return {
            "name": self.names.state_bucket,
            "location": self.region.upper(),
            "labels": {"trainctl": "state"},
            "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}, "publicAccessPrevention": "enforced"},
        }

    def state_bucket_resource(self) -> Resource:
        """The same, as a preview shows it."""
        request = self.state_bucket_request()
        access = request.pop("iamConfiguration")
        inputs = request | {
            "project": self.project,
            "publicAccessPrevention": access["publicAccessPrevention"],
            "uniformBucketLevelAccess": access["uniformBucketLevelAccess"]["enabled"],
        }
        return Resource("gcp:storage/bucket:Bucket", "workspace-state", dict(sorted(inputs.items())))

    def left_to_the_team(self) -> list[str]:
        watchdog, notes = self.names.account_email("watchdog"), []
        if self.supplied_bucket:
            notes.append(
                f"On gs://{self.bucket}, grant roles/storage.objectUser to {self.node_account}, "
                f"and roles/storage.objectViewer to {watchdog}."
            )
        if self.settings.subnet:
            notes.append(f"The firewall of the subnet {self.settings.subnet} must let nodes reach each other.")
        return notes
