"""A machine's price with its source, and what a node costs beside its machine."""

from dataclasses import dataclass

from trainctl.plan.catalog import Price
from trainctl.records.timings import STEADY_FACTOR, Timings

HOURS_A_MONTH = 730


@dataclass(frozen=True)
class Quote:
    price: Price
    on_demand_source: str
    spot_source: str
    key: str
    """The workspace file's `prices` know the machine by this name."""

    def source(self, spot: bool) -> str:
        return self.spot_source if spot else self.on_demand_source


@dataclass(frozen=True)
class Extras:
    """Each is in US dollars for one node and hour."""

    disk: float = 0
    address: float = 0
    requests: float = 0


def requests_usd(timings: Timings, write_usd: float, read_usd: float) -> float:
    """Returns what an hour's bucket requests cost for a node that prints and logs steadily. A list is a write."""
    heartbeats, lists = 1 / timings.heartbeat, 0.75 / timings.heartbeat
    shipped = (1.6 / timings.ship_logs + 1 / timings.sync_outputs + 1 / timings.sample) / STEADY_FACTOR
    writes = heartbeats + lists + shipped
    return 3600 * (writes * write_usd + read_usd / (2 * timings.poll))
