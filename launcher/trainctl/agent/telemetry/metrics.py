"""Sends a node's metrics to the bucket as its log is sent, and keeps what makes them quick to read."""

import contextlib
import math
from pathlib import Path

from trainctl.agent.telemetry.logs import LogShipper
from trainctl.errors import CloudError
from trainctl.records import codec, keys
from trainctl.records.metrics import Latest, chunk_of
from trainctl.records.nodes import LogLine
from trainctl.store.metrics import CHUNKS_PER_PACK
from trainctl.store.run import RunStore

MAX_PACK_BYTES = 2**23
MAX_LATEST = 50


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
            if column.name in values or len(values) < MAX_LATEST:
                values[column.name] = column.values[-1]
            step = max((value for value in (step, column.steps[-1]) if value is not None), default=None)
        self._latest = (lines[-1].attempt, Latest(values, self._latest[1].step if step is None else step))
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
