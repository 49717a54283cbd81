"""Uploading versions of the checkpoint folders' files as blobs, each at most once."""

import os
import secrets
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

from trainctl.agent.checkpoints.files import Versions
from trainctl.agent.checkpoints.folder import CheckpointFolder
from trainctl.agent.data.live_files import (
    CheckedReader,
    Overtaken,
    Signature,
    copy_version,
    has_room_to_copy,
    tail_start,
)
from trainctl.records.checkpoints import SavedFile, blob_name
from trainctl.store.bucket import Advance, in_parallel
from trainctl.store.checkpoints import TRANSFERS


class Uploader:
    def __init__(
        self, folder: CheckpointFolder, scratch: Path, attempt: int, rank: int, is_urgent: Callable[[], bool]
    ) -> None:
        """While `is_urgent` says so, the upload of a version that the job has since replaced is given up."""
        self._folder, self._store, self._locate = folder, folder.store, folder.roots.locate
        self._scratch, self._attempt, self._rank, self._is_urgent = scratch, attempt, rank, is_urgent
        self._round = 1
        self._sent: dict[tuple[str, Signature], SavedFile] = {}
        self._logs = dict(folder.logs)

    def unsent(self, versions: Versions) -> Versions:
        return {path: version for path, version in versions.items() if (path, version) not in self._sent}

    def forget(self, path: str, version: Signature) -> None:
        self._sent.pop((path, version), None)

    def note_offer(self, round_number: int, offered: Iterable[SavedFile]) -> None:
        """A blob that an offer leaves out may be deleted, so it must not be offered later."""
        blobs = {file.blob for file in offered}
        self._sent = {key: file for key, file in self._sent.items() if file.blob in blobs}
        self._round = round_number + 1

    def send(self, versions: Versions, while_running: bool) -> tuple[SavedFile, ...]:
        """Raises Overtaken if a version is gone. While the job runs, the files are copied first if there is room."""
        unsent = self.unsent(versions)
        size = sum(version.size for version in unsent.values())
        if while_running and unsent and has_room_to_copy(self._scratch, size):
            with tempfile.TemporaryDirectory(dir=self._scratch, prefix="upload-") as scratch:
                copies = self._copied(self._linked(unsent, Path(scratch)), unsent, Path(scratch))
                self._send_all(unsent, copies)
        else:
            self._send_all(unsent, {})
        return tuple(self._sent[item] for item in versions.items())

    def send_unchanging(self, versions: Versions) -> tuple[SavedFile, ...]:
        """Uploads the library's files, which never change. It may delete one, so they are hard-linked first."""
        if unsent := self.unsent(versions):
            with tempfile.TemporaryDirectory(dir=self._scratch, prefix="upload-") as scratch:
                self._send_all(unsent, self._linked(unsent, Path(scratch)))
        return tuple(self._sent[item] for item in versions.items())

    def send_logs(self, versions: Versions) -> tuple[SavedFile, ...]:
        """Sends what each log has gained. One that is cut short meanwhile stays as it was last sent."""

        def send(path: str) -> SavedFile | None:
            if (path, versions[path]) not in self._sent:
                try:
                    self._logs[path] = self._remember(path, versions[path], self._send_log(path, versions[path]))
                except (Overtaken, FileNotFoundError):
                    return self._logs.get(path)
            return self._sent[path, versions[path]]

        logs = tuple(filter(None, in_parallel(send, versions, TRANSFERS)))
        self._logs = self._folder.logs | {log.path: log for log in logs}
        return logs

    def _remember(self, path: str, version: Signature, file: SavedFile) -> SavedFile:
        self._sent[path, version] = self._folder.stored[path, version] = file
        return file

    def _linked(self, versions: Versions, scratch: Path) -> dict[str, Path]:
        """Hard links take no time, and keep the files from being deleted or replaced while they are read."""
        links = {}
        for number, (path, version) in enumerate(versions.items()):
            try:
                os.link(self._locate(path), link := scratch / str(number), follow_symlinks=False)
            except OSError:  # it may be on another file system, or gone, which reading it will show
                continue
            if Signature.of(link.lstat()) != version:
                raise Overtaken(path)
            links[path] = link
        return links

    def _copied(self, links: dict[str, Path], versions: Versions, scratch: Path) -> dict[str, Path]:
        copies = {}
        for number, (path, version) in enumerate(versions.items()):
            source, copy = links.get(path, self._locate(path)), scratch / f"copy-{number}"
            try:
                if source.is_symlink():
                    copy.symlink_to(os.readlink(source))
                elif copy_version(source, copy, version):
                    copy.chmod(source.stat().st_mode & 0o777)
                else:
                    break
            except FileNotFoundError:
                raise Overtaken(path) from None
            copies[path] = copy
            if path in links:
                source.unlink()
        return copies

    def _send_all(self, versions: Versions, copies: dict[str, Path]) -> None:
        def send(path: str) -> None:
            try:
                self._remember(path, versions[path], self._send(path, versions[path], copies.get(path)))
            except FileNotFoundError:
                raise Overtaken(path) from None

        in_parallel(send, versions, TRANSFERS)

    def _send(self, path: str, version: Signature, copy: Path | None) -> SavedFile:
        source = copy or self._locate(path)
        status = source.lstat()
        if not copy and Signature.of(status) != version:
            raise Overtaken(path)
        file = SavedFile(path, mode=status.st_mode & 0o777, modified_ns=version.modified_ns, rank=self._rank)
        if source.is_symlink():
            target = os.readlink(source)
            if self._folder.roots.holds(Path(target)):  # the folders have another path in another run
                target = os.path.relpath(target, self._locate(path).parent)
            return replace(file, link=target)
        blob, advance = self._new_blob(), self._checking_urgency(path, version)
        if copy:
            sha256 = self._store.put_blob(blob, copy, advance)
        else:
            with source.open("rb") as opened:
                reader = CheckedReader(opened, version)
                self._store.bucket.upload(self._store.blob_key(blob), cast(IO[bytes], reader), version.size, advance)
            sha256 = reader.sha256
        return replace(file, blob=blob, size=version.size, sha256=sha256)

    def _send_log(self, path: str, version: Signature) -> SavedFile:
        parts, start, blob = dict[str, int](), 0, self._new_blob()
        with self._locate(path).open("rb") as opened:
            reader, mode = CheckedReader(opened, version, may_grow=True), os.fstat(opened.fileno()).st_mode & 0o777
            if (uploaded := self._logs.get(path)) and uploaded.size <= version.size:
                parts = {uploaded.blob: 0, **uploaded.appended}
                start = tail_start(list(parts.values()), uploaded.size, version.size)
                if not reader.skip_to(start, uploaded.size, uploaded.sha256):
                    start = 0
            self._store.bucket.upload(self._store.blob_key(blob), cast(IO[bytes], reader), version.size - start)
        first, *appended = [*((name, offset) for name, offset in parts.items() if offset < start), (blob, start)]
        return SavedFile(
            path, first[0], version.size, reader.sha256, mode, version.modified_ns, None, self._rank, dict(appended)
        )

    def _new_blob(self) -> str:
        return blob_name(self._attempt, self._round, secrets.token_hex(8))

    def _checking_urgency(self, path: str, version: Signature) -> Advance:
        def advance(count: int) -> None:
            location = self._locate(path)
            if self._is_urgent() and not (os.path.lexists(location) and Signature.of(location.lstat()) == version):
                raise Overtaken(path)

        return advance
