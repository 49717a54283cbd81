"""Which of a sweep's settings matter.

The trials are ranked from best to worst. The setting that explains the most of that order is taken first, then the one
that explains the most of the rest, and so on. A setting counts only if chance is unlikely to explain as much.
"""

import math

import numpy as np
from numpy.typing import NDArray

from trainctl.records.journal import TrialState
from trainctl.records.space import Dimension
from trainctl.records.study import Study, Trial

MIN_TRIALS = 6
SHUFFLES = 2000
CHANCE = 0.005
"""A setting counts if at most this share of shuffled orders is explained as well by any setting."""

Array = NDArray[np.float64]


def importance(study: Study) -> dict[str, float]:
    """Returns shares that add up to 1, the largest first, or none if no setting's effect can be told from chance."""
    sweep, trials = study.job.sweep, [*study.in_state(TrialState.COMPLETE), *study.in_state(TrialState.PRUNED)]
    if not sweep or len(trials) < MIN_TRIALS:
        return {}
    ranks = _ranks([_standing(trial, sweep.maximize) for trial in trials])
    features = {one.name: _features(one, [trial.point[one.name] for trial in trials]) for one in sweep.space}
    explained = _explained(ranks, features)
    if not explained:
        return {}
    shares = {name: explained.get(name, 0) / sum(explained.values()) for name in features}
    return dict(sorted(shares.items(), key=lambda share: -share[1]))


def _standing(trial: Trial, maximize: bool) -> tuple[float, ...]:
    """A lower standing is better. A pruned trial is worse than any that finished, and worse the earlier it stopped."""
    loss = math.inf
    if trial.value is not None and math.isfinite(trial.value):
        loss = -trial.value if maximize else trial.value
    return (0, 0, loss) if trial.state is TrialState.COMPLETE else (1, -trial.last_step, loss)


def _ranks(keys: list[tuple[float, ...]]) -> Array:
    """Returns ranks between -1 and 1. Equal keys share their mean rank."""
    _, group, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    middles: Array = counts.cumsum() - counts / 2
    return 2 * middles[group.ravel()] / len(keys) - 1


def _features(dimension: Dimension, values: list[float]) -> Array:
    """Returns a column for each category, or the powers of a number's rank, which can fit an optimum in the middle."""
    if dimension.texts and not dimension.ordered_choices:
        return np.equal.outer(values, np.unique(values)).astype(float)
    ranks = _ranks([(float(dimension.value(value)),) for value in values])
    return np.power.outer(ranks, np.arange(1, 3 if len(values) < 20 else 5))


def _basis(columns: Array) -> Array:
    vectors, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return np.asarray(vectors[:, sizes > 1e-8])


def _explained(ranks: Array, features: dict[str, Array]) -> dict[str, float]:
    """Returns how much of the ranks' sum of squares each setting that counts explains, beyond those before it."""
    random = np.random.default_rng(0)
    fitted = _basis(np.ones((len(ranks), 1)))
    explained: dict[str, float] = {}

    def unfitted(columns: Array) -> Array:
        return columns - fitted @ (fitted.T @ columns)

    while np.sum((rest := unfitted(ranks)) ** 2) > 1e-9:
        free = len(ranks) - fitted.shape[1]
        bases = {name: _basis(unfitted(columns)) for name, columns in features.items() if name not in explained}
        bases = {name: basis for name, basis in bases.items() if 0 < basis.shape[1] < free}
        if not bases:
            break
        # The first column is the real order, and the others are shuffled.
        orders = unfitted(np.column_stack([rest, random.permuted(np.tile(rest, (SHUFFLES, 1)), axis=1).T]))
        scores = np.array([_fit(basis, orders, free) for basis in bases.values()])
        if np.mean(scores.max(axis=0) >= scores[:, 0].max() - 1e-9) > CHANCE:
            break
        name = list(bases)[scores[:, 0].argmax()]
        explained[name] = float(np.sum((bases[name].T @ rest) ** 2))
        fitted = np.hstack([fitted, bases[name]])
    return explained


def _fit(basis: Array, orders: Array, free: int) -> Array:
    """Returns the adjusted R² for each order, so that a setting gains nothing from having many categories."""
    share: Array = np.sum((basis.T @ orders) ** 2, axis=0) / np.maximum(np.sum(orders**2, axis=0), 1e-12)
    return 1 - (1 - share) * (free / (free - int(basis.shape[1])))
