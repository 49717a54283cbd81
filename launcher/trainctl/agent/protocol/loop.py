"""The agent's loop: observe, ask `decide`, act. `NodeRuntime` does anything slow, in another thread."""

import contextlib
import dataclasses
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable
from typing import Protocol

from trainctl.agent.hosts import Host, is_leaving
from trainctl.agent.protocol.decide import (
    Action,
    Append,
    CheckNotice,
    ClusterView,
    Finish,
    Leave,
    Merge,
    NodeState,
    Peers,
    PutResult,
    SendManifest,
    Signal,
    StartCommand,
    decide,
    present,
)
from trainctl.agent.protocol.peers import PeerWatcher
from trainctl.agent.protocol.placement import PlacementWatcher
from trainctl.agent.runtime.node_runtime import NodeRuntime
from trainctl.agent.runtime.state import Restore
from trainctl.agent.telemetry.notifier import Notifier
from trainctl.errors import CloudError
from trainctl.failover.followers import tell_followers
from trainctl.records.checkpoints import shown
from trainctl.records.job import Job
from trainctl.records.log import FINAL, Cause, Close, End, Outcome
from trainctl.records.nodes import Heartbeat, Phase
from trainctl.records.snapshot import ENTRIES_PER_SNAPSHOT
from trainctl.store.rounds import RoundMerger
from trainctl.store.run import RunStore
from trainctl.system.retries import log_and_suppress, retry_for

logger = logging.getLogger(__name__)

STAGGER = 0.02
"""A node waits this many seconds per rank before an `end`, so that a crash on all nodes does not flood one slot."""


class Clock(Protocol):
    def time(self) -> float: ...

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float, /) -> None: ...


def start_followers(job: Job, run: RunStore, clock: Clock = time) -> None:
    """Starts or cancels the runs that wait for this one. It comes before `finalize`, which ends every node."""
    outcome = run.history.outcome
    assert outcome
    with log_and_suppress(CloudError):  # whoever next waits for one of them, or runs `gc`, does it
        retry_for(job.timings.recheck)(lambda: tell_followers(run.bucket, job.id, outcome, clock.time()))


def finalize(job: Job, run: RunStore, outcome: Outcome, host: Host, clock: Clock = time) -> None:
    """Cleans up after the run. Several of the steps can each end the billing, so every one is tried."""

    def record_ending() -> None:
        run.put_ended(job, outcome.reason, outcome.at)

    def expire_lease() -> None:
        if (run.lease_expires() or math.inf) > clock.time() + job.timings.renewal:
            run.put_lease(clock.time())

    # The watchdog acts on `ended` at once, and it cannot delete the secrets.
    steps = [host.delete_secrets, record_ending, expire_lease] if job.secrets else [record_ending, expire_lease]
    for step in steps:
        with log_and_suppress(CloudError):
            retry_for(job.timings.heartbeat)(step)
    if job.self_delete:
        retry_for(job.timings.boot_patience)(host.delete_groups, job)


class Agent:
    def __init__(
        self,
        job: Job,
        run: RunStore,
        host: Host,
        work: Callable[[str, Callable[[], None]], NodeRuntime],
        clock: Clock = time,
        notifier: Notifier | None = None,
    ) -> None:
        """`work` is called with the node's id, and a function that wakes the loop."""
        self._job = job
        self._run = run
        self._host = host
        self._clock = clock
        self._notifier = notifier
        self._id = secrets.token_hex(6)
        self._born = self._ticked = self._pause_checked = clock.time()
        self._wake = threading.Event()
        self.work = work(self._id, self._wake.set)
        self._watcher = PeerWatcher(job, run, self._id, clock.monotonic)
        self._placements = PlacementWatcher(job, run, clock.monotonic)
        self._open_placement: int | None = None
        self._is_over_budget = False
        self._rounds = RoundMerger(run, job)
        self._noticed = self._concluded = False
        self.is_faulty = False
        """The node has a hardware fault, and leaves as after a notice."""
        self._grace = job.timings.grace
        self._checked = self._marked = self._merged = self._paused_attempt = self._snapshot_at = 0
        self._beat: Heartbeat | None = None
        self._replayed = self._beat_sent = self._renewed = self._paused = -math.inf

    def notice(self, seconds_left: float = 0) -> None:
        """Reports that the node is being taken away. Any thread may call this, and the ranks are told at once."""
        self._grace = max(self._job.timings.grace, seconds_left - self.work.upload_seconds)
        self._noticed = True
        self.work.notice(self._grace)
        self._wake.set()

    def run(self) -> None:
        """Returns when the run is over or the node is leaving. The history must have been replayed."""
        self.begin()
        self.end(self.attend())

    def attend(self, meanwhile: Callable[[], None] = lambda: None) -> Finish | Leave:
        over, self._pause_checked = threading.Event(), self._clock.time()
        threading.Thread(target=self._watch_for_pauses, args=(over,), daemon=True).start()
        began = self._clock.monotonic()
        try:
            while not isinstance(last := self.tick(), Finish | Leave):
                meanwhile()
                self._wake.wait(self._job.timings.poll_after(self._clock.monotonic() - began))
                self._wake.clear()
            return last
        finally:
            over.set()

    def begin(self) -> None:
        if is_leaving(self._host):
            self._noticed = True
        self._host.watch(self.notice)
        if not (self._run.history.ending or self._noticed):
            self.work.prepare()

    def tick(self) -> Action | None:
        self._note_gap()
        self._open_placement = None
        try:
            if self._clock.monotonic() - self._replayed >= self._between_replays():
                self._run.replay()
                self._replayed = self._clock.monotonic()
            if not self._run.history.outcome:
                self._send_heartbeat()
                self._watcher.look(self._marked)
                self._renew_lease()
                self._watch_placements()
                self._renew_snapshot()
        except CloudError as error:
            self._was_cut_off(error)
        self._note_gap()
        if self._notifier and self._watcher.peers and not self._noticed:
            self._notifier.tell(self._job, self._run.history)
        action = decide(self._world())
        if action and not isinstance(action, Finish | Leave):
            try:
                self._perform(action)
                self._wake.set()
            except CloudError as error:
                self._was_cut_off(error)
        return action

    def end(self, last: Finish | Leave) -> None:
        self.work.abandon()
        if isinstance(last, Leave) and self._watcher.peers:  # this may be the last node
            self._renew_route()
        if isinstance(last, Leave) and self.is_faulty:
            self._host.replace(self._job.timings.lost_after)
        if isinstance(last, Finish):
            assert self._run.history.outcome
            if not self._concluded:  # one node is enough, and the one that wrote the outcome is most likely doing it
                self._clock.sleep(self._job.timings.poll * (2 if self._watcher.peers else 10))
            self.announce_outcome()
            finalize(self._job.as_group, self._run, self._run.history.outcome, self._host, self._clock)

    def announce_outcome(self) -> None:
        start_followers(self._job, self._run, self._clock)
        if self._notifier:
            self._notifier.finish(self._run.history)

    def _between_replays(self) -> float:
        """Returns the least time between replays: none right after an action, and every second tick in training."""
        task, attempt = self.work.task, self._run.history.open_attempt
        is_training = task and not (task.exited or task.signalled or self._noticed) and attempt and not attempt.proposal
        return self._job.timings.poll * (1.5 if is_training else 0.5)

    def _world(self) -> ClusterView:
        work, watcher, task = self.work, self._watcher, self.work.task
        self._check_for_pause()
        if task and task.exited and self._clock.monotonic() - self._paused < 2 * self._job.timings.lost_after:
            self._paused_attempt = task.attempt  # this holds however long its result then takes
        me = NodeState(
            node=self._id,
            task=task,
            setup_failure=work.failure,
            noticed=self._noticed,
            grace=self._grace,
            paused=bool(task and task.attempt == self._paused_attempt),
            checked=self._checked,
            marked=self._marked,
            merged=self._merged,
            prepared=work.phase is Phase.READY,
            restoring=work.restoring,
            damage=work.damage,
            vm=self._host.vm,
            booted=self._host.booted,
        )
        return ClusterView(
            self._job,
            self._run.history,
            me,
            self._clock.time(),
            watcher.peers,
            watcher.marks,
            watcher.offered,
            self._open_placement,
            self._is_over_budget,
        )

    def _perform(self, action: Action) -> None:
        logger.info("%s", action)
        match action:
            case StartCommand(start, rank):
                self.work.launch(start, rank)
            case Signal(grace, patient):
                self.work.signal(grace, patient)
            case SendManifest(proposal):
                self.work.offer(proposal)
            case Merge(attempt, round_number, finished):
                if published := self._rounds.publish(self._clock.time(), attempt, round_number, finished):
                    self._merged = attempt if round_number == FINAL else self._merged
                    self.work.in_background(published.clean_up)
                    for name in published.pruned:
                        self.work.say(f"checkpoints.keep has pruned '{shown(name)}' from the bucket.", attempt)
            case Restore():
                self.work.restore(action)
            case CheckNotice(attempt):
                if not self._noticed and self._host.has_notice():
                    self._noticed = True
                self._checked = attempt
            case PutResult(attempt, rank, mark):
                self._run.put_result(attempt, rank, mark)
                self._marked = attempt
                if mark.failure and mark.failure.is_hardware:
                    self.is_faulty = self._noticed = True
            case Append(entry):
                if isinstance(entry, End):
                    self._clock.sleep(min(entry.rank * STAGGER, self._job.timings.poll))
                if isinstance(entry, Close) and entry.cause is Cause.LOST and entry.step is None:
                    step = self._run.last_reported_step(self._run.history.attempts[-1])
                    entry = dataclasses.replace(entry, step=step, is_step_final=True)
                self._concluded = self._run.append(entry) and isinstance(entry, Outcome)

    def _was_cut_off(self, error: CloudError) -> None:
        logger.warning("%s", error)
        self._watcher.was_blind()

    def _note_gap(self) -> None:
        """After a slow request or a pause, the others' silence proves nothing."""
        now = self._clock.time()
        if now - self._ticked > self._job.timings.lost_after / 2:
            self._renewed = -math.inf
            self._watcher.was_blind()
        self._ticked = now

    def _watch_for_pauses(self, over: threading.Event) -> None:
        """Runs in its own thread, so that a wait for the bucket is not taken for a pause, and hides none."""
        while not over.wait(self._job.timings.lost_after / 10):
            self._check_for_pause()

    def _check_for_pause(self) -> None:
        now = self._clock.time()  # the monotonic clock stands still while a machine sleeps
        if now - self._pause_checked > self._job.timings.lost_after / 2:
            self._paused = self._clock.monotonic()
        self._pause_checked = now

    def _phase(self, restored: Restore | None) -> Phase:
        work = self.work
        if self._noticed:
            return Phase.LEAVING
        if work.task and not work.task.flushed:
            return Phase.RUNNING
        is_restored = restored and restored.attempt == self._run.history.next_attempt
        return Phase.RESTORING if work.phase is Phase.READY and not is_restored else work.phase

    def _send_heartbeat(self) -> None:
        timings, last, work, host = self._job.timings, self._beat, self.work, self._host
        restored = work.restored
        phase, ready_for = self._phase(restored), self._run.history.next_attempt
        manifest, rank = (restored.manifest, restored.rank) if restored else (None, None)
        news = (phase, ready_for, manifest, rank)
        has_news = last is None or (last.phase, last.ready_for, last.restored, last.restored_rank) != news
        if self._clock.monotonic() - self._beat_sent < (timings.poll if has_news else timings.heartbeat):
            return
        counter, task = last.counter + 1 if last else 1, work.task
        step, idle_for = (task.step, task.idle_for) if task else (None, 0)
        identity = (self._id, host.vm, host.address, self._born)
        beat = Heartbeat(
            *identity, counter, phase, ready_for, work.port, manifest, step, idle_for, work.key, host.placement
        )
        beat = dataclasses.replace(beat, restored_rank=rank)
        if task and not task.exited:
            beat = dataclasses.replace(beat, progress_at=task.progress_at, quiet_for=task.quiet_for)
        self._run.put_heartbeat(beat)
        self._beat, self._beat_sent = beat, self._clock.monotonic()

    def _watch_placements(self) -> None:
        history, peers, now = self._run.history, self._watcher.peers, self._clock.time()
        if self._watcher.is_first:
            self._renew_route()
            self._is_over_budget = self._placements.is_over_budget(history.extended, now)
        if peers and not history.open_attempt and self._may_start(peers):
            self._open_placement = self._placements.open_placement(now)

    def _may_start(self, peers: Peers) -> bool:
        """Says whether there are enough nodes for a `start`, or for the `lineup` that a sharded point needs first."""
        history = self._run.history
        if sum(beat.phase is Phase.READY for beat in peers.live) >= self._job.nodes:
            return True
        vms = {beat.vm for beat in present(peers.live)}
        is_lined_up = history.lineup is not None and vms.issuperset(history.lineup.vms)
        return history.resumes_sharded(self._job.keep) and len(vms) >= self._job.nodes and not is_lined_up

    def _renew_route(self) -> None:
        with log_and_suppress(CloudError):
            self._placements.renew_route(self._clock.time())

    def _renew_snapshot(self) -> None:
        length = self._run.history.length
        if self._watcher.is_first and length - self._snapshot_at >= ENTRIES_PER_SNAPSHOT and not self._noticed:
            self._snapshot_at = length  # a write that fails is made up for by the next
            with contextlib.suppress(CloudError):
                self._run.put_snapshot(self._job.keep)

    def _renew_lease(self) -> None:
        if self._watcher.is_first and self._clock.monotonic() - self._renewed >= self._job.timings.renewal:
            with log_and_suppress(CloudError):
                self._run.put_lease(self._clock.time() + self._job.timings.lease)
                self._renewed = self._clock.monotonic()
