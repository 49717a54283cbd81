"""What the cloud's watchdog does for a group, done by the local supervisor."""

import contextlib
import math
import time
from collections.abc import Callable

from trainctl.errors import CloudError
from trainctl.failover.tick import decide_now
from trainctl.records import keys
from trainctl.records.job import Job
from trainctl.records.moves import open_placement
from trainctl.records.placements import Placement
from trainctl.records.reasons import Reason
from trainctl.store.occupant import Occupant
from trainctl.store.run import RunStore
from trainctl_infra.failover.records import NOWHERE, Count


class Watchdog:
    def __init__(self, job: Job, run: RunStore, count: Callable[[Placement], Count]) -> None:
        self._job, self._run, self._count = job, run, count
        self._launch = RunStore(run.bucket, keys.launch_of(job.id))
        self._occupant = Occupant(run.bucket, job) if job.keep_nodes else None
        self._extended = 0.0
        self._ticked = -math.inf
        self._doubted: float | None = None
        self.has_ended = False
        self.filled = NOWHERE
        """This placement is to have the VMs."""
        self.has_capacity = True
        """A drill takes that away."""

    def tick(self, at_once: bool = False) -> None:
        if not at_once and time.monotonic() - self._ticked < self._job.timings.tick:
            return
        self._ticked = time.monotonic()
        with contextlib.suppress(CloudError):
            self._read_limits()
        job, extended, ending = self._job, self._extended, ""
        with contextlib.suppress(CloudError):  # with unreadable records, the nodes stay as they are
            ending = self._follow_the_route(extended)
        is_overdue = time.time() > job.deadline + extended + job.timings.overdue
        if self._is_confirmed(is_overdue or ending == Reason.LOST) or ending not in ("", Reason.LOST):
            if ending:
                with contextlib.suppress(CloudError):
                    self._run.put_ended(job, Reason(ending), time.time())
            self.has_ended = True

    def _read_limits(self) -> None:
        """In a cloud, the launcher changes the watchdog when it extends a run or hands its nodes on."""
        if self._occupant is None:
            self._extended = self._launch.replay().deadline_moved
            return
        self._occupant = occupant = self._occupant.present()
        self._job = occupant.job.as_group
        self._extended = occupant.run.history.deadline_moved + occupant.kept.history.extended

    def _follow_the_route(self, extended: float) -> str:
        decision = decide_now(self._run, self._job, self._count, extended)
        if decision is None:
            self.has_ended = True
            return ""
        if decision.is_paused and not decision.ending:
            return ""
        if not decision.ending and (not decision.is_news or self._run.append_move(decision.move)):
            self.filled = decision.filled
            self.has_capacity = open_placement(self._job, decision.move, time.time()) is not None
        elif not decision.ending:  # a drill has just recorded a move, which the next tick reads
            self.has_capacity = False
        return decision.ending

    def _is_confirmed(self, is_doubtful: bool) -> bool:
        """It looks twice, on the monotonic clock, so that agents can renew the lease after a laptop's sleep."""
        if not is_doubtful:
            self._doubted = None
            return False
        if self._doubted is None:
            self._doubted = time.monotonic()
        return time.monotonic() - self._doubted >= self._job.timings.recheck
