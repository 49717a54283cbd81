"""Reads folders that a live run is changing."""

import contextlib
import os
from pathlib import Path


def list_files(top):
    """`Path.rglob` would raise if a folder were deleted meanwhile."""
    return [Path(parent, name) for parent, _, names in os.walk(top) for name in names]


def contents(paths):
    """Returns each file's bytes by its path, and leaves out those that have been deleted since they were listed."""
    read = {}
    for path in filter(Path.is_file, paths):
        with contextlib.suppress(FileNotFoundError):
            read[path] = path.read_bytes()
    return read
