"""Reduces a curve of any length to what a chart needs."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainctl.records.metrics import as_number
from trainctl.reports.metrics import Curve

STRETCHES = 600


@dataclass(frozen=True)
class Window:
    """The part of a curve that is to be drawn, and how."""

    low: float = -math.inf
    high: float = math.inf
    by_time: bool = False
    """`low` and `high` are then seconds since the launch, if the curve has times."""
    smoothing: float = 0


def overview(curve: Curve) -> dict[str, Any]:
    """`lowest` and `highest` are each a step and its value, or None if no value is finite."""
    finite = np.flatnonzero(np.isfinite(curve.values))

    def point(index: np.intp) -> tuple[int, float]:
        return int(curve.steps[finite[index]]), float(curve.values[finite[index]])

    return {
        "name": curve.name,
        "count": len(curve.steps),
        "last": as_number(float(curve.values[-1])),
        "lowest": point(curve.values[finite].argmin()) if len(finite) else None,
        "highest": point(curve.values[finite].argmax()) if len(finite) else None,
    }


def drawn(curve: Curve, window: Window) -> dict[str, Any]:
    """`times` and `smoothed` have one entry for each of `points`. `not_finite` has ranges on the x axis."""
    times = curve.times if window.by_time else None
    xs: NDArray[Any] = curve.steps if times is None else times
    # One point beyond each end is kept, so that the line reaches the edge.
    part = slice(max(0, int(xs.searchsorted(window.low)) - 1), int(xs.searchsorted(window.high, "right")) + 1)
    thin = curve.part(part).thinned(STRETCHES)
    smooth = None
    if window.smoothing:
        averages = smoothed(curve, window.smoothing).values[curve.steps.searchsorted(thin.steps)]
        smooth = list(map(as_number, averages.tolist()))
    return overview(curve) | {
        "points": [(step, as_number(value)) for step, value in thin.points()],
        "times": None if times is None or thin.times is None else thin.times.round(3).tolist(),
        "smoothed": smooth,
        "not_finite": _not_finite(xs[part], curve.values[part]),
    }


def smoothed(curve: Curve, weight: float) -> Curve:
    """Returns TensorBoard's moving average: exponential, and corrected for its start. What is not finite stays."""
    values, finite = curve.values.copy(), np.isfinite(curve.values)
    sums = itertools.accumulate(((1 - weight) * values[finite]).tolist(), lambda total, new: weight * total + new)
    values[finite] = np.fromiter(sums, float) / (1 - weight ** np.arange(1, finite.sum() + 1))
    return dataclasses.replace(curve, values=values)


def _not_finite(xs: NDArray[Any], values: NDArray[np.float64]) -> list[tuple[float, float]]:
    """Ranges that are too close to be told apart in a chart are joined."""
    if not len(indices := np.flatnonzero(~np.isfinite(values))):
        return []
    is_apart = np.diff(indices) > max(1, len(values) // STRETCHES)
    firsts, lasts = indices[np.append(True, is_apart)], indices[np.append(is_apart, True)]
    return list(zip(xs[firsts].tolist(), xs[lasts].tolist(), strict=True))
