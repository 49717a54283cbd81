"""A plan becomes a job when it gets an id, an owner, a clock and images."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from trainctl.plan.build import Alternative, Plan
from trainctl.plan.purchase import flex_start_of
from trainctl.records.data import Container, Input, Location
from trainctl.records.job import BootImage, Failover, Git, Job, VmKind, VmSettings
from trainctl.records.succession import After
from trainctl.records.timings import Timings
from trainctl.spec import locations

SILENT_VM_WAIT = 1800
"""A run may wait long for VMs. It waits only this many seconds for the agent of a VM that exists."""
SLUG_LENGTH = 24
SUFFIX_LENGTH = 8
SUFFIX_ALPHABET = "23456789abcdefghjkmnpqrstvwxyz"


@dataclass(frozen=True)
class LaunchDetails:
    id: str
    owner: str
    now: float
    self_delete: bool
    timings: Timings
    images: Mapping[str, BootImage] = field(default_factory=dict)
    """By the digests of their recipes."""
    resumed_from: str | None = None
    git: Git | None = None
    inputs: tuple[Input, ...] | None = None
    """The inputs as the launcher has resolved them."""
    queue: bool = False
    after: str | None = None
    latest_start: float = 0
    """The run that it waits for will have ended by this time."""


def slug(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name.casefold()).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", plain))[:SLUG_LENGTH].rstrip("-") or "run"


def run_id(name: str, suffix: str) -> str:
    """The id is legal in keys, in file names and, after a prefix, in any cloud's names. The suffix makes it unique."""
    return f"{slug(name)}-{suffix}"


def location(typed: locations.Location) -> Location:
    return Location(typed.url, typed.endpoint, typed.region, typed.secrets)


def as_given(inputs: dict[str, locations.Input]) -> tuple[Input, ...]:
    return tuple(
        Input(name, location(typed), typed.extract, typed.sha256, typed.mount, typed.path)
        for name, typed in inputs.items()
    )


def _kind(alternative: Alternative, launch: LaunchDetails) -> VmKind:
    machine, recipe = alternative.machine, alternative.recipe
    if not (recipe and machine.disk_type):
        return VmKind(None, None)
    gpu_type = machine.gpus.type if machine.gpus else None
    vm = VmSettings(
        gpu_type=gpu_type,
        disk_type=machine.disk_type,
        free_disk_gb=machine.free_boot_gb,
        compact=machine.compact,
        recipe=asdict(recipe),
        reservation=machine.reservation,
        fabric=machine.fabric,
        local_disks=machine.local_disks,
    )
    return VmKind(launch.images.get(recipe.digest), vm)


def _failover(plan: Plan, kinds: tuple[VmKind, ...], launch: LaunchDetails) -> Failover | None:
    spec = plan.spec
    if not plan.moves:
        return None
    return Failover(
        placements=plan.placements,
        kinds=kinds,
        max_usd=spec.limits.cost,
        capacity_wait=spec.limits.capacity_wait if "limits.capacity_wait" in spec.explicit_limits else None,
        finish_by=spec.failover.finish_by,
        training_time=spec.failover.training_time,
        queue=launch.queue,
    )


def _wait_for_agents(plan: Plan, timings: Timings) -> float:
    if plan.spec.resources.flex_start and plan.recipe:  # the VMs come together, and none is replaced
        return timings.startup
    return min(plan.spec.limits.capacity_wait, SILENT_VM_WAIT) if plan.moves else plan.spec.limits.capacity_wait


def bind(plan: Plan, launch: LaunchDetails) -> Job:
    spec, (seconds, reason) = plan.spec, plan.limit
    kinds = tuple(_kind(alternative, launch) for alternative in plan.alternatives)
    first = kinds[plan.placements[0].alternative]
    flex_start = flex_start_of(plan, launch.timings)
    return Job(
        id=launch.id,
        name=plan.name,
        owner=launch.owner,
        labels=spec.labels,
        created=launch.now,
        deadline=max(launch.now, launch.latest_start) + seconds + (flex_start.wait if flex_start else 0),
        deadline_reason=reason,
        cloud=spec.cloud,
        zones=tuple(dict.fromkeys(placement.zone for placement in plan.placements)),
        machine=plan.machine.type,
        nodes=spec.resources.nodes,
        gpus=plan.machine.gpu_count,
        processes=plan.processes,
        spot=spec.resources.spot,
        hourly_usd=plan.hourly_usd,
        self_delete=launch.self_delete,
        code=plan.code,
        agent=plan.agent,
        setup=spec.setup,
        run=spec.run,
        launcher=spec.launcher,
        env=spec.env,
        outputs=spec.outputs,
        retries=spec.limits.retries,
        capacity_wait=_wait_for_agents(plan, launch.timings),
        flex_start=flex_start,
        environment=plan.environment,
        timings=launch.timings,
        plan_hash=plan.hash,
        spec=plan.resolved_spec(),
        image=first.image,
        vm=first.vm,
        failover=_failover(plan, kinds, launch),
        explicit=spec.explicit_limits,
        keep=spec.checkpoints.keep,
        prunes=spec.checkpoints.prunes,
        checkpoint_paths=spec.checkpoints.paths,
        given=spec.model_dump(mode="json"),
        requirements=plan.requirements,
        resumed_from=launch.resumed_from,
        sweep=plan.sweep,
        secrets=spec.private_variables,
        withheld=tuple(name for name in spec.private_variables if name not in spec.secrets),
        notify=spec.notify,
        idle_gpu=spec.limits.idle_gpu,
        stall=spec.limits.stall,
        auto_checkpoints=spec.checkpoints.auto,
        metric_patterns=spec.metrics,
        gives_stacks=True,
        keep_nodes=spec.keep_nodes,
        after=After(launch.after, seconds) if launch.after else None,
        tells_followers=True,
        on_demand_usd=plan.machine.on_demand_usd if plan.machine.is_sold_on_demand else None,
        git=launch.git,
        container=Container(**spec.container.model_dump()) if spec.container else None,
        inputs=as_given(spec.inputs) if launch.inputs is None else launch.inputs,
        copy_to=location(spec.copy_outputs_to) if spec.copy_outputs_to else None,
    )
