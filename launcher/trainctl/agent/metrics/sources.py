"""Merges the metrics that a job reports in several ways at once, so that no point counts twice. It does no I/O."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from trainctl.agent.commands.lines import MASK, MaskedLine

MAX_MATCHED_CHARACTERS = 4096
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_WRAPPING = re.compile(r"^(tensor)?[(\[]*|[.;%)\]]*$")


class Source(IntEnum):
    """A name is taken from the first of these that has given it."""

    SCRIPT = 0
    TRAINER = 1
    TENSORBOARD = 2
    PATTERN = 3


class MetricPoint(NamedTuple):
    step: int | None
    values: Mapping[str, float]
    plain_name: str | None = None
    """The one value has this name too, and got a longer one only to tell it from another folder's."""

    def line(self) -> str:
        return json.dumps({**self.values} if self.step is None else {**self.values, "step": self.step})


class Sources:
    def __init__(self) -> None:
        self._owners: dict[str, Source] = {}

    def note(self, source: Source, names: Iterable[str]) -> None:
        for name in names:
            self._owners[name] = min(source, self._owners.get(name, source))
            if source is Source.TRAINER:
                self._owners.setdefault(_in_tensorboard(name), source)

    def has(self, name: str) -> bool:
        return name in self._owners

    def own_points(self, source: Source, points: Iterable[MetricPoint]) -> list[MetricPoint]:
        """Call `note` for all that has been read before this."""
        unclaimed = (point for point in points if self._owners.get(point.plain_name or "", source) >= source)
        kept = (MetricPoint(point.step, self._own(source, point.values)) for point in unclaimed)
        return [point for point in kept if point.values]

    def _own(self, source: Source, values: Mapping[str, float]) -> dict[str, float]:
        return {name: value for name, value in values.items() if self._owners[name] is source}


def _in_tensorboard(name: str) -> str:
    """Returns the tag under which the Hugging Face Trainer writes the metric."""
    split, _, rest = name.partition("_")
    return f"{split}/{rest}" if split in ("eval", "test") and rest else f"train/{name}"


def match_lines(
    patterns: Sequence[re.Pattern[str]], lines: Iterable[str], on_no_number: Callable[[str, str], None]
) -> Iterator[MetricPoint]:
    """Yields a point for each line that has one. All patterns that match a line share its step.

    A line is matched as it was printed, since a secret like `42` would otherwise turn 1.42 into 1.
    """
    for line in lines:
        printed = line.unmasked if isinstance(line, MaskedLine) else line
        text, values = _COLOUR.sub("", printed[:MAX_MATCHED_CHARACTERS]), dict[str, float]()
        for match in filter(None, (pattern.search(text) for pattern in patterns)):
            for name, number in match.groupdict().items():
                try:
                    values[name] = float(_WRAPPING.sub("", (number or "").replace(",", "")))
                except ValueError:
                    if number:
                        on_no_number(name, number if printed is line or number in line else MASK)
        step = values.pop("step", None)
        if values:
            yield MetricPoint(int(step) if step is not None and abs(step) < 2**53 else None, values)
