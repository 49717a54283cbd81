"""Replays a sweep's journal into its trials, and derives the sweep's outcome from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from typing import Any

from trainctl.records import journal, keys
from trainctl.records.job import Job
from trainctl.records.journal import Code, Op, TrialState
from trainctl.records.log import History, Outcome, Stop
from trainctl.records.reasons import Reason
from trainctl.records.space import Point, Sweep

MAX_FIRST_FAILURES = 5
FROM_OUTSIDE = (Reason.DESTROYED, Reason.TIME_LIMIT, Reason.COST_LIMIT, Reason.LOST)


@dataclass(frozen=True)
class Trial:
    number: int
    point: Point
    started: float
    state: TrialState = TrialState.RUNNING
    ended: float | None = None
    value: float | None = None
    last_step: int = -1
    """This is the last step that the pruner has been given."""

    # The rest are its user attributes in Optuna.
    id: str = ""
    """A trial that an earlier sweep has finished keeps its id there."""
    lane: int = 0
    sampler: str = ""
    reason: str | None = None
    message: str | None = None
    attempts: int = 0
    preemptions: int = 0
    retries: int = 0
    interrupted: bool = False
    """Its sweep was stopped, and `resume` takes it up again."""

    @property
    def is_open(self) -> bool:
        return self.state in (TrialState.RUNNING, TrialState.WAITING)


_ATTRIBUTES = {attribute.name for attribute in fields(Trial)}


@dataclass
class Study:
    job: Job
    trials: list[Trial] = field(default_factory=list)

    @classmethod
    def of(cls, job: Job, ops: Sequence[Op]) -> "Study":
        study = cls(job)
        for op in ops:
            study.apply(op)
        return study

    def apply(self, op: Op) -> None:
        if op["op_code"] == Code.CREATE_TRIAL:
            created = Trial(len(self.trials), op["params"], _seconds(op["datetime_start"]))
            self.trials.append(replace(created, **_trial_fields(op["user_attrs"])))
        elif "trial_id" in op and (trial := self.trials[op["trial_id"]]).is_open:
            self.trials[trial.number] = replace(trial, **_changes(trial, op))

    @property
    def sweep(self) -> Sweep:
        assert self.job.sweep
        return self.job.sweep

    def in_state(self, state: TrialState) -> list[Trial]:
        return [trial for trial in self.trials if trial.state is state]

    def of_lane(self, lane: int) -> Trial | None:
        return next((trial for trial in self.in_state(TrialState.RUNNING) if trial.lane == lane), None)

    @property
    def own(self) -> list[Trial]:
        """Returns this sweep's trials, without those that an earlier sweep has finished."""
        return [trial for trial in self.trials if trial.id == keys.trial_id(self.job.id, trial.number)]

    @property
    def unmade(self) -> int:
        return max(0, self.sweep.trials - len(self.trials))

    @property
    def finished(self) -> int:
        return sum(not (trial.is_open or trial.interrupted) for trial in self.trials)

    @property
    def best(self) -> Trial | None:
        sign = -1 if self.sweep.maximize else 1
        return min(self.in_state(TrialState.COMPLETE), key=lambda trial: sign * (trial.value or 0), default=None)

    def early_abort(self, now: float) -> Stop | None:
        """Returns a stop if the first trials have all failed by themselves."""
        first = [trial for trial in self.own if trial.reason != Reason.DESTROYED][:MAX_FIRST_FAILURES]
        failed = [trial for trial in first if trial.state is TrialState.FAIL and not trial.interrupted]
        if len(failed) < MAX_FIRST_FAILURES or any(trial.state is TrialState.COMPLETE for trial in self.own):
            return None
        return _blaming(failed[0], f"The first {MAX_FIRST_FAILURES} trials all failed, so the sweep stopped.", now)

    def outcome(self, history: History, lanes: Sequence[Outcome | None], now: float) -> Outcome | None:
        """`lanes` must have been read before the journal, since a lane records its last trial and then ends."""
        ended = [lane for lane in lanes if lane]
        at = max(lane.at for lane in ended) if len(ended) == len(lanes) else now
        if not self.unmade and self.finished == len(self.trials):
            if self.best:
                complete = len(self.in_state(TrialState.COMPLETE))
                return Outcome(at, Reason.COMPLETED, f"{complete} of {len(self.trials)} trials gave a value.")
            return _blaming(self.trials[0], "No trial gave a value.", at).outcome(at)
        if len(ended) < len(lanes):
            return None
        if history.stop:
            return history.stop.outcome(at)
        faults = [lane for lane in ended if lane.reason is not Reason.COMPLETED]
        fault = min(faults, key=lambda lane: not lane.billed, default=Outcome(at, Reason.LOST, "Every lane has gone."))
        return replace(fault, at=at, billed=any(lane.billed for lane in ended))


def _seconds(moment: str) -> float:
    return datetime.fromisoformat(moment).timestamp()


def _trial_fields(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name in _ATTRIBUTES}


def _changes(trial: Trial, op: Op) -> dict[str, Any]:
    if op["op_code"] == Code.INTERMEDIATE:
        return {"last_step": max(trial.last_step, op["step"])}
    if op["op_code"] != Code.STATE:
        return _trial_fields(op.get("user_attr", {}))
    state = list(TrialState)[op["state"]]
    if state is TrialState.RUNNING:
        return {"state": state, "started": _seconds(op["datetime_start"])}
    ended = None if state is TrialState.WAITING else _seconds(op["datetime_complete"])
    return {"state": state, "ended": ended, "value": (op["values"] or [None])[0]}


def _blaming(trial: Trial, what: str, now: float) -> Stop:
    message = f"{what} Trial {trial.number}: {trial.message} See 'trainctl logs {trial.id}'."
    return Stop(now, Reason(trial.reason or Reason.LOST), message)


def verdict(number: int, history: History, outcome: Outcome, value: float | None, interrupted: bool) -> list[Op]:
    state = {Reason.COMPLETED: TrialState.COMPLETE, Reason.PRUNED: TrialState.PRUNED}.get(outcome.reason)
    notes = journal.note(
        number,
        reason=outcome.reason,
        message=outcome.message,
        attempts=len(history.attempts),
        preemptions=history.preemptions,
        interrupted=interrupted,
    )
    return [*notes, journal.set_state(number, state or TrialState.FAIL, outcome.at, value if state else None)]


def continued(ops: Sequence[Op], study: Study, sweep_id: str, now: float) -> list[Op]:
    """Returns the journal for a sweep that resumes this one. The trials that were cut short wait to be claimed."""
    again = {trial.number for trial in study.trials if trial.is_open or trial.interrupted}
    verdicts = (Code.STATE, Code.USER_ATTR)
    kept = [op for op in ops if not (op.get("trial_id") in again and op["op_code"] in verdicts)]
    for number in sorted(again):
        kept += journal.note(number, id=keys.trial_id(sweep_id, number))
        kept.append(journal.set_state(number, TrialState.WAITING, now))
    return kept
