"""Finding the pauses between a script's saves. It does no I/O.

Usually a pause is a time of `settle` in which nothing changes. A script may also save so often that there is none.
Its saves then show as a cycle, in which the same files are written again and again, and a pause is where a cycle ends.
"""

import re
from collections import deque
from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass, field

from trainctl.agent.checkpoints.changes import FileChange
from trainctl.agent.checkpoints.files import Versions
from trainctl.records.checkpoints import FOREVER
from trainctl.records.save_names import STEP, is_occasional, without_steps

REPEATS = 3
CYCLE_SETTLES = 2
"""Files belong to a cycle once they have been saved again `REPEATS` times, over this many settling times."""
LAST_RESORT_SETTLES = 60
"""With no pause and no cycle for this many settling times, any moment with no open file has to do."""


@dataclass(eq=False)
class QuietSpan:
    """A time in which the files did not change, and the job was well."""

    since: float
    until: float
    quiet: float | None = None
    """This is set once the span counts as a pause. It is how long all nodes must have been quiet together."""
    is_doubtful: bool = False

    @property
    def length(self) -> float:
        return self.until - self.since


@dataclass
class _Kind:
    """A file that is saved again and again, perhaps under a new step number each time."""

    first: float
    last: float
    inode: int
    repeats: int = 0
    cycles: deque[set[str]] = field(default_factory=lambda: deque(maxlen=2))
    """These are the kinds written in the last cycles that included this kind."""


class PauseFinder:
    def __init__(self, settle: float, interval: float, now: float) -> None:
        """Of the pauses that are shorter than `settle`, one in each `interval` counts."""
        self._settle, self._interval = settle, max(interval, settle)
        self.span = QuietSpan(0, now, FOREVER)
        self.newest: set[str] = set()
        """The newest save has written these paths."""
        self.began = now
        """The newest save began at this time."""
        self.has_rewritten = False
        """This is true if the newest save has replaced a file under its own name."""
        self._unchanged_until = now
        self._last_save: set[str] = set()
        self._present: Set[str] = set()
        self._start_anew(now)

    def _start_anew(self, now: float) -> None:
        self._kinds: dict[str, _Kind] = {}
        self._opening: str | None = None
        """The present cycle began with this kind. It is None until a cycle has ended."""
        self._cycle: set[str] = set()
        self._steps: dict[str, str] = {}
        """This maps each series to its step in the present cycle."""
        self._short_pauses: deque[float] = deque(maxlen=8)
        self._inodes: set[int] = set()
        self._busy_since, self._slot = now, -1
        self._begin_save(now)

    def _begin_save(self, now: float) -> None:
        self.newest, self.began, self.has_rewritten = set(), now, False

    @property
    def is_mid_save(self) -> bool:
        """Says whether the present cycle lacks files that the earlier ones had."""
        cycles = (self._kinds[kind].cycles for kind in self._cycle)
        return any(not set.intersection(*earlier) <= self._cycle for earlier in cycles if earlier)

    @property
    def gap(self) -> float:
        """Writes that are further apart than this belong to different saves."""
        return max(self._short_pauses) / 2 if self._short_pauses else self._settle

    @property
    def has_deleted_save(self) -> bool:
        if self.newest:
            return self.newest.isdisjoint(self._present) or not self._has_newest_saves()
        return not self._last_save <= self._present

    @property
    def is_between_saves(self) -> bool:
        return self.span.length >= self._settle or (self._opening is not None and not self.is_mid_save)

    def note_activity(self, changes: Mapping[str, FileChange], versions: Versions, now: float) -> None:
        """Records that something has changed, or is open for writing."""
        if self._unchanged_until - self.span.since >= self._settle:
            self._last_save = self.newest & self._present or self._last_save
            self._start_anew(now)
        elif self.is_between_saves and self.span.length:
            self._short_pauses.append(self.span.length)
        self.span, self._inodes = QuietSpan(now, now), {version.inode for version in versions.values()}
        self._present = versions.keys()
        kinds = {path: _kind_of(path, versions) for path in changes}
        has_opening = any(
            kinds[path] == self._opening and changes[path] is not FileChange.CONTINUED for path in changes
        )
        for path in sorted(changes, key=lambda path: (versions[path].modified_ns, kinds[path] != self._opening)):
            if not is_occasional(path):
                self._note_write(path, kinds[path], changes[path], versions[path].inode, now, has_opening)
            self.newest.add(path)
            self.has_rewritten |= changes[path] is FileChange.REWRITTEN

    def forget(self, logs: Collection[str]) -> None:
        for name in self._kinds.keys() & {*logs, *map(without_steps, logs)}:
            del self._kinds[name]
            for cycle in (self._cycle, *(cycle for kind in self._kinds.values() for cycle in kind.cycles)):
                cycle.discard(name)
            if name == self._opening:
                self._opening = None

    def note_quiet(self, now: float, is_healthy: bool) -> None:
        """Silence makes no pause unless the job `is_healthy`, as a writer that has died is silent too."""
        span, self._unchanged_until = self.span, now
        if not is_healthy:
            return
        span.until = now
        if span.length >= self._settle:
            span.quiet, span.is_doubtful = min(span.quiet or self._settle, self._settle), False
            return
        # The interval is counted on the wall clock, so that all nodes choose the pause after the same save.
        if span.quiet is not None or (slot := int(span.since // self._interval)) == self._slot:
            return
        if self._is_cycling(now):
            quiet = self.gap if self._short_pauses else 0
            if span.length >= quiet and not self.is_mid_save and self._has_newest_saves():
                span.quiet, self._slot = quiet, slot
        elif now - self._busy_since > LAST_RESORT_SETTLES * self._settle and not self.is_mid_save:
            span.quiet, span.is_doubtful, self._slot = 0, True, slot

    def _note_write(self, path: str, name: str, change: FileChange, inode: int, now: float, has_opening: bool) -> None:
        """One scan may span the end of a save and the start of the next. `has_opening` says that it saw the start."""
        numbered = STEP.search(path)
        series, step = (path[: numbered.start(2)], numbered[2]) if numbered else ("", "")
        if (kind := self._kinds.get(name)) is None:
            kind = self._kinds[name] = _Kind(now, now, inode)
        elif change is not FileChange.CONTINUED:
            kind.repeats += 1
            may_open = name == self._opening or not (has_opening or self.is_mid_save)
            if self._steps.get(series, step) != step or (name in self._cycle and may_open):
                for written in self._cycle:
                    self._kinds[written].cycles.append(self._cycle)
                self._opening, self._cycle, self._steps = name, set(), {}
                self._begin_save(now)
        kind.last, kind.inode = now, inode
        self._cycle.add(name)
        self._steps[series] = step

    def _repeats(self, kind: _Kind) -> bool:
        return kind.repeats >= REPEATS and kind.last - kind.first >= CYCLE_SETTLES * self._settle

    def _is_cycling(self, now: float) -> bool:
        """Says whether only files that are saved again and again have changed lately. A renamed file counts once."""
        lately = now - CYCLE_SETTLES * self._settle
        recent = [kind for kind in self._kinds.values() if kind.last > lately]
        cycling = {kind.inode for kind in recent if self._repeats(kind)}
        return bool(cycling) and all(kind.inode in cycling or kind.inode not in self._inodes for kind in recent)

    def _has_newest_saves(self) -> bool:
        """A script may delete its last save before it writes the next."""
        kinds = (self._kinds[name] for name in self._cycle)
        return all(kind.inode in self._inodes for kind in kinds if self._repeats(kind))


def _kind_of(path: str, present: Collection[str]) -> str:
    """Returns the path without its step. In `model_200.pt`, 200 counts as a step unless 199 exists, as with shards."""
    if (kind := without_steps(path)) != path:
        return kind
    if number := re.search(r"(?<!\d)\d{1,17}0(?!\d)", path):
        before, after, value = path[: number.start()], path[number.end() :], int(number[0])
        neighbours = (f"{before}{value - 1:0{width}}{after}" for width in (1, len(number[0])))
        if value and not any(neighbour in present for neighbour in neighbours):
            return f"{before}#{after}"
    return path
