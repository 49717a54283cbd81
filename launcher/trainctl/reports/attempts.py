"""What happened to each attempt, and what that cost."""

import itertools
from dataclasses import dataclass, replace

from trainctl.records.log import Attempt, Cause, History
from trainctl.records.reasons import State
from trainctl.records.status import Status
from trainctl.store.metrics import first_logged_step, last_logged_step
from trainctl.store.run import RunStore

MISSED_HEARTBEATS = 4


@dataclass(frozen=True)
class AttemptSummary:
    attempt: int
    started: float
    ended: float | None
    ended_by: Cause | None
    node: int | None
    """The rank whose notice, loss or failure was the first sign."""
    from_step: int | None
    """This is None if the attempt began with a checkpoint that says no step."""
    to_step: int | None
    steps_lost: int | None
    recovery_seconds: float | None
    """The time from its end to the next attempt's start."""
    zone: str | None
    machine: str
    spot: bool


def attempt_history(store: RunStore, status: Status) -> list[AttemptSummary]:
    history, summaries = status.history, []
    followers, ends = [*history.attempts[1:], None], attempt_ends(store, status)
    for attempt, following, end in zip(history.attempts, followers, ends, strict=False):
        ending, reached = attempt.close or attempt.end, _reached(store, attempt)
        resumed = _step_of(history, following.start.checkpoint if following else history.resume_from(status.job.keep))
        placement = status.job.placement(attempt.start.placement)
        summaries.append(
            AttemptSummary(
                attempt=attempt.number,
                started=attempt.start.at,
                ended=end,
                ended_by=ending.cause if ending else None,
                node=attempt.end.rank if attempt.end else None,
                from_step=_step_of(history, attempt.start.checkpoint),
                to_step=reached,
                steps_lost=None if reached is None or resumed is None else max(0, reached - resumed),
                recovery_seconds=round(max(0, following.start.at - end), 1) if following and end else None,
                zone=placement.zone or None,
                machine=placement.machine,
                spot=placement.spot,
            )
        )
    if _repeats_the_saved_step(store, history, summaries):
        return [replace(one, steps_lost=one.steps_lost + 1) if one.steps_lost else one for one in summaries]
    return summaries


def _repeats_the_saved_step(store: RunStore, history: History, summaries: list[AttemptSummary]) -> bool:
    """A script that counts from 0 goes on from `step-50` with step 50. If it had logged step 81, it lost 32 steps.

    The library and the trainers report how many steps are done, which is then more than the last logged step.
    A script counts alike in every attempt, so only the first restart that lost steps is looked at.
    """
    for index, (one, following) in enumerate(itertools.pairwise(summaries)):
        if one.steps_lost and one.to_step is not None:
            logged = last_logged_step(store, history.attempts[index])
            if logged is None or logged < one.to_step:
                return False
            return first_logged_step(store, history.attempts[index + 1]) == following.from_step
    return False


def attempt_ends(store: RunStore, status: Status) -> list[float | None]:
    """Returns when each attempt ended. If all its nodes vanished, the log has that only from when others came."""
    ends: list[float | None] = []
    beats: dict[str, float] = {}
    silence = MISSED_HEARTBEATS * status.job.timings.heartbeat
    for attempt in status.history.attempts:
        recorded = attempt.end or status.outcome
        end = recorded.at if recorded else None
        if attempt.end:
            may_have_vanished = attempt.end.cause is Cause.LOST
        else:
            may_have_vanished = status.inferred or bool(status.move and status.state is not State.SUCCEEDED)
        if may_have_vanished:
            beats = beats or {item.name: item.modified for item in store.heartbeats()}
            noticed = end or status.now
            last_sign = max(attempt.start.at, *(beats.get(member.node, noticed) for member in attempt.start.members))
            if noticed - last_sign > silence:
                end = last_sign
        ends.append(end)
    return ends


def last_progress(store: RunStore, status: Status) -> float | None:
    """Asks the first node, which most jobs report from, and the last, on which a pipeline has its loss."""
    attempt = None if status.outcome else status.history.open_attempt
    if attempt is None or attempt.end:
        return None
    for member in dict.fromkeys((attempt.start.members[0], attempt.start.members[-1])):
        if (beat := store.heartbeat(member.node)) and beat.progress_at and beat.progress_at >= attempt.start.at:
            return beat.progress_at
    return None


def _step_of(history: History, manifest: str | None) -> int | None:
    return next((point.step for point in history.checkpoints if point.manifest == manifest), 0)


def _reached(store: RunStore, attempt: Attempt) -> int | None:
    if not attempt.close or attempt.close.step is not None or attempt.close.is_step_final:
        return attempt.close.step if attempt.close else None
    return store.last_reported_step(attempt) if attempt.close.cause is Cause.LOST else None
