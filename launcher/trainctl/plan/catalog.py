"""Choosing and checking a machine from a cloud's list."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from trainctl.records.hardware import Fabric, LocalDisks, Purchase
from trainctl.spec.faults import Problem, closest, either, quoted, suggest
from trainctl.spec.model import Gpus, Resources

CPUS_PER_GPU = 4
"""A machine with fewer cannot load data fast enough, so it is chosen only if the spec asks for it."""
LOCAL_SSD = "local-ssd"


@dataclass(frozen=True)
class Price:
    """Prices are in US dollars an hour, or None if they are unknown."""

    on_demand: float | None = None
    spot: float | None = None

    def __mul__(self, factor: float) -> "Price":
        return Price(self.on_demand and self.on_demand * factor, self.spot and self.spot * factor)

    def __add__(self, other: "Price") -> "Price":
        return Price(
            self.on_demand and other.on_demand and self.on_demand + other.on_demand,
            self.spot and other.spot and self.spot + other.spot,
        )

    def of(self, spot: bool) -> float | None:
        return self.spot if spot else self.on_demand


@dataclass(frozen=True)
class MachineOffer:
    """A machine type with a number of GPUs."""

    machine: str
    cpus: int
    memory_gb: float
    gpus: Gpus | None
    price: Price
    compact: bool
    """Whether several can be placed close together."""
    disk_types: tuple[str, ...]
    """The types that the boot disk can have, the default first."""
    spot_only: bool = False
    """It is not sold on demand."""
    local_disks: tuple[LocalDisks, ...] = ()
    """The local NVMe that it comes with, or else each amount that can be asked for, the least first."""
    fabric: Fabric | None = None

    def local_disks_for(self, wanted: Resources) -> LocalDisks | None:
        """A spec that names another type of disk has its files there, and the local disks are left alone."""
        enough = next((disks for disks in self.local_disks if disks.gb >= wanted.disk), None)
        is_default = enough is not None and not enough.attached and not wanted.disk_type
        return enough if is_default or asks_for_local_disks(wanted) else None


def asks_for_local_disks(wanted: Resources) -> bool:
    return (wanted.disk_type or "").strip().lower() == LOCAL_SSD


@dataclass(frozen=True)
class TrafficPrices:
    """US dollars a GB between two regions. Where the directions or the listed prices differ, this has the higher."""

    continents: Mapping[str, tuple[str, ...]]
    """Each continent's regions, by a part of their names."""
    between: Mapping[frozenset[str], float]
    otherwise: float

    def of(self, first: str, second: str) -> float:
        if first == second:
            return 0.0
        return self.between.get(frozenset(map(self._continent, (first, second))), self.otherwise)

    def _continent(self, region: str) -> str:
        return next((name for name, parts in self.continents.items() if any(part in region for part in parts)), "")


@dataclass(frozen=True)
class Catalog:
    cloud: str
    """The cloud's name as it stands in a sentence."""
    offers: tuple[MachineOffer, ...]
    retired: Mapping[str, str]
    """GPU types, each with its last day."""
    price_note: str
    image_usd_per_gb_month: float
    traffic: TrafficPrices
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    """For a GPU type, the larger model of it that serves where no machine has the count asked for."""

    @property
    def gpu_types(self) -> list[str]:
        return list(dict.fromkeys(offer.gpus.type for offer in self.offers if offer.gpus))

    def choose(self, wanted: Resources) -> MachineOffer:
        """Returns the cheapest machine that fits. Raises Problem, with what would work."""
        offers = list(self.offers)
        gpus = wanted.gpu and Gpus(self.gpu_type(wanted.gpu.type), wanted.gpu.number)
        if gpus and all(offer.gpus != gpus for offer in offers):
            gpus = Gpus(self.stand_ins.get(gpus.type, gpus.type), gpus.number)
        if gpus:
            offers = self._with_gpus(gpus)
        if wanted.machine:
            offers = self._of_machine(offers, wanted.machine.strip(), gpus)
        elif not gpus:
            offers = [offer for offer in offers if not offer.gpus]
        offers = self._large_enough(offers, wanted)
        is_on_demand = wanted.purchase is Purchase.ON_DEMAND
        if is_on_demand and all(offer.spot_only for offer in offers):
            raise Problem(
                "resources.gpus" if gpus else "resources.machine",
                f"{self.cloud} sells {offers[0].machine} only as spot, by flex-start or in a reservation. "
                "Add 'spot: true', 'flex_start: true' or 'reservation: NAME'.",
            )
        offers = [offer for offer in offers if not (is_on_demand and offer.spot_only)]
        if asks_for_local_disks(wanted):
            offers = [offer for offer in offers if offer.local_disks_for(wanted)] or offers
        if wanted.placement == "compact":
            offers = [offer for offer in offers if offer.compact] or offers
        fed = [offer for offer in offers if not gpus or offer.cpus >= CPUS_PER_GPU * gpus.number]
        return min(offers if wanted.cpus or not fed else fed, key=lambda offer: _expense(offer, wanted))

    def gpu_type(self, typed: str) -> str:
        name = re.sub(r"^(nvidia-)?(tesla-)?", "", typed)
        name = {"a100-40gb": "a100", "h100-80gb": "h100", "h100-mega-80gb": "h100-mega", "h200-141gb": "h200"}.get(
            name, name
        )
        if name in self.retired:
            raise Problem(
                "resources.gpus",
                f"{self.cloud} retired the {name.upper()} on {self.retired[name]}. Try 'gpus: t4' or 'gpus: a100'.",
            )
        if name not in self.gpu_types:
            raise Problem(
                "resources.gpus", f"{self.cloud} has no GPU called '{typed}'. {suggest(name, self.gpu_types)}"
            )
        return name

    def _with_gpus(self, gpus: Gpus) -> list[MachineOffer]:
        if offers := [offer for offer in self.offers if offer.gpus == gpus]:
            return offers
        counts = sorted({offer.gpus.number for offer in self.offers if offer.gpus and offer.gpus.type == gpus.type})
        nearest = next((count for count in counts if count > gpus.number), counts[-1])
        raise Problem(
            "resources.gpus",
            f"{self.cloud} attaches {either(counts)} {gpus.type.upper()} GPUs to a machine, not {gpus.number}. "
            f"Try 'gpus: {gpus.type}:{nearest}'" + (" on more nodes." if nearest < gpus.number else "."),
        )

    def _of_machine(self, offers: list[MachineOffer], typed: str, gpus: Gpus | None) -> list[MachineOffer]:
        known = {offer.machine.lower(): offer.machine for offer in self.offers}
        typed = next((name for name in (typed, f"standard_{typed}") if name.lower() in known), typed)
        if typed.lower() not in known:
            near = closest(typed, [name.replace("-", "_") for name in known])
            match = next((name for key, name in known.items() if key.replace("-", "_") == near), None)
            advice = f"Did you mean '{match}'?" if match else "Remove it, and trainctl chooses one."
            raise Problem(
                "resources.machine", f"{quoted(typed)} is not in trainctl's catalog for {self.cloud}. {advice}"
            )
        machine = known[typed.lower()]
        fitting = [offer for offer in offers if offer.machine == machine]
        if not fitting:
            raise Problem(
                "resources.machine", f"{machine} cannot have {gpus}. Use {_some(offers)}, or remove 'machine'."
            )
        return fitting if gpus else [offer for offer in fitting if not offer.gpus] or fitting

    def _large_enough(self, offers: list[MachineOffer], wanted: Resources) -> list[MachineOffer]:
        what = wanted.machine or (f"a machine with {wanted.gpu}" if wanted.gpu else "a machine without GPUs")
        advice = "Ask for less, or for a larger machine or more GPUs."
        if (most := max(offer.cpus for offer in offers)) < (wanted.cpus or 0):
            raise Problem("resources.cpus", f"on {self.cloud}, {what} has at most {most} vCPUs. {advice}")
        offers = [offer for offer in offers if offer.cpus >= (wanted.cpus or 0)]
        if (largest := max(offer.memory_gb for offer in offers)) < (wanted.memory or 0):
            raise Problem("resources.memory", f"on {self.cloud}, {what} has at most {largest:g} GB of memory. {advice}")
        return [offer for offer in offers if offer.memory_gb >= (wanted.memory or 0)]


def _expense(offer: MachineOffer, wanted: Resources) -> tuple[float, int, float]:
    """Where a price is unknown, the smaller machine is taken for the cheaper."""
    return offer.price.of(wanted.spot) or float("inf"), offer.cpus, offer.memory_gb


def _some(offers: Iterable[MachineOffer]) -> str:
    names = [offer.machine for offer in offers if offer.gpus and offer.cpus >= CPUS_PER_GPU * offer.gpus.number]
    return either(names[:3])
