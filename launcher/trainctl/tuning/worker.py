"""The sampler's process. It answers one line of JSON with another, until its agent has gone."""

import contextlib
import importlib
import json
import os
import sys
import threading
import warnings
from typing import Any

import optuna

from trainctl.records import codec, journal
from trainctl.records.space import Sweep
from trainctl.tuning.pruner import Pruner
from trainctl.tuning.read_only_study import ReadOnlyStudy
from trainctl.tuning.sampler import Sampler


class Worker:
    def __init__(self, name: str, sweep: Sweep, seed: str) -> None:
        self._pruner = Pruner(sweep)
        self._sampler = Sampler(sweep, seed)
        self._method = sweep.sampler
        self.mirror = ReadOnlyStudy()
        self.mirror.extend([journal.create_study(name, sweep)])  # ahead of the first claim, whose own is then ignored

    def choose(self) -> dict[str, Any]:
        try:
            point, method = self._sampler.choose(self.mirror.study(), self._method)
        except Exception as error:  # a missing or mismatched torch raises all kinds
            if self._method != "gp":
                raise
            self._method = "tpe"
            return self.choose() | {"no_gp": f"{type(error).__name__}: {error}"}
        return {"point": point, "method": method}

    def prune(self, number: int, steps: list[tuple[int, float]]) -> dict[str, Any]:
        return {"pruned_at": self._pruner.pruned_at(self.mirror.study(), number, dict(steps))}


def _warm_up() -> None:
    with contextlib.suppress(Exception):
        for module in ("torch", "scipy.optimize", "scipy.stats"):
            importlib.import_module(module)


def main(journal_file: str) -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must stay out of the answers
    warnings.simplefilter("ignore")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    settings = json.loads(sys.stdin.readline())
    sweep = codec.build(Sweep, settings["sweep"], "the sweep")
    worker = Worker(settings["name"], sweep, settings["seed"])
    warming = threading.Thread(target=_warm_up, daemon=True)
    with open(journal_file, "rb") as file:
        for request in map(json.loads, sys.stdin):
            worker.mirror.extend(map(json.loads, file.read(request["bytes"] - file.tell()).splitlines()))
            if warming.ident and not request["steps"]:
                warming.join()
            answer = worker.prune(request["number"], request["steps"]) if request["steps"] else worker.choose()
            print(json.dumps(answer), file=answers, flush=True)
            if sweep.sampler == "gp" and not warming.ident:  # while the first trial runs
                warming.start()
