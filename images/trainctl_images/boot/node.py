"""Starts a node: fetches the agent, installs what it needs unless the image has it, and becomes it."""

from __future__ import annotations

import hashlib
import importlib
import io
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import traceback
import zipfile
from pathlib import Path
from typing import Any

from .bucket import request

INSTALL_TRIES = 3
REPLACEMENT_TRIES = 4
BAKED = Path("/opt/trainctl/agent")


class BootError(Exception):
    """A failure whose message is shown as it is."""


def run(*command: str) -> None:
    for _ in range(INSTALL_TRIES):
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode == 0:
            return
    raise BootError(f"'{' '.join(command[:6])}' failed:\n{result.stdout[-1500:].strip()}")


def install(archive: bytes, sha256: str, into: Path) -> None:
    if hashlib.sha256(archive).hexdigest() != sha256:
        raise BootError("the agent's zip in the bucket does not match its hash. Delete it and launch again.")
    partial = into.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    zipfile.ZipFile(io.BytesIO(archive)).extractall(partial / "source")
    lock, baked_lock = partial / "source/trainctl_images/agent.lock", BAKED / "agent.lock"
    if baked_lock.exists() and baked_lock.read_bytes() == lock.read_bytes():
        (partial / "dependencies").symlink_to(BAKED)
    else:
        pip = [sys.executable, "-I", "-m", "pip"]
        if subprocess.run([*pip, "--version"], capture_output=True).returncode:
            run("sudo", "apt-get", "update")
            run("sudo", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "--yes", "python3-pip")
        options = ["--require-hashes", "--no-deps", "--only-binary=:all:", f"--target={partial / 'dependencies'}"]
        run(*pip, "install", *options, f"--requirement={lock}")
    partial.rename(into)


def start(config: dict[str, Any], folder: Path) -> Any:
    if sys.version_info < (3, 10):  # noqa: UP036
        raise BootError("the image's Python is older than 3.10. Use Ubuntu 22.04 or later.")
    agent, python = folder / f"agent-{config['agent_sha256'][:16]}", folder / "bin/python"
    if not agent.exists():
        install(request(config, config["agent_key"]), config["agent_sha256"], agent)
    if not python.is_symlink():  # Ubuntu has python3 only, and scripts say `python`
        python.parent.mkdir(exist_ok=True)
        python.symlink_to(sys.executable)
    sys.path[:0] = [str(agent / "source"), str(agent / "dependencies")]
    return importlib.import_module("trainctl.agent.main").connect(config, folder)


def has_trained(config: dict[str, Any]) -> bool:
    """Says whether an attempt has started. A run's log says so, and a lane of a sweep has a record for it."""
    run = config["lease_key"].rpartition("/")[0]
    try:
        if "/lanes/" in run:
            return bool(request(config, f"{run}/last-start"))
        entries = (json.loads(request(config, f"{run}/log/{slot:08}")) for slot in itertools.count(1))
        return any(entry["kind"] == "start" for entry in entries)
    except (OSError, ValueError):  # the log ends with a 404
        return False


def prepare_retry(config: dict[str, Any], folder: Path, message: str) -> bool:
    """Says whether the boot may be tried again, and if so cleans up and pauses."""
    with (folder / "failed-boots").open("a") as tally:
        tally.write(".")
        failures = tally.tell()
    if failures >= REPLACEMENT_TRIES or not has_trained(config):
        return False
    vm, launch = socket.gethostname().partition(".")[0], "/".join(config["lease_key"].split("/")[:2])
    text = f"The agent could not start on {vm}, which tries again, {REPLACEMENT_TRIES} times in all: {message}"
    request(config, f"{launch}/warnings/agent-{vm}", {"at": time.time(), "text": text})
    for agent in folder.glob("agent-*"):
        shutil.rmtree(agent, ignore_errors=True)
    time.sleep(failures * config["patience"] / 30)
    return True


def report(config: dict[str, Any], message: str) -> None:
    """Records the failure. Any live agent then ends the run, or else the watchdog does."""
    vm = socket.gethostname().partition(".")[0]
    failure = {"vm": vm, "at": time.time(), "message": message}
    request(config, f"{config['boot_failures_key']}/{vm}", failure)
    lease = {"expires": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    request(config, config["lease_key"], lease)
    # A run with placements would otherwise be taken for one that waits for VMs. Readers take the time from `failure`.
    ended = {"at": 0, "state": "failed", "reason": "boot_failed"}
    request(config, f"{config['lease_key'].rpartition('/')[0]}/ended", ended)


def main() -> None:
    config = json.loads(Path(sys.argv[1]).read_text())
    config["booted"] = Path(sys.argv[1]).stat().st_mtime  # cloud-init writes the file at the first boot
    folder = Path(os.environ["STATE_DIRECTORY"])
    reported = folder / "boot-failed"
    if reported.exists():  # to report again at each restart would keep pushing the lease forward
        sys.exit("The boot has already failed.")
    try:
        agent = start(config, folder)
    except Exception as error:
        traceback.print_exc()
        message = str(error) if isinstance(error, BootError) else f"{type(error).__name__}: {error}"
        if not prepare_retry(config, folder, message):
            report(config, message)
            reported.touch()
        sys.exit(1)  # systemd starts this again
    agent.run()


if __name__ == "__main__":
    main()
