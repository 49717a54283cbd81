"""Reads the other nodes' heartbeats and results, no more often than is needed."""

import math
from collections.abc import Callable

from trainctl.agent.protocol.decide import Peers, lost_ranks, merges, present
from trainctl.agent.protocol.liveness import Liveness
from trainctl.records.job import Job
from trainctl.records.nodes import Heartbeat, RankResult
from trainctl.store.bucket import in_parallel
from trainctl.store.checkpoints import CheckpointStore
from trainctl.store.run import RunStore

CONCLUDING_RANKS = 3
"""This many of the first ranks may conclude an attempt too, since the leaders may be the nodes that are leaving."""


class PeerWatcher:
    def __init__(self, job: Job, run: RunStore, node: str, clock: Callable[[], float]) -> None:
        self._job = job
        self._node = node
        self._clock = clock
        self._checkpoints = CheckpointStore(run)
        self.offered: frozenset[int] = frozenset()
        self._run = run
        self._liveness = Liveness(node, job.timings.lost_after)
        self._beats: dict[str, tuple[str, Heartbeat]] = {}
        self._listed = self._asked = -math.inf
        self._began = self._clock()
        self._short_since: float | None = None
        self._marks: dict[int, dict[int, RankResult]] = {}
        self._marks_read = (0, -math.inf)
        self._unsteady = (self._began, 0)
        """When an attempt last began or was ending, and its number."""
        self.peers: Peers | None = None
        """This is None unless the node is a leader."""

    @property
    def marks(self) -> dict[int, RankResult]:
        attempt = self._run.history.open_attempt
        return self._marks.get(attempt.number, {}) if attempt else {}

    @property
    def is_first(self) -> bool:
        """Says whether this is the first live node. It says no until it has had time to see the others' heartbeats."""
        has_looked = self._listed - self._began > 2 * self._job.timings.heartbeat
        return has_looked and bool(self.peers) and min(self._liveness.live) == self._node

    def was_blind(self) -> None:
        self._liveness.was_blind(self._clock())
        self._listed = -math.inf
        self.peers, self.offered = None, frozenset()

    def look(self, marked: int) -> None:
        """Reads what is due. `marked` is the last attempt for which this node has written its result."""
        history = self._run.history
        attempt = history.open_attempt
        if self._clock() - self._listed >= self._interval(forming=attempt is None):
            self._read_heartbeats(forming=attempt is None)
        self.offered = frozenset()
        if attempt is None:
            return
        ending = attempt.end or history.stop
        merging = not ending and merges(attempt, attempt.rank_of(self._node), self.peers)
        if merging and attempt.proposal:
            self.offered = self._checkpoints.offered(attempt.number, attempt.proposal.round)
        # Few nodes read the results, or the requests would grow with the square of the nodes.
        concludes = marked == attempt.number and (self.peers or (attempt.rank_of(self._node) or 0) < CONCLUDING_RANKS)
        is_urgent = self.peers and (concludes or ending or lost_ranks(attempt, self.peers))
        is_due = marked != self._marks_read[0] or self._clock() - self._marks_read[1] >= self._job.timings.heartbeat
        if is_urgent or (is_due and (concludes or merging)):
            self._marks = {attempt.number: self._run.marks(attempt.number, self.marks)}
            self._marks_read = (marked, self._clock())

    def _is_steady(self) -> bool:
        history = self._run.history
        if not history.is_running(len(history.attempts)) or self._unsteady[1] != len(history.attempts):
            self._unsteady = (self._clock(), len(history.attempts))
        return self._clock() - self._unsteady[0] > self._job.timings.steady

    def _interval(self, forming: bool) -> float:
        """In a steady attempt the first node still watches closely. The others matter only once it is lost."""
        is_steady = self._is_steady()
        if not self._liveness.leading or (self._job.nodes == 1 and not forming and self._is_member()):
            return self._job.timings.lost_after / (1 if is_steady else 3)
        if not forming:
            is_second = min(self._liveness.live) != self._node
            return self._job.timings.heartbeat * (2 if is_steady and is_second else 1)
        poll = self._job.timings.poll_after(self._clock() - self._began)
        return poll * (1 if min(self._liveness.live) == self._node else 2)

    def _is_member(self) -> bool:
        attempt = self._run.history.open_attempt
        return bool(attempt and attempt.rank_of(self._node) is not None)

    def _read_heartbeats(self, forming: bool) -> None:
        # Silence is counted up to the request's start, so that a slow reply does not add to it.
        self._listed = now = self._clock()
        versions = {item.name: item.version for item in self._run.heartbeats()}
        self._liveness.observe(versions, now)
        if not self._liveness.leading:
            self.peers, self._short_since = None, None
            return
        # During an attempt only a heartbeat's VM matters, and that never changes.
        live = self._liveness.live & versions.keys()
        stale = [n for n in live if n not in self._beats or (forming and self._beats[n][0] != versions[n])]
        for node, beat in zip(stale, in_parallel(self._run.heartbeat, stale), strict=True):
            if beat:
                self._beats[node] = (versions[node], beat)
        beats = tuple(self._beats[node][1] for node in live if node in self._beats)
        short = forming and len(present(beats)) < self._job.nodes
        # The reading before this one may be long ago, so a shortage is counted from when it was first seen.
        if not short:
            self._short_since = None
        elif self._short_since is None:
            self._short_since = now
        boot_failure = None
        if short and now - self._asked >= self._job.timings.heartbeat:
            boot_failure = self._run.boot_failure()
            self._asked = self._asked if boot_failure else now
        short_for = 0 if self._short_since is None else now - self._short_since
        self.peers = Peers(beats, self._liveness.lost, short_for, boot_failure)
