"""This node's part in publishing restore points, during one attempt. No method here waits for a time to pass."""

import contextlib
import math
import threading
from collections.abc import Callable
from dataclasses import replace

from trainctl.agent.checkpoints.files import Versions
from trainctl.agent.checkpoints.folder import CheckpointFolder
from trainctl.agent.checkpoints.snapshots import SnapshotMaker, with_span
from trainctl.agent.checkpoints.uploads import Uploader
from trainctl.agent.checkpoints.watch import Processes, View, Watch
from trainctl.agent.commands.ending import Ending
from trainctl.agent.data.live_files import Overtaken
from trainctl.agent.node import Node
from trainctl.agent.telemetry.warnings import listed
from trainctl.errors import CloudError
from trainctl.records.checkpoints import FOREVER, NodeManifest, SavedFile, Snapshot, shown
from trainctl.records.log import FINAL, Propose
from trainctl.sdk import contract

LOG_INTERVALS = 4
"""Changes to logs alone start a round only once in this many times `timings.publish`."""
OVERTAKINGS = 3


class Publisher:
    def __init__(
        self,
        node: Node,
        folder: CheckpointFolder,
        processes: Processes,
        attempt: int,
        rank: int,
        step: Callable[[], int | None],
        clock: Callable[[], float],
    ) -> None:
        self._node, self._folder, self._processes, self._clock = node, folder, processes, clock
        self._attempt, self._rank, self._timings = attempt, rank, node.job.timings
        self.watch = Watch(node.job, folder, processes, step, clock)
        self.has_ended = False
        self._uploader = Uploader(folder, node.folder, attempt, rank, self._is_leaving)
        self._snapshots = SnapshotMaker(node, folder, self._uploader)
        self._lock = threading.Lock()
        """The lock is held during uploads, so an offer waits for the snapshot that is being uploaded."""
        self._initial = self._offered = self._settled_view = self.watch.view
        self._offered_span = self._tried_span = self._initial.span
        self._settled, self._logs = Snapshot(), tuple[SavedFile, ...]()
        self._library: dict[str, tuple[tuple[SavedFile, ...], list[str]]] = {}
        self._offered_at, self._library_offered_at = clock(), -math.inf
        self._overtakings = self._failures = 0
        self._retry_at = -math.inf

    @property
    def saved_step(self) -> int | None:
        return max((contract.step_of(name) or 0 for name in self.watch.view.library), default=None)

    @property
    def has_news(self) -> bool:
        """Says whether a round would publish something that this node has not offered yet."""
        view, now, publish = self.watch.view, self._clock(), self._timings.publish
        if self._lock.locked() or now < self._retry_at:
            return False
        if self._settled_view.span is not self._offered_span:
            return True
        if _newest(view) != _newest(self._offered) and view.library and now - self._library_offered_at >= publish:
            return True
        return view.logs != self._offered.logs and now - self._offered_at >= LOG_INTERVALS * publish

    def upload_due(self) -> None:
        """Uploads the files if they are at a pause, and a restore point is due."""
        if self._processes.signalled:
            self._upload_ahead()
            return
        view, history = self.watch.view, self._node.run.history
        if view.span.quiet is None or view.span is self._tried_span or self._clock() < self._retry_at:
            return
        is_short = view.span.quiet < self._timings.settle  # short pauses are already limited to one per interval
        recent = [point.at for point in history.checkpoints[-1:] if point.attempt == self._attempt]
        if not is_short and self._clock() - max(recent, default=-math.inf) < self._timings.publish:
            return
        with self._lock:
            if not self.has_ended:
                self._upload(view)

    def offer(self, proposal: Propose) -> None:
        """Raises if the offer cannot be written. What cannot be uploaded is left out of it, with a warning."""
        with self._lock:
            if self.has_ended:
                return
            view = self.watch.look()
            try:
                self._upload_library(view, proposal.step or -1)
                self._logs = self._upload_logs(view)
                library = _newest(view, proposal.step or -1) or self._offered.library
                self._offered = replace(view, library=library)
                if proposal.step is not None:
                    self._library_offered_at = self._clock()
            except (Overtaken, FileNotFoundError):  # the library has deleted it, as it has a newer one
                pass
            except (OSError, CloudError) as error:
                self._note_failure(error)
            self.watch.look()  # the files may have stayed as they are for that much longer
            self._put_offer(proposal.round, with_span(self._settled, self._settled_view), None, view)
            self._offered_at, span = self._clock(), self._settled_view.span
            # If the round began before this pause was long enough, the other offers may not reach to its end.
            if span is self._initial.span or proposal.at >= span.since + (span.quiet or 0):
                self._offered_span = span

    def finish(self, ending: Ending) -> None:
        """Makes the final offer. Set `has_ended` first."""
        with self._lock:
            view = self.watch.look()
            self._upload_library(view, math.inf)
            if ending is Ending.SUCCEEDED:
                settled, last = self._complete(view), None
            else:
                last = self._interrupted(view, ending)
                settled = with_span(self._settled, self._settled_view)
            self._logs = self._upload_logs(view)
            self._put_offer(FINAL, settled, last, view)
        if view.errors:
            raise view.errors[0]

    def _is_leaving(self) -> bool:
        return self.has_ended and self._node.notice_file.exists()

    def _upload(self, view: View) -> None:
        began = self._clock()
        try:
            if fault := self.watch.cut_off(view):
                text = f"The newest save is no restore point, because {fault}. Is the disk full?"
                self._node.warnings.warn("cut-off", text, until_saved=True)
            else:
                is_new = bool(self._uploader.unsent(self._snapshots.written(view.scripts)))
                self._settled, self._settled_view = self._snapshots.make(view, while_running=True), view
                self._overtakings = self._failures = 0
                if is_new:
                    self._folder.upload_seconds = self._clock() - began
            self._tried_span = view.span
        except (Overtaken, FileNotFoundError):
            self._tried_span, self._overtakings = view.span, self._overtakings + 1
            if self._overtakings >= OVERTAKINGS:
                text = (
                    "The script keeps changing its checkpoint before it has been copied or uploaded, so no restore "
                    "point is made. Save less often, save under a new name each time, or raise resources.disk."
                )
                self._node.warnings.warn("overtaken", text, until_saved=True)
        except (OSError, CloudError) as error:
            self._note_failure(error)

    def _note_failure(self, error: Exception) -> None:
        self._retry_at = self._clock() + self._timings.heartbeat * 2 ** min(self._failures, 4)
        self._failures += 1
        text = f"Node {self._rank} cannot publish its checkpoint, and will try again. {error}"
        self._node.warnings.warn("not-published", text, until_saved=True)

    def _upload_ahead(self) -> None:
        """Uploads what has been saved after a signal, while the job is still exiting."""
        view = self.watch.view
        with self._lock, contextlib.suppress(OSError, CloudError, Overtaken):
            if not self.has_ended:
                self._upload_library(view, math.inf)
                written = self._snapshots.written(view.scripts)
                self._uploader.send({path: written[path] for path in written.keys() - view.unfinished}, False)

    def _upload_library(self, view: View, up_to: float) -> None:
        """Only the newest checkpoint matters. The one before it stays on offer, as another node may lag."""
        for name, versions in _newest(view, up_to).items():
            if versions != self._initial.library.get(name):
                began, is_new = self._clock(), bool(self._uploader.unsent(versions))
                needs = [f"{name}/{path}" for path in contract.files_of(self._folder.roots.locate(name))]
                self._library[name] = self._uploader.send_unchanging(versions), needs
                if is_new:
                    self._folder.upload_seconds = self._clock() - began
        self._library = dict(sorted(self._library.items())[-2:])

    def _upload_logs(self, view: View) -> tuple[SavedFile, ...]:
        if held := sorted(map(shown, self.watch.binary_logs())):
            text = (
                f"The script keeps {listed(held)} open across its saves. Such a file comes back as it was last sent, "
                "like a log, and so may be newer than the restore point. Close it at each save if the two must match."
            )
            self._node.warnings.warn("held-open", text)
        restored = {(path, self._initial.logs.get(path)) for path in self._folder.logs}
        return self._uploader.send_logs(dict(item for item in view.logs.items() if item not in restored))

    def _complete(self, view: View) -> Snapshot:
        snapshot = self._snapshots.make(view, while_running=False, is_complete=True)
        if not (snapshot.written or snapshot.deleted):
            return Snapshot()
        return replace(snapshot, since=view.span.since, until=FOREVER, quiet=self._timings.settle)

    def _interrupted(self, view: View, ending: Ending) -> Snapshot | None:
        """Uploads the last pause, if that is still possible, and returns what was written after it."""
        pause, last = self.watch.last_pause, None
        if view.span is not pause.span:
            last = with_span(self._snapshots.make(view, while_running=False), view)
            is_doubtful = not self.watch.is_deliberate(view, ending)
            last = replace(last, quiet=self.watch.gap, is_doubtful=is_doubtful)
            last = replace(last, fault=self.watch.fault(view, ending))
        if pause.span is not self._settled_view.span:
            with contextlib.suppress(Overtaken, FileNotFoundError):
                if not self.watch.cut_off(pause):
                    self._settled, self._settled_view = self._snapshots.make(pause, while_running=False), pause
        left_over = (view.temporary.items() & pause.temporary.items()) - self._initial.temporary.items()
        if stale := sorted(shown(path) for path, _ in left_over):
            text = f"{listed(stale)}: a name that looks temporary is in no restore point. Rename it when it is whole."
            self._node.warnings.warn("temporary", text)
        return last

    def _put_offer(self, round_number: int, settled: Snapshot, last: Snapshot | None, view: View) -> None:
        offer = NodeManifest(
            written=tuple(file for files, _ in self._library.values() for file in files),
            needs={name: needs for name, (_, needs) in self._library.items()},
            settled=settled,
            last=last,
            logs=self._logs,
            deleted_logs=tuple(sorted(self._folder.logs.keys() - view.logs.keys())),
        )
        if round_number != FINAL:
            self._uploader.note_offer(round_number, offer.files)
            self._node.metrics.flush(patience=0)  # so that no point before the checkpoint is lost with the node
        if round_number != FINAL or offer != NodeManifest():
            self._folder.store.put_offer(self._attempt, round_number, self._rank, offer)


def _newest(view: View, up_to: float = math.inf) -> dict[str, Versions]:
    """Returns the library's newest checkpoint up to that step, if there is one."""
    names = sorted(name for name in view.library if (contract.step_of(name) or 0) <= up_to)
    return {name: view.library[name] for name in names[-1:]}
