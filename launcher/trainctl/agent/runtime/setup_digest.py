"""Sums up what `setup` depends on, so that a new run on kept nodes repeats it only if that has changed."""

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from trainctl.agent.data.inputs.inputs import input_version
from trainctl.agent.environment import environment_steps
from trainctl.agent.node import Node
from trainctl.system.folders import files_below, sha256_of

_PACKAGING = ("pyproject.toml", "setup.py", "setup.cfg", "uv.lock", "poetry.lock", "environment.y*ml", "requirements*")
_FOLLOWED = (".sh", ".bash", ".txt", ".in")
"""A file of these kinds may name others."""
_MAX_FOLLOWED_BYTES = 2**16
_COMMENT_OR_SOURCE = re.compile(r"(?m)(^|\s)#.*|(^|[;&|])\s*\.\s")
_WORD = re.compile(r"""(?P<editable>(?:-e|--editable)[ ='"]*)?(?P<name>[\w./+-]+)""")
_OF_INSTALLERS = re.compile(r"(PIP|UV|CONDA|MAMBA)_\w+")


def setup_digest(node: Node, code: Path) -> str:
    """`code` is a folder with the job's code, and nothing else."""
    job = node.job
    steps = [" ".join(argv) for _, argv in environment_steps(node)]
    on_node = job.environment.dependencies.on_node if job.environment else ""
    texts = [(text, code) for text in filter(None, [job.setup, on_node, *steps])]
    files = set(_packaging_files(code)) if texts else set()
    followed = set[Path]()
    for text, folder in texts:  # the list grows
        for path in {*_named_in(text, code), *_named_in(text, folder)} - followed:
            followed.add(path)
            if path.name in text and path.suffix in _FOLLOWED and path.stat().st_size < _MAX_FOLLOWED_BYTES:
                texts.append((path.read_text(errors="replace"), path.parent))
    whole, values = "\n".join(text for text, _ in texts), job.env | node.secrets
    words = set(re.findall(r"\w+", whole))
    read = [data.name for data in job.inputs if "TRAINCTL_INPUT_DIR" in words or (data.path and data.path in whole)]
    covered = {
        "commands": [job.setup, steps, job.launcher],
        "environment": job.environment and asdict(replace(job.environment, ignored=())),
        "container": job.container and asdict(job.container),
        "files": {str(path.relative_to(code)): sha256_of(path) for path in files | followed},
        "variables": {name: value for name, value in values.items() if name in words or _OF_INSTALLERS.match(name)},
        "inputs": {name: version.read_text() for name in read if (version := input_version(node, name)).exists()},
        "places": [
            asdict(data) if data.is_mounted else data.path for data in job.inputs if data.is_mounted or data.path
        ],
    }
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def _packaging_files(folder: Path) -> Iterator[Path]:
    return (path for pattern in _PACKAGING for top in folder.glob(pattern) for path in files_below(top))


def _named_in(text: str, code: Path) -> Iterator[Path]:
    """A folder counts with all its files, unless it is installed as editable. `make` may read any file."""
    for word in _WORD.finditer(_COMMENT_OR_SOURCE.sub(" ", text)):
        name = "." if word["name"] == "make" else word["name"]
        if name.startswith("/") or ".." in name or len(name) > 255:
            continue
        is_editable = word["editable"] and (code / name).is_dir()
        yield from _packaging_files(code / name) if is_editable else files_below(code / name)
