"""What a subscription can have: the zones of each size, a builder, and the quota."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from trainctl.clouds.azure.account import AzureAccount
from trainctl.clouds.azure.machines import AzureMachines
from trainctl.clouds.azure.reservations import looked_up
from trainctl.clouds.base import Check
from trainctl.clouds.pulumi import quota
from trainctl.clouds.pulumi.quota import Quota
from trainctl.clouds.pulumi.reservations import with_reservation
from trainctl.clouds.pulumi.vendor import Builder, NoBuilder
from trainctl.errors import CloudError, UsageError
from trainctl.plan.build import Plan
from trainctl.plan.machine import Machine
from trainctl.spec.faults import either
from trainctl.spec.model import Spec

_DISK_COUNTS = {
    "Premium_LRS": "premiumdiskcount",
    "StandardSSD_LRS": "standardssddiskcount",
    "Standard_LRS": "standarddiskcount",
}
_ADDRESSES = ("publicipaddresses", "standardskupublicipaddresses", "ipv4standardskupublicipaddresses")
_ADVICE = (
    "Ask for more under Quotas in the portal. Nodes need no addresses with public_ips: false and a subnet that has NAT."
)


class AzureCapacity:
    def __init__(self, account: AzureAccount) -> None:
        self._account = account
        self._region = account.config.region
        self._skus = functools.cache(lambda region: account.api.skus(region))  # the list takes many seconds
        self._limits = quota.once_per_region(lambda region: account.api.usages(region))

    def builder_zone(self, spec: Spec) -> str:
        return self._region

    def _sku(self, size: str, region: str) -> dict[str, Any] | None:
        sku = self._skus(region).get(size.lower())
        return sku if sku and all(restriction["type"] != "Location" for restriction in sku["restrictions"]) else None

    def builders(self, zone: str) -> list[Builder]:
        builders, lacks = [], []
        for size in self._account.config.builder_machines:
            if not (sku := self._sku(size, self._region)):
                lacks.append(f"{size} is not offered")
            elif short := self._short_for_builder(sku):
                lacks.append(f"for {size}, {short[0]}")
            else:
                builders.append(Builder(self._region, sku["name"]))
        if not builders:
            advice = "Choose another with builder_machine in the workspace file, or raise a quota that is too small."
            raise NoBuilder(
                f"There is no machine to bake the boot image on in {self._region}: {'; '.join(lacks)}. {advice}"
            )
        return builders

    def _short_for_builder(self, sku: dict[str, Any]) -> list[Quota]:
        cpus = next((int(one["value"]) for one in sku.get("capabilities", ()) if one["name"] == "vCPUs"), 1)
        needs = {"cores": cpus, sku.get("family", "").lower(): cpus} | self._for_disks_and_addresses("Premium_LRS", 1)
        with contextlib.suppress(CloudError):  # a quota that cannot be read refuses nothing
            listed = self._limits(self._region)
            quotas = (Quota(name, *listed[name], needs.get(name.lower(), 0)) for name in listed)
            return [one for one in quotas if one.needed and one.needed > one.limit - one.used]
        return []

    def _for_disks_and_addresses(self, disk_type: str, vms: int) -> dict[str, int]:
        addresses = _ADDRESSES if self._account.config.settings.public_ips else ()
        return dict.fromkeys([_DISK_COUNTS[disk_type], "virtualmachines", *addresses], vms)

    def _offering(self, size: str, region: str) -> list[str]:
        """Returns the region, and its zones that have the size."""
        if not (sku := self._sku(size, region)):
            return []
        barred = {zone for restriction in sku["restrictions"] for zone in restriction["restrictionInfo"]["zones"]}
        zones = sorted({zone for place in sku["locationInfo"] for zone in place.get("zones", [])} - barred)
        return [region, *(f"{region}-{zone}" for zone in zones)]

    def zones(self, spec: Spec, machine: Machine) -> dict[str, str]:
        wanted, size = AzureMachines(self._account.config).zones(spec), machine.type
        regions = list(dict.fromkeys(wanted.values()))
        offering = [zone for region in regions for zone in self._offering(size, region)]
        if zones := {zone: region for zone, region in wanted.items() if zone in offering}:
            return zones
        if not offering:
            advice = f"'az vm list-skus --size {size}' shows where it is. Set the workspace's region to one of those."
            raise UsageError(f"Azure does not offer {size} to this subscription in {either(regions)}. {advice}")
        here = [zone.removeprefix(f"{self._region}-") for zone in offering if zone not in regions]
        advice = f"Use {either(here)}." if here else "Remove 'zones'."
        raise UsageError(f"Azure has no {size} in zone {either(spec.zones)} of {either(regions)}. {advice}")

    def fitted(self, plan: Plan, will_wait: bool) -> tuple[Plan, list[str]]:
        return with_reservation(plan, self._account.timings, lambda: looked_up(self._account, plan))

    def quota(self, plan: Plan | None, will_wait: bool = False) -> Check:
        return quota.compare(lambda: list(self._quotas(plan)), _ADVICE, will_wait)

    def _quotas(self, plan: Plan | None) -> Iterator[Quota]:
        """Azure counts vCPUs: in all and by family, or for spot in a pool of its own."""
        if plan is None:
            listed = self._limits(self._region)
            shown = (name for name in listed if name.lower().replace(" ", "").startswith(("standardn", "lowpriority")))
            yield from (Quota(name, *listed[name]) for name in shown if listed[name][0])
            return
        for placement in plan.placements:
            region, machine = placement.region, plan.alternatives[placement.alternative].machine
            listed, where = self._limits(region), "" if region == self._region else f" in {region}"
            family = (self._sku(machine.type, region) or {}).get("family", "")
            pools = ["lowprioritycores"] if placement.spot else ["cores", family.lower()]
            reserved = (machine.reservation.vms or plan.vms) if machine.reservation else 0  # they hold their quota
            needs = dict.fromkeys(pools, machine.cpus * (plan.vms - reserved)) if plan.vms > reserved else {}
            needs |= self._for_disks_and_addresses(machine.disk_type or "Premium_LRS", plan.vms)
            for name in listed:
                if name.lower() in needs:
                    yield Quota(name + where, *listed[name], needs[name.lower()])
                elif name.lower() == "virtualmachinescalesets" and plan.moves:
                    scale_sets = plan.lanes * sum(one.region == region for one in plan.placements)
                    yield Quota(name + where, *listed[name], scale_sets, frees_up=False)
