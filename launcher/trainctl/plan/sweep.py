"""From the spec's `sweep` block to what the lanes will do."""

import math
from dataclasses import replace

from trainctl.records.placeholders import PREFIXES, assigns
from trainctl.records.space import Dimension, Sweep, size_of
from trainctl.spec.faults import Problem
from trainctl.spec.model import MAX_NODES, Spec
from trainctl.spec.sweep import MAX_TRIALS, Range, variable_for

GP_MAX_TRIALS = 250
GP_MAX_DIMENSIONS = 20


def _space(settings: dict[str, Range], names_in_use: set[str]) -> tuple[Dimension, ...]:
    """`model.lr` arrives in `model_lr`, with more underscores at the end if the spec already has that variable."""
    space, taken = [], set(names_in_use)
    for name, setting in settings.items():
        dimension = setting.dimension(name)
        if (variable := variable_for(name)) != name:
            while variable in taken:
                variable += "_"
            taken.add(variable)
            dimension = replace(dimension, variable=variable)
        space.append(dimension)
    return tuple(space)


def auto(space: tuple[Dimension, ...], trials: int) -> str:
    """docs/sweeps.md gives the reasons."""
    if size_of(space) <= trials:
        return "grid"
    return "gp" if trials <= GP_MAX_TRIALS and len(space) <= GP_MAX_DIMENSIONS else "tpe"


def design(spec: Spec, finished: int = 0) -> Sweep | None:
    """`finished` trials come from an earlier sweep."""
    if not (block := spec.sweep):
        return None
    names_in_use = {*block.space, *spec.env, *spec.secrets}
    space, most = _space(block.space, names_in_use), block.trials or MAX_TRIALS
    sampler = auto(space, most) if block.sampler == "auto" else block.sampler
    trials = int(min(most, size_of(space))) if sampler == "grid" else most
    return Sweep(
        trials=trials,
        lanes=max(1, min(block.parallel, trials - finished)),
        metric=block.metric,
        maximize=block.goal == "maximize",
        sampler=sampler,
        space=space,
        pruner=None if block.pruner == "none" else block.pruner,
        seed=block.seed,
        trial_time=block.trial_time,
        rank_by=block.rank_by,
        placeholders=tuple(name for name in PREFIXES if name not in names_in_use and not assigns(spec.run, name)),
    )


def problems(sweep: Sweep, nodes: int) -> list[Problem]:
    problems = []
    for each in sweep.space:
        if sweep.sampler == "grid" and each.size == math.inf:
            problem = Problem("sweep.space", f"sweep.space.{each.name}: a grid needs single values. Add a 'step'.")
            problem.path += (each.name,)  # it may have dots of its own
            problems.append(problem)
    if sweep.lanes * nodes > MAX_NODES:
        message = f"a sweep has at most {MAX_NODES} nodes at once. Set it to {MAX_NODES // nodes} or less."
        problems.append(Problem("sweep.parallel", f"sweep.parallel: {message}"))
    return problems
