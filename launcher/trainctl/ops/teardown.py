"""Ending a run and removing what it made. Every step can be repeated, so any may be interrupted."""

import time
from collections.abc import Callable

from trainctl.progress import Progress
from trainctl.records import keys
from trainctl.records.events import SENT
from trainctl.records.job import Cleanup
from trainctl.records.log import Entry, History, Outcome, Stop
from trainctl.records.reasons import Reason
from trainctl.store.bucket import in_parallel
from trainctl.store.claim import Claim
from trainctl.views.runs import Run
from trainctl.views.sweeps import SweepRun, TrialRun
from trainctl.views.worklist import Worklist


def claim(run: Run) -> Claim:
    bucket = run.store.bucket if run.job.exported else run.cloud.state_bucket  # an export makes no state bucket
    return Claim(bucket, f"run-{run.job.id}", run.job.timings)


def destroy(run: Run, progress: Progress, why: str) -> None:
    """Lets a live job save, and then removes everything but the results."""
    inferred = run.settled_status().outcome

    def stop(history: History) -> Entry | None:
        return inferred or (None if history.stop else Stop(time.time(), Reason.DESTROYED, why))

    if not run.store.decide(stop).outcome:
        _await_agents(run, progress)
        run.store.decide(lambda history: history.stop and history.stop.outcome(time.time()))
    if isinstance(run, TrialRun):  # its nodes go on to the next trial
        return
    if run.job.notify:
        _await_last_message(run)
    if run.has_group():  # first, since the claim may have to be waited for
        progress.phase("Deleting the nodes")
        delete_groups(run)
    with claim(run).held(lambda: progress.phase("Waiting for another trainctl that is working on this run")):
        remove_claimed(run, progress)


def delete_groups(run: Run) -> None:
    in_parallel(run.cloud.delete_group, run.job.lanes, workers=32)


def _await_agents(run: Run, progress: Progress) -> None:
    """They write the outcome once the ranks have stopped and the outputs are uploaded."""
    timings = run.job.timings
    if not run.status().is_training:
        return
    progress.phase("Stopping the job, which may save first")
    give_up = time.monotonic() + timings.grace + timings.stop_patience
    beats: list[str] = []
    changed = time.monotonic()
    while not run.store.replay().outcome and run.has_group():
        if beats != (beats := run.signs_of_life()):
            changed = time.monotonic()
        if time.monotonic() > min(give_up, changed + timings.lost_after):
            progress.warn("The nodes did not finish in time. Outputs that they had not uploaded are lost.")
            return
        time.sleep(timings.poll)


def _await_last_message(run: Run) -> None:
    timings, sent = run.job.timings, run.store.keys.notified(SENT)
    beats = [item.modified for lane in run.lanes for item in lane.store.heartbeats()]
    give_up = max(beats, default=0) + timings.notify_patience
    while time.time() < give_up and not run.store.bucket.exists(sent) and run.has_group():
        time.sleep(timings.poll)


def remove_claimed(run: Run, progress: Progress) -> None:
    """For a run that has its outcome. The caller holds its claim."""
    now = time.time()

    def expire(lane: Run) -> None:
        if (lane.store.lease_expires() or 0) > now:
            lane.store.put_lease(now)

    in_parallel(expire, run.lanes)  # should this be interrupted, the watchdog takes over
    delete_groups(run)
    if run.job.secrets:
        in_parallel(run.cloud.delete_secrets, run.job.lanes)
    if isinstance(run, SweepRun) and (ending := run.store.replay().outcome):
        run.journal.last_words(ending, record=True)
    if not run.job.exported:
        run.cloud.remove(run.job, progress)
    if not run.store.cleanup():
        run.store.put_cleanup(Cleanup(now))


def remove_if_abandoned(run: Run, progress: Progress, dry_run: bool) -> bool:
    """For a run with no outcome and no group. Raises Busy if its launcher is still at work."""
    with claim(run).held(waiting=None):
        if run.has_group():
            return False
        if not dry_run:
            had_nodes = bool(run.signs_of_life())
            message = (
                "Its nodes were deleted by someone else." if had_nodes else "Its launcher died before any node ran."
            )
            run.store.decide(lambda history: Outcome(time.time(), Reason.LOST, message, billed=had_nodes))
            remove_claimed(run, progress)
        return True


def purge(run: Run, others: Callable[[], list[Run]]) -> None:
    """Deletes a removed run's results, and its code and uploaded inputs unless another run has the same."""
    for part in [run, *run.lanes] if isinstance(run, SweepRun) else [run]:
        part.store.purge()
    kept = [other.job for other in others() if other.job.id != run.job.id and not other.is_purged()]
    if all(job.code != run.job.code for job in kept):
        run.store.bucket.delete(keys.code(run.job.code))
    for folder in run.job.uploaded_inputs.difference(*(job.uploaded_inputs for job in kept)):
        run.store.bucket.delete_folder(folder)
    run.store.put_cleanup(Cleanup(time.time(), purged=True))
    Worklist(run.cloud).forget(run.job.id)
