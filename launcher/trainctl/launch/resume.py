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
from trainctl.launch.prepare import Prepared
from trainctl.packaging.agent_zip import agent_digest
from trainctl.packaging.workdir import Selection
from trainctl.plan.build import Plan
from trainctl.records import keys
from trainctl.records.space import size_of
from trainctl.records.study import Study
from trainctl.runs.run import Run
from trainctl.spec.load import Override, load_stored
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
    plan, cloud = check(
        load_stored(job.id, job.given, job.requirements, overrides, workspace), progress, source.cloud, live_prices=True
    )
    if status.study:
        plan = _going_on(plan, status.study)
    elif plan.sweep:
        raise UsageError(f"{job.id} is no sweep, so it cannot go on as one. Launch the sweep with 'trainctl up'.")
    with tempfile.TemporaryDirectory() as folder:
        source.store.bucket.download(keys.code(job.code), code := Path(folder, "code"))
        with code.open("rb") as file:
            shutil.copyfileobj(file, archive)
        with tarfile.open(code) as tar:
            files = Selection(Path(), {member.name: member.size for member in tar})
    return Prepared(dataclasses.replace(plan, code=job.code, agent=agent_digest()), cloud, Path.cwd(), files, job.git)


def _going_on(plan: Plan, before: Study) -> Plan:
    plan, old = dataclasses.replace(plan, finished=before.finished), before.job.sweep
    assert old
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
