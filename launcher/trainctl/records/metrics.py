"""A job's metrics: as it writes them, a line for each point, and as they are stored, a column for each name."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from trainctl.records.nodes import LogLine

MAX_STEP = 2**53

Number = float | str
"""JSON has no NaN and no infinity, so those are text that `float` reads."""


@dataclass(frozen=True)
class Column:
    name: str
    attempt: int
    steps: list[int | None]
    values: list[Number]


@dataclass(frozen=True)
class MetricChunk:
    vm: str
    columns: tuple[Column, ...]
    unreadable: int = 0
    """This many lines were not a JSON object of numbers."""
    began: float | None = None
    """The agent read the first line at this time, and the last at `ended`. Earlier releases recorded neither."""
    ended: float | None = None


@dataclass(frozen=True)
class Latest:
    """The last value of each metric, kept so that a list of runs need not read their curves."""

    values: dict[str, Number]
    step: int | None = None


def as_number(value: float) -> Number:
    return value if math.isfinite(value) else json.dumps(value)


def chunk_of(vm: str, lines: Sequence[LogLine]) -> MetricChunk:
    columns: dict[tuple[str, int], Column] = {}
    unreadable = 0
    for line in lines:
        step, values = parse_point(line.text)
        if line.text and not values:
            unreadable += 1
        for name, value in values.items():
            if (column := columns.get((name, line.attempt))) is None:
                column = columns[name, line.attempt] = Column(name, line.attempt, [], [])
            column.steps.append(step)
            column.values.append(as_number(value))
    began, ended = (lines[0].at, lines[-1].at) if lines else (None, None)
    return MetricChunk(vm, tuple(columns.values()), unreadable, began, ended)


def parse_point(text: str) -> tuple[int | None, dict[str, float]]:
    """Returns a line's step and numbers. A line that is not a JSON object has none."""
    try:
        fields: dict[str, Any] = json.loads(text.removeprefix("\ufeff"))
        step = fields.pop("step", None)
        values = dict(_numbers(fields))
        return (None, values) if step is None else (max(-MAX_STEP, min(int(step), MAX_STEP)), values)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return None, {}


def _numbers(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """`{"val": {"loss": 0.5}}` gives the name `val/loss`."""
    for name, value in fields.items():
        if isinstance(value, int | float):
            yield prefix + name, float(value)
        elif isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{name}/")


def from_hypertune(text: str) -> str | None:
    """Converts a line of Vertex AI's `cloudml-hypertune`, which writes numbers as text, and no step as step 0."""
    try:
        fields: dict[str, Any] = json.loads(text)
        step = int(fields.pop("global_step", 0))
        point = {name: float(fields[name]) for name in fields.keys() - {"timestamp", "trial", "checkpoint_path"}}
        return json.dumps(point | {"step": step} if step else point)
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
