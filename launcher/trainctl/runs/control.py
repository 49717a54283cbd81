"""Changing a live run: a preemption drill, and a later deadline."""

import dataclasses
import math
import time

from trainctl.errors import RecordError, UsageError
from trainctl.failover.followers import all_followers
from trainctl.plan import policy
from trainctl.records.deadlines import last_moment_to_stop
from trainctl.records.log import Extend
from trainctl.records.moves import budget_usd
from trainctl.records.nodes import by_number
from trainctl.records.status import Status
from trainctl.runs.run import Run
from trainctl.spec.units import format_duration
from trainctl.store.bucket import in_parallel
from trainctl.store.run import RunStore
from trainctl.system.home import owner
from trainctl.system.progress import Progress


def live_status(run: Run) -> Status:
    status = run.settled_status()
    if status.kept and status.kept.handover:
        raise UsageError(f"{run.job.id} has ended, and its nodes have gone to {run.occupant().job.id}. Name that run.")
    if status.outcome or status.history.stop:
        raise UsageError(f"{run.job.id} has ended, or is ending. To train on, run 'trainctl resume {run.job.id}'.")
    return status


def find_vm(run: Run, node: int) -> tuple[Run, str]:
    """Returns the lane that the node is in, and the name of its VM."""
    run.require_node(node)
    status = status if (status := run.status()).is_kept else live_status(run)
    part, rank = run.node(node)
    history, lanes = part.store.replay(), part.lanes
    attempt = history.attempts[-1] if status.is_kept and history.attempts else history.open_attempt
    if attempt and not status.is_waiting:
        vms = [member.vm for member in attempt.start.members]
    else:
        vms = sorted((vm for lane in lanes for vm in run.cloud.groups.vms(lane.job)), key=by_number)
    if rank >= len(vms) or not lanes:
        raise UsageError(f"Node {node} is not up. Try again when 'trainctl status' shows it.")
    return lanes[0], vms[rank]


def preempt(run: Run, node: int, notice: bool) -> str:
    """Returns the VM's name."""
    lane, vm = find_vm(run, node)
    run.cloud.groups.require_preemptible(lane.job, vm, notice)
    run.cloud.groups.preempt(lane.job, vm, notice)
    return vm


def preempt_all(run: Run, notice: bool, outage: float | None) -> tuple[list[str], list[str]]:
    """Returns the names of the VMs, and the zones that then have no capacity for `outage` seconds."""
    live_status(run)
    if outage and not run.job.failover:
        raise UsageError(f"--outage: {run.job.id} has one placement, and cannot wait for VMs. Remove --outage.")
    groups, lanes = run.cloud.groups, [lane for lane in run.lanes if not lane.store.replay().outcome]
    victims = [(lane, sorted(vms, key=by_number)) for lane in lanes if (vms := groups.vms(lane.job))]
    if not victims:
        raise UsageError(f"No node of {run.job.id} is up. Try again when 'trainctl status' shows one.")
    for lane, vms in victims:
        groups.require_preemptible(lane.job, vms[0], notice)
    zones = {_close_zone(lane, outage) for lane, _ in victims} if outage else set()
    pairs = [(lane.job, vm) for lane, vms in victims for vm in vms]
    in_parallel(lambda pair: groups.preempt(*pair, notice), pairs, workers=64)
    return [vm for _, vm in pairs], sorted(zones)


def _close_zone(lane: Run, seconds: float) -> str:
    """Closes the present zone to the present way of buying. The watchdog carries that from move to move."""
    job = lane.job
    while move := lane.store.last_move():
        present, until = job.placements[move.placement], job.since_launch(time.time()) + math.ceil(seconds)
        closed_until = tuple(
            until if (placement.zone, placement.spot) == (present.zone, present.spot) else earlier
            for placement, earlier in zip(job.placements, move.closed_until, strict=True)
        )
        if lane.store.append_move(dataclasses.replace(move, number=move.number + 1, closed_until=closed_until)):
            return present.zone
    raise RecordError(f"{lane.store.bucket.url}/{lane.store.keys.moves} is empty. Destroy the run, and resume it.")


def _require_vms_until(ends: float, seconds: float, status: Status) -> None:
    job, advice = status.job, f"When it has ended, run 'trainctl resume {status.job.id}'."
    if job.flex_start and not status.is_kept:
        raise UsageError(f"The time of flex-start VMs is fixed when they are asked for. {advice}")
    if ends + seconds > (last := last_moment_to_stop(job, status.history)):
        room = f"Add at most {format_duration(int(last - ends))}." if last >= ends + 1 else advice
        raise UsageError(f"The run's reservation or flex-start time ends before that. {room}")


def extend(run: Run, seconds: float, progress: Progress) -> None:
    """The watchdog moves first: if this is interrupted, the agents still stop at the old deadline."""
    if run.launch is not run:
        run = run.launch
        progress.note(f"A trial's deadline is its sweep's, so {run.job.id} is extended.")
    job = run.job
    with run.lock().held(lambda: progress.phase("Waiting for another trainctl that is working on this run")):
        status = status if (status := run.status()).is_kept else live_status(run)
        ends = (status.kept_until if status.is_kept else None) or status.deadline
        _require_vms_until(ends, seconds, status)
        total = ends + seconds - _began(status)
        extended = status.history.extended + (status.kept.extended if status.kept else 0) + seconds
        cost = job.max_hourly_usd and job.max_hourly_usd * total / 3600
        if cost and (budget := budget_usd(job, extended)):
            cost = min(cost, budget)
        policy.refuse(policy.of_limits(run.cloud.policy, total, cost, job.machine), "extension")
        for lane in (lane for lane in run.lanes if status.is_kept or not lane.store.replay().outcome):
            run.cloud.groups.extend(lane.job, extended + status.history.postponed)
        if status.is_kept:
            _extend_kept_nodes(run, seconds)
            return
        _postpone_followers(run, seconds)
        entry = Extend(time.time(), seconds, owner())
        # A write whose reply was lost comes back as a conflict with itself.
        run.store.decide(lambda now: None if now.ending or now.extended != status.history.extended else entry)
        live_status(run)


def _began(status: Status) -> float:
    """Policy limits the time that a run may use, and not its wait for an earlier run."""
    if not (after := status.job.after):
        return status.job.created
    return status.history.granted or status.deadline - after.limit - status.history.extended


def _extend_kept_nodes(run: Run, seconds: float) -> None:
    before, entry = run.open_log.history.extended, Extend(time.time(), seconds, owner())
    if run.open_log.decide(lambda now: None if now.is_closed or now.extended != before else entry).is_closed:
        raise UsageError(f"The nodes of {run.job.id} have just been given up. Launch a new run.")


def _postpone_followers(run: Run, seconds: float) -> None:
    for job in all_followers(run.store.bucket, run.job.id):
        store = RunStore(run.store.bucket, job.id)
        if (history := store.replay()).ending:
            continue
        for lane in job.lanes:
            run.cloud.groups.extend(lane, history.deadline_moved + seconds)
        entry = Extend(time.time(), seconds, owner(), is_wait=True)
        store.decide(lambda now: entry if now.postponed == history.postponed else None)  # noqa: B023
