"""What the job says of its progress in one attempt: its metrics, and the library's count of steps."""

import contextlib
import json
import threading

from trainctl.agent.node import Node
from trainctl.sdk import contract

READ_BYTES = 2**20


class Reports:
    def __init__(self, node: Node, attempt: int) -> None:
        self._node = node
        self._attempt = attempt
        self._metrics, self._steps = node.folder / "metrics.jsonl", node.folder / "step"
        self._read_to = 0
        self._logged_step: int | None = None
        self._lock = threading.Lock()

    def begin(self) -> dict[str, str]:
        """Empties the files, and returns the variables that name them."""
        for path in (self._metrics, self._steps):
            path.unlink(missing_ok=True)
            path.touch()
        return {contract.METRICS_FILE: str(self._metrics), contract.STEP_FILE: str(self._steps)}

    @property
    def step(self) -> int | None:
        try:
            return int(self._steps.read_bytes())
        except (OSError, ValueError):
            return self._logged_step

    def collect(self, last: bool = False) -> None:
        """Passes on the new lines. Only the `last` call takes one that has no end."""
        with self._lock, contextlib.suppress(OSError), self._metrics.open("rb") as file:
            if file.seek(0, 2) < self._read_to:  # the job wrote with `>`
                self._read_to = 0
            file.seek(self._read_to)
            while lines := [line for line in file.readlines(READ_BYTES) if last or line.endswith(b"\n")]:
                self._read_to += sum(map(len, lines))
                file.seek(self._read_to)
                self._node.metrics.write([line.decode(errors="replace").strip() for line in lines], self._attempt)
                with contextlib.suppress(ValueError, LookupError, TypeError, OverflowError, RecursionError):
                    self._logged_step = int(json.loads(lines[-1])["step"])
