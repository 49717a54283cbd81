"""Reads machines' prices from the Cloud Billing API, which lists vCPUs, memory, GPUs and local SSD apart."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trainctl.clouds.gcp import images
from trainctl.clouds.gcp.account import GcpAccount
from trainctl.clouds.gcp.catalog import CATALOG
from trainctl.clouds.gcp.errors import enabling
from trainctl.errors import CloudError
from trainctl.plan.catalog import MachineOffer, Price
from trainctl.plan.machine import Machine
from trainctl.plan.prices import HOURS_A_MONTH

COMPUTE_ENGINE = "6F81-5844-456A"
_DESCRIPTION = re.compile(
    r"(?P<spot>Spot Preemptible )?(?P<part>.+?)(?P<attached> attached to Spot Preemptible VMs)?(?: (?:running )?in .+)?"
)
_SERIES = {"n1": "N1 Predefined", "a3-megagpu": "A3Plus", "a3-ultragpu": "A3Ultra"}
"""Every other series is named by its first letters."""
_GPUS = {
    **{gpu: f"Nvidia Tesla {gpu} GPU" for gpu in ("t4", "p4", "v100", "a100")},
    "a100-80gb": "Nvidia Tesla A100 80GB GPU",
    "l4": "Nvidia L4 GPU",
    "h100": "Nvidia H100 80GB GPU",
    "h100-mega": "Nvidia H100 80GB Mega GPU",
    "h200": "H200 141GB GPU",
    "rtx-pro-6000": "RTX 6000 96GB",
}
_ALIASES = {
    "nvidia h100 mega 80gb gpu": "nvidia h100 80gb mega gpu",
    "nvidia h100 80gb plus gpu": "nvidia h100 80gb mega gpu",
    "nvidia h200 141gb gpu": "h200 141gb gpu",
}
_A4_SLICE = "A4 Nvidia B200 (1 gpu slice)"
"""This covers an eighth of the whole machine."""
_LOCAL_SSD = "SSD backed Local Storage"
_HOURS_PER_UNIT = {"h": 1, "GiBy.h": 1, "GBy.h": 1, "GiBy.mo": HOURS_A_MONTH}
_DISK_USD = {"pd-standard": 0.04, "pd-balanced": 0.10, "pd-ssd": 0.17, "hyperdisk-balanced": 0.17}
"""These are for a GB and month in us-central1. A Hyperdisk's includes its default IOPS and throughput."""
_LOCAL_SSD_USD = 0.08

Rates = dict[tuple[str, str, bool], set[float]]
"""The hourly prices that are listed for a region, a part and whether it is spot."""


@dataclass
class GcpPriceList:
    account: GcpAccount
    write_usd = 0.05 / 10_000
    read_usd = 0.004 / 10_000

    def read(self, regions: Sequence[str]) -> dict[str, dict[MachineOffer, Price]]:
        rates: Rates = defaultdict(set)
        for sku in self._skus():
            described = _DESCRIPTION.fullmatch(sku["description"])
            usage, here = sku["category"]["usageType"], set(regions).intersection(sku["serviceRegions"])
            if described and here and usage in ("OnDemand", "Preemptible") and (usd := _hourly_usd(sku)):
                part = described["part"].lower()
                is_spot = bool(described["spot"] or described["attached"]) or usage == "Preemptible"
                for region in here:
                    rates[region, _ALIASES.get(part, part), is_spot].add(usd)
        return {
            region: {
                offer: Price(*(_total(offer, rates, region, spot) for spot in (False, True)))
                for offer in CATALOG.offers
            }
            for region in regions
        }

    def _skus(self) -> list[dict[str, Any]]:
        try:
            return list(self.account.api.skus(COMPUTE_ENGINE))
        except CloudError as error:
            if "is not enabled" not in str(error):
                raise
            command = enabling(["cloudbilling"], self.account.config.project)
            raise CloudError(f"The Cloud Billing API is not enabled. Run: {command}") from None

    def disk_usd_per_month(self, machine: Machine) -> float:
        attached_gb = machine.local_disks.gb if machine.local_disks and machine.local_disks.attached else 0
        return images.assumed_boot_disk_gb(machine) * _DISK_USD[machine.disk_type or ""] + attached_gb * _LOCAL_SSD_USD


def _hourly_usd(sku: dict[str, Any]) -> float | None:
    """The last tier is the one that is left after any free allowance. JSON leaves out a number that is zero."""
    if not sku.get("pricingInfo"):
        return None
    expression = sku["pricingInfo"][0]["pricingExpression"]
    if expression["usageUnit"] not in _HOURS_PER_UNIT or not expression.get("tieredRates"):
        return None
    money = expression["tieredRates"][-1]["unitPrice"]
    return float(int(money.get("units", 0)) + money.get("nanos", 0) / 1e9) / _HOURS_PER_UNIT[expression["usageUnit"]]


def _parts(offer: MachineOffer) -> dict[str, float]:
    series, shape = offer.machine.partition("-")[0], offer.machine.rpartition("-")[0]
    if offer.gpus and series == "a4":
        return {_A4_SLICE: offer.gpus.number}
    name = _SERIES.get(shape) or _SERIES.get(series, series)
    parts = {f"{name} Instance Core": offer.cpus, f"{name} Instance Ram": offer.memory_gb}
    if offer.gpus:
        parts[_GPUS[offer.gpus.type]] = offer.gpus.number
    if offer.local_disks and not offer.local_disks[0].attached:
        parts[_LOCAL_SSD] = offer.local_disks[0].gb
    return parts


def _total(offer: MachineOffer, rates: Rates, region: str, spot: bool) -> float | None:
    """A machine has no price if a part has none, or has several that differ."""
    total = 0.0
    for part, amount in _parts(offer).items():
        if len(listed := rates.get((region, part.lower(), spot), set())) != 1:
            return None
        total += amount * min(listed)
    return round(total, 6)
