"""A sweep and its trials, each as a run."""

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trainctl.clouds.base import Cloud
from trainctl.records.job import Job
from trainctl.records.journal import Op, TrialState
from trainctl.records.log import History, Outcome
from trainctl.records.reasons import State
from trainctl.records.status import Status, status
from trainctl.records.study import Study, Trial, continued
from trainctl.runs.keeping import KeepingRun
from trainctl.runs.run import Run
from trainctl.store.bucket import in_parallel
from trainctl.store.run import RunStore
from trainctl.store.study import StudyStore, cut_short


@dataclass(frozen=True, kw_only=True)
class SweepStatus(Status):
    study: Study
    running: Sequence[History]

    @property
    def state(self) -> State:
        if self.outcome or not self.attempts:
            return super().state
        return State.RECOVERING if self.is_waiting else State.RUNNING

    @property
    def inferred(self) -> bool:
        """That every trial has finished is a fact, and no guess from silence."""
        return super().inferred and any(lane.inferred for lane in self.lanes)

    @property
    def gpus_held(self) -> int:
        return 0 if self.outcome else sum(lane.gpus_held for lane in self.lanes)

    @property
    def idle_since(self) -> float | None:
        return min(filter(None, (history.idle_since for history in self.running)), default=None)

    @property
    def is_training(self) -> bool:
        return bool(self.study.in_state(TrialState.RUNNING))

    @property
    def attempts(self) -> int:
        return sum(trial.attempts for trial in self.study.own)

    @property
    def preemptions(self) -> int:
        return sum(trial.preemptions for trial in self.study.own)

    @property
    def node_hours(self) -> float:
        return sum(lane.node_hours for lane in self.lanes)

    @property
    def cost_usd(self) -> float | None:
        costs = [lane.cost_usd for lane in self.lanes]
        return None if None in costs else sum(filter(None, costs), 0.0)


@dataclass(eq=False)
class SweepRun(Run):
    _stores: dict[str, RunStore] = field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def journal(self) -> StudyStore:
        return StudyStore(self.store.bucket, self.job)

    def _store(self, part_id: str) -> RunStore:
        return self._stores.get(part_id) or self._stores.setdefault(part_id, RunStore(self.store.bucket, part_id))

    @property
    def outputs_url(self) -> str:
        return f"{self.store.bucket.url}/{self.store.keys.trials}"

    @property
    def lanes(self) -> Sequence[Run]:
        return [Run(self.cloud, self._store(lane.id), lane) for lane in self.job.lanes]

    def study(self) -> Study:
        return self.journal.replay()

    def study_operations(self) -> list[Op]:
        return self.journal.all_ops(self.status().outcome)

    def continue_from(self, earlier: Run) -> list[tuple[Run, Run]]:
        ops = earlier.study_operations()
        self.journal.begin_with(continued(ops, Study.of(earlier.job, ops), self.job.id, time.time()))
        return [(earlier.trial(trial), self.trial(trial)) for trial in self.study().own]

    def close_open_trials(self, ending: Outcome) -> None:
        self.journal.close_open_trials(ending, record=True)

    def purge(self) -> None:
        for store in (self.store, *(lane.store for lane in self.lanes)):
            store.purge()

    def trial(self, trial: Trial) -> "TrialRun":
        job = self.job.trial(trial.number, trial.point, trial.started)
        return TrialRun(self.cloud, self._store(job.id), job, self, trial.number)

    def node(self, number: int) -> tuple[Run, int]:
        lane, rank = divmod(number, self.job.nodes)
        trial = self.journal.replay().of_lane(lane)
        return self.trial(trial) if trial else self.lanes[lane], rank

    def _own_status(self) -> SweepStatus:
        self._reread_if_queued()
        history = self.store.replay()
        lanes = in_parallel(lambda lane: _lane_status(lane, history), self.lanes)
        study, now = Study(self.job, list(self.journal.replay().trials)), time.time()
        outcome = history.outcome or study.outcome(history, [lane.outcome for lane in lanes], now)
        if outcome:
            for op in self.journal.close_open_trials(outcome, record=False):
                study.apply(op)
        running = study.in_state(TrialState.RUNNING)
        histories = in_parallel(lambda trial: self._store(trial.id).replay(), running)
        for trial, so_far in zip(running, histories, strict=True):
            study.trials[trial.number] = replace(trial, attempts=len(so_far.attempts), preemptions=so_far.preemptions)
        nodes_up = 0 if outcome else sum(lane.nodes_up for lane in lanes)
        return SweepStatus(self.job, history, outcome, nodes_up, now, lanes=lanes, study=study, running=histories)


def _lane_status(lane: Run, sweep: History) -> Status:
    evidence = lane.store.liveness_evidence(lane.job, bool(lane.store.replay().outcome or sweep.outcome))
    outcome = lane.store.replay().outcome or sweep.outcome
    return status(lane.job, replace(sweep, outcome=outcome), evidence, time.time())


@dataclass(eq=False)
class TrialRun(Run):
    sweep: SweepRun
    number: int

    @property
    def launch(self) -> Run:
        return self.sweep

    def parameters(self) -> dict[str, Any]:
        study = self.sweep.study()
        return study.sweep.values(study.trials[self.number].point)

    @property
    def lanes(self) -> Sequence[Run]:
        trial = self.sweep.journal.replay().trials[self.number]
        return self.sweep.lanes[trial.lane : trial.lane + 1] if trial.state is TrialState.RUNNING else []

    def _own_status(self) -> Status:
        """A trial has no lease of its own: it lives for as long as its sweep does."""
        ending = None if self.store.replay().outcome else self.sweep.status().outcome
        history, now = self.store.replay(), time.time()
        if history.outcome or ending:
            return Status(self.job, history, history.outcome or (ending and cut_short(ending)), 0, now)
        recent = sum(now - item.modified < self.job.timings.lost_after for item in self.store.heartbeats())
        return Status(self.job, history, None, min(recent, self.job.nodes), now)


def run_of(cloud: Cloud, store: RunStore, job: Job) -> Run:
    kind = KeepingRun if job.keep_nodes or job.on else Run
    return (SweepRun if job.sweep else kind)(cloud, store, job, open_other=functools.partial(open_run, cloud))


def open_run(cloud: Cloud, run_id: str) -> Run | None:
    store = RunStore(cloud.bucket, run_id)
    job = store.job()
    return run_of(cloud, store, job) if job else None
