"""A job in the watchdog's terms, and the watchdog's records in the job's."""

import math
from dataclasses import dataclass

from trainctl.records.job import Job, rfc3339
from trainctl.records.reasons import Reason, State
from trainctl.records.succession import Usage
from trainctl_infra.failover.records import COMPLETE, NEVER, PRICE_UNIT, RELEASED, UNLIMITED, Move, Rules


@dataclass(frozen=True)
class Ended:
    """Once this record exists, the watchdog starts no VM and deletes every group. Without it, a run may be waiting."""

    at: int
    """Seconds since the launch."""
    state: State
    reason: Reason


def budget_usd(job: Job, extended: float) -> float | None:
    """An extension is not bound by `limits.cost`, so it adds what its time could cost."""
    if not (job.failover and job.failover.max_usd and job.max_hourly_usd):
        return None
    return job.failover.max_usd + job.max_hourly_usd * extended / 3600


def rules_of(job: Job, extended: float = 0) -> Rules:
    assert job.failover
    timings, capacity_wait = job.timings, job.failover.capacity_wait
    if job.after:  # the deadline is the latest that there can be, so it would not end a long wait for VMs in time
        capacity_wait = min(capacity_wait or math.inf, job.after.limit + extended)
    deadline = math.ceil(job.deadline + extended - job.launched)
    budget, blind_after = UNLIMITED, NEVER
    if (usd := budget_usd(job, extended)) and job.max_hourly_usd:
        # The agents stop at the budget. Like the deadline, it leaves them `overdue` to save and upload.
        seconds = 3600 * usd / job.max_hourly_usd + timings.overdue
        budget = min(UNLIMITED, math.ceil(seconds * job.max_hourly_usd / PRICE_UNIT))
        blind_after = min(NEVER, math.ceil(seconds))
    return Rules(
        created=rfc3339(job.launched),
        nodes=job.nodes,
        prices=tuple(round((placement.hourly_usd or 0) / PRICE_UNIT) for placement in job.placements),
        spot=tuple(placement.spot for placement in job.placements),
        deadline=deadline,
        delete_after=deadline + math.ceil(timings.overdue),
        budget=budget,
        blind_after=blind_after,
        capacity_wait=NEVER if capacity_wait is None else math.ceil(capacity_wait),
        lease=math.ceil(timings.lease),
        recheck=math.ceil(timings.recheck),
        wait=math.ceil(timings.placement_wait),
        rest=math.ceil(timings.placement_rest),
    )


def first_move(job: Job, now: float) -> Move:
    """The first tick that finds this tries the first placement of the route."""
    at = job.since_launch(now)
    return Move(
        number=0,
        at=at,
        placement=0,
        state=RELEASED,
        since=at,
        waiting_since=at,
        tried=0,
        is_late=False,
        vms=0,
        vm_seconds=0,
        waited=0,
        cost=0,
        closed_until=(0,) * len(job.placements),
    )


def usage(job: Job, move: Move, until: float, has_trained_since: bool = False) -> Usage:
    """A short run may train, and end, before the watchdog has counted its VMs."""
    seconds = max(0.0, until - job.launched - move.at)
    is_complete = move.state == COMPLETE or has_trained_since
    vm_seconds = seconds * (job.nodes if has_trained_since else move.vms)
    usd = (move.cost * PRICE_UNIT + vm_seconds * (job.placements[move.placement].hourly_usd or 0)) / 3600
    total = Usage(move.vm_seconds + vm_seconds, usd, move.waited + (0 if is_complete else seconds))
    return total.since(job.on.used) if job.on else total


def is_over_budget(job: Job, move: Move, extended: float, now: float) -> bool:
    budget = budget_usd(job, extended)
    return budget is not None and usage(job, move, now).usd >= budget


def open_placement(job: Job, move: Move, now: float) -> int | None:
    """Returns the one placement in which an attempt may start. Any other's VMs are about to be deleted."""
    is_closed = move.state == RELEASED or job.since_launch(now) < move.closed_until[move.placement]
    return None if is_closed else move.placement


def alive_until(job: Job, move: Move) -> float:
    """While a run waits no agent renews its lease. The watchdog's moves show that it is alive instead."""
    timings = job.timings
    if move.state == COMPLETE:
        return job.launched + move.since + timings.lease
    return job.launched + move.at + timings.lease + timings.placement_wait + timings.placement_rest
