"""The first of trainctl's code on a node: fetches the agent, installs what it needs, and becomes it.

This file travels in cloud-init and runs on the image's own Python, with the standard library alone.
"""

from __future__ import annotations

import hashlib
import importlib
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import traceback
import urllib.parse
import urllib.request
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
INSTALL_TRIES = 3


class BootError(Exception):
    """Trying again would not help."""


class Gcs:
    def __init__(self, bucket: str) -> None:
        api = os.environ.get("CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE") or "https://storage.googleapis.com"
        self._url = f"{api.rstrip('/').removesuffix('/storage/v1')}/{bucket}"

    def request(self, key: str, record: dict[str, Any] | None = None) -> bytes:
        """Reads the object, or writes the record to it."""
        host = os.environ.get("GCE_METADATA_HOST") or "metadata.google.internal"
        ask = urllib.request.Request(
            f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token",
            headers={"Metadata-Flavor": "Google"},
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(ask, timeout=10) as reply:
            token = json.load(reply)["access_token"]
        request = urllib.request.Request(
            f"{self._url}/{urllib.parse.quote(key)}",
            data=None if record is None else json.dumps({"format": 1, **record}).encode(),
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            method="GET" if record is None else "PUT",
        )
        with urllib.request.urlopen(request, timeout=60) as reply:
            return bytes(reply.read())


def patiently(seconds: float, function: Callable[[], T]) -> T:
    give_up, pause = time.monotonic() + seconds, 0.25
    while True:
        try:
            return function()
        except OSError as error:
            if time.monotonic() > give_up or getattr(error, "code", None) == 404:
                raise
            print(f"Trying again after: {error}", file=sys.stderr)
        time.sleep(pause := min(2 * pause, 10))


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
    pip = [sys.executable, "-I", "-m", "pip"]
    if subprocess.run([*pip, "--version"], capture_output=True).returncode:
        run("sudo", "apt-get", "update")
        run("sudo", "DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "--yes", "python3-pip")
    lock = partial / "source/trainctl_images/agent.lock"
    options = ["--require-hashes", "--no-deps", "--only-binary=:all:", f"--target={partial / 'dependencies'}"]
    run(*pip, "install", *options, f"--requirement={lock}")
    partial.rename(into)


def start(config: dict[str, Any], bucket: Gcs, folder: Path) -> Any:
    if sys.version_info < (3, 10):  # noqa: UP036
        raise BootError("the image's Python is older than 3.10. Use Ubuntu 22.04 or later.")
    agent, python = folder / f"agent-{config['agent_sha256'][:16]}", folder / "bin/python"
    if not agent.exists():
        archive = patiently(config["patience"], lambda: bucket.request(config["agent_key"]))
        install(archive, config["agent_sha256"], agent)
    if not python.is_symlink():  # Ubuntu has python3 only, and scripts say `python`
        python.parent.mkdir(exist_ok=True)
        python.symlink_to(sys.executable)
    sys.path[:0] = [str(agent / "source"), str(agent / "dependencies")]
    return importlib.import_module("trainctl.agent.main").connect(config, folder)


def report(config: dict[str, Any], bucket: Gcs, message: str) -> None:
    """Any live agent then ends the run. If there is none, the expired lease brings the watchdog."""
    vm = socket.gethostname().partition(".")[0]
    failure = {"vm": vm, "at": time.time(), "message": message}
    patiently(config["patience"], lambda: bucket.request(f"{config['boot_failures_key']}/{vm}", failure))
    lease = {"expires": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())}
    patiently(config["patience"], lambda: bucket.request(config["lease_key"], lease))


def main() -> None:
    config = json.loads(Path(sys.argv[1]).read_text())
    bucket, folder = Gcs(config["bucket"]), Path(os.environ["STATE_DIRECTORY"])
    reported = folder / "boot-failed"
    if reported.exists():  # to report again at each restart would keep pushing the lease forward
        sys.exit("The boot has already failed.")
    try:
        agent = start(config, bucket, folder)
    except Exception as error:
        traceback.print_exc()
        report(config, bucket, str(error) if isinstance(error, BootError) else f"{type(error).__name__}: {error}")
        reported.touch()
        sys.exit(1)
    agent.run()


if __name__ == "__main__":
    main()
