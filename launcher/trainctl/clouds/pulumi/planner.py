"""Finds what a launch or a workspace would create, by running the programs that would create it."""

from collections.abc import Iterator
from dataclasses import dataclass

from trainctl.clouds import descriptor
from trainctl.clouds.base import BucketFiles, ResourceChange, ResourcePlan
from trainctl.clouds.pulumi.groups import disk_note
from trainctl.clouds.pulumi.image_builder import ImageBuilder, assumed_image, with_assumed_images
from trainctl.clouds.pulumi.stacks import Stacks
from trainctl.clouds.pulumi.state import WORKSPACE
from trainctl.clouds.pulumi.vendor import Access, Builder, Program, WorkspaceApi, WorkspaceConfig
from trainctl.plan.build import Plan
from trainctl.plan.catalog import Catalog
from trainctl.records.job import Job
from trainctl.spec.units import format_duration
from trainctl.spec.workspace import REMOTE_CLOUDS
from trainctl.system.progress import Progress
from trainctl_infra.export.project import ExportSpec
from trainctl_infra.graph import Grant


@dataclass(frozen=True)
class PulumiPlanner:
    stacks: Stacks
    config: WorkspaceConfig
    workspace_api: WorkspaceApi
    images: ImageBuilder
    catalog: Catalog

    def of_launch(self, plan: Plan, job: Job) -> ResourcePlan:
        assert plan.recipe
        programs, baked = self.stacks.programs(live=False), plan.spec.boot_image.bake
        job = with_assumed_images(job, self.config, baked)
        by_stack: dict[str, list[Program]] = {}
        builder = Builder(self.images.capacity.builder_zone(plan.spec), self.config.builder_machines[0])
        monthly_usd = 0.0
        for recipe in plan.recipes if baked else ():
            base = assumed_image(self.config, recipe, baked=False)
            build = self.images.describe(recipe, base, builder, job.owner, job.created, "0" * 16)
            by_stack.setdefault("image", []).extend([programs.builder(build), programs.image(build)])
            monthly_usd += self.catalog.image_usd_per_gb_month * base.size_gb * self.images.api.copies
        captured = self._capture(by_stack | {"run": [programs.run(job, job.zones[0])]})
        disk = disk_note(job) + " The base's size and version, and the zones, are settled at launch."
        grants = captured.grants + _required_grants(job, self.config)
        notes = [disk, *_machine_notes(plan, job), *captured.notes, *_mount_notes(job), *_other_cloud_notes(plan)]
        return ResourcePlan(captured.stacks, grants, notes, round(monthly_usd, 2))

    def of_workspace(self) -> ResourcePlan:
        return self._capture({})

    def export_spec(self, job: Job, files: BucketFiles, baked: bool, with_workspace: bool) -> ExportSpec:
        programs = self.stacks.programs(live=False)
        return programs.export_spec(self.stacks.account.address, job, files, baked, with_workspace)

    def _capture(self, by_stack: dict[str, list[Program]]) -> ResourcePlan:
        programs = self.stacks.programs(live=False)
        from trainctl_infra.capture import capture

        stacks = {
            name: [resource for program in of_stack for resource in capture(program, programs.known_outputs)]
            for name, of_stack in ({"workspace": [programs.workspace()]} | by_stack).items()
        }
        stacks["workspace"] += programs.before_the_engine()
        grants = programs.grants([resource for resources in stacks.values() for resource in resources])
        notes = self.config.left_to_the_team()
        if self.config.settings.external:
            notes.append("The team's own program makes the workspace. trainctl adds only a bucket for Pulumi's state.")
        return ResourcePlan(stacks, grants, notes)

    def changes(self, plan: Plan, resources: ResourcePlan, progress: Progress) -> list[ResourceChange]:
        assert plan.recipe
        progress.phase(f"Asking Pulumi's engine about {self.stacks.account.label}")
        has_state, of_workspace = self.workspace_api.has_state_bucket(), []
        if not self.config.settings.external:
            engine = self.stacks.engine(progress)
            exists = has_state and self.stacks.state.has_stack(WORKSPACE)
            of_workspace = engine.preview(WORKSPACE, self.stacks.programs().workspace(), exists)
        new_stacks = ["run"] if has_state and all(map(self.images.ready, plan.recipes)) else ["image", "run"]
        return of_workspace + [
            ResourceChange(name, "create", resource.type, resource.name, ())
            for name in new_stacks
            for resource in resources.stacks.get(name, ())
        ]


def _required_grants(job: Job, config: WorkspaceConfig) -> list[Grant]:
    """The run's data and image need these. They are on things that trainctl did not make, so it only names them."""
    wanted: list[tuple[Access, str, str]] = [
        ("read", data.source.url, f"read the input '{data.name}'") for data in job.inputs if not data.source.secrets
    ]
    if job.copy_to and not job.copy_to.secrets:
        wanted.append(("write", job.copy_to.url, "copy the outputs there"))
    if job.container and not job.container.password:
        wanted.append(("pull", job.container.image, "pull the container's image"))
    return [
        Grant(*grant, f"{what} (trainctl does not grant this: unless it is public, its owner must give {grant[1]})")
        for access, url, what in wanted
        if (grant := config.required_grant(access, url))
    ]


def _mount_notes(job: Job) -> list[str]:
    urls = [data.source.url for data in job.inputs if data.is_nfs]
    return [f"The nodes' subnet must reach {url}, and be allowed to mount it." for url in urls]


def _machine_notes(plan: Plan, job: Job) -> Iterator[str]:
    for machine in (alternative.machine for alternative in plan.alternatives):
        if machine.why_no_fabric:
            yield f"Each {machine.type} gets one network interface, so the nodes talk over TCP. {machine.why_no_fabric}"
    if plan.machine.reservation:
        yield (
            "The reservation is looked up at launch, which settles its zone, its model and its end. It bills whether "
            "or not it is used. The costs here are list prices, unless the workspace file has yours."
        )
    if job.keep_nodes:
        yield (
            f"The nodes are kept for up to {format_duration(job.keep_nodes)} after the command ends, at the same "
            "hourly cost. That counts toward the limits, so the worst case includes it."
        )
    if job.flex_start:
        yield (
            f"The run queues for up to {format_duration(job.flex_start.wait)}, at no cost. Its VMs then last "
            f"{format_duration(job.flex_start.duration)}, and none is replaced. The costs here are those on demand, "
            "without flex-start's discount."
        )


def _other_cloud_notes(plan: Plan) -> Iterator[str]:
    if not plan.spec.inputs:  # this spares most previews the import of the other clouds
        return
    others = {descriptor(name).storage_scheme for name in REMOTE_CLOUDS if name != plan.spec.cloud}
    for name, source in plan.spec.inputs.items():
        if source.scheme in others:
            access = "" if source.secrets else "It must be public, or have a key in the input's 'secrets'. "
            yield f"The input '{name}' is in another cloud. {access}That cloud bills for all that each node reads."
