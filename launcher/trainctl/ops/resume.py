"""Going on from another run: with its checkpoint or its trials, and for `resume` with its spec and code too."""

import contextlib
import dataclasses
import secrets
import shutil
import tarfile
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from trainctl.errors import RecordError, UsageError
from trainctl.ops.agent_zip import agent_digest
from trainctl.ops.check import check
from trainctl.ops.download import fetch_checkpoint
from trainctl.ops.prepare import Prepared
from trainctl.ops.workdir import Selection
from trainctl.plan.build import Plan
from trainctl.progress import Progress
from trainctl.records import keys
from trainctl.records.checkpoints import Manifest, SavedFile, blob_name
from trainctl.records.log import Checkpoint
from trainctl.records.space import size_of
from trainctl.records.study import Study, continued
from trainctl.spec.load import Override, load_stored
from trainctl.store.bucket import in_parallel
from trainctl.store.checkpoints import TRANSFERS, CheckpointStore, Damaged
from trainctl.views.runs import Run
from trainctl.views.sweeps import SweepRun, SweepStatus


def has_checkpoint(run: Run) -> bool:
    return bool(run.store.replay().kept(run.job.keep)) and not run.is_purged()


def prepare_again(
    source: Run, overrides: Sequence[Override], workspace: Path | None, progress: Progress, archive: IO[bytes]
) -> Prepared:
    job, status = source.job, source.settled_status()
    if not status.outcome:
        raise UsageError(f"{job.id} is still live. Give it more time with 'trainctl extend', or destroy it first.")
    if source.is_purged():
        raise UsageError(f"{job.id} was purged, so its code and checkpoints are gone. Launch its spec again.")
    plan, cloud = check(load_stored(job.id, job.given, job.requirements, overrides, workspace), progress, source.cloud)
    if isinstance(status, SweepStatus):
        plan = _going_on(plan, status)
    elif plan.sweep:
        raise UsageError(f"{job.id} is no sweep, so it cannot go on as one. Launch the sweep with 'trainctl up'.")
    with tempfile.TemporaryDirectory() as folder:
        source.store.bucket.download(keys.code(job.code), code := Path(folder, "code"))
        with code.open("rb") as file:
            shutil.copyfileobj(file, archive)
        with tarfile.open(code) as tar:
            files = Selection(Path(), {member.name: member.size for member in tar})
    return Prepared(dataclasses.replace(plan, code=job.code, agent=agent_digest()), cloud, Path.cwd(), files, job.git)


def _going_on(plan: Plan, before: SweepStatus) -> Plan:
    plan, old = dataclasses.replace(plan, finished=before.study.finished), before.sweep
    if not (new := plan.sweep) or (new.space, new.metric, new.maximize) != (old.space, old.metric, old.maximize):
        raise UsageError(
            "A sweep's trials hold only for its space, metric and goal. To change those, use 'trainctl up'."
        )
    if new.trials <= plan.finished or new.trials < len(before.study.trials):
        made = len(before.study.trials)
        if new.sampler == "grid" and made >= size_of(new.space):
            raise UsageError(f"{before.job.id} has tried every point of its grid, so nothing is left to run.")
        raise UsageError(f"{before.job.id} has {made} trials. To run more, add '--set sweep.trials={2 * made}'.")
    return plan


def inherit(source: Run, run: Run, progress: Progress) -> None:
    if not (isinstance(source, SweepRun) and isinstance(run, SweepRun)):
        _inherit_checkpoint(source, run, progress)
        return
    ops = source.journal.all_ops(source.status().outcome)
    run.journal.begin_with(continued(ops, Study.of(source.job, ops), run.job.id, time.time()))
    for trial in run.journal.replay().own:
        if has_checkpoint(earlier := source.trial(trial)):
            _inherit_checkpoint(earlier, run.trial(trial), progress)


def _inherit_checkpoint(source: Run, run: Run, progress: Progress) -> None:
    """The new run gets copies, so that it outlives a purge of the old."""
    theirs, ours = CheckpointStore(source.store, source.job), CheckpointStore(run.store, run.job)
    progress.phase(f"Copying the checkpoint of {source.job.id}")
    if source.store.bucket.url == run.store.bucket.url:
        manifests = _copied_within(source, run, theirs, ours)
    else:
        with tempfile.TemporaryDirectory() as folder:
            found = fetch_checkpoint(source, Path(folder), progress)

            def upload(file: SavedFile) -> SavedFile:
                if renamed := _renamed(file):
                    ours.put_blob(renamed.blob, Path(folder, file.path))
                return renamed or file

            manifests = [Manifest(tuple(in_parallel(upload, found.files, TRANSFERS)), found.step)]
    for manifest in manifests:
        size = sum(file.size for file in manifest.files)
        entry = Checkpoint(time.time(), 0, 0, ours.put_manifest(manifest), manifest.step, size)
        run.store.decide(lambda history: None if entry in history.checkpoints else entry)  # noqa: B023


def _renamed(file: SavedFile) -> SavedFile | None:
    return dataclasses.replace(file, blob=blob_name(0, 0, secrets.token_hex(8))) if file.blob else None


def _copied_within(source: Run, run: Run, theirs: CheckpointStore, ours: CheckpointStore) -> list[Manifest]:
    """The bucket does the copying, unchecked. So the one before comes too, for the nodes to fall back on."""

    def copy(file: SavedFile) -> SavedFile:
        if renamed := _renamed(file):
            if not run.store.bucket.exists(theirs.blob_key(file.blob)):
                raise Damaged(f"{file.path} is missing")
            run.store.bucket.copy(theirs.blob_key(file.blob), ours.blob_key(renamed.blob))
        return renamed or file

    copied: list[Manifest] = []
    for kept in source.store.replay().kept(source.job.keep):
        with contextlib.suppress(Damaged):
            manifest = theirs.manifest(kept.manifest)
            copied.insert(0, Manifest(tuple(in_parallel(copy, manifest.files)), manifest.step))
        if len(copied) == 2:
            break
    if not copied:
        raise RecordError(f"Every checkpoint of {source.job.id} is damaged. Launch without it.")
    return copied
