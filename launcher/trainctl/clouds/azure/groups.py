"""A run's resource group with its scale sets, and the way to their VMs."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from trainctl.clouds.azure import ssh_firewall
from trainctl.clouds.azure.account import AzureAccount
from trainctl.clouds.azure.errors import explain
from trainctl.clouds.base import LaunchFailed, SshAccess, SshRoute
from trainctl.clouds.pulumi.groups import PulumiGroups, placement_of
from trainctl.errors import CloudError
from trainctl.records import keys
from trainctl.records.job import Job
from trainctl.records.moves import rules_of
from trainctl.records.placements import Placement
from trainctl.records.reasons import Reason
from trainctl_infra.azure import failover, watchdog
from trainctl_infra.azure.names import run_name
from trainctl_infra.failover.records import Count


def _resource_group(account: AzureAccount, job: Job) -> str:
    return account.config.names.group_id(run_name(job.id))


def _scale_sets(account: AzureAccount, job: Job) -> str:
    return f"{_resource_group(account, job)}/providers/Microsoft.Compute/virtualMachineScaleSets"


def _instance(account: AzureAccount, job: Job, vm: str) -> str:
    scale_set, _, number = vm.rpartition("_")
    return f"{_scale_sets(account, job)}/{scale_set}/virtualMachines/{number}"


@dataclass(frozen=True)
class AzureGroups(PulumiGroups):
    account: AzureAccount

    def _seconds_between_counts(self, job: Job) -> float:
        return job.timings.compute_poll

    def _scale_set(self, job: Job, placement: Placement) -> str:
        return f"{_scale_sets(self.account, job)}/{run_name(job.id, placement.number)}"

    def count(self, job: Job, placement: Placement) -> tuple[Count, LaunchFailed | None]:
        if (view := self.account.api.get(f"{self._scale_set(job, placement)}/instanceView")) is None:
            return Count(0, is_missing=True), None
        states = Counter[str]()
        for summary in view.get("virtualMachine", {}).get("statusesSummary", []):
            states[summary["code"].split("/")[1]] += summary["count"]
        count = Count(states["succeeded"] + states["updating"], states["creating"], sum(states.values()))
        if not states["failed"]:
            return count, None
        why = " ".join(f"{status['code']}: {status.get('message', '')}" for status in view.get("statuses", []))
        failure = explain(why, self.account.config.subscription)
        if isinstance(failure, LaunchFailed):
            return count, failure
        if "ProvisioningState/failed" in why:
            return count, LaunchFailed(Reason.BOOT_FAILED, f"Azure could not create a VM: {why}")
        return count, None  # the scale set has not yet said why

    def resize(self, job: Job, placement: Placement, size: int) -> None:
        body = {"sku": {"name": placement.machine, "capacity": size}}
        self.account.api.call("PATCH", self._scale_set(job, placement), body, tolerate=(404,))

    def _is_allocated(self, job: Job, zone: str) -> bool:
        return True  # creating a scale set waits for its VMs

    def exists(self, job: Job) -> bool:
        return any(self.account.api.listed(_scale_sets(self.account, job)))

    def placements_by_run(self) -> dict[str, tuple[Placement, ...]]:
        prefix, config = run_name(""), self.account.config
        return {
            group["name"].removeprefix(prefix): (Placement(0, config.region, config.region),)
            for group in self.account.api.listed(f"/subscriptions/{config.subscription}/resourcegroups")
            if group["name"].startswith(prefix) and group["location"] == config.region
        }

    def vms(self, job: Job) -> list[str]:
        api, path = self.account.api, _scale_sets(self.account, job)
        filled = [scale_set["name"] for scale_set in api.listed(path) if scale_set["sku"]["capacity"]]
        instances = (vm for name in filled for vm in api.listed(f"{path}/{name}/virtualMachines"))
        return [vm["name"] for vm in instances if vm.get("properties", {}).get("provisioningState") != "Failed"]

    def preempt(self, job: Job, vm: str, notice: bool) -> None:
        path = _instance(self.account, job, vm)
        if notice:
            self.account.api.call("POST", f"{path}/simulateEviction")
        else:
            self.account.api.call("DELETE", path, forceDeletion="true")

    def extend(self, job: Job, seconds: float) -> None:
        config = self.account.config
        path = config.names.watchdog_id(run_name(job.id))
        identity = config.watchdog_identity
        if job.failover:
            folder, rules = keys.RunKeys(job.id).root, rules_of(job, seconds)
            definition = failover.definition(config.names, job.id, identity, config.container_url, folder, rules)
        else:
            group, delete_after = _resource_group(self.account, job), job.delete_after(seconds)
            definition = watchdog.definition(
                group, path, identity, delete_after, config.lease_url(job), job.timings.recheck
            )
        self.account.api.replace_definition(path, definition)

    def delete(self, job: Job) -> None:
        self.account.api.delete(_resource_group(self.account, job))


@dataclass(frozen=True)
class AzureSsh(SshAccess):
    account: AzureAccount

    @contextlib.contextmanager
    def route(self, job: Job, vm: str, address: str, origin: str | None) -> Iterator[SshRoute]:
        api, config = self.account.api, self.account.config
        if config.settings.subnet:  # a supplied subnet is never changed, so the team's own network must reach it
            yield SshRoute(address)
            return
        caller = ssh_firewall.caller_address(origin)
        interface = f"{_instance(self.account, job, vm)}/networkInterfaces/primary/ipconfigurations/primary"
        addresses = (public["properties"].get("ipAddress") for public in api.listed(f"{interface}/publicipaddresses"))
        if not (public_address := next(addresses, None)):
            raise CloudError(f"{vm} has no public address now. Try again when 'trainctl status' shows it.")
        region = job.placement(placement_of(vm)).region or config.region
        with ssh_firewall.admitting(api, config.security_group(region), caller, address):
            yield SshRoute(public_address)
