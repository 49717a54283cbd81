"""Lists the summaries of runs. A run that has its outcome never changes, so it is read once and then cached."""

import contextlib
import hashlib
import json
from collections.abc import Callable

import trainctl
from trainctl.clouds.base import Cloud
from trainctl.errors import RecordError, StorageError
from trainctl.reports.summary import Summary, summary
from trainctl.runs.finder import RunFinder
from trainctl.runs.sweeps import open_run
from trainctl.store.bucket import Bucket, in_parallel
from trainctl.store.run import run_ids
from trainctl.system.home import home, owner

READERS = 32
_EDITION = [trainctl.__version__, 7]
"""Raise the number when a summary changes within a release."""


def _raise(error: RecordError) -> None:
    raise error


def all_summaries(finder: RunFinder, everyone: bool) -> list[Summary]:
    """The newest run comes first."""

    def in_cloud(cloud: Cloud) -> list[Summary]:
        return RunIndex(cloud).summaries(None if everyone else owner(), finder.report_damage)

    return sorted(finder.each_cloud(in_cloud, ambient=everyone), key=lambda run: run["created"], reverse=True)


class RunIndex:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self._key = f"cache/{hashlib.sha256(cloud.bucket.url.encode()).hexdigest()[:16]}.json"
        self._ended: dict[str, Summary] = {}
        self._owners: dict[str, str] = {}
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if (cached := json.loads((home() / self._key).read_bytes()))["edition"] == _EDITION:
                self._ended, self._owners = dict(cached["ended"]), dict(cached["owners"])

    def summaries(self, owner: str | None = None, damaged: Callable[[RecordError], None] = _raise) -> list[Summary]:
        """Returns everyone's runs, unless an `owner` is given."""
        known = len(self._ended), len(self._owners)
        wanted = [run_id for run_id in run_ids(self._cloud.bucket) if owner in (None, self._owners.get(run_id, owner))]

        def read(run_id: str) -> Summary | None:
            try:
                return self._read(run_id, owner)
            except RecordError as error:
                damaged(error)
                return None

        runs = [self._ended[run_id] for run_id in wanted if run_id in self._ended]
        runs += filter(None, in_parallel(read, [run_id for run_id in wanted if run_id not in self._ended], READERS))
        if known != (len(self._ended), len(self._owners)):
            self._save()
        return runs

    def unsettled(self) -> list[str]:
        """Returns the ids of the runs that have no outcome on record, or have kept their nodes."""
        return [run["id"] for run in self.summaries() if run["id"] not in self._ended]

    def forget(self, run_id: str) -> None:
        if self._ended.pop(run_id, None):
            self._save()

    def _read(self, run_id: str, owner: str | None) -> Summary | None:
        if not (run := open_run(self._cloud, run_id)):
            return None
        self._owners[run_id] = run.job.owner
        if owner not in (None, run.job.owner):
            return None
        described = summary(run, status := run.status())
        if status.history.outcome and not status.is_kept:
            self._ended[run_id] = described
        return described

    def _save(self) -> None:
        cached = {"format": 1, "edition": _EDITION, "ended": self._ended, "owners": self._owners}
        with contextlib.suppress(StorageError):  # it only saves time
            Bucket.folder(home()).put(self._key, json.dumps(cached).encode())
