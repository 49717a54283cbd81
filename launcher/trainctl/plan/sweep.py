"""From the spec's `sweep` block to what the lanes will do."""

import math

from trainctl.records.space import Dimension, Sweep, size_of
from trainctl.spec.faults import Problem
from trainctl.spec.model import MAX_NODES, Spec
from trainctl.spec.sweep import Range

GP_MAX_TRIALS = 250
GP_MAX_DIMENSIONS = 20


def _dimension(name: str, given: Range) -> Dimension:
    if given.min is None or given.max is None:
        return Dimension(name, texts=given.values)
    step = given.step or (1 if given.is_whole else None)
    return Dimension(name, given.min, given.max, step, given.is_log, given.is_whole)


def auto(space: tuple[Dimension, ...], trials: int) -> str:
    """docs/sweeps.md gives the reasons."""
    if size_of(space) <= trials:
        return "grid"
    return "gp" if trials <= GP_MAX_TRIALS and len(space) <= GP_MAX_DIMENSIONS else "tpe"


def design(spec: Spec, finished: int = 0) -> Sweep | None:
    """`finished` trials come from an earlier sweep."""
    if not (given := spec.sweep):
        return None
    space = tuple(_dimension(name, each) for name, each in given.space.items())
    sampler = auto(space, given.trials) if given.sampler == "auto" else given.sampler
    trials = int(min(given.trials, size_of(space))) if sampler == "grid" else given.trials
    return Sweep(
        trials=trials,
        lanes=max(1, min(given.parallel, trials - finished)),
        metric=given.metric,
        maximize=given.goal == "maximize",
        sampler=sampler,
        space=space,
        pruner=None if given.pruner == "none" else given.pruner,
        seed=given.seed,
        trial_time=given.trial_time,
    )


def problems(sweep: Sweep, nodes: int) -> list[Problem]:
    found = [
        Problem(f"sweep.space.{each.name}", f"sweep.space.{each.name}: a grid needs single values. Add a 'step'.")
        for each in sweep.space
        if sweep.sampler == "grid" and each.size == math.inf
    ]
    if sweep.lanes * nodes > MAX_NODES:
        message = f"a sweep has at most {MAX_NODES} nodes at once. Set it to {MAX_NODES // nodes} or less."
        found.append(Problem("sweep.parallel", f"sweep.parallel: {message}"))
    return found
