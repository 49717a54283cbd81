"""A run's log lines and phases, as they come."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from trainctl.errors import CloudError
from trainctl.progress import Progress
from trainctl.records.log import Cause, History
from trainctl.records.nodes import Phase
from trainctl.records.status import Status
from trainctl.store.bucket import in_parallel
from trainctl.store.logs import LogReader
from trainctl.views.runs import Run
from trainctl.views.story import warnings

OUTAGE_PATIENCE = 600


@dataclass(frozen=True)
class Line:
    at: float
    node: int | None
    """The rank. None for a VM that has not been given one yet."""
    vm: str
    attempt: int
    text: str

    @property
    def label(self) -> str:
        return f"node-{re.split('[-_]', self.vm)[-1] if self.node is None else self.node}"


class Lines:
    def __init__(self, run: Run, node: int | None = None) -> None:
        self._run = run
        self._node = node
        self._reader = LogReader(run.store, run.store.keys.logs)

    def new(self) -> Iterator[Line]:
        history = self._run.store.replay()
        if self._node is not None and not history.attempts and not self._run.status().outcome:
            return  # whose lines these are is not known until the nodes have ranks
        ranks = _ranks(history)
        for vm, line in self._reader.new_lines():
            if line.attempt > len(history.attempts):
                ranks = _ranks(history := self._run.store.replay())
            rank = ranks.get((line.attempt, vm))
            found = Line(line.at, rank, vm, line.attempt, line.text)
            if self._node is None or found.label == f"node-{self._node}":
                yield found


def _ranks(history: History) -> dict[tuple[int, str], int]:
    """By attempt and VM. Setup, which is attempt 0, takes the VM's first rank."""
    ranks: dict[tuple[int, str], int] = {}
    for attempt in history.attempts:
        for rank, member in enumerate(attempt.start.members):
            ranks[attempt.number, member.vm] = rank
            ranks.setdefault((0, member.vm), rank)
    return ranks


def follow(run: Run, progress: Progress, on_line: Callable[[Line], None] | None, node: int | None = None) -> Status:
    """Returns when the run has ended, with every line passed on."""
    lines, told = Lines(run, node), ""
    failing_since: float | None = None
    warned: set[str] = set()
    while True:
        try:
            found = run.settled_status()
            phase = "" if found.outcome else _phase(run, found)
            if phase and phase != told:
                progress.phase(told := phase)
            for warning in (warning for warning in warnings(found) if warning not in warned):
                warned.add(warning)
                progress.warn(warning)
            if on_line:
                for line in lines.new():
                    on_line(line)
            if found.outcome:
                return found
            failing_since = None
        except CloudError as error:
            if failing_since is None:
                failing_since = time.monotonic()
                progress.warn(f"{error} The run goes on by itself. Trying again.")
            if time.monotonic() - failing_since > OUTAGE_PATIENCE:
                raise
        time.sleep(2 * run.job.timings.poll)


def _phase(run: Run, found: Status) -> str:
    history, nodes = found.history, run.job.nodes
    if history.stop:
        return f"Stopping ({history.stop.reason})"
    if not (attempt := history.open_attempt):
        return "Waiting for nodes, to start again" if history.attempts else _boot_phase(run)
    if not attempt.end:
        step = next((one.step for one in history.checkpoints if one.manifest == attempt.start.checkpoint), None)
        resumed = f", from {'a checkpoint' if step is None else f'step {step}'}" * bool(attempt.start.checkpoint)
        return (
            f"Running on {nodes} node{'s' * (nodes > 1)}"
            + f", attempt {attempt.number}" * (attempt.number > 1)
            + resumed
        )
    what = {Cause.FAILED: "failed", Cause.NOTICE: "is being taken away", Cause.LOST: "is lost"}[attempt.end.cause]
    return f"Node {attempt.end.rank} {what}" + ", so the others are stopping" * (nodes > 1)


def _boot_phase(run: Run) -> str:
    """The slowest of a sample of the nodes, so that following a large run stays cheap."""
    items = sorted(run.store.heartbeats(), key=lambda item: -item.modified)
    if len(items) < run.job.nodes:
        return f"Booting ({len(items)} of {run.job.nodes} nodes up)" if run.cloud.bills else ""
    sample = [item.name for item in items[: min(run.job.nodes, 8)]]
    phases = {beat.phase for beat in in_parallel(run.store.heartbeat, sample) if beat}
    if Phase.STAGING in phases:
        return "Staging the code"
    return "Running setup" if Phase.SETUP in phases and (run.job.setup or run.job.image) else ""
