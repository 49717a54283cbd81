"""Gives a kept node's workdir new code, and keeps what `setup` has made in it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from trainctl.store.bundle import YEAR_2000
from trainctl.system.folders import remove

_BYTECODE = "__pycache__"


@dataclass(frozen=True)
class WorkdirRecord:
    """What the workdir held when `setup` had ended. The names are those of files, links and folders."""

    setup: str | None
    """This is the digest of what `setup` depends on. It is None if `setup` has changed the code, and must run again."""
    code: frozenset[str]
    made: frozenset[str]


def names_in(top: Path) -> frozenset[str]:
    return frozenset(name for name, _ in _entries(top))


def _entries(top: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
    """Yields each folder before its contents. An environment counts as a whole, since running adds bytecode to it."""
    for path in sorted(top.iterdir()):
        yield prefix + path.name, path
        is_folder = path.is_dir() and not path.is_symlink()
        if is_folder and not any(os.path.exists(path / mark) for mark in ("pyvenv.cfg", "conda-meta")):
            yield from _entries(path, f"{prefix}{path.name}/")


def record_after_setup(workdir: Path, code: frozenset[str], digest: str) -> WorkdirRecord:
    def is_as_unpacked(path: Path) -> bool:
        return path.is_symlink() or path.is_dir() or (path.exists() and path.stat().st_mtime == YEAR_2000)

    is_patched = not all(is_as_unpacked(workdir / name) for name in code)
    return WorkdirRecord(None if is_patched else digest, code, names_in(workdir) - code)


def set_aside_leftovers(workdir: Path, record: WorkdirRecord, into: Path) -> bool:
    """Moves out what the last run has added, which a new run must not take for its own. Says whether there was any."""
    remove(into)
    for name, path in _entries(workdir):
        if path.name == _BYTECODE:  # every version of the code has the same time, so Python would not see a change
            remove(path)
        elif name not in record.code and name not in record.made:
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            path.rename(into / name)
    return into.exists()


def replace_code(workdir: Path, record: WorkdirRecord, new: Path) -> WorkdirRecord:
    names = names_in(new)
    for name in sorted(record.code, reverse=True):
        path = workdir / name
        if path.is_symlink() or not path.is_dir():
            remove(path)
        elif not any(path.iterdir()):
            path.rmdir()
    for name in sorted(names):
        source, target = new / name, workdir / name
        if os.path.lexists(source) and not (source.is_dir() and target.is_dir()):
            remove(target)
            source.rename(target)
    remove(new)
    return WorkdirRecord(record.setup, names, record.made - names)
