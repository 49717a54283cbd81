"""Removing what a job has left on disk."""

import contextlib
import os
import shutil
import stat
from pathlib import Path


def remove(top: Path) -> None:
    """A file, a link or a folder. A job may leave read-only folders, as Go's cache does."""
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
