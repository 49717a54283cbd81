"""Sends what the node prints to the bucket. Lines wait on disk, so an outage never blocks the job."""

import contextlib
import itertools
import json
import math
import tempfile
import threading
import time
from pathlib import Path

from trainctl.errors import CloudError
from trainctl.records import codec, keys
from trainctl.records.nodes import LogChunk, LogLine
from trainctl.records.timings import STEADY_FACTOR
from trainctl.store.log_packs import LogPacker
from trainctl.store.run import RunStore
from trainctl.system.retries import log_and_suppress, retry_for

CHUNK_BYTES = 2**19


class LogShipper:
    def __init__(
        self, run: RunStore, key: str, node: str, vm: str, folder: Path, every: float, steady: float = math.inf
    ) -> None:
        """`key` is the folder in the bucket, and `folder` the one on disk. It slows down after `steady` seconds."""
        self._steady, self._attempt, self._attempt_began = steady, 0, time.monotonic()
        self._packer = LogPacker(run.bucket, key, node)
        self._run = run
        self._key = key
        self._node = node
        self._vm = vm
        folder.mkdir(parents=True, exist_ok=True)
        self._spool = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        self._spool_lock = threading.Lock()
        self._read_to = self._written_to = 0
        self._ship_lock = threading.Lock()
        self._unsent: bytes | None = None
        self._chunks_sent = 0
        self._closed = threading.Event()
        threading.Thread(target=self._ship_every, args=(every,), daemon=True).start()

    def write(self, lines: list[str], attempt: int = 0) -> None:
        if attempt > self._attempt:
            self._attempt, self._attempt_began = attempt, time.monotonic()
        batch = json.dumps([time.time(), attempt, lines]).encode() + b"\n"
        # With the disk full, losing lines is better than stopping the job.
        with self._spool_lock, contextlib.suppress(OSError):
            self._spool.seek(self._written_to)
            if self._spool.write(batch) == len(batch):
                self._written_to += len(batch)

    def say(self, text: str, attempt: int = 0) -> None:
        self.write([f"trainctl: {text}"], attempt)

    def flush(self, patience: float) -> None:
        """Sends the waiting lines. An error is only logged, since a run must not fail because of its logs."""
        with log_and_suppress(CloudError):
            retry_for(patience)(self._ship)

    def close(self, patience: float) -> None:
        self._closed.set()
        self.flush(patience)

    def _ship_every(self, seconds: float) -> None:
        for turn in itertools.count():
            if self._closed.wait(seconds):
                return
            if self.is_due(turn):
                self.flush(patience=0)
                self.pack()

    def is_due(self, turn: int) -> bool:
        """Says whether something that is sent at every turn at first is to be sent at this one."""
        return turn % STEADY_FACTOR == 0 or time.monotonic() - self._attempt_began < self._steady

    def pack(self) -> None:
        """This is no part of `flush`, which may have only the last seconds of a notice."""
        with log_and_suppress(CloudError):
            self._packer.pack()

    def _ship(self) -> None:
        with self._ship_lock:
            # A chunk is fixed before its first try, since a try that seems to fail may have stored it.
            while chunk := self._unsent or self._take():
                self._unsent = chunk
                self._run.bucket.create(keys.chunk(self._key, self._node, self._chunks_sent + 1), chunk)
                self._unsent, self._chunks_sent = None, self._chunks_sent + 1
                self._sent(chunk)

    def _encode(self, lines: tuple[LogLine, ...]) -> bytes:
        return codec.encode(LogChunk(self._vm, lines))

    def _sent(self, chunk: bytes) -> None:
        self._packer.add(self._chunks_sent, chunk)

    def _take(self) -> bytes | None:
        with self._spool_lock:
            self._spool.seek(self._read_to)
            data = self._spool.read(min(CHUNK_BYTES, self._written_to - self._read_to))
            while data and b"\n" not in data:
                data += self._spool.read(CHUNK_BYTES)
            data = data[: data.rfind(b"\n") + 1]
            self._read_to += len(data)
            if data and self._read_to >= self._written_to:
                self._read_to = self._written_to = self._spool.truncate(0)
        batches = map(json.loads, data.splitlines())
        lines = tuple(LogLine(at, text, attempt) for at, attempt, texts in batches for text in texts)
        return self._encode(lines) if lines else None
