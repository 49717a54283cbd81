"""What machines cost. The workspace's own prices win, then the region's list from the cache, then the catalog."""

import contextlib
import difflib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trainctl.clouds.pulumi.vendor import WorkspaceConfig
from trainctl.errors import CloudError, RecordError, UsageError
from trainctl.plan.catalog import Catalog, MachineOffer, Price
from trainctl.plan.machine import Machine
from trainctl.plan.prices import HOURS_A_MONTH, Extras, Quote, requests_usd
from trainctl.records import codec
from trainctl.records.job import rfc3339
from trainctl.records.timings import Timings
from trainctl.spec.faults import quoted
from trainctl.spec.model import Gpus
from trainctl.spec.workspace import FILE_NAME
from trainctl.store.download import atomic
from trainctl.system.home import home

FRESH_SECONDS = 24 * 3600
"""A spot price changes at most once a day."""
ADDRESS_USD = 0.005
"""Both clouds charge this for a public IPv4 address and hour."""


class PriceList(Protocol):
    """A vendor's prices."""

    write_usd: float
    read_usd: float
    """This and `write_usd` are for one request to the bucket."""

    def read(self, regions: Sequence[str]) -> Mapping[str, Mapping[MachineOffer, Price]]:
        """Asks the cloud for the prices of the catalog's machines, by region. One that it does not give is None."""

    def disk_usd_per_month(self, machine: Machine) -> float: ...


@dataclass(frozen=True)
class RegionPrices:
    """This record is in the launcher's cache."""

    read_at: float
    on_demand: dict[str, float]
    spot: dict[str, float]

    def of(self, key: str) -> Price:
        return Price(self.on_demand.get(key), self.spot.get(key))


class CachedPrices:
    def __init__(self, config: WorkspaceConfig, catalog: Catalog, vendor: PriceList, timings: Timings) -> None:
        self._config, self._catalog, self._vendor, self._timings = config, catalog, vendor, timings
        self._own = config.settings.prices
        self._variants = Counter(offer.machine for offer in catalog.offers)
        self._loaded: dict[str, RegionPrices | None] = {}

    def _name(self, machine: str, gpus: Gpus | None) -> str:
        """A machine to which GPUs are attached is named with them, like `n1-standard-4+t4:1`."""
        return f"{machine}+{gpus.type}:{gpus.number}" if gpus and self._variants[machine] > 1 else machine

    def _key(self, machine: str, gpus: Gpus | None) -> str:
        return self._name(machine, gpus).lower()

    def _path(self, region: str) -> Path:
        return home() / "prices" / f"{self._config.cloud}-{region}.json"

    def _cached(self, region: str) -> RegionPrices | None:
        if region not in self._loaded:
            self._loaded[region] = None
            with contextlib.suppress(OSError, RecordError):  # the next refresh replaces it
                self._loaded[region] = codec.decode(RegionPrices, self._path(region).read_bytes(), region)
        return self._loaded[region]

    def refresh(self, force: bool = False) -> None:
        def is_fresh(region: str) -> bool:
            cached = self._cached(region)
            return cached is not None and 0 <= time.time() - cached.read_at < FRESH_SECONDS

        if not (regions := [region for region in self._config.regions if force or not is_fresh(region)]):
            return
        try:
            listed = self._vendor.read(regions)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise CloudError(
                f"{self._catalog.cloud}'s price list has a form that trainctl does not know: {error!r}."
            ) from None
        empty = []
        for region in regions:
            prices = {self._key(one.machine, one.gpus): price for one, price in listed[region].items()}
            on_demand = {key: price.on_demand for key, price in prices.items() if price.on_demand}
            spot = {key: price.spot for key, price in prices.items() if price.spot}
            if on_demand or spot:
                self._store(region, RegionPrices(time.time(), on_demand, spot))
            else:
                empty.append(region)
        if empty:
            raise CloudError(f"{self._catalog.cloud}'s price list has no machine in {', '.join(empty)}.")

    def _store(self, region: str, prices: RegionPrices) -> None:
        self._loaded[region], path = prices, self._path(region)
        with contextlib.suppress(OSError):  # they are then read again at the next launch
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic(path) as partial:
                partial.write_bytes(codec.encode(prices))

    def quotes(self, machine: str, gpus: Gpus | None) -> dict[str, Quote]:
        key, catalog = self._key(machine, gpus), self._catalog
        bundled = next(offer.price for offer in catalog.offers if (offer.machine, offer.gpus) == (machine, gpus))
        own = [Price(one.on_demand, one.spot) for name, one in self._own.items() if name.lower() == key]
        quotes = {}
        for region in self._config.regions:
            sources = [(price, "the workspace file's prices") for price in own]
            if cached := self._cached(region):
                sources.append((cached.of(key), f"{region} list prices of {rfc3339(cached.read_at)[:10]}"))
            sources.append((bundled, catalog.price_note))
            on_demand, spot = (
                next((source for source in sources if source[0].of(is_spot)), sources[-1]) for is_spot in (False, True)
            )
            quotes[region] = Quote(
                Price(on_demand[0].on_demand, spot[0].spot), on_demand[1], spot[1], self._name(machine, gpus)
            )
        return quotes

    def check_own_prices(self) -> None:
        if not self._own:
            return
        names = {self._key(one.machine, one.gpus): self._name(one.machine, one.gpus) for one in self._catalog.offers}
        problems = []
        for name in (name for name in self._own if name.lower() not in names):
            near = [f"{name.lower()}:1", *difflib.get_close_matches(name.lower(), names, 1)]
            meant = next((names[key] for key in near if key in names), None)
            advice = f"Did you mean '{meant}'?" if meant else "'trainctl gpus' lists the machines."
            problems.append(f"{self._config.cloud}.prices: {quoted(name)} is not in trainctl's catalog. {advice}")
        if problems:
            raise UsageError("\n".join(f"{FILE_NAME}: {problem}" for problem in problems))

    def traffic_usd_per_gb(self, region: str) -> float:
        return self._catalog.traffic.of(self._config.region, region)

    def extras(self, machine: Machine) -> Extras:
        vendor = self._vendor
        return Extras(
            disk=vendor.disk_usd_per_month(machine) / HOURS_A_MONTH,
            address=ADDRESS_USD if self._config.settings.public_ips else 0,
            requests=requests_usd(self._timings, vendor.write_usd, vendor.read_usd),
        )
