"""Lists a run's placements, and cuts the list to what may be used."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from trainctl.plan.machine import Machine
from trainctl.records.placements import Placement

PRICE_SPREAD = 2
"""Without `failover.max_price`, a placement may cost this many times the cheapest one of its machine."""


def candidates(machine: Machine, alternative: int, zones: Mapping[str, str], spot: bool) -> list[Placement]:
    """`zones` maps each zone to its region."""
    return [
        Placement(0, zone, region, machine.type, spot, machine.usd_in(region, spot), alternative)
        for zone, region in zones.items()
    ]


def affordable(placements: Sequence[Placement], max_price: float | None) -> list[Placement]:
    """Returns those within the price, in order of preference and then of price. Equal ones keep their order."""

    def price(placement: Placement) -> float:
        return math.inf if placement.hourly_usd is None else placement.hourly_usd

    def limit(alternative: int) -> float:
        return max_price or PRICE_SPREAD * min(price(one) for one in placements if one.alternative == alternative)

    kept = (placement for placement in placements if price(placement) <= limit(placement.alternative))
    return sorted(kept, key=lambda placement: (placement.alternative, price(placement)))


def trimmed(placements: Sequence[Placement], fits: Callable[[list[Placement]], bool]) -> tuple[Placement, ...]:
    """Keeps as many as fit together, and numbers them. Each machine and way of buying gets one before any gets two."""
    kinds: dict[tuple[int, bool], list[Placement]] = {}
    for placement in placements:
        kinds.setdefault((placement.alternative, placement.spot), []).append(placement)
    kept: list[Placement] = []
    for placement in filter(None, itertools.chain(*itertools.zip_longest(*kinds.values()))):
        if fits([*kept, placement]):
            kept.append(placement)
    in_order = (placement for placement in placements if placement in kept)
    return tuple(replace(placement, number=number) for number, placement in enumerate(in_order))
