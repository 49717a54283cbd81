"""An agent's part in failover: it keeps the route up to date, and reads the watchdog's moves when they matter."""

import contextlib
import math
from collections.abc import Callable

from trainctl.errors import CloudError
from trainctl.failover.policy import plan_route
from trainctl.records import moves
from trainctl.records.job import Job
from trainctl.store.run import RunStore
from trainctl_infra.failover.records import Move


class PlacementWatcher:
    def __init__(self, job: Job, run: RunStore, monotonic: Callable[[], float]) -> None:
        self._job, self._run, self._monotonic = job, run, monotonic
        self._move: Move | None = None
        self._read = self._planned = -math.inf
        self._planned_for: object = None

    def open_placement(self, now: float) -> int | None:
        """Asks the bucket where an attempt may start. A run with one placement has no moves."""
        if not self._job.failover:
            return 0
        move = self._run.last_move()
        return moves.open_placement(self._job, move, now) if move else None

    def is_over_budget(self, extended: float, now: float) -> bool:
        if moves.budget_usd(self._job, extended) is None:
            return False
        if self._monotonic() - self._read >= self._job.timings.renewal:
            self._read = self._monotonic()
            with contextlib.suppress(CloudError):  # the cost goes on at the rate of the last move that was read
                self._move = self._run.last_move()
        return self._move is not None and moves.is_over_budget(self._job, self._move, extended, now)

    def renew_route(self, now: float) -> None:
        """Writes the route when the log has changed it, and as often as the lease, to keep its hold."""
        if not self._job.failover:
            return
        history = self._run.history
        state = (len(history.attempts), history.open_attempt is None, history.resume_from(self._job.keep))
        # A new restore point matters only to `finish_by`.
        planned_for = state if self._job.failover.finish_by else state[:2]
        if planned_for != self._planned_for or self._monotonic() - self._planned >= self._job.timings.renewal:
            self._run.put_route(plan_route(self._job, history, now))
            self._planned, self._planned_for = self._monotonic(), planned_for
