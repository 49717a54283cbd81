"""Schedules of faults for a run that keeps its nodes, and for one that waits for another. The watchdogs are real."""

import contextlib
import dataclasses
import math
from collections import defaultdict

from tests.failover.market import BILLED
from tests.failover.watchdogs import WATCHDOGS
from tests.lifecycle.model import Bucket, Work, require
from tests.lifecycle.moving_world import DEADLINE, MOVING, TICK, MovingWorld
from tests.lifecycle.world import Node, run_world
from trainctl.agent.protocol import loop, retention
from trainctl.agent.protocol.decide import Finish
from trainctl.errors import StorageError
from trainctl.failover import followers
from trainctl.records.keeping import keeps_nodes
from trainctl.records.log import Handover, History, Outcome, decode_entry
from trainctl.records.reasons import Reason
from trainctl.records.succession import After, Takeover, Usage
from trainctl.store.checkpoints import CheckpointStore
from trainctl.store.occupant import Occupant, kept_log
from trainctl.store.run import RunStore

KEEP = 2 * MOVING.lease
"""It is longer than a lease, which must not end it."""


class _KilledError(BaseException):
    pass


class _Unlimited(MovingWorld):
    def _failover(self):
        failover = super()._failover()
        spot = tuple(placement for placement in failover.placements if placement.spot)
        return dataclasses.replace(failover, placements=spot, max_usd=None, capacity_wait=None, finish_by=None)

    def _become(self, job):
        self.job, bucket = job, Bucket(self, self._before_watchdog_reads)
        self._observer = RunStore.of(Bucket(self), job)
        self._checkpoints = CheckpointStore(self._observer)
        self._observer.put_job(job)
        self.watchdog = WATCHDOGS[self.market.cloud](job.as_group, self.market, bucket, self._pass_time, self._request)

    def _is_billing(self):
        return any(group.having(*BILLED) for group in self.market.groups)


class _KeptNode(Node):
    """It takes the steps of the product's `KeptNode`, one in each second."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._enter(Occupant(self.store.bucket, self.world.first_job))

    def _enter(self, occupant):
        self._occupant, self._retention, self.store, self._begun = occupant, None, occupant.run, False
        self.work = Work(self, self.store)
        self.agent = loop.Agent(occupant.job, self.store, self, lambda node_id, wake: self.work, self)

    def _step(self, advance):
        occupant = self._occupant
        if not self._begun or self._retention:
            try:
                present = occupant.present()
            except StorageError:
                present = occupant
                if not self._begun:
                    return
            if present is not occupant:
                self._enter(present)
                return
        if self._begun and self.store.history.outcome and keeps_nodes(occupant.job, self.store.history):
            self._retention = self._retention or retention.NodeRetention(occupant, self)
            if self._retention.is_over(self.has_notice()) and not occupant.kept.history.handover:
                self.left = True
                loop.finalize(occupant.job.as_group, self.store, self.store.history.outcome, self, self)
            return
        self.agent.end = self._end
        super()._step(advance)

    def _end(self, last):
        if isinstance(last, Finish) and keeps_nodes(self._occupant.job, self.store.history):
            self.left = False
        else:
            loop.Agent.end(self.agent, last)


class KeptWorld(_Unlimited):
    node = _KeptNode

    def __init__(self, seed):
        super().__init__(seed)
        self.total, self.is_broken = 8, False
        self.first_job = dataclasses.replace(self.job, keep_nodes=KEEP)
        self._become(self.first_job)
        kinds = ("notice", "vanish", "zone", "outage", "agents hang", "blind", "slow ticks", "freeze", "crash")
        count = self.chance.choice([0, 1, 1, 2])
        self.faults = sorted((self.chance.randint(0, 60 + KEEP), self.chance.choice(kinds)) for _ in range(count))
        self.kinds = [kind for _, kind in self.faults]
        self._launch_after = self.chance.choice([math.inf, 1, KEEP // 2, KEEP - 1, KEEP, KEEP + 1])
        self._closed, self._late = None, 0

    def on_write(self, key, data, existed):
        if "/lanes/0/log/" in key:
            require(not self._closed, "kept nodes were both given up and handed on")
            self._closed = decode_entry(data, key)
        else:
            super().on_write(key, data, existed)

    def second(self):
        outcome = self.history.outcome
        if outcome and keeps_nodes(self.job, self.history) and self.now >= outcome.at + self._launch_after:
            self._launch_after = math.inf
            self._launch_on_the_nodes()
        super().second()
        if outcome and outcome is self.history.outcome and keeps_nodes(self.job, self.history):
            self._check_kept_time(outcome.at + KEEP)

    def _launch_on_the_nodes(self):
        """The launcher may die before its handover."""
        earlier = self.job
        on = Takeover(earlier.id, earlier.id, earlier.created, Usage())
        failover = dataclasses.replace(earlier.failover, launched=earlier.created)
        job = dataclasses.replace(earlier, id="next-23456789", keep_nodes=None, failover=failover, on=on)
        RunStore(Bucket(self), job.id).put_job(job)
        self._observer.put_lease(max(self.history.outcome.at + KEEP, self.now + MOVING.lease))
        if self.chance.random() < 0.25:
            self.kinds.append("killed launcher")
            return
        entry = Handover(self.now, job.id, Usage())
        if kept_log(Bucket(self), earlier.id).decide(lambda history: entry).handover:
            self.history, self.processes, self.really_failed = History(), defaultdict(dict), set()
            self._become(job)

    def _check_kept_time(self, until):
        is_undisturbed = set(self.kinds) <= {"crash", "killed launcher"}
        require(self._is_billing() or self.now >= until - 10 or not is_undisturbed, "kept nodes went too early")
        slack = 25 if is_undisturbed else MOVING.lease + MOVING.recheck + 12 * TICK
        is_replaced = bool({"vanish", "zone", "notice"} & set(self.kinds))  # a late VM boots, and then ends it all
        is_late = self._is_billing() and self.now > until + slack and not self._is_troubled
        self._late = self._late + is_late
        require(self._late <= (MOVING.lease + MOVING.recheck + 60 if is_replaced else 0), "kept nodes bill on")

    def _check_readers(self):
        pass

    def _check_ending(self):
        if set(self.kinds) <= {"killed launcher"}:
            require(self.history.outcome.reason is Reason.COMPLETED, "a run on kept nodes did not finish")

    def _check_cost(self):
        require(not self._is_billing(), "a VM is left")


class WaitingWorld(_Unlimited):
    def __init__(self, seed):
        super().__init__(seed)
        chance, self.is_broken = self.chance, False
        self._become(dataclasses.replace(self.job, after=After("first-23456789", DEADLINE)))
        self._ends_at = chance.randint(0, 3 * MOVING.lease)
        self._reason = chance.choice([Reason.COMPLETED, Reason.COMPLETED, Reason.COMMAND_FAILED])
        self._tellers = chance.choice([0, 1, 2, 2, 2])
        """With none, the earlier run was ended by its watchdog. All but the last may die at any request."""
        self._is_told = bool(self._tellers)
        kinds = ("blind", "slow ticks", "lost replies", "notice", "vanish")
        self.faults = sorted(
            (chance.randint(0, self._ends_at + 30), chance.choice(kinds)) for _ in range(chance.randint(0, 2))
        )
        self.kinds = [kind for _, kind in self.faults]

    def begin(self):
        followers.hold(Bucket(self), self.job)

    def second(self):
        if self._tellers and self.now >= self._ends_at and self.chance.random() < 0.3:
            self._tellers -= 1
            self._requests_left = self.chance.randint(0, 12) if self._tellers else math.inf
            with contextlib.suppress(_KilledError):
                outcome = Outcome(self._ends_at, self._reason, "")
                followers.tell_followers(
                    Bucket(self, self._before_tellers_request), self.job.after.run, outcome, self.now
                )
        super().second()
        may_start = self._reason is Reason.COMPLETED and self._is_told and self.now >= self._ends_at
        require(may_start or not any(group.allocations for group in self.market.groups), "a waiting run got a VM")

    def _before_tellers_request(self):
        self._requests_left -= 1
        if self._requests_left < 0:
            raise _KilledError

    def _check_ending(self):
        expected = Reason.COMPLETED if self._reason is Reason.COMPLETED and self._is_told else Reason.EARLIER_RUN_FAILED
        if self._is_told and "blind" not in self.kinds:
            require(self.history.outcome.reason is expected, "a waiting run was neither started nor cancelled")
            require(self.now < DEADLINE, "its watchdog stayed until the deadline")
        require(not self._is_billing(), "a VM is left")


def simulate(world, seed):
    return run_world(world(seed))
