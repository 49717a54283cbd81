"""What a sweep searches, and how."""

import contextlib
import functools
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from trainctl.records.placeholders import expand

Point = Mapping[str, float]
"""A point maps each name to Optuna's internal form of its value: a number, or a categorical value's index."""


@dataclass(frozen=True)
class Dimension:
    name: str
    low: float = 0
    high: float = 0
    step: float | None = None
    log: bool = False
    whole: bool = False
    texts: tuple[str, ...] = ()
    """A categorical dimension has these values, as they were typed."""
    variable: str | None = field(default=None, compare=False)
    """A setting whose name no variable can have, such as `model.lr`, arrives in this one."""

    @functools.cached_property
    def choices(self) -> list[str | float]:
        """Returns the values, as numbers where possible unless that would make two the same, as with 3.1 and 3.10."""
        read = list(map(_number_or_text, self.texts))
        return read if len(set(read)) == len(read) else list(self.texts)

    @functools.cached_property
    def ordered_choices(self) -> list[str | float]:
        """Returns the choices in ascending order if they are three or more numbers, and otherwise none."""
        are_numbers = not any(isinstance(choice, str) for choice in self.choices)
        return sorted(self.choices) if are_numbers and len(self.choices) > 2 else []

    @property
    def size(self) -> float:
        if self.texts or self.low == self.high:
            return len(self.texts) or 1
        return int((_exact(self.high) - _exact(self.low)) / _exact(self.step)) + 1 if self.step else math.inf

    def at(self, index: int) -> float:
        """Returns the value at an index. It computes in decimal, so that three steps of 0.1 make 0.3."""
        return index if self.texts else float(_exact(self.low) + index * _exact(self.step or 0))

    def nearest(self, value: Any) -> float:
        """Returns the internal form of what a sampler has chosen."""
        if self.texts:
            return self.choices.index(value)
        return self.at(round((value - self.low) / self.step)) if self.step else float(value)

    def value(self, internal: float) -> str | float:
        if self.texts:
            return self.choices[int(internal)]
        return int(internal) if self.whole else internal

    def text(self, internal: float) -> str:
        return self.texts[int(internal)] if self.texts else str(self.value(internal))

    @property
    def distribution(self) -> str:
        """Returns the distribution as Optuna stores it."""
        if self.texts:
            return json.dumps({"name": "CategoricalDistribution", "attributes": {"choices": self.choices}})
        high = self.value(self.at(int(self.size) - 1)) if self.step else self.high
        attributes = {"low": self.low, "high": high, "step": self.step, "log": self.log}
        return json.dumps({"name": "IntDistribution" if self.whole else "FloatDistribution", "attributes": attributes})


def _exact(number: float) -> Decimal:
    return Decimal(str(number))


def _number_or_text(text: str) -> str | float:
    with contextlib.suppress(ValueError, OverflowError, RecursionError):
        if type(number := json.loads(text)) in (int, float) and math.isfinite(number):
            return number  # type: ignore[no-any-return]
    return text


@dataclass(frozen=True)
class Sweep:
    trials: int
    """This is never more than a grid has points."""
    lanes: int
    metric: str
    maximize: bool
    sampler: str
    """This is never `auto`, which has been resolved by now."""
    space: tuple[Dimension, ...]
    pruner: str | None = None
    seed: int | None = None
    trial_time: float | None = None
    rank_by: str = "last"
    placeholders: tuple[str, ...] = ()
    """Of `args` and `args_no_hyphens`, these stand for the settings in `run`. The others are the user's variables."""

    def values(self, point: Point) -> dict[str, str | float]:
        return {dimension.name: dimension.value(point[dimension.name]) for dimension in self.space}

    def command(self, run: str, point: Point) -> str:
        """Returns the script of a trial, which needs that trial's `variables`."""
        return expand(run, dict(zip(self.texts(point), self.variables(point), strict=True)), self.placeholders)

    def texts(self, point: Point) -> dict[str, str]:
        """Returns each setting's value as the script gets it."""
        return {dimension.name: dimension.text(point[dimension.name]) for dimension in self.space}

    def variables(self, point: Point) -> dict[str, str]:
        return {each.variable or each.name: each.text(point[each.name]) for each in self.space}


def size_of(space: tuple[Dimension, ...]) -> float:
    sizes = [dimension.size for dimension in space]
    return math.inf if math.inf in sizes else math.prod(sizes)
