"""How much of a run's training has been kept."""

from trainctl.records.log import History

ESTIMATE_MARGIN = 1.02
"""`training_time` is the user's estimate, so what is left of it is taken to be this much longer."""


def saved_seconds(history: History, manifest: str | None, unsure: float = 0) -> float:
    """Returns the training time that went into a restore point, over all the attempts that led to it.

    Each of those is counted `unsure` seconds short, since a point is published after its files were written.
    """
    return sum(max(0.0, seconds - unsure) for seconds in saved_by_attempt(history, manifest).values())


def saved_by_attempt(history: History, manifest: str | None) -> dict[int, float]:
    """Returns how many of each attempt's first seconds went into a restore point, by the attempt's number."""
    seconds, before = {}, len(history.attempts) + 1
    for point in reversed(history.checkpoints):
        if point.manifest == manifest and 0 < point.attempt < before:
            attempt = history.attempts[point.attempt - 1]
            saved_at = min(point.at, attempt.end.at) if attempt.end else point.at
            seconds[point.attempt] = max(0.0, saved_at - attempt.start.at)
            manifest, before = attempt.start.checkpoint, point.attempt
    return seconds


def seconds_on_demand(training: float, start: float, tick: float) -> float:
    """Leaves room for two starts, since spot VMs that come just before the switch may be lost again."""
    return training * ESTIMATE_MARGIN + 2 * (start + 3 * tick)
