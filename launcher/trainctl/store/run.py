"""Reads and writes one run's records."""

import re
from collections.abc import Callable, Sequence

from trainctl.errors import RecordError
from trainctl.records import codec, keys
from trainctl.records.job import Cleanup, Job, Lease, rfc3339
from trainctl.records.log import Attempt, Entry, History, decode_entry, encode_entry
from trainctl.records.moves import Ended
from trainctl.records.nodes import BootFailure, Heartbeat, LastStart, NodeWarning, RankResult, Verdict
from trainctl.records.reasons import Reason
from trainctl.records.snapshot import EDITION, HistorySnapshot, snapshot_of
from trainctl.records.status import LivenessEvidence
from trainctl.store.bucket import Bucket, Item, NoSuchBucket, in_parallel, read_record
from trainctl.store.series import following
from trainctl_infra.failover.records import Move, Route

FAR_BEHIND = 8
"""A reader that has found this many entries in a row looks for a snapshot."""


def run_ids(bucket: Bucket) -> list[str]:
    try:
        return bucket.folders(keys.RUNS)
    except NoSuchBucket:  # the workspace has not been made yet
        return []


class RunStore:
    def __init__(self, bucket: Bucket, run_id: str) -> None:
        self.bucket = bucket
        self.keys = keys.RunKeys(run_id)
        self._group = self.keys
        """The lease, the route, the moves and the like belong to the groups, which may be an earlier run's."""
        self.history = History()
        """This is the history as of the last `replay` or `append`."""
        self._warnings: dict[str, NodeWarning | None] = {}
        self._move: Move | None = None

    @classmethod
    def of(cls, bucket: Bucket, job: Job) -> "RunStore":
        store = cls(bucket, job.id)
        store._use_group_of(job)
        return store

    def _use_group_of(self, job: Job) -> None:
        if job.on:
            self._group = keys.RunKeys(job.on.group)

    def job(self) -> Job | None:
        if job := read_record(self.bucket, Job, self.keys.job):
            self._use_group_of(job)
        return job

    def put_job(self, job: Job) -> None:
        self.bucket.put(self.keys.job, codec.encode(job))

    def replay(self) -> History:
        """Reads the entries that have been appended since the last call. From far behind, it skips to the snapshot."""
        return self._replay(snapshot_at=self.history.length + FAR_BEHIND)

    def _replay(self, snapshot_at: int | None) -> History:
        for data, where in () if self.history.outcome else following(self.bucket, self.keys.slot, self.history.length):
            self.history = self.history.after(decode_entry(data, where))
            if self.history.outcome:
                break
            if self.history.length == snapshot_at and self._skip_to_snapshot():
                return self._replay(snapshot_at=None)
        return self.history

    def _skip_to_snapshot(self) -> bool:
        try:
            snapshot = read_record(self.bucket, HistorySnapshot, self.keys.snapshot)
        except RecordError:
            return False
        if not snapshot or snapshot.edition != EDITION or snapshot.history.length <= self.history.length:
            return False
        self.history = snapshot.history
        return True

    def put_snapshot(self, keep: int) -> None:
        """A late writer may replace a newer snapshot, which only costs readers a few more requests."""
        self.bucket.put(self.keys.snapshot, codec.encode(snapshot_of(self.history, keep)))

    def append(self, entry: Entry) -> bool:
        """Appends right after the history last read. Returns False, and replays, if that history was out of date."""
        if self.bucket.create(self.keys.slot(self.history.length + 1), encode_entry(entry)):
            self.history = self.history.after(entry)
            return True
        self.replay()
        return False

    def decide(self, entry_for: Callable[[History], Entry | None]) -> History:
        """Appends what `entry_for` makes of the newest history, asking again after each conflict."""
        self.replay()
        while not self.history.outcome and (entry := entry_for(self.history)) and not self.append(entry):
            pass
        return self.history

    def lease_expires(self) -> float | None:
        lease = read_record(self.bucket, Lease, self._group.lease)
        return lease.moment if lease else None

    def put_lease(self, expires: float) -> None:
        self.bucket.put(self._group.lease, codec.encode(Lease(rfc3339(expires))))

    def route(self) -> Route | None:
        return read_record(self.bucket, Route, self._group.route)

    def put_route(self, route: Route) -> None:
        self.bucket.put(self._group.route, codec.encode(route))

    def last_move(self) -> Move | None:
        """Returns the newest move. While there is no new one, this takes one request."""
        if self._move is None or self.bucket.exists(self._group.move(self._move.number + 1)):
            newest = self.newest_move()
            self._move = read_record(self.bucket, Move, newest.key) if newest else None
        return self._move

    def moves_at(self, moments: Sequence[float]) -> list[Move | None]:
        """Returns the move that was the newest at each moment."""
        newest_first = self.bucket.items(self._group.moves)
        items = [next((item for item in newest_first if item.modified <= moment), None) for moment in moments]
        return in_parallel(lambda item: read_record(self.bucket, Move, item.key) if item else None, items)

    def newest_move(self) -> Item | None:
        return self.bucket.first(self._group.moves)

    def append_move(self, move: Move) -> bool:
        """Returns False if someone else has recorded a move of this number."""
        return self.bucket.create(self._group.move(move.number), codec.encode(move))

    def ended(self) -> Ended | None:
        return read_record(self.bucket, Ended, self._group.ended)

    def put_ended(self, job: Job, reason: Reason, at: float) -> None:
        if job.failover:
            self.bucket.create(self._group.ended, codec.encode(Ended(job.since_launch(at), reason.state, reason)))

    def heartbeats(self) -> list[Item]:
        return self.bucket.items(self.keys.heartbeats)

    def heartbeat(self, node: str) -> Heartbeat | None:
        return read_record(self.bucket, Heartbeat, f"{self.keys.heartbeats}/{node}")

    def last_reported_step(self, attempt: Attempt) -> int | None:
        """If no node was left to say how far an attempt got, the first one's last heartbeat does, to within a beat."""
        beat = self.heartbeat(attempt.start.members[0].node)
        return beat.step if beat and beat.ready_for == attempt.number + 1 else None

    def put_heartbeat(self, beat: Heartbeat) -> None:
        self.bucket.put(f"{self.keys.heartbeats}/{beat.node}", codec.encode(beat))

    def marks(self, attempt: int, cached: dict[int, RankResult]) -> dict[int, RankResult]:
        """Returns each rank's result. Results never change, so those in `cached` are not read again."""

        def read(item: Item) -> tuple[int, RankResult]:
            rank, verdict = item.name.split(".")
            result = cached.get(int(rank))
            if not result and verdict != Verdict.DONE:  # the key says all there is to say about a DONE result
                result = read_record(self.bucket, RankResult, item.key)
            return int(rank), result or RankResult(Verdict(verdict))

        items = self.bucket.items(self.keys.marks(attempt))
        return dict(in_parallel(read, [item for item in items if re.fullmatch(r"\d+\.\w+", item.name)]))

    def put_result(self, attempt: int, rank: int, result: RankResult) -> None:
        self.bucket.create(f"{self.keys.marks(attempt)}/{rank}.{result.verdict}", codec.encode(result))

    def boot_failure(self) -> BootFailure | None:
        items = self.bucket.items(self._group.boot_failures)
        return read_record(self.bucket, BootFailure, items[0].key) if items else None

    def put_boot_failure(self, failure: BootFailure) -> None:
        self.bucket.put(f"{self._group.boot_failures}/{failure.vm}", codec.encode(failure))

    def count_failed_preparation(self, recovery: str, vm: str, token: str) -> int:
        """Records a failure, and returns how many this VM and those that it replaces have had in this recovery."""
        folder = self.keys.failed_preparations(recovery, vm)
        self.bucket.put(f"{folder}/{token}", codec.MARKER)
        return len(self.bucket.items(folder))

    def last_start(self) -> str | None:
        start = read_record(self.bucket, LastStart, self.keys.last_start)
        return start.name if start else None

    def put_last_start(self, name: str) -> None:
        self.bucket.put(self.keys.last_start, codec.encode(LastStart(name)))

    def warnings(self) -> list[NodeWarning]:
        """Returns the warnings, oldest first. A warning never changes, so each is read once."""
        new = [item.key for item in self.bucket.items(self.keys.warnings) if item.key not in self._warnings]
        records = in_parallel(lambda key: read_record(self.bucket, NodeWarning, key), new)
        self._warnings.update(zip(new, records, strict=True))
        return sorted(filter(None, self._warnings.values()), key=lambda warning: warning.at)

    def put_warning(self, topic: str, warning: NodeWarning) -> None:
        self.bucket.create(f"{self.keys.warnings}/{topic}", codec.encode(warning))

    def liveness_evidence(self, job: Job, has_outcome: bool) -> LivenessEvidence:
        """Of a run with an outcome, only the last move is read, for its cost."""
        move = self.last_move() if job.failover else None
        if has_outcome:
            return LivenessEvidence(move=move)
        beats = tuple(item.modified for item in self.heartbeats())
        ended = self.ended() if job.failover else None
        return LivenessEvidence(self.lease_expires(), beats, self.boot_failure(), move, ended)

    def followers(self) -> list[str]:
        """Returns the ids of the runs that were launched to wait for this one."""
        return [item.name for item in self.bucket.items(self.keys.followers)]

    def add_follower(self, run_id: str) -> None:
        self.bucket.put(f"{self.keys.followers}/{run_id}", codec.MARKER)

    def cleanup(self) -> Cleanup | None:
        return read_record(self.bucket, Cleanup, self.keys.cleanup)

    def put_cleanup(self, cleanup: Cleanup) -> None:
        self.bucket.put(self.keys.cleanup, codec.encode(cleanup))

    def purge(self) -> None:
        """Deletes the results. The job and its log stay, so that a late VM still finds the outcome."""
        results = ("outputs", "logs", "metrics", "manifests", "blobs", "offers", "attempts", "nodes")
        for name in (*results, "system", "latest", "warnings", "failed-preparations", "trials", "journal"):
            self.bucket.delete_folder(f"{self.keys.root}/{name}")
