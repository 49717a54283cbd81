"""Fits the machine that a file asks for to what trainctl's clouds have."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from trainctl.clouds import descriptor
from trainctl.convert.draft import Draft
from trainctl.convert.fields import Inexpressible
from trainctl.spec.faults import Problem, either
from trainctl.spec.model import Gpus, Resources
from trainctl.spec.workspace import REMOTE_CLOUDS

_SAME_GPU = {
    "a100-40gb": "a100",
    "a100-80g": "a100-80gb",
    "h100-80gb": "h100",
    "h100-mega-80gb": "h100-mega",
    "h200-141gb": "h200",
    "rtxpro6000": "rtx-pro-6000",
}
_STAND_INS = {
    **dict.fromkeys(["k80", "m60", "p100", "t4g", "rtx3080", "a4000", "rtxa4000"], "t4"),
    **dict.fromkeys(["a10", "a10g", "a30", "a5000", "rtxa5000", "rtx3090", "rtx4090"], "l4"),
    **dict.fromkeys(["v100-32gb", "rtx5090"], "a100"),
    **dict.fromkeys(["l40", "l40s", "a40", "a6000", "rtxa6000", "rtx6000-ada", "a100-80gb-sxm"], "a100-80gb"),
    **dict.fromkeys(["h100-sxm", "h100-pcie", "h100-nvl", "h800"], "h100"),
    **dict.fromkeys(["gh200", "h200-sxm"], "h200"),
    "gb200": "b200",
}
"""For a GPU that no cloud of trainctl's has, this gives the nearest one with as much memory."""
_COUNTS = (1, 2, 4, 8, 16)


@dataclass(frozen=True)
class MachineRequest:
    """What one node should have."""

    gpus: Sequence[Gpus] = ()
    """These are alternatives, in order of preference."""
    machine: str | None = None
    cpus: int | None = None
    memory: str | None = None
    spot: bool = False
    flex_start: bool = False
    reservation: str | None = None

    def fields(self) -> dict[str, Any]:
        gpus = list(map(str, self.gpus))
        return {name: value for name, value in vars(self).items() if value} | {
            "gpus": gpus[0] if len(gpus) == 1 else gpus
        }


def gpus_of(kind: str, count: int) -> Gpus:
    name = re.sub("^(nvidia-)?(tesla-)?", "", kind.strip().lower().replace("_", "-"))
    return Gpus(_SAME_GPU.get(name, name), count)


def fit(wanted: MachineRequest, cloud: str | None, draft: Draft, field: str) -> None:
    """Puts the nearest machine that exists into the spec. With no `cloud`, any cloud that has one will do."""
    clouds = [cloud] if cloud else REMOTE_CLOUDS
    for request in _loosened(wanted):
        on_cloud = {name: fitting for name in clouds if (fitting := _fitting(request, name))}
        if on_cloud:
            break
    else:
        asked = either(wanted.gpus) if wanted.gpus else "such a machine"
        raise Inexpressible(f"{field}: trainctl cannot get {asked}. Choose a GPU that 'trainctl gpus' lists.")
    chosen = next(iter(on_cloud.values()))
    for name, value in chosen.fields().items():
        draft.put(f"resources.{name}", value)
    draft.put("cloud", cloud)
    if not cloud:
        options = either(f"'--cloud {name}'" for name in clouds if _fitting(chosen, name) == chosen)
        draft.note("cloud", f"the spec names none, so it runs on this machine. For a cloud, add {options}.")
    _note_changes(wanted, chosen, draft, field)


def _loosened(wanted: MachineRequest) -> Iterator[MachineRequest]:
    """Yields the request, and then others that differ from it more and more."""
    similar = [Gpus(_STAND_INS.get(each.type, each.type), each.number) for each in wanted.gpus]
    more = [Gpus(each.type, count) for count in _COUNTS for each in similar if count > each.number]
    for gpus in (wanted.gpus, similar, more or similar):
        any_machine = replace(wanted, gpus=gpus, machine=None)
        requests = [replace(wanted, gpus=gpus), any_machine]
        if gpus:
            requests += [replace(any_machine, cpus=None), replace(any_machine, memory=None)]
            requests.append(replace(any_machine, cpus=None, memory=None))
        for request in requests:
            yield request
            if gpus and not (request.spot or request.reservation):
                yield replace(request, flex_start=True)


def _fitting(request: MachineRequest, cloud: str) -> MachineRequest | None:
    """Returns the request with those of its GPUs that the cloud has, and that can be alternatives in one spec."""
    if not request.gpus:
        return request if _exists(request, cloud) else None
    gpus = [each for each in dict.fromkeys(request.gpus) if _exists(replace(request, gpus=[each]), cloud)]
    gpus = [each for each in gpus if each.number == gpus[0].number]
    return replace(request, gpus=gpus[:1] if request.flex_start or request.reservation else gpus) if gpus else None


def _exists(request: MachineRequest, cloud: str) -> bool:
    catalog = descriptor(cloud).catalog
    assert catalog
    if request.flex_start and cloud != "gcp":
        return False
    try:
        catalog.choose(Resources.model_validate(request.fields()))
    except (Problem, ValidationError):
        return False
    return True


def _note_changes(wanted: MachineRequest, chosen: MachineRequest, draft: Draft, field: str) -> None:
    if lost := [each for each in dict.fromkeys(wanted.gpus) if each not in chosen.gpus]:
        why = "That is the nearest that trainctl can get."
        if chosen.gpus[0] in wanted.gpus:
            why = "Alternatives must have the same count, and be sold by one cloud."
        draft.note(field, f"the spec asks for {either(chosen.gpus)}, and not for {either(lost)}. {why}")
    for name in ("machine", "cpus", "memory"):
        if getattr(wanted, name) != getattr(chosen, name):
            draft.note(field, f"no machine fits '{name}: {getattr(wanted, name)}', so that is left out.")
    if chosen.flex_start and not wanted.flex_start:
        draft.note(field, "GCP does not sell this machine on demand, so the spec queues for it with 'flex_start'.")
