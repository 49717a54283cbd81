"""What a run's nodes have printed, each line with the node that it came from."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from heapq import merge
from itertools import islice

from trainctl.errors import UsageError
from trainctl.records.study import Trial
from trainctl.runs.run import Run
from trainctl.store.logs import Cursor, LogReader, Printed
from trainctl.system.text import plural


@dataclass(frozen=True)
class Line:
    at: float
    node: int | None
    """The rank, or None for a VM that has not been given one yet."""
    vm: str
    attempt: int
    text: str
    lane: int | None = None
    trial: int | None = None

    @property
    def label(self) -> str:
        if self.trial is not None:
            return f"trial-{self.trial}/node-{self.node}" if self.node else f"trial-{self.trial}"
        if self.lane is not None:
            return f"lane-{self.lane}"
        return f"node-{re.split('[-_]', self.vm)[-1] if self.node is None else self.node}"


@dataclass(frozen=True)
class LineFilter:
    node: int | None = None
    attempt: int | None = None
    """Staging and setup are attempt 0."""
    text: str = ""


class Lines:
    def __init__(self, run: Run, selection: LineFilter, cursor: Cursor | None = None) -> None:
        self._run, self._selection = run, selection
        self.reader = LogReader(run.store, cursor, selection.text, self._took_part if selection.attempt else None)

    def _took_part(self, node: str) -> bool:
        attempts = self._run.store.history.attempts
        return any(one.number == self._selection.attempt and one.rank_of(node) is not None for one in attempts)

    def new(self) -> Iterator[Line]:
        if self._knows_ranks():
            yield from self._labelled(self.reader.new_lines())

    def last(self, count: int) -> list[Line]:
        """Returns the last lines, and reads few others. `new` then goes on after them."""
        if not self._knows_ranks():
            return []
        return list(islice(self._labelled(self.reader.newest_first()), count))[::-1]

    def _knows_ranks(self) -> bool:
        """Whose lines are whose is not known until the nodes have ranks."""
        history = self._run.store.replay()
        return self._selection.node is None or bool(history.attempts or self._run.status().outcome)

    def _labelled(self, printed: Iterable[Printed]) -> Iterator[Line]:
        return (line for _, line in self.selected(printed))

    def selected(self, printed: Iterable[Printed]) -> Iterator[tuple[Printed, Line]]:
        """Yields those of the reader's lines that are selected, each as it is stored and as it is shown."""
        history, node, attempt = self._run.store.history, self._selection.node, self._selection.attempt
        ranks = history.ranks
        for stored in printed:
            vm, line = stored.vm, stored.line
            if line.attempt > len(history.attempts):
                ranks = (history := self._run.store.replay()).ranks
            labelled = Line(line.at, ranks.get((line.attempt, vm)), vm, line.attempt, line.text)
            if attempt in (None, line.attempt) and (node is None or labelled.label == f"node-{node}"):
                yield stored, labelled


class SweepLines:
    """The lines of the lanes' setup and, if asked for, of the trials. A node's number counts on from lane to lane."""

    def __init__(self, sweep: Run, selection: LineFilter, of_trials: bool) -> None:
        self._sweep, self._of_trials = sweep, of_trials
        self._lane: int | None = None
        rank = None
        if selection.node is not None:
            self._lane, rank = divmod(selection.node, sweep.job.nodes)
        self._selection, of_lane = replace(selection, node=rank), replace(selection, node=None)
        self._lanes = {n: Lines(lane, of_lane) for n, lane in enumerate(sweep.lanes) if self._lane in (None, n)}
        self._trials: dict[int, Lines] = {}
        self._drained: set[int] = set()

    def new(self) -> Iterator[Line]:
        yield from merge(*(_of(lines.new(), lane) for lane, lines in self._lanes.items()), key=lambda line: line.at)
        for trial in self._undrained():
            yield from _of(self._lines(trial).new(), trial.lane, trial.number)
            if not trial.is_open:
                self._drained.add(trial.number)

    def last(self, count: int) -> list[Line]:
        """Returns the lines that were printed last, in the order of their times."""
        newest = [line for lane, lines in self._lanes.items() for line in _of(lines.last(count), lane)]
        for trial in sorted(self._undrained(), key=lambda trial: -(trial.ended or math.inf)):
            newest = sorted(newest, key=lambda line: line.at)[max(0, len(newest) - count) :]
            is_too_old = trial.ended and len(newest) == count and all(line.at > trial.ended for line in newest[:1])
            if not is_too_old:
                newest += _of(self._lines(trial).last(count), trial.lane, trial.number)
            if not trial.is_open:
                self._drained.add(trial.number)
        return sorted(newest, key=lambda line: line.at)[max(0, len(newest) - count) :]

    def _undrained(self) -> list[Trial]:
        trials = self._sweep.study().own if self._of_trials else ()
        return [trial for trial in trials if trial.number not in self._drained and self._lane in (None, trial.lane)]

    def _lines(self, trial: Trial) -> Lines:
        return self._trials.setdefault(trial.number, Lines(self._sweep.trial(trial), self._selection))


def _of(lines: Iterable[Line], lane: int, trial: int | None = None) -> Iterator[Line]:
    return (replace(line, lane=lane, trial=trial) for line in lines)


EVERYTHING = LineFilter()


def lines_of(run: Run, selection: LineFilter = EVERYTHING, of_trials: bool = True) -> Lines | SweepLines:
    run.require_node(selection.node)
    return SweepLines(run, selection, of_trials) if run.job.sweep else Lines(run, selection)


def lines_so_far(run: Run, selection: LineFilter, tail: int | None) -> Iterable[Line]:
    """With `tail`, these are only the last of the selected lines."""
    if tail is not None and tail < 0:
        raise UsageError(f"--tail: {tail} is no number of lines. Try '--tail 100'.")
    if selection.attempt and not run.job.sweep and not 0 < selection.attempt <= len(run.store.replay().attempts):
        attempts = plural(len(run.store.history.attempts), "attempt")
        raise UsageError(f"--attempt: {run.job.id} has had {attempts}. Give one of those, or 0 for its setup.")
    lines = lines_of(run, selection)
    return lines.new() if tail is None else lines.last(tail)
