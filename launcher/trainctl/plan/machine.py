"""The machine that a cloud offers for a spec, with every default resolved."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trainctl.plan.catalog import LOCAL_SSD, Catalog, MachineOffer, asks_for_local_disks
from trainctl.plan.prices import Quote
from trainctl.records.hardware import Fabric, LocalDisks, Reservation
from trainctl.spec.faults import Problem, quoted, suggest
from trainctl.spec.model import Gpus, Resources
from trainctl_images.recipe import ROOM_GB

FREE_BESIDE_LOCAL_DISKS = 200
"""Where the job's files are on local NVMe, the boot disk needs at most this many GB, for packages and containers."""
DOWNLOAD_MB_PER_S = 1000
"""A node is assumed to download this fast, unless its disk is slower."""


@dataclass(frozen=True)
class Machine:
    type: str
    cpus: int
    memory_gb: float
    gpus: Gpus | None
    hourly_usd: float | None
    """The price of one node, or None if it is unknown."""
    compact: bool = False
    disk_type: str | None = None
    image: str | None = None
    notes: tuple[str, ...] = ()
    has_callers_disk: bool = False
    """The nodes can read the caller's files where they are, and have no disk of their own."""
    is_sold_on_demand: bool = True
    on_demand_usd: float | None = None
    secure_boot: bool = False
    quotes: Mapping[str, Quote] = field(default_factory=dict)
    """Its price in each of the workspace's regions. The other prices here are those of the workspace's own."""

    free_boot_gb: float = 0
    """The boot disk has this much space free for the job."""
    local_disks: LocalDisks | None = None
    copy_mb_per_s: float | None = None
    """Inputs reach the job's disk at about this rate."""
    reservation: Reservation | None = None
    fabric: Fabric | None = None
    why_no_fabric: str | None = None
    """The machine has a faster network between nodes, which this run cannot have for this reason."""

    def without_fabric(self, why: str) -> "Machine":
        return replace(self, fabric=None, why_no_fabric=why)

    def priced(self, quotes: Mapping[str, Quote], spot: bool) -> "Machine":
        home = next(iter(quotes.values()))
        return replace(self, quotes=quotes, hourly_usd=home.price.of(spot), on_demand_usd=home.price.on_demand)

    def usd_in(self, region: str, spot: bool) -> float | None:
        if region in self.quotes:
            return self.quotes[region].price.of(spot)
        return self.hourly_usd if spot else self.on_demand_usd

    def boot_disk_gb(self, base_gb: int) -> int:
        """Returns the size of the boot disk, if the image's base has this size."""
        return base_gb + ROOM_GB + math.ceil(self.free_boot_gb)

    def as_reviewed(self) -> dict[str, Any]:
        """Leaves out the prices, and what a launch settles with the account. The spec decides all of that."""
        return {name: getattr(self, name) for name in ("type", "cpus", "memory_gb", "gpus", "disk_type", "image")}

    @property
    def gpu_count(self) -> int:
        return self.gpus.number if self.gpus else 0


def fit(catalog: Catalog, wanted: Resources, problems: list[Problem]) -> Machine | None:
    """Adds to `problems` whatever the catalog cannot give."""
    try:
        offer = catalog.choose(wanted)
    except Problem as problem:
        problems.append(problem)
        return None
    if wanted.placement == "compact" and not offer.compact:
        message = f"{catalog.cloud} cannot place {offer.machine} machines close together. Use 'placement: auto'."
        problems.append(Problem("resources.placement", message))
    local_disks, asks = offer.local_disks_for(wanted), asks_for_local_disks(wanted)
    if asks and not local_disks:
        problems.append(Problem("resources.disk_type", _too_little_local_disk(offer)))
    typed = wanted.disk_type.strip() if wanted.disk_type and not asks else offer.disk_types[0]
    disk_type = next((name for name in offer.disk_types if name.lower() == typed.lower()), typed)
    if disk_type not in offer.disk_types:
        choices = [*offer.disk_types, *([LOCAL_SSD] if offer.local_disks else [])]
        message = f"{offer.machine} cannot boot from {quoted(disk_type)}. {suggest(disk_type, choices)}"
        problems.append(Problem("resources.disk_type", message))
    is_close = offer.compact and wanted.placement != "none" and (wanted.nodes > 1 or wanted.placement == "compact")
    return Machine(
        type=offer.machine,
        cpus=offer.cpus,
        memory_gb=offer.memory_gb,
        gpus=offer.gpus,
        hourly_usd=offer.price.of(wanted.spot),
        compact=is_close and not wanted.reservation,  # a reservation has its own place
        disk_type=disk_type,
        is_sold_on_demand=not offer.spot_only,
        on_demand_usd=offer.price.on_demand,
        free_boot_gb=min(wanted.disk, FREE_BESIDE_LOCAL_DISKS) if local_disks else wanted.disk,
        local_disks=local_disks,
        fabric=offer.fabric if wanted.nodes > 1 and wanted.fabric == "auto" else None,
    )


def _too_little_local_disk(offer: MachineOffer) -> str:
    if not offer.local_disks:
        return f"{offer.machine} has no local NVMe. Remove this, or choose another machine."
    return f"{offer.machine} has at most {offer.local_disks[-1].gb:,} GB of local NVMe. Lower resources.disk."
