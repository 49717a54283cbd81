"""Reads what the nodes printed. Each node has numbered chunks, and joins the older ones into packs."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from heapq import merge
from typing import NamedTuple

from trainctl.records import codec
from trainctl.records.nodes import LogChunk, LogLine
from trainctl.store.bucket import Item
from trainctl.store.log_packs import PACKED
from trainctl.store.run import RunStore
from trainctl.store.series import READ_AHEAD

READ_AHEAD_BYTES = 2**22
CLOCK_SLACK = 5
"""A line's time, by its node's clock, is taken to be at most this many seconds after the bucket's time of its chunk."""

Cursor = dict[str, int]
"""A cursor counts the chunks that have been read of each node."""
Position = tuple[int, int]
"""A line's position among its node's lines is the number of its chunk, and its index in that chunk."""


class Printed(NamedTuple):
    vm: str
    line: LogLine
    node: str
    position: Position


@dataclass(frozen=True)
class _Stored:
    """One chunk, or a pack."""

    first: int
    last: int
    item: Item


class LogReader:
    def __init__(
        self, run: RunStore, cursor: Cursor | None = None, text: str = "", nodes: Callable[[str], bool] | None = None
    ) -> None:
        """It gives only the lines that contain `text`, and reads only the `nodes` that the function accepts."""
        self._bucket, self._folder = run.bucket, run.keys.logs
        self._text, self._stored_text = text, json.dumps(text)[1:-1].encode()
        self._nodes = nodes
        self.cursor = cursor or {}

    def new_lines(self) -> Iterator[Printed]:
        """Yields the lines after the cursor, merged by time, and moves the cursor."""
        return merge(*(self._forwards(*pair) for pair in self._listed().items()), key=lambda one: one.line.at)

    def newest_first(self) -> Iterator[Printed]:
        """Moves the cursor to the end, and yields the lines before it. A node is read only when its lines are due."""
        listed = self._listed()
        self.cursor.update({node: objects[-1].last for node, objects in listed.items()})
        return self._merged_backwards(listed)

    def before(self, positions: Mapping[str, Position]) -> Iterator[Printed]:
        """Yields each of these nodes' lines before its position, the newest first."""
        listed = {
            node: earlier
            for node, objects in self._listed().items()
            if node in positions and (earlier := [one for one in objects if one.first <= positions[node][0]])
        }
        return (one for one in self._merged_backwards(listed) if one.position < positions[one.node])

    def _merged_backwards(self, listed: dict[str, list[_Stored]]) -> Iterator[Printed]:
        timed = merge(*(self._backwards(*pair) for pair in listed.items()), key=lambda pair: pair[0], reverse=True)
        return (printed for _, printed in timed if printed)

    def _listed(self, only: str | None = None) -> dict[str, list[_Stored]]:
        """Returns each node's objects in order, without those that a pack has replaced."""
        by_node: dict[str, list[_Stored]] = defaultdict(list)
        for item in self._bucket.items(f"{self._folder}/{only}" if only else self._folder):
            name = re.fullmatch(r"([^/]+)/(\d+)(?:-(\d+))?", item.key.removeprefix(f"{self._folder}/"))
            if not name or (self._nodes and not self._nodes(name[1])):
                continue
            stored, earlier = _Stored(int(name[2]), int(name[3] or name[2]), item), by_node[name[1]]
            if earlier and earlier[-1].first == stored.first:  # the keys are in order, so this one is longer
                earlier.pop()
            if not earlier or earlier[-1].last < stored.last:
                earlier.append(stored)
        return by_node

    def _forwards(self, node: str, objects: list[_Stored]) -> Iterator[Printed]:
        """A listing may be out of date, or may lack a pack that was written while it was made. It is then made anew."""
        self.cursor.setdefault(node, 0)
        is_confirmed = False
        while objects := [stored for stored in objects if stored.last > self.cursor[node]]:
            for stored, chunks in self._read(objects):
                if chunks is None or (stored.first > self.cursor[node] + 1 and not is_confirmed):
                    break
                for number in range(max(stored.first, self.cursor[node] + 1), stored.first + len(chunks)):
                    printed = self._decoded(chunks[number - stored.first], stored, node, number)
                    self.cursor[node], is_confirmed = number, False
                    yield from printed
            else:
                return
            again = [stored for stored in self._listed(node)[node] if stored.last > self.cursor[node]]
            if is_confirmed and again == objects:
                return
            objects, is_confirmed = again, True

    def _backwards(self, node: str, objects: list[_Stored]) -> Iterator[tuple[float, Printed | None]]:
        """The first pair has no line. It gives a time after all the node's lines, and takes no request."""
        yield objects[-1].item.modified + CLOCK_SLACK, None
        wanted, is_confirmed = objects[-1].last, False
        while objects := [stored for stored in objects if stored.first <= wanted]:
            for stored, chunks in self._read(objects[::-1]):
                if chunks is None or (stored.last < wanted and not is_confirmed):
                    break
                for number in reversed(range(stored.first, min(wanted + 1, stored.first + len(chunks)))):
                    printed = self._decoded(chunks[number - stored.first], stored, node, number)
                    yield from ((one.line.at, one) for one in reversed(printed))
                wanted, is_confirmed = min(wanted, stored.first - 1), False
            else:
                return
            again = [stored for stored in self._listed(node)[node] if stored.first <= wanted]
            if is_confirmed and again == objects:
                return
            objects, is_confirmed = again, True

    def _read(self, objects: Sequence[_Stored]) -> Iterator[tuple[_Stored, list[bytes] | None]]:
        """Yields each object with its chunks, or None if it is gone. It reads further ahead the more it has read."""
        done = 0
        while done < len(objects):
            most = max(1, READ_AHEAD_BYTES // max(1, *(one.item.size for one in objects[done : done + READ_AHEAD])))
            batch = objects[done : done + min(done // 4 + 1, READ_AHEAD, most)]
            contents = self._bucket.get_each([stored.item.key for stored in batch], READ_AHEAD)
            for stored, data in zip(batch, contents, strict=True):
                yield stored, None if data is None or data == PACKED else _chunks(stored, data)
            done += len(batch)

    def _decoded(self, data: bytes, stored: _Stored, node: str, number: int) -> list[Printed]:
        if self._stored_text not in data:  # decoding takes most of a search's time
            return []
        chunk = codec.decode(LogChunk, data, f"{self._bucket.url}/{stored.item.key}")
        matching = ((index, line) for index, line in enumerate(chunk.lines) if self._text in line.text)
        return [Printed(chunk.vm, line, node, (number, index)) for index, line in matching]


def _chunks(stored: _Stored, data: bytes) -> list[bytes]:
    return data.split(b"\n", stored.last - stored.first)
