"""Gets the parts of a checkpoint that a rank needs, and its node lacks, from the ranks that have them.

In a run, each node is given back only the shards that it wrote. But what several ranks hold alike was written by one
of them, and a rank may now be on another node.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from trainctl.sdk.ranks import Ranks

MESSAGE_BYTES = 2**25


class ByteRange(NamedTuple):
    name: str
    offset: int
    length: int


def borrow(ranks: Ranks, folder: Path, wanted: Iterable[ByteRange], into: Path) -> None:
    """Writes these ranges of other nodes' files at the same places in files below `into`. Every rank must call it."""
    everyones = ranks.exchange(sorted(set(wanted)))
    if not (names := {piece.name for pieces in everyones for piece in pieces}):
        return
    holders: dict[str, list[int]] = {name: [] for name in names}
    for rank, present in enumerate(ranks.exchange([name for name in names if (folder / name).exists()])):
        for name in present:
            holders[name].append(rank)
    if lost := sorted(name for name in names if not holders[name]):
        raise RuntimeError(f"No rank's node has {folder / lost[0]}. Restore on all the nodes that saved it, together.")

    def messages(sender: int, receiver: int) -> Iterator[list[ByteRange]]:
        pieces = everyones[receiver]
        return _batches(one for one in pieces if holders[one.name][receiver % len(holders[one.name])] == sender)

    # In each turn every rank sends to one and receives from one, so none waits for a rank that waits for it.
    for turn in range(1, ranks.size):
        receiver, sender = (ranks.rank + turn) % ranks.size, (ranks.rank - turn) % ranks.size
        for outgoing, incoming in itertools.zip_longest(messages(ranks.rank, receiver), messages(sender, ranks.rank)):
            sending = dist.isend(_read(folder, outgoing), receiver, ranks.group) if outgoing else None
            if incoming:
                data = bytearray(sum(piece.length for piece in incoming))
                dist.recv(torch.frombuffer(data, dtype=torch.uint8), sender, ranks.group)
                _write(into, incoming, memoryview(data))
            if sending:
                sending.wait()


def _batches(pieces: Iterable[ByteRange]) -> Iterator[list[ByteRange]]:
    """Joins small ranges and splits large ones, so that a message has about `MESSAGE_BYTES`."""
    batch, size = [], 0
    for name, offset, length in pieces:
        for start in range(0, length, MESSAGE_BYTES):
            batch.append(ByteRange(name, offset + start, min(MESSAGE_BYTES, length - start)))
            size += batch[-1].length
            if size >= MESSAGE_BYTES:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _read(folder: Path, pieces: list[ByteRange]) -> torch.Tensor:
    data = bytearray()
    for piece in pieces:
        with (folder / piece.name).open("rb") as file:
            file.seek(piece.offset)
            data += file.read(piece.length)
    return torch.frombuffer(data, dtype=torch.uint8)


def _write(into: Path, pieces: list[ByteRange], data: memoryview) -> None:
    for piece in pieces:
        (into / piece.name).touch()
        with (into / piece.name).open("r+b") as file:
            file.seek(piece.offset)
            file.write(data[: piece.length])
        data = data[piece.length :]


def shard_reader(ranks: Ranks, folder: Path, scratch: Path) -> Any:
    """Returns a reader for torch.distributed.checkpoint that borrows what is not in `folder`."""
    from torch.distributed.checkpoint.filesystem import FileSystemReader

    class BorrowingReader(FileSystemReader):
        def read_data(self, plan: Any, planner: Any) -> Any:
            here, elsewhere, wanted = [], [], []
            for item in plan.items:
                stored = self.storage_data[item.storage_index]
                if (folder / stored.relative_path).exists():
                    here.append(item)
                else:
                    elsewhere.append(item)
                    wanted.append(ByteRange(stored.relative_path, stored.offset, stored.length))
            borrow(ranks, folder, wanted, scratch)
            borrowed = FileSystemReader(scratch)
            borrowed.storage_data = self.storage_data
            borrowed.read_data(dataclasses.replace(plan, items=elsewhere), planner).wait()
            return super().read_data(dataclasses.replace(plan, items=here), planner)

    return BorrowingReader(folder)
