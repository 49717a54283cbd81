"""The calls for secrets, boot images and the state bucket on Azure."""

from dataclasses import dataclass
from typing import Any

from trainctl.clouds.azure import credentials, ssh_firewall
from trainctl.clouds.azure.account import AzureAccount
from trainctl.errors import CloudError
from trainctl.records import keys
from trainctl.records.images import ImageRecord
from trainctl.records.job import Job
from trainctl.store.bucket import Bucket
from trainctl.system.progress import Progress
from trainctl.system.retries import retry_for
from trainctl_infra.azure.names import run_name


@dataclass(frozen=True)
class AzureSecrets:
    account: AzureAccount

    def put(self, job: Job, values: str) -> None:
        """This is retried, as the role that came with a new workspace takes minutes to work."""
        api, vault = self.account.api, self.account.config.names.vault
        retry_for(job.timings.boot_patience / 3)(api.put_secret, vault, run_name(job.id), values)

    def delete(self, job: Job) -> None:
        self.account.api.delete_secret(self.account.config.names.vault, run_name(job.id))


@dataclass(frozen=True)
class AzureImageApi:
    account: AzureAccount

    @property
    def copies(self) -> int:
        return len(self.account.config.regions)

    def replicate(self, image_id: str, progress: Progress) -> None:
        """An image may have been baked before a region was added to the workspace."""
        account = self.account
        wanted = account.config.failover_regions
        if wanted and (missing := account.api.missing_replicas(image_id, wanted)):
            progress.phase(f"Copying the boot image to {', '.join(missing)}")
            account.api.replicate(image_id, missing)

    def find_base(self, base: str) -> tuple[str, int] | None:
        return self.account.api.image(base)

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
        api.purge_vault(names.vault)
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
