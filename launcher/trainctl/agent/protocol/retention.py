"""A node's part in keeping the nodes of a run that has ended."""

import logging
import math

from trainctl.agent.protocol.loop import Clock
from trainctl.errors import CloudError
from trainctl.records.keeping import kept_until
from trainctl.records.log import Outcome
from trainctl.records.reasons import Reason
from trainctl.store.occupant import Occupant
from trainctl_infra.failover.records import Move

logger = logging.getLogger(__name__)


class NodeRetention:
    def __init__(self, occupant: Occupant, clock: Clock) -> None:
        self._job, self._run, self._kept, self._clock = occupant.job, occupant.run, occupant.kept, clock
        self._move: Move | None = None
        self._checked = self._leased_until = -math.inf

    def is_over(self, has_notice: bool) -> bool:
        """Looks once, and says whether the nodes have been given up or handed on.

        A node that is being taken away gives them all up, since the run has ended and needs no replacement.
        """
        try:
            if not self._kept.replay().is_closed:
                self._keep(has_notice)
        except CloudError as error:
            logger.warning("%s", error)
            return self._clock.time() > self._until + self._job.timings.lease  # the watchdog may be cut off too
        return self._kept.history.is_closed

    @property
    def _until(self) -> float:
        return kept_until(self._job, self._run.history, self._kept.history, self._move)

    def _keep(self, has_notice: bool) -> None:
        now = self._clock.time()
        if has_notice:
            self._kept.append(Outcome(now, Reason.LOST, "The cloud took a node away."))
        elif now >= self._until:
            self._kept.append(Outcome(now, Reason.TIME_LIMIT, "Their time was over."))
        elif self._leased_until != self._until or self._clock.monotonic() - self._checked >= self._job.timings.renewal:
            self._renew_lease()

    def _renew_lease(self) -> None:
        """The lease ends with the kept time, so the watchdog keeps to that if the agents die.

        It is read again from time to time, since a node that has not yet seen the outcome may replace it.
        """
        self._move = self._run.last_move() if self._job.failover else None
        until = self._until
        if abs((self._run.lease_expires() or 0) - until) > 1:
            self._run.put_lease(until)
        self._checked, self._leased_until = self._clock.monotonic(), until
