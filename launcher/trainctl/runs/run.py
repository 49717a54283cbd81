"""One launched run. Sweeps and their trials are subclasses, so callers treat all three alike."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trainctl.clouds.base import Cloud
from trainctl.errors import UsageError
from trainctl.failover.followers import cancellation, tell_followers
from trainctl.records.job import Job
from trainctl.records.journal import Op
from trainctl.records.log import Outcome
from trainctl.records.reasons import Reason
from trainctl.records.status import Status, status
from trainctl.records.study import Study, Trial
from trainctl.store.bucket import in_parallel
from trainctl.store.lock import LeaseLock
from trainctl.store.run import RunStore
from trainctl_infra.failover.records import COMPLETE


@dataclass(eq=False)
class Run:
    cloud: Cloud
    store: RunStore
    job: Job
    launch_warnings: Sequence[str] = field(default=(), kw_only=True)
    """This process launched the run, and has shown these warnings already."""
    open_other: Callable[[str], "Run | None"] = field(default=lambda run_id: None, kw_only=True)
    """This opens another run of the same bucket."""

    @property
    def outputs_url(self) -> str:
        return f"{self.store.bucket.url}/{self.store.keys.outputs}"

    @property
    def lanes(self) -> Sequence["Run"]:
        """Each group of VMs that the run uses, as a run of its own."""
        return [self]

    @property
    def launch(self) -> "Run":
        """The run that was launched, and that owns the nodes and the deadline. For a trial it is the sweep."""
        return self

    def lock(self) -> LeaseLock:
        """A launcher holds this while it changes the run's resources."""
        bucket = self.store.bucket if self.job.exported else self.cloud.account.state_bucket  # an export makes none
        return LeaseLock(bucket, f"run-{self.job.as_group.id}", self.job.timings)

    @property
    def open_log(self) -> RunStore:
        """The nodes read this log now. It is another than the run's while they are kept."""
        return self.store

    def release_nodes(self) -> None:
        """Makes sure that the nodes go to no later run, unless they have already."""

    def occupant(self) -> "Run":
        """Returns the last run to which the nodes have gone."""
        return self

    def awaited(self) -> Iterator["Run"]:
        """Yields the run that this one still waits for, the one that that waits for, and so on."""
        run = self
        while run.job.after and run.store.replay().granted is None and not run.store.history.ending:
            if (earlier := self.open_other(run.job.after.run)) is None:
                return
            yield (run := earlier)

    def require_node(self, node: int | None) -> None:
        if node is not None and not 0 <= node < self.job.vms:
            raise UsageError(f"--node: {self.job.id} has no node {node}. Give one from 0 to {self.job.vms - 1}.")

    def parameters(self) -> dict[str, Any]:
        """Returns the values that a sweep chose for this run."""
        return {}

    def study(self) -> Study:
        raise self._no_sweep()

    def study_operations(self) -> list[Op]:
        raise self._no_sweep()

    def trial(self, trial: Trial) -> "Run":
        raise self._no_sweep()

    def _no_sweep(self) -> UsageError:
        return UsageError(f"{self.job.id} is no sweep. A spec with a 'sweep' block makes one.")

    def continue_from(self, earlier: "Run") -> list[tuple["Run", "Run"]]:
        """Takes over an earlier run's trials, if any. Returns each earlier run with the run that continues it."""
        return [(earlier, self)]

    def close_open_trials(self, ending: Outcome) -> None:
        pass

    def purge(self) -> None:
        self.store.purge()

    def has_group(self) -> bool:
        return any(in_parallel(lambda lane: self.cloud.groups.exists(lane.job), self.lanes))

    def heartbeat_versions(self) -> list[str]:
        """The result changes for as long as any node is alive."""
        return [item.version for lane in self.lanes for item in lane.store.heartbeats()]

    def is_renewing(self) -> bool:
        """Watches the heartbeats until one changes, or until every node would count as lost."""
        timings = self.job.timings
        beats = [item for lane in self.lanes for item in lane.store.heartbeats()]
        if not beats:
            return False
        age = max(0.0, time.time() - max(item.modified for item in beats))
        give_up = time.monotonic() + max(2 * timings.heartbeat, timings.lost_after - age)
        while time.monotonic() < give_up:
            time.sleep(timings.poll)
            if self.heartbeat_versions() != [item.version for item in beats]:
                return True
        return False

    def is_purged(self) -> bool:
        cleanup = self.store.cleanup()
        return bool(cleanup and cleanup.purged)

    def node(self, number: int) -> tuple["Run", int]:
        """Returns the run in which this node has a rank, and that rank."""
        return self, number

    def _reread_if_queued(self) -> None:
        if self.job.queued:
            self.job = self.store.job() or self.job

    def status(self) -> Status:
        """An earlier run that its watchdog has ended tells no run that waits for it, so a reader looks itself."""
        status = self._own_status()
        if (ended := self._ended_before(status)) and ended[1].reason is not Reason.COMPLETED:
            return replace(status, outcome=cancellation(ended[0], ended[1].reason, ended[1].at))
        return status

    def _ended_before(self, status: Status, is_settled: bool = False) -> tuple[str, Outcome] | None:
        """Returns the id and the outcome of the first run of the chain, if that has ended and this one still waits."""
        for first in list(self.awaited())[-1:] if status.awaits_earlier_run else ():
            if outcome := (first.settled_status() if is_settled else first.status()).outcome:
                return first.job.id, outcome
        return None

    def _own_status(self) -> Status:
        self._reread_if_queued()
        evidence = self.store.liveness_evidence(self.job, bool(self.store.replay().outcome))
        # Replayed again, since a run that has just ended has also expired its lease.
        return status(self.job, self.store.replay(), evidence, time.time())

    def settled_status(self) -> Status:
        """Returns a status that is safe to act on. After a laptop's sleep the lease looks expired for a moment."""
        if self.job.after and (ended := self._ended_before(self._own_status(), is_settled=True)):
            tell_followers(self.store.bucket, *ended, time.time())
        first = self.status()
        if not first.inferred or not self.has_group():
            return first
        timings, lanes = self.job.timings, first.lanes or [first]
        was_waiting = any(lane.move and lane.move.state != COMPLETE for lane in lanes)
        is_lost = first.outcome and first.outcome.reason is Reason.LOST
        time.sleep(2 * max(timings.heartbeat, timings.tick if was_waiting and is_lost else 0))
        return self.status()
