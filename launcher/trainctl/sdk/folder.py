"""The library's checkpoints on disk. One gets its name only when it is whole."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import time
import zipfile
import zlib
from pathlib import Path

from trainctl.sdk import contract

FORMAT = 1
LINGER = 5
"""For this many seconds the agent may still want a checkpoint that has been superseded."""


class Damaged(Exception):
    pass


def unfinished(folder: Path, step: int) -> Path:
    return folder / f"{contract.SAVING}{step}"


def described(path: Path) -> dict[str, int]:
    """For the index. What torch.save writes is a zip, which has checksums of its own."""
    return {"size": path.stat().st_size} | ({} if path.suffix == ".pt" else {"crc32": _crc32(path)})


def write_index(folder: Path, step: int, files: dict[str, dict[str, int]], rank: int) -> None:
    own = unfinished(folder, step) / f"{contract.INDEX}.{rank}"
    own.write_text(json.dumps({"format": FORMAT, "step": step, "files": files}, indent=1))
    own.replace(own.with_name(contract.INDEX))


def commit(folder: Path, step: int, keep: int) -> None:
    """Each rank that wrote on this node calls it, and the first does the work."""
    with contextlib.suppress(FileNotFoundError):
        unfinished(folder, step).rename(folder / contract.entry_name(step))
    linger = LINGER if contract.STEP_FILE in os.environ else 0
    steps = contract.saved_steps(folder)
    for newer, older in zip(steps[keep - 1 :], steps[keep:]):
        with contextlib.suppress(OSError):
            if time.time() - (folder / contract.entry_name(newer)).stat().st_mtime >= linger:
                remove(folder, older)


def remove(folder: Path, step: int) -> None:
    """The index goes first, so that what is left is no checkpoint."""
    (folder / contract.entry_name(step) / contract.INDEX).unlink(missing_ok=True)
    shutil.rmtree(folder / contract.entry_name(step), ignore_errors=True)


def verify(entry: Path) -> None:
    try:
        index = json.loads((entry / contract.INDEX).read_text())
        if index["format"] > FORMAT:
            raise RuntimeError(f"{entry} is from a newer trainctl. Upgrade it.")
        for name, about in index["files"].items():
            if described(entry / name) != about or (name.endswith(".pt") and _has_bad_member(entry / name)):
                raise Damaged(f"{name} does not match its checksum")
    except (OSError, ValueError, LookupError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise Damaged(str(error)) from None


def _has_bad_member(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        return archive.testzip() is not None


def _crc32(path: Path) -> int:
    found = 0
    with path.open("rb") as file:
        while data := file.read(2**22):
            found = zlib.crc32(data, found)
    return found
