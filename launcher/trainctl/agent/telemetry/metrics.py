"""Sends a node's metrics to the bucket as its log is sent, and keeps what makes them quick to read."""

import contextlib
import math
import re
from collections import Counter
from pathlib import Path

from trainctl.agent.telemetry.logs import LogShipper
from trainctl.errors import CloudError
from trainctl.records import codec, keys
from trainctl.records.metrics import Latest, Number, chunk_of
from trainctl.records.nodes import LogLine
from trainctl.store.metrics import CHUNKS_PER_PACK
from trainctl.store.run import RunStore

MAX_PACK_BYTES = 2**23
MAX_LATEST = 50
_DIGITS = re.compile(r"\d+")


def _most_telling(values: dict[str, Number]) -> dict[str, Number]:
    """Of too many names, it first drops those that differ only in a number, such as a gradient's norm in each layer."""
    if len(values) <= MAX_LATEST:
        return values
    patterns = {name: _DIGITS.sub("", name) for name in values}
    counts = Counter(patterns.values())
    return {name: values[name] for name in sorted(values, key=lambda name: counts[patterns[name]])[:MAX_LATEST]}


class MetricShipper(LogShipper):
    def __init__(
        self, run: RunStore, key: str, node: str, vm: str, folder: Path, every: float, steady: float = math.inf
    ) -> None:
        self._pack: bytearray | None = bytearray()
        """This is None once a pack has been skipped, since readers stop at a gap."""
        self._latest = self._published = (0, Latest({}))
        super().__init__(run, key, node, vm, folder, every, steady)

    def publish_latest(self, final: bool = False) -> None:
        attempt, latest = newest = self._latest
        if latest.values and (final or newest is not self._published):
            with contextlib.suppress(CloudError):
                self._run.bucket.put(
                    keys.latest(self._run.keys.latest, attempt, self._node, final), codec.encode(latest)
                )
                self._published = newest

    def _encode(self, lines: tuple[LogLine, ...]) -> bytes:
        chunk = chunk_of(self._vm, lines)
        values, step = dict(self._latest[1].values), None
        for column in chunk.columns:
            values[column.name] = column.values[-1]
            step = max((value for value in (step, column.steps[-1]) if value is not None), default=None)
        self._latest = (
            lines[-1].attempt,
            Latest(_most_telling(values), self._latest[1].step if step is None else step),
        )
        return codec.encode(chunk)

    def _sent(self, chunk: bytes) -> None:
        pack, self._pack = self._pack, None
        if pack is None or len(pack) > MAX_PACK_BYTES:
            return
        pack += chunk + b"\n"
        number, rest = divmod(self._chunks_sent, CHUNKS_PER_PACK)
        if not rest:
            self._run.bucket.put(keys.pack(self._key, self._node, number), bytes(pack))
            pack.clear()
        self._pack = pack
