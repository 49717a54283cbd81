"""The workspace's `policy.max_gpus`, across all of the team's live runs."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from trainctl.clouds.base import Cloud, LaunchFailed
from trainctl.errors import UsageError
from trainctl.plan.build import Plan
from trainctl.records.reasons import Reason
from trainctl.reports.index import RunIndex
from trainctl.runs.run import Run
from trainctl.runs.sweeps import open_run
from trainctl.store.bucket import in_parallel
from trainctl.store.quota_ledger import LedgerEntry, append_entry, last_entry
from trainctl.system.progress import Progress


class NoRoom(UsageError):
    pass


@dataclasses.dataclass(frozen=True)
class GpuHolder:
    run: Run
    gpus: int
    after: str | None = None
    """It waits for this run."""


def quota_for(plan: Plan) -> int | None:
    return plan.policy.max_gpus if plan.gpus else None


def _live(cloud: Cloud) -> list[GpuHolder]:
    """A run that only seems to have ended is ended for good, so that it cannot come back to GPUs given away."""

    def holder(run_id: str) -> GpuHolder | None:
        if not (run := open_run(cloud, run_id)) or not (run.job.gpus or run.job.after):
            return None
        status = run.settled_status()
        if run.store.decide(lambda history: status.outcome).outcome and not status.is_kept:
            return None
        after = run.job.after.run if run.job.after and status.awaits_earlier_run else None
        return GpuHolder(run, status.gpus_held or run.job.gpus * run.job.vms, after)

    return list(filter(None, in_parallel(holder, RunIndex(cloud).unsettled())))


def _most_at_once(holders: Sequence[GpuHolder], more: Mapping[str | None, int]) -> int:
    """The runs of a chain hold their GPUs one after another. `more` adds GPUs that wait for a run, or for none."""
    ids = {holder.run.job.id for holder in holders}
    waiting = Counter[str | None]()
    for run_id, gpus in more.items():
        waiting[run_id if run_id in ids else None] += gpus
    for holder in sorted(holders, key=lambda holder: -holder.run.job.deadline):  # a follower's is the later one
        own, later = holder.gpus, waiting[holder.run.job.id]
        waiting[holder.after if holder.after in ids else None] += (
            own + later if holder.run.job.keep_nodes else max(own, later)
        )
    return waiting[None]


def _shortage(plan: Plan, most: int, holders: Sequence[GpuHolder], after: str | None) -> str | None:
    if _most_at_once(holders, {after: plan.gpus}) <= most:
        return None
    held = _most_at_once(holders, {})
    listed = (f"\n  {one.run.job.id} ({one.run.job.owner}): {one.gpus}" for one in holders if one.gpus)
    return f"the run needs {plan.gpus} GPUs, and {held} of the team's {most} are taken:{''.join(listed)}"


def _refusal(shortage: str) -> NoRoom:
    return NoRoom(f"policy.max_gpus: {shortage}\n  Add --queue to wait for them.")


def check_room(plan: Plan, cloud: Cloud, after: str | None) -> None:
    """This reserves nothing. It spares a launch the wait for a bake, only to be refused."""
    if (most := quota_for(plan)) is None:
        return
    if shortage := _shortage(plan, most, [holder for holder in _live(cloud) if not holder.run.job.queued], after):
        raise _refusal(shortage)


def admit(plan: Plan, run: Run, queue: bool, progress: Progress, renew: Callable[[], None]) -> None:
    """Gives GPUs to a run that is recorded as queued. Waiting runs are admitted in the order in which they came."""
    job, bucket, most, announced = run.job, run.cloud.account.state_bucket, quota_for(plan), False
    assert most is not None
    while not run.store.replay().ending:
        renew()
        number, last = last_entry(bucket)
        others = [holder for holder in _live(run.cloud) if holder.run.job.id != job.id]
        waiting = [one for one in others if one.run.job.queued and one.run.job.id not in last.runs]
        ahead = [one for one in waiting if queue and (one.run.job.created, one.run.job.id) < (job.created, job.id)]
        holders = [one for one in others if one not in waiting]
        if not (shortage := _shortage(plan, most, holders + ahead, job.after.run if job.after else None)):
            unstarted = (one.run.job.id for one in holders if one.run.job.queued)
            if append_entry(bucket, number, LedgerEntry((*unstarted, job.id))):
                return
        elif not queue:
            raise _refusal(shortage)
        else:
            if not announced:
                progress.phase(f"Queued as {job.id}, which needs this command to keep running: {shortage}")
                announced = True
            time.sleep(2 * job.timings.heartbeat)
    raise LaunchFailed(Reason.DESTROYED, "It was destroyed while it was queued.")
