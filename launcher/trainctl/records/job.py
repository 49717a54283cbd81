"""The job: everything about a run that is fixed at launch. It is all that an agent knows of the spec."""

import math
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import Any

from trainctl.records import keys
from trainctl.records.data import OWN, Container, Input, Location
from trainctl.records.environment import Environment
from trainctl.records.hardware import Fabric, FlexStart, LocalDisks, Purchase, Reservation
from trainctl.records.placements import Placement
from trainctl.records.reasons import Reason
from trainctl.records.space import Point, Sweep
from trainctl.records.succession import After, Takeover
from trainctl.records.timings import Timings


@dataclass(frozen=True)
class BootImage:
    id: str
    """It names an exact image, so that a replaced node is like its peers."""
    size_gb: int
    """This includes the room that the recipe may fill."""
    baked: bool
    """If it is not baked, each node runs the recipe at its first boot."""

    def disk_gb(self, free_gb: float) -> int:
        return self.size_gb + math.ceil(free_gb)


@dataclass(frozen=True)
class VmSettings:
    """What a cloud needs for each VM, beside the job's machine type and image."""

    gpu_type: str | None
    disk_type: str
    free_disk_gb: float
    compact: bool
    """Whether the VMs are placed close together."""
    recipe: dict[str, Any]
    """The fields of the image's recipe. Each VM runs it at its first boot, unless the image is baked."""
    reservation: Reservation | None = None
    fabric: Fabric | None = None
    local_disks: LocalDisks | None = None


@dataclass(frozen=True)
class VmKind:
    """The image and the settings for one of the spec's alternative GPUs."""

    image: BootImage | None
    vm: VmSettings | None


@dataclass(frozen=True)
class Failover:
    """A run with this has a group in each placement, and its watchdog keeps one of them filled."""

    placements: tuple[Placement, ...]
    kinds: tuple[VmKind, ...] = ()
    """There is one for each alternative."""
    max_usd: float | None = None
    capacity_wait: float | None = None
    """With None, the run waits for VMs until its deadline."""
    finish_by: float | None = None
    """Seconds from the launch."""
    training_time: float | None = None
    queue: bool = False
    """Whether it also waits for its first VMs."""
    launched: float | None = None
    """This is set for a trial and for a run on kept nodes, whose `created` is not that of the groups."""


@dataclass(frozen=True)
class Git:
    commit: str
    dirty: bool
    """Whether the workdir differed from the commit."""


@dataclass(frozen=True)
class Job:
    id: str
    name: str
    owner: str
    labels: dict[str, str]
    created: float
    """Every moment in a record, except the lease's, is in seconds since the epoch."""
    deadline: float
    deadline_reason: Reason

    cloud: str
    zones: tuple[str, ...]
    """Without `failover`, the run's one group may be in any of these."""
    machine: str
    """This, `spot`, `hourly_usd`, `image` and `vm` are those of the first placement."""
    nodes: int
    """In a sweep, each lane has this many."""
    gpus: int
    """This and `processes` are for each node."""
    processes: int
    spot: bool
    hourly_usd: float | None
    """The price of all nodes together."""
    self_delete: bool

    code: str
    """The digest of the workdir's bundle."""
    agent: str
    """The digest of the agent's zip."""
    setup: str | None
    run: str
    launcher: str
    env: dict[str, str]
    outputs: tuple[str, ...]
    retries: int
    capacity_wait: float
    timings: Timings

    plan_hash: str
    spec: dict[str, Any]
    """The resolved spec, shaped like the file."""
    image: BootImage | None = None
    vm: VmSettings | None = None
    """Local nodes have none."""
    secrets: tuple[str, ...] = ()
    """The names of all variables that the secret store holds."""
    exported: bool = False
    """A team's own Terraform or Pulumi started it, so trainctl holds no stack of it."""
    keep: int = 3
    """How many proven restore points stay in the bucket."""
    prunes: bool = False
    """The spec sets `checkpoints.keep`, so the script's own series of saves are pruned to it too."""
    checkpoint_paths: tuple[str, ...] = ()
    given: dict[str, Any] = field(default_factory=dict)
    """The spec before the cloud's choices, which `resume` may have to make anew."""
    requirements: str = ""
    """The text of `boot_image.pip`."""
    resumed_from: str | None = None
    sweep: Sweep | None = None
    git: Git | None = None
    idle_gpu: float | None = None
    notify: tuple[str, ...] = ()
    withheld: tuple[str, ...] = ()
    """The secrets that are for the agent, and not for the job."""
    container: Container | None = None
    inputs: tuple[Input, ...] = ()
    copy_to: Location | None = None
    queued: bool = False
    """It waits for the team's GPUs. The record is then written once more, with its clock started anew."""
    failover: Failover | None = None
    auto_checkpoints: bool | None = None
    """With None, trainers are saved and resumed if the run is interruptible."""
    metric_patterns: tuple[str, ...] = ()
    stall: float | None = None
    gives_stacks: bool = False
    """The agents of earlier releases cannot read a `StackRequest`."""
    explicit: tuple[str, ...] = ()
    """The user set these fields, which mean something else when they are left at their defaults."""
    environment: Environment | None = None
    flex_start: FlexStart | None = None
    """With this, `deadline` is the latest that there can be. The real one counts from when the VMs come."""

    keep_nodes: float | None = None
    on: Takeover | None = None
    after: After | None = None
    """With this too, `deadline` is the latest that there can be."""
    tells_followers: bool = False
    """The agents of earlier releases start no run that waits for theirs."""
    on_demand_usd: float | None = None
    """One node of the first machine costs this much an hour on demand. Earlier releases did not record it."""

    @property
    def as_group(self) -> "Job":
        """Returns the job as its groups and their watchdog know it. That differs only on kept nodes."""
        if not (on := self.on):
            return self
        failover, secrets = self.failover, tuple(dict.fromkeys((*on.secrets, *self.secrets)))
        if failover and failover.max_usd:
            failover = replace(failover, max_usd=failover.max_usd + on.used.usd)
        return replace(self, id=on.group, created=on.group_created, failover=failover, secrets=secrets, on=None)

    @property
    def vms_end(self) -> float | None:
        """When the run's reservation ends, or the time of the flex-start VMs that it has taken over."""
        if self.on and self.on.flex_start_ends:
            return self.on.flex_start_ends
        return self.vm.reservation.ends if self.vm and self.vm.reservation else None

    @property
    def is_interruptible(self) -> bool:
        """Says whether the cloud may take the VMs while the job runs."""
        return bool(self.spot or self.flex_start or self.vms_end)

    def purchase(self, spot: bool) -> Purchase:
        """Returns how the VMs of a placement are bought, given whether it is on spot."""
        if spot:
            return Purchase.SPOT
        if self.vm and self.vm.reservation:
            return Purchase.RESERVATION
        is_flex_start = self.flex_start or (self.on and self.on.flex_start_ends)
        return Purchase.FLEX_START if is_flex_start else Purchase.ON_DEMAND

    @property
    def first_lease(self) -> float:
        """No agent renews the lease while flex-start queues, so it must last that much longer."""
        return self.timings.lease + (self.flex_start.wait if self.flex_start else 0)

    @property
    def placements(self) -> tuple[Placement, ...]:
        if self.failover:
            return self.failover.placements
        price = self.hourly_usd and self.hourly_usd / self.vms
        return tuple(Placement(0, zone, "", self.machine, self.spot, price) for zone in self.zones)

    def placement(self, number: int) -> Placement:
        """A run without `failover` does not record which zone its launcher found, so that may be empty."""
        if self.failover or len(self.zones) == 1:
            return self.placements[number]
        return replace(self.placements[0], zone="")

    def at(self, placement: Placement) -> "Job":
        """Returns the job as if this placement were its first."""
        if not self.failover:
            return self
        kind = self.failover.kinds[placement.alternative]
        return replace(self, machine=placement.machine, spot=placement.spot, image=kind.image, vm=kind.vm)

    @property
    def image_ids(self) -> set[str]:
        images = [self.image, *(kind.image for kind in self.failover.kinds)] if self.failover else [self.image]
        return {image.id for image in images if image}

    @property
    def max_hourly_usd(self) -> float | None:
        """The price of all nodes together in the dearest placement."""
        prices = [placement.hourly_usd for placement in self.placements]
        return None if None in prices else self.vms * max(price or 0 for price in prices)

    @property
    def launched(self) -> int:
        """The watchdog counts whole seconds from this moment."""
        return int((self.failover and self.failover.launched) or self.created)

    def since_launch(self, moment: float) -> int:
        return int(moment) - self.launched

    @property
    def width(self) -> int:
        """How many groups of `nodes` it has."""
        return self.sweep.lanes if self.sweep else 1

    @property
    def uploaded_inputs(self) -> set[str]:
        """The folders of uploaded inputs in the bucket. Other runs may share them."""
        own = (data.source.url.removeprefix(OWN).split("/") for data in self.inputs if data.source.url.startswith(OWN))
        return {keys.uploaded_input(parts[1]) for parts in own if parts[0] == keys.INPUTS}

    @property
    def vms(self) -> int:
        return self.nodes * self.width

    @property
    def lanes(self) -> list["Job"]:
        """A lane is one group of VMs. Each lane of a sweep is provisioned like an ordinary run."""
        if not self.sweep:
            return [self.as_group]
        return [self._part(keys.lane_id(self.id, index)) for index in range(self.width)]

    def trial(self, number: int, point: Point, created: float) -> "Job":
        """Returns the job of one trial, which the agents carry out like an ordinary run."""
        assert self.sweep
        env = self.env | self.sweep.variables(point)
        run = self.sweep.command(self.run, point)
        alone = {"env": env, "run": run, "sweep": None}
        part = self._part(keys.trial_id(self.id, number))
        if self.copy_to:
            part = replace(part, copy_to=replace(self.copy_to, url=f"{self.copy_to.url.rstrip('/')}/trial-{number}"))
        if self.failover:  # the lane keeps to the budget
            part = replace(part, failover=replace(self.failover, launched=self.created, max_usd=None))
        return replace(
            part, created=created, env=env, run=run, after=None, spec=self.spec | alone, given=self.given | alone
        )

    def _part(self, part_id: str) -> "Job":
        hourly = self.hourly_usd and self.hourly_usd / self.width
        failover = self.failover
        if failover and failover.max_usd:
            failover = replace(failover, max_usd=failover.max_usd / self.width)
        return replace(self, id=part_id, hourly_usd=hourly, sweep=None, resumed_from=None, failover=failover)

    def delete_after(self, extended: float = 0) -> str:
        """Returns the time after which the watchdog deletes the group, whatever the lease says."""
        return rfc3339(self.deadline + extended + self.timings.overdue)


@dataclass(frozen=True)
class Lease:
    """The run counts as alive until this time. It is RFC 3339 text, which the watchdog can read."""

    expires: str

    @property
    def moment(self) -> float:
        return datetime.fromisoformat(self.expires.replace("Z", "+00:00")).timestamp()


@dataclass(frozen=True)
class Cleanup:
    """Nothing of the run is left in the cloud or in Pulumi's state."""

    at: float
    purged: bool = False


def rfc3339(moment: float) -> str:
    return datetime.fromtimestamp(moment, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
