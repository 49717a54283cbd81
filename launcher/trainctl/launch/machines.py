"""The machines with GPUs in the clouds' catalogs."""

from dataclasses import dataclass

from trainctl.clouds import descriptor, open_cloud
from trainctl.clouds.base import Prices
from trainctl.errors import CloudError, UsageError
from trainctl.plan.catalog import Catalog, MachineOffer
from trainctl.spec.faults import Problem
from trainctl.spec.model import Gpus, Resources, parse_gpus
from trainctl.spec.workspace import REMOTE_CLOUDS, Workspace
from trainctl.system.progress import Progress


@dataclass(frozen=True)
class GpuMachine:
    cloud: str
    gpu: str
    count: int
    machine: str
    cpus: int
    memory_gb: float
    hourly_usd: float | None
    """The on-demand price, or None if it is unknown or the machine is not sold that way."""
    spot_hourly_usd: float | None
    spot_only: bool
    prices: str


def gpu_machines(
    typed: str | None, only: str | None, workspace: Workspace, refresh: bool, progress: Progress
) -> list[GpuMachine]:
    """With no type, each type and count has only the machine that a spec would get."""
    names = [only] if only in REMOTE_CLOUDS else REMOTE_CLOUDS
    priced = {name: prices for name in names if name and (prices := open_cloud(name, workspace).prices)}
    if refresh:
        _refresh(priced, progress)
    machines, refusals = [], []
    for name, prices in priced.items():
        prices.check_own_prices()
        catalog = descriptor(name).catalog
        assert catalog
        try:
            machines += [_listing(name, prices, offer) for offer in _offers(catalog, typed)]
        except (Problem, ValueError) as problem:
            refusals.append(str(problem))
    if not machines:
        raise UsageError("\n".join(dict.fromkeys(refusals)))
    return sorted(machines, key=lambda machine: (machine.gpu, machine.count, machine.cloud, machine.cpus))


def _refresh(priced: dict[str, Prices], progress: Progress) -> None:
    """Few people have an account on every cloud, so it is an error only if no cloud answers."""
    failures = []
    for name, prices in priced.items():
        try:
            prices.refresh(force=True)
        except CloudError as error:
            failures.append(f"The prices of {name} could not be read. {error}")
    if len(failures) == len(priced):
        raise CloudError("\n".join(failures))
    for failure in failures:
        progress.warn(failure)


def _offers(catalog: Catalog, typed: str | None) -> list[MachineOffer]:
    def chosen(gpus: Gpus) -> MachineOffer:
        return catalog.choose(Resources.model_construct(gpus=(gpus,), spot=True))

    if typed is None or (wanted := parse_gpus(typed)) is None:
        return [chosen(gpus) for gpus in dict.fromkeys(offer.gpus for offer in catalog.offers if offer.gpus)]
    if ":" in typed:
        return [offer for offer in catalog.offers if offer.gpus == chosen(wanted).gpus]
    model = catalog.gpu_type(wanted.type)
    return [offer for offer in catalog.offers if offer.gpus and f"{offer.gpus.type}-".startswith(f"{model}-")]


def _listing(cloud: str, prices: Prices, offer: MachineOffer) -> GpuMachine:
    assert offer.gpus
    quote = next(iter(prices.quotes(offer.machine, offer.gpus).values()))
    on_demand, spot = (price and round(price, 4) for price in (quote.price.on_demand, quote.price.spot))
    sources = [quote.source(is_spot) for is_spot, price in ((False, on_demand), (True, spot)) if price]
    return GpuMachine(
        cloud,
        *offer.gpus,
        offer.machine,
        offer.cpus,
        offer.memory_gb,
        None if offer.spot_only else on_demand,
        spot,
        offer.spot_only,
        "; ".join(dict.fromkeys(sources)) or quote.spot_source,
    )
