"""What the nodes printed, and their metrics: numbered, immutable chunks, one series for each node."""

import functools
from collections.abc import Iterator
from heapq import merge

from trainctl.records import codec, keys
from trainctl.records.nodes import LogChunk, LogLine
from trainctl.store.run import RunStore
from trainctl.store.series import following


def put_chunk(run: RunStore, folder: str, node: str, number: int, chunk: LogChunk) -> None:
    run.bucket.create(keys.chunk(folder, node, number), codec.encode(chunk))


class LogReader:
    """Each call of `new_lines` goes on where the last one ended."""

    def __init__(self, run: RunStore, folder: str) -> None:
        self._run = run
        self._folder = folder
        self._chunks_read: dict[str, int] = {}

    def new_lines(self) -> Iterator[tuple[str, LogLine]]:
        """Pairs of a VM's name and a line, merged by time."""
        series = map(self._lines_of, self._run.bucket.folders(self._folder))
        return merge(*series, key=lambda pair: pair[1].at)

    def _lines_of(self, node: str) -> Iterator[tuple[str, LogLine]]:
        key_of = functools.partial(keys.chunk, self._folder, node)
        for data, where in following(self._run.bucket, key_of, self._chunks_read.setdefault(node, 0)):
            chunk = codec.decode(LogChunk, data, where)
            self._chunks_read[node] += 1
            yield from ((chunk.vm, line) for line in chunk.lines)
