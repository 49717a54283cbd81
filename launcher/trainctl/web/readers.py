"""What the server keeps between requests, so that a live page reads only what is new."""

import contextlib
import dataclasses
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator

from trainctl.reports.metrics import Metrics
from trainctl.runs import launches
from trainctl.runs.finder import RunFinder
from trainctl.runs.launches import LaunchRecord
from trainctl.runs.run import Run
from trainctl.system.progress import Progress

RUNS_KEPT = 32
CLOCK_RESOLUTION_NS = 2 * 10**9


class Warnings(Progress):
    def __init__(self) -> None:
        self.texts: list[str] = []

    def warn(self, text: str) -> None:
        self.texts.append(text)


class OpenRun:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.lock = threading.Lock()
        self.forget_curves()

    def forget_curves(self) -> None:
        self.metrics, self.system = Metrics(self.run), Metrics(self.run, system=True)


@dataclasses.dataclass
class _CachingFinder(RunFinder):
    """It reads this machine's launches again only when their folder has changed, since they may be thousands."""

    cache: dict[int, list[LaunchRecord]] = dataclasses.field(default_factory=dict)
    """This has the launches by the time of the folder's last change."""

    def remembered(self) -> list[LaunchRecord]:
        changed = launches.last_change()
        if (cached := self.cache.get(changed)) is not None:
            return cached
        records = super().remembered()
        self.cache.clear()
        # A file system may give two changes in quick succession the same time.
        if time.time_ns() - changed > CLOCK_RESOLUTION_NS and not self.damaged_launches:
            self.cache[changed] = records
        return records


class Readers:
    def __init__(self, finder: RunFinder) -> None:
        self._finder = finder
        self._launches: dict[int, list[LaunchRecord]] = {}
        self._open: OrderedDict[str, OpenRun] = OrderedDict()
        """These are the runs by their whole ids. The one that was used last comes last."""
        self._lock = threading.Lock()

    def finder(self, progress: Progress | None = None) -> RunFinder:
        """Returns a finder that remembers no earlier failure."""
        return _CachingFinder(self._finder.workspace, progress or Progress(), self._finder.only, cache=self._launches)

    @contextlib.contextmanager
    def held(self, text: str) -> Iterator[OpenRun]:
        """A run's readers serve one request at a time. A name is looked up each time, since a new run may take it."""
        open_run = self._open.get(text) or OpenRun(self.finder().find(text))
        with self._lock:
            open_run = self._open.setdefault(run_id := open_run.run.job.id, open_run)
            self._open.move_to_end(run_id)
            if len(self._open) > RUNS_KEPT:
                self._open.popitem(last=False)
        with open_run.lock:
            yield open_run
