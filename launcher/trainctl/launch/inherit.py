"""Giving a new run the restore points, or the trials, of an earlier one. It gets copies, so it outlives a purge."""

import contextlib
import secrets
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from trainctl.errors import RecordError, UsageError
from trainctl.records.checkpoints import Manifest, SavedFile, blob_name
from trainctl.records.job import Job
from trainctl.records.log import Checkpoint
from trainctl.runs.restore_points import describe, numbered
from trainctl.runs.run import Run
from trainctl.store.bucket import in_parallel
from trainctl.store.checkpoints import TRANSFERS, CheckpointStore, Damaged
from trainctl.system.progress import Progress


@dataclass(frozen=True)
class ResumeSource:
    run: Run
    chosen: Checkpoint | None = None
    """The point that the user has asked for, if it is not simply the newest."""

    @classmethod
    def of(cls, run: Run, number: int | None) -> "ResumeSource":
        if number is None:
            return cls(run)
        if run.job.sweep:
            raise UsageError("--from-checkpoint is for one run, and this is a sweep. Name one of its trials.")
        return cls(run, numbered(run, number))

    @property
    def points(self) -> list[Checkpoint]:
        """The point to start from, and then those to fall back to. A chosen point is used whatever its state."""
        if self.run.is_purged():
            return []
        history = self.run.store.replay()
        usable = history.usable(self.run.job.keep)
        points = [point if history.is_provisional(point) else replace(point, probation=0) for point in usable]
        if self.chosen:
            older = [point for point in points if point.at <= self.chosen.at and point.manifest != self.chosen.manifest]
            return [replace(self.chosen, probation=0, incomplete=None), *older]
        return points

    @property
    def has_files(self) -> bool:
        return bool(self.points or (self.run.store.history.newest_logs and not self.run.is_purged()))


def inherit(source: ResumeSource, run: Run, progress: Progress) -> None:
    for earlier, later in run.continue_from(source.run):
        if (part := ResumeSource(earlier, source.chosen)).has_files:
            _inherit_checkpoints(part, later, progress)


def _inherit_checkpoints(source: ResumeSource, run: Run, progress: Progress) -> None:
    progress.phase(f"Copying the checkpoint of {source.run.job.id}")
    if source.run.store.bucket.has_any(source.run.store.keys.outputs):
        progress.note(f"The outputs of {source.run.job.id} stay with it. The new run begins with none.")
    copier, points, entries = _Copier(source.run, run), source.points, list[Checkpoint]()
    for point in points:
        try:
            entries.append(replace(point, at=time.time(), attempt=0, round=0, manifest=copier.copy(point.manifest)))
        except Damaged as error:
            if source.chosen and point is points[0]:
                raise RecordError(f"That checkpoint is damaged: {error}. Choose another from 'status'.") from None
            progress.warn(f"A checkpoint is damaged ({error}), so the one before it is used.")
            continue
        if len(entries) == 1:
            progress.note(f"The checkpoint: {describe(source.run.store.history, point)}.")
        # The bucket copies unchecked, so then one more comes along for the nodes to fall back to.
        if not point.probation and (len(entries) > 1 or not copier.is_within_bucket):
            break
    if points and not entries:
        raise RecordError(f"Every checkpoint of {source.run.job.id} is damaged. Launch without it.")
    is_same_job = _reads_alike(source.run.job, run.job)
    entries = [
        replace(entry, logs=None, inherits=False, is_sharded=entry.is_sharded and is_same_job)
        for entry in reversed(entries)
    ]
    with contextlib.suppress(Damaged):
        if logs := source.run.store.history.newest_logs:
            entries.append(Checkpoint(time.time(), 0, 0, None, logs=copier.copy(logs)))
    for entry in entries:
        # A write whose reply was lost comes back as a conflict with itself.
        run.store.decide(lambda now: None if entry in now.checkpoints or entry.logs in now.logs else entry)  # noqa: B023


def _reads_alike(earlier: Job, later: Job) -> bool:
    """Any other job gets every shard on every node, since it may not read them through the library."""
    return all(getattr(earlier, name) == getattr(later, name) for name in ("code", "run", "env", "nodes", "processes"))


class _Copier:
    def __init__(self, source: Run, target: Run) -> None:
        self._theirs, self._ours = CheckpointStore(source.store), CheckpointStore(target.store)
        self.is_within_bucket = source.store.bucket.url == target.store.bucket.url
        self._copies: dict[tuple[str, ...], SavedFile] = {}

    def copy(self, name: str | None) -> str:
        """Returns the name of the new manifest. A file that several manifests share is copied once."""
        manifest = self._theirs.manifest(name)
        files = in_parallel(self._copy_file, manifest.files, 8 if self.is_within_bucket else TRANSFERS)
        return self._ours.put_manifest(Manifest(tuple(files), manifest.step, manifest.last_save, manifest.usual))

    def _copy_file(self, file: SavedFile) -> SavedFile:
        if not file.blobs:
            return file
        if (key := (file.path, *file.blobs)) not in self._copies:
            self._copies[key] = self._copied_by_bucket(file) if self.is_within_bucket else self._carried(file)
        return self._copies[key]

    def _copied_by_bucket(self, file: SavedFile) -> SavedFile:
        names = {blob: _new_blob() for blob in file.blobs}
        for blob, name in names.items():
            if not self._ours.bucket.exists(self._theirs.blob_key(blob)):
                raise Damaged(f"{file.path} is missing")
            self._ours.bucket.copy(self._theirs.blob_key(blob), self._ours.blob_key(name))
        return replace(file, blob=names[file.blob], appended={names[one]: at for one, at in file.appended.items()})

    def _carried(self, file: SavedFile) -> SavedFile:
        with tempfile.TemporaryDirectory() as folder:
            self._theirs.fetch([(file, path := Path(folder, "file"))])
            self._ours.put_blob(blob := _new_blob(), path)
        return replace(file, blob=blob, appended={})


def _new_blob() -> str:
    return blob_name(0, 0, secrets.token_hex(8))
