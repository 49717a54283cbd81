"""Faults in what a user wrote, each with its place."""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from trainctl.errors import UsageError

KeyPath = tuple[str | int, ...]


@dataclass(frozen=True, order=True)
class SourcePosition:
    source: str
    """This is a file's name, or the option that gave the value."""
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


@dataclass(frozen=True, order=True)
class SpecFault:
    place: SourcePosition
    message: str

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class Problem(Exception):
    """A fault found by code that knows the field but not the file."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.path: KeyPath = tuple(int(part) if part.isdigit() else part for part in field.split("."))


class SpecError(UsageError):
    def __init__(self, faults: Iterable[SpecFault]) -> None:
        self.faults = sorted(set(faults))
        super().__init__("\n".join(map(str, self.faults)))


def closest(word: str, choices: Iterable[str]) -> str | None:
    matches = difflib.get_close_matches(word[:100].lower().replace("-", "_"), list(choices), n=1, cutoff=0.7)
    return matches[0] if matches else None


def suggest(word: str, choices: Sequence[str]) -> str:
    match = closest(word, choices)
    return f"Did you mean '{match}'?" if match else f"Use {either(choices)}."


def either(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last


def quoted(text: object) -> str:
    shown = str(text)
    return repr(shown if len(shown) <= 60 else shown[:57] + "...")
