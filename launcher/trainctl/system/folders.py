"""Lists and removes whole folders, and hashes files."""

import contextlib
import glob
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path


def files_below(top: Path, seen: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yields every file below `top`. Links are followed, except those that loop or dangle."""
    if top.is_file():
        yield top
    elif top.is_dir() and (real := top.resolve()) not in seen:
        for entry in sorted(top.iterdir()):
            yield from files_below(entry, (*seen, real))


def matching(top: Path, pattern: str) -> list[Path]:
    """Lists a folder that another process may be deleting, where `Path.glob` would raise."""
    return [top / name for name in glob.glob(pattern, root_dir=top)]


def remove(top: Path) -> None:
    """Removes a file, a link or a folder. A job may leave read-only folders, as Go's cache does."""
    if top.is_symlink() or not top.is_dir():
        top.unlink(missing_ok=True)
        return
    with contextlib.suppress(OSError):
        top.chmod(stat.S_IRWXU)
    for parent, folders, _ in os.walk(top):
        for folder in (Path(parent, name) for name in folders):
            with contextlib.suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(stat.S_IRWXU)
    shutil.rmtree(top, ignore_errors=True)


def sha256_of(path: Path) -> str:
    digest, buffer = hashlib.sha256(), memoryview(bytearray(2**20))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            digest.update(buffer[:count])
    return digest.hexdigest()
