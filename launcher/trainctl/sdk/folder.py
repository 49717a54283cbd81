"""The library's checkpoints on disk. One gets its name only when it is whole."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import json
import os
import shutil
import sys
import time
import zipfile
import zlib
from pathlib import Path

from trainctl.sdk import contract

FORMAT = 1
LINGER = 5
"""For this many seconds the agent may still want a checkpoint that has been superseded."""
_WHOLE, _REPLACED = ".whole", ".replaced"
_AT_FDCWD, _RENAME_EXCHANGE, _RENAME_SWAP = -100, 2, 2


class DamagedSave(Exception):
    pass


def unfinished(folder: Path, step: int) -> Path:
    return folder / f"{contract.SAVING}{step}"


def is_being_saved(folder: Path, step: int) -> bool:
    return unfinished(folder, step).exists() or Path(f"{unfinished(folder, step)}{_WHOLE}").exists()


def described(path: Path) -> dict[str, int]:
    """Returns the file's entry in the index. What torch.save writes is a zip, which has checksums of its own."""
    return {"size": path.stat().st_size} | ({} if path.suffix == ".pt" else {"crc32": _crc32(path)})


def write_index(folder: Path, step: int, save_id: str, files: dict[str, dict[str, int]], rank: int) -> None:
    own = unfinished(folder, step) / f"{contract.INDEX}.{rank}"
    own.write_text(json.dumps({"format": FORMAT, "step": step, "id": save_id, "files": files}, indent=1))
    own.replace(own.with_name(contract.INDEX))


def save_id(entry: Path) -> str | None:
    """Tells two saves of one step apart. A checkpoint of an earlier release has none."""
    try:
        return str(json.loads((entry / contract.INDEX).read_text())["id"])
    except (OSError, ValueError, LookupError, TypeError):
        return None


def sizes(entry: Path) -> dict[str, int]:
    """Returns the size of each file that the index lists. A damaged index lists none, and `verify` reports it."""
    try:
        return {
            name: about["size"] for name, about in json.loads((entry / contract.INDEX).read_text())["files"].items()
        }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def commit(folder: Path, step: int, keep: int) -> None:
    """Names the save and prunes old ones. Each rank that wrote on this node calls it, and the first does the work."""
    with contextlib.suppress(FileNotFoundError):
        try:
            unfinished(folder, step).rename(folder / contract.entry_name(step))
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            _replace(folder, step)
    linger = LINGER if contract.STEP_FILE in os.environ else 0
    steps = contract.saved_steps(folder)
    for newer, older in zip(steps[keep - 1 :], steps[keep:]):
        with contextlib.suppress(OSError):
            if time.time() - (folder / contract.entry_name(newer)).stat().st_mtime >= linger:
                remove(folder, older)


def _replace(folder: Path, step: int) -> None:
    """Puts a new save of a step in the place of the earlier one. At every moment one of the two is whole on disk."""
    entry = folder / contract.entry_name(step)
    new, earlier = (Path(f"{unfinished(folder, step)}{suffix}") for suffix in (_WHOLE, _REPLACED))
    unfinished(folder, step).rename(new)  # only one rank succeeds, and a second exchange would undo the first
    try:
        if not _exchange(new, entry):
            entry.rename(earlier)  # `tidy` puts it back, should the next line not be reached
            new.rename(entry)
        shutil.rmtree(earlier, ignore_errors=True)
    finally:
        shutil.rmtree(new, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two names in one step, and says whether the system could. NFS cannot."""
    libc, old, new = ctypes.CDLL(None), os.fsencode(first), os.fsencode(second)
    if sys.platform == "darwin":
        return bool(libc.renamex_np(old, new, _RENAME_SWAP) == 0)
    return hasattr(libc, "renameat2") and libc.renameat2(_AT_FDCWD, old, _AT_FDCWD, new, _RENAME_EXCHANGE) == 0


def tidy(folder: Path) -> None:
    """Clears what a killed process left, and puts back a checkpoint that it was about to replace."""
    for earlier in folder.glob(f"{contract.SAVING}*{_REPLACED}"):
        with contextlib.suppress(OSError, ValueError):  # its successor is in place, or another rank was quicker
            earlier.rename(folder / contract.entry_name(int(earlier.stem[len(contract.SAVING) :])))
    for stale in folder.glob(f"{contract.SAVING}*"):
        shutil.rmtree(stale, ignore_errors=True)


def remove(folder: Path, step: int) -> None:
    """Deletes a checkpoint. The index goes first, so that what is left does not count as one."""
    (folder / contract.entry_name(step) / contract.INDEX).unlink(missing_ok=True)
    shutil.rmtree(folder / contract.entry_name(step), ignore_errors=True)


def verify(entry: Path) -> None:
    try:
        index = json.loads((entry / contract.INDEX).read_text())
        if index["format"] > FORMAT:
            raise RuntimeError(f"{entry} is from a newer trainctl. Upgrade it.")
        for name, about in index["files"].items():
            if described(entry / name) != about or (name.endswith(".pt") and _has_bad_member(entry / name)):
                raise DamagedSave(f"{name} does not match its checksum")
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise DamagedSave(str(error)) from None


def _has_bad_member(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return archive.testzip() is not None


def _crc32(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while data := file.read(2**22):
            crc = zlib.crc32(data, crc)
    return crc
