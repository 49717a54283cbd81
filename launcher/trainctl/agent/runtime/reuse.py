"""A node's work in one of several jobs: a trial, or a run with kept nodes. `setup` and its daemons outlast it."""

import time

from trainctl.agent.runtime.node_runtime import NodeRuntime
from trainctl.agent.runtime.pristine import Pristine
from trainctl.agent.runtime.state import Restore


class ReusedRuntime(NodeRuntime):
    def _reset(self, wanted: Restore) -> None:
        if Pristine(self._node).begin_job():
            self._checkpoints.forget_setup()
        super()._reset(wanted)

    def close(self, wait: bool) -> None:
        """With `wait`, returns when nothing of this job will touch the folders again."""
        self.restoring = None
        self.signal(0)
        if wait:
            while (task := self.task) and not task.flushed:
                time.sleep(self._node.job.timings.poll)
            with self._restore_lock:
                pass
        for shipper in (self._node.metrics, self._node.system, self._node.logs):
            shipper.close(patience=self._node.job.timings.poll)
