"""The curves that a run has logged, and those of its machines."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from trainctl.records.metrics import Column, MetricChunk
from trainctl.runs.run import Run
from trainctl.store.metric_columns import StoredChunk
from trainctl.store.metrics import MetricReader

SYSTEM_NODES = 8
_BATCH = 2**16


@dataclass(frozen=True)
class Curve:
    name: str
    steps: NDArray[np.int64]
    """The steps rise. For a machine's curve they are seconds since the launch."""
    values: NDArray[np.float64]
    times: NDArray[np.float64] | None = None
    """These are seconds since the launch, and never fall. A run of an earlier release has none."""

    def points(self) -> Iterator[tuple[int, float]]:
        for first in range(0, len(self.steps), _BATCH):
            part = slice(first, first + _BATCH)
            yield from zip(self.steps[part].tolist(), self.values[part].tolist(), strict=True)

    def part(self, indices: slice | NDArray[np.intp]) -> "Curve":
        times = None if self.times is None else self.times[indices]
        return Curve(self.name, self.steps[indices], self.values[indices], times)

    def thinned(self, stretches: int) -> "Curve":
        """Each stretch keeps its lowest and highest point, and one that is not finite. So no spike is lost."""
        if (count := len(self.steps)) <= 2 * stretches:
            return self
        width = -(-count // stretches)
        rows = np.pad(self.values, (0, -count % width), mode="edge").reshape(-1, width)
        finite, starts = np.isfinite(rows), np.arange(len(rows)) * width
        picks = [np.where(finite, rows, np.inf).argmin(1), np.where(finite, rows, -np.inf).argmax(1)]
        broken = (starts + finite.argmin(1))[~finite.all(1)]
        kept = np.unique(np.concatenate([*(starts + pick for pick in picks), broken, [0, count - 1]]))
        return self.part(kept)


class _Logged:
    """One name's points from one node in one attempt. A missing step or time is NaN."""

    def __init__(self) -> None:
        self._steps: list[int | None] = []
        self._values: list[float | str] = []
        self._timed: list[int] = []
        """These are the indices of each chunk's first and last point, whose times are known."""
        self._times: list[float] = []
        self._arrays = np.empty((3, 0))

    def add(self, column: Column, began: float, ended: float) -> None:
        if len(column.steps) > 1:
            self._timed.append(len(self._steps))
            self._times.append(began)
        self._steps += column.steps
        self._values += column.values
        self._timed.append(len(self._steps) - 1)
        self._times.append(ended)

    def arrays(self) -> NDArray[np.float64]:
        """Returns the steps, values and times. A chunk's points are taken to be evenly spread over its time."""
        if self._steps:
            times = np.interp(np.arange(len(self._steps)), self._timed, self._times)
            new = [np.array(self._steps, float), np.array(self._values, float), times]
            self._arrays = np.hstack([self._arrays, new])
            self._steps, self._values, self._timed, self._times = [], [], [], []
        return self._arrays


class Metrics:
    """Each `read` goes on where the last one ended."""

    def __init__(self, run: Run, system: bool = False, node: int | None = None) -> None:
        """With `system`, the curves are those of one node's machine, or of the first few."""
        run.require_node(node)
        self._run, self._system = run, system
        self._ranks = range(SYSTEM_NODES) if node is None else [node]
        self._reader = MetricReader(run.store, run.store.keys.system if system else run.store.keys.metrics)
        self._logged: dict[str, dict[tuple[int, int], _Logged]] = defaultdict(lambda: defaultdict(_Logged))
        self._curves: dict[str, Curve] = {}
        self._ranks_of_vms: dict[tuple[int, str], int] = {}
        self._names: set[str] = set()
        self._wanted: set[str] | None = set()
        """These names have been asked for, and only their columns are decoded. None stands for all names."""
        self._partly_decoded: list[StoredChunk] = []
        self.chunks = 0
        """How many chunks have been read. The curves change only when this does."""
        self.unreadable = 0
        """How many lines were no JSON object of numbers."""

    def names(self) -> list[str]:
        """Returns the metrics' names in order, which is much quicker than reading their curves."""
        self._read_new_chunks()
        return sorted(self._names | self._logged.keys())

    def read(self, names: Collection[str] | None = None) -> list[Curve]:
        """Returns the curves, or only those with these names, in the order of their names."""
        self._want(None if self._system else names)
        self._read_new_chunks()
        present = sorted(self._logged if names is None else self._logged.keys() & names)
        for name in present:
            if name not in self._curves:
                self._curves[name] = _joined(name, self._logged[name])
        return [self._curves[name] for name in present]

    def _want(self, names: Collection[str] | None) -> None:
        """Decodes the columns of the earlier chunks that nobody had asked for yet."""
        if (wanted := self._wanted) is None:
            return
        if names is None:
            chunks = [stored.decode() for stored in self._partly_decoded]
        elif added := set(names) - wanted:
            chunks = [stored.decode_only(added) for stored in self._partly_decoded]
        else:
            return
        self._ranks_of_vms = self._run.store.history.ranks
        for chunk in chunks:
            self._take(chunk, [column for column in chunk.columns if column.name not in wanted])
        self._wanted = None if names is None else wanted.union(names)
        if self._wanted is None or self._names <= self._wanted:
            self._partly_decoded = []

    def _read_new_chunks(self) -> None:
        history = self._run.store.replay()
        self._ranks_of_vms = history.ranks
        shown = {m.node for one in history.attempts for n, m in enumerate(one.start.members) if n in self._ranks}
        for stored in self._reader.new_chunks(lambda node: node in shown or not self._system):
            if self._wanted is None:
                chunk = stored.decode()
            else:
                chunk, names = stored.decode_only(self._wanted), stored.names()
                self._names.update(names)
                if not self._wanted.issuperset(names):
                    self._partly_decoded.append(stored)
            self._take(chunk, chunk.columns)
            self.unreadable += chunk.unreadable
            self.chunks += 1

    def _take(self, chunk: MetricChunk, columns: Iterable[Column]) -> None:
        store, created = self._run.store, self._run.job.created
        began, ended = (math.nan if at is None else at - created for at in (chunk.began, chunk.ended))
        for column in columns:
            if (column.attempt, chunk.vm) not in self._ranks_of_vms and column.attempt > len(store.history.attempts):
                self._ranks_of_vms = store.replay().ranks
            rank = self._ranks_of_vms.get((column.attempt, chunk.vm), 0)
            name = f"system/node-{rank}/{column.name}" if self._system else column.name
            self._logged[name][column.attempt, -rank].add(column, began, ended)
            self._curves.pop(name, None)


def _joined(name: str, logged: dict[tuple[int, int], _Logged]) -> Curve:
    """An attempt replaces all that earlier ones logged from its first step on. Within one, the lowest rank wins."""
    steps, values, times = np.empty((3, 0))
    for attempt in sorted({attempt for attempt, _ in logged}):
        following = steps.max(initial=-1) + 1
        parts = [logged[source].arrays() for source in sorted(logged) if source[0] == attempt]
        new = np.hstack([np.where(np.isnan(at), following + np.arange(len(at)), at) for at, _, _ in parts])
        kept = steps < new.min()
        steps, values = np.hstack([steps[kept], new]), np.hstack([values[kept], *(part[1] for part in parts)])
        times = np.hstack([times[kept], *(part[2] for part in parts)])
    order = steps.argsort(kind="stable")
    last = order[np.append(np.diff(steps[order]) != 0, True)]
    rising = None if np.isnan(times).any() else np.maximum.accumulate(times[last])
    return Curve(name, steps[last].astype(np.int64), values[last], rising)
