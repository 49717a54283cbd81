"""The workdir as one archive, named by the SHA-256 of its uncompressed tar.

The tar holds no owners and no times, so the same files always give the same name.
"""

import contextlib
import errno
import gzip
import hashlib
import io
import os
import stat
import tarfile
import zlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

BLOCK = 2**20
YEAR_2000 = 946684800  # zip files, and so wheels, cannot be built from files older than 1980


class DamagedBundle(Exception):
    pass


class _Sink(io.RawIOBase):
    """Hashes and compresses each block in a thread of its own, while `tarfile` makes the next."""

    def __init__(self, target: gzip.GzipFile | None, thread: ThreadPoolExecutor) -> None:
        self.digest, self._target, self._thread = hashlib.sha256(), target, thread
        self._written, self._taken = 0, thread.submit(self._take, b"")

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        self.flush()
        self._taken, self._written = self._thread.submit(self._take, bytes(data)), self._written + len(data)
        return len(data)

    def flush(self) -> None:
        self._taken.result()

    def _take(self, data: bytes) -> None:
        self.digest.update(data)
        if self._target:
            self._target.write(data)


def pack(root: Path, names: Iterable[str], into: IO[bytes] | None, generated: Mapping[str, bytes] | None = None) -> str:
    """Writes the archive and returns its digest. If `into` is None, only the digest is computed.

    The `generated` files are added, or take the place of those with the same name.
    """
    generated = generated or {}
    compressed = gzip.GzipFile("", "wb", 1, into, mtime=0) if into else None
    with (
        compressed or contextlib.nullcontext(),
        ThreadPoolExecutor(1) as thread,
        io.BufferedWriter(sink := _Sink(compressed, thread), 4 * BLOCK) as blocks,
        tarfile.open(mode="w", fileobj=blocks) as tar,
    ):
        for name in sorted({*names, *generated}):
            if name in generated:
                info = tarfile.TarInfo(name)
                info.mtime, info.size = YEAR_2000, len(generated[name])
                tar.addfile(info, io.BytesIO(generated[name]))
            else:
                _add(tar, os.path.join(root, name), name)
    return sink.digest.hexdigest()


def _add(tar: tarfile.TarFile, path: str, name: str) -> None:
    status, info = os.lstat(path), tarfile.TarInfo(name)
    info.mode, info.mtime = 0o755, YEAR_2000
    if stat.S_ISLNK(status.st_mode):
        info.type, info.linkname = tarfile.SYMTYPE, os.readlink(path)
        tar.addfile(info)
    elif stat.S_ISDIR(status.st_mode):
        info.type = tarfile.DIRTYPE
        tar.addfile(info)
    else:
        info.mode, info.size = 0o755 if status.st_mode & stat.S_IXUSR else 0o644, status.st_size
        with open(path, "rb", buffering=0) as file:
            try:
                tar.addfile(info, file)
            except OSError as error:
                if error.errno:
                    raise
                raise OSError(errno.EIO, "it shrank while it was read", path) from None


def unpack(archive: Path, digest: str, into: Path) -> None:
    """The digest is checked first, so only what `pack` wrote is ever extracted."""
    actual = hashlib.sha256()
    try:
        with gzip.open(archive) as file:
            while data := file.read(BLOCK):
                actual.update(data)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        pass
    if actual.hexdigest() != digest:
        raise DamagedBundle(f"the bucket's {digest[:12]}....tar.gz is damaged. Delete it and launch again.")
    into.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "r:gz") as tar:
        tar.extraction_filter = lambda member, path: member  # links that leave the folder are kept
        tar.extractall(into)
