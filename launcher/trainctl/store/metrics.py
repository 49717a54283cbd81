"""Reads the nodes' metrics: numbered, immutable chunks, one series for each node."""

import functools
from collections.abc import Callable, Iterator

from trainctl.records import codec, keys
from trainctl.records.log import Attempt
from trainctl.records.metrics import Column, Latest, MetricChunk
from trainctl.store.bucket import read_record
from trainctl.store.metric_columns import StoredChunk
from trainctl.store.run import RunStore
from trainctl.store.series import count_while, following

CHUNKS_PER_PACK = 256
"""A pack repeats that many chunks of metrics, one to a line, so that a long run opens with few requests."""


class MetricReader:
    """Each call continues where the last one ended."""

    def __init__(self, run: RunStore, folder: str) -> None:
        self._bucket = run.bucket
        self._folder = folder
        self._read: dict[str, int] = {}
        """This counts the chunks that have been read of each node."""

    def new_metrics(self) -> Iterator[MetricChunk]:
        return (chunk.decode() for chunk in self.new_chunks())

    def new_chunks(self, wanted: Callable[[str], bool] = lambda node: True) -> Iterator[StoredChunk]:
        """A chunk counts as read only when the caller asks for the next, so one that it cannot decode comes again."""
        for node in filter(wanted, self._bucket.folders(self._folder)):
            if node not in self._read:
                self._read[node] = 0
                for data, where in following(self._bucket, functools.partial(keys.pack, self._folder, node), 0):
                    yield from (StoredChunk(line, where) for line in data.splitlines())
                    self._read[node] += CHUNKS_PER_PACK
            key_of = functools.partial(keys.chunk, self._folder, node)
            for data, where in following(self._bucket, key_of, self._read[node]):
                yield StoredChunk(data, where)
                self._read[node] += 1


def first_logged_step(run: RunStore, attempt: Attempt) -> int | None:
    """Returns the step at which rank 0 began to log in an attempt. Its node may have logged in earlier ones too."""
    node = attempt.start.members[0].node

    @functools.cache
    def columns(number: int) -> list[Column] | None:
        """Returns the attempt's and later columns in a chunk, or None if there is no such chunk."""
        chunk = read_record(run.bucket, MetricChunk, keys.chunk(run.keys.metrics, node, number))
        if chunk is None:
            return None
        return [column for column in chunk.columns if column.attempt >= attempt.number]

    earlier_chunks = count_while(lambda number: columns(number) == [])
    own = (column for column in columns(earlier_chunks + 1) or () if column.attempt == attempt.number)
    return min((column.steps[0] for column in own if column.steps[0] is not None), default=None)


def last_logged_step(run: RunStore, attempt: Attempt) -> int | None:
    """Returns the last step that rank 0 logged in an attempt."""
    for final in (True, False):
        key = keys.latest(run.keys.latest, attempt.number, attempt.start.members[0].node, final)
        if data := run.bucket.get(key):
            return codec.decode(Latest, data, f"{run.bucket.url}/{key}").step
    return None


def read_latest(run: RunStore) -> Latest | None:
    """Returns the latest metrics of the lowest rank that has logged any, in the last attempt that has some."""
    folder, attempts = run.keys.latest, run.history.attempts
    present = {item.key for item in run.bucket.items(folder)} if attempts else set()
    for attempt in reversed(attempts):
        for member in attempt.start.members:
            for key in (keys.latest(folder, attempt.number, member.node, final) for final in (True, False)):
                if key in present and (data := run.bucket.get(key)):
                    return codec.decode(Latest, data, f"{run.bucket.url}/{key}")
    return None
