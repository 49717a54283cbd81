"""Reading the checkpoint folder without changing it."""

import contextlib
import json
import os
import stat
import zipfile
from pathlib import Path

from trainctl.sdk import contract

Signature = tuple[int, int, int]
Files = dict[str, Signature]
"""By their paths in the folder."""

_TEMPORARY = (".tmp", ".partial", ".part", ".incomplete")


def signature(path: Path) -> Signature:
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def scan(folder: Path) -> dict[str, Files]:
    """By the entries at its top. Names that mark a file as unfinished are left out, as are empty folders."""
    found: dict[str, Files] = {}
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in (*folders, *names)):
            name = str(path.relative_to(folder))
            entry = name.partition("/")[0]
            with contextlib.suppress(OSError):
                mode = path.lstat().st_mode
                if (stat.S_ISREG(mode) or stat.S_ISLNK(mode)) and not _is_temporary(entry):
                    found.setdefault(entry, {})[name] = signature(path)
    return found


def _is_temporary(entry: str) -> bool:
    return entry.startswith((contract.SAVING, "tmp-", ".trainctl-")) or entry.endswith(_TEMPORARY)


def is_library(entry: str, files: Files) -> bool:
    return contract.step_of(entry) is not None and f"{entry}/{contract.INDEX}" in files


def looks_cut_off(path: Path) -> bool:
    """Whether it is in a format that shows its own end, and lacks that. torch.save and NumPy write zips."""
    with path.open("rb") as file:
        head = file.read(8)
        if head.startswith(b"PK\x03\x04"):
            return not zipfile.is_zipfile(file)
        if path.suffix == ".safetensors":
            size, length = os.fstat(file.fileno()).st_size, int.from_bytes(head, "little")
            try:
                tensors = json.loads(file.read(min(length, 10**8))).values()
                return size < 8 + length + max(
                    (t["data_offsets"][1] for t in tensors if "data_offsets" in t), default=0
                )
            except (ValueError, LookupError, TypeError, AttributeError):
                return True
    return not head and path.suffix in (".pt", ".pth", ".ckpt", ".bin", ".npz")
