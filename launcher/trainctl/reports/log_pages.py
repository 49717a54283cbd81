"""A long log in parts that a page can show: its end, earlier and later lines, and the hits of a search."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from trainctl.reports.lines import Line, LineFilter, Lines
from trainctl.runs.run import Run
from trainctl.store.logs import Cursor, LogReader, Position, Printed

PAGE_LINES = 1000

Located = tuple[Printed, Line]


@dataclass(frozen=True)
class Page:
    lines: list[Located]
    """The oldest line comes first."""
    has_more: bool
    """Whether there are more lines in the direction of reading."""


def _page(located: Iterable[Located], count: int, backwards: bool) -> Page:
    lines = list(islice(located, count + 1))
    return Page(lines[:count][::-1] if backwards else lines[:count], len(lines) > count)


def _lines(run: Run, selection: LineFilter, cursor: Cursor | None = None) -> Lines:
    run.require_node(selection.node)
    run.store.replay()
    return Lines(run, selection, cursor)


def recent(run: Run, selection: LineFilter, after: Cursor) -> tuple[Page, Cursor]:
    """Returns the last lines after a cursor, and the next cursor. With an empty one, only the log's end is read."""
    lines = _lines(run, selection, dict(after))
    if after:
        newest_first: Iterable[Located] = reversed(deque(lines.selected(lines.reader.new_lines()), PAGE_LINES + 1))
    else:
        newest_first = lines.selected(lines.reader.newest_first())
    return _page(newest_first, PAGE_LINES, backwards=True), lines.reader.cursor


def earlier(run: Run, selection: LineFilter, before: Mapping[str, Position], count: int = PAGE_LINES) -> Page:
    """Returns the last lines that these nodes printed before their positions."""
    lines = _lines(run, selection)
    return _page(lines.selected(lines.reader.before(before)), count, backwards=True)


def later(run: Run, node: str, first: Position, count: int = PAGE_LINES) -> Page:
    """Returns one node's lines from a position on."""
    reader = LogReader(run.store, {node: max(0, first[0] - 1)}, nodes=lambda other: other == node)
    printed = (one for one in reader.new_lines() if one.position >= first)
    return _page(_lines(run, LineFilter()).selected(printed), count, backwards=False)


def hits(run: Run, selection: LineFilter) -> Iterator[Located]:
    """Yields the selected lines from the log's beginning, each as soon as it is read."""
    lines = _lines(run, selection)
    return lines.selected(lines.reader.new_lines())
