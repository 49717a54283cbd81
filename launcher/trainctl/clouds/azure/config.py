"""Where on Azure a workspace is, and what its platform team has supplied."""

import re
from dataclasses import dataclass
from typing import Any

from trainctl.clouds.azure import images
from trainctl.clouds.pulumi.vendor import Access, WorkspaceConfig
from trainctl.records import keys
from trainctl.records.data import AZURE_REGISTRY
from trainctl.records.job import Job
from trainctl.spec.workspace import AzureSettings
from trainctl_infra.azure import names
from trainctl_infra.azure.names import WorkspaceNames
from trainctl_infra.azure.outputs import known_outputs
from trainctl_infra.graph import Resource

PLACEHOLDER_ID = "00000000-0000-0000-0000-000000000000"
_BUILDERS = tuple(f"Standard_{size}" for size in ("D4s_v5", "D4as_v5", "D4s_v4", "D4as_v4", "D4s_v3", "F4s_v2"))
"""Each is of another family, and a subscription may have no quota for some."""


@dataclass(frozen=True)
class AzureConfig(WorkspaceConfig):
    cloud = "azure"
    applied_fields = ("subnet", "identity", "external")
    usual_builders = _BUILDERS
    subscription: str
    resource_group: str | None
    settings: AzureSettings

    @property
    def names(self) -> WorkspaceNames:
        return WorkspaceNames(self.subscription, self.region, self.resource_group)

    @property
    def bucket(self) -> str:
        return self.supplied_bucket or f"{self.names.account}/{names.RESULTS}"

    @property
    def node_identity(self) -> str:
        return self.settings.identity or self.names.identity_id("node")

    @property
    def watchdog_identity(self) -> str:
        return self.names.identity_id("watchdog")

    def security_group(self, region: str) -> str:
        return self.names.id(f"Microsoft.Network/networkSecurityGroups/{self.names.network_in(region)}")

    @property
    def container_url(self) -> str:
        account, container = self.bucket.split("/")
        return f"https://{account}.blob.core.windows.net/{container}"

    def lease_url(self, job: Job) -> str:
        return f"{self.container_url}/{keys.RunKeys(job.id).lease}"

    @property
    def subnet(self) -> str:
        return self.subnet_in(self.region)

    def subnet_in(self, region: str) -> str:
        return self.settings.subnet or self.names.subnet_in(region)

    def assumed_base(self, base: str) -> tuple[str, int]:
        return base, images.assumed_gb(base)

    def image_id(self, digest: str) -> str:
        return self.names.image_id(digest)

    def state_resources(self, caller: str) -> list[Resource]:
        """Lists them in the order of their making. The account has no keys, so reading it takes a role."""
        named = self.names
        tags = names.tags({**self.labels, "trainctl": "state"})
        in_account = {"resourceGroupName": named.group, "accountName": named.state_account}
        settings = {
            "location": self.region,
            "kind": "StorageV2",
            "sku": {"name": "Standard_LRS"},
            "tags": tags,
            "allowBlobPublicAccess": False,
            "allowSharedKeyAccess": False,
            "minimumTlsVersion": "TLS1_2",
        }
        group = {"resourceGroupName": named.group, "location": self.region, "tags": tags}
        return [
            self._resource("resources:ResourceGroup", "kept", group),
            self._resource("storage:StorageAccount", "state", in_account | settings),
            self._resource("storage:BlobContainer", "state", in_account | {"containerName": names.STATE}),
            self._grant(caller, "state", names.BLOB_CONTRIBUTOR, named.account_id(named.state_account)),
        ]

    def caller_grants(self, caller: str) -> list[Resource]:
        """Owning an account or a vault gives no right to what is in it. These are no part of the stack, or else the
        next person to apply it would take them from the one before.
        """
        named = self.names
        results = self._grant(caller, "results", names.BLOB_CONTRIBUTOR, named.account_id(named.account))
        secrets = self._grant(caller, "secrets", names.SECRETS_OFFICER, named.vault_id)
        return [secrets] if self.supplied_bucket else [results, secrets]

    def _grant(self, caller: str, what: str, role: str, scope: str) -> Resource:
        inputs = {
            "scope": scope,
            "roleAssignmentName": names.assignment(scope, caller),
            "roleDefinitionId": self.names.role_id(role),
            "principalId": caller,
        }
        return self._resource("authorization:RoleAssignment", f"you-use-{what}", inputs)

    def _resource(self, kind: str, name: str, inputs: dict[str, Any]) -> Resource:
        token = f"azure-native:{kind}"
        outputs = known_outputs(self.subscription, token, inputs)
        return Resource(token, f"workspace-{name}", dict(sorted(inputs.items())), outputs)

    def required_grant(self, access: Access, url: str) -> tuple[str, str, str] | None:
        node = self.node_identity.rpartition("/")[2]
        if access == "pull" and re.fullmatch(AZURE_REGISTRY, registry := url.partition("/")[0]):
            return node, "AcrPull", registry
        if url.startswith("az://") and (container := "/".join(url.split("/")[2:4])) != self.bucket:
            return node, f"Storage Blob Data {'Reader' if access == 'read' else 'Contributor'}", f"az://{container}"
        return None

    def left_to_the_team(self) -> list[str]:
        notes = []
        if self.supplied_bucket:
            notes.append(
                f"On az://{self.bucket}, grant Storage Blob Data Contributor to everyone who launches and to "
                f"{self.node_identity.rpartition('/')[2]}, and Storage Blob Data Reader to "
                f"{self.names.identity('watchdog')}."
            )
            if self.allows_failover:
                notes.append("For failover, also grant it a role with the data action containers/blobs/add/action.")
        if self.allows_failover and (self.settings.subnet or self.settings.identity):
            notes.append(
                f"Azure may require {self.names.identity('watchdog')} to have the role 'trainctl join' on the supplied "
                "subnet and identity. Without it, no evicted VM would be replaced."
            )
        if self.settings.subnet:
            notes.append("The security group of the supplied subnet must let nodes reach each other.")
        return notes
