"""`destroy` and `gc`: choosing what to remove."""

from collections.abc import Callable
from dataclasses import dataclass

from trainctl.clouds.base import Cloud
from trainctl.errors import CloudError, UsageError
from trainctl.home import owner
from trainctl.ops import teardown
from trainctl.spec.faults import either
from trainctl.store.bucket import in_parallel
from trainctl.store.claim import Busy
from trainctl.views import launches
from trainctl.views.directory import Directory, NeverRecorded
from trainctl.views.runs import Run
from trainctl.views.sweeps import open_run


def destroy(directory: Directory, text: str | None, purge: bool, confirm: Callable[[str], None]) -> Run | None:
    """None if there was nothing to destroy."""
    try:
        run = directory.find(text) if text is not None else _only_run_here(directory)
    except NeverRecorded as error:
        run = _withdraw(directory, error.launch)
    if run is None:
        return None
    if purge:
        confirm(f"Destroy {run.job.id} and delete its logs and outputs for good?")
    elif not run.status().outcome:
        confirm(f"Stop {run.job.id}, a run of {run.job.owner}'s?")
    teardown.destroy(run, directory.progress, f"It was destroyed by {owner()}.")
    if purge:
        teardown.purge(run, lambda: directory.runs_in(run.cloud))
    return run


def _only_run_here(directory: Directory) -> Run | None:
    here = directory.launched_here()
    if not here:
        if live := [run["id"] for run in directory.summaries(everyone=False) if not run["ended"]]:
            raise UsageError(f"No run was launched from this folder. Name one of yours: {either(live)}.")
        if directory.failures:
            raise CloudError("Cannot tell whether you have live runs. Mend the above, and try again.")
        return None
    runs = in_parallel(lambda launch: open_run(directory.cloud_of(launch), launch.id), here)
    live_runs = [run for run in runs if run and not run.status().outcome]
    if len(live_runs) > 1:
        raise UsageError(
            f"Several runs from this folder are live. Name one: {either(run.job.id for run in live_runs)}."
        )
    return live_runs[0] if live_runs else directory.open(here[0])


def _withdraw(directory: Directory, launch: launches.Remembered) -> Run | None:
    """Keeps an `up` that is still preparing from going on. Returns the run if it has been recorded meanwhile."""
    launches.withdraw(launch)
    cloud = directory.cloud_of(launch)
    cloud.workspace_repair(directory.progress)
    return open_run(cloud, launch.id)


@dataclass(frozen=True)
class Leftover:
    id: str
    cloud: str
    why: str


def collect(directory: Directory, everyone: bool, dry_run: bool) -> list[Leftover]:
    """Removes what ended runs left. It never touches a run that has nodes or a live launcher."""

    def in_cloud(cloud: Cloud) -> list[Leftover]:
        found = []
        if not dry_run and cloud.workspace_repair(directory.progress):
            found.append(Leftover("workspace", cloud.name, "a launcher died while changing it or baking"))
        runs = [run for run in directory.runs_in(cloud) if everyone or run.job.owner == owner()]
        for run, is_clean in zip(runs, in_parallel(_is_clean, runs), strict=True):
            try:
                if not is_clean and (why := _collect(run, directory, dry_run)):
                    found.append(Leftover(run.job.id, cloud.name, why))
            except CloudError as error:  # the next run may be the one that bills
                directory.progress.warn(f"{run.job.id} could not be removed. {error}")
                directory.failures.append(error)
        return found

    return list(directory.each_cloud(in_cloud))


def _is_clean(run: Run) -> bool:
    return bool(run.store.cleanup()) and not teardown.claim(run).is_taken()


def _collect(run: Run, directory: Directory, dry_run: bool) -> str | None:
    status = run.settled_status()
    if ending := status.outcome or status.history.stop:
        if not dry_run:
            teardown.destroy(run, directory.progress, ending.message)
        return f"it has ended ({ending.reason})"
    if run.job.exported:  # it may be in the middle of being applied
        return None
    try:
        if not run.has_group() and teardown.remove_if_abandoned(run, directory.progress, dry_run):
            return "it has no nodes and no launcher"
    except Busy:
        pass
    return None
