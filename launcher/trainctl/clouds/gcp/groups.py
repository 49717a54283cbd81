"""A run's managed instance groups, and the way to their VMs."""

import contextlib
import itertools
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from trainctl.clouds.base import LaunchFailed, SshAccess, SshRoute
from trainctl.clouds.gcp.account import GcpAccount
from trainctl.clouds.gcp.errors import allocation_failure
from trainctl.clouds.pulumi.groups import PulumiGroups, placement_of
from trainctl.clouds.retrying import try_all
from trainctl.errors import UsageError
from trainctl.records.job import Job
from trainctl.records.moves import rules_of
from trainctl.records.nodes import SSH_PORT
from trainctl.records.placements import Placement, split_group_name
from trainctl.records.reasons import Reason
from trainctl.store.bucket import in_parallel
from trainctl_infra.failover.records import Count
from trainctl_infra.gcp.names import run_name, secret_name


def _group(account: GcpAccount, job: Job, placement: Placement) -> str:
    name = run_name(job.id, placement.number)
    return f"projects/{account.config.project}/zones/{placement.zone}/instanceGroupManagers/{name}"


def _instances(account: GcpAccount, job: Job, placement: Placement) -> list[dict[str, Any]] | None:
    """Returns None if there is no such group."""
    # Unless the group was told to paginate, one answer has up to 1,000 of them.
    path = f"{_group(account, job, placement)}/listManagedInstances"
    answer = account.api.call("POST", "compute", path, tolerate=(404,))
    return None if answer is None else list(answer.get("managedInstances", []))


def _zones_by_vm(account: GcpAccount, job: Job) -> dict[str, str]:
    def running(placement: Placement) -> list[tuple[str, str]]:
        instances = _instances(account, job, placement) or ()
        return [(vm["name"], placement.zone) for vm in instances if vm.get("instanceStatus") == "RUNNING"]

    return dict(itertools.chain(*in_parallel(running, job.placements)))


def _zone_of(account: GcpAccount, job: Job, vm: str) -> str:
    if job.failover:
        return job.placements[placement_of(vm)].zone
    return _zones_by_vm(account, job).get(vm, job.zones[0])


@dataclass(frozen=True)
class GcpGroups(PulumiGroups):
    account: GcpAccount

    def _seconds_between_counts(self, job: Job) -> float:
        return job.timings.poll

    def count(self, job: Job, placement: Placement) -> tuple[Count, LaunchFailed | None]:
        """Creating or resizing a group succeeds before any VM exists, so a stock-out shows only here."""
        instances = _instances(self.account, job, placement)
        if instances is None:
            return Count(0, is_missing=True), None
        states = [instance["instanceStatus"] for instance in instances if "instanceStatus" in instance]
        failures = (
            allocation_failure(error.get("code", ""), error.get("message", ""), placement.zone)
            for instance in instances
            if instance.get("instanceStatus") not in ("STAGING", "RUNNING")
            for error in instance.get("lastAttempt", {}).get("errors", {}).get("errors", [])
        )
        return Count(states.count("RUNNING"), states.count("STAGING"), len(states)), next(filter(None, failures), None)

    def resize(self, job: Job, placement: Placement, size: int) -> None:
        path = f"{_group(self.account, job, placement)}/resize"
        self.account.api.call("POST", "compute", path, {"size": str(size)}, tolerate=(404,))

    def _is_allocated(self, job: Job, zone: str) -> bool:
        if job.flex_start:
            return self._is_queued(job, zone)
        count, failure = self.count(job, Placement(0, zone))
        if failure:
            raise failure
        return count.is_missing or count.up >= job.nodes  # a short run may already have deleted its group

    def _is_queued(self, job: Job, zone: str) -> bool:
        """Once GCP has accepted the request for flex-start VMs, the run needs its launcher no more."""
        path = f"{_group(self.account, job, Placement(0, zone))}/resizeRequests/{run_name(job.id)}"
        request = self.account.api.call("GET", "compute", path, tolerate=(404,)) or {}
        if request.get("state") in ("FAILED", "CANCELLED"):
            errors = request.get("status", {}).get("error", {}).get("errors") or [{}]
            error = errors[0]
            failure = allocation_failure(error.get("code", request["state"]), error.get("message", ""), zone)
            raise failure or LaunchFailed(Reason.BOOT_FAILED, "The request for flex-start VMs failed. Launch again.")
        return request.get("state") != "CREATING"

    def exists(self, job: Job) -> bool:
        return any(self.account.api.exists(_group(self.account, job, one)) for one in job.placements)

    def placements_by_run(self) -> dict[str, tuple[Placement, ...]]:
        by_run: dict[str, tuple[Placement, ...]] = {}
        for zone, name in self.account.api.groups(prefix := run_name("")):
            run_id, number = split_group_name(name.removeprefix(prefix))
            by_run[run_id] = (*by_run.get(run_id, ()), Placement(number, zone, zone.rpartition("-")[0]))
        regions = self.account.config.regions
        return {run_id: groups for run_id, groups in by_run.items() if any(one.region in regions for one in groups)}

    def vms(self, job: Job) -> list[str]:
        return list(_zones_by_vm(self.account, job))

    def preempt(self, job: Job, vm: str, notice: bool) -> None:
        """Deleting the VM would shut it down in order, which is a notice too."""
        path = self.account.api.vm_path(_zone_of(self.account, job, vm), vm)
        self.account.api.call("POST", "compute", f"{path}/{'simulateMaintenanceEvent' if notice else 'reset'}")

    def extend(self, job: Job, seconds: float) -> None:
        api = self.account.api
        if job.secrets:
            api.move_secret(secret_name(job.id), job.delete_after(seconds))
        changes: dict[str, Any] = {"delete_after": job.delete_after(seconds)}
        if job.failover:
            changes = {"rules": asdict(rules_of(job, seconds))}
        api.change_timer(self.account.config.names.timer_region, run_name(job.id), changes)

    def delete(self, job: Job) -> None:
        api = self.account.api
        try_all(lambda one: api.delete(_group(self.account, job, one), job.timings.poll), job.placements)


@dataclass(frozen=True)
class GcpSsh(SshAccess):
    account: GcpAccount

    @contextlib.contextmanager
    def route(self, job: Job, vm: str, address: str, origin: str | None) -> Iterator[SshRoute]:
        if not (gcloud := shutil.which("gcloud")):
            raise UsageError(
                "The way in is Google's proxy, IAP, which needs gcloud. Install it, and run 'gcloud auth login'."
            )
        zone = _zone_of(self.account, job, vm)
        tunnel = ("compute", "start-iap-tunnel", vm, str(SSH_PORT), "--listen-on-stdin", "--verbosity=error")
        yield SshRoute(vm, (gcloud, *tunnel, f"--project={self.account.config.project}", f"--zone={zone}"))
