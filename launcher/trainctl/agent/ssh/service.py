"""Serves `trainctl ssh` with a login script that gives a shell like the job's, and an sshd started on request."""

import atexit
import contextlib
import getpass
import os
import re
import shlex
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path

from trainctl.agent.hosts import Host
from trainctl.agent.node import Node, with_source
from trainctl.agent.ssh.sshd import make_key, server_config
from trainctl.errors import CloudError
from trainctl.records import codec
from trainctl.records.log import SshRequest
from trainctl.records.nodes import SSH_PORT, SshEndpoint
from trainctl.records.timings import Timings
from trainctl.store.run import RunStore

REQUEST_SECONDS = 300
LOGIN_SCRIPT = "door.sh"  # live runs of the last release use this name, so it must not change
_SHELL = 'if [ -n "$SSH_ORIGINAL_COMMAND" ]; then set -- bash -c "$SSH_ORIGINAL_COMMAND"; else set -- bash; fi'


def write_login_script(node: Node, inside: bool, of_attempt: dict[str, str] | None = None) -> None:
    """Writes the script, with the job's variables but not its secrets. With `inside`, it enters the container."""
    own = node.variables() | (of_attempt or {})
    if inside and (container := node.container):
        engine, verb, *rest = map(shlex.quote, container.executing(node.workdir, own))
        lines = ["[ -t 0 ] && terminal=--tty", f'exec {engine} {verb} --interactive $terminal {" ".join(rest)} "$@"']
    else:
        env = node.host.environment()
        variables = with_source({name: env[name] for name in ("PATH", "PYTHONPATH") if name in env} | own)
        lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        lines += [f"cd {shlex.quote(str(node.workdir))} || cd {shlex.quote(str(node.folder))}", 'exec "$@"']
    (new := node.folder / "login.new").write_bytes("\n".join([_SHELL, *lines, ""]).encode(errors="surrogateescape"))
    new.replace(node.folder / LOGIN_SCRIPT)


class SshService:
    def __init__(self, host: Host, folder: Path, timings: Timings, log: Callable[[], RunStore]) -> None:
        """`log` returns the log in which requests now arrive."""
        self._host, self._folder, self._timings, self._log = host, folder, timings, log
        self._server: subprocess.Popen[bytes] | None = None
        self._answered: set[str] = set()

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        """Answers the SSH requests in the history, which the agent reads anyway."""
        while True:
            for request in (log := self._log()).history.ssh_requests:
                is_ours = request.vm == self._host.vm and time.time() - request.at < REQUEST_SECONDS
                if is_ours and request.token not in self._answered:
                    with contextlib.suppress(CloudError):
                        log.bucket.put(log.keys.ssh_endpoint(request.token), codec.encode(self._open(request)))
                        self._answered.add(request.token)
            time.sleep(self._timings.poll)

    def _open(self, request: SshRequest) -> SshEndpoint:
        authorized = self._folder / "sshd-authorized-keys"
        try:
            if not re.fullmatch(r"ssh-ed25519 [\w+/=]+", request.key):
                raise OSError("the key is malformed")
            with authorized.open("a") as file:
                print(request.key, file=file)
            host_key = make_key(key := self._folder / "sshd-key")
            if not self._server or self._server.poll() is not None:
                command = shlex.join(["bash", str(self._folder / LOGIN_SCRIPT)])
                (config := self._folder / "sshd.conf").write_text(
                    server_config(self._host.address, SSH_PORT, key, authorized, command)
                )
                if not os.getuid():
                    os.makedirs("/run/sshd", exist_ok=True)
                self._server = subprocess.Popen([shutil.which("sshd") or "/usr/sbin/sshd", "-D", "-e", "-f", config])
                atexit.register(self._server.kill)
                self._await(self._server)
        except OSError as error:
            return SshEndpoint(self._host.address, fault=str(error))
        return SshEndpoint(self._host.address, getpass.getuser(), host_key)

    def _await(self, server: subprocess.Popen[bytes]) -> None:
        """Waits until sshd listens, because a proxy such as IAP tries only once."""
        give_up = time.monotonic() + self._timings.lost_after
        while server.poll() is None and time.monotonic() < give_up:
            with contextlib.suppress(OSError), socket.create_connection((self._host.address, SSH_PORT), 5):
                return
            time.sleep(0.05)
        raise OSError(f"sshd does not listen on port {SSH_PORT}")
