"""Whether, and until when, a run keeps its nodes after its command has ended.

Nothing follows a run's outcome, so the kept nodes have a log of their own. It ends with an outcome when they are given
up, or with a handover to the next run. Both are appended only if absent, so exactly one of the two happens.
"""

import math

from trainctl.records import moves
from trainctl.records.deadlines import deadline_of, last_moment_to_stop
from trainctl.records.job import Job
from trainctl.records.log import History
from trainctl.records.reasons import Reason
from trainctl_infra.failover.records import Move

KEEPING = (
    Reason.COMPLETED,
    Reason.COMMAND_FAILED,
    Reason.STALLED,
    Reason.SETUP_FAILED,
    Reason.INPUT_FAILED,
    Reason.UPLOAD_FAILED,
)
"""Every other reason means that the nodes do not work, or that the billing is to stop."""


def keeps_nodes(job: Job, history: History) -> bool:
    ending = history.outcome or history.stop
    return bool(job.keep_nodes and ending and ending.reason in KEEPING)


def kept_until(job: Job, history: History, kept: History, move: Move | None) -> float:
    """The time counts toward `limits.time` and `limits.cost`. What `extend` adds to it is bound by neither."""
    assert job.keep_nodes
    assert history.outcome
    ended = history.outcome.at
    until = min(ended + job.keep_nodes, deadline_of(job, history), _budget_ends(job, history, move, ended))
    return min(until + kept.extended, last_moment_to_stop(job, history))


def _budget_ends(job: Job, history: History, move: Move | None, ended: float) -> float:
    budget = moves.budget_usd(job, history.extended)
    if budget is None or move is None or not (price := job.placements[move.placement].hourly_usd):
        return math.inf
    since = max(ended, job.launched + move.at)
    return since + 3600 * (budget - moves.usage(job, move, since).usd) / (price * job.nodes)
