"""Decides whether a node whose preparation has failed tries again, is replaced, or ends the run.

Before the first attempt the spec is the likely cause, so the run ends at once. After it, the same steps have worked
before, and the cause is more likely a package index that is down or a faulty machine.
"""

import time
from dataclasses import replace

from trainctl.agent.node import Node
from trainctl.errors import CloudError
from trainctl.records import keys
from trainctl.records.log import Stop
from trainctl.records.nodes import Failure
from trainctl.records.reasons import Reason
from trainctl.system.retries import log_and_suppress, retry_for

PAUSES = (2, 6, 18)
"""These are the pauses before each further try, in heartbeats."""
MAX_TRIES = len(PAUSES) + 1


class PreparationFailed(Exception):
    def __init__(
        self, reason: Reason, message: str, failures: tuple[Failure, ...] = (), is_hardware: bool = False
    ) -> None:
        self.stop = Stop(time.time(), reason, message, failures)
        self.is_hardware = is_hardware


class Retries:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._own_failures = 0
        self._failures = 0
        """This includes the failures of the VMs that this one replaces, in the present recovery."""

    def has_trained(self) -> bool:
        return self._recovery() is not None

    def after_failure(self, failed: PreparationFailed) -> float | None:
        """Warns, and returns the seconds to wait before the next try. Returns None if the run must end."""
        node, timings = self._node, self._node.job.timings
        if (recovery := self._recovery()) is None:
            return None
        self._count(
            recovery, "replacements" if failed.is_hardware and not node.host.replacement_keeps_name else node.host.vm
        )
        if self._failures >= MAX_TRIES:
            return None
        pause = PAUSES[self._failures - 1] * timings.heartbeat
        last_lines = [line for failure in failed.stop.failures for line in failure.last_lines]
        cause = f"{failed.stop.message} Its last line was: {last_lines[-1]}" if last_lines else failed.stop.message
        if not failed.is_hardware:
            self._warn(f"retried-{recovery}", "A node could not get ready, and tried again", cause)
            return pause
        self._warn(f"replaced-{recovery}", "A node failed, and asked for the cloud to replace it", cause)
        node.host.replace(timings.lost_after)  # if it is still running after that, it tries again
        return pause

    def final(self, failed: PreparationFailed) -> Stop:
        message = failed.stop.message
        if self._failures:
            launch = keys.launch_of(self._node.job.id)
            message += f" It was tried {self._failures} times. To go on, run 'trainctl resume {launch}'."
        return replace(failed.stop, at=time.time(), message=message)

    def _recovery(self) -> str | None:
        """Names the attempt from which the run is recovering, or is None before the first."""
        run = self._node.run
        if not keys.part_of(run.keys.id):
            return str(len(run.history.attempts)) if run.history.attempts else None
        with log_and_suppress(CloudError):
            return retry_for(self._node.job.timings.boot_patience)(run.last_start)
        return None

    def _count(self, recovery: str, slot: str) -> None:
        """The count is in the bucket, because a replacement has an empty disk."""
        node = self._node
        self._own_failures += 1
        recorded = 0
        with log_and_suppress(CloudError):
            recorded = retry_for(node.job.timings.lost_after)(
                node.run.count_failed_preparation, recovery, slot, f"{node.id}-{self._own_failures}"
            )
        self._failures = max(recorded, self._failures + 1)

    def _warn(self, topic: str, plan: str, cause: str) -> None:
        node = self._node
        node.warnings.warn(f"{topic}-{node.host.vm}", f"{plan}. It gets {MAX_TRIES} tries. {cause}")
        node.warnings.flush(node.job.timings.lost_after)
