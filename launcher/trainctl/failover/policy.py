"""Plans the route: in which order to try the placements, and when to leave spot. It uses only the run's own log."""

import math
from collections import Counter

from trainctl.records.deadlines import clock_start
from trainctl.records.job import Job
from trainctl.records.log import Cause, History
from trainctl.records.placements import Placement
from trainctl.records.progress import saved_seconds, seconds_on_demand
from trainctl_infra.failover.records import NEVER, Route

BENEFIT_OF_THE_DOUBT = 4 * 3600
"""Each placement is credited with this many seconds of training, so that one early loss does not condemn it."""
RENEWALS_PER_HOLD = 3


def plan_route(job: Job, history: History, now: float) -> Route:
    ranked = _ranked(job, history, now)
    usual = tuple(placement.number for placement in ranked if placement.spot == job.placements[0].spot)
    fallbacks = tuple(placement.number for placement in ranked if placement.number not in usual)
    return Route(
        order=usual,
        on_demand_at=_on_demand_at(job, history) if fallbacks else NEVER,
        late_order=fallbacks + usual,  # on-demand machines run out too
        hold_until=_hold_until(job, history, now),
    )


def _ranked(job: Job, history: History, now: float) -> list[Placement]:
    """Sorts by the spec's preference, and then by the price of the time that goes into training."""
    trained, losses = Counter[int](), Counter[int]()
    for attempt in history.attempts:
        trained[attempt.start.placement] += round((attempt.end.at if attempt.end else now) - attempt.start.at)
        if attempt.end and attempt.end.cause is not Cause.FAILED:
            losses[attempt.start.placement] += 1
    present = history.attempts[-1].start.placement if history.attempts else None
    restart = _seconds_to_start(job, history)

    def rank(placement: Placement) -> tuple[bool, int, float]:
        lost_share = losses[placement.number] * restart / (trained[placement.number] + BENEFIT_OF_THE_DOUBT)
        price = math.inf if placement.hourly_usd is None else placement.hourly_usd
        # The route is followed only after the present placement has failed to replace a VM, so that comes last.
        return placement.number == present, placement.alternative, price * (1 + lost_share)

    return sorted(job.placements, key=rank)


def _seconds_to_start(job: Job, history: History) -> float:
    """Returns the time from asking for VMs to training. A run whose nodes were slow to get ready allows for that."""
    timings, slowest, previous = job.timings, 0.0, -math.inf
    for attempt in history.attempts:
        newest = max(member.born for member in attempt.start.members)
        if newest > previous:
            slowest = max(slowest, attempt.start.at - newest)
        previous = attempt.start.at
    return max(timings.startup, timings.startup / 3 + slowest)


def _on_demand_at(job: Job, history: History) -> int:
    failover, timings = job.failover, job.timings
    assert failover
    assert failover.finish_by
    assert failover.training_time
    saved = saved_seconds(history, history.resume_from(job.keep), unsure=2 * timings.publish)
    left = max(0.0, failover.training_time - saved)
    finish_by = failover.finish_by + clock_start(job, history) - job.launched
    return math.floor(finish_by - seconds_on_demand(left, _seconds_to_start(job, history), timings.tick))


def _hold_until(job: Job, history: History, now: float) -> int:
    """Keeps the survivors for as long as they train or upload."""
    attempt, timings = history.open_attempt, job.timings
    if attempt is None or (attempt.end and now - attempt.end.at > timings.upload_patience):
        return 0
    # If the first node is the one that is lost, the next takes over only after `lost_after`.
    return job.since_launch(now) + math.ceil(timings.lost_after + RENEWALS_PER_HOLD * timings.renewal)
