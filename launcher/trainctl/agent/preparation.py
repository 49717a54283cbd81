"""What a node does once, before any attempt: stage the code, finish booting and run `setup`."""

import shutil
import threading
import time
from collections.abc import Sequence

from trainctl.agent import launchers
from trainctl.agent.command import Command
from trainctl.agent.lines import explain
from trainctl.agent.node import Node
from trainctl.errors import CloudError
from trainctl.records import keys
from trainctl.records.log import Stop
from trainctl.records.nodes import Failure, Phase
from trainctl.records.reasons import Reason
from trainctl.store import bundle
from trainctl.store.patience import patiently

MAX_TRIES = 5


class Preparation:
    def __init__(self, node: Node, more_boot_steps: Sequence[tuple[str, list[str]]] = ()) -> None:
        self._node = node
        self._more_boot_steps = more_boot_steps
        self._commands: list[Command] = []
        self.phase = Phase.STAGING
        self.failure: Stop | None = None

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def abandon(self) -> None:
        """Ends `setup`, and any daemon that it started for the job."""
        for command in self._commands:
            command.signal(0)
            command.kill()

    def _run(self) -> None:
        node = self._node
        try:
            failure = self._prepare()
        except (OSError, CloudError, bundle.DamagedBundle) as error:
            reason = Reason.INPUT_FAILED if self.phase is Phase.STAGING else Reason.SETUP_FAILED
            failure = Stop(time.time(), reason, f"{self.phase.capitalize()} failed on {node.host.vm}: {error}")
        if failure is None:
            self.phase = Phase.READY
        elif not self._is_leaving():
            node.logs.flush(node.job.timings.lost_after)
            self.failure = failure
        node.wake()

    def _is_leaving(self) -> bool:
        """A VM that is shutting down breaks its `setup`, and that is not the script's fault."""
        try:
            return self._node.host.has_notice()
        except CloudError:
            return False

    def _prepare(self) -> Stop | None:
        """The two files outlive the agent, so that a restart neither repeats `setup` nor loops in it."""
        node = self._node
        done, tries = node.folder / "prepared", node.folder / "preparations"
        if node.job.secrets:
            node.secrets.update(patiently(node.job.timings.boot_patience)(node.host.secrets))
        if done.exists():
            return None
        with tries.open("a") as tally:
            tally.write(".")
        if tries.stat().st_size > MAX_TRIES:
            message = f"{node.host.vm} restarted {MAX_TRIES} times during setup. Does setup reboot it?"
            return Stop(time.time(), Reason.SETUP_FAILED, message)
        self._stage()
        self.phase = Phase.SETUP
        node.wake()
        booting = [*node.host.boot_steps(node.job), *self._more_boot_steps]
        steps = [(name, argv, Reason.BOOT_FAILED) for name, argv in booting]
        if node.job.setup:
            (script := node.folder / "setup.sh").write_bytes(node.job.setup.encode() + b"\n")
            steps.append(("Setup", launchers.shell(script), Reason.SETUP_FAILED))
        for step in steps:
            if failure := self._run_step(*step):
                return failure
        done.touch()
        return None

    def _stage(self) -> None:
        node, archive = self._node, self._node.folder / "code.tar.gz"
        patiently(node.job.timings.boot_patience)(node.run.bucket.download, keys.code(node.job.code), archive)
        shutil.rmtree(node.workdir, ignore_errors=True)
        bundle.unpack(archive, node.job.code, node.workdir)
        archive.unlink()
        node.output_dir.mkdir(exist_ok=True)
        node.checkpoint_dir.mkdir(exist_ok=True)

    def _run_step(self, name: str, argv: list[str], reason: Reason) -> Stop | None:
        node = self._node
        self._commands.append(command := node.start(argv))
        code = command.wait()
        command.drain()
        if code == 0:
            return None
        code, last_lines = explain(code, list(command.recent_lines))
        failure = Failure(node.host.vm, None, code, time.time(), last_lines)
        return Stop(failure.at, reason, f"{name} exited with code {code} on {failure.vm}.", (failure,))
