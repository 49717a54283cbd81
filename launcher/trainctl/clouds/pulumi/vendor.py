"""What each vendor supplies to the shared parts of this package."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Protocol

from trainctl.clouds.base import BucketFiles, Capacity, Check
from trainctl.errors import CloudError, TrainctlError
from trainctl.plan.build import Plan
from trainctl.records.images import ImageRecord
from trainctl.records.job import Job
from trainctl.spec.model import Spec
from trainctl.spec.workspace import CloudSettings
from trainctl.system.progress import Progress
from trainctl_images import Recipe
from trainctl_infra.export.project import ExportSpec
from trainctl_infra.graph import Grant, Resource

Program = Callable[[], object]
Access = Literal["read", "write", "pull"]


@dataclass(frozen=True)
class ImageBuild:
    """All that the stacks of a builder VM and of its image are made from."""

    record: ImageRecord
    recipe: Recipe
    report_key: str
    limit: float
    """The cloud deletes the builder after this many seconds."""
    machine: str


class NoBuilder(CloudError):
    pass


@dataclass(frozen=True)
class Builder:
    """A machine that can bake an image, and where."""

    zone: str
    machine: str


@dataclass(frozen=True)
class WorkspaceConfig(ABC):
    """Where a workspace is, and what its platform team has supplied. All of it is known offline."""

    cloud: ClassVar[str]
    applied_fields: ClassVar[tuple[str, ...]]
    """Beside the bucket and failover, these settings decide which resources and grants the workspace has."""
    usual_builders: ClassVar[tuple[str, ...]]
    region: str
    supplied_bucket: str | None
    settings: CloudSettings
    labels: dict[str, str]

    @property
    def applied_settings(self) -> dict[str, Any]:
        own = self.settings.model_dump(include=set(self.applied_fields))
        regions = sorted(self.failover_regions) or None
        return {"bucket": self.supplied_bucket, **own, "failover": self.allows_failover, "failover_regions": regions}

    @property
    def allows_failover(self) -> bool:
        return self.settings.allows_failover

    @property
    def failover_regions(self) -> tuple[str, ...]:
        listed = self.settings.failover_regions if self.allows_failover else ()
        return tuple(region for region in dict.fromkeys(listed) if region != self.region)

    @property
    def regions(self) -> tuple[str, ...]:
        return (self.region, *self.failover_regions)

    @property
    def builder_machines(self) -> tuple[str, ...]:
        """The machines that may bake an image, the best first."""
        chosen = self.settings.builder_machine
        return (chosen,) if chosen else self.usual_builders

    @abstractmethod
    def assumed_base(self, base: str) -> tuple[str, int]:
        """Guesses the exact image and its size in GB."""

    @abstractmethod
    def image_id(self, digest: str) -> str:
        """Returns the id of the image that is baked from the recipe with this digest."""

    @abstractmethod
    def required_grant(self, access: Access, url: str) -> tuple[str, str, str] | None:
        """Says who needs which role on what, if the nodes reach this location or image with their own identity."""

    @abstractmethod
    def left_to_the_team(self) -> list[str]:
        """Lists what the owner of a supplied resource must set up, since trainctl never changes one."""


class Programs(Protocol):
    """Turns jobs into Pulumi programs. A preview and a launch use the same ones."""

    def known_outputs(self, type_token: str, inputs: dict[str, Any]) -> dict[str, Any]: ...

    def workspace(self) -> Program: ...

    def before_the_engine(self) -> list[Resource]:
        """Lists what the launcher makes itself, since Pulumi's state must be in it from the first step."""

    def builder(self, build: ImageBuild) -> Program: ...

    def image(self, build: ImageBuild) -> Program: ...

    def run(self, job: Job, zone: str) -> Program:
        """`zone` matters only to a job without `failover`."""

    def grants(self, resources: list[Resource]) -> list[Grant]: ...

    def export_spec(
        self, address: dict[str, str], job: Job, files: BucketFiles, baked: bool, with_workspace: bool
    ) -> ExportSpec:
        """The account's `address` gives the variables their defaults."""


class Provider(Protocol):
    """Points Pulumi at one account."""

    sdk: str
    """The Python module of the Pulumi provider."""
    extra: str
    """The extra of trainctl's that installs it."""

    def programs(self, live: bool) -> Programs:
        """Unless `live`, what only the cloud knows is a placeholder."""

    def engine_settings(self) -> tuple[str, dict[str, str]]:
        """Returns the backend's URL, and the variables that pin the provider to this account."""

    def resource_lookup(self) -> Callable[[str], bool] | None:
        """If the provider's refresh cannot be trusted with a missing resource, this says whether an id exists."""

    def explain(self, message: str) -> TrainctlError: ...


class WorkspaceApi(Protocol):
    """The calls that a workspace needs beside its stack."""

    def has_state_bucket(self) -> bool: ...

    def make_state_bucket(self, progress: Progress) -> None: ...

    def delete_state_bucket(self) -> None: ...

    def admit_caller(self, progress: Progress) -> None:
        """Gives the caller access to a workspace that has just been applied."""

    def avoid(self, error: str) -> bool:
        """Changes the workspace's program so that it does not meet this error again, and says whether it could."""

    def clear_leftovers(self) -> bool:
        """Removes what dead launchers left outside every stack, and says whether there was any."""

    def describe(self) -> dict[str, Any]: ...


class ImageApi(Protocol):
    @property
    def copies(self) -> int:
        """How many copies of an image are stored, and billed."""

    def find_base(self, base: str) -> tuple[str, int] | None: ...

    def has_image(self, image_id: str) -> bool: ...

    def replicate(self, image_id: str, progress: Progress) -> None:
        """Returns when VMs in all of the workspace's regions can boot the image."""

    def stop_builder(self, record: ImageRecord) -> None:
        """Returns when the builder's disk can be captured."""

    def delete_builder(self, record: ImageRecord) -> None:
        """Deletes the builder by its name, with no engine."""


class VendorCapacity(Capacity, Protocol):
    def builder_zone(self, spec: Spec) -> str:
        """Chooses a zone of the workspace's own region, offline."""

    def builders(self, zone: str) -> list[Builder]:
        """Lists those that the account can have, beginning in `zone`. Raises NoBuilder if there is none."""

    def quota(self, plan: Plan | None, will_wait: bool = False) -> Check:
        """With no plan, it lists the quotas of GPU machines."""


class AccountChecks(Protocol):
    """The checks of `doctor` that are a vendor's own."""

    def quick(self, plan: Plan | None) -> Iterator[Check]:
        """A launch makes these too, before it creates anything."""

    def rights(self) -> Check: ...

    def of_workspace(self) -> Iterator[Check]:
        """These need the workspace, and a launch makes them before it bakes."""


def components(job: Job) -> dict[str, Job]:
    """Returns the lanes, by the names of their components in the stack."""
    return {f"lane{index}": lane for index, lane in enumerate(job.lanes)} if job.sweep else {"run": job}
