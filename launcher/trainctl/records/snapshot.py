"""A snapshot: a run's history up to some entry, so that a reader replays only the entries after that.

It only saves requests. The log stays whole, and a reader that cannot use the snapshot replays all of it.
"""

from dataclasses import dataclass, replace

from trainctl.records.log import History

EDITION = 1
"""Raise this when replaying the same entries gives another `History`. A snapshot of another edition is not used."""
ENTRIES_PER_SNAPSHOT = 16
SPARE = 16
"""This many more points and manifests of logs are kept, so that a failed deletion of their files is tried again."""


@dataclass(frozen=True)
class HistorySnapshot:
    edition: int
    history: History


def snapshot_of(history: History, keep: int) -> HistorySnapshot:
    """Leaves out the old restore points that nothing can ask about, so its size does not grow with the saves."""
    points = history.checkpoints
    proven = [index for index, point in enumerate(points) if not history.is_provisional(point)]
    oldest_needed = proven[-keep - SPARE] if len(proven) > keep + SPARE else 0
    older, abandoned = points[:oldest_needed], set(history.abandoned)
    started_from = {attempt.start.checkpoint for attempt in history.attempts}
    # Warnings tell of the first save, of the first that was not given up, and of the first clash.
    firsts = {
        *older[:1],
        next((point for point in older if point not in abandoned), None),
        next((point for point in older if point.clash), None),
    }
    kept = (*(point for point in older if point.manifest in started_from or point in firsts), *points[oldest_needed:])
    manifests = {point.manifest for point in kept}
    short = replace(history, checkpoints=kept, proven=history.proven & manifests, logs=history.logs[-SPARE:])
    return HistorySnapshot(EDITION, short)
