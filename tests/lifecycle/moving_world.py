"""A schedule of faults for a run with placements. A cloud's real watchdog definition finds it its VMs."""

import contextlib
import dataclasses
import math

from tests.failover.market import BILLED, DELETING, REFUSED, REQUESTED, STARTING, UP, Market
from tests.failover.watchdogs import WATCHDOGS
from tests.lifecycle.model import Bucket, require
from tests.lifecycle.world import FAULTS, TIMINGS, Node, World, run_world
from tests.simcloud.web import Refusal
from trainctl.errors import StorageError
from trainctl.failover.policy import plan_route
from trainctl.records.job import Failover
from trainctl.records.moves import first_move, usage
from trainctl.records.placements import Placement
from trainctl.records.reasons import Reason
from trainctl.records.status import status

TICK, SLOWEST_REQUEST, LONGEST_DELETION = 5, 14, 8
MOVING = dataclasses.replace(
    TIMINGS, tick=TICK, placement_wait=15, placement_rest=10, startup=25, overdue=30, publish=1, recheck=20
)
OF_CAPACITY = ("zone", "zone", "zone", "drought", "drought", "drill")
OF_THE_WATCHDOG = ("slow ticks", "lost replies", "blind", "deleted by hand", "agents hang", "ended unseen")
OF_THE_BUCKET = ("long outage", "long outage", "lease lapses", "lease lapses")
DEADLINE = 500
PRICE = 3600
"""A VM costs a dollar a second, or more."""


class _Zones(Market):
    def __init__(self, world, cloud):
        super().__init__(cloud, [placement.hourly_usd for placement in world.job.placements], 0)
        self._world = world
        self.shortages = {}
        """For a zone, how many VMs it can hold, and until when."""

    def capacity(self, placement):
        placement = self._world.job.placements[placement]
        room, until = self.shortages.get(placement.zone, (0, 0))
        return room if placement.spot and self.now < until else math.inf

    def seconds_in(self, state):
        most = {REQUESTED: 3, REFUSED: 3, STARTING: 4, DELETING: LONGEST_DELETION}[state]
        return self._world.chance.randint(1, most)

    def changed(self, vm):
        self._world.vm_changed(vm)

    def resize(self, placement, size):
        self._world.before_resize(placement, size)
        super().resize(placement, size)


class MovingWorld(World):
    node = Node

    def __init__(self, seed, only=None):
        """With `only`, the schedule has that one kind of fault."""
        super().__init__(seed)
        chance = self.chance
        self.is_killer = self.keeps_names = False
        self.is_broken = chance.random() < 0.05
        self.job = dataclasses.replace(
            self.job,
            nodes=min(self.job.nodes, 4),
            created=0,
            deadline=DEADLINE,
            timings=MOVING,
            failover=self._failover(),
        )
        kinds = chance.sample(OF_CAPACITY, 2) + chance.sample(
            OF_THE_WATCHDOG + OF_THE_BUCKET + FAULTS[::2], chance.choice([0, 0, 1, 2])
        )
        times = (chance.randint(0, 2 * self.total + 40) for _ in range(chance.randint(1, 6)))
        self.faults = sorted((at, only or chance.choice(kinds)) for at in times)
        self.kinds = [kind for _, kind in self.faults]

        cloud = chance.choice(list(WATCHDOGS))
        self.market, self._coming, self._vms = _Zones(self, cloud), [], {}
        bucket = Bucket(self, self._before_watchdog_reads)
        self.watchdog = WATCHDOGS[cloud](self.job, self.market, bucket, self._pass_time, self._request)
        self._ticks, self._phase = [], chance.randrange(TICK)
        self._blind_until = self._slow_until = self._lossy_until = self._troubled_until = 0
        self._ended_at = self._hung_at = math.inf
        self._apart = self._incomplete = self._silent = 0
        self._was_complete = set()

    def _failover(self):
        chance, zones = self.chance, [f"zone-{number}" for number in range(self.chance.randint(1, 3))]
        placements = [(zone, True, PRICE * chance.choice([1, 1, 2])) for zone in zones]
        finish_by = chance.choice([None, None, 2 * self.total + 200])
        if finish_by:
            placements += [(zone, False, 3 * PRICE) for zone in zones[:2]]
        return Failover(
            tuple(Placement(number, zone, "", "", *rest) for number, (zone, *rest) in enumerate(placements)),
            max_usd=chance.choice([None, None, None, 60 * self.job.nodes]),
            capacity_wait=chance.choice([None, None, None, 100]),
            finish_by=finish_by,
            training_time=self.total + 25,
        )

    def begin(self):
        self._observer.put_lease(MOVING.lease)
        self._observer.put_route(plan_route(self.job, self.history, 0))
        self._observer.append_move(first_move(self.job, 0))

    def run(self):
        self.begin()
        while not self.deleted:
            require(self.now < DEADLINE + 400, "a group or the watchdog is left")
            self.second()
        self._check_ending()
        self._check_cost()
        self.check_kept()

    # The cloud

    def vm_changed(self, vm):
        node = next((node for node in self.nodes if node.vm == vm.name), None)
        if vm.state == UP and not self.is_broken and self.now < self._hung_at:
            self._coming.append((self.now + self.slow_thing(1, 5), vm))
        if vm.state == DELETING and node and node.dies_at == math.inf:
            node.give_notice(LONGEST_DELETION)
        if vm.state is None and node:
            node.dead = True
            self.nodes.remove(node)

    def _boot(self):
        self.market.advance(1)
        for at, vm in self._coming:
            if at <= self.now and vm.state == UP:
                self._vms[vm.name] = vm
                self.nodes.append(self.node(self, vm.name, vm.placement))
        self._coming = [(at, vm) for at, vm in self._coming if at > self.now]

    def _remove(self, node):
        self.market.take(self._vms[node.vm])

    def delete_groups(self):
        for placement in range(len(self.market.groups)):
            self.market.delete(placement)

    # The watchdog

    def _guard(self):
        if self.now > self._stopped_at + 20 and self._ended_at == math.inf:  # `destroy` is killed before it deletes
            self._observer.put_ended(self.job, Reason.DESTROYED, self.now)
            self._decide(lambda history: history.stop.outcome(self.now))
        if self.watchdog.exists and self.now % TICK == self._phase:
            self._ticks.append({"began": self.now, "is_blind": False})
            self.watchdog.tick()
            self._ticks.pop()
        has_groups = any(group.exists for group in self.market.groups)
        require(self.watchdog.exists or not has_groups, "the watchdog went before its groups")
        self.deleted = not self.watchdog.exists
        self._check_vms()
        if self.now % 10 == 0:
            self._check_readers()

    def _pass_time(self, seconds):
        """Later ticks begin meanwhile, so they overlap this one."""
        for _ in range(seconds if len(self._ticks) < 6 else 0):
            if not self.deleted:
                self.second()

    @contextlib.contextmanager
    def _request(self, request):
        if self.now < self._slow_until and self.chance.random() < 0.05:
            self._slow_until = 0
            self._pass_time(self.chance.randint(1, SLOWEST_REQUEST))
            self._slow_until = self._troubled_until = self.now + 30
        yield
        if self.now < self._lossy_until and self.chance.random() < 0.1:
            raise Refusal(0, "The reply was lost.")

    def _before_watchdog_reads(self):
        if self.now < max(self.outage_until, self._blind_until):
            self._ticks[-1]["is_blind"] = True
            raise StorageError("no answer")

    # Faults

    def _inject(self, kind):
        chance, market, move = self.chance, self.market, self._observer.last_move()
        present = self.job.placements[move.placement]
        if kind in ("zone", "drought"):
            zones = [present.zone] if kind == "zone" else [placement.zone for placement in self.job.placements]
            until = self.now + chance.choice([20, 20, 60, 60, 150, 150, 2000])
            market.shortages |= {zone: (chance.randrange(self.job.nodes), until) for zone in zones}
            self._preempt(market.groups[move.placement].having(*BILLED)[min(9, market.capacity(move.placement)) :])
        elif kind == "drill":
            closed = list(move.closed_until)
            closed[move.placement] = self.now + 60
            self._observer.append_move(dataclasses.replace(move, number=move.number + 1, closed_until=tuple(closed)))
            self._preempt(market.groups[move.placement].having(*BILLED))
        elif kind == "slow ticks":
            self._slow_until = self.now + 60
        elif kind == "lost replies":
            self._lossy_until = self._troubled_until = self.now + 60
        elif kind == "blind":
            self._blind_until = self.now + chance.choice([15, 100, 300])
        elif kind == "long outage" and self.now > self.outage_until + 30:
            self.outage_until = self.now + 250
            self.kinds.append("outage")
        elif kind == "lease lapses" and "cut off" not in self.kinds:
            for node in self.nodes:
                node.cut_until = self.now + MOVING.lease + MOVING.recheck // 2
            self.kinds.append("cut off")
            self.total += 2 * MOVING.lease  # so that there is training left to lose
        elif kind == "deleted by hand" and move.state == "complete" and market.cloud == "gcp":
            market.delete(move.placement)
        elif kind == "agents hang":
            self._hung_at = min(self._hung_at, self.now)
            for node in self.nodes:
                node.dead = True
            self._coming = []
        elif kind == "ended unseen":
            self._observer.put_ended(self.job, Reason.DESTROYED, self.now)
        elif kind in FAULTS:
            super()._inject(kind)

    def _preempt(self, vms):
        has_notice = self.chance.random() < 0.7
        for vm in vms:
            node = next((node for node in self.nodes if node.vm == vm.name), None)
            if not (node and has_notice):
                self.market.take(vm)
            elif node.dies_at == math.inf:
                node.give_notice(8)

    # The invariants

    @property
    def _is_troubled(self):
        """The watchdog cannot be held to its times while it is blind or slow, nor just after."""
        return self.now < max(self.outage_until, self._blind_until, self._troubled_until) + 3 * TICK

    def before_resize(self, placement, size):
        group = self.market.groups[placement]
        if not self._ticks or group.is_deleted:
            return
        tick, attempt = self._ticks[-1], self.history.open_attempt
        if size > group.size:
            require(not tick["is_blind"], "a watchdog that cannot read the bucket starts VMs")
            require(tick["began"] <= self._ended_at, "VMs are started for a run that has ended")
            is_replacement = self._observer.last_move().state == "complete"
            require(tick["began"] < DEADLINE or is_replacement, "VMs are started after the deadline")
            is_late = self.now >= (self.job.failover.finish_by or math.inf) - 1.02 * (self.total + 25) - 150
            require(self.job.placements[placement].spot or is_late, "on-demand VMs are used while there is slack")
        elif size == 0 and attempt and set(self.kinds) <= {"zone", "drought", "notice"} and self._ended_at == math.inf:
            ranks = self.processes[attempt.number].values()
            busy = [one for one in ranks if not one.uploaded and not one.node.dead and not one.node.has_notice()]
            is_theirs = attempt.start.placement == placement and self.now - attempt.start.at > 3 * TICK
            require(not (busy and is_theirs and self.now < DEADLINE), "a survivor is deleted before it has uploaded")
        move, is_undisturbed = self._observer.last_move(), set(self.kinds) <= {"zone", "drought", "notice", "vanish"}
        is_released = size == 0 and group.size and move.state == "released" and not move.tried and group.having(UP)
        if is_released and is_undisturbed and not self.job.failover.finish_by:
            require(self.now - move.waiting_since >= MOVING.placement_wait, "a replacement gets no time to come")

    def on_write(self, key, data, existed):
        if "/moves/" in key:
            require(not existed, "a move was overwritten")
        if key.endswith("/ended"):
            self._ended_at = min(self._ended_at, self.now)
        before = len(self.history.attempts)
        super().on_write(key, data, existed)
        if len(self.history.attempts) > before:
            self._check_start(self.history.attempts[-1].start)

    def _check_start(self, start):
        placements = {self._vms[member.vm].placement for member in start.members}
        require(placements == {start.placement}, "an attempt is not in the placement that it names")
        move = self._observer.last_move()
        is_closed = (10 if self.skewed else 0) < move.closed_until[start.placement] - self.now < 55  # by a node's clock
        require(not is_closed or "freeze" in self.kinds, "an attempt starts in a zone that a drill has closed")

    def _check_vms(self):
        groups, nodes = self.market.groups, self.job.nodes
        billed = [len(group.having(*BILLED)) for group in groups]
        self._apart = self._apart + 1 if sum(map(bool, billed)) > 1 and not self._is_troubled else 0
        require(self._apart <= (20 if "slow ticks" in self.kinds else 0), "two placements have VMs")

        is_in_use = self.history.open_attempt and any(not node.dead for node in self.nodes)
        is_incomplete = 0 < max(billed) < nodes and not is_in_use and not self._is_troubled
        self._incomplete = self._incomplete + 1 if is_incomplete else 0
        require(self._incomplete <= 60, "an incomplete cluster bills on")

        is_silent = max(billed) == nodes and (self.is_broken or self.now > self._hung_at) and not self._is_troubled
        self._silent = self._silent + 1 if is_silent else 0
        require(self._silent <= MOVING.lease + MOVING.recheck + 6 * TICK, "a silent cluster bills on")
        self._was_complete |= {number for number, group in enumerate(groups) if len(group.having(UP)) == nodes}
        require(self.now <= self._ended_at + 25 or not any(billed) or self._is_troubled, "VMs outlive the run's end")
        has_finished = any(node.left and not node.has_notice() for node in self.nodes)
        is_cut_off = not {"outage", "cut off"}.isdisjoint(self.kinds)
        require(self._ended_at < math.inf or not has_finished or is_cut_off, "an ended run looks like one that waits")

    def _status(self):
        evidence = self._observer.liveness_evidence(self.job, bool(self.history.outcome))
        return status(self.job, self.history, evidence, self.now)

    def _check_readers(self):
        is_ending = self._ended_at < math.inf or self.now > DEADLINE or self.now > self._hung_at or self.is_broken
        is_cut_off = {"blind", "outage", "deleted by hand"} & set(self.kinds)
        require(is_ending or is_cut_off or not self._status().inferred, "a reader takes a live run for a lost one")

    def _check_ending(self):
        failover, kinds, outcome = self.job.failover, set(self.kinds), self._status().outcome
        ended = self._observer.ended()
        reason = ended.reason if ended and not self.history.outcome else outcome and outcome.reason
        allowed = {Reason.COMPLETED}
        if {"destroy", "ended unseen"} & kinds:
            allowed.add(Reason.DESTROYED)
        if self.really_failed:
            allowed.add(Reason.COMMAND_FAILED)
        if self.is_broken or {"agents hang", "deleted by hand"} & kinds:
            allowed |= {Reason.LOST, Reason.BOOT_FAILED}
        if failover.max_usd:
            allowed.add(Reason.COST_LIMIT)
        if self._ended_at >= DEADLINE - 10:  # a node's clock may be that far ahead
            allowed |= {Reason.TIME_LIMIT, Reason.NO_CAPACITY}
        if failover.capacity_wait and self._ended_at >= failover.capacity_wait:
            allowed.add(Reason.NO_CAPACITY)
        require(reason in allowed, f"it ended as {reason}")

        is_unlimited = not (failover.max_usd or failover.capacity_wait or self.is_broken)
        has_room = any(self.market.capacity(one.number) >= self.job.nodes for one in self.job.placements)
        only_capacity = kinds <= {"zone", "drought"} and is_unlimited
        if only_capacity and has_room and all(not 280 < until < 1000 for _, until in self.market.shortages.values()):
            require(reason is Reason.COMPLETED, "a run that had room did not finish")
        if only_capacity and failover.finish_by:
            require(outcome.at <= failover.finish_by, "finish_by was missed")
        if self.is_broken and not {"zone", "drought", "drill", "slow ticks", "blind"} & kinds:
            require(len(self._was_complete) <= 1, "a broken image tours the zones")
        if kinds == {"deleted by hand"} and reason is not Reason.COMPLETED:
            require(len(self._was_complete) <= 1, "a run whose group was deleted started again elsewhere")

    def _check_cost(self):
        job, market = self.job, self.market
        if budget := job.failover.max_usd:
            overrun = job.max_hourly_usd * (MOVING.overdue + MOVING.recheck + 3 * TICK + LONGEST_DELETION) / 3600
            is_timely = not {"slow ticks", "lost replies"} & set(self.kinds)
            require(market.usd <= budget + overrun or not is_timely, "the run cost more than the preview's worst case")
        reported = usage(job, self._observer.last_move(), self.now).usd
        if not {"blind", "outage", "slow ticks", "lost replies"} & set(self.kinds):
            # It sees a VM only once it is up, and not while it is being deleted.
            unseen = sum(self._seconds_unseen(group) for group in market.groups)
            require(reported >= market.usd - unseen, "the reported cost is too low")

    def _seconds_unseen(self, group):
        return group.allocations * (4 + TICK + LONGEST_DELETION) * group.price / 3600


def simulate(seed, only=None):
    return run_world(MovingWorld(seed, only))
