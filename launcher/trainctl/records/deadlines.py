"""When a run must stop, and what it then says."""

import math

from trainctl.records import keys
from trainctl.records.job import Job
from trainctl.records.log import History
from trainctl.records.reasons import Reason


def deadline_of(job: Job, history: History) -> float:
    return min(job.deadline + history.extended, last_moment_to_stop(job, history))


def last_moment_to_stop(job: Job, history: History) -> float:
    """A job that is stopped by this time can save before the cloud ends its flex-start time or its reservation."""
    ends = job.vms_end or math.inf
    if job.flex_start and history.granted is not None:
        ends = history.granted + job.flex_start.duration
    return ends - job.timings.last_save


def ends_with_its_vms(job: Job, history: History) -> bool:
    return last_moment_to_stop(job, history) <= job.deadline + history.extended


def time_limit_message(job: Job, history: History) -> str:
    if job.flex_start or not ends_with_its_vms(job, history):
        return limit_message(job, job.deadline_reason)
    advice = f"To go on, run 'trainctl resume {keys.launch_of(job.id)} --set resources.reservation=NAME'."
    return f"The run was stopped because its reservation is about to end. {advice}"


def limit_message(job: Job, reason: Reason) -> str:
    field = "cost" if reason is Reason.COST_LIMIT else "time"
    if job.sweep:
        return f"The sweep reached its {field} limit. To run the remaining trials, run 'trainctl resume {job.id}'."
    return f"The run reached its {field} limit. To go on from its checkpoint, run 'trainctl resume {job.id}'."
