"""Where on GCP a workspace is, and what its platform team has supplied."""

import re
from dataclasses import dataclass
from typing import Any

from trainctl.clouds.gcp import images
from trainctl.clouds.pulumi.vendor import Access, WorkspaceConfig
from trainctl.records.data import GOOGLE_REGISTRY
from trainctl.records.nodes import SSH_PORT
from trainctl.spec.workspace import GcpSettings
from trainctl_infra.gcp.names import IAP_RANGE, WorkspaceNames
from trainctl_infra.graph import Resource

PLACEHOLDER_PROJECT = "your-project"


@dataclass(frozen=True)
class GcpConfig(WorkspaceConfig):
    cloud = "gcp"
    applied_fields = ("subnet", "identity", "self_delete", "external")
    usual_builders = ("e2-standard-4", "n2-standard-4")
    project: str
    settings: GcpSettings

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
    def subnet(self) -> str:
        return self.names.subnet_path(self.settings.subnet)

    def assumed_base(self, base: str) -> tuple[str, int]:
        return images.candidates(base, self.project)[0], images.assumed_gb(base)

    def image_id(self, digest: str) -> str:
        return self.names.image_path(digest)

    def state_bucket_request(self) -> dict[str, Any]:
        return {
            "name": self.names.state_bucket,
            "location": self.region.upper(),
            "labels": {"trainctl": "state"},
            "iamConfiguration": {"uniformBucketLevelAccess": {"enabled": True}, "publicAccessPrevention": "enforced"},
        }

    def state_bucket_resource(self) -> Resource:
        """Describes the same bucket as a preview shows it."""
        request = self.state_bucket_request()
        access = request.pop("iamConfiguration")
        inputs = request | {
            "project": self.project,
            "publicAccessPrevention": access["publicAccessPrevention"],
            "uniformBucketLevelAccess": access["uniformBucketLevelAccess"]["enabled"],
        }
        return Resource("gcp:storage/bucket:Bucket", "workspace-state", dict(sorted(inputs.items())))

    def required_grant(self, access: Access, url: str) -> tuple[str, str, str] | None:
        if access == "pull" and re.fullmatch(GOOGLE_REGISTRY, url.partition("/")[0]):
            return self.node_account, "roles/artifactregistry.reader", "/".join(re.split("[/:@]", url)[:3])
        if url.startswith("gs://") and (bucket := url.split("/")[2]) != self.bucket:
            return (
                self.node_account,
                f"roles/storage.object{'Viewer' if access == 'read' else 'User'}",
                f"gs://{bucket}",
            )
        return None

    def left_to_the_team(self) -> list[str]:
        watchdog, notes = self.names.account_email("watchdog"), []
        if self.supplied_bucket:
            notes.append(
                f"On gs://{self.bucket}, grant roles/storage.objectUser to {self.node_account}, "
                f"and roles/storage.objectViewer to {watchdog}."
            )
            if self.allows_failover:
                notes.append(f"For failover, also grant it roles/storage.objectCreator on gs://{self.bucket}.")
        if self.settings.subnet and self.failover_regions:
            notes.append(f"Each of {', '.join(self.failover_regions)} needs a subnet with the supplied one's name.")
        if self.settings.subnet:
            notes.append(
                f"The firewall of the subnet {self.settings.subnet} must let nodes reach each other. "
                f"For 'trainctl ssh', it must admit {IAP_RANGE} to port {SSH_PORT}."
            )
        if (host := self.subnet.split("/")[1]) != self.project:
            notes.append(
                f"On that subnet, in the project {host}, grant roles/compute.networkUser to everyone who launches, "
                "and to this project's PROJECT_NUMBER@cloudservices.gserviceaccount.com, as which groups make VMs."
            )
        return notes
