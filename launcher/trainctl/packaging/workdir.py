"""Selects the workdir's files that go to the nodes: what git would take, as amended by .trainctlignore."""

import os
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from trainctl.errors import UsageError
from trainctl.packaging.ignore import IgnoreRules, inherited_rules, repository_rules, tracked_despite_rules
from trainctl.spec.units import format_bytes
from trainctl.system.home import home

LARGE_BYTES = 100 * 10**6
MAX_BYTES = 2 * 10**9
MAX_ENTRIES = 200_000
MAX_WARNINGS = 5
EXPORT_MARK = ".trainctl-export"
"""This file lists what an export wrote. Its folder, with any state that is in it, is left out of a workdir."""
_LOGIN_IN_GIT_CONFIG = re.compile(rb"(?i)https?://[^/\s]+@|extraheader|password|token")
HOW_TO_EXCLUDE = "To leave an entry out, add its name to .trainctlignore in the workdir."


@dataclass
class Selection:
    root: Path
    sizes: dict[str, int] = field(default_factory=dict)
    """The keys are the names in the bundle of files, links and empty folders."""
    warnings: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    """An ignore rule has left these entries out. A folder ends in a slash."""

    def ignored_entry(self, name: str) -> str | None:
        """Returns the ignored entry that is this path or holds it."""
        return next((entry for entry in self.ignored if f"{name}/".startswith(f"{entry.rstrip('/')}/")), None)

    @property
    def bytes(self) -> int:
        return sum(self.sizes.values())

    def largest(self) -> str:
        sizes: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for name, size in self.sizes.items():
            top = "".join(name.partition("/")[:2])
            sizes[top] += size
            counts[top] += 1
        tops = counts if len(self.sizes) > MAX_ENTRIES else sizes
        return ", ".join(
            f"{top} ({format_bytes(sizes[top])}" + (f" in {counts[top]:,} files)" if counts[top] > 1 else ")")
            for top, _ in tops.most_common(3)
        )


def select(root: Path, without: Collection[str] = ()) -> Selection:
    """Looks at names and sizes only, so that a folder that is too large is refused at once."""
    selection = Selection(root)
    try:
        _Walk(selection, without).run()
    except OSError as error:
        raise unreadable(error) from None
    if (more := len(selection.warnings) - MAX_WARNINGS) > 0:
        selection.warnings[MAX_WARNINGS:] = [f"There are {more} more such warnings."]
    if selection.bytes > LARGE_BYTES or len(selection.sizes) > MAX_ENTRIES:
        largest = f"Its largest entries are {selection.largest()}. {HOW_TO_EXCLUDE}"
        if selection.bytes > MAX_BYTES or len(selection.sizes) > MAX_ENTRIES:
            limit = f"{format_bytes(MAX_BYTES)} or {MAX_ENTRIES:,} files"
            raise UsageError(f"The workdir {root} is over the limit of {limit}. {largest} List data under 'inputs'.")
        selection.warnings.append(f"The workdir holds {format_bytes(selection.bytes)}. {largest}")
    return selection


def unreadable(error: OSError) -> UsageError:
    return UsageError(f"Cannot read {error.filename or 'the workdir'}: {error.strerror or error}. {HOW_TO_EXCLUDE}")


@dataclass(frozen=True)
class _Folder:
    path: Path
    git: IgnoreRules
    own: IgnoreRules
    ignored: bool = False
    """git ignores it, and the walk is here only for files that are tracked all the same."""


class _Walk:
    def __init__(self, selection: Selection, without: Collection[str]) -> None:
        self._selection = selection
        self._root = selection.root
        self._prefix = len(os.path.join(self._root, ""))
        self._tracked = tracked_despite_rules(self._root)
        self._left_out = {str(home()), *without}
        self._pending = [_Folder(self._root, inherited_rules(self._root), IgnoreRules())]

    def run(self) -> None:
        while self._pending and len(self._selection.sizes) <= MAX_ENTRIES:
            self._visit(self._pending.pop())

    def _visit(self, folder: _Folder) -> None:
        path, git, own, ignored = folder.path, folder.git, folder.own, folder.ignored
        entries = {entry.name: entry for entry in os.scandir(path)}
        if path != self._root:
            if EXPORT_MARK in entries:
                return
            if not entries and not ignored:
                self._selection.sizes[self._name(path)] = 0
            if ".git" in entries:  # a submodule, which follows its own rules
                git, ignored = repository_rules(path), False
                self._tracked |= tracked_despite_rules(path)
        if ".gitignore" in entries:
            git = git.plus(path / ".gitignore")
        if ".trainctlignore" in entries:
            own = own.plus(path / ".trainctlignore")
        kept = len(self._selection.sizes)
        for name, entry in sorted(entries.items()):
            is_folder = entry.is_dir(follow_symlinks=False)
            verdict = own.excludes(entry.path, is_folder)
            if entry.path in self._left_out:
                continue
            if name == ".git":
                if verdict is False and own.asks_for_git:
                    self._take_repository(entry)
                continue
            by_git = verdict is None and bool(ignored or git.excludes(entry.path, is_folder))
            if verdict or (by_git and entry.path not in self._tracked):
                self._selection.ignored.append(self._name(entry.path) + ("/" if is_folder else ""))
                continue
            if is_folder:
                self._pending.append(_Folder(Path(entry.path), git, own, by_git))
            else:
                self._take(entry)
        if path != self._root and len(self._selection.sizes) > kept and entries.keys() & {"pyvenv.cfg", "conda-meta"}:
            self._warn(path, f"is a virtual environment, which will not work on a node. {HOW_TO_EXCLUDE}")

    def _take_repository(self, entry: os.DirEntry[str]) -> None:
        """Takes all of a .git, whatever the rules say of the names in it, but no settings that hold a login."""
        if entry.is_dir(follow_symlinks=False):
            if not (inner := list(os.scandir(entry.path))):
                self._selection.sizes[self._name(entry.path)] = 0
            for one in inner:
                self._take_repository(one)
        elif entry.name == ".git" and os.path.dirname(entry.path) == str(self._root):
            self._warn(entry.path, "only points to a repository outside the workdir, and is left out.")
        elif entry.name.startswith("config") and _LOGIN_IN_GIT_CONFIG.search(Path(entry.path).read_bytes()):
            self._warn(entry.path, "seems to hold a password or a token, and is left out.")
        else:
            self._take(entry)

    def _take(self, entry: os.DirEntry[str]) -> None:
        if entry.is_symlink():
            target = os.readlink(entry.path)
            resolved = os.path.normpath(os.path.join(os.path.dirname(entry.path), target))
            if os.path.isabs(target) or not Path(resolved).is_relative_to(self._root):
                self._warn(entry.path, f"stays a link to {target}, which is outside the workdir and is not uploaded.")
        elif not entry.is_file():
            self._warn(entry.path, "is a socket, a pipe or a device, and is left out.")
            return
        self._selection.sizes[self._name(entry.path)] = entry.stat(follow_symlinks=False).st_size

    def _name(self, path: str | Path) -> str:
        return str(path)[self._prefix :]

    def _warn(self, path: str | Path, text: str) -> None:
        self._selection.warnings.append(f"'{self._name(path)}' {text}")
