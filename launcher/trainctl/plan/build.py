"""The plan: all that a launch will do, but for its id, its clock and its account."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainctl.plan import sweep as sweeps
from trainctl.plan import variables
from trainctl.plan.catalog import LOCAL_SSD
from trainctl.plan.machine import Machine
from trainctl.plan.placements import affordable, candidates
from trainctl.records.environment import Environment
from trainctl.records.placements import MAX_GROUPS, MAX_PLACEMENTS, Placement
from trainctl.records.reasons import Reason
from trainctl.records.space import Sweep
from trainctl.spec.faults import Problem
from trainctl.spec.model import Spec
from trainctl.spec.units import format_duration
from trainctl.spec.workspace import Policy, Workspace
from trainctl_images import Recipe

PRICE_ADVICE = "Give it under 'prices' in the workspace file, unless 'trainctl gpus --refresh' finds it."
_STARTS_PROCESSES = re.compile(
    r"torchrun|torch\.distributed|mpirun|mpiexec|horovodrun|deepspeed|accelerate|fabric|ray\b|RANK|MASTER_ADDR|\.sh\b|\bmake\b"
)


@dataclass(frozen=True)
class Alternative:
    """The machine for one of the spec's GPUs, and the recipe of its image."""

    machine: Machine
    recipe: Recipe | None


@dataclass(frozen=True)
class Plan:
    spec: Spec
    workspace: Workspace
    policy: Policy
    """The rules that apply on the plan's cloud."""
    alternatives: tuple[Alternative, ...]
    moves: bool
    """Whether the run may wait and move. If not, its launcher keeps the first placement that has room."""
    placements: tuple[Placement, ...] = ()
    requirements: str = ""
    code: str = ""
    """The digest of the workdir's bundle. Like `agent`, it is empty until the files have been read."""
    agent: str = ""
    environment: Environment | None = None
    finished: int = 0
    """An earlier sweep has done this many of the trials."""

    @property
    def machine(self) -> Machine:
        """This and `recipe` are those of the first placement."""
        return self._first.machine

    @property
    def recipe(self) -> Recipe | None:
        return self._first.recipe

    @property
    def _first(self) -> Alternative:
        return self.alternatives[self.placements[0].alternative if self.placements else 0]

    @property
    def recipes(self) -> list[Recipe]:
        """Each distinct recipe that a placement needs."""
        needed = (self.alternatives[placement.alternative].recipe for placement in self.placements)
        return list({recipe.digest: recipe for recipe in needed if recipe}.values())

    def placements_in(self, zones: Sequence[Mapping[str, str]]) -> list[Placement]:
        """Lists the placements, before any limit. For each alternative, `zones` maps its zones to their regions."""
        failover, usual, fallbacks = self.spec.failover, [], []
        for number, (alternative, offered) in enumerate(zip(self.alternatives, zones, strict=True)):
            usual += candidates(alternative.machine, number, offered, self.spec.resources.spot)
            if failover.finish_by and alternative.machine.is_sold_on_demand:
                fallbacks += candidates(alternative.machine, number, offered, spot=False)
        usual = affordable(usual, failover.max_price)
        if self.spec.resources.flex_start and not self.moves:  # a request queues in one zone
            return usual[:1]
        if not self.moves:
            return [one for one in usual if (one.alternative, one.region) == (usual[0].alternative, usual[0].region)]
        return usual + affordable(fallbacks, None) if usual else []

    @property
    def max_placements(self) -> int:
        return min(MAX_PLACEMENTS, MAX_GROUPS // self.lanes or 1) if self.moves else MAX_PLACEMENTS

    @property
    def lanes(self) -> int:
        return self.sweep.lanes if self.sweep else 1

    @property
    def sweep(self) -> Sweep | None:
        return sweeps.design(self.spec, self.finished)

    @property
    def vms(self) -> int:
        """The number of VMs in all lanes together."""
        return self.spec.resources.nodes * self.lanes

    @property
    def name(self) -> str:
        assert self.spec.name
        return self.spec.name

    @property
    def processes(self) -> int:
        one_for_all_gpus = self.spec.launcher in ("tensorflow", "mxnet")
        return self.spec.resources.processes or (1 if one_for_all_gpus else self.machine.gpu_count or 1)

    @property
    def gpus(self) -> int:
        """The number of GPUs on all nodes together."""
        return self.machine.gpu_count * self.vms

    @property
    def hourly_usd(self) -> float | None:
        price = self.placements[0].hourly_usd if self.placements else self.machine.hourly_usd
        return None if price is None else round(price * self.vms, 4)

    @property
    def price_note(self) -> str:
        """Says where the placements' prices are from."""
        quotes = ((self.alternatives[one.alternative].machine.quotes.get(one.region), one) for one in self.placements)
        sources = dict.fromkeys(quote.source(placement.spot) for quote, placement in quotes if quote)
        return "; ".join(sources)

    @property
    def max_hourly_usd(self) -> float | None:
        """The price of all nodes in the dearest placement."""
        prices = [placement.hourly_usd for placement in self.placements] or [self.machine.hourly_usd]
        return None if None in prices else round(max(price or 0 for price in prices) * self.vms, 4)

    @property
    def limit(self) -> tuple[float, Reason]:
        """How many seconds the run may last, and which limit says so. A run that can wait spends nothing by waiting."""
        cost, seconds = self.spec.limits.cost, self.spec.time_limit
        if cost and self.hourly_usd and not self.moves and 3600 * cost / self.hourly_usd < seconds:
            return 3600 * cost / self.hourly_usd, Reason.COST_LIMIT
        return seconds, Reason.TIME_LIMIT

    def with_machines(self, change: Callable[[Machine], Machine]) -> "Plan":
        alternatives = tuple(replace(one, machine=change(one.machine)) for one in self.alternatives)
        return replace(self, alternatives=alternatives)

    @property
    def max_usd(self) -> float | None:
        if self.max_hourly_usd is None:
            return None
        return round(min(self.max_hourly_usd * self.spec.time_limit / 3600, self.spec.limits.cost or math.inf), 2)

    def resolved_spec(self) -> dict[str, Any]:
        """Returns the spec, shaped like the file, with the defaults that the cloud chose."""
        spec, machine = self.spec.model_dump(mode="json"), self.machine
        spec["resources"]["processes"] = self.processes
        spec["limits"]["time"] = format_duration(self.spec.time_limit)
        if self.recipe and len(self.alternatives) == 1:
            spec["boot_image"] |= {"base": self.recipe.base, "driver": self.recipe.driver}
            spec["resources"] |= {
                "machine": machine.type,
                "gpus": machine.gpus and str(machine.gpus),
                "disk_type": LOCAL_SSD if machine.local_disks else machine.disk_type,
            }
        return spec

    @property
    def hash(self) -> str:
        covered = {
            "spec": self.resolved_spec(),
            "workspace": self.workspace.model_dump(mode="json"),
            "machines": [one.machine.as_reviewed() for one in self.alternatives],
            "explicit": self.spec.explicit_limits,
            "prunes": self.spec.checkpoints.prunes,
            "recipes": [one.recipe and one.recipe.digest for one in self.alternatives],
            "on_node": self.environment and self.environment.dependencies.on_node,
            "code": self.code,
            "agent": self.agent,
        }
        return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()[:32]

    @property
    def unpriced_machine(self) -> str:
        """Returns its name as the workspace file's `prices` have it."""
        unpriced = (self.alternatives[one.alternative].machine for one in self.placements if one.hourly_usd is None)
        machine = next(unpriced, self.machine)
        return next((quote.key for quote in machine.quotes.values()), machine.type)

    def problems(self) -> list[Problem]:
        problems = sweeps.problems(self.sweep, self.spec.resources.nodes) if self.sweep else []
        if self.spec.limits.cost and self.max_hourly_usd is None:
            message = f"the price of {self.unpriced_machine} is unknown, so no cost limit can hold. {PRICE_ADVICE}"
            problems.append(Problem("limits.cost", message))
        return problems

    def warnings(self) -> list[str]:
        spec, warnings = self.spec, list(variables.warnings(self.spec))
        several = spec.resources.nodes > 1 or bool(spec.resources.gpu and spec.resources.gpu.number > 1)
        packages = f"{spec.boot_image.pip} {self.environment and self.environment.dependencies}"
        has_lightning = "lightning" in packages.lower()  # it starts its own
        if several and spec.launcher == "shell" and not (has_lightning or _STARTS_PROCESSES.search(spec.run)):
            warnings.append(
                "The spec asks for several GPUs or nodes, but nothing in 'run' seems to start several processes. "
                "Unless the script does that itself, as Lightning does, use 'torchrun train.py'."
            )
        return warnings
