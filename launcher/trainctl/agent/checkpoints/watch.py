"""Which of a script's own entries are whole. It is a heuristic: docs/spot.md says what it can and cannot know. Pure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum

from trainctl.agent.checkpoints.files import Files

REWRITES = 3
"""A folder whose same files have changed this often is being saved again and again, and will never settle."""
MOST_SETTLES = 6
"""For this many settling times, a new folder holds back the files beside it, such as one that names the latest."""


class Ending(Enum):
    SUCCEEDED = "exit 0, unprompted"
    FAILED = "another exit of its own"
    HANDLED = "it caught SIGTERM, and exited in time"
    DIED = "a signal killed it, or one of its ranks"


@dataclass
class _Seen:
    files: Files
    since: float
    first: float
    is_open: bool = False
    rewrites: int = 0


class Watch:
    def __init__(self, settle: float, restored: Mapping[str, Files]) -> None:
        self._settle = settle
        self._seen = {name: _Seen(files, -settle, -settle) for name, files in restored.items()}
        self._ripe: dict[str, Files] = {}
        self._confirmed: dict[str, Files] = {}

    def is_unsettled(self, entries: Mapping[str, Files]) -> bool:
        """Whether it is worth finding out which files are open."""
        return any(
            (seen := self._seen.get(name)) is None or seen.is_open or seen.files != files
            for name, files in entries.items()
        )

    def look(self, entries: Mapping[str, Files], opened: Collection[str], now: float) -> dict[str, Files]:
        """While the job is healthy. Returns the entries that seem whole: they are, if it still is a moment later."""
        self._confirmed |= self._ripe
        self._seen = {name: self._updated(name, files, name in opened, now) for name, files in entries.items()}
        growing = {name for name, seen in self._seen.items() if not self._is_ripe(name, seen, now)}
        young = [self._seen[name] for name in growing if name not in entries[name]]
        hold_from = min(
            (seen.first for seen in young if now - seen.first < MOST_SETTLES * self._settle), default=now + 1
        )
        self._ripe = {
            name: seen.files
            for name, seen in self._seen.items()
            if name not in growing and not (name in seen.files and seen.since >= hold_from)
        }
        return dict(self._ripe)

    def signalling(self) -> None:
        """Call it after a look, just before SIGTERM is sent."""
        self._confirmed |= self._ripe

    def whole_at_end(self, entries: Mapping[str, Files], ending: Ending) -> dict[str, Files]:
        """A writer that was killed leaves a quiet, truncated file, so being closed proves nothing now."""

        def is_whole(name: str, files: Files) -> bool:
            last = self._seen.get(name)
            if ending is Ending.SUCCEEDED or self._confirmed.get(name) == files:
                return True
            if ending is Ending.DIED or (last and last.is_open):
                return False
            return ending is Ending.FAILED or last is None or last.files != files

        return {name: files for name, files in entries.items() if is_whole(name, files)}

    def _updated(self, name: str, files: Files, is_open: bool, now: float) -> _Seen:
        seen = self._seen.get(name) or _Seen({}, now, now)
        if seen.files == files and not (is_open or seen.is_open):
            return seen
        was_settled = now - seen.since > 2 * self._settle
        again = seen.files.keys() == files.keys() and all(seen.files[path] != files[path] for path in files)
        rewrites = (
            seen.rewrites + (again and not is_open) if seen.files.keys() == files.keys() and not was_settled else 0
        )
        return _Seen(files, now, now if was_settled else seen.first, is_open, rewrites)

    def _is_ripe(self, name: str, seen: _Seen, now: float) -> bool:
        """Between two files of one folder, none is open."""
        is_file = name in seen.files
        return not seen.is_open and (is_file or now - seen.since >= self._settle or seen.rewrites >= REWRITES)
