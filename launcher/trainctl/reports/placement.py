"""Where a run is, what it is waiting for, and where its time has gone."""

from dataclasses import dataclass

from trainctl.failover.policy import plan_route
from trainctl.records.progress import saved_by_attempt
from trainctl.records.status import Status
from trainctl.reports.attempts import attempt_ends
from trainctl.spec.units import format_duration
from trainctl.store.run import RunStore
from trainctl.system.text import plural
from trainctl_infra.failover.records import NEVER, RELEASED


@dataclass(frozen=True)
class Wait:
    what: str
    """This is `capacity`, `team_quota` or `run`."""
    since: float
    detail: str


@dataclass(frozen=True)
class TimeSplit:
    """These seconds add up to the run's. A sweep's are the mean of its lanes."""

    training: float
    starting: float
    waiting: float
    repeated: float | None
    """This training was lost, and had to be done again. It is unknown for a sweep."""


def wait_of(status: Status) -> Wait | None:
    job = status.job
    if status.outcome:
        return None
    if job.queued:
        return Wait("team_quota", job.created, "the team's GPUs")
    if job.after and status.awaits_earlier_run:
        return Wait("run", job.created, f"{job.after.run} to succeed")
    if status.awaits_flex_start:
        return Wait("capacity", job.created, f"{plural(job.nodes, 'VM')} from flex-start, which queues for them all")
    if waiting := [wait for lane in status.lanes if (wait := wait_of(lane))]:
        detail = f"VMs for {len(waiting)} of {plural(len(status.lanes), 'lane')}"
        return Wait("capacity", min(wait.since for wait in waiting), detail)
    if not (status.is_waiting and status.move):
        return None
    move, wanted = status.move, plural(job.nodes, "VM")
    placement = job.placements[move.placement]
    closed_for = move.closed_until[move.placement] - job.since_launch(status.now)
    if move.number == 0:
        where = "the first request is being made"
    elif move.state == RELEASED:
        where = "it holds none until its next try"
    elif closed_for > 0:
        where = f"a drill has closed {placement.zone} for another {format_duration(closed_for)}"
    else:
        where = f"{placement.zone} has given {move.vms}"
    return Wait("capacity", job.launched + move.waiting_since, f"{wanted}; {where}")


def on_demand_from(status: Status) -> float | None:
    """Returns when a run that is on spot and short of VMs would move to on-demand machines, if it saved no more."""
    if not status.move or status.outcome or (status.placement and not status.placement.spot):
        return None
    seconds = plan_route(status.job, status.history, status.now).on_demand_at
    return None if seconds == NEVER else status.job.launched + seconds


def time_split(store: RunStore, status: Status) -> TimeSplit:
    end = status.outcome.at if status.outcome else status.now
    repeated: float | None = None
    if status.study:
        waiting = sum(lane.usage.waited for lane in status.lanes) / len(status.lanes)
        in_trials = sum((trial.ended or end) - trial.started for trial in status.study.own) / len(status.lanes)
        training = min(in_trials, status.seconds - waiting)
    else:
        attempts = zip(status.history.attempts, attempt_ends(store, status), strict=True)
        spans = [max(0.0, (ended or end) - attempt.start.at) for attempt, ended in attempts]
        training = min(sum(spans), sum(kept_seconds(status, spans).values()))
        repeated = sum(spans) - training
        waiting = min(status.seconds if status.job.queued else status.usage.waited, status.seconds - sum(spans))
    starting = status.seconds - training - waiting - (repeated or 0)

    def shown(seconds: float) -> float:
        return round(max(0.0, seconds), 1)

    return TimeSplit(shown(training), shown(starting), shown(waiting), None if repeated is None else shown(repeated))


def kept_seconds(status: Status, spans: list[float]) -> dict[int, float]:
    """Given how long each attempt ran, it returns how much of that was not lost, by the attempt's number."""
    history = status.history
    if not history.attempts:
        return {}
    last = history.attempts[-1]
    if last.close and not status.outcome:
        return saved_by_attempt(history, history.resume_from(status.job.keep))
    return saved_by_attempt(history, last.start.checkpoint) | {last.number: spans[-1]}
