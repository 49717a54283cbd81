"""Whether a subscription is ready for a launch: its providers, the caller's rights, the bucket and the Logic App."""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from trainctl.clouds.azure.account import AzureAccount
from trainctl.clouds.azure.errors import PROVIDERS
from trainctl.clouds.azure.policies import check_policies
from trainctl.clouds.base import Check
from trainctl.clouds.pulumi.checks import attempted, bucket_settings, rights_verdict, verdict
from trainctl.errors import CloudError
from trainctl.plan.build import Plan
from trainctl.store.bucket import in_parallel
from trainctl_infra.azure import failover, names, watchdog
from trainctl_infra.failover.records import Rules

_BLOB_OWNER = "b7e6dc6d-f1e8-4753-8033-0f276bb0955b"
_MOMENT = "2100-01-01T00:00:00Z"
_ANY_RULES = Rules(_MOMENT, 1, (1,), (True,), 60, 60, 60, 60, 60, 60, 60, 60, 60)
"""The Logic Apps of two runs differ only in their names and numbers."""


def _changing(kinds: str) -> set[str]:
    return {f"Microsoft.{kind}/{verb}" for kind in kinds.split() for verb in ("write", "delete")}


FOR_RUNS = {
    *_changing("Resources/subscriptions/resourceGroups Authorization/roleAssignments Logic/workflows"),
    *_changing("Compute/virtualMachineScaleSets Compute/proximityPlacementGroups Insights/autoscalesettings"),
    *_changing("Compute/virtualMachines Network/networkInterfaces Network/publicIPAddresses"),
    *_changing("Compute/galleries/images Compute/galleries/images/versions"),
    "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action",
    "Microsoft.Network/virtualNetworks/subnets/join/action",
}
FOR_THE_WORKSPACE = {
    *_changing("Authorization/roleDefinitions ManagedIdentity/userAssignedIdentities KeyVault/vaults"),
    *_changing("Storage/storageAccounts Storage/storageAccounts/blobServices/containers Compute/galleries"),
    *_changing("Network/virtualNetworks Network/virtualNetworks/subnets Network/networkSecurityGroups"),
}


def _lacking(wanted: set[str], permissions: list[dict[str, Any]]) -> list[str]:
    def covers(patterns: list[str], action: str) -> bool:
        return any(fnmatchcase(action.lower(), pattern.lower()) for pattern in patterns)

    def is_held(action: str) -> bool:
        return any(covers(p["actions"], action) and not covers(p["notActions"], action) for p in permissions)

    return sorted(action for action in wanted if not is_held(action))


@dataclass(frozen=True)
class AzureChecks:
    account: AzureAccount

    def quick(self, plan: Plan | None) -> Iterator[Check]:
        yield attempted("APIs", self._providers)
        yield attempted("policies", lambda: check_policies(self.account, plan))
        if self.account.config.supplied_bucket:
            yield attempted("bucket", self._bucket)

    def of_workspace(self) -> Iterator[Check]:
        yield attempted("Logic App", self._logic_app)
        if self.account.config.supplied_bucket:
            yield attempted("grants", self._grants)

    def _providers(self) -> Check:
        registered = in_parallel(lambda name: self.account.api.is_registered(f"Microsoft.{name}"), PROVIDERS)
        if missing := [name for name, is_there in zip(PROVIDERS, registered, strict=True) if not is_there]:
            commands = "; ".join(f"az provider register --namespace Microsoft.{name}" for name in missing)
            return Check("APIs", "failed", f"Some providers are not registered. Run: {commands}")
        return Check("APIs", "ok", f"all {len(PROVIDERS)} providers are registered")

    def rights(self) -> Check:
        permissions = self.account.api.of_subscription("Microsoft.Authorization/permissions")
        return rights_verdict(_lacking(FOR_RUNS, permissions), _lacking(FOR_THE_WORKSPACE, permissions))

    def _logic_app(self) -> Check:
        config = self.account.config
        named, identity, url = config.names, config.watchdog_identity, config.container_url
        group, own_id = named.group_id("tc-doctor"), named.watchdog_id("tc-doctor")
        definitions = [watchdog.definition(group, own_id, identity, _MOMENT, f"{url}/lease", 60)]
        if config.allows_failover:
            definitions.append(failover.definition(named, "doctor", identity, url, "runs/doctor", _ANY_RULES))
        for definition, advice in zip(definitions, ("", " Until then, set 'failover: false'."), strict=False):
            workflow = {
                "location": config.region,
                "identity": {"type": "UserAssigned", "userAssignedIdentities": {identity: {}}},
                "properties": {"definition": definition},
            }
            if fault := self.account.api.logic_app_fault(named.group_id(named.watchdog_group), workflow):
                text = f"Azure refuses the watchdog's Logic App: {fault.rstrip('.')}. Report this as a bug.{advice}"
                return Check("Logic App", "failed", text)
        return Check("Logic App", "ok", "Azure accepts the watchdog's definition")

    def _storage_account(self) -> dict[str, Any]:
        name = self.account.config.bucket.partition("/")[0]
        accounts = self.account.api.of_subscription("Microsoft.Storage/storageAccounts")
        if storage := next((one for one in accounts if one["name"] == name), None):
            return storage
        raise CloudError(f"You can see no storage account {name} in this subscription.")

    def _container_id(self, account_id: str) -> str:
        return f"{account_id}/blobServices/default/containers/{self.account.config.bucket.partition('/')[2]}"

    def _bucket(self) -> Check:
        api, url, storage = self.account.api, f"az://{self.account.config.bucket}", self._storage_account()
        if (container := api.get(self._container_id(storage["id"]))) is None:
            return Check("bucket", "failed", f"The bucket {url} does not exist. Check its name.")
        service = (api.get(f"{storage['id']}/blobServices/default") or {}).get("properties", {})
        check = bucket_settings(
            url,
            is_locked=any(map(container["properties"].get, ("hasImmutabilityPolicy", "hasLegalHold"))),
            has_soft_delete=bool(service.get("deleteRetentionPolicy", {}).get("enabled")),
            has_versions=bool(service.get("isVersioningEnabled")),
        )
        settings = storage.get("properties", {})
        has_firewall = settings.get("networkAcls", {}).get("defaultAction") == "Deny"
        if check.status != "failed" and (has_firewall or settings.get("publicNetworkAccess") == "Disabled"):
            doubt = f"{url} has a firewall. Unless that admits Logic Apps, the watchdog cannot read a run's lease."
            return Check("bucket", "warning", doubt if check.status == "ok" else f"{check.detail} {doubt}")
        return check

    def _grants(self) -> Check:
        """A grant may also come through a group or a custom role, so its absence here is only a doubt."""
        api, config, doubts = self.account.api, self.account.config, []
        path = f"{self._container_id(self._storage_account()['id'])}/providers/Microsoft.Authorization/roleAssignments"
        assignments = [one["properties"] for one in api.listed(path, **{"$filter": "atScope()"})]
        writers = {names.BLOB_CONTRIBUTOR, _BLOB_OWNER}
        for identity, role, enough in (
            (config.node_identity, "Contributor", writers),
            (config.watchdog_identity, "Reader", {*writers, names.BLOB_READER}),
        ):
            principal = api.principal(identity)
            held = {
                one["roleDefinitionId"].rpartition("/")[2] for one in assignments if one["principalId"] == principal
            }
            if held.isdisjoint(enough):
                who = identity.rpartition("/")[2]
                doubts.append(f"On az://{config.bucket}, {who} seems to lack Storage Blob Data {role}. Grant it.")
        return verdict("grants", [], doubts, f"the nodes and the watchdog may use az://{config.bucket}")
