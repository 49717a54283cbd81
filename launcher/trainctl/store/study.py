"""A sweep's journal. Like a decision log it grows only at its next slot, so it needs no lock in the bucket."""

import threading
from collections.abc import Callable

from trainctl.errors import RecordError
from trainctl.records import codec, journal, keys
from trainctl.records.job import Job
from trainctl.records.journal import Op, Slot
from trainctl.records.log import History, Outcome
from trainctl.records.reasons import Reason
from trainctl.records.study import FROM_OUTSIDE, Study, verdict
from trainctl.store.bucket import Bucket, in_parallel
from trainctl.store.curve import TrialMetric
from trainctl.store.run import RunStore
from trainctl.store.series import following

OPS_PER_SLOT = 2000


class StudyStore:
    def __init__(self, bucket: Bucket, job: Job, on_ops: Callable[[list[Op]], None] = lambda ops: None) -> None:
        """`on_ops` gets every operation once, in order. Threads may share this."""
        assert job.sweep
        self._bucket, self._job, self._sweep = bucket, job, job.sweep
        self._keys = keys.RunKeys(job.id)
        self._on_ops = on_ops
        self._lock = threading.RLock()
        self._length = 0
        self.study = Study(job)

    def replay(self) -> Study:
        with self._lock:
            for data, where in following(self._bucket, self._keys.journal, self._length):
                try:
                    self._take(codec.decode(Slot, data, where).logs)
                except (LookupError, TypeError, ValueError) as error:
                    raise RecordError(f"{where} is damaged, or needs a newer trainctl: {error!r}") from None
        return self.study

    def _take(self, ops: list[Op]) -> None:
        for op in ops:
            self.study.apply(op)
        self._length += 1
        self._on_ops(ops)

    def decide(self, ops_for: Callable[[Study], list[Op]]) -> bool:
        """Appends what `ops_for` makes of the newest study, retrying after a conflict. Says whether there was any."""
        with self._lock:
            while ops := ops_for(self.replay()):
                if not self._length:
                    ops = [journal.create_study(self._job.name, self._sweep), *ops]
                if self._bucket.create(self._keys.journal(self._length + 1), codec.encode(Slot(ops))):
                    self._take(ops)
                    return True
            return False

    def all_ops(self, ending: Outcome | None) -> list[Op]:
        """Reads every operation again. Given the sweep's `ending`, it adds those that close the open trials."""
        ops: list[Op] = []
        again = StudyStore(self._bucket, self._job, ops.extend)
        again.replay()
        last = again.close_open_trials(ending, record=False) if ending else []
        return ops + last or [journal.create_study(self._job.name, self._sweep)]

    def begin_with(self, ops: list[Op]) -> None:
        """Starts the journal as a copy of another sweep's. Call it before any lane exists."""
        slots = [Slot(ops[first : first + OPS_PER_SLOT]) for first in range(0, len(ops), OPS_PER_SLOT)]
        in_parallel(lambda n: self._bucket.put(self._keys.journal(n + 1), codec.encode(slots[n])), range(len(slots)))

    def verdict(self, number: int, history: History, curve: TrialMetric, stopping: bool) -> list[Op]:
        """Returns the operations that record a trial's outcome. `stopping` says whether the sweep is stopping."""
        assert history.outcome
        reason, trial = history.outcome.reason, self.study.trials[number]
        if not trial.is_open:
            return []
        steps = curve.after(trial.last_step) if self._sweep.pruner else {}
        value = curve.value
        if reason is not Reason.COMPLETED and not (curve.by_best and curve.steps):
            value = next(reversed(curve.after(-1).values()), None)
        interrupted = stopping and reason in FROM_OUTSIDE
        return journal.report(number, steps) + verdict(number, history, history.outcome, value, interrupted)

    def close_open_trials(self, ending: Outcome, record: bool) -> list[Op]:
        """Ends the trials that an ended sweep has left open: in the bucket if `record`, or else only as read here."""

        def close(number: int) -> list[Op]:
            run = RunStore(self._bucket, keys.trial_id(self._job.id, number))
            outcome = cut_short(ending)
            history = run.decide(lambda history: outcome) if record else run.replay()
            history = history if history.outcome else history.after(outcome)
            return self.verdict(number, history, TrialMetric(run, self._sweep).read(), stopping=True)

        def close_all(study: Study) -> list[Op]:
            return [op for ops in in_parallel(close, [t.number for t in study.trials if t.is_open]) for op in ops]

        if record:
            self.decide(close_all)
            return []
        return close_all(self.replay())


def cut_short(ending: Outcome) -> Outcome:
    """Returns the outcome of a trial that was still open when its sweep ended."""
    reason = ending.reason if ending.reason in FROM_OUTSIDE else Reason.DESTROYED
    return Outcome(ending.at, reason, f"Its sweep ended ({ending.reason}).")
