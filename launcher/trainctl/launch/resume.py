"""Preparing a launch from an ended run's spec and code."""

import dataclasses
import shutil
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from trainctl.errors import UsageError
from trainctl.launch.check import check
from trainctl.launch.prepare import Prepared, pack_code, select_code
from trainctl.packaging.agent_zip import agent_digest
from trainctl.packaging.workdir import Selection
from trainctl.plan.build import Plan
from trainctl.records import keys
from trainctl.records.environment import Dependencies, Environment
from trainctl.records.job import Job
from trainctl.records.space import size_of
from trainctl.records.study import Study
from trainctl.runs import launches
from trainctl.runs.run import Run
from trainctl.spec.load import Override, load_stored
from trainctl.spec.model import Spec
from trainctl.system.progress import Progress


def prepare_again(
    source: Run, overrides: Sequence[Override], workspace: Path | None, progress: Progress, archive: IO[bytes]
) -> Prepared:
    job, status = source.job, source.settled_status()
    if not status.outcome:
        raise UsageError(f"{job.id} is still live. Give it more time with 'trainctl extend', or destroy it first.")
    if source.is_purged():
        raise UsageError(f"{job.id} was purged, so its code and checkpoints are gone. Launch its spec again.")
    if job.prunes:  # a stored spec does not tell a 3 that was set from the default
        overrides = [Override("checkpoints.keep", str(job.keep), "checkpoints.keep"), *overrides]
    limits = [Override(name, job.given["limits"][name.partition(".")[2]], name) for name in job.explicit]
    overrides = [*limits, *overrides]
    earlier, folder = job.environment or Environment(Dependencies(requirements=job.requirements)), _launched_from(job)
    loaded = load_stored(job.id, job.given, earlier.dependencies, overrides, workspace, folder)
    plan, cloud = check(loaded, progress, source.cloud, live_prices=True)
    if folder and _has_changed(job, folder):
        progress.warn(
            f"The files in {folder} have changed since {job.id} was launched, and 'resume' runs the old ones. "
            + (
                "For the new ones, use 'trainctl up'."
                if job.sweep
                else f"For the new ones, use 'trainctl up --resume-from {job.id}'."
            )
        )
    if status.study:
        plan = _going_on(plan, status.study)
    elif plan.sweep:
        raise UsageError(f"{job.id} is no sweep, so it cannot go on as one. Launch the sweep with 'trainctl up'.")
    with tempfile.TemporaryDirectory() as scratch:
        source.store.bucket.download(keys.code(job.code), code := Path(scratch, "code"))
        with code.open("rb") as file:
            shutil.copyfileobj(file, archive)
        with tarfile.open(code) as tar:
            files = Selection(Path(), {member.name: member.size for member in tar})
    assert plan.environment
    environment = dataclasses.replace(plan.environment, ignored=earlier.ignored)
    plan = dataclasses.replace(plan, code=job.code, agent=agent_digest(), environment=environment)
    if not folder or any(override.path.startswith("inputs") for override in overrides):
        folder = Path.cwd()  # a path on the command line is relative to this
    return Prepared(plan, cloud, folder, files, job.git)


def _launched_from(job: Job) -> Path | None:
    """Returns the folder of the run's spec, if the run was launched on this machine."""
    launch = launches.recall(job.id)
    return Path(launch.folders[-1]) if launch and launch.folders else None


def _has_changed(job: Job, folder: Path) -> bool:
    fields = {name: job.given[name] for name in ("run", "workdir", "inputs", "env_file") if name in job.given}
    try:
        return pack_code(select_code(Spec.model_validate(fields), folder), None) != job.code
    except UsageError:  # the folder is gone, or has grown too large to launch
        return folder.is_dir()


def _going_on(plan: Plan, before: Study) -> Plan:
    plan, old = dataclasses.replace(plan, finished=before.finished), before.sweep
    if not (new := plan.sweep) or (new.space, new.metric, new.maximize) != (old.space, old.metric, old.maximize):
        raise UsageError(
            "A sweep's trials hold only for its space, metric and goal. To change those, use 'trainctl up'."
        )
    if new.rank_by != old.rank_by:
        raise UsageError(f"Its trials are ranked by their {old.rank_by} value. To change that, use 'trainctl up'.")
    if new.trials <= plan.finished or new.trials < len(before.trials):
        made = len(before.trials)
        if new.sampler == "grid" and made >= size_of(new.space):
            raise UsageError(f"{before.job.id} has tried every point of its grid, so nothing is left to run.")
        raise UsageError(f"{before.job.id} has {made} trials. To run more, add '--set sweep.trials={2 * made}'.")
    return plan
