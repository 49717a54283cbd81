"""Whether a project is ready for a launch: its APIs, the caller's rights, and a supplied bucket."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from trainctl.clouds.base import Check
from trainctl.clouds.gcp.account import GcpAccount
from trainctl.clouds.gcp.errors import APIS, enabling
from trainctl.clouds.gcp.policies import check_policies
from trainctl.clouds.pulumi.checks import attempted, bucket_settings, rights_verdict, verdict
from trainctl.errors import CloudError
from trainctl.plan.build import Plan
from trainctl.store.bucket import in_parallel


def _each(things: str, verbs: str) -> set[str]:
    return {f"{thing}.{verb}" for thing in things.split() for verb in verbs.split()}


FOR_RUNS = {
    *_each("compute.instanceGroupManagers compute.instanceTemplates compute.resourcePolicies", "create get delete"),
    *_each("compute.instances compute.images cloudscheduler.jobs", "create get delete"),
    *_each("compute.instanceGroupManagers compute.machineTypes compute.acceleratorTypes storage.buckets", "list"),
    *_each("compute.projects compute.regions", "get"),
    *_each("secretmanager.secrets", "create delete"),
    *("compute.instanceGroups.delete", "compute.instances.stop"),
    *("compute.instanceGroupManagers.update", "cloudscheduler.jobs.update", "secretmanager.secrets.update"),
    *("secretmanager.versions.add", "iam.serviceAccounts.actAs"),
}
FOR_THE_WORKSPACE = {
    *_each("compute.networks compute.subnetworks compute.firewalls storage.buckets", "create delete"),
    *_each("iam.roles iam.serviceAccounts workflows.workflows", "create delete"),
    *("resourcemanager.projects.setIamPolicy", "serviceusage.services.get"),
}
FOR_FABRICS = {
    *_each("compute.networks compute.subnetworks compute.firewalls", "create delete"),
    "compute.networks.updatePolicy",
}
"""Without these a run has one network interface."""
ON_BUCKETS = _each("storage.objects", "create get list delete")
"""An Owner holds these on each bucket, and not on the project."""
ON_THE_SUBNET = {"compute.subnetworks.use"}
_WRITERS = {"objectUser", "objectAdmin", "admin", "legacyBucketOwner"}
_READERS = {*_WRITERS, "objectViewer", "legacyObjectReader"}


@dataclass(frozen=True)
class GcpChecks:
    account: GcpAccount

    def quick(self, plan: Plan | None) -> Iterator[Check]:
        yield (apis := attempted("APIs", self._apis))
        if apis.status != "failed":
            yield attempted("timers", self._timers)
            yield attempted("policies", lambda: check_policies(self.account, plan))
        if name := self.account.config.supplied_bucket:
            yield attempted("bucket", lambda: self._bucket(name))

    def of_workspace(self) -> Iterator[Check]:
        if name := self.account.config.supplied_bucket:
            yield attempted("grants", lambda: self._grants(name))

    def _apis(self) -> Check:
        enabled = in_parallel(self.account.api.is_enabled, APIS)
        if disabled := [name for name, is_enabled in zip(APIS, enabled, strict=True) if not is_enabled]:
            command = enabling(disabled, self.account.config.project)
            return Check("APIs", "failed", f"Some APIs are not enabled. Run: {command}")
        return Check("APIs", "ok", f"all {len(APIS)} are enabled")

    def _timers(self) -> Check:
        region = self.account.config.names.timer_region
        if region in self.account.api.timer_regions():
            return Check("timers", "ok", f"Cloud Scheduler is in {region}")
        advice = "Use another region for the workspace, and list this one under failover_regions."
        return Check("timers", "failed", f"{region} has no Cloud Scheduler, which starts the watchdog. {advice}")

    def rights(self) -> Check:
        api, config = self.account.api, self.account.config
        held = api.held(FOR_RUNS | FOR_THE_WORKSPACE)
        lacking = sorted(FOR_RUNS - held)
        for bucket in (config.bucket, config.names.state_bucket):
            if (on_bucket := api.held_on_bucket(bucket, ON_BUCKETS)) is not None:
                lacking += [f"{right} on gs://{bucket}" for right in sorted(ON_BUCKETS - on_bucket)]
        with contextlib.suppress(CloudError):  # whoever may not look at the subnet may still be allowed to use it
            if api.held_on_subnet(config.subnet, ON_THE_SUBNET) == set():
                lacking.append(f"compute.subnetworks.use on {config.subnet}")
        return rights_verdict(lacking, sorted(FOR_THE_WORKSPACE - held))

    def _bucket(self, name: str) -> Check:
        if (settings := self.account.api.bucket(name)) is None:
            return Check("bucket", "failed", f"The bucket gs://{name} does not exist. Check its name.")
        return bucket_settings(
            f"gs://{name}",
            is_locked=bool(settings.get("retentionPolicy") or settings.get("defaultEventBasedHold")),
            has_soft_delete=bool(int(settings.get("softDeletePolicy", {}).get("retentionDurationSeconds", 0))),
            has_versions=bool(settings.get("versioning", {}).get("enabled")),
        )

    def _grants(self, name: str) -> Check:
        """A grant may also come through a group, the project or a custom role, so its absence here is only a doubt."""
        config, bindings = self.account.config, self.account.api.bucket_bindings(name)
        watchdog = config.names.account_email("watchdog")
        wanted = [(config.node_account, "objectUser", _WRITERS), (watchdog, "objectViewer", _READERS)]
        if config.allows_failover:
            wanted.append((watchdog, "objectCreator", {*_WRITERS, "objectCreator"}))
        doubts = []
        for email, role, enough in wanted:
            roles = {one["role"] for one in bindings if f"serviceAccount:{email}" in one["members"]}
            if roles.isdisjoint(f"roles/storage.{one}" for one in enough):
                doubts.append(f"On gs://{name}, {email} seems to lack roles/storage.{role}. Grant it.")
        return verdict("grants", [], doubts, f"the nodes and the watchdog may use gs://{name}")
