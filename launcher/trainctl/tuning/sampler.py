"""Chooses the next trial's values. A choice depends on the study and the seed alone, so any node may make it."""

import copy
import math
import random
import statistics
from collections.abc import Iterator
from typing import Any

import optuna
from optuna.distributions import IntDistribution, json_to_distribution
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState, create_trial

from trainctl.records.space import Point, Sweep, size_of

MIN_RESULTS = 3
GP_MAX_POINTS = 128
"""The GP sampler's time grows with the cube of the number of points."""
GP_CEILING = 2
"""No loss counts as more than this many times as far from the best as the median is."""
MAX_NUDGES = 200


def random_trials(sweep: Sweep) -> int:
    """Returns how many trials are sampled at random before a model is used."""
    return max(MIN_RESULTS, min(10, sweep.trials // 4))


class Sampler:
    def __init__(self, sweep: Sweep, seed: str) -> None:
        self._sweep = sweep
        self._seed = seed
        self._ordered = {setting.name: setting.ordered_choices for setting in sweep.space if setting.ordered_choices}
        """The journal stores these as categorical. A sampler sees each value's rank, so it knows which are close."""
        self._distributions = {setting.name: json_to_distribution(setting.distribution) for setting in sweep.space}
        self._distributions |= {name: IntDistribution(0, len(values) - 1) for name, values in self._ordered.items()}

    def choose(self, study: optuna.Study, method: str) -> tuple[Point, str]:
        """Returns a point and the method really used. A point is repeated only when hardly any other is left."""
        trials = study.get_trials(deepcopy=False)
        taken = {tuple(trial.params[setting.name] for setting in self._sweep.space) for trial in trials}

        def is_new(point: Point) -> bool:
            return tuple(self._sweep.values(point).values()) not in taken

        if method == "grid":
            return next(filter(is_new, self._grid())), method
        results = sum(trial.state is TrialState.COMPLETE for trial in trials)
        if len(trials) < random_trials(self._sweep) or results < MIN_RESULTS:
            method = "random"
        chance = random.Random(f"{self._seed}/{len(trials)}")
        seed = chance.getrandbits(32)
        if method == "gp":
            point = self._point(self._for_gp(trials, seed).ask(self._distributions).params)
        elif method == "tpe":
            point = self._sample(TPESampler(seed=seed, n_startup_trials=0), *self._for_tpe(study))
        else:
            point = self._sample(RandomSampler(seed), study)
        return next(filter(is_new, self._near(point, study, chance)), point), method

    def _sample(self, sampler: BaseSampler, study: optuna.Study, trial: FrozenTrial | None = None) -> Point:
        trial = trial or create_trial(state=TrialState.RUNNING)
        varying = {name: domain for name, domain in self._distributions.items() if not domain.single()}
        values = sampler.sample_relative(study, trial, varying)
        for name in (name for name in varying if name not in values):
            values[name] = sampler.sample_independent(study, trial, name, varying[name])
        return self._point(values)

    def _point(self, values: dict[str, Any]) -> Point:
        values = values | {name: choices[values[name]] for name, choices in self._ordered.items()}
        return {
            setting.name: setting.nearest(values[setting.name]) if setting.size > 1 else setting.at(0)
            for setting in self._sweep.space
        }

    def _near(self, point: Point, study: optuna.Study, chance: random.Random) -> Iterator[Point]:
        """Yields the point, and then others that differ from it in more and more settings."""
        yield point
        names = list(point)
        for nudge in range(MAX_NUDGES):
            other = self._sample(RandomSampler(chance.getrandbits(32)), study)
            yield {**point, **{name: other[name] for name in chance.sample(names, min(len(names), 1 + nudge // 20))}}

    def _grid(self) -> Iterator[Point]:
        """Yields the grid shuffled, so that a sweep with fewer trials than points still varies every setting."""
        size, chance = int(size_of(self._sweep.space)), random.Random(self._seed)
        moved: dict[int, int] = {}
        for position in range(size):  # Fisher and Yates, without the list
            other = chance.randrange(position, size)
            index, moved[other] = moved.get(other, other), moved.get(position, position)
            point = {}
            for setting in self._sweep.space:
                index, digit = divmod(index, int(setting.size))
                point[setting.name] = setting.at(digit)
            yield point

    def _with_ranks(self, trial: FrozenTrial) -> FrozenTrial:
        ranked = copy.copy(trial)
        ranked.params = trial.params | {name: each.index(trial.params[name]) for name, each in self._ordered.items()}
        ranked.distributions = self._distributions
        return ranked

    def _for_tpe(self, study: optuna.Study) -> tuple[optuna.Study, FrozenTrial | None]:
        """TPE writes notes on the trial that it samples for, so a study that can be written must have that trial."""
        if not self._ordered:
            return study, None
        ranked = optuna.create_study(direction=study.direction, sampler=RandomSampler())
        ranked.add_trials(map(self._with_ranks, study.get_trials(deepcopy=False)))
        ranked.ask()
        return ranked, ranked.get_trials(deepcopy=False)[-1]

    def _for_gp(self, trials: list[FrozenTrial], seed: int) -> optuna.Study:
        """Poor values are capped, as one diverged loss would flatten all the others. What failed is the worst."""
        trials, sign = list(map(self._with_ranks, trials)), -1 if self._sweep.maximize else 1
        losses = {t.number: sign * (t.value or 0) for t in trials if t.state is TrialState.COMPLETE}
        best, worst = min(losses.values()), max(losses.values())
        scale = statistics.median(losses.values()) - best or worst - best or 1
        ended = sorted((t for t in trials if t.state.is_finished()), key=lambda t: losses.get(t.number, math.inf))
        if len(ended) > GP_MAX_POINTS:
            half = GP_MAX_POINTS // 2
            ended = ended[:half] + ended[half :: math.ceil((len(ended) - half) / half)]
        study = optuna.create_study(sampler=GPSampler(seed=seed, n_startup_trials=0))
        for trial in ended:
            value = math.log1p(min(GP_CEILING, (losses.get(trial.number, worst) - best) / scale))
            study.add_trial(create_trial(params=trial.params, distributions=trial.distributions, value=value))
        for trial in (trial for trial in trials if not trial.state.is_finished()):
            study.add_trial(
                create_trial(params=trial.params, distributions=trial.distributions, state=TrialState.RUNNING)
            )
        return study
