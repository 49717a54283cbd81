"""Reads some columns of a stored chunk of metrics without decoding the others, which may be thousands.

A quotation mark inside a JSON string is escaped, so no metric's name can look like the text that is searched for here.
"""

import dataclasses
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from trainctl.records import codec
from trainctl.records.metrics import MetricChunk

_BEFORE_COLUMNS, _AFTER_COLUMNS = b'"columns": [', b'], "unreadable": '
_NAME = re.compile(rb'\{"name": ("[^"\\]*(?:\\.[^"\\]*)*")')


@dataclass(frozen=True)
class StoredChunk:
    data: bytes
    url: str

    def decode(self) -> MetricChunk:
        return codec.decode(MetricChunk, self.data, self.url)

    def names(self) -> list[str]:
        if not self._columns_range():
            return [column.name for column in self.decode().columns]
        return list(json.loads(b"[%b]" % b",".join(_NAME.findall(self.data))))

    def decode_only(self, names: Collection[str]) -> MetricChunk:
        if not (bounds := self._columns_range()):
            whole = self.decode()
            return dataclasses.replace(whole, columns=tuple(one for one in whole.columns if one.name in names))
        columns = b",".join(column for name in names for column in self._columns_named(name))
        return codec.decode(MetricChunk, self.data[: bounds[0]] + columns + self.data[bounds[1] :], self.url)

    def _columns_range(self) -> tuple[int, int] | None:
        """Returns None for a chunk that is not laid out as this release writes it."""
        start, end = self.data.find(_BEFORE_COLUMNS), self.data.rfind(_AFTER_COLUMNS)
        return (start + len(_BEFORE_COLUMNS), end) if 0 <= start < end else None

    def _columns_named(self, name: str) -> Iterator[bytes]:
        """A name has a column for each attempt. Only numbers follow the name, so the next brace ends the column."""
        opening, end = b'{"name": ' + json.dumps(name).encode(), 0
        while (start := self.data.find(opening, end)) >= 0:
            end = self.data.find(b"}", start + len(opening)) + 1 or len(self.data)
            yield self.data[start:end]
