"""What the nodes printed, and their metrics: numbered, immutable chunks, one series for each node."""

from collections.abc import Iterator
from heapq import merge

from trainctl.records import codec, keys
from trainctl.records.nodes import LogChunk, LogLine
from trainctl.store.bucket import in_parallel
from trainctl.store.run import RunStore

READ_AHEAD = 32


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
        # Chunks are read by number, since a listing costs ten reads and grows with the run.
        batch = 1
        while True:
            first = self._chunks_read.get(node, 0) + 1
            wanted = [keys.chunk(self._folder, node, number) for number in range(first, first + batch)]
            for key, data in zip(wanted, in_parallel(self._run.bucket.get, wanted), strict=True):
                if data is None:
                    return
                chunk = codec.decode(LogChunk, data, f"{self._run.bucket.url}/{key}")
                self._chunks_read[node] = self._chunks_read.get(node, 0) + 1
                yield from ((chunk.vm, line) for line in chunk.lines)
            batch = min(2 * batch, READ_AHEAD)
