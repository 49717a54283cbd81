"""When a run must stop, and what it then says."""

import math

from trainctl.records import keys
from trainctl.records.hardware import Purchase
from trainctl.records.job import Job
from trainctl.records.log import History, Stop
from trainctl.records.reasons import Reason


def deadline_of(job: Job, history: History) -> float:
    return min(_time_limit(job, history), last_moment_to_stop(job, history))


def clock_start(job: Job, history: History) -> float:
    """Returns the moment from which `failover.finish_by` counts."""
    if job.after and history.granted is not None:
        return history.granted
    return job.created if job.on else job.launched


def _time_limit(job: Job, history: History) -> float:
    latest = job.deadline + history.deadline_moved
    if job.after and history.granted is not None:
        return min(latest, history.granted + job.after.limit + history.extended)
    return latest


def last_moment_to_stop(job: Job, history: History) -> float:
    """A job that is stopped by this time can save before the cloud ends its flex-start time or its reservation."""
    ends = job.vms_end or math.inf
    if job.flex_start and history.granted is not None:
        ends = history.granted + job.flex_start.duration
    return ends - job.timings.last_save


def ends_with_its_vms(job: Job, history: History) -> bool:
    return last_moment_to_stop(job, history) <= _time_limit(job, history)


def stop_at_limit(job: Job, history: History, is_over_budget: bool, now: float) -> Stop | None:
    if now >= deadline_of(job, history):
        return Stop(now, job.deadline_reason, time_limit_message(job, history))
    return Stop(now, Reason.COST_LIMIT, limit_message(job, Reason.COST_LIMIT)) if is_over_budget else None


def time_limit_message(job: Job, history: History) -> str:
    if job.purchase(job.spot) is not Purchase.RESERVATION or not ends_with_its_vms(job, history):
        return limit_message(job, job.deadline_reason)
    advice = f"To go on, run 'trainctl resume {keys.launch_of(job.id)} --set resources.reservation=NAME'."
    return f"The run was stopped because its reservation is about to end. {advice}"


def limit_message(job: Job, reason: Reason) -> str:
    field = "cost" if reason is Reason.COST_LIMIT else "time"
    if job.sweep:
        return f"The sweep reached its {field} limit. To run the remaining trials, run 'trainctl resume {job.id}'."
    return f"The run reached its {field} limit. To go on from its checkpoint, run 'trainctl resume {job.id}'."
