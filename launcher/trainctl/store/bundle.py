"""The workdir as one archive, named by the SHA-256 of its uncompressed tar.

The tar holds no owners and no times, so the same files always give the same name.
"""

import contextlib
import errno
import gzip
import hashlib
import os
import stat
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO

BLOCK = 2**20
YEAR_2000 = 946684800  # zip files, and so wheels, cannot be built from files older than 1980


class DamagedBundle(Exception):
    pass


def pack(root: Path, names: Iterable[str], into: IO[bytes] | None) -> str:
    """Returns the digest. With nowhere to write to, nothing is compressed."""
    digest, compressed = hashlib.sha256(), gzip.GzipFile("", "wb", 1, into, mtime=0) if into else None

    def take(data: bytes) -> None:
        digest.update(data)
        if compressed:
            compressed.write(data)

    with compressed or contextlib.nullcontext(), ThreadPoolExecutor(1) as beside:
        taken = beside.submit(take, b"")
        for data in _tar(os.path.join(root, ""), sorted(names)):
            taken.result()
            taken = beside.submit(take, data)
        taken.result()
    return digest.hexdigest()


def _tar(root: str, names: list[str]) -> Iterator[bytes]:
    """What `tarfile` would write, several times faster, in blocks of a few MB."""
    pending, written = bytearray(), 0
    for name in names:
        for data in _member(root + name, name):
            pending += data
            if len(pending) >= 4 * BLOCK:
                written += len(pending)
                yield bytes(pending)
                pending.clear()
    pending += bytes(2 * tarfile.BLOCKSIZE)
    yield bytes(pending) + bytes(-(written + len(pending)) % tarfile.RECORDSIZE)


def _member(path: str, name: str) -> Iterator[bytes]:
    status = os.lstat(path)
    if stat.S_ISLNK(status.st_mode):
        yield _header(name, tarfile.SYMTYPE, link=os.readlink(path))
    elif stat.S_ISDIR(status.st_mode):
        yield _header(name, tarfile.DIRTYPE)
    else:
        yield _file_header(name, 0o755 if status.st_mode & stat.S_IXUSR else 0o644, left := status.st_size)
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while left:
                if not (data := os.read(descriptor, min(left, BLOCK))):
                    raise OSError(errno.EIO, "it shrank while it was read", path)
                left -= len(data)
                yield data
        finally:
            os.close(descriptor)
        yield bytes(-status.st_size % tarfile.BLOCKSIZE)


def _header(name: str, kind: bytes, mode: int = 0o755, size: int = 0, link: str = "") -> bytes:
    info = tarfile.TarInfo(name)
    info.type, info.mode, info.size, info.linkname, info.mtime = kind, mode, size, link, YEAR_2000
    return info.tobuf()


def _file_header(name: str, mode: int, size: int) -> bytes:
    """Most need only their name, mode and size put in. Adler-32's low half is one more than the sum of so few bytes."""
    if len(name) > 100 or not name.isascii() or size >= 8**11:
        return _header(name, tarfile.REGTYPE, mode, size)
    start = b"%s%07o\0%s%011o\0" % (name.encode().ljust(100, b"\0"), mode, _BLANK[108:124], size)
    checksum = (zlib.adler32(start) & 0xFFFF) - 1 + _SUM_OF_THE_REST
    return b"%s%s%06o\0 %s" % (start, _BLANK[136:148], checksum, _BLANK[156:])


_BLANK = _header("", tarfile.REGTYPE)
_SUM_OF_THE_REST = sum(_BLANK[136:148] + b" " * 8 + _BLANK[156:])


def unpack(archive: Path, digest: str, into: Path) -> None:
    """The digest is checked first, so only what `pack` wrote is ever extracted."""
    found = hashlib.sha256()
    try:
        with gzip.open(archive) as file:
            while data := file.read(BLOCK):
                found.update(data)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        pass
    if found.hexdigest() != digest:
        raise DamagedBundle(f"the bucket's {digest[:12]}....tar.gz is damaged. Delete it and launch again.")
    into.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "r:gz") as tar:
        tar.extraction_filter = lambda member, path: member  # links that leave the folder are kept
        tar.extractall(into)
