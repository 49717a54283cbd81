"""Keeps the bucket's copy of this node's outputs up to date.

Each node has a folder of its own there, so one that was given up for lost cannot overwrite its successor's files.
"""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from trainctl.agent.mirror import Mirror
from trainctl.agent.node import Node
from trainctl.errors import StorageError
from trainctl.records import keys
from trainctl.store.bucket import in_parallel
from trainctl.store.patience import patiently

Signature = tuple[int, int, int]


class OutputSync:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._folder = f"{node.run.keys.outputs}/{node.id}"
        self._uploaded: dict[str, Signature] = {}
        self._mirror = Mirror(node) if node.job.copy_to else None
        self._mirrored: dict[str, Signature] = {}
        self._lock = threading.Lock()
        self.outranked_by: list[str] = []
        """The nodes whose files win a clash."""

    def keep_syncing(self, until: threading.Event) -> None:
        while not until.wait(self._node.job.timings.sync_outputs):
            with contextlib.suppress(OSError, StorageError):  # the last sync reports what still fails
                self._sync(unless=until)

    def finish(self, attempt: int) -> str | None:
        """Syncs for the last time in an attempt, and returns the error if any file was not saved."""
        for path in self._node.job.outputs:
            if not (self._node.workdir / path).exists():
                self._node.logs.say(f"'{path}' is listed in outputs, but this node has no such file.", attempt)
        try:
            for name in patiently(self._node.job.timings.upload_patience)(self._sync):
                self._node.logs.say(f"the output '{name}' was not kept: it is not a file.", attempt)
        except StorageError as error:
            return str(error)
        except OSError as error:
            return f"Cannot read {error.filename}: {error.strerror}."
        return None

    def _sync(self, unless: threading.Event | None = None) -> list[str]:
        """Saves all that it can before it raises. Returns the names of what is not a file."""
        with self._lock:
            if unless and unless.is_set():  # the folders may be the next trial's by now
                return []
            errors: list[Exception] = []
            found = dict(self._walk(errors))
            files = {name: path for name, path in found.items() if os.path.isfile(path)}
            gone = self._uploaded.keys() - files.keys()
            folders = {str(folder) for name in files for folder in Path(name).parents} if gone else set()
            # A folder bucket cannot hold a file and a folder of one name. Other deletions wait until
            # the new files are safe, since a script that keeps its newest model deletes the one before.
            for name in [n for n in gone if n in folders or any(str(p) in files for p in Path(n).parents)]:
                self._delete(name)
            errors += _upload_changed(files, self._uploaded, self._upload)
            if self._mirror:
                errors += self._copy(self._mirror, files)
            if errors:
                raise errors[0]
            for name in self._uploaded.keys() - files.keys():
                self._delete(name)
            return sorted(found.keys() - files.keys())

    def _walk(self, errors: list[Exception]) -> Iterator[tuple[str, Path]]:
        """Names and paths. A link to a file counts as that file; a link to a folder is not followed."""

        def on_error(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                errors.append(error)

        workdir, output_dir = self._node.workdir, self._node.output_dir
        tops = [(workdir, workdir / path) for path in self._node.job.outputs] + [(output_dir, output_dir)]
        for base, top in tops:
            if top.is_file():
                yield str(top.relative_to(base)), top
                continue
            for folder, folders, files in os.walk(top, onerror=on_error):
                for name in [*files, *(name for name in folders if os.path.islink(Path(folder, name)))]:
                    yield str(Path(folder, name).relative_to(base)), Path(folder, name)

    def _upload(self, name: str, file: IO[bytes], size: int) -> None:
        self._node.run.bucket.upload(self._key(name), file, size)

    def _copy(self, mirror: Mirror, files: dict[str, Path]) -> list[Exception]:
        if not (
            changed := {name: path for name, path in files.items() if _has_changed(path, self._mirrored.get(name))}
        ):
            return []
        claimed, copied = mirror.claimed(self.outranked_by), dict[str, Signature]()
        errors = _upload_changed(
            {name: changed[name] for name in changed.keys() - claimed.keys()}, copied, mirror.upload
        )
        if copied:
            mirror.give_way(copied, self.outranked_by)
        self._mirrored |= copied | {name: self._uploaded[name] for name in claimed.keys() & self._uploaded.keys()}
        return errors

    def _delete(self, name: str) -> None:
        self._node.run.bucket.delete(self._key(name))
        del self._uploaded[name]

    def _key(self, name: str) -> str:
        return f"{self._folder}/{keys.escape(name)}"


def _has_changed(path: Path, known: Signature | None) -> bool:
    try:
        return known != _signature(path.stat())
    except OSError:
        return True


def _upload_changed(
    files: dict[str, Path], known: dict[str, Signature], upload: Callable[[str, IO[bytes], int], None]
) -> list[Exception]:
    """Brings `known` up to date."""

    def one(name: str) -> Exception | None:
        try:
            with files[name].open("rb") as file:
                before = os.fstat(file.fileno())
                upload(name, file, before.st_size)
            known[name] = _signature(before)
        except FileNotFoundError:
            pass
        except (OSError, StorageError) as error:
            return error
        return None

    return list(filter(None, in_parallel(one, [name for name in files if _has_changed(files[name], known.get(name))])))


def _signature(status: os.stat_result) -> Signature:
    # Not the modification time, which `cp -p` and archives set back.
    return status.st_ino, status.st_size, status.st_ctime_ns
