"""Listing the checkpoint folders: $TRAINCTL_CHECKPOINT_DIR, the spec's `checkpoints.paths`, and trainers' own."""

import contextlib
import json
import os
import re
import stat
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from trainctl.agent.data.live_files import Signature
from trainctl.agent.node import Node
from trainctl.records.checkpoints import WORKDIR
from trainctl.sdk import contract
from trainctl.sdk.hooks import link

Versions = dict[str, Signature]
"""This maps each file's path in a manifest to its version."""

_TEMPORARY = re.compile(r"(^|/)(tmp-|\.saving-)|\.(tmp|partial|part|incomplete)(/|$)")
_MARKER = re.compile(r"(?i)(^|[/._-])incomplete(\.txt|\.marker|\.flag)?$")
_MAX_MARKER_BYTES = 4096


@dataclass(frozen=True)
class FolderScan:
    files: Versions = field(default_factory=dict)
    """Links are listed as files, and are not followed."""
    folders: set[str] = field(default_factory=set)
    errors: list[OSError] = field(default_factory=list)


class Roots:
    def __init__(self, node: Node) -> None:
        self._node, self._checkpoint_dir, self._workdir = node, node.checkpoint_dir, node.workdir

    @property
    def _tops(self) -> dict[str, Path]:
        paths = {Path(path) for path in (*self._node.job.checkpoint_paths, *self._node.followed)}
        outermost = (path for path in paths if paths.isdisjoint(path.parents))
        return {"": self._checkpoint_dir} | {f"{WORKDIR}{path}": self._workdir / path for path in outermost}

    def follow_restored_trainers(self) -> None:
        """A new node learns the followed folders from the trainers' records, before the job has started."""
        (followed := self._node.folder / link.FOLLOWED).mkdir(exist_ok=True)
        for record in (self._checkpoint_dir / contract.TRAINER_RECORDS).glob("*.json"):
            for folder in json.loads(record.read_text())["followed"]:
                (followed / quote(folder, safe="")).touch()

    def followed_prefixes(self) -> tuple[str, ...]:
        return tuple(f"{WORKDIR}{folder}/" for folder in self._node.followed)

    def locate(self, path: str) -> Path:
        if path.startswith(WORKDIR):
            return self._workdir / path.removeprefix(WORKDIR)
        return self._checkpoint_dir / path

    def paths_of(self, locations: dict[str, bool]) -> dict[str, bool]:
        """Keeps the entries whose keys are real paths within the folders, under their paths in a manifest."""
        inside = {}
        for name, top in self._tops.items():
            real = os.path.realpath(top)
            for location, value in locations.items():
                if location == real or location.startswith(f"{real}/"):
                    inside[(name + location.removeprefix(real)).lstrip("/")] = value
        return inside

    def holds(self, location: Path) -> bool:
        return any(location.is_relative_to(top) for top in self._tops.values())

    def list(self) -> FolderScan:
        listing, pending = FolderScan(), []
        for name, top in self._tops.items():
            if top.is_dir():
                pending.append((f"{name}/".lstrip("/"), str(top)))
            elif name:
                _add(listing, name, str(top))
        while pending:
            prefix, folder = pending.pop()
            try:
                names = os.listdir(folder)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError as error:
                listing.errors.append(error)
                continue
            for name in names:
                if not name.startswith(".trainctl-") and _add(listing, prefix + name, f"{folder}/{name}"):
                    pending.append((f"{prefix}{name}/", f"{folder}/{name}"))
        self._leave_out_what_was_there(listing)
        return listing

    def _leave_out_what_was_there(self, listing: FolderScan) -> None:
        """What the workdir or `setup` has put in a followed folder is on every node, and is no save of this run's."""
        if not (prefixes := self.followed_prefixes()):
            return
        prepared_ns = (self._node.folder / "prepared").stat().st_ctime_ns
        for path in [path for path in listing.files if path.startswith(prefixes)]:
            with contextlib.suppress(OSError):
                if self.locate(path).lstat().st_ctime_ns <= prepared_ns:
                    del listing.files[path]


def _add(listing: FolderScan, path: str, location: str) -> bool:
    """Adds the path to the listing, and says whether it is a folder."""
    try:
        status = os.lstat(location)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        listing.errors.append(error)
        return False
    if stat.S_ISDIR(status.st_mode):
        listing.folders.add(path)
    elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
        listing.files[path] = Signature.of(status)
    return stat.S_ISDIR(status.st_mode)


def is_temporary(path: str, roots: tuple[str, ...] = ()) -> bool:
    """Says whether the name marks the file as still being written. The names in `checkpoints.paths` do not count."""
    inner = next((path.removeprefix(WORKDIR + root) for root in roots if path.startswith(WORKDIR + root)), path)
    return bool(_TEMPORARY.search(inner))


def final_name(temporary: str) -> str:
    """Returns the path that a temporary file is likely to be renamed to."""
    return _TEMPORARY.sub(lambda match: match[1] or match[4] or "", temporary)


def is_marker(path: str, version: Signature) -> bool:
    """The Hugging Face Trainer, for one, leaves `checkpoint-is-incomplete.txt` in a save until that is over."""
    return version.size <= _MAX_MARKER_BYTES and bool(_MARKER.search(path))
