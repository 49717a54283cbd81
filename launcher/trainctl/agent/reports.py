"""What the job says of its progress in one attempt: its metrics, and the library's count of steps."""

import contextlib
import threading
from collections import deque

from trainctl.agent.node import Node
from trainctl.records.metrics import from_hypertune, parse_point
from trainctl.sdk import contract

READ_BYTES = 2**20
HYPERTUNE_LINES = 1000
"""It keeps 100."""


class Reports:
    def __init__(self, node: Node, attempt: int) -> None:
        self._node = node
        self._attempt = attempt
        self._metrics, self._steps = node.folder / "metrics.jsonl", node.folder / "step"
        self._hypertune = node.folder / "hypertune.jsonl"
        self._hypertune_seen: deque[str] = deque(maxlen=HYPERTUNE_LINES)
        self._read_to = 0
        self._logged_step: int | None = None
        self._lock = threading.Lock()

    def begin(self) -> dict[str, str]:
        """Empties the files, and returns the variables that name them."""
        for path in (self._metrics, self._steps, self._hypertune):
            path.unlink(missing_ok=True)
            path.touch()
        return {
            contract.METRICS_FILE: str(self._metrics),
            contract.STEP_FILE: str(self._steps),
            "CLOUD_ML_HP_METRIC_FILE": str(self._hypertune),
        }

    @property
    def step(self) -> int | None:
        try:
            return int(self._steps.read_bytes())
        except (OSError, ValueError):
            return self._logged_step

    def collect(self, last: bool = False) -> None:
        """Passes on the new lines. Only the `last` call takes one that has no end."""
        for read in (self._read_hypertune, lambda: self._read_metrics(last)):
            with self._lock, contextlib.suppress(OSError):
                read()

    def _read_hypertune(self) -> None:
        """It writes the whole file anew for each point, so a line may be cut short, and most are known."""
        lines = self._hypertune.read_text(errors="replace").splitlines()[-HYPERTUNE_LINES:]
        new = {line: point for line in lines if line not in self._hypertune_seen and (point := from_hypertune(line))}
        if new:
            self._hypertune_seen.extend(new)
            self._pass_on(list(new.values()))

    def _read_metrics(self, last: bool) -> None:
        with self._metrics.open("rb") as file:
            if file.seek(0, 2) < self._read_to:  # the job wrote with `>`
                self._read_to = 0
            file.seek(self._read_to)
            while lines := [line for line in file.readlines(READ_BYTES) if last or line.endswith(b"\n")]:
                self._read_to += sum(map(len, lines))
                file.seek(self._read_to)
                self._pass_on([line.decode(errors="replace").strip() for line in lines])

    def _pass_on(self, lines: list[str]) -> None:
        self._node.metrics.write(lines, self._attempt)
        if (step := parse_point(lines[-1])[0]) is not None:
            self._logged_step = step
