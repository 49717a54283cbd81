"""The threads that drive a `Publisher` while the command runs."""

import math
import threading
import time

from trainctl.agent.checkpoints.publisher import Publisher
from trainctl.agent.commands.ending import Ending
from trainctl.agent.data.live_files import Overtaken
from trainctl.agent.node import Node
from trainctl.agent.telemetry.warnings import listed
from trainctl.errors import CloudError, StorageError
from trainctl.records.checkpoints import shown
from trainctl.records.log import Propose
from trainctl.system.retries import log_and_suppress, retry_for

SCANS_PER_POLL = 5
"""While the files are changing, they are scanned this much more often."""
REST = 15
"""After a scan, the thread sleeps for at least this many times as long as the scan took."""


class CheckpointService:
    def __init__(self, node: Node, publisher: Publisher, rank: int) -> None:
        self._node, self._rank, self._timings = node, rank, node.job.timings
        self.publisher = publisher
        self._over, self._scanned = threading.Event(), threading.Event()
        self._began = self._closed_at = time.monotonic()
        self._span, self._points = self.publisher.watch.view.span, node.run.history.points
        self._unpublished_since = math.inf

    def start(self) -> None:
        for task in (self._keep_scanning, self._keep_uploading):
            threading.Thread(target=task, daemon=True).start()

    def offer(self, proposal: Propose) -> None:
        threading.Thread(target=self._offer, args=(proposal,), daemon=True).start()

    def stop(self) -> None:
        self.publisher.has_ended = True
        self._over.set()
        self._scanned.set()

    def finish(self, ending: Ending) -> str | None:
        """Makes the final offer, and returns the error if that fails."""

        def offer() -> None:
            try:
                self.publisher.finish(ending)
            except Overtaken as error:  # by a daemon that `setup` has started, say
                raise StorageError(f"Something outside the job keeps writing to {error}.") from None

        try:
            retry_for(self._timings.upload_patience)(offer)
        except (OSError, CloudError) as error:
            return f"The checkpoint folder could not be saved. {error}"
        return None

    def _keep_scanning(self) -> None:
        rest = 0.0
        while not self._over.wait(rest):
            began = time.thread_time()
            view = self.publisher.watch.look()
            is_changing = view.span.length < self._timings.settle and view.span.since
            rest = self._timings.poll / SCANS_PER_POLL if is_changing else self._timings.poll
            rest = max(rest, REST * (time.thread_time() - began))
            self._scanned.set()
            if self.publisher.has_news:
                self._node.wake()
            self._warn_if_unsaved()

    def _keep_uploading(self) -> None:
        while self._scanned.wait() and not self._over.is_set():
            self._scanned.clear()
            self.publisher.upload_due()
            if self.publisher.has_news:
                self._node.wake()

    def _offer(self, proposal: Propose) -> None:
        """Retries through an outage, until the offer is written or the command has ended."""
        while not self._over.is_set():
            with log_and_suppress(CloudError):
                self.publisher.offer(proposal)
                break
            self._over.wait(self._timings.heartbeat)
        self._node.wake()

    def _warn_if_unsaved(self) -> None:
        node, view, now = self._node, self.publisher.watch.view, time.monotonic()
        if not view.unfinished:
            self._closed_at = now
        if now - self._closed_at > self._timings.unsaved_warning:
            text = (
                f"No restore point can be made while {listed(sorted(map(shown, view.unfinished)))} is open for "
                "writing, or marks a save as incomplete. Close it, or keep it outside the checkpoint folders."
            )
            node.warnings.warn("unfinished", text, until_saved=True)
        if self._points != node.run.history.points:
            self._points, self._unpublished_since = node.run.history.points, math.inf
        elif view.newest.isdisjoint(view.scripts) and view.span.quiet is not None:
            self._unpublished_since = math.inf
        elif view.span is not self._span:
            self._unpublished_since = min(self._unpublished_since, now)
        self._span = view.span
        if now - self._unpublished_since > self._timings.unsaved_warning and not view.unfinished:
            text = (
                f"The script has been saving on node {self._rank}, but that has made no restore point for a while. "
                "The checkpoint folders must now and then be quiet on all nodes together: see timings.settle."
            )
            node.warnings.warn("never-quiet", text, until_saved=True)
        is_late = now - self._began > self._timings.unsaved_warning
        if is_late and self._rank == 0 and not (view.newest or view.library or node.uses_library or node.followed):
            node.warn_if_no_restore_point("has trained for a while")
