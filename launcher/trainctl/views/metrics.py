"""The points that a run has logged."""

from collections import defaultdict
from dataclasses import dataclass

from trainctl.records.metrics import parse_point
from trainctl.store.logs import LogReader
from trainctl.views.runs import Run


@dataclass(frozen=True)
class Point:
    name: str
    step: int
    value: float


@dataclass(frozen=True)
class Metrics:
    points: list[Point]
    unreadable: int
    """How many lines were no JSON object of numbers."""


def metrics(run: Run) -> Metrics:
    """An attempt replaces all that earlier ones logged from its first step on. Within one, the lowest rank wins."""
    attempts = run.store.replay().attempts
    ranks = {(one.number, member.vm): rank for one in attempts for rank, member in enumerate(one.start.members)}
    logged: dict[tuple[str, int], dict[int, list[tuple[int | None, float]]]] = defaultdict(lambda: defaultdict(list))
    unreadable = 0
    for vm, line in LogReader(run.store, run.store.keys.metrics).new_lines():
        step, values = parse_point(line.text)
        unreadable += bool(line.text) and not values
        for name, value in values.items():
            logged[name, line.attempt][ranks.get((line.attempt, vm), 0)].append((step, value))

    series: dict[str, dict[int, float]] = defaultdict(dict)
    for (name, _), by_rank in sorted(logged.items()):
        new, following = {}, max(series[name], default=-1) + 1
        for _, points in sorted(by_rank.items(), reverse=True):
            new.update({following + n if step is None else step: value for n, (step, value) in enumerate(points)})
        first = min(new)
        series[name] = {step: value for step, value in series[name].items() if step < first} | new
    points_of = ((name, sorted(steps.items())) for name, steps in series.items())
    return Metrics([Point(name, *point) for name, listed in points_of for point in listed], unreadable)
