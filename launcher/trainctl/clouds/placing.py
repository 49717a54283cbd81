"""Settles a plan's placements against the account: what its zones offer, its quotas, and its workspace's rights."""

from dataclasses import dataclass, replace

from trainctl.clouds.base import Capacity, Check
from trainctl.errors import UsageError
from trainctl.plan.build import Plan
from trainctl.plan.placements import trimmed
from trainctl.records.placements import Placement
from trainctl.spec.faults import either


@dataclass(frozen=True)
class Settled:
    plan: Plan
    quota: Check
    """If this has failed, no placement has the quota."""
    warnings: list[str]


def settle(plan: Plan, capacity: Capacity, will_wait: bool = False) -> Settled:
    """If the launch will wait, the quota that others are using now rules out nothing."""
    plan, doubts = capacity.fitted(plan, will_wait)
    spec, offered, refusals = plan.spec, [], []
    if plan.machine.reservation and plan.machine.reservation.zone:
        spec = spec.model_copy(update={"zones": (plan.machine.reservation.zone,)})
    for alternative in plan.alternatives:
        try:
            offered.append(capacity.zones(spec, alternative.machine))
        except UsageError as refusal:
            offered.append({})
            refusals.append(str(refusal))
    if not (placements := plan.placements_in(offered)):
        raise UsageError(" ".join(refusals) or "No placement is within failover.max_price. Raise it.")

    shortages: dict[str, Check] = {}

    def fits(some: list[Placement]) -> bool:
        if len(some) > plan.max_placements:
            return False
        quota = capacity.quota(replace(plan, placements=tuple(some)), will_wait)
        if quota.status == "failed":
            shortages.setdefault(quota.detail, quota)
        return quota.status != "failed"

    kept = trimmed(placements, fits)
    if not any(placement.spot == plan.spec.resources.spot for placement in kept):
        return Settled(plan, next(iter(shortages.values())), [])
    if plan.spec.failover.finish_by and all(placement.spot for placement in kept):
        why = " ".join([*shortages, *refusals])
        raise UsageError(f"failover.finish_by needs on-demand machines, and there can be none. {why}")
    settled, warnings = replace(plan, placements=kept), doubts + refusals
    if shortages:
        left_out = {placement.zone for placement in placements} - {placement.zone for placement in kept}
        where = f", so the run cannot move to {either(sorted(left_out))}" if left_out else ""
        warnings.append(f"Some placements are left out{where}. {' '.join(list(shortages)[:3])}")
    return Settled(settled, capacity.quota(settled, will_wait), warnings)
