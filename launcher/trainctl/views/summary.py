"""What `--json` says of a run. Keys may be added, and none may change."""

import dataclasses
from datetime import datetime, timezone
from typing import Any

from trainctl.records.journal import TrialState
from trainctl.records.space import Sweep
from trainctl.records.status import Status
from trainctl.records.study import Trial
from trainctl.views.runs import Run
from trainctl.views.story import Chapter, story, warnings
from trainctl.views.sweeps import SweepStatus


def summary(run: Run, found: Status) -> dict[str, Any]:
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
        "attempts": found.attempts,
        "preemptions": found.preemptions,
        "history": list(map(_chapter, story(run.store, found))),
        "checkpoints": [
            {"step": kept.step, "bytes": kept.bytes, "published": _moment(kept.at)}
            for kept in found.history.kept(job.keep)
        ],
        "warnings": warnings(found),
        "resumed_from": job.resumed_from,
        "nodes": job.vms,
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
        "sweep": _sweep(found) if isinstance(found, SweepStatus) else None,
    }


def _sweep(found: SweepStatus) -> dict[str, Any]:
    sweep, best = found.sweep, found.study.best
    return {
        "trials": sweep.trials,
        "parallel": sweep.lanes,
        "metric": sweep.metric,
        "goal": "maximize" if sweep.maximize else "minimize",
        "sampler": sweep.sampler,
        "states": {state: len(found.study.in_state(state)) for state in TrialState},
        "best": best and trial_summary(sweep, best),
    }


def trial_summary(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    plain = ("id", "number", "state", "value", "reason", "message", "sampler", "attempts", "preemptions")
    return {name: getattr(trial, name) for name in plain} | {
        "params": sweep.values(trial.point),
        "started": _moment(trial.started),
        "ended": trial.ended and _moment(trial.ended),
    }


def _chapter(chapter: Chapter) -> dict[str, Any]:
    return dataclasses.asdict(chapter) | {
        "started": _moment(chapter.started),
        "ended": chapter.ended and _moment(chapter.ended),
    }


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec="seconds")
