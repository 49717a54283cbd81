"""A node of a run with `keep_nodes`. Like a node of a sweep, it takes part in one job after another."""

import time
from collections.abc import Callable
from pathlib import Path

from trainctl.agent.hosts import Host, is_leaving
from trainctl.agent.node import Node
from trainctl.agent.protocol.decide import Leave
from trainctl.agent.protocol.loop import Agent, finalize
from trainctl.agent.protocol.retention import NodeRetention
from trainctl.agent.runtime.node_runtime import NodeRuntime
from trainctl.agent.runtime.preparation import Preparation
from trainctl.agent.ssh.service import SshService
from trainctl.agent.telemetry.notifier import Notifier
from trainctl.records.job import Job
from trainctl.records.keeping import keeps_nodes
from trainctl.store.occupant import Occupant
from trainctl.store.run import RunStore
from trainctl.system.retries import retry_for


class KeptNode:
    def __init__(self, job: Job, host: Host, folder: Path) -> None:
        self._host, self._folder = host, folder
        self._occupant = Occupant(host.bucket, job)
        self._preparation: Preparation | None = None
        self._agent: Agent | None = None
        self._noticed = False

    def notice(self, seconds_left: float = 0) -> None:
        """Reports that the node is being taken away. Any thread may call this."""
        self._noticed = True
        if agent := self._agent:
            agent.notice(seconds_left)

    def run(self) -> None:
        host, timings = self._host, self._occupant.job.timings
        if is_leaving(host):
            self._noticed = True
        host.watch(self.notice)
        SshService(host, self._folder, timings, self._open_log).start()
        while True:
            self._occupant = retry_for(timings.boot_patience)(self._occupant.present)
            if not self._take_part() or not self._wait_for_next_run():
                return

    def _open_log(self) -> RunStore:
        occupant = self._occupant
        return occupant.kept if occupant.run.history.outcome else occupant.run

    def _take_part(self) -> bool:
        """Carries out the present run, and says whether the node is kept after it."""
        job, run, host, earlier = self._occupant.job, self._occupant.run, self._host, self._preparation

        def make_runtime(node_id: str, wake: Callable[[], None]) -> NodeRuntime:
            node = Node.open(job, run, host, self._folder, node_id, wake)
            self._preparation = Preparation(node, earlier=earlier)
            return NodeRuntime(node, self._preparation)

        notifier = Notifier(job, host, self._folder, RunStore(host.bucket, job.id)) if job.notify else None
        self._agent = agent = Agent(job, run, host, make_runtime, notifier=notifier)
        assert self._preparation
        if self._noticed:
            agent.notice()
        elif not run.history.ending:
            self._preparation.start()
        last, self._agent = agent.attend(), None
        self._noticed = self._noticed or agent.is_faulty
        if isinstance(last, Leave) or not keeps_nodes(job, run.history):
            agent.end(last)
            return False
        self._preparation.stop_if_unfinished()
        agent.work.close(wait=not self._noticed)
        agent.announce_outcome()
        return True

    def _wait_for_next_run(self) -> bool:
        """Says whether there is one. If not, the groups are deleted."""
        occupant = self._occupant
        retention = NodeRetention(occupant, time)
        while not retention.is_over(self._noticed):
            time.sleep(occupant.job.timings.poll)
        if occupant.kept.history.handover:
            return True
        assert occupant.run.history.outcome
        assert self._preparation
        self._preparation.abandon()
        finalize(occupant.job.as_group, occupant.run, occupant.run.history.outcome, self._host)
        return False
