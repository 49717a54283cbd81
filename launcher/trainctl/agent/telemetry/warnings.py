"""Sends a node's warnings to the bucket, where `status` reads them."""

import threading
import time

from trainctl.errors import CloudError
from trainctl.records import keys
from trainctl.records.nodes import NodeWarning
from trainctl.store.run import RunStore
from trainctl.system.retries import log_and_suppress, retry_for


class WarningSender:
    """A run has one warning for each topic: the first that any of its nodes sends."""

    def __init__(self, run: RunStore) -> None:
        self._run = run
        self._topics: set[str] = set()
        self._unsent: dict[str, NodeWarning] = {}
        self._lock = threading.Lock()

    def warn(self, topic: str, text: str, until_saved: bool = False, unless_output: str | None = None) -> None:
        """Returns at once. With `until_saved`, the warning is shown only until the next restore point."""
        points = self._run.history.points if until_saved else None
        if until_saved:
            topic = f"{topic}-{points}"
        with self._lock:
            if topic not in self._topics:
                self._topics.add(topic)
                self._unsent[topic] = NodeWarning(time.time(), text, points, unless_output)

    def flush(self, patience: float) -> None:
        """What cannot be sent now waits for the next call."""
        with log_and_suppress(CloudError):
            retry_for(patience)(self._send)

    def _send(self) -> None:
        for topic, warning in self._unsent.copy().items():
            self._run.put_warning(topic, warning)
            if (part := keys.part_of(self._run.keys.id)) and warning.points is None:
                # A sweep shows each topic once, from the first trial that met it.
                of_sweep = NodeWarning(warning.at, f"{self._run.keys.id}: {warning.text}")
                RunStore(self._run.bucket, part[0]).put_warning(topic, of_sweep)
            self._unsent.pop(topic, None)


def listed(names: list[str], most: int = 5) -> str:
    """Quotes the first few names, and counts the rest."""
    shown = ", ".join(f"'{name}'" for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
