"""Starts or cancels the runs that wait for another with `--after`.

Such a run has its empty groups and its watchdog from the launch, and a route that tells the watchdog to do nothing.
Whoever sees the earlier run end calls `tell_followers`. Every step can be repeated.
"""

from collections.abc import Iterator
from dataclasses import replace

from trainctl.failover.policy import plan_route
from trainctl.records import keys
from trainctl.records.job import Job
from trainctl.records.log import Granted, History, Outcome
from trainctl.records.moves import first_move
from trainctl.records.reasons import Reason
from trainctl.store.bucket import Bucket
from trainctl.store.run import RunStore
from trainctl_infra.failover.records import NEVER


def hold(bucket: Bucket, job: Job) -> None:
    """Makes the run wait. The caller then looks whether the earlier run has ended, so one of the two sees the other."""
    assert job.after
    for lane in job.lanes:
        store = RunStore(bucket, lane.id)
        store.put_lease(job.created + NEVER)  # no agent renews it, and the deadline ends the wait
        store.put_route(replace(plan_route(lane, History(), job.created), launching_until=NEVER))
        store.append_move(first_move(lane, job.created))
    RunStore(bucket, job.after.run).add_follower(job.id)


def followers_of(bucket: Bucket, run_id: str) -> list[Job]:
    return list(filter(None, (RunStore(bucket, name).job() for name in RunStore(bucket, run_id).followers())))


def all_followers(bucket: Bucket, run_id: str) -> Iterator[Job]:
    """Yields the runs that wait for this one, those that wait for them, and so on."""
    pending = [run_id]
    while pending:
        for job in followers_of(bucket, pending.pop()):
            pending.append(job.id)
            yield job


def tell_followers(bucket: Bucket, run_id: str, outcome: Outcome, now: float) -> None:
    if outcome.reason is Reason.COMPLETED:
        for job in followers_of(bucket, run_id):
            _start(bucket, job, outcome.at, now)
    else:
        for job in all_followers(bucket, run_id):
            _cancel(bucket, job, cancellation(run_id, outcome.reason, now))


def cancellation(run_id: str, reason: Reason, now: float) -> Outcome:
    message = f"It waited for {keys.launch_of(run_id)}, which did not succeed ({reason}). It never had a VM."
    return Outcome(now, Reason.EARLIER_RUN_FAILED, message, billed=False)


def _start(bucket: Bucket, job: Job, since: float, now: float) -> None:
    granted = Granted(max(since, job.created))
    history = RunStore(bucket, job.id).decide(lambda history: granted if history.granted is None else None)
    for lane in () if history.ending else job.lanes:
        store = RunStore(bucket, lane.id)
        if (route := store.route()) and route.launching_until == NEVER:
            move = first_move(lane, now)
            store.put_lease(now + job.timings.lease)
            store.append_move(replace(move, number=1, waited=move.at))  # the wait for VMs counts from here
            store.put_route(plan_route(lane, history, now))


def _cancel(bucket: Bucket, job: Job, outcome: Outcome) -> None:
    recorded = RunStore(bucket, job.id).decide(lambda history: outcome).outcome
    assert recorded
    for lane in job.lanes:
        RunStore(bucket, lane.id).put_ended(lane, recorded.reason, recorded.at)
