"""Warns if NCCL has fallen back to sockets on a node that has a fabric. It does so in silence, and is far slower."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from trainctl.agent.metrics.line_reader import LineReader
from trainctl.agent.node import Node

FALLBACK = "NCCL INFO Using network Socket"
MAX_LINE_BYTES = 2**16


class NcclWatcher:
    """NCCL names its network only among hundreds of other lines, so those go to files, and its warnings to the log."""

    def __init__(self, node: Node, attempt: int) -> None:
        self._node, self._attempt, self._folder = node, attempt, node.folder / "attempt" / "nccl"
        self._fabric = node.vm_settings.fabric if node.vm_settings else None
        self._readers: dict[Path, LineReader] = {}

    def begin(self) -> dict[str, str]:
        """Returns the job's variables. A spec that sets up NCCL's log itself is left to do so."""
        job = self._node.job
        if not self._fabric or any("NCCL_DEBUG" in text for text in (*job.env, job.run)):
            return {}
        self._folder.mkdir()
        self._node.logs.say(f"NCCL's log is in {self._folder}. To have it here, set NCCL_DEBUG in env.", self._attempt)
        return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET", "NCCL_DEBUG_FILE": f"{self._folder}/%p.log"}

    def note_lines(self, lines: Iterable[str]) -> None:
        if self._fabric and any(FALLBACK in line for line in lines):
            text = (
                f"NCCL uses TCP sockets on {self._node.host.vm}, and not {self._fabric.label}, so the nodes exchange "
                "data far more slowly than they could. Check that the job does not set NCCL_NET or NCCL_IB_DISABLE, "
                "nor replace LD_LIBRARY_PATH, and that a container has libibverbs. NCCL_DEBUG=INFO in env shows why."
            )
            self._node.warnings.warn("nccl-sockets", text)

    def collect(self) -> list[str]:
        """Reads the files, and returns NCCL's new warnings."""
        warnings = []
        for path in sorted(self._folder.glob("*.log")) if self._fabric else ():
            reader = self._readers.setdefault(path, LineReader(path, MAX_LINE_BYTES, lambda: None))
            with contextlib.suppress(OSError):
                for lines in reader.batches(last=False):
                    self.note_lines(lines)
                    warnings += [line for line in lines if "NCCL WARN" in line]
        return warnings
