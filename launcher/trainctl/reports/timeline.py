"""A run's time from its launch to its end, as consecutive spans."""

import itertools
from dataclasses import dataclass
from typing import Literal

from trainctl.records import moves
from trainctl.records.status import Status
from trainctl.reports.attempts import attempt_ends
from trainctl.reports.placement import kept_seconds
from trainctl.store.run import RunStore

Kind = Literal["waiting", "starting", "training", "repeated"]


@dataclass(frozen=True)
class Span:
    kind: Kind
    start: float
    """This and `end` are seconds since the launch."""
    end: float
    attempt: int | None
    """The span belongs to this attempt, or leads up to it. It is None after the last attempt."""


def timeline(store: RunStore, status: Status) -> list[Span]:
    """Between two attempts, all waiting for VMs is put before their starting, though the two may have alternated."""
    created, attempts = status.job.created, status.history.attempts
    starts = [attempt.start.at - created for attempt in attempts]
    ends = [status.seconds if end is None else end - created for end in attempt_ends(store, status)]
    kept = kept_seconds(status, [end - start for start, end in zip(starts, ends, strict=True)])
    *waits, last_wait = _waits(store, status)
    spans: list[Span] = []

    def extend(kind: Kind, until: float, attempt: int | None) -> None:
        start, end = spans[-1].end if spans else 0, round(min(until, status.seconds), 1)
        if end > start:
            spans.append(Span(kind, start, end, attempt))

    free_since = 0.0
    for attempt, start, end, wait in zip(attempts, starts, ends, waits, strict=True):
        extend("waiting", min(start, free_since + wait), attempt.number)
        extend("starting", start, attempt.number)
        extend("training", min(end, start + kept.get(attempt.number, 0)), attempt.number)
        extend("repeated", end, attempt.number)
        free_since = end
    extend("waiting", free_since + last_wait, None)
    extend("starting", status.seconds, None)
    return spans


def _waits(store: RunStore, status: Status) -> list[float]:
    """Returns for how long the run lacked VMs before each attempt, and after the last."""
    job, starts = status.job, [attempt.start.at for attempt in status.history.attempts]
    total = status.seconds if job.queued else status.usage.waited
    so_far = [total] * len(starts)
    if status.move:
        newest = zip(store.moves_at(starts), starts, strict=True)
        so_far = [min(total, moves.usage(job, move, start).waited) if move else 0 for move, start in newest]
    return [max(0.0, later - earlier) for earlier, later in itertools.pairwise([0.0, *so_far, total])]
