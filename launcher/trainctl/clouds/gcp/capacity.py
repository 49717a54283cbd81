"""What a project can have: the zones of each machine, a builder, and the quota."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Iterator

from trainctl.clouds.base import Check
from trainctl.clouds.gcp import images
from trainctl.clouds.gcp.account import GcpAccount
from trainctl.clouds.gcp.catalog import ACCELERATORS, usual_zones
from trainctl.clouds.gcp.checks import FOR_FABRICS
from trainctl.clouds.gcp.reservations import looked_up
from trainctl.clouds.pulumi import quota
from trainctl.clouds.pulumi.quota import Quota
from trainctl.clouds.pulumi.reservations import with_reservation
from trainctl.clouds.pulumi.vendor import Builder, NoBuilder
from trainctl.errors import CloudError, UsageError
from trainctl.plan.build import Plan
from trainctl.plan.machine import Machine
from trainctl.records.hardware import Fabric
from trainctl.records.placements import Placement
from trainctl.spec.faults import either
from trainctl.spec.model import Spec
from trainctl_images.recipe import ROOM_GB
from trainctl_infra.gcp.names import GPU_INTERFACES

_MODELS = {"a100-80gb": "A100_80GB", "h100-mega": "H100_MEGA"}
_WITH_METRIC = {"t4", "p4", "v100", "l4", "a100", "a100-80gb"}
"""The API has no quota of the other GPUs, or only one for spot. The L4's may be stale beside one for its family."""
_CPU_METRICS = {"n1": "CPUS", "e2": "CPUS", "n2": "N2_CPUS"}
"""The series that come with GPUs need no quota for their CPUs."""
_DISK_METRICS = {"pd-balanced": "SSD_TOTAL_GB", "pd-ssd": "SSD_TOTAL_GB", "pd-standard": "DISKS_TOTAL_GB"}
_ADVICE = "Ask for more under IAM & Admin, Quotas."


class GcpCapacity:
    def __init__(self, account: GcpAccount) -> None:
        self.account = account
        self._zones_with = functools.cache(lambda kind, name: account.api.zones_with(kind, name))
        self._limits = quota.once_per_region(lambda region: account.api.quotas(region))

    def builder_zone(self, spec: Spec) -> str:
        region = self.account.config.region
        return next((zone for zone in spec.zones if zone in usual_zones(region)), f"{region}-b")

    def zones(self, spec: Spec, machine: Machine) -> dict[str, str]:
        regions = self.account.config.regions
        offering = self._zones_with("machineTypes", machine.type)
        if machine.gpus and (accelerator := ACCELERATORS.get(machine.gpus.type)):
            offering = offering & self._zones_with("acceleratorTypes", accelerator)
        here = [zone for region in regions for zone in sorted(offering) if zone.rpartition("-")[0] == region]
        if zones := {zone: zone.rpartition("-")[0] for zone in spec.zones or here if zone in here}:
            return zones
        what = f"{machine.type} with {machine.gpus}" if machine.gpus else machine.type
        if here:
            raise UsageError(f"GCP has no {what} in {either(spec.zones)}. Use {either(here)}.")
        others = sorted({zone.rpartition("-")[0] for zone in offering})
        advice = f"Set the workspace's region to {either(others[:8])}." if others else "Choose another machine."
        raise UsageError(f"GCP has no {what} in {either(regions)}. {advice}")

    def fitted(self, plan: Plan, will_wait: bool) -> tuple[Plan, list[str]]:
        account = self.account
        fitted, warnings = with_reservation(plan, account.timings, lambda: looked_up(account, plan, will_wait))

        def within_account(machine: Machine) -> Machine:
            if not machine.fabric or not (why := self._why_no_networks(machine.fabric)):
                return machine
            warnings.append(f"The nodes get one network interface, and no {machine.fabric.label}. {why}")
            return machine.without_fabric(why)

        return fitted.with_machines(within_account), warnings

    def _why_no_networks(self, fabric: Fabric) -> str | None:
        with contextlib.suppress(CloudError):  # what cannot be read refuses nothing
            if lacking := sorted(FOR_FABRICS - self.account.api.held(FOR_FABRICS)):
                return f"You lack {', '.join(lacking)}."
            for one in self._listed(self.account.config.region, _for_networks(fabric, zones=1)):
                if one.limit < one.used + one.needed:
                    return f"The quota {one}, and it needs {one.needed}. 'trainctl gc' frees ended runs' networks."
        return None

    def quota(self, plan: Plan | None, will_wait: bool = False) -> Check:
        machines = [plan.alternatives[one.alternative].machine for one in plan.placements] if plan else []
        gpus = {machine.gpus.type for machine in machines if machine.gpus and not machine.reservation}
        unchecked = sorted(gpu.upper() for gpu in gpus - _WITH_METRIC)
        advice = f"{_ADVICE} A smaller resources.disk needs less of a quota in GB."
        return quota.compare(lambda: list(self._quotas(plan)), advice, will_wait, unchecked)

    def builders(self, zone: str) -> list[Builder]:
        """The region's AI zones, named like us-central1-ai1a, restrict machines without GPUs."""
        config, builders, lacks = self.account.config, [], []
        for machine in config.builder_machines:
            offering = self._zones_with("machineTypes", machine)
            zones = sorted(one for one in offering if re.fullmatch(rf"{config.region}-[a-z]", one))
            needs = quota.compare(functools.partial(self._for_builder, machine), _ADVICE)
            if zones and needs.status != "failed":
                builders += [Builder(one, machine) for one in sorted(zones, key=lambda one: one != zone)]
            else:
                lacks.append(f"{machine}: {needs.detail}" if zones else f"{config.region} has no {machine}.")
        if not builders:
            advice = (
                f"{'Correct' if config.settings.builder_machine else 'Or set'} builder_machine in the workspace file."
            )
            raise NoBuilder(f"There is no machine to bake the boot image on. {' '.join(lacks)} {advice}")
        return builders

    def _for_builder(self, machine: str) -> list[Quota]:
        config, last = self.account.config, machine.rpartition("-")[2]
        cpus, series = int(last) if last.isdecimal() else 0, machine.partition("-")[0]
        needs = {
            _CPU_METRICS.get(series, f"{series.upper()}_CPUS"): cpus,
            "CPUS_ALL_REGIONS": cpus,
            "SSD_TOTAL_GB": images.assumed_gb(images.PLAIN) + ROOM_GB,
            "IN_USE_ADDRESSES": int(config.settings.public_ips),
        }
        return self._listed(config.region, needs)

    def _listed(self, region: str, needs: dict[str, int], frees_up: bool = True) -> list[Quota]:
        """Returns the region's quota for each need, unless the cloud lists none or a negative limit."""
        listed, where = self._limits(region), "" if region == self.account.config.region else f" in {region}"
        return [
            Quota(metric + where, *listed[metric], needed, frees_up, is_binding="_L4_" not in metric)
            for metric, needed in needs.items()
            if metric in listed and listed[metric][0] >= 0
        ]

    def _quotas(self, plan: Plan | None) -> Iterator[Quota]:
        home = self.account.config.region
        if plan is None:
            listed = self._limits(home)
            yield from (Quota(name, *listed[name]) for name in listed if "GPUS" in name and listed[name][0])
            return
        networks = Counter[str]()
        for number, alternative in enumerate(plan.alternatives):
            zones = {placement.zone for placement in plan.placements if placement.alternative == number}
            if alternative.machine.fabric and zones:
                networks.update(_for_networks(alternative.machine.fabric, len(zones)))
        if networks:
            yield from self._listed(home, networks, frees_up=False)
        for placement in plan.placements:
            needs = _for_vms(plan, placement, self._limits(placement.region))
            if self.account.config.settings.public_ips:
                needs["IN_USE_ADDRESSES"] = plan.vms
            yield from self._listed(placement.region, needs)
            if plan.moves:
                yield from self._listed(placement.region, _for_groups(plan, placement.region), frees_up=False)


def _for_vms(plan: Plan, placement: Placement, listed: dict[str, tuple[float, float]]) -> dict[str, int]:
    machine = plan.alternatives[placement.alternative].machine
    # Of an image that is not known, only the least size counts, so that no run is refused on a guess.
    disk_gb = machine.boot_disk_gb(images.assumed_gb(images.PLAIN))
    always = {_DISK_METRICS.get(machine.disk_type or "", "HDB_TOTAL_GB"): disk_gb * plan.vms, "INSTANCES": plan.vms}
    if machine.reservation:  # it has held the quota of its CPUs and GPUs since it was made
        return always
    is_preemptible = placement.spot or plan.spec.resources.flex_start
    needs = {_CPU_METRICS.get(machine.type[:2], ""): machine.cpus * plan.vms}
    if machine.gpus:
        model = _MODELS.get(machine.gpus.type, machine.gpus.type.upper())
        needs |= {f"NVIDIA_{model}_GPUS": plan.gpus, "GPUS_ALL_REGIONS": plan.gpus}

    def metric(name: str) -> str:
        """Spot and flex-start draw on the ordinary quota until a preemptible one has been granted."""
        preemptible = "PREEMPTIBLE_" + ("CPUS" if name.endswith("CPUS") else name)
        return preemptible if is_preemptible and listed.get(preemptible, (0,))[0] else name

    needs = {metric(name): needed for name, needed in needs.items()}
    if needs.keys() & _CPU_METRICS.values():
        needs["CPUS_ALL_REGIONS"] = machine.cpus * plan.vms
    return needs | always


def _for_networks(fabric: Fabric, zones: int) -> dict[str, int]:
    if fabric is Fabric.ROCE:
        return {"NETWORKS": 1 + zones, "SUBNETWORKS": 1 + GPU_INTERFACES * zones, "FIREWALLS": 1}
    return dict.fromkeys(("NETWORKS", "SUBNETWORKS", "FIREWALLS"), GPU_INTERFACES)


def _for_groups(plan: Plan, region: str) -> dict[str, int]:
    """Empty groups cost nothing, but they count. The zones of a region share a template."""
    groups = plan.lanes * sum(placement.region == region for placement in plan.placements)
    templates = plan.lanes * len({(one.region, one.alternative, one.spot) for one in plan.placements})
    close = {(one.alternative, one.spot) for one in plan.placements if one.region == region}
    policies = plan.lanes * sum(plan.alternatives[number].machine.compact for number, _ in close)
    needs = {"INSTANCE_GROUP_MANAGERS": groups, "INSTANCE_GROUPS": groups, "INSTANCE_TEMPLATES": templates}
    return needs | {"RESOURCE_POLICIES": policies} if policies else needs
