"""Ending a run and removing what it made. Every step can be repeated, so any may be interrupted.

No record that cannot be read or written keeps a group from being deleted. The user is told of it, and the work goes on.
"""

import contextlib
import math
import time
from collections.abc import Callable

from trainctl.cleanup.damage import Damage
from trainctl.cleanup.salvage import UnreadableRun
from trainctl.clouds.retrying import try_all
from trainctl.errors import CloudError, StorageError
from trainctl.failover.followers import tell_followers
from trainctl.records import keys
from trainctl.records.events import SENT
from trainctl.records.job import Cleanup
from trainctl.records.log import Entry, History, Outcome, Stop
from trainctl.records.reasons import Reason
from trainctl.records.status import Status
from trainctl.reports.index import RunIndex
from trainctl.runs.run import Run
from trainctl.store.bucket import NoSuchBucket, in_parallel
from trainctl.store.lock import require_locks
from trainctl.system.progress import Progress
from trainctl.system.retries import retry_for


def destroy(run: Run, progress: Progress, why: str) -> None:
    """Lets a live job save, and then removes everything but the results. Raises only if something may be left."""
    damage = Damage(progress)
    remove(run, stop(run, damage, Stop(time.time(), Reason.DESTROYED, why)), damage)


def stop(run: Run, damage: Damage, ending: Outcome | Stop) -> Outcome:
    """Ends the run and its billing. Returns its outcome, which the bucket may not have taken.

    `ending` is recorded unless the run has ended otherwise. After a Stop, the job gets time to save.
    """
    if run.launch is not run:  # a trial's nodes go on to the next trial, so only its log can stop it
        return _end(run, damage, run.settled_status().outcome or ending)
    with damage.tolerated():
        run.release_nodes()
    if isinstance(ending, Stop):
        with damage.tolerated():
            ending = believable_outcome(run, run.settled_status(), damage) or ending
    outcome = ending.outcome(time.time()) if isinstance(ending, Stop) else ending
    with damage.tolerated():
        if (status := run.status()).is_waiting and not status.nodes_up:  # no node has anything to save or to send
            _record_ending(run, outcome, damage)
    with damage.tolerated():
        outcome = _end(run, damage, ending)
        if run.job.notify:
            _await_last_message(run)
    _record_ending(run, outcome, damage)
    _tell_followers(run, damage)
    delete_nodes(run, damage.progress)  # first, since the lock may have to be waited for
    return outcome


def _tell_followers(run: Run, damage: Damage) -> None:
    if outcome := run.store.history.outcome:
        with damage.tolerated():
            tell_followers(run.store.bucket, run.job.id, outcome, time.time())


def _record_ending(run: Run, outcome: Outcome, damage: Damage) -> None:
    """Without this, a watchdog would take a run with no VMs for one that waits, and find it some."""

    def record(lane: Run) -> None:
        with damage.tolerated():
            lane.store.put_ended(lane.job, outcome.reason, outcome.at)

    in_parallel(record, run.lanes, workers=32)


def believable_outcome(run: Run, status: Status, damage: Damage) -> Outcome | None:
    """A run whose nodes still report may seem to be over, if its lease or an extension of its deadline is lost."""
    is_doubtful = status.outcome and status.inferred and (status.outcome.reason is Reason.LOST or damage.messages)
    return None if is_doubtful and run.has_group() and run.is_renewing() else status.outcome


def _end(run: Run, damage: Damage, ending: Outcome | Stop) -> Outcome:
    def entry(history: History) -> Entry | None:
        return None if history.stop and isinstance(ending, Stop) else ending

    # One failed request should not cost the job its chance to save.
    history = retry_for(2 * run.job.timings.heartbeat)(run.store.decide, entry)
    if not history.outcome:
        _await_agents(run, damage)
        history = run.store.decide(lambda history: history.stop and history.stop.outcome(time.time()))
    assert history.outcome
    return history.outcome


def delete_nodes(run: Run, progress: Progress) -> None:
    try:
        has_group = run.has_group()
    except CloudError:  # the other lanes and zones may still answer
        has_group = True
    if has_group:
        progress.phase("Deleting the nodes")
        delete_groups(run)


def delete_groups(run: Run) -> None:
    try_all(run.cloud.groups.delete, [lane.job for lane in run.lanes])


def _may_be_training(run: Run, damage: Damage) -> bool:
    with damage.tolerated():
        status = run.status()
        if status.is_training or not damage.messages:
            return status.is_training
    return bool(run.heartbeat_versions())  # the record of the attempt may be the damaged one


def _await_agents(run: Run, damage: Damage) -> None:
    """The agents write the outcome once the ranks have stopped and the outputs are uploaded."""
    timings = run.job.timings
    if not _may_be_training(run, damage):
        return
    damage.progress.phase("Stopping the job, which may save first")
    give_up = time.monotonic() + timings.grace + timings.stop_patience
    beats: list[str] = []
    changed, has_group = time.monotonic(), _seldom_asking(run)
    while time.monotonic() < min(give_up, changed + timings.lost_after):
        with damage.tolerated():
            if run.store.replay().outcome or not has_group():
                return
            if beats != (beats := run.heartbeat_versions()):
                changed = time.monotonic()
        time.sleep(timings.poll)
    damage.progress.warn("The nodes did not finish in time. Outputs that they had not uploaded are lost.")


def _await_last_message(run: Run) -> None:
    timings, sent = run.job.timings, run.store.keys.notified(SENT)
    beats = [item.modified for lane in run.lanes for item in lane.store.heartbeats()]
    give_up = max(beats, default=0) + timings.notify_patience
    has_group = _seldom_asking(run)
    while time.time() < give_up and not run.store.bucket.exists(sent) and has_group():
        time.sleep(timings.poll)


def _seldom_asking(run: Run) -> Callable[[], bool]:
    """Returns `run.has_group` for a loop that would otherwise exceed the cloud's rate limit."""
    ask_at = 0.0

    def has_group() -> bool:
        nonlocal ask_at
        if time.monotonic() < ask_at:
            return True
        ask_at = time.monotonic() + run.job.timings.compute_poll
        return run.has_group()

    return has_group


def remove(run: Run, outcome: Outcome, damage: Damage) -> None:
    """Removes what a stopped run has left, as far as the state bucket allows."""
    if run.launch is not run:
        return
    with contextlib.ExitStack() as locked:
        try:
            locked.enter_context(
                run.lock().held(
                    lambda: damage.progress.phase("Waiting for another trainctl that is working on this run")
                )
            )
        except StorageError as error:
            _remove_by_name(run, outcome, damage)
            if run.cloud.groups.has_stack(run.job) and not isinstance(error, NoSuchBucket):
                raise CloudError(
                    f"The nodes of {run.job.id} are deleted, so it bills no more, but its Pulumi stack may be left. "
                    f"{error} When the bucket works again, run 'trainctl destroy {run.job.id}'."
                ) from None
            damage.report(error)  # there is no stack
            _mark_clean(run, damage)
        else:
            remove_locked(run, outcome, damage)


def remove_locked(run: Run, outcome: Outcome, damage: Damage) -> None:
    """Records the outcome unless the run has one, and removes everything. The caller holds the run's lock."""
    _remove_by_name(run, outcome, damage)
    if run.lanes:  # otherwise the stack has gone to a later run, with the nodes
        run.cloud.groups.remove_stack(run.job.as_group, damage.progress)
    _mark_clean(run, damage)


def _remove_by_name(run: Run, outcome: Outcome, damage: Damage) -> None:
    def record_outcome() -> None:
        with damage.tolerated():
            run.store.decide(lambda history: outcome)

    def expire(lane: Run) -> None:
        with damage.tolerated():
            expires = math.inf
            with damage.tolerated():
                expires = lane.store.lease_expires() or 0
            if expires > (now := time.time()):
                lane.store.put_lease(now)

    require_locks()
    with damage.tolerated():
        run.release_nodes()
    record_outcome()
    _record_ending(run, run.store.history.outcome or outcome, damage)
    in_parallel(expire, run.lanes, workers=32)  # should this be interrupted, the watchdog takes over
    try:
        delete_groups(run)
    finally:
        if run.job.as_group.secrets:
            try_all(run.cloud.secrets.delete, [lane.job for lane in run.lanes])
    if not run.store.history.outcome:  # deleting a local group may have made room on the disk
        record_outcome()
    _tell_followers(run, damage)
    if ending := run.store.history.outcome:
        with damage.tolerated():
            run.close_open_trials(ending)


def _mark_clean(run: Run, damage: Damage) -> None:
    """A run whose outcome is not on record is left unmarked, so that `gc` comes back to it."""
    require_locks()
    with damage.tolerated():
        if run.store.history.outcome and not run.store.cleanup():
            run.store.put_cleanup(Cleanup(time.time()))


def remove_if_abandoned(run: Run, damage: Damage, dry_run: bool) -> bool:
    """Removes a run with no outcome and no group. Raises Busy if its launcher is still at work."""
    if dry_run:  # taking the lock would be a change
        return not run.lock().is_alive() and not run.has_group()
    with run.lock().held(waiting=None):
        if run.has_group():
            return False
        had_nodes = bool(run.heartbeat_versions())
        message = "Its nodes were deleted by someone else." if had_nodes else "Its launcher died before any node ran."
        remove_locked(run, Outcome(time.time(), Reason.LOST, message, billed=had_nodes), damage)
        return True


def purge(run: Run, others: Callable[[], list[Run]], damage: Damage) -> None:
    """Deletes a removed run's results, and its code and uploaded inputs unless another run may have the same."""

    def is_purged(other: Run) -> bool:
        with damage.tolerated():
            return other.is_purged()
        return False

    run.purge()
    kept = [other for other in others() if other.job.id != run.job.id and not is_purged(other)]
    if not any(isinstance(one, UnreadableRun) for one in (run, *kept)):
        if all(other.job.code != run.job.code for other in kept):
            run.store.bucket.delete(keys.code(run.job.code))
        for folder in run.job.uploaded_inputs.difference(*(other.job.uploaded_inputs for other in kept)):
            run.store.bucket.delete_folder(folder)
    run.store.put_cleanup(Cleanup(time.time(), purged=True))
    RunIndex(run.cloud).forget(run.job.id)
