"""Watches for a hang: tells the log when the whole attempt has made no progress, and prints the ranks' stacks."""

import contextlib
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable

import psutil

from trainctl.agent.commands.command import Command
from trainctl.agent.health.progress import PAUSE_FACTOR, ProgressClock
from trainctl.agent.health.stacks import StackReader
from trainctl.agent.hooks import Hooks
from trainctl.agent.node import Node
from trainctl.errors import CloudError
from trainctl.records import codec
from trainctl.records.log import Entry, History, Stall, Start
from trainctl.records.nodes import Phase, StackDump
from trainctl.sdk.hooks import link
from trainctl.store.run import RunStore

STACKS_OF_WORK = 3
"""A process that is seen with this many different stacks is working."""
SAMPLES = 4
BYTES_OF_WORK = 2**20
REQUEST_SECONDS = 300


class StallWatcher:
    def __init__(
        self, node: Node, start: Start, rank: int, clock: ProgressClock, hooks: Hooks, command: Command
    ) -> None:
        self._node, self._start, self._rank = node, start, rank
        self._clock, self._hooks, self._command = clock, hooks, command
        self._run = RunStore(node.run.bucket, node.job.id)  # the loop's own is not for other threads
        self._stacks = StackReader(hooks.folder / link.STACKS, command.family, rank * node.job.processes)
        self._seen_stacks = defaultdict[int, set[str]](set)
        self._bytes: int | None = None
        self._shown: Stall | None = None
        self._answered: set[str] = set()
        self.is_over_limit = False

    def watch(self, until: threading.Event, files: Callable[[], object]) -> None:
        """`files` returns something that changes when the checkpoint folders do."""
        timings, looked, last_files = self._node.job.timings, time.monotonic(), files()
        while not until.wait(timings.poll) and not self._command.signalled:
            with contextlib.suppress(CloudError):
                self._answer_requests()
                self._show_stacks()
                if time.monotonic() - looked >= timings.heartbeat:
                    if time.monotonic() - looked > timings.heartbeat + timings.lost_after or last_files != files():
                        self._clock.note_activity(time.time())  # it is saving, or the machine was asleep
                    looked, last_files = time.monotonic(), files()
                    self._look()

    def _look(self) -> None:
        job, history = self._node.job, self._node.run.history
        factor = PAUSE_FACTOR if self._hooks.is_paused else 1
        limit = factor * (job.stall or math.inf)
        patience = min(limit, factor * self._clock.patience(job.timings.stall_warning))
        if self._clock.has_begun and self._clock.quiet_for(time.time()) >= patience / 2:
            self._look_for_work()
        else:
            self._seen_stacks.clear()
            self._bytes = None
        quiet_for, stall = self._clock.quiet_for(time.time()), history.stall
        if stall and stall.since and time.time() - quiet_for > stall.at:
            self._tell(None)
        elif (
            self._clock.has_begun and quiet_for >= patience and (quiet_for := self._of_all_nodes(quiet_for)) >= patience
        ):
            if not stall:
                self._tell(quiet_for)
            elif quiet_for >= limit and time.time() - stall.at > 2 * job.timings.heartbeat + 1:  # the stacks come first
                self.is_over_limit = True
                self._node.wake()

    def _look_for_work(self) -> None:
        """An evaluation or a save that prints nothing still moves from line to line, or reads and writes."""
        for _ in range(SAMPLES):
            for stack in self._stacks.read():
                self._seen_stacks[stack.pid].update(thread.partition("\n")[2] for thread in stack.threads[:1])
        before, self._bytes = self._bytes, self._bytes_moved()
        has_moved_bytes = before is not None and self._bytes - before > BYTES_OF_WORK
        if has_moved_bytes or any(len(stacks) >= STACKS_OF_WORK for stacks in self._seen_stacks.values()):
            self._clock.note_activity(time.time())

    def _bytes_moved(self) -> int:
        total = 0
        for process in self._command.family():
            with contextlib.suppress(psutil.Error, AttributeError):  # only Linux counts them
                counters = process.io_counters()
                total += counters.read_chars + counters.write_chars
        return total

    def _of_all_nodes(self, own: float) -> float:
        """Returns how long all nodes have been quiet. Of those that have seen steps, only the lowest rank reads on."""
        least = own
        for rank, member in enumerate(self._start.members):
            if rank != self._rank and (beat := self._run.heartbeat(member.node)) and beat.phase is Phase.RUNNING:
                if rank < self._rank and beat.progress_at:
                    return 0
                least = min(least, beat.quiet_for)
        return least

    def _tell(self, quiet_for: float | None) -> None:
        def entry(history: History) -> Entry | None:
            attempt, now = self._start.attempt, time.time()
            if not history.is_running(attempt):
                return None
            if quiet_for and any(stall.since is None and stall.at > now - quiet_for for stall in history.stalls):
                return None  # a node has made progress since the heartbeat that was read
            if (quiet_for is None) == (history.stall is None):
                return None
            return Stall(now, attempt, None if quiet_for is None else now - quiet_for)

        self._run.decide(entry)

    def _show_stacks(self) -> None:
        stall = self._node.run.history.stall
        if stall and stall.since and stall != self._shown:
            self._shown = stall
            text = f"the job has made no progress for {stall.at - stall.since:.0f} s. This is where its ranks are."
            self._node.logs.say(text, self._start.attempt)
            self._node.logs.write(self._stack_lines(), self._start.attempt)

    def _answer_requests(self) -> None:
        run = self._node.run
        for request in run.history.stack_requests:
            is_ours = request.attempt == self._start.attempt and request.rank in (None, self._rank)
            if is_ours and request.token not in self._answered and time.time() - request.at < REQUEST_SECONDS:
                answer = codec.encode(StackDump(tuple(self._stack_lines())))
                run.bucket.put(run.keys.stacks(request.token, self._rank), answer)
                self._answered.add(request.token)

    def _stack_lines(self) -> list[str]:
        lines = [line for stack in self._stacks.read() for line in stack.lines()]
        return self._command.masked(lines) or ["No Python process that has trainctl's hooks is running on this node."]
