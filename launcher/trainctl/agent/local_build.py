"""Builds the job's Python environment on the caller's machine, for `boot_image.local`. A node runs it as a program.

Runs share one cached environment, as VMs share an image. Each node gets a virtual environment on top of it, so that
what `setup` installs reaches no other node or run.
"""

import fcntl
import os
import shlex
import subprocess
import sys
from pathlib import Path

from trainctl.agent.activation import SHARED_ENVIRONMENT
from trainctl.records import codec
from trainctl.records.environment import LocalBuild
from trainctl.system import folders

_SITE_PACKAGES = "lib/python3.*/site-packages"
_ANY_PATH_HEADER = "#!/bin/sh\n'''exec' {python} \"$0\" \"$@\"\n' '''\n"
"""This starts a Python script with a given interpreter. Unlike a shebang, it allows spaces and any length."""


def main(record: str, own: str) -> None:
    build = codec.decode(LocalBuild, Path(record).read_bytes(), record)
    folders.remove(Path(own))
    _add_layer(_cached(build), Path(own))


def _cached(build: LocalBuild) -> Path:
    import uv

    folder = Path(build.folder)
    folder.mkdir(parents=True, exist_ok=True)
    environment, done = folder / "environment", folder / "built"
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if done.exists() and (environment / "bin/python").exists():
            print(f"Using the Python environment in {environment}")
            return environment
        print(f"Building the Python environment in {environment}", flush=True)
        done.unlink(missing_ok=True)
        folders.remove(environment)
        for name, text in build.files.items():
            (folder / name).write_text(text, "utf-8")
        command = ["bash", build.script, str(environment), uv.find_uv_bin(), sys.executable]
        variables = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
        if code := subprocess.run(command, cwd=folder, env=variables).returncode:
            sys.exit(code)
        done.touch()
    return environment


def _add_layer(shared: Path, own: Path) -> None:
    subprocess.run([shared / "bin/python", "-I", "-m", "venv", "--without-pip", own], check=True)
    (own / SHARED_ENVIRONMENT).symlink_to(shared)
    packages = next(shared.glob(_SITE_PACKAGES)).resolve()
    (next(own.glob(_SITE_PACKAGES)) / "shared.pth").write_text(f"import site; site.addsitedir({str(packages)!a})\n")
    header = os.fsencode(_ANY_PATH_HEADER.format(python=shlex.quote(str(own / "bin/python"))))
    for program in (shared / "bin").iterdir():
        # Scripts such as pip and torchrun name the shared Python, which does not see the node's own packages.
        if not (copy := own / "bin" / program.name).exists() and (code := _python_script(program, shared)):
            copy.write_bytes(header + code)
            copy.chmod(0o755)


def _python_script(program: Path, environment: Path) -> bytes | None:
    """Returns the program without its header, if it is a script for the environment's Python."""
    if not program.is_file():
        return None
    with program.open("rb") as file:
        header = file.readline(4096)
        if header == b"#!/bin/sh\n":
            header += file.readline(4096)
            if b"'''exec'" not in header:
                return None
            if header.count(b"'''") == 1:
                file.readline()
        is_for_python = os.fsencode(environment / "bin/python") in header or b"env python" in header
        return file.read() if header.startswith(b"#!") and is_for_python else None
