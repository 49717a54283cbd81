"""trainctl's own source as one zip. The project is on no package index, so nodes get it from the bucket."""

import functools
import hashlib
import io
import os
import zipfile
from importlib import resources
from pathlib import Path

PACKAGES = ("trainctl", "trainctl_images", "trainctl_infra")


@functools.cache
def agent_zip() -> bytes:
    """The same source gives the same bytes on any machine: no times, no owners and no compressor's choices."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for package in PACKAGES:
            _add(archive, Path(str(resources.files(package))), package)
    return buffer.getvalue()


def _add(archive: zipfile.ZipFile, folder: Path, name: str) -> None:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith((".", "__pycache__", "static")):
            continue
        if entry.is_dir():
            _add(archive, Path(entry), f"{name}/{entry.name}")
        elif entry.is_file():
            archive.writestr(zipfile.ZipInfo(f"{name}/{entry.name}"), Path(entry).read_bytes())


def agent_digest() -> str:
    return hashlib.sha256(agent_zip()).hexdigest()
