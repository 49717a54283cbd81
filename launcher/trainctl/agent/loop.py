"""The agent's loop: look, ask `decide`, act. Anything slow happens in another thread."""

import logging
import math
import random
import secrets
import socket
import threading
import time
from pathlib import Path

from trainctl.agent.decide import Action, Append, CheckNotice, Finish, Launch, Leave, Me, PutMark, Signal, World, decide
from trainctl.agent.execution import Execution
from trainctl.agent.hosts import Host
from trainctl.agent.logs import LogShipper
from trainctl.agent.node import Node
from trainctl.agent.outputs import OutputSync
from trainctl.agent.peers import PeerWatcher
from trainctl.agent.preparation import Preparation
from trainctl.errors import CloudError
from trainctl.records.job import Job
from trainctl.records.log import End
from trainctl.records.nodes import Heartbeat, Phase
from trainctl.store.patience import patiently
from trainctl.store.run import RunStore

logger = logging.getLogger(__name__)

RENEWALS_PER_LEASE = 20
STAGGER = 0.02
"""Seconds for each rank before an `end`, so that a crash on every node is not a storm on one slot."""


class Agent:
    def __init__(self, job: Job, run: RunStore, host: Host, folder: Path) -> None:
        self._job = job
        self._run = run
        self._host = host
        self._id = secrets.token_hex(6)
        self._born = time.time()
        self._wake = threading.Event()
        self._logs = LogShipper(run, self._id, host.vm, folder / "spool", job.timings)
        self._node = Node(job, run, host, folder, self._logs, self._wake.set)
        self._outputs = OutputSync(self._node, self._id)
        self._preparation = Preparation(self._node)
        self._watcher = PeerWatcher(job, run, self._id)
        self._execution: Execution | None = None
        self._noticed = False
        self._checked = self._marked = 0
        self._beat: Heartbeat | None = None
        self._port = _free_port()
        self._beaten = self._renewed = self._paused = -math.inf
        self._ticked = time.time()

    def notice(self) -> None:
        """The node is being taken away. Any thread may call this, and the ranks hear of it at once."""
        self._noticed = True
        if self._execution:
            self._execution.signal(self._job.timings.grace)
        self._wake.set()

    def run(self) -> None:
        """Returns when the run is over or the node is leaving. The history must have been replayed."""
        self._host.watch(self.notice)
        if not self._run.history.ending:
            self._preparation.start()
        while not isinstance(last := self._tick(), Finish | Leave):
            self._wake.wait(self._job.timings.poll)
            self._wake.clear()
        self._preparation.abandon()
        if self._execution:
            self._execution.signal(0)
        self._logs.flush(patience=self._job.timings.poll)
        if isinstance(last, Finish):
            self._finish()

    def _tick(self) -> Action | None:
        self._note_pause()
        try:
            self._run.replay()
            if not self._run.history.outcome:
                self._send_heartbeat()
                self._watcher.look(self._marked)
                self._renew_lease()
        except CloudError as error:
            self._was_cut_off(error)
        self._note_pause()
        action = decide(self._world())
        if action and not isinstance(action, Finish | Leave):
            try:
                self._perform(action)
                self._wake.set()
            except CloudError as error:
                self._was_cut_off(error)
        return action

    def _world(self) -> World:
        me = Me(
            node=self._id,
            task=self._execution.task if self._execution else None,
            setup_failure=self._preparation.failure,
            noticed=self._noticed,
            paused=time.monotonic() - self._paused < 2 * self._job.timings.lost_after,
            checked=self._checked,
            marked=self._marked,
        )
        return World(self._job, self._run.history, me, time.time(), self._watcher.peers, self._watcher.marks)

    def _perform(self, action: Action) -> None:
        logger.info("%s", action)
        match action:
            case Launch(start, rank):
                self._execution = Execution(self._node, self._outputs, start, rank)
                self._port = _free_port()
            case Signal(grace) if self._execution:
                self._execution.signal(grace)
            case CheckNotice(attempt):
                if not self._noticed and self._host.has_notice():
                    self._noticed = True
                self._checked = attempt
            case PutMark(attempt, rank, mark):
                self._run.put_mark(attempt, rank, mark)
                self._marked = attempt
            case Append(entry):
                if isinstance(entry, End):
                    time.sleep(min(entry.rank * STAGGER, self._job.timings.poll))
                self._run.append(entry)

    def _was_cut_off(self, error: CloudError) -> None:
        logger.warning("%s", error)
        self._watcher.was_blind()
        self._ticked = time.time()  # waiting for the bucket is not a pause

    def _note_pause(self) -> None:
        now = time.time()  # the monotonic clock stands still while a machine sleeps
        if now - self._ticked > self._job.timings.lost_after / 2:
            self._paused, self._renewed = time.monotonic(), -math.inf
            self._watcher.was_blind()
        self._ticked = now

    def _phase(self) -> Phase:
        if self._noticed:
            return Phase.LEAVING
        if self._execution and not self._execution.task.flushed:
            return Phase.RUNNING
        return self._preparation.phase

    def _send_heartbeat(self) -> None:
        timings, last = self._job.timings, self._beat
        phase, ready_for = self._phase(), self._run.history.next_attempt
        has_news = last is None or (last.phase, last.ready_for) != (phase, ready_for)
        if time.monotonic() - self._beaten < (timings.poll if has_news else timings.heartbeat):
            return
        counter = last.counter + 1 if last else 1
        host = self._host
        beat = Heartbeat(self._id, host.vm, host.address, self._born, counter, phase, ready_for, self._port)
        self._run.put_heartbeat(beat)
        self._beat, self._beaten = beat, time.monotonic()

    def _renew_lease(self) -> None:
        lease = self._job.timings.lease
        if self._watcher.peers and time.monotonic() - self._renewed >= lease / RENEWALS_PER_LEASE:
            try:
                self._run.put_lease(time.time() + lease)
                self._renewed = time.monotonic()
            except CloudError as error:  # most likely the other leader wrote it in the same second
                logger.warning("%s", error)

    def _finish(self) -> None:
        """An expired lease and the deletion each end the billing, so no step may keep the next from being tried."""
        steps = [self._host.delete_secrets] * bool(self._job.secrets) + [lambda: self._run.put_lease(time.time())]
        for step in steps:
            try:
                patiently(self._job.timings.heartbeat)(step)
            except CloudError as error:
                logger.warning("%s", error)
        if self._job.self_delete:
            patiently(self._job.timings.boot_patience)(self._host.delete_group)


def _free_port() -> int:
    """Below the range that outgoing connections draw from, so that it stays free."""
    while True:
        port = random.randrange(20000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("", port))
            except OSError:
                continue
        return port
