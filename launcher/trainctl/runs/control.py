"""Changing a live run: a preemption drill, and a later deadline."""

import dataclasses
import math
import time

from trainctl.errors import RecordError, UsageError
from trainctl.plan import policy
from trainctl.records.deadlines import last_moment_to_stop
from trainctl.records.log import Extend
from trainctl.records.moves import budget_usd
from trainctl.records.nodes import by_number
from trainctl.records.status import Status
from trainctl.runs.run import Run
from trainctl.spec.units import format_duration
from trainctl.store.bucket import in_parallel
from trainctl.system.home import owner
from trainctl.system.progress import Progress


def live_status(run: Run) -> Status:
    status = run.settled_status()
    if status.outcome or status.history.stop:
        raise UsageError(f"{run.job.id} has ended, or is ending. To train on, run 'trainctl resume {run.job.id}'.")
    return status


def find_vm(run: Run, node: int) -> tuple[Run, str]:
    """Returns the lane that the node is in, and the name of its VM."""
    run.require_node(node)
    status = live_status(run)
    part, rank = run.node(node)
    attempt, lanes = part.store.replay().open_attempt, part.lanes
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


def _require_vms_until(deadline: float, status: Status) -> None:
    job, advice = status.job, f"When it has ended, run 'trainctl resume {status.job.id}'."
    if job.flex_start:
        raise UsageError(f"The time of flex-start VMs is fixed when they are asked for. {advice}")
    if deadline > (last := last_moment_to_stop(job, status.history)):
        room = f"Add at most {format_duration(int(last - status.deadline))}." if last >= status.deadline + 1 else advice
        raise UsageError(f"The run's reservation ends before that. {room}")


def extend(run: Run, seconds: float, progress: Progress) -> None:
    """The watchdog moves first: if this is interrupted, the agents still stop at the old deadline."""
    if run.launch is not run:
        run = run.launch
        progress.note(f"A trial's deadline is its sweep's, so {run.job.id} is extended.")
    job = run.job
    with run.lock().held(lambda: progress.phase("Waiting for another trainctl that is working on this run")):
        status = live_status(run)
        _require_vms_until(status.deadline + seconds, status)
        total = status.deadline + seconds - job.created
        cost = job.max_hourly_usd and job.max_hourly_usd * total / 3600
        if cost and (budget := budget_usd(job, status.history.extended + seconds)):
            cost = min(cost, budget)
        policy.refuse(policy.of_limits(run.cloud.policy, total, cost, job.machine), "extension")
        for lane in (lane for lane in run.lanes if not lane.store.replay().outcome):
            run.cloud.groups.extend(lane.job, status.history.extended + seconds)
        entry = Extend(time.time(), seconds, owner())
        # A write whose reply was lost comes back as a conflict with itself.
        run.store.decide(lambda now: None if now.ending or now.extended != status.history.extended else entry)
        live_status(run)
