"""Makes the record of a command's failure on this node, with its likely cause."""

import contextlib
import math
import re
import shutil
import subprocess
import time
from pathlib import Path

from trainctl.agent.commands.command import Command
from trainctl.agent.commands.lines import explain
from trainctl.agent.health.diagnosis import HARDWARE_XIDS, Diagnosis, MachineState
from trainctl.agent.health.ignored_files import ignored_file_advice
from trainctl.agent.node import Node
from trainctl.records.faults import Fault
from trainctl.records.nodes import Failure

KERNEL_LOG_SECONDS = 10
STALLED_CODE = 124
"""`timeout` exits with this too."""


class Examiner:
    """Make it when the command starts."""

    def __init__(self, node: Node, rank: int, diagnosis: Diagnosis) -> None:
        self._node, self._rank, self._diagnosis = node, rank, diagnosis
        self._uptime, self._oom_kills = time.monotonic(), _oom_kills()
        self._stalled: Failure | None = None

    def stalled(self, command: Command) -> Failure:
        if self._stalled is None:
            _, lines = explain(0, list(command.recent_lines))
            self._stalled = Failure(self._node.host.vm, self._rank, STALLED_CODE, time.time(), lines, Fault.STALLED)
        return self._stalled

    def failure(self, command: Command, code: int, exited_at: float) -> Failure | None:
        """A command that was signalled has failed too if its GPU is faulty, or if a rank had crashed already.

        A launcher may take longer to exit than the other nodes take to notice the crash.
        """
        if not code and not command.signalled:
            return None
        ended_at, machine = command.signalled_at or exited_at, self._machine()
        crash = self._diagnosis.first_crash(ended_at)
        shown_code, lines = explain(code, list(command.recent_lines))
        if command.signalled:
            if not (machine.xids() & HARDWARE_XIDS or (crash and crash.rank is not None)):
                return self._stalled
            shown_code = 1
        fault, rank = self._diagnosis.fault(shown_code, machine, ended_at), self._diagnosis.rank(shown_code, ended_at)
        at = crash.at if crash and crash.rank is not None else ended_at
        return Failure(self._node.host.vm, self._rank, shown_code, at, with_advice(lines, self._node), fault, rank)

    def _machine(self) -> MachineState:
        free = math.inf
        with contextlib.suppress(OSError):
            free = shutil.disk_usage(self._node.folder).free
        return MachineState(self._kernel_log(), self._uptime, _oom_kills() - self._oom_kills, free)

    def _kernel_log(self) -> str:
        """Only a GPU's errors are looked for there. A node that is being taken away has no time for that."""
        node = self._node
        if node.job.gpus and not node.notice_file.exists():
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                log = subprocess.check_output(
                    node.host.kernel_log_command,
                    stdin=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    timeout=KERNEL_LOG_SECONDS,
                )
                return log.decode(errors="replace")
        return ""


def with_advice(last_lines: tuple[str, ...], node: Node) -> tuple[str, ...]:
    """Adds a line if these name a file that an ignore rule has kept from the node."""
    ignored = node.job.environment.ignored if node.job.environment else ()
    advice = ignored_file_advice(last_lines, ignored, node.workdir)
    return (*last_lines, advice) if advice else last_lines


def _oom_kills() -> int:
    """Only Linux counts them."""
    with contextlib.suppress(OSError):
        if count := re.search(r"oom_kill (\d+)", Path("/proc/vmstat").read_text()):
            return int(count[1])
    return 0
