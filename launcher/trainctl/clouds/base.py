"""What trainctl needs from a cloud: a set of small parts, each with a protocol of its own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar

from trainctl.errors import CloudError, TrainctlError, UsageError
from trainctl.plan.build import Plan
from trainctl.plan.catalog import Catalog
from trainctl.plan.machine import Machine
from trainctl.plan.prices import Extras, Quote
from trainctl.records.images import ImageRecord
from trainctl.records.job import BootImage, Job
from trainctl.records.placements import Placement
from trainctl.records.reasons import Reason
from trainctl.records.timings import Timings
from trainctl.spec.faults import Problem, either
from trainctl.spec.model import Gpus, Spec
from trainctl.spec.workspace import REMOTE_CLOUDS, Policy, Workspace
from trainctl.store.bucket import Bucket
from trainctl.system.progress import Progress
from trainctl_images import Recipe
from trainctl_infra.export.project import ExportSpec
from trainctl_infra.graph import File, Grant, Resource

Part = TypeVar("Part")
BucketFiles = Callable[[Job], Sequence[File]]
"""This lists what an export must put in the bucket for a job."""


class LaunchFailed(TrainctlError):
    """The cloud took the request, and could not give the VMs. This becomes the run's outcome."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def missing_extra(name: str) -> CloudError:
    return CloudError(f"This needs trainctl's extra '{name}'. In trainctl's checkout, run: pip install '.[{name}]'")


@dataclass(frozen=True)
class ResourcePlan:
    """What a launch would create, stack by stack."""

    stacks: dict[str, list[Resource]] = field(default_factory=dict)
    grants: list[Grant] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    image_usd_per_month: float = 0.0


@dataclass(frozen=True)
class ResourceChange:
    stack: str
    operation: str
    """This is create, update, replace, delete or same."""
    type: str
    name: str
    fields: tuple[str, ...]


@dataclass(frozen=True)
class SshRoute:
    """How `ssh` reaches a VM. `proxy` is a command that connects its stdin and stdout to the VM."""

    host: str
    proxy: tuple[str, ...] = ()


@dataclass(frozen=True)
class Check:
    """One line of `doctor`."""

    name: str
    status: Literal["ok", "warning", "failed"]
    detail: str


class Account(Protocol):
    address: dict[str, str]
    """This is enough to find a run again, whatever the defaults have become since."""
    label: str
    is_configured: bool
    """Whether the workspace file or the environment names an account."""
    is_shared: bool
    """Whether other people and other workspaces may use it too."""

    def sign_in(self) -> None:
        """Raises unless there are credentials and an account."""

    @property
    def bucket(self) -> Bucket:
        """The bucket that holds runs and their results."""

    @property
    def state_bucket(self) -> Bucket:
        """The bucket that only launchers may touch."""


class Machines(Protocol):
    """Says offline what the cloud can give for a spec."""

    def choose(self, spec: Spec, problems: list[Problem]) -> Machine | None:
        """Adds to `problems` whatever this cloud cannot give."""

    def zones(self, spec: Spec) -> dict[str, str]:
        """Maps each zone that the spec allows to its region, in order. Some may lack the machine."""

    def problems(self, plan: Plan) -> list[Problem]:
        """Returns the problems that show only in the whole plan."""


class Prices(Protocol):
    """Knows what machines cost in the workspace's regions. Only `refresh` contacts the cloud."""

    def refresh(self, force: bool = False) -> None:
        """Reads the cloud's list prices into the cache, unless that is recent."""

    def quotes(self, machine: str, gpus: Gpus | None) -> dict[str, Quote]:
        """Returns a machine's price in each region. The workspace's own region is first."""

    def check_own_prices(self) -> None:
        """Raises UsageError if the workspace file gives a price for a machine that does not exist."""

    def traffic_usd_per_gb(self, region: str) -> float:
        """Returns the price of data between the bucket and a node in this region."""

    def extras(self, machine: Machine) -> Extras:
        """Returns what one node costs beside its machine."""


class Capacity(Protocol):
    """Asks the account which machines it can have, and where. It changes nothing."""

    def zones(self, spec: Spec, machine: Machine) -> dict[str, str]:
        """Maps each allowed zone that offers the machine to its region, in order. Raises UsageError if none does."""

    def fitted(self, plan: Plan, will_wait: bool) -> tuple[Plan, list[str]]:
        """Returns the plan with its reservation looked up, and without a fabric that the account cannot have.

        It also returns warnings, and raises UsageError if the reservation does not suit the run.
        """

    def quota(self, plan: Plan, will_wait: bool = False) -> Check:
        """Checks all of the plan's placements. If the run will wait, the VMs that others have now do not count."""


class Preflight(Protocol):
    """Asks the account whether a launch would work. It changes nothing."""

    def before_launch(self, plan: Plan) -> Iterator[Check]:
        """Makes the quick checks that need no workspace."""

    def before_bake(self) -> Iterator[Check]:
        """Makes the quick checks that need the workspace."""

    def checks(self, plan: Plan | None) -> Iterator[Check]:
        """Makes every check, for `doctor`."""


class Groups(Protocol):
    """A group is a set of VMs in one placement. A watchdog deletes a run's groups if nobody else does.

    `start`, `create`, `has_stack` and `remove_stack` take a whole sweep. The other methods take one of its lanes.
    """

    def start(self, job: Job, progress: Progress, cancelled: Callable[[], bool]) -> None:
        """Makes the watchdog and a group for each placement. Returns when the watchdog can be left to go on."""

    def create(self, job: Job, zone: str, progress: Progress, cancelled: Callable[[], bool]) -> None:
        """Makes the one group of a job without `failover`. Returns when it has its VMs or `cancelled` says so."""

    def exists(self, job: Job) -> bool: ...

    def placements_by_run(self) -> dict[str, tuple[Placement, ...]]:
        """Lists every run or lane of the workspace's regions that has a group, with enough to delete it.

        It reads no bucket.
        """

    def vms(self, job: Job) -> list[str]: ...

    def require_preemptible(self, job: Job, vm: str, notice: bool) -> None: ...

    def preempt(self, job: Job, vm: str, notice: bool) -> None:
        """Takes the VM away. The group replaces it."""

    def extend(self, job: Job, seconds: float) -> None:
        """Moves the watchdog's deadline to this many seconds after the one that the run was launched with."""

    def delete(self, job: Job) -> None:
        """Deletes the groups by their names, with no engine, and returns when nothing of them bills."""

    def has_stack(self, job: Job) -> bool:
        """Says whether `create` makes anything that outlives `delete`."""

    def remove_stack(self, job: Job, progress: Progress) -> None:
        """Removes all else that `create` made or began to make. The caller holds the run's lock."""


class Watchdogs(Protocol):
    def check(self, run_id: str) -> Check:
        """Looks at the watchdog of a run or a lane. The check fails if there is none, and warns of a failed tick."""


class Secrets(Protocol):
    def put(self, job: Job, values: str) -> None:
        """`values` is a JSON object."""

    def delete(self, job: Job) -> None: ...


class SshAccess(Protocol):
    def login_script(self, job: Job, vm: str) -> Path | None:
        """Returns the script that gives a shell on a node of this machine. Any other node has None."""
        return None

    def route(self, job: Job, vm: str, address: str, origin: str | None) -> AbstractContextManager[SshRoute]:
        """Opens a way to the VM's private `address`. `origin` is the caller's public address, if they know it."""


class WorkspaceAdmin(Protocol):
    """Manages the bucket, network and identities that a team's runs share."""

    def status(self) -> dict[str, Any]:
        """Describes the workspace. The key `exists` is always there."""

    def why_no_failover(self) -> str | None:
        """Says why the workspace's watchdog may not move runs, and what to do about it."""

    def ensure(self, progress: Progress) -> None:
        """Makes the workspace if it is missing, and refuses one that was made with other settings."""

    def apply(self, progress: Progress) -> None: ...

    def repair(self, progress: Progress) -> bool:
        """Clears what a launcher left that died while changing the workspace or baking. Says whether there was any."""

    def destroy(self, progress: Progress) -> None:
        """The caller has removed every run."""


class Images(Protocol):
    def records(self) -> list[ImageRecord]:
        """Lists the baked images, the newest first."""

    def ready(self, recipe: Recipe) -> BootImage | None: ...

    def base(self, name: str) -> BootImage:
        """Finds the exact image behind a base's name."""

    def bake(self, recipe: Recipe, spec: Spec, progress: Progress, cancelled: Callable[[], bool]) -> BootImage:
        """Returns the recipe's image, which is baked now unless it exists. The builder prefers the spec's zones."""

    def remove(self, record: ImageRecord, progress: Progress) -> None: ...


class Planner(Protocol):
    """Shows what would be created. Only `changes` contacts the cloud."""

    def of_launch(self, plan: Plan, job: Job) -> ResourcePlan:
        """The job's id and times are placeholders."""

    def of_workspace(self) -> ResourcePlan: ...

    def changes(self, plan: Plan, resources: ResourcePlan, progress: Progress) -> list[ResourceChange]:
        """Asks Pulumi's engine what a launch and `workspace up` would do now."""

    def export_spec(self, job: Job, files: BucketFiles, baked: bool, with_workspace: bool) -> ExportSpec:
        """Describes the launch as one program, with variables for the account."""


@dataclass(frozen=True)
class Cloud:
    """One account on one cloud. The parts that have a default are optional."""

    name: str
    timings: Timings
    policy: Policy
    """The rules that runs here must follow. They guard what a team pays for."""
    self_delete: bool
    external_workspace: bool
    allows_failover: bool
    """This is what the workspace file says. `workspace.why_no_failover` also asks the account."""
    account: Account
    machines: Machines
    capacity: Capacity
    preflight: Preflight
    groups: Groups
    secrets: Secrets
    ssh: SshAccess
    workspace: WorkspaceAdmin
    images: Images | None = None
    planner: Planner | None = None
    watchdogs: Watchdogs | None = None
    prices: Prices | None = None

    @property
    def label(self) -> str:
        return self.account.label

    @property
    def bucket(self) -> Bucket:
        return self.account.bucket

    def require(self, part: Part | None, what: str) -> Part:
        """Returns an optional part, or refuses `what` if this cloud lacks it."""
        if part is None:
            advice = either(f"--cloud {name}" for name in REMOTE_CLOUDS)
            raise UsageError(f"{what} is for a cloud, and '{self.name}' has no infrastructure. Add {advice}.")
        return part


@dataclass(frozen=True)
class CloudDescriptor:
    """What is known of a cloud before any account is chosen."""

    open: Callable[[Workspace, dict[str, str] | None], Cloud]
    catalog: Catalog | None = None
    storage_scheme: str | None = None
    storage_token: Callable[[], str] | None = None
    """This gives the caller's own token for URLs of `storage_scheme`."""
