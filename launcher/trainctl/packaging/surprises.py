"""Warnings about files of the workdir that should not be uploaded, or that are not what they seem."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from trainctl.packaging.workdir import Selection
from trainctl.spec.document import decode
from trainctl.spec.faults import SpecError

_ENV_FILE = re.compile(r"(.*/)?(\.env(\.(?!example|sample|template|dist)[\w.-]+)?|[\w.-]+\.env|\.envrc)")
_SECRET = re.compile(
    r"(?im)^\s*(export\s+)?\w*(TOKEN|KEY|SECRET|PASS|CREDENTIAL)\w*\s*=[ \t]*['\"]?[^\s'\"#]|://\S+:\S+@"
)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_LFS_POINTER_SIZES = range(120, 200)
_OTHER_IGNORE_FILES = (".skyignore", ".amlignore")


def surprises(files: Selection) -> Iterator[str]:
    for name in files.sizes:
        if "env" in name and _ENV_FILE.fullmatch(name) and _SECRET.search(_text(files.root / name)):
            yield (
                f"'{name}' seems to hold a secret, and is uploaded to the bucket, which your team can read. "
                f"Add 'env_file: {name}' to the spec, which passes its values as secrets and leaves the file out."
            )
    small = (name for name, size in files.sizes.items() if size in _LFS_POINTER_SIZES)
    if pointers := sorted(name for name in small if _start(files.root / name).startswith(_LFS_POINTER)):
        more = f", and so are {len(pointers) - 1} more" if len(pointers) > 1 else ""
        yield (
            f"'{pointers[0]}' is a Git LFS pointer and not the file itself{more}. "
            "Run 'git lfs pull', or list large data under 'inputs'."
        )
    for name in _empty_submodules(files):
        yield f"'{name}' is a submodule that is not checked out. Run 'git submodule update --init --recursive'."
    if not (files.root / ".trainctlignore").exists():
        for name in _OTHER_IGNORE_FILES:
            if (files.root / name).exists():
                yield f"trainctl does not read '{name}', so what it lists is uploaded. Copy it to .trainctlignore."


def _empty_submodules(files: Selection) -> Iterator[str]:
    inner = [(files.root / name).parent for name in files.sizes if name.endswith("/.gitmodules")]
    for folder in (files.root, *files.root.parents, *inner):
        for path in re.findall(r"(?m)^\s*path\s*=\s*(.*\S)", _text(folder / ".gitmodules")):
            name = os.path.relpath(folder / path.strip('"'), files.root)
            if name in files.sizes and (files.root / name).is_dir():  # only an empty folder is listed itself
                yield name


def _start(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(2**16)
    except OSError:
        return b""


def _text(path: Path) -> str:
    data = _start(path)
    try:
        return decode(data, path.name)
    except SpecError:
        return data.decode(errors="replace")
