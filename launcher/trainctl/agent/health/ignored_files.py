"""Finds, in a failed command's last lines, a file that is missing because an ignore rule kept it from the node."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

_NOT_FOUND = re.compile(r"(?i)no such file|not ?found|does not exist|doesn't exist|can(not|'t) (open|find)|n't find")
_PATH = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s'":,()]+)""")
_MODULE = re.compile(r"No module named '([\w.]+)'")


def ignored_file_advice(lines: Sequence[str], ignored: Sequence[str], workdir: Path) -> str | None:
    """`ignored` has the entries that were not uploaded. A folder ends in a slash."""
    for path in _missing_paths(lines):
        name = os.path.relpath(workdir / path, workdir)
        for entry in ignored:
            if f"{name}/".startswith(f"{entry.rstrip('/')}/") and not os.path.exists(workdir / name):
                subject = f"'{name}'" if entry.rstrip("/") == name else f"'{name}' is in '{entry}', which"
                return (
                    f"trainctl: {subject} is on your machine, but was not uploaded, because an ignore rule names it. "
                    f"Add the line '!{entry}' to .trainctlignore, or list it under 'inputs'."
                )
    return None


def _missing_paths(lines: Sequence[str]) -> Iterator[str]:
    for line in reversed(lines):
        if module := _MODULE.search(line):
            yield module[1].replace(".", "/")
            yield module[1].replace(".", "/") + ".py"
        elif _NOT_FOUND.search(line):
            for single, double, bare in _PATH.findall(line):
                # A bare word counts only if it looks like a path or stands before a colon, as `cat` prints it.
                if not bare or re.search(r"/|\.\w", bare) or f" {bare}:" in line:
                    yield single or double or bare.rstrip(".") or "."
