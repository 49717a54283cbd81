"""Compares `sampler: auto` with Optuna's default TPE and with random search. docs/performance.md has the method."""

import argparse
import heapq
import itertools
import os
import random
import statistics
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

os.environ["OMP_NUM_THREADS"] = "1"

import optuna
from problems import FOR_THE_RULE, REPORTED, Values

from trainctl.plan.sweep import design
from trainctl.records import journal
from trainctl.records.journal import TrialState
from trainctl.records.space import Sweep
from trainctl.spec.model import Spec
from trainctl.tuning.worker import Worker

TRIALS, IN_FLIGHT = 64, 8
PROBLEMS = REPORTED | FOR_THE_RULE
Search = tuple[Callable[[], Values], Callable[[int, float], object]]


def ours(sweep: Sweep, seed: int) -> Search:
    worker = Worker("benchmark", sweep, str(seed))

    def ask() -> Values:
        answer = worker.choose()
        if "no_gp" in answer:
            raise RuntimeError(answer["no_gp"])
        worker.mirror.extend([journal.create_trial(sweep, answer["point"], 0)])
        return sweep.values(answer["point"])

    return ask, lambda number, value: worker.mirror.extend([journal.set_state(number, TrialState.COMPLETE, 0, value)])


def optunas(sweep: Sweep, sampler: optuna.samplers.BaseSampler) -> Search:
    study = optuna.create_study(sampler=sampler)
    space = {each.name: optuna.distributions.json_to_distribution(each.distribution) for each in sweep.space}
    return lambda: study.ask(space).params, study.tell


def regret(name: str, method: str, seed: int) -> float:
    """Trials last unequal times, and each that ends is replaced at once."""
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    problem, chance = PROBLEMS[name], random.Random(seed)
    block = {"trials": TRIALS, "parallel": IN_FLIGHT, "metric": "loss", "space": problem.space}
    sweep = design(Spec.model_validate({"run": "true", "sweep": block}))
    assert sweep
    peers = {"tpe": optuna.samplers.TPESampler(seed=seed), "random": optuna.samplers.RandomSampler(seed)}
    ask, tell = optunas(sweep, peers[method]) if method in peers else ours(sweep, seed)
    running: list[tuple[float, int]] = []
    results: list[tuple[float, float]] = []
    now = 0.0
    for number in range(TRIALS):
        if len(running) == IN_FLIGHT:
            now, ended = heapq.heappop(running)
            tell(ended, results[ended][0])
        loss = problem.loss(ask())
        results.append((loss + chance.gauss(0, problem.noise), loss))
        heapq.heappush(running, (now + chance.uniform(0.5, 1.5), number))
    return min(results)[1] - problem.least


def ratio_interval(mine: list[float], theirs: list[float]) -> tuple[float, float]:
    """The middle 90% of the ratio of the medians, when the seeds are drawn anew."""
    chance = random.Random(0)

    def median(values: list[float]) -> float:
        return statistics.median(chance.choices(values, k=len(values))) + 1e-9

    cuts = statistics.quantiles((median(mine) / median(theirs) for _ in range(2000)), n=20)
    return cuts[0], cuts[-1]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(REPORTED), help=", ".join(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args(arguments)
    print(f"{'problem':18}{'kind':13}{'auto':>10}{'TPE':>10}{'random':>10}  auto / TPE (90% interval)", flush=True)
    with ProcessPoolExecutor(args.jobs) as pool:
        for name in args.names:
            auto, tpe, plain = (
                list(pool.map(regret, itertools.repeat(name), itertools.repeat(method), range(args.seeds)))
                for method in ("auto", "tpe", "random")
            )
            medians, (low, high) = list(map(statistics.median, (auto, tpe, plain))), ratio_interval(auto, tpe)
            ratio, kind = (medians[0] + 1e-9) / (medians[1] + 1e-9), PROBLEMS[name].kind
            verdict = "met" if (ratio <= 0.5 if kind == "smooth" else low <= 1) else "MISSED"
            figures = "".join(f"{median:10.3g}" for median in medians)
            print(f"{name:18}{kind:13}{figures}  {ratio:.2g} ({low:.2g} to {high:.2g})  {verdict}", flush=True)


if __name__ == "__main__":
    main()
