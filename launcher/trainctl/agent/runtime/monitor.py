"""Records the machine's use while the command runs, and tells the log when no GPU of the whole attempt is used."""

import contextlib
import itertools
import json
import math
import threading
import time

import psutil

from trainctl.agent.node import Node
from trainctl.agent.telemetry import usage
from trainctl.errors import CloudError
from trainctl.records.log import Entry, History, Idle, Start, Stop
from trainctl.records.nodes import Phase
from trainctl.records.reasons import Reason
from trainctl.store.run import RunStore


class Monitor:
    def __init__(self, node: Node, start: Start, rank: int) -> None:
        self._node, self._start, self._rank = node, start, rank
        self._run = RunStore(node.run.bucket, node.job.id)  # the loop's own is not for other threads
        self._limit = node.job.idle_gpu or math.inf
        self._warning = min(node.job.timings.idle_warning, self._limit / 2)
        self._idle_from: float | None = None
        self.idle_for = 0.0

    def watch(self, until: threading.Event) -> None:
        node, job = self._node, self._node.job
        psutil.cpu_percent()
        turns = itertools.count()
        while not until.wait(job.timings.sample):
            gpus, now = usage.read_gpus() if job.gpus else [], time.monotonic()
            point = usage.as_point(gpus, node.folder) | {"step": round(time.time() - job.created)}
            node.system.write([json.dumps(point)], self._start.attempt)
            if node.metrics.is_due(next(turns)):
                node.metrics.publish_latest()
            self._idle_from = (self._idle_from or now) if usage.are_idle(gpus, job.gpus) else None
            self.idle_for = now - (self._idle_from or now)
            with contextlib.suppress(CloudError):
                if self.idle_for >= self._warning and (idle_for := self._of_all_nodes()) >= self._warning:
                    self._tell(idle_for)
                elif self._idle_from is None and node.run.history.idle_since:
                    self._tell(None)

    def _of_all_nodes(self) -> float:
        """Returns how long all nodes have been idle. Only the lowest running rank reads them all. The others get 0."""
        least = self.idle_for
        for rank, member in enumerate(self._start.members):
            if rank != self._rank and (beat := self._run.heartbeat(member.node)) and beat.phase is Phase.RUNNING:
                least = 0 if rank < self._rank else min(least, beat.idle_for)
            if least < self._warning:
                break
        return least

    def _tell(self, idle_for: float | None) -> None:
        def entry(history: History) -> Entry | None:
            attempt, now = self._start.attempt, time.time()
            if not history.is_running(attempt):
                return None
            if idle_for and any(idle.since is None and idle.at > now - idle_for for idle in history.idles):
                return None  # a node has worked since the heartbeat that was read
            if (idle_for is None) != (history.idle_since is None):
                return Idle(now, attempt, None if idle_for is None else now - idle_for)
            if idle_for is not None and idle_for >= self._limit:
                message = (
                    "No GPU was used for as long as limits.idle_gpu. See in 'trainctl logs' what the job waited for."
                )
                return Stop(now, Reason.IDLE_GPU, message)
            return None

        self._run.decide(entry)
