"""Joins a node's log chunks into packs, so that a long log is few objects.

Sixteen chunks make a pack, and sixteen packs of one length a longer one. A pack is written before its parts are
deleted, so every chunk is always in at least one object.
"""

import json
from collections import deque
from dataclasses import dataclass

from trainctl.records import codec, keys
from trainctl.store.bucket import Bucket, in_parallel

PARTS = 16
MAX_PACK_BYTES = 2 * 2**20
MAX_CHUNK_BYTES = 2**17
"""A larger chunk is not worth sending again, and stays as it is."""
MAX_WAITING = 64

PACKED = json.dumps({"format": codec.FORMAT + 1, "note": "This log is in packs."}).encode()
"""This takes the place of the first chunk. A release that knows no packs then says so, and shows no empty log."""


@dataclass(frozen=True)
class _Part:
    first: int
    last: int
    data: bytes

    @property
    def chunks(self) -> int:
        return self.last - self.first + 1


class LogPacker:
    """Any thread may call `add`, and one at a time `pack`."""

    def __init__(self, bucket: Bucket, folder: str, node: str) -> None:
        self._bucket, self._folder, self._node = bucket, folder, node
        self._waiting = deque[_Part](maxlen=MAX_WAITING)
        self._parts: list[_Part] = []
        """These are the newest objects. They follow each other without a gap."""

    def add(self, number: int, chunk: bytes) -> None:
        """Takes a chunk that has been stored."""
        if len(chunk) <= MAX_CHUNK_BYTES:
            self._waiting.append(_Part(number, number, chunk))

    def pack(self) -> None:
        """The newest chunk is never packed. A reader whose listing has missed a pack then sees a gap before it."""
        parts = self._parts
        while len(self._waiting) > 1:
            new = self._waiting.popleft()
            is_full = sum(len(part.data) for part in parts) + len(new.data) > MAX_PACK_BYTES
            if parts and (is_full or parts[-1].last + 1 != new.first):
                self._join_last(len(parts))
                parts.clear()
            parts.append(new)
            while len(parts) >= PARTS and parts[-PARTS].chunks == parts[-1].chunks:
                self._join_last(PARTS)

    def _join_last(self, count: int) -> None:
        if count < 2:
            return
        joined = self._parts[-count:]
        pack = _Part(joined[0].first, joined[-1].last, b"\n".join(part.data for part in joined))
        self._bucket.put(self._key(pack), pack.data)
        self._parts[-count:] = [pack]
        in_parallel(self._remove, joined)

    def _remove(self, part: _Part) -> None:
        if part.last == 1:
            self._bucket.put(self._key(part), PACKED)
        else:
            self._bucket.delete(self._key(part))

    def _key(self, part: _Part) -> str:
        return keys.chunk_range(self._folder, self._node, part.first, part.last)
