"""Lets a package that takes its version from git be installed without the repository.

setuptools-scm, and so hatch-vcs, read the commit and its tag from a file named .git_archival.txt when there is no .git.
"""

import contextlib
import os
import re
from pathlib import Path

from trainctl.packaging.git import run_git
from trainctl.packaging.workdir import Selection

ARCHIVAL_FILE = ".git_archival.txt"
_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_TAKES_VERSION_FROM_GIT = re.compile(rb"setuptools[_-]scm|hatch[_-]vcs|use_scm_version")


def version_files(files: Selection) -> dict[str, bytes]:
    """Returns the files to add to the bundle, by name."""
    added = {}
    for folder in {(files.root / name).parent for name in files.sizes if _takes_version_from_git(files.root, name)}:
        commit, _, date = run_git(folder, "log", "-1", "--no-show-signature", "--format=%H %cI").strip().partition(" ")
        if not commit:
            continue
        text = f"node: {commit}\nnode-date: {date}\n"
        if described := run_git(folder, "describe", "--tags", "--long", "--match=*[0-9]*").strip():
            text += f"describe-name: {described}\n"
        # A project in a subfolder is set up to look at the top of its repository.
        top = Path(run_git(folder, "rev-parse", "--show-toplevel").strip())
        for place in (folder, top):
            if place.is_relative_to(files.root):
                added[str((place / ARCHIVAL_FILE).relative_to(files.root))] = text.encode()
    return added


def _takes_version_from_git(root: Path, name: str) -> bool:
    if name.endswith(_PROJECT_FILES) and os.path.basename(name) in _PROJECT_FILES:
        with contextlib.suppress(OSError):
            return bool(_TAKES_VERSION_FROM_GIT.search((root / name).read_bytes()))
    return False
