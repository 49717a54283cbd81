"""Finds the TensorBoard event files that the job writes in one attempt, and turns their scalars into metrics."""

import contextlib
import itertools
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from trainctl.agent.data.outputs.files import walk_own_files
from trainctl.agent.metrics.sources import MetricPoint
from trainctl.agent.metrics.tfevents import DamagedEvents, EventFile, Scalar
from trainctl.agent.node import Node

REST = 100
"""A search of the node's folders is followed by at least this many times as long without one."""
MAX_SCALARS = 100_000
"""One call reads at most this many from each file."""

_MADE_AT = re.compile(r"tfevents\.(\d{10})")
_HELD_OUT = ("validation", "val", "eval", "test")
_PLACEHOLDERS = ("hp_metric",)


class EventFiles:
    def __init__(self, node: Node, open_files: Callable[[], Iterable[str]]) -> None:
        self._node, self._open_files = node, open_files
        self._began = time.time()
        self._began_ns = (node.folder / "attempt").stat().st_mtime_ns
        self._folders: set[Path] = set()
        self._files: dict[tuple[int, int], tuple[Path, EventFile | None]] = {}
        self._search_at = time.monotonic() + node.job.timings.sync_outputs
        self._folder_of: dict[str, Path] = {}
        self._newest: dict[str, tuple[Path, int]] = {}

    def add_folder(self, folder: str) -> None:
        """A hook has seen a writer open this folder."""
        container = self._node.container
        self._folders.add(container.seen_from_outside(Path(folder)) if container else Path(folder))

    def new_points(self, last: bool) -> list[MetricPoint]:
        for path in sorted(self._candidates(last)):
            self._add(path)
        points: list[MetricPoint] = []
        for key, (path, file) in self._files.items():
            try:
                scalars = itertools.islice(file.new_scalars(), None if last else MAX_SCALARS) if file else ()
                points.extend(filter(None, (self._point(path, scalar) for scalar in scalars)))
            except OSError:  # the job has moved or deleted it
                continue
            except DamagedEvents:
                self._files[key] = path, None
                text = f"The event file '{path.name}' is damaged, so the rest of its points are not in 'metrics'."
                self._node.warnings.warn("damaged-events", text)
        return points

    def _candidates(self, last: bool) -> Iterator[Path]:
        for folder in self._folders:
            with contextlib.suppress(OSError):
                yield from (folder / name for name in os.listdir(folder) if "tfevents" in name)
        if last or time.monotonic() >= self._search_at:  # for the writers that no hook knows
            node, began = self._node, time.monotonic()
            for top in (node.workdir, node.output_dir, node.checkpoint_dir):
                yield from (Path(folder, n) for folder, names in walk_own_files(top) for n in names if "tfevents" in n)
            yield from (Path(path) for path in self._open_files() if "tfevents" in os.path.basename(path))
            self._search_at = time.monotonic() + max(node.job.timings.sync_outputs, REST * (time.monotonic() - began))

    def _add(self, path: Path) -> None:
        """Leaves out the files of earlier attempts, trials and runs, also if the job has copied them."""
        with contextlib.suppress(OSError):
            status, made = path.stat(), _MADE_AT.search(path.name)
            is_new = status.st_mtime_ns >= self._began_ns and (not made or int(made[1]) >= math.floor(self._began))
            if is_new and path.is_file():
                self._files.setdefault((status.st_dev, status.st_ino), (path, EventFile(path)))

    def _point(self, path: Path, scalar: Scalar) -> MetricPoint | None:
        """TensorBoard shows each folder as a curve of its own. Several ranks may write one curve into one folder."""
        if scalar.tag in _PLACEHOLDERS:
            return None
        name = "step_" if scalar.tag == "step" else scalar.tag
        plain_name = None
        if path.parent.name in _HELD_OUT:
            name = f"{path.parent.name}/{name}"
        elif self._folder_of.setdefault(name, path.parent) != path.parent:
            plain_name, name = name, f"{path.parent.name}/{name}"
        writer, step = self._newest.get(name, (path, 0))
        if writer != path and scalar.step <= step:
            return None
        self._newest[name] = path, scalar.step
        return MetricPoint(scalar.step, {name: scalar.value}, plain_name)
