"""The calls for secrets, boot images and the state bucket on Azure."""

import contextlib
import time
from dataclasses import dataclass
from typing import Any

from trainctl.clouds.azure import credentials, images, ssh_firewall
from trainctl.clouds.azure.account import AzureAccount
from trainctl.errors import CloudError
from trainctl.records import keys
from trainctl.records.images import ImageRecord
from trainctl.records.job import Job
from trainctl.store.bucket import Bucket
from trainctl.system.progress import Progress
from trainctl.system.retries import retry_for
from trainctl_infra.azure.names import run_name

REPLICATION_PATIENCE = 3 * 3600


@dataclass(frozen=True)
class AzureSecrets:
    account: AzureAccount

    def put(self, job: Job, values: str) -> None:
        """This is retried, as the role that came with a new workspace takes minutes to work."""
        api, vault = self.account.api, self.account.config.names.vault
        path = f"secrets/{run_name(job.id)}"
        retry_for(job.timings.boot_patience / 3)(api.call_vault, "PUT", vault, path, {"value": values})

    def delete(self, job: Job) -> None:
        api, vault, name = self.account.api, self.account.config.names.vault, run_name(job.id)
        api.call_vault("DELETE", vault, f"secrets/{name}")
        with contextlib.suppress(CloudError):  # unpurged, it goes by itself in a week
            retry_for(30)(api.call_vault, "DELETE", vault, f"deletedsecrets/{name}")


@dataclass(frozen=True)
class AzureImageApi:
    account: AzureAccount

    @property
    def copies(self) -> int:
        return len(self.account.config.regions)

    def replicate(self, image_id: str, progress: Progress) -> None:
        """An image may have been baked before a region was added to the workspace."""
        api, wanted = self.account.api, self.account.config.failover_regions
        if not wanted:
            return

        def properties() -> Any:
            return (api.call("GET", image_id) or {})["properties"]

        targets = properties()["publishingProfile"]["targetRegions"]
        present = {target["name"].lower().replace(" ", "") for target in targets}  # Azure answers "East US"
        missing = [region for region in wanted if region not in present]
        if not missing:
            return
        progress.phase(f"Copying the boot image to {', '.join(missing)}")
        targets += [{"name": region} for region in missing]
        # Azure wants the storage profile in every update, and takes an empty one for "as it is".
        changes = {"publishingProfile": {"targetRegions": targets}, "storageProfile": {}}
        api.call("PATCH", image_id, {"properties": changes})
        give_up = time.monotonic() + REPLICATION_PATIENCE
        while (state := properties()["provisioningState"]) != "Succeeded":
            if state == "Failed" or time.monotonic() > give_up:
                raise CloudError(f"{image_id} was not copied to {', '.join(missing)}. Look at it in the portal.")
            time.sleep(self.account.timings.compute_poll)

    def find_base(self, base: str) -> tuple[str, int] | None:
        api = self.account.api
        if base.startswith("/"):
            disk = (version := api.get(base)) and version["properties"]["storageProfile"].get("osDiskImage", {})
            return (base, (disk or {}).get("sizeInGB") or images.ASSUMED_GB) if version else None
        publisher, offer, sku, wanted = base.split(":")
        compute = f"{api.providers}/Microsoft.Compute/locations/{self.account.config.region}"
        path = f"{compute}/publishers/{publisher}/artifacttypes/vmimage/offers/{offer}/skus/{sku}/versions"
        versions = [entry["name"] for entry in api.listed(path) if wanted in ("latest", entry["name"])]
        if not versions:
            return None
        newest = max(versions, key=lambda version: [int(part) for part in version.split(".")])
        return f"{publisher}:{offer}:{sku}:{newest}", images.assumed_gb(base)

    def has_image(self, image_id: str) -> bool:
        return self.account.api.get(image_id) is not None

    def stop_builder(self, record: ImageRecord) -> None:
        self.account.api.generalize(self.account.config.names.builder_id(record.recipe))

    def delete_builder(self, record: ImageRecord) -> None:
        names = self.account.config.names
        self.account.api.delete(names.group_id(names.builder_group(record.recipe)))


@dataclass(frozen=True)
class AzureWorkspaceApi:
    account: AzureAccount

    def has_state_bucket(self) -> bool:
        names = self.account.config.names
        return self.account.api.get(names.account_id(names.state_account)) is not None

    def make_state_bucket(self, progress: Progress) -> None:
        for resource in self.account.config.state_resources(credentials.claim("oid")):
            self.account.api.ensure(resource)
        self._await_access(self.account.state_bucket, progress)

    def admit_caller(self, progress: Progress) -> None:
        for resource in self.account.config.caller_grants(credentials.claim("oid")):
            self.account.api.ensure(resource)
        if not self.account.config.supplied_bucket:
            self._await_access(self.account.bucket, progress)

    def _await_access(self, bucket: Bucket, progress: Progress) -> None:
        try:
            bucket.folders(keys.RUNS)
        except CloudError:
            progress.phase("Waiting for your new role to take effect, which may take ten minutes")
            retry_for(self.account.timings.boot_patience)(bucket.folders, keys.RUNS)

    def delete_state_bucket(self) -> None:
        api, names = self.account.api, self.account.config.names
        # A deleted vault would block its name for a week.
        vaults = f"{api.providers}/Microsoft.KeyVault/locations/{names.region}/deletedVaults"
        api.call("POST", f"{vaults}/{names.vault}/purge", tolerate=(403, 404))
        api.delete(names.account_id(names.state_account))
        # Someone may have put their own things in the resource group.
        if not self.account.config.resource_group and not any(api.listed(f"{names.group_id()}/resources")):
            api.delete(names.group_id())

    def avoid(self, error: str) -> bool:
        return False

    def clear_leftovers(self) -> bool:
        api, config = self.account.api, self.account.config
        closed = [ssh_firewall.close_stale(api, config.security_group(region)) for region in config.regions]
        return any(closed)

    def describe(self) -> dict[str, Any]:
        config = self.account.config
        description = {
            "subscription": config.subscription,
            "region": config.region,
            "resource_group": config.names.group,
            "node_identity": config.node_identity,
        }
        for who, identity_id in {"node": config.node_identity, "watchdog": config.watchdog_identity}.items():
            if identity := self.account.api.get(identity_id):
                description[f"{who}_principal"] = identity["properties"]["principalId"]
        return description
