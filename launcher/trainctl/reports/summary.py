"""What `--json` says of a run. Keys may be added, and none may change."""

import dataclasses
import re
from datetime import datetime, timezone
from typing import Any

from trainctl.records.job import Job
from trainctl.records.journal import TrialState
from trainctl.records.metrics import Latest
from trainctl.records.nodes import Failure
from trainctl.records.space import Sweep
from trainctl.records.status import Status
from trainctl.records.study import Study, Trial
from trainctl.reports.attempts import AttemptSummary, attempt_history, last_progress
from trainctl.reports.placement import time_split, wait_of
from trainctl.reports.warnings import warnings
from trainctl.runs.restore_points import state_of
from trainctl.runs.run import Run
from trainctl.store.metrics import read_latest

Summary = dict[str, Any]
_ARGUMENT = re.compile(
    r"""
    (?<!\S) (?: --(?P<option>[A-Za-z][\w.-]*) (?:=|[ ]+) | (?P<assigned>[A-Za-z][\w.]*)= )
    (?P<value> (?:-[\d.]|[\w./]) [\w./:,+-]* ) (?=[\s;]|$)
    """,
    re.VERBOSE,
)


def latest(run: Run, status: Status) -> Latest:
    """Returns the last value of each metric. A sweep has only its best value."""
    if not status.study:
        return read_latest(run.store) or Latest({})
    best = status.study.best
    return Latest({status.study.sweep.metric: best.value} if best and best.value is not None else {})


def summary(run: Run, status: Status) -> Summary:
    job, outcome, last = run.job, status.outcome, latest(run, status)
    failures = outcome.failures if outcome else ()
    progress_at, stall = last_progress(run.store, status), None if outcome else status.history.stall
    return {
        "id": job.id,
        "name": job.name,
        "owner": job.owner,
        "cloud": job.cloud,
        "state": status.state,
        "reason": outcome.reason if outcome else None,
        "message": outcome.message if outcome else None,
        "exit_code": failures[0].exit_code if failures else None,
        "failures": list(map(_failure, failures)),
        "attempts": status.attempts,
        "preemptions": status.preemptions,
        "history": list(map(_attempt, attempt_history(run.store, status))),
        "checkpoints": _checkpoints(status),
        "warnings": warnings(run.store, status),
        "resumed_from": job.resumed_from,
        "after": job.after and job.after.run,
        "on": job.on and job.on.previous,
        "kept_until": moment(status.kept_until) if status.is_kept and status.kept_until else None,
        "nodes": job.vms,
        "nodes_up": status.nodes_up,
        "machine": status.placement.machine if status.placement else job.machine,
        "placement": _placement(status),
        "purchase": job.purchase(status.placement.spot if status.placement else job.spot),
        "placements": len(job.placements) if job.failover else 1,
        "waiting": _waiting(status),
        "time": dataclasses.asdict(time_split(run.store, status)),
        "image": job.image and job.image.id,
        "gpus_per_node": job.gpus,
        "gpus_held": status.gpus_held,
        "gpus": job.gpus * job.vms,
        "gpu_hours": round(status.node_hours * job.gpus, 4),
        "idle_since": status.idle_since and moment(status.idle_since),
        "last_progress": progress_at and moment(progress_at),
        "progress_age_seconds": progress_at and round(max(0, status.now - progress_at), 1),
        "stalled_since": stall and stall.since and moment(stall.since),
        "metrics": last.values,
        "step": last.step,
        "git": job.git and dataclasses.asdict(job.git),
        "labels": job.labels,
        "settings": _given_settings(run.launch.job) | _searched_settings(run, status),
        "purged": bool(outcome) and run.launch.is_purged(),
        "on_demand_cost_usd": None if job.on_demand_usd is None else round(status.node_hours * job.on_demand_usd, 4),
        "cost_usd": None if status.cost_usd is None else round(status.cost_usd, 4),
        "created": moment(job.created, "milliseconds"),
        "deadline": moment(status.deadline),
        "ended": moment(outcome.at) if outcome else None,
        "seconds": round(status.seconds, 1),
        "outputs": run.outputs_url,
        "sweep": _sweep(status.study, status) if status.study else None,
    }


def _given_settings(job: Job) -> dict[str, str]:
    """Returns the spec's `env`, and what its `run` has as `--name value`, `--name=value` or `name=value`."""
    arguments = {match["option"] or match["assigned"]: match["value"] for match in _ARGUMENT.finditer(job.run)}
    return {**job.spec.get("env", {}), **arguments}


def _searched_settings(run: Run, status: Status) -> dict[str, Any]:
    """Returns the values that a trial was given. A sweep has those of its best trial."""
    if status.study and status.study.best:
        return status.study.sweep.values(status.study.best.point)
    return run.parameters()


def _failure(failure: Failure) -> dict[str, Any]:
    return {
        "node": failure.rank,
        "rank": failure.process,
        "vm": failure.vm,
        "exit_code": failure.exit_code,
        "cause": failure.fault,
        "explanation": failure.fault and failure.fault.explanation,
        "last_lines": failure.last_lines,
    }


def _placement(status: Status) -> dict[str, Any] | None:
    if not (placement := status.placement):
        return None
    return {"zone": placement.zone or None, "machine": placement.machine, "spot": placement.spot}


def _waiting(status: Status) -> dict[str, Any] | None:
    wait = wait_of(status)
    return {"for": wait.what, "since": moment(wait.since), "detail": wait.detail} if wait else None


def _checkpoints(status: Status) -> list[dict[str, Any]]:
    history = status.history if status.outcome else status.history.as_of(status.now)
    return [
        {
            "number": number,
            "step": point.step,
            "bytes": point.bytes,
            "published": moment(point.at),
            "state": state_of(history, point),
        }
        for number, point in enumerate(history.kept(status.job.keep), 1)
    ]


def _sweep(study: Study, status: Status) -> dict[str, Any]:
    sweep, best = study.sweep, study.best
    return {
        "trials": sweep.trials,
        "parallel": sweep.lanes,
        "metric": sweep.metric,
        "goal": "maximize" if sweep.maximize else "minimize",
        "sampler": sweep.sampler,
        "states": {state: len(study.in_state(state)) for state in TrialState},
        "lanes": [{"placement": _placement(lane), "waiting": _waiting(lane)} for lane in status.lanes],
        "best": best and trial_summary(sweep, best),
    }


def study_of(run: Run) -> Study:
    """Returns the present trials of a sweep, or of a trial's sweep. Any other run is refused."""
    return run.launch.status().study or run.launch.study()


def trial_summary(sweep: Sweep, trial: Trial) -> dict[str, Any]:
    plain = ("id", "number", "state", "value", "reason", "message", "sampler", "attempts", "preemptions")
    return {name: getattr(trial, name) for name in plain} | {
        "params": sweep.values(trial.point),
        "started": moment(trial.started),
        "ended": trial.ended and moment(trial.ended),
    }


def _attempt(attempt: AttemptSummary) -> dict[str, Any]:
    return dataclasses.asdict(attempt) | {
        "started": moment(attempt.started),
        "ended": attempt.ended and moment(attempt.ended),
    }


def moment(seconds: float, precision: str = "seconds") -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat(timespec=precision)
