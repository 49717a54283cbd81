"""A shell, a command or a forwarded port on a node. Each login has a key of its own, and is in the run's log."""

import contextlib
import os
import re
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from trainctl.errors import CloudError, UsageError
from trainctl.records import codec
from trainctl.records.log import SshRequest
from trainctl.records.nodes import SSH_PORT, SshEndpoint
from trainctl.runs.control import find_vm
from trainctl.runs.relay import relaying
from trainctl.runs.run import Run
from trainctl.store.run import RunStore
from trainctl.system.home import owner
from trainctl.system.progress import Progress


@dataclass(frozen=True)
class Forward:
    port: int
    host: str
    remote: int

    @classmethod
    def parse(cls, text: str) -> "Forward":
        match = re.fullmatch(r"(\d{1,5})(?::(?:([\w.-]+):)?(\d{1,5}))?", text)
        if not match or not all(0 < int(port) < 2**16 for port in (match[1], match[3] or 1)):
            raise UsageError(f"-L: '{text}' is not PORT, LOCAL:REMOTE or LOCAL:HOST:REMOTE. Try '-L 8888'.")
        return cls(int(match[1]), match[2] or "localhost", int(match[3] or match[1]))


def ssh(
    run: Run, node: int, words: Sequence[str], forwards: Sequence[Forward], origin: str | None, progress: Progress
) -> int:
    """Returns the command's exit code. One word is a line for the shell, and several are a command's arguments."""
    lane, vm = find_vm(run, node)
    command = words[0] if len(words) == 1 else shlex.join(words)
    for forward in forwards:
        progress.note(f"Port {forward.remote} of node {node} is at http://localhost:{forward.port}. Ctrl-C ends that.")
    if script := run.cloud.ssh.login_script(lane.job, vm):
        return _on_this_machine(script, lane, command, forwards)
    if not (shutil.which("ssh") and shutil.which("ssh-keygen")):
        raise UsageError("This needs OpenSSH's client. Install it, and try again.")
    with tempfile.TemporaryDirectory(prefix="trainctl-") as folder:
        key, known = Path(folder, "key"), Path(folder, "known_hosts")
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key], check=True)
        endpoint = _request_access(
            lane, run.open_log if run.job.keep_nodes else lane.store, vm, key.with_suffix(".pub").read_text().strip()
        )
        known.write_text(f"node {endpoint.host_key}\n")
        with run.cloud.ssh.route(lane.job, vm, endpoint.address, origin) as route:
            settings = {
                **dict.fromkeys(
                    ["StrictHostKeyChecking", "IdentitiesOnly", "BatchMode", "ExitOnForwardFailure"], "yes"
                ),
                "HostKeyAlias": "node",
                "UserKnownHostsFile": f'"{known}"',
                "User": endpoint.user,
                "Port": SSH_PORT,
                "ConnectionAttempts": 10,
                "ConnectTimeout": 10,
                "ServerAliveInterval": 30,
                "LogLevel": "ERROR",
                "ProxyCommand": shlex.join(route.proxy).replace("%", "%%") or "none",
            }
            options = [f"-o{name}={value}" for name, value in settings.items()]
            options += [f"-L127.0.0.1:{one.port}:{one.host}:{one.remote}" for one in forwards]
            if forwards and not command:
                options.append("-N")
            elif sys.stdin.isatty() and sys.stdout.isatty():
                options.append("-t")
            return _run_in_foreground(
                ["ssh", "-F", os.devnull, "-i", str(key), *options, "--", route.host, *filter(None, [command])]
            )


def _request_access(lane: Run, log: RunStore, vm: str, key: str) -> SshEndpoint:
    entry, timings = SshRequest(time.time(), vm, key, secrets.token_hex(8), owner()), lane.job.timings
    log.decide(lambda history: None if history.is_closed or entry in history.ssh_requests else entry)
    give_up, answer = time.monotonic() + 2 * timings.lost_after, log.keys.ssh_endpoint(entry.token)
    while (data := lane.store.bucket.get(answer)) is None:
        if time.monotonic() > give_up:
            raise CloudError(f"{vm} does not answer. It may still be booting: see 'trainctl status'.")
        time.sleep(timings.poll)
    if (endpoint := codec.decode(SshEndpoint, data, answer)).fault:
        raise CloudError(f"{vm} could not start its SSH server: {endpoint.fault}. Its image needs openssh-server.")
    return endpoint


def _on_this_machine(script: Path, lane: Run, command: str, forwards: Sequence[Forward]) -> int:
    give_up = time.monotonic() + lane.job.timings.lost_after
    while not script.exists():
        if time.monotonic() > give_up:
            raise UsageError("The node has not started. Try again when 'trainctl status' shows it.")
        time.sleep(lane.job.timings.poll)
    with contextlib.ExitStack() as relays:
        for forward in (one for one in forwards if (one.host, one.remote) != ("localhost", one.port)):
            relays.enter_context(relaying(forward.port, forward.host, forward.remote))
        if forwards and not command:
            threading.Event().wait()
        return _run_in_foreground(["bash", str(script)], {"SSH_ORIGINAL_COMMAND": command})


def _run_in_foreground(command: list[str], variables: dict[str, str] | None = None) -> int:
    """Signals are the child's to act on, so that what was opened for it is closed again."""
    with subprocess.Popen(command, env=os.environ | (variables or {})) as process:
        passed_on = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        before = [signal.signal(number, lambda number, frame: process.send_signal(number)) for number in passed_on]
        code = process.wait()
        for number, handler in zip(passed_on, before, strict=True):
            signal.signal(number, handler)
    return code if code >= 0 else 128 - code
