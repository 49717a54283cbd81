"""The sweep's metric, as one trial has logged it."""

import math
from dataclasses import dataclass, field

from trainctl.records.metrics import Column
from trainctl.records.space import Sweep
from trainctl.store.metrics import MetricReader
from trainctl.store.run import RunStore

SIGNIFICANT_BITS = 5
MAX_NAMES = 10


def milestone(step: int) -> int:
    """Steps are thinned to 16 for each doubling, so that a study stays small and all its trials share their steps."""
    dropped = max(0, step.bit_length() - SIGNIFICANT_BITS)
    return step >> dropped << dropped


@dataclass
class _Improvements:
    """The points at which one node, in one attempt, logged a better value than before."""

    first_step: float
    points: list[tuple[float, float]] = field(default_factory=list)
    """Each is a step and a loss, which is the value with its sign changed if the goal is to maximize."""


class TrialMetric:
    """Each `read` goes on where the last one ended. If several nodes log the metric, the lowest rank counts."""

    def __init__(self, run: RunStore, sweep: Sweep) -> None:
        self._run = run
        self._metric = sweep.metric
        self.by_best = sweep.rank_by == "best"
        self._sign = -1 if sweep.maximize else 1
        self._improvements: dict[tuple[int, int], _Improvements] = {}
        self._reader = MetricReader(run, run.keys.metrics)
        self._source = (0, 0)
        self._count = 0
        self.last: float | None = None
        self.steps: dict[int, float] = {}
        """Each milestone maps to the first finite value at or after it."""
        self.other_names: set[str] = set()

    def read(self) -> "TrialMetric":
        for chunk in self._reader.new_metrics():
            for column in chunk.columns:
                if column.name == self._metric:
                    self._take(column, (column.attempt, -self._rank(column.attempt, chunk.vm)))
                elif len(self.other_names) < MAX_NAMES:
                    self.other_names.add(column.name)
        return self

    @property
    def value(self) -> float | None:
        """Returns the value by which the trial is ranked. It is not finite if the trial has none that counts."""
        best = self._best()
        return self.last if best is None else best

    def _best(self) -> float | None:
        """An attempt replaces the earlier ones' points from its first step on, as it does in the curves."""
        by_attempt = {attempt: each for (attempt, _), each in sorted(self._improvements.items())}
        losses, replaced_from = [], math.inf
        for each in reversed(by_attempt.values()):
            losses += [loss for step, loss in each.points if step < replaced_from]
            replaced_from = min(replaced_from, each.first_step)
        return self._sign * min(losses) if losses else None

    def _note_improvements(self, column: Column, source: tuple[int, int]) -> None:
        """A point with no step replaces none, and is never replaced."""
        for step, value in zip(column.steps, column.values, strict=True):
            points = self._improvements.setdefault(source, _Improvements(math.inf if step is None else step)).points
            loss = self._sign * float(value)
            if math.isfinite(loss) and (not points or loss < points[-1][1]):
                points.append((-math.inf if step is None else step, loss))

    def _take(self, column: Column, source: tuple[int, int]) -> None:
        if self.by_best:
            self._note_improvements(column, source)
        if source < self._source:
            return
        if source[0] == self._source[0] and source != self._source:
            self._count, self.steps = 0, {}
        self._source = source
        for step, value in zip(column.steps, column.values, strict=True):
            self._add(self._count if step is None else step, float(value))

    def _rank(self, attempt: int, vm: str) -> int:
        history = self._run.history if attempt <= len(self._run.history.attempts) else self._run.replay()
        members = [member.vm for started in history.attempts[attempt - 1 : attempt] for member in started.start.members]
        return members.index(vm) if vm in members else 0

    def _add(self, step: int, value: float) -> None:
        self.last, self._count = value, self._count + 1
        if 0 <= step < 2**31 and math.isfinite(value):
            self.steps.setdefault(milestone(step), value)

    def after(self, step: int) -> dict[int, float]:
        return {later: self.steps[later] for later in sorted(self.steps) if later > step}
