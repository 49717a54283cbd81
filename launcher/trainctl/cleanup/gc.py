"""`gc`: choosing the runs that are over, and removing what they left."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from trainctl.cleanup import teardown
from trainctl.cleanup.damage import RECORD_FAILURES, Damage
from trainctl.cleanup.salvage import SalvagingFinder, UnreadableRun
from trainctl.clouds.base import Cloud
from trainctl.errors import CloudError, RecordError, StorageError
from trainctl.records.keeping import keeps_nodes
from trainctl.records.log import Outcome, Stop
from trainctl.records.reasons import Reason
from trainctl.runs.finder import RunFinder
from trainctl.runs.run import Run
from trainctl.store.bucket import in_parallel
from trainctl.store.lock import Busy, LockLost
from trainctl.system.home import owner
from trainctl_infra.failover.records import COMPLETE


@dataclass(frozen=True)
class Leftover:
    id: str
    cloud: str
    why: str


def collect(plain: RunFinder, everyone: bool, dry_run: bool) -> list[Leftover]:
    """Removes what ended runs left. It never touches a run that has live nodes or a live launcher."""
    finder = SalvagingFinder.like(plain)
    return list(finder.each_cloud(lambda cloud: _collect_in(cloud, finder, everyone, dry_run)))


def _collect_in(cloud: Cloud, finder: SalvagingFinder, everyone: bool, dry_run: bool) -> list[Leftover]:
    """Every group is deleted before the first stack is removed, since that is slow and may have to wait."""
    # A run whose owner is unknown may be the caller's.
    runs = [run for run in finder.runs_in(cloud) if everyone or run.job.owner in (owner(), "")]
    if error := finder.unlisted.get(cloud.label):
        finder.progress.warn(str(error))
        finder.failures.append(error)
    ended: list[tuple[Run, Outcome | Stop]] = []
    without_ending: list[Run] = []
    for run, is_clean in zip(runs, in_parallel(_is_clean, runs), strict=True):
        with _noting_failure(finder, f"{run.job.id} was left as it is."):
            if is_clean:
                continue
            if ending := _ending(run, finder.damage(run)):
                ended.append((run, ending if dry_run else teardown.stop(run, finder.damage(run), ending)))
            else:
                without_ending.append(run)

    leftovers = []
    with _noting_failure(finder, f"The workspace in {cloud.label} could not be checked."):
        if not dry_run and cloud.workspace.repair(finder.progress):
            leftovers.append(Leftover("workspace", cloud.name, "a launcher died while changing it or baking"))
    for run, ending in ended:
        with _noting_failure(finder, f"{run.job.id} could not be removed."):
            if isinstance(ending, Outcome) and not dry_run:
                teardown.remove(run, ending, finder.damage(run))
            leftovers.append(Leftover(run.job.id, cloud.name, f"it has ended ({ending.reason})"))
    for run in without_ending:
        with _noting_failure(finder, f"{run.job.id} was left as it is."):
            if _collect_abandoned(run, finder.damage(run), dry_run):
                leftovers.append(Leftover(run.job.id, cloud.name, "it has no nodes and no launcher"))
    return leftovers


@contextlib.contextmanager
def _noting_failure(finder: RunFinder, what: str) -> Iterator[None]:
    """One failure stops nothing else, since the next run may be the one that bills."""
    try:
        yield
    except (LockLost, *RECORD_FAILURES) as error:
        finder.progress.warn(f"{what} {error}")
        finder.failures.append(CloudError(str(error)))


def _is_clean(run: Run) -> bool:
    with contextlib.suppress(*RECORD_FAILURES):  # the work on the run reports it
        return bool(run.store.cleanup()) and not run.lock().is_taken()
    return False


def _ending(run: Run, damage: Damage) -> Outcome | Stop | None:
    """Returns None for a run that may be alive."""
    with damage.tolerated():
        status = run.settled_status()
        if status.outcome and not teardown.believable_outcome(run, status, damage):
            raise RecordError(f"By its lease and its log {run.job.id} is over, but its nodes still report.")
        if status.is_kept or (not status.outcome and keeps_nodes(run.job, status.history)):
            return None
        return status.outcome or status.history.stop
    with damage.tolerated():
        run.store.replay()
    if ending := run.store.history.outcome or run.store.history.stop:
        return ending
    if run.has_group() and _has_fallen_silent(run, damage) and not _has_live_launcher(run, damage):
        return Outcome(time.time(), Reason.LOST, "Its records are damaged, and nothing showed that it was alive.")
    return None


def _has_live_launcher(run: Run, damage: Damage) -> bool:
    with damage.tolerated():
        return run.lock().is_alive()
    return False


def _has_fallen_silent(run: Run, damage: Damage) -> bool:
    """A bucket that does not answer is no silence: training goes on through an outage."""
    try:
        return not _has_lease_or_is_booting(run, damage) and not run.is_renewing()
    except StorageError as error:
        damage.report(error)
        return False


def _has_lease_or_is_booting(run: Run, damage: Damage) -> bool:
    """Says whether a lease still holds, the run waits for VMs, or the first nodes may still be booting."""
    timings, now = run.job.timings, time.time()
    for lane in run.lanes:
        try:
            if (lane.store.lease_expires() or 0) + timings.recheck > now:
                return True
        except (RecordError, ValueError, AttributeError) as error:
            damage.report(error)
        try:
            if _is_waiting(lane, now):
                return True
        except RecordError as error:
            damage.report(error)
    return now < run.job.created + timings.lease and not run.heartbeat_versions()


def _is_waiting(lane: Run, now: float) -> bool:
    """A run that waits for VMs has no agent to renew its lease, but its watchdog keeps recording moves."""
    timings, newest, move = lane.job.timings, lane.store.newest_move(), lane.store.last_move()
    if not (newest and move) or move.state == COMPLETE:
        return False
    return now < newest.modified + timings.lease + timings.placement_wait + timings.placement_rest


def _collect_abandoned(run: Run, damage: Damage, dry_run: bool) -> bool:
    if run.has_group():
        if damage.messages:
            raise CloudError(f"Its nodes may still be training. To stop them, run 'trainctl destroy {run.job.id}'.")
        return False
    # An export may be in the middle of being applied, and an unreadable job may be an export's.
    if run.job.exported or (isinstance(run, UnreadableRun) and _has_lease_or_is_booting(run, damage)):
        return False
    with contextlib.suppress(Busy):
        return teardown.remove_if_abandoned(run, damage, dry_run)
    return False
