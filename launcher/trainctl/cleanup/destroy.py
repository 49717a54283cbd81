"""`destroy`: choosing the run, and saying what became of it."""

import contextlib
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from trainctl.cleanup import teardown
from trainctl.cleanup.damage import RECORD_FAILURES, Damage
from trainctl.cleanup.salvage import SalvagingFinder, UnreadableRun
from trainctl.clouds.base import Cloud
from trainctl.errors import CloudError, UsageError
from trainctl.failover.followers import all_followers
from trainctl.plan.bind import SUFFIX_ALPHABET, SUFFIX_LENGTH
from trainctl.records import keys
from trainctl.records.log import Outcome, Stop
from trainctl.records.reasons import Reason, State
from trainctl.reports.index import all_summaries
from trainctl.reports.summary import Summary, summary
from trainctl.runs import launches
from trainctl.runs.finder import NeverRecorded, NoSuchRun, RunFinder
from trainctl.runs.run import Run
from trainctl.spec.faults import either
from trainctl.store.bucket import in_parallel
from trainctl.system.home import owner


@dataclass(frozen=True)
class Destroyed:
    run: Run
    outcome: Outcome | None
    """It is None if the run could not be stopped."""
    damage: Damage
    failure: CloudError | None
    """This says what may be left."""

    def summary(self) -> Summary:
        """It has the keys of `status`. Where the records cannot be read it has the main ones, null if unknown."""
        described = self._bare_summary()
        with self.damage.tolerated():
            status = self.run.status()
            if self.outcome and not status.history.outcome:
                status = replace(status, outcome=self.outcome, nodes_up=0)
            described = summary(self.run, status)
        described["warnings"] = [*described["warnings"], *self.damage.messages]
        if self.failure:
            described["warnings"].append(str(self.failure))
        return described

    def _bare_summary(self) -> Summary:
        job, outcome = self.run.job, self.outcome
        return {
            "id": job.id,
            "name": job.name,
            "owner": job.owner or None,
            "cloud": job.cloud,
            "state": outcome.reason.state if outcome else None,
            "reason": outcome.reason if outcome else None,
            "message": outcome.message if outcome else None,
            "nodes_up": 0 if outcome else None,
            **dict.fromkeys(["exit_code", "attempts", "preemptions", "cost_usd", "git"]),
            **{name: [] for name in ("failures", "history", "checkpoints", "warnings")},
            "metrics": {},
            "outputs": self.run.outputs_url,
        }


def destroy(plain: RunFinder, text: str | None, purge: bool, confirm: Callable[[str], None]) -> Destroyed | None:
    """Returns None if there was nothing to destroy."""
    finder = SalvagingFinder.like(plain)
    try:
        run = _find(finder, text) if text is not None else _only_run_here(finder)
    except NeverRecorded as error:
        run = _withdraw(finder, error.launch)
    if run is None:
        return None
    damage = finder.damage(run)
    if isinstance(run, UnreadableRun):
        damage.report(run.cause)
    if purge:
        _require_unneeded(run, damage)
        confirm(f"Destroy {run.job.id} and delete its logs and outputs for good?")
    elif _is_live(run, finder):
        confirm(f"Stop {run.job.id}, a run of {run.job.owner}'s?" if run.job.owner else f"Stop {run.job.id}?")
    outcome = None
    try:
        outcome = teardown.stop(run, damage, Stop(time.time(), Reason.DESTROYED, f"It was destroyed by {owner()}."))
        teardown.remove(run, outcome, damage)
        _follow_the_nodes(run, damage)
        if purge:
            teardown.purge(run, lambda: finder.runs_in(run.cloud), damage)
    except CloudError as error:
        return Destroyed(run, outcome, damage, error)
    if not run.store.history.outcome:
        damage.progress.warn(f"The end of {run.job.id} could not be recorded. Destroy it again when the bucket works.")
    return Destroyed(run, outcome, damage, None)


def _require_unneeded(run: Run, damage: Damage) -> None:
    """A run that waited for this one reads its outputs where they lie, also on each replacement node."""
    with damage.tolerated():
        has_succeeded = run.status().state is State.SUCCEEDED
        for job in all_followers(run.store.bucket, run.job.id) if has_succeeded else ():
            reads_it = any(f"{data.source.url}/".startswith(f"run:{run.job.id}/") for data in job.inputs)
            if reads_it and (later := run.open_other(job.id)) and not later.status().outcome:
                raise UsageError(
                    f"{job.id} takes the outputs of {run.job.id} as an input. Purge it when that has ended."
                )


def _follow_the_nodes(run: Run, damage: Damage) -> None:
    """Whoever destroys a run wants its nodes gone. If a later run is using them, that one must be named."""
    if not run.job.keep_nodes or (last := run.occupant()) is run:
        return
    if outcome := (status := last.status()).outcome:
        if status.is_kept:
            damage.progress.note(f"Its nodes went on to {last.job.id}, which has ended. They are removed too.")
        teardown.remove(last, teardown.stop(last, damage, outcome), damage)
    else:
        raise CloudError(f"Its nodes still run {last.job.id}. To remove them, run 'trainctl destroy {last.job.id}'.")


def _find(finder: SalvagingFinder, text: str) -> Run:
    try:
        return finder.find(text)
    except NoSuchRun as error:
        if isinstance(error, NeverRecorded):
            raise
        if unrecorded := _unrecorded(finder, text):
            return unrecorded
        if finder.unlisted:
            cause = next(iter(finder.unlisted.values()))
            raise CloudError(f"No group of nodes matches '{text}', and the bucket cannot tell more. {cause}") from None
        if (part := keys.part_of(text)) and isinstance(sweep := _find(finder, part[0]), UnreadableRun):
            advice = f"A trial cannot be stopped without it. 'trainctl destroy {sweep.job.id}' stops the whole sweep."
            raise CloudError(f"{sweep.cause} {advice}") from None
        raise


def _unrecorded(finder: SalvagingFinder, text: str) -> Run | None:
    """A run of which only the cloud knows may be another workspace's, so it must be named by its whole id."""

    def in_cloud(cloud: Cloud) -> list[Run | None]:
        return [finder.open_run(cloud, text)] if finder.has_group(cloud, text) else []

    is_id = re.fullmatch(f".+-[{SUFFIX_ALPHABET}]{{{SUFFIX_LENGTH}}}", text)
    return next(finder.each_cloud(in_cloud), None) if is_id else None


def _is_live(run: Run, finder: SalvagingFinder) -> bool:
    """A run whose records cannot tell is live if it has a group."""
    with contextlib.suppress(*RECORD_FAILURES):
        return not teardown.believable_outcome(run, run.status(), finder.damage(run))
    with contextlib.suppress(CloudError):
        return run.has_group()
    return True


def _only_run_here(finder: SalvagingFinder) -> Run | None:
    here = finder.launched_here()
    runs = in_parallel(lambda launch: finder.open_run(finder.cloud_of(launch), launch.id), here)
    live_runs = [run for run in runs if run and _is_live(run, finder)]
    # These may have been launched here too. To guess could stop the wrong run, or leave the right one billing.
    doubtful: list[Run] = []
    if finder.damaged_launches:
        is_damaged = finder.damaged_launches.__contains__
        unplaced = finder.each_cloud(lambda cloud: finder.runs_in(cloud, is_damaged))
        doubtful = [run for run in unplaced if _is_live(run, finder)]
    ids = [run.job.id for run in live_runs + doubtful]
    if doubtful:
        raise UsageError(f"Cannot tell which run was launched from this folder. Name one of yours: {either(ids)}.")
    if len(ids) > 1:
        raise UsageError(f"Several runs from this folder are live. Name one: {either(ids)}.")
    if here:
        return live_runs[0] if live_runs else finder.open(here[0])
    if live := [run["id"] for run in all_summaries(finder, everyone=False) if not run["ended"]]:
        raise UsageError(f"No run was launched from this folder. Name one of yours: {either(live)}.")
    if finder.failures:
        raise CloudError("Cannot tell whether you have live runs. Name the run to destroy, or mend the above.")
    return None


def _withdraw(finder: RunFinder, launch: launches.LaunchRecord) -> Run | None:
    """Keeps an `up` that is still preparing from going on. Returns the run if it has been recorded meanwhile."""
    launches.withdraw(launch)
    cloud = finder.cloud_of(launch)
    cloud.workspace.repair(finder.progress)
    return finder.open_run(cloud, launch.id)
