"""One node of a lane: claim a trial, run it, record it in the study, and delete the lane when no trial is left."""

import contextlib
import dataclasses
import math
import secrets
import threading
import time
from collections.abc import Callable
from pathlib import Path

from trainctl.agent.hosts import Host, is_leaving
from trainctl.agent.node import Node
from trainctl.agent.protocol.decide import Finish
from trainctl.agent.protocol.loop import Agent, finalize, start_followers
from trainctl.agent.protocol.placement import PlacementWatcher
from trainctl.agent.runtime.node_runtime import NodeRuntime
from trainctl.agent.runtime.preparation import Preparation
from trainctl.agent.ssh.service import SshService
from trainctl.agent.sweep.assigner import TrialAssigner
from trainctl.agent.sweep.sampler import SamplerFailed, SamplerProcess
from trainctl.agent.sweep.stopper import TrialStopper
from trainctl.agent.sweep.trial_log import Dismissed, TrialLog
from trainctl.agent.telemetry.notifier import Notifier
from trainctl.errors import CloudError
from trainctl.records.deadlines import stop_at_limit
from trainctl.records.job import Job
from trainctl.records.log import Outcome, Stop
from trainctl.records.nodes import Heartbeat, Phase
from trainctl.records.reasons import Reason
from trainctl.records.status import boot_message
from trainctl.records.study import Trial
from trainctl.store.bucket import in_parallel
from trainctl.store.run import RunStore
from trainctl.store.study import StudyStore
from trainctl.system.retries import log_and_suppress, retry_for
from trainctl_infra.failover.records import COMPLETE


class Lane:
    def __init__(
        self, job: Job, sweep: RunStore, index: int, host: Host, folder: Path, notifier: Notifier | None
    ) -> None:
        self._job, self._sweep, self._index, self._host = job, sweep, index, host
        self._timings, self._notifier = job.timings, notifier
        self._wake = threading.Event()
        self.store = RunStore(host.bucket, job.lanes[index].id)
        self._node = Node.open(job.lanes[index], self.store, host, folder, secrets.token_hex(6), self._wake.set)
        self._sampler = SamplerProcess(job, self._node)
        self.journal = StudyStore(host.bucket, job, self._sampler.feed)
        self._assigner = TrialAssigner(job, index, host.bucket, self._sampler)
        self._preparation = Preparation(self._node, self._sampler.boot_steps())
        self._placements = PlacementWatcher(job.lanes[index], self.store, time.monotonic)
        self._agent: Agent | None = None
        self._noticed = self._is_faulty = False
        self._last_start: str | None = None
        self._beat = Heartbeat(self._node.id, host.vm, host.address, time.time(), 0, Phase.STAGING, 0, 0)
        self._beat_sent = self._renewed = self._claim_after = -math.inf

    def notice(self, seconds_left: float = 0) -> None:
        """Reports that the node is being taken away. Any thread may call this."""
        self._noticed = True
        if agent := self._agent:
            agent.notice(seconds_left)
        self._wake.set()

    def run(self) -> None:
        if is_leaving(self._host):
            self._noticed = True
        self._host.watch(self.notice)
        if not (self._sweep.history.ending or self._noticed):
            self._preparation.start()
            SshService(self._host, self._node.folder, self._timings, lambda: self.store).start()
        while not (self.store.history.outcome or self._sweep.history.outcome):
            with log_and_suppress(CloudError):
                if self._step():
                    continue
            if self._is_faulty:
                self._preparation.abandon()
                self._host.replace(self._timings.lost_after)
            if self._noticed:
                return
            self._wake.wait(self._timings.poll)
            self._wake.clear()
        self._preparation.abandon()
        self._node.logs.flush(self._timings.poll)
        with contextlib.suppress(CloudError):  # a reader derives the same outcome
            retry_for(self._timings.heartbeat)(self._conclude)
        if self._sweep.history.outcome:
            start_followers(self._job, self._sweep)
        if self._notifier:
            self._notifier.finish(self._sweep.history)
        with contextlib.suppress(CloudError):  # a lane that does get VMs finds the outcome itself
            retry_for(self._timings.heartbeat)(self._end_waiting_lanes)
        outcome = self.store.history.outcome or self._sweep.history.outcome
        assert outcome
        finalize(self._node.job, self.store, outcome, self._host)

    def _step(self) -> bool:
        """Says whether anything has happened."""
        self._look()
        if self.store.history.outcome or self._sweep.history.outcome:
            return True
        study, now = self.journal.study, time.time()
        if trial := study.of_lane(self._index):
            return not self._noticed and self._take_part(trial)
        if stop := self._sweep.history.stop or self._fault():
            self.close(stop.outcome(now))
        elif not self._assigner.is_any_left(study):
            self.close(Outcome(now, Reason.COMPLETED, "No trial was left to claim."))
        elif self._noticed or self._preparation.phase is not Phase.READY or time.monotonic() < self._claim_after:
            self.renew_lease()
            return False
        else:
            try:
                if self.journal.decide(self._assigner.next):
                    self.renew_lease()  # a short trial ends before its agents renew the lease
            except SamplerFailed as error:
                if not self._host.has_notice():
                    self.close(Outcome(now, Reason.BOOT_FAILED, f"The sampler failed on {self._host.vm}: {error}"))
                return False
        return True

    def _look(self) -> None:
        """The journal is read first: whoever sees the trials that stop the sweep, and no stop, appends it."""
        study, job = self.journal.replay(), self._job
        self._sweep.decide(lambda history: None if history.stop else self._overdue() or study.early_abort(time.time()))
        self.store.replay()
        if time.monotonic() - self._beat_sent >= job.timings.heartbeat:
            phase = Phase.RUNNING if self._agent else self._preparation.phase
            self._beat = dataclasses.replace(self._beat, counter=self._beat.counter + 1, phase=phase)
            self.store.put_heartbeat(self._beat)
            self._beat_sent = time.monotonic()

    def _overdue(self) -> Stop | None:
        history, now = self._sweep.history, time.time()
        return stop_at_limit(self._job, history, self._placements.is_over_budget(history.extended, now), now)

    def _fault(self) -> Stop | None:
        if self._preparation.phase is Phase.READY or self._noticed:
            return None
        if not self._preparation.failure and (failure := self.store.boot_failure()):
            return Stop(time.time(), Reason.BOOT_FAILED, boot_message(failure))
        return self._preparation.failure

    def is_own_fault(self, stop: Stop) -> bool:
        return stop is self._preparation.failure or stop.reason in (Reason.NO_CAPACITY, Reason.BOOT_FAILED)

    def close(self, outcome: Outcome) -> None:
        self.store.decide(lambda history: outcome)

    def renew_lease(self) -> None:
        if time.monotonic() - self._renewed >= self._timings.renewal:
            self.store.put_lease(time.time() + self._timings.lease)
            self._renewed = time.monotonic()

    def _take_part(self, trial: Trial) -> bool:
        assert self._job.sweep
        job, log = self._job.trial(trial.number, trial.point, trial.started), TrialLog(self._job, trial, self)
        stopper = TrialStopper(self._job.sweep, trial, self._host.bucket, self.journal, self._sampler)
        stopper.relay(self._sweep.history, log.history)
        if not log.replay().outcome:
            env, deadline = {"CLOUD_ML_TRIAL_ID": str(trial.number)}, job.deadline + self._sweep.history.postponed
            job = dataclasses.replace(job, env=job.env | env, deadline=deadline)
            if not self._run_agent(job, trial, log, stopper):
                return not self._noticed
        self._look()
        log.curve.read()
        stopping = self._sweep.history.ending
        self.journal.decide(lambda study: self.journal.verdict(trial.number, log.history, log.curve, stopping))
        return True

    def _run_agent(self, job: Job, trial: Trial, log: TrialLog, stopper: TrialStopper) -> bool:
        """Runs the trial's agent, and says whether the trial has ended."""
        pruning, looked = threading.Thread(), time.monotonic()

        def make_runtime(node_id: str, wake: Callable[[], None]) -> NodeRuntime:
            node = Node.open(job, log, self._host, self._node.folder, node_id, wake)
            return NodeRuntime(dataclasses.replace(node, secrets=self._node.secrets), self._preparation)

        def is_first() -> bool:
            return all(last.start.members[0].vm == self._host.vm for last in log.history.attempts[-1:])

        def meanwhile() -> None:
            nonlocal pruning, looked
            self._record_start(trial, log)
            if time.monotonic() - looked < self._timings.heartbeat:
                return
            looked = time.monotonic()
            with contextlib.suppress(CloudError):
                self._look()
                is_ours = self.journal.study.trials[trial.number].lane == self._index
                if self.store.history.outcome or not is_ours:
                    raise Dismissed
                stopper.relay(self._sweep.history, log.history)
            if not is_first():
                self._sampler.rest()
            elif self._job.sweep and self._job.sweep.pruner and log.history.attempts and not pruning.is_alive():
                (pruning := threading.Thread(target=stopper.prune, daemon=True)).start()

        self._agent = agent = Agent(job, log, self._host, make_runtime, notifier=self._notifier)
        if self._noticed:
            agent.notice()
        try:
            return isinstance(agent.attend(meanwhile), Finish)
        except Dismissed:
            return False
        finally:
            self._agent = None
            if agent.is_faulty:
                self._noticed = self._is_faulty = True
            agent.work.close(wait=not (self._noticed or self.store.history.outcome or self._sweep.history.outcome))
            # One sampler is enough, so the others give the first node time to claim.
            self._claim_after = time.monotonic() + (0 if is_first() else self._timings.lost_after / 3)

    def _record_start(self, trial: Trial, log: TrialLog) -> None:
        """This tells a replacement that the lane has trained, and so that its own failure need not end the lane."""
        name = f"{trial.number}-{len(log.history.attempts)}"
        attempt = log.history.open_attempt
        if attempt and attempt.start.members[0].vm == self._host.vm and name != self._last_start:
            with contextlib.suppress(CloudError):
                self.store.put_last_start(name)
                self._last_start = name

    def _end_waiting_lanes(self) -> None:
        """A lane with no VMs has no agent to see that the sweep is over."""
        if not (self._job.failover and (outcome := self._sweep.history.outcome)):
            return

        def end(lane: Job) -> None:
            store = RunStore(self._host.bucket, lane.id)
            if not (move := store.last_move()) or move.state != COMPLETE:
                store.put_ended(lane, outcome.reason, outcome.at)

        in_parallel(end, [lane for lane in self._job.lanes if lane.id != self._node.job.id])

    def _conclude(self) -> None:
        lanes = [RunStore(self._host.bucket, lane.id).replay().outcome for lane in self._job.lanes]
        study = self.journal.replay()
        self._sweep.decide(lambda history: study.outcome(history, lanes, time.time()))
