"""One seeded schedule of faults, on the product's own agent loop, decisions, log and merging. Time is whole seconds."""

import contextlib
import itertools
import logging
import math
import random
from collections import defaultdict
from types import SimpleNamespace
from unittest import mock

from tests.lifecycle.model import Bucket, Work, require
from tests.support.jobs import job
from trainctl.agent.protocol import loop, peers
from trainctl.agent.protocol.decide import MAX_LOSSES_IN_A_ROW, Finish, Leave
from trainctl.errors import StorageError
from trainctl.records.log import Cause, Checkpoint, Close, End, History, Outcome, Start, Stop, decode_entry
from trainctl.records.nodes import Phase
from trainctl.records.reasons import Reason
from trainctl.records.timings import Timings
from trainctl.sdk import contract
from trainctl.store import checkpoints, rounds, run

TIMINGS = Timings(poll=1, heartbeat=2, lost_after=12, grace=5, failure_grace=2, lease=60, recheck=30)
FAULTS = (
    "notice",
    "notice",
    "shutdown",
    "vanish",
    "vanish",
    "freeze",
    "cut off",
    "outage",
    "crash",
    "corrupt",
    "destroy",
)
HORIZON = 900


class _Gone(Exception):
    """The node died in the middle of a request."""


class Node:
    """A VM: its agent's host and clock."""

    address = "10.0.0.1"

    def __init__(self, world, vm, placement=0):
        self.world, self.vm, self.placement = world, vm, placement
        self._skew = world.chance.uniform(-10, 10) * world.skewed
        self.dead = self.busy = self.left = self._has_notice = False
        self.frozen_until = self.cut_until = self.freeze_for = 0
        self.hears_at = self.dies_at = math.inf
        self.booted = world.now
        self.store = run.RunStore(Bucket(world, self._before_request, world.loses_reply), world.job.id)
        self.work = Work(self, self.store)
        self.agent = loop.Agent(world.job, self.store, self, lambda node_id, wake: self.work, self)
        self._begun = False

    def time(self):
        return self.world.now + self._skew

    def monotonic(self):
        return self.world.now - self.booted

    def sleep(self, seconds):
        pass

    def has_notice(self):
        return self._has_notice

    def watch(self, on_notice):
        pass

    def delete_secrets(self):
        raise AssertionError("the job has none")

    def delete_groups(self, job):
        self.world.delete_groups()

    def give_notice(self, seconds):
        """The watching thread may hear of it a little late."""
        now = self.world.now
        self._has_notice, self.hears_at, self.dies_at = True, now + self.world.chance.choice([0, 0, 5]), now + seconds

    def _before_request(self):
        world = self.world
        world.requests += 1
        if self.freeze_for and world.chance.random() < 0.3:  # between any two requests
            self.frozen_until, self.freeze_for = world.now + self.freeze_for, 0
            while world.now < self.frozen_until and not world.deleted:
                world.second()
        elif world.chance.random() < 0.03:
            world.chance.choice(world.nodes).step(advance=False)
        if self.dead or world.deleted:
            raise _Gone
        if world.now < max(world.outage_until, self.cut_until):
            raise StorageError("no answer")

    def step(self, advance=True):
        if self.busy or self.dead or self.left:
            return
        self.busy = True
        with contextlib.suppress(_Gone):
            self._step(advance)
        self.busy = False

    def _step(self, advance):
        if not self._begun:
            with contextlib.suppress(StorageError):
                self.store.replay()
                self.agent.begin()
                self._begun = True
            return None
        if self.world.now >= self.hears_at:
            self.hears_at = math.inf
            self.agent.notice()
        if advance:
            self.work.advance()
        for _ in range(8):
            action = self.agent.tick()
            if isinstance(action, Finish | Leave):
                self.left = True
                return self.agent.end(action)
            if action is None:
                process, attempt = self.work.process, self.store.history.open_attempt
                is_stale = process and process.alive and not (attempt and attempt.number == process.attempt)
                require(not is_stale or process.signalled, "a rank of a closed attempt trains on")
                return None
        return None


class World:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        size = chance.choice([1, 1, 2, 2, 2, 3, 3, 4, 5, chance.randint(6, 16)])
        self.watchdog = chance.random() < 0.5
        self_delete = not self.watchdog or chance.random() < 0.5
        self.job = job(
            nodes=size, timings=TIMINGS, deadline=10**6, retries=chance.randint(0, 1), self_delete=self_delete
        )
        self.script = chance.choice(["replicated", "sharded", "sharded", "exits 0", "ignores it"])
        self.is_killer = chance.random() < 0.02
        self.total, self.every = chance.choice([8, 20, 40, 100]), chance.choice([2, 7, 15])
        self.keeps_names, self.skewed, self._lossy = (chance.random() < 0.5 for _ in range(3))
        kinds = chance.sample(FAULTS, chance.randint(1, 3))
        self.faults = sorted(
            (chance.randint(0, self.total + 25), chance.choice(kinds)) for _ in range(chance.randint(0, 4))
        )
        self.kinds = [kind for _, kind in self.faults]

        self.now, self.outage_until, self.deleted, self.requests = 0, 0, False, 0
        self.objects, self.versions = defaultdict(dict), itertools.count()
        self.history, self.corrupted, self.really_failed = History(), set(), set()
        self.processes, self._expected_step = defaultdict(dict), {}
        self._names = itertools.count(size)
        self._observer = run.RunStore(Bucket(self), self.job.id)
        self._checkpoints = checkpoints.CheckpointStore(self._observer)
        self.nodes, self._coming = [], [(chance.randint(0, 5), f"vm-{index}") for index in range(size)]
        self._stopped_at = math.inf

    def token(self, *_):
        return f"{self.chance.getrandbits(48):012x}"

    def slow_thing(self, least, most):
        """How many seconds it takes."""
        return self.chance.randint(least, most)

    def loses_reply(self):
        return self._lossy and self.chance.random() < 0.03

    def files_of(self, step):
        own = [f"rank-{rank}.pt" for rank in range(self.job.nodes)] if self.script != "replicated" else ["state.pt"]
        return [f"{contract.entry_name(step)}/{name}" for name in (contract.INDEX, *own)]

    def run(self):
        self._observer.put_lease(self.job.timings.lease)
        while not self.deleted:
            require(self.now < HORIZON, "the group is left")
            self.second()
        outcome, failures = self.history.outcome, len(self.really_failed)
        require(outcome, "the watchdog deleted a run that was well")
        allowed = {Reason.LOST} if self.is_killer else {Reason.COMPLETED}
        allowed |= {Reason.DESTROYED} if self.history.stop else set()
        allowed |= {Reason.COMMAND_FAILED} if failures > self.job.retries else set()
        require(outcome.reason in allowed, f"it ended as {outcome.reason}")
        if set(self.kinds) <= {"outage"} and not self.is_killer:
            require(len(self.history.attempts) == 1, "an outage alone ended an attempt")
        require(len(self.history.attempts) <= MAX_LOSSES_IN_A_ROW * (1 + len(self.kinds)), "too many attempts")
        self.check_kept()

    def delete_groups(self):
        self.deleted = True

    def second(self):
        self.now += 1
        while self.faults and self.faults[0][0] <= self.now:
            self._inject(self.faults.pop(0)[1])
        for node in [node for node in self.nodes if self.now >= node.dies_at]:
            self._remove(node)
        self._boot()
        for ranks in list(self.processes.values())[-3:]:
            self._train(ranks)
        for node in self.chance.sample(self.nodes, len(self.nodes)):
            node.step()
        self._guard()

    def _boot(self):
        self.nodes += [Node(self, vm) for at, vm in self._coming if at <= self.now]
        self._coming = [(at, vm) for at, vm in self._coming if at > self.now]

    def _guard(self):
        if self.now > self._stopped_at + 20:  # `destroy` waits only so long for the agents
            self._decide(lambda history: history.stop.outcome(self.now))
            self.deleted = True
        if self.watchdog and self.now % 10 == 0 and self.now > self.outage_until:
            self.deleted |= self.now > self._observer.lease_expires() + TIMINGS.recheck

    def _decide(self, entry_for):
        self._observer.decide(entry_for)

    def _inject(self, kind):
        chance, node = self.chance, self.chance.choice(self.nodes or [None])
        process = node and node.work.process
        if kind == "outage" and self.now > self.outage_until + 30:
            self.outage_until = self.now + chance.randint(3, 30)
        elif kind == "destroy":
            self._decide(lambda history: None if history.stop else Stop(self.now, Reason.DESTROYED, ""))
            self._stopped_at = min(self._stopped_at, self.now)
        elif kind == "corrupt":
            self.corrupted |= {self.history.resume_from(self.job.keep)} - {None}
        elif node is None:
            return
        elif kind in ("notice", "shutdown") and node.dies_at == math.inf:
            node.give_notice(chance.choice([2, 8, 20]))
            if kind == "shutdown" and process:  # the system ends the job before the agent has heard
                process.exit(chance.choice([0, 1]))
        elif kind == "vanish":
            self._remove(node)
        elif kind == "freeze":
            node.freeze_for = chance.choice([3, 8, 25])
        elif kind == "cut off":
            node.cut_until = self.now + chance.randint(3, 25)
        elif kind == "crash" and process and process.alive:
            process.exit(7)
            self.really_failed.add(process.attempt)

    def _remove(self, node):
        node.dead = True
        self.nodes.remove(node)
        self._coming.append(
            (self.now + self.slow_thing(1, 15), node.vm if self.keeps_names else f"vm-{next(self._names)}")
        )

    def _train(self, ranks):
        now, running = self.now, [process for process in ranks.values() if process.alive]
        awake = [process for process in running if process.node.frozen_until <= now]
        for process in awake:
            if now >= process.kill_at:
                process.exit(137)
            elif now >= process.exit_at:
                process.exit(0 if process.finished else 1)
            elif not process.finished and any(not other.alive and not other.finished for other in ranks.values()):
                process.exit_at = min(process.exit_at, now + self.chance.choice([0, 1, 2, 1000]))  # a broken connection
        for process in running:
            if process.node.frozen_until - now > 6 and not process.finished and self.chance.random() < 0.3:
                process.exit_at = now  # its own connections time out
        if len(awake) < self.job.nodes or not all(process.alive and not process.finished for process in awake):
            return
        if self.is_killer:
            self._remove(self.chance.choice(awake).node)
            return
        stop = self.script in ("replicated", "sharded") and any(process.signalled for process in awake)
        writer = min(awake, key=lambda process: (process.node.has_notice(), process.rank))
        for process in awake:
            process.step += 1
            if (stop or process.step % self.every == 0) and (self.script != "replicated" or process is writer):
                process.saved = process.step
            if stop:
                process.exit(143)
            elif process.step >= self.total:
                process.finished, process.exit_at = True, now + self.chance.choice([0, 1, 3, 20])

    def on_launch(self, start, process, phase):
        require(process.rank not in self.processes[start.attempt], "a rank is held twice")
        require(phase is Phase.READY, "a node trains before its setup has ended")
        require(process.step == self._expected_step[start.attempt], "a rank begins with a stale checkpoint")
        require(process.node.work.restored, "a rank begins before its node has restored")
        require(process.node.work.restored.rank in (None, process.rank), "a rank begins with another's shards")
        self.processes[start.attempt][process.rank] = process

    def on_write(self, key, data, existed):
        if "/log/" not in key:
            return
        require(not existed, "an entry of the log was overwritten")
        require(not self.history.outcome, "something follows the outcome")
        entry, attempt = decode_entry(data, key), self.history.open_attempt
        ranks = self.processes[attempt.number] if attempt else {}
        if isinstance(entry, End | Close | Checkpoint):
            require(attempt and attempt.number == entry.attempt, "an entry is for an attempt that is not open")
        match entry:
            case Start():
                require(len({member.vm for member in entry.members}) == self.job.nodes, "it starts with too few nodes")
                self._expected_step[entry.attempt] = self._published_step()
            case End(cause=Cause.LOST) if entry.rank in ranks and ranks[entry.rank].node.dead:
                marks = self.objects[self._observer.keys.marks(entry.attempt)]
                done_at = marks[name][1].modified if (name := f"{entry.rank}.done") in marks else math.inf
                require(
                    done_at > self.now - 2 or "freeze" in self.kinds,
                    "the loss of a node that was done ended the attempt",
                )
            case Close():
                require(
                    entry.cause is not Cause.FAILED or entry.attempt in self.really_failed, "a preemption spent a retry"
                )
                self._check_close(ranks)
            case Checkpoint(manifest=str()):
                self._check_whole(entry.manifest)
                require(entry.step >= self._published_step(), "a stale checkpoint was published")
            case Outcome(reason=Reason.COMPLETED):
                done = [process for process in ranks.values() if process.finished and process.uploaded]
                require(len(done) == self.job.nodes, "a false success")
        self.history = self.history.after(entry)

    def _published_step(self):
        return next((kept.step for kept in self.history.kept(self.job.keep)), 0)

    def _check_close(self, ranks):
        marks = {
            int(name.partition(".")[0]) for name in self.objects[self._observer.keys.marks(len(self.history.attempts))]
        }
        steps = {process.saved for rank, process in ranks.items() if rank in marks}
        if len(marks) == self.job.nodes == len(ranks) and {"freeze", "cut off", "outage"}.isdisjoint(self.kinds):
            newest = max(filter(None, steps), default=0) if self.script == "replicated" or len(steps) == 1 else 0
            require(self._published_step() >= newest, "a checkpoint that was saved is not published")
        if (
            self.job.nodes == 1
            and self.keeps_names
            and not self.skewed
            and set(self.kinds) <= {"vanish", "crash", "corrupt"}
        ):
            require(
                self.history.open_attempt.end.cause is Cause.FAILED or self.now - self.nodes[0].booted < 8,
                "a replacement waited for its own VM's old node to fall silent",
            )

    def _check_whole(self, name):
        manifest, blobs = self._checkpoints.manifest(name), self.objects[self._observer.keys.blobs]
        require(
            sorted(file.path for file in manifest.files) == sorted(self.files_of(manifest.step)), "a torn checkpoint"
        )
        require(all(file.blob in blobs for file in manifest.files), "a checkpoint has lost a blob")

    def check_kept(self):
        for kept in self.history.kept(self.job.keep):
            self._check_whole(kept.manifest)


def simulate(seed):
    return run_world(World(seed))


def run_world(world):
    """Raises Violation if the schedule breaks a promise."""
    with contextlib.ExitStack() as patches:
        for module in (run, checkpoints, rounds, peers):  # in turn, so that a seed always gives the same
            patches.enter_context(mock.patch.object(module, "in_parallel", lambda f, items, *_: list(map(f, items))))
        patches.enter_context(mock.patch.object(loop, "secrets", SimpleNamespace(token_hex=world.token)))
        patches.enter_context(
            mock.patch.object(loop, "retry_for", return_value=lambda function, *rest: function(*rest))
        )
        logging.disable(logging.WARNING)
        patches.callback(logging.disable, logging.NOTSET)
        world.run()
    return world
