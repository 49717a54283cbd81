"""A trial's records as its `Agent` sees them. What concerns the VMs or the whole sweep is passed to the lane."""

import math
from typing import Protocol

from trainctl.agent.protocol.decide import out_of_retries
from trainctl.records import journal
from trainctl.records.job import Job
from trainctl.records.journal import Op
from trainctl.records.log import Cause, Entry, Outcome, Start, Stop
from trainctl.records.nodes import BootFailure
from trainctl.records.reasons import Reason
from trainctl.records.study import Study, Trial
from trainctl.store.curve import TrialMetric
from trainctl.store.run import RunStore
from trainctl.store.study import StudyStore
from trainctl_infra.failover.records import Move, Route


class Dismissed(Exception):
    """The lane has ended or lost its trial, which is left for another."""


class Owner(Protocol):
    store: RunStore
    journal: StudyStore

    def renew_lease(self) -> None: ...

    def is_own_fault(self, stop: Stop) -> bool: ...

    def close(self, outcome: Outcome) -> None: ...


class TrialLog(RunStore):
    def __init__(self, sweep: Job, trial: Trial, lane: Owner) -> None:
        super().__init__(lane.store.bucket, trial.id)
        assert sweep.sweep
        self._job, self._metric = sweep, sweep.sweep.metric
        self._number, self._lane = trial.number, lane
        self.curve = TrialMetric(RunStore(self.bucket, trial.id), sweep.sweep)

    def put_lease(self, expires: float) -> None:
        self._lane.renew_lease()

    def put_route(self, route: Route) -> None:
        self._lane.store.put_route(route)

    def last_move(self) -> Move | None:
        return self._lane.store.last_move()

    def boot_failure(self) -> BootFailure | None:
        return self._lane.store.boot_failure()

    def append(self, entry: Entry) -> bool:
        if isinstance(entry, Stop) and self._lane.is_own_fault(entry):
            self._lane.close(entry.outcome(entry.at))
            raise Dismissed
        if isinstance(entry, Start) and self.history.causes[-1:] == [Cause.FAILED] and not self._may_retry():
            entry = out_of_retries(self.history, entry.at)
        if isinstance(entry, Outcome) and entry.reason is Reason.COMPLETED and (fault := self._metric_fault()):
            entry = Outcome(entry.at, Reason.NO_METRIC, fault)
        return super().append(entry)

    def _may_retry(self) -> bool:
        """`limits.retries` is a total, so each retry is taken from the journal."""
        wanted = self.history.failures

        def reserve(study: Study) -> list[Op]:
            is_free = sum(trial.retries for trial in study.own) < self._job.retries
            mine = study.trials[self._number]
            return (
                journal.note(mine.number, retries=wanted) if is_free and mine.is_open and mine.retries < wanted else []
            )

        self._lane.journal.decide(reserve)
        return self._lane.journal.study.trials[self._number].retries >= wanted

    def _metric_fault(self) -> str | None:
        value, others = self.curve.read().value, sorted(self.curve.other_names)[:10]
        if value is None:
            advice = (
                f"It logged {', '.join(others)}: is one of those meant?"
                if others
                else "Call trainctl.log, or give a pattern for the log in metrics."
            )
            return f"The command never logged the metric '{self._metric}'. {advice}"
        return None if math.isfinite(value) else f"The last value of the metric '{self._metric}' was {value}."
