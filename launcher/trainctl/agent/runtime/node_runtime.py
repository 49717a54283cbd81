"""Everything that a node does besides deciding. Every call returns at once, and the loop polls for the state."""

import contextlib
import random
import socket
import threading
import time
from collections.abc import Callable

from trainctl.agent.checkpoints.folder import CheckpointFolder
from trainctl.agent.data.outputs.sync import OutputSync
from trainctl.agent.node import Node
from trainctl.agent.runtime.execution import Execution
from trainctl.agent.runtime.preparation import Preparation
from trainctl.agent.runtime.pristine import Pristine
from trainctl.agent.runtime.retries import PreparationFailed, Retries
from trainctl.agent.runtime.state import Restore, Task
from trainctl.agent.ssh.service import SshService
from trainctl.errors import CloudError
from trainctl.records.log import Propose, Reject, Start, Stop
from trainctl.records.nodes import Phase
from trainctl.records.reasons import Reason
from trainctl.store.checkpoints import Damaged

PRUNING_PATIENCE = 5
LEAST_UPLOAD_SECONDS = 15
UNKNOWN_UPLOAD_SECONDS = 35


class NodeRuntime:
    def __init__(self, node: Node, preparation: Preparation | None = None) -> None:
        """A node that runs several jobs passes its `preparation`, since `setup` and its daemons outlast each."""
        self._node = node
        self._is_reused = preparation is not None
        self._outputs = OutputSync(node)
        self._preparation = preparation or Preparation(node)
        self._checkpoints = CheckpointFolder(self._node)
        self._execution: Execution | None = None
        self._restore_lock = threading.Lock()
        self._restore_failure: Stop | None = None
        self._background: threading.Thread | None = None
        self.restoring: Restore | None = None
        self.restored: Restore | None = None
        self.damage: Reject | None = None
        self.port = _free_port()

    @property
    def phase(self) -> Phase:
        """Returns the phase of the node's preparation."""
        return self._preparation.phase

    @property
    def key(self) -> str:
        return self._preparation.key

    @property
    def failure(self) -> Stop | None:
        return self._preparation.failure or self._restore_failure

    @property
    def task(self) -> Task | None:
        return self._execution.task if self._execution else None

    @property
    def upload_seconds(self) -> float:
        """Returns how much of a notice must be left for the uploads that follow the job's last save."""
        last = self._checkpoints.upload_seconds
        return UNKNOWN_UPLOAD_SECONDS if last is None else LEAST_UPLOAD_SECONDS + 1.5 * last

    def prepare(self) -> None:
        node = self._node
        self._preparation.start()
        SshService(node.host, node.folder, node.job.timings, lambda: node.run).start()

    def restore(self, wanted: Restore) -> None:
        self.restoring, self.restored, self.damage = wanted, None, None
        threading.Thread(target=self._restore, args=(wanted,), daemon=True).start()

    def launch(self, start: Start, rank: int) -> None:
        self._execution = Execution(self._node, self._outputs, self._checkpoints, start, rank)
        self.port = _free_port()

    def offer(self, proposal: Propose) -> None:
        if self._execution:
            self._execution.offer(proposal)

    def notice(self, grace: float) -> None:
        with contextlib.suppress(OSError):  # a full disk must not keep the ranks from being signalled
            self._node.notice_file.touch()
        self.signal(grace, patient=True)

    def signal(self, grace: float, patient: bool = False) -> None:
        if self._execution:
            self._execution.signal(grace, patient)

    def say(self, text: str, attempt: int) -> None:
        self._node.logs.say(text, attempt)

    def in_background(self, function: Callable[[], None]) -> None:
        self._background = threading.Thread(target=function, daemon=True)
        self._background.start()

    def abandon(self) -> None:
        self._preparation.abandon()
        self.signal(0)
        self._node.logs.flush(patience=self._node.job.timings.poll)
        if self._background:
            self._background.join(PRUNING_PATIENCE)

    def close(self, wait: bool) -> None:
        """Ends one of several jobs. With `wait`, returns when nothing of it will touch the folders again."""
        self.restoring = None
        self.signal(0)
        if wait:
            while (task := self.task) and not task.flushed:
                time.sleep(self._node.job.timings.poll)
            with self._restore_lock:
                pass
        for shipper in (self._node.metrics, self._node.system, self._node.logs):
            shipper.close(patience=self._node.job.timings.poll)

    def _reset(self, wanted: Restore) -> None:
        if self._is_reused and Pristine(self._node).begin_job():
            self._checkpoints.forget_setup()
        self._checkpoints.reset(wanted.manifest, self._node.run.history.newest_logs, wanted.rank)

    def _restore(self, wanted: Restore) -> None:
        retries = Retries(self._node)
        while failed := self._try_to_restore(wanted):
            if (pause := retries.after_failure(failed)) is None:
                self._restore_failure = retries.final(failed)
                break
            time.sleep(pause)
        self._node.wake()

    def _try_to_restore(self, wanted: Restore) -> PreparationFailed | None:
        node = self._node
        with self._restore_lock:
            try:
                if wanted == self.restoring:
                    self._reset(wanted)
                    self.restored = wanted if wanted == self.restoring else None
            except Damaged as error:
                assert wanted.manifest
                node.logs.say(f"warning: the newest checkpoint is damaged ({error}), so the one before it is used.")
                self.damage = Reject(time.time(), wanted.manifest, str(error)) if wanted == self.restoring else None
            except (OSError, CloudError) as error:
                message = f"The checkpoint could not be restored on {node.host.vm}: {error}"
                return PreparationFailed(Reason.INPUT_FAILED, message)
        return None


def _free_port() -> int:
    """Picks a port below the range that outgoing connections use, so that it stays free."""
    while True:
        port = random.randrange(20000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("", port))
            except OSError:
                continue
        return port
