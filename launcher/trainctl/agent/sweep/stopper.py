"""Stops a trial from outside: when its sweep stops, when its time is up, or when the pruner says so."""

import time

from trainctl.agent.sweep.sampler import SamplerFailed, SamplerProcess
from trainctl.errors import CloudError
from trainctl.records import journal
from trainctl.records.journal import Op
from trainctl.records.log import Entry, Extend, History, Stop
from trainctl.records.reasons import Reason
from trainctl.records.space import Sweep
from trainctl.records.study import Study, Trial
from trainctl.store.bucket import Bucket
from trainctl.store.curve import TrialMetric
from trainctl.store.run import RunStore
from trainctl.store.study import StudyStore, cut_short
from trainctl.system.retries import log_and_suppress


class TrialStopper:
    def __init__(self, sweep: Sweep, trial: Trial, bucket: Bucket, study: StudyStore, sampler: SamplerProcess) -> None:
        self._sweep, self._number = sweep, trial.number
        self._study, self._sampler = study, sampler
        self._run = RunStore(bucket, trial.id)
        self._pruning = RunStore(bucket, trial.id)  # for `prune`, which is slow and has a thread of its own
        self._curve = TrialMetric(self._pruning, sweep)
        self._checked_step = trial.last_step
        self._pruned_at: int | None = None

    def relay(self, sweep: History, recent: History) -> None:
        """Passes a stop or an extension on to the trial. Its `recent` history saves a request if there is none."""
        if self._news(sweep, recent):
            self._run.decide(lambda history: self._news(sweep, history))

    def _news(self, sweep: History, trial: History) -> Entry | None:
        now, limit = time.time(), self._sweep.trial_time
        if trial.ending:
            return None
        if ending := sweep.outcome or (sweep.stop and sweep.stop.outcome(now)):
            return Stop(now, cut_short(ending).reason, cut_short(ending).message)
        if sweep.extended - trial.extended > 1e-3:
            return Extend(now, sweep.extended - trial.extended, "its sweep")
        seconds = sum((attempt.end.at if attempt.end else now) - attempt.start.at for attempt in trial.attempts)
        if limit and seconds > limit:
            return Stop(now, Reason.TIME_LIMIT, "It ran for longer than sweep.trial_time.")
        return None

    def prune(self) -> None:
        """Stops the trial if the pruner says so. If the pruner cannot be asked, the trial goes on."""
        with log_and_suppress(CloudError, SamplerFailed):
            if self._pruned_at is None and (steps := self._curve.read().after(self._checked_step)):
                self._pruned_at = self._sampler.pruned_at(self._number, steps)
                self._checked_step = max(steps)

                def report(study: Study) -> list[Op]:
                    trial = study.trials[self._number]
                    return journal.report(trial.number, self._curve.after(trial.last_step)) if trial.is_open else []

                self._study.decide(report)
            if self._pruned_at is not None:
                message = f"The {self._sweep.pruner} pruner stopped it at step {self._pruned_at}."
                stop = Stop(time.time(), Reason.PRUNED, message)
                self._pruning.decide(lambda history: None if history.stop else stop)
