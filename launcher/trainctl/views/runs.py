"""One run, and its status."""

import dataclasses
import time
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

from trainctl.clouds.base import Cloud
from trainctl.records.job import Job
from trainctl.records.status import Signs, Status, status
from trainctl.store.run import RunStore
from trainctl.views.story import Chapter, story, warnings


@dataclass(frozen=True)
class Run:
    cloud: Cloud
    store: RunStore
    job: Job

    @property
    def outputs_url(self) -> str:
        return f"{self.store.bucket.url}/{self.store.keys.outputs}"

    def status(self) -> Status:
        signs = Signs() if self.store.replay().outcome else self.store.signs()
        # Replayed again, since a run that has just ended has also expired its lease.
        return status(self.job, self.store.replay(), signs, time.time())

    def settled_status(self) -> Status:
        """For acting on. After a laptop's sleep the lease looks expired until the agents have had a moment."""
        first = self.status()
        if not first.inferred or not self.cloud.has_group(self.job):
            return first
        time.sleep(2 * self.job.timings.heartbeat)
        return self.status()


def open_run(cloud: Cloud, run_id: str) -> Run | None:
    store = RunStore(cloud.bucket, run_id)
    job = store.job()
    return Run(cloud, store, job) if job else None


def summary(run: Run, found: Status) -> dict[str, Any]:
    """What `--json` says of a run. Keys may be added, and none may change."""
    job, outcome = run.job, found.outcome
    failures = outcome.failures if outcome else ()
    return {
        "id": job.id,
        "name": job.name,
        "owner": job.owner,
        "cloud": job.cloud,
        "state": found.state,
        "reason": outcome.reason if outcome else None,
        "message": outcome.message if outcome else None,
        "exit_code": failures[0].exit_code if failures else None,
        "failures": [
            {"node": failure.rank, "vm": failure.vm, "exit_code": failure.exit_code, "last_lines": failure.last_lines}
            for failure in failures
        ],
        "attempts": len(found.history.attempts),
        "preemptions": found.preemptions,
        "history": list(map(_chapter, story(run.store, found))),
        "checkpoints": [
            {"step": kept.step, "bytes": kept.bytes, "published": _moment(kept.at)}
            for kept in found.history.kept(job.keep)
        ],
        "warnings": warnings(found),
        "resumed_from": job.resumed_from,
        "nodes": job.nodes,
        "nodes_up": found.nodes_up,
        "machine": job.machine,
        "image": job.image and job.image.id,
        "gpus_per_node": job.gpus,
        "labels": job.labels,
        "cost_usd": None if found.cost_usd is None else round(found.cost_usd, 4),
        "created": _moment(job.created),
        "deadline": _moment(found.deadline),
        "ended": _moment(outcome.at) if outcome else None,
        "seconds": round(found.seconds, 1),
        "outputs": run.outputs_url,
    }


def _chapter(chapter: Chapter) -> dict[str, Any]:
    return dataclasses.asdict(chapter) | {
        "started": _moment(chapter.started),
        "ended": chapter.ended and _moment(chapter.ended),
    }


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")
