"""Reads machines' prices from the Retail Prices API, which needs no credentials."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from trainctl.clouds import retrying
from trainctl.clouds.azure import images
from trainctl.clouds.azure.catalog import CATALOG
from trainctl.errors import CloudError
from trainctl.plan.catalog import MachineOffer, Price
from trainctl.plan.machine import Machine
from trainctl.records.job import rfc3339
from trainctl.system import endpoints

_OTHER_PRODUCTS = re.compile(r"Windows| Win\b|Cloud ?Services|Dedicated|Low Priority")
_DISK_USD = {
    "Premium_LRS": (19.71, 38.02, 73.22, 135.17, 259.05, 495.43),
    "StandardSSD_LRS": (9.60, 19.20, 38.40, 76.80, 153.60, 307.20),
    "Standard_LRS": (5.89, 11.33, 21.76, 40.96, 77.83, 143.36),
}
"""A disk costs a month of the smallest tier that holds it. These are eastus's prices."""


@dataclass
class AzurePriceList:
    write_usd = 0.055 / 10_000
    read_usd = 0.0045 / 10_000

    def read(self, regions: Sequence[str]) -> dict[str, dict[MachineOffer, Price]]:
        return {region: _prices_in(region) for region in regions}

    def disk_usd_per_month(self, machine: Machine) -> float:
        return _DISK_USD[machine.disk_type or ""][images.disk_tier(machine)]


def _rows(region: str) -> Iterator[dict[str, Any]]:
    wanted = f"serviceName eq 'Virtual Machines' and priceType eq 'Consumption' and armRegionName eq '{region}'"
    url = f"{endpoints.azure_prices()}/api/retail/prices?{urlencode({'$filter': wanted}, quote_via=quote)}"
    while url:
        page = (
            retrying.call("GET", url, None, None, (), lambda error: CloudError(f"Azure's price list: {error}.")) or {}
        )
        yield from page["Items"]
        url = quote(page.get("NextPageLink") or "", safe="%/:=&?$'()+,")


def _prices_in(region: str) -> dict[MachineOffer, Price]:
    listed: dict[tuple[str, bool], list[tuple[str, float]]] = defaultdict(list)
    for row in _rows(region):
        names = " ".join(row[key] for key in ("productName", "skuName", "meterName"))
        if row["retailPrice"] and row["unitOfMeasure"] == "1 Hour" and not _OTHER_PRODUCTS.search(names):
            listed[row["armSkuName"].lower(), "Spot" in names].append((row["effectiveStartDate"], row["retailPrice"]))

    def price(size: str, spot: bool) -> float | None:
        """A size may have a row for each of several periods. It has no price if those of the present one differ."""
        begun = [(start, usd) for start, usd in listed[size.lower(), spot] if start <= rfc3339(time.time())]
        present = {usd for start, usd in begun if start == max(begun)[0]}
        return present.pop() if len(present) == 1 else None

    return {offer: Price(price(offer.machine, False), price(offer.machine, True)) for offer in CATALOG.offers}
