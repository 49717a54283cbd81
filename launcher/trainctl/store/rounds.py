"""Ends a checkpoint round: publishes its restore points, and deletes what is then no longer needed."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from trainctl.errors import RecordError, StorageError
from trainctl.records.checkpoints import Manifest, NodeManifest, SavedFile, garbage, is_inherited, shards_of
from trainctl.records.job import Job
from trainctl.records.log import FINAL, Checkpoint, History
from trainctl.records.restore_points import Point, Round, last_point, merged_logs, offered_files, settled_point
from trainctl.store.bucket import in_parallel
from trainctl.store.checkpoints import CheckpointStore, Damaged
from trainctl.store.run import RunStore


@dataclass(frozen=True)
class Published:
    pruned: tuple[str, ...] = ()
    """`checkpoints.keep` has removed these names from the script's series."""
    clean_up: Callable[[], None] = lambda: None
    """This is slow, so the caller runs it in the background."""


class RoundMerger:
    def __init__(self, run: RunStore, job: Job) -> None:
        self._run, self._job = run, job
        self._store = CheckpointStore(run)

    def publish(self, now: float, attempt: int, round_number: int, finished: Iterable[int]) -> Published | None:
        """Ends a round. Returns None if the log has moved on.

        A node that has `finished` is represented by its final manifest, and writes none if its folders are unchanged.
        """
        store, job, history, final = self._store, self._job, self._run.history, round_number == FINAL
        offers = dict.fromkeys(finished, NodeManifest()) | store.offers(attempt, FINAL, store.offered(attempt, FINAL))
        if not final:
            offers |= store.offers(attempt, round_number, set(range(job.nodes)) - offers.keys())
        elif all(offer == NodeManifest() for offer in offers.values()):  # most runs have no checkpoint
            return Published()
        began = history.attempts[-1]
        names = (began.start.checkpoint, history.resume_from(job.keep), began.logs, history.newest_logs)
        base, previous, base_logs, previous_logs = map(store.manifest_if_whole, names)
        state = Round(job.nodes, job.nodes * job.processes, job.keep if job.prunes else None, base, previous, offers)
        point, pruned = settled_point(state), tuple[str, ...]()
        if final:
            if point:
                state, pruned = replace(state, previous=point.manifest), point.pruned
            if last := last_point(state):  # the settled point comes first, for the job to fall back to
                if point and not self._run.append(self._entry(Checkpoint(now, attempt, began.rounds + 1, None), point)):
                    return None
                point = last
        entry = self._entry(Checkpoint(now, attempt, round_number, None), point)
        if (logs := merged_logs(base_logs, previous_logs, offers)) != previous_logs.files:
            entry = replace(entry, logs=store.put_manifest(Manifest(logs, round=f"{attempt}-{round_number}")))
        if final and not (entry.manifest or entry.logs):
            return Published()
        if not self._run.append(entry):
            return None
        if point:
            previous, pruned = point.manifest, tuple(sorted({*pruned, *point.pruned}))
        spared = [] if final else [*offered_files(offers.values(), set(previous.pruned)), *base_logs.files]
        history = self._run.history
        return Published(pruned, lambda: self._clean_up(history, entry, spared))

    def _entry(self, entry: Checkpoint, point: Point | None) -> Checkpoint:
        if point is None:
            return entry
        inherits = bool(self._run.history.attempts[-1].on_trial) and not point.is_full_save
        shards = shards_of(point.manifest.files)
        # The job may read the shards of an earlier run in any way, so those stay whole until it has saved its own.
        is_sharded = len({file.rank for file in shards}) > 1 and not any(map(is_inherited, shards))
        return replace(
            entry,
            manifest=self._store.put_manifest(replace(point.manifest, round=f"{entry.attempt}-{entry.round}")),
            step=point.manifest.step,
            bytes=sum(file.size for file in point.manifest.files),
            probation=self._job.timings.probation if point.is_provisional or inherits else 0,
            inherits=inherits,
            incomplete=point.incomplete,
            lacks=point.lacks,
            clash=point.clash,
            is_sharded=is_sharded,
        )

    def _clean_up(self, history: History, entry: Checkpoint, spared: list[SavedFile]) -> None:
        store, bucket, keys = self._store, self._run.bucket, self._run.keys
        kept = {point.manifest for point in history.kept(self._job.keep)} | {history.newest_logs}
        # A manifest that is gone means that a later round has cleaned up, and may need what only it listed here.
        with contextlib.suppress(StorageError, RecordError, Damaged):
            if blobs := [item.name for item in bucket.items(keys.blobs)]:
                needed = [file for name in kept for file in store.manifest(name).files] + spared
                in_parallel(bucket.delete, map(store.blob_key, garbage(blobs, entry.attempt, entry.round, needed)))
            if entry.round != FINAL:  # later rounds build on what the attempt began with
                kept |= {history.attempts[-1].start.checkpoint, history.attempts[-1].logs}
                bucket.delete_folder(keys.offers(entry.attempt, entry.round))
            if entry.manifest or entry.logs:
                published = {point.manifest for point in (*history.checkpoints, *history.incomplete)}
                dropped = published.union(history.logs) - kept
                in_parallel(bucket.delete, [item.key for item in bucket.items(keys.manifests) if item.name in dropped])
