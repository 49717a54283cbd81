"""Turns a job into the arguments of the Pulumi components. It does no I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from trainctl.clouds.base import BucketFiles
from trainctl.clouds.gcp import catalog
from trainctl.clouds.gcp.config import GcpConfig
from trainctl.clouds.pulumi.boot_data import node_cloud_init, recipe_of
from trainctl.clouds.pulumi.image_builder import with_assumed_images
from trainctl.clouds.pulumi.vendor import ImageBuild, Program, components
from trainctl.records import keys
from trainctl.records.hardware import Fabric, Reservation
from trainctl.records.job import Job
from trainctl.records.moves import rules_of
from trainctl.records.timings import Timings
from trainctl_images import BuilderConfig, render_builder_cloud_init
from trainctl_infra.export.project import ExportSpec, TemplateVariable
from trainctl_infra.gcp import names, terraform
from trainctl_infra.gcp.grants import grants
from trainctl_infra.gcp.image import GcpBuilder, GcpBuilderArgs, GcpImage, GcpImageArgs
from trainctl_infra.gcp.launch import launch
from trainctl_infra.gcp.outputs import known_outputs
from trainctl_infra.gcp.run import (
    GcpFailover,
    GcpMachine,
    GcpPlacement,
    GcpReservation,
    GcpRun,
    GcpRunArgs,
    GcpWatchdog,
)
from trainctl_infra.gcp.workspace import GcpWorkspace, GcpWorkspaceArgs
from trainctl_infra.graph import File, Grant, Resource

LEAST_FLEX_START_SECONDS = 600
_FABRICS: dict[Fabric | None, Literal["roce", "tcpxo"]] = {Fabric.ROCE: "roce", Fabric.TCPXO: "tcpxo"}


@dataclass(frozen=True)
class GcpPrograms:
    config: GcpConfig
    timings: Timings
    role_suffix: Callable[[], str] = str
    """This looks up the suffix of the workspace's roles."""

    def known_outputs(self, type_token: str, inputs: dict[str, Any]) -> dict[str, Any]:
        return known_outputs(type_token, inputs)

    def grants(self, resources: list[Resource]) -> list[Grant]:
        return grants(resources)

    def before_the_engine(self) -> list[Resource]:
        return [self.config.state_bucket_resource()]

    def workspace(self) -> Program:
        args = self._workspace_args()
        return lambda: GcpWorkspace("workspace", args)

    def builder(self, build: ImageBuild) -> Program:
        config = self.config
        builder = BuilderConfig("gcp", config.bucket, build.report_key, self.timings.boot_patience)
        args = GcpBuilderArgs(
            image=self._image_args(build),
            base=build.record.base,
            disk_gb=build.record.size_gb,
            cloud_init=render_builder_cloud_init(builder, build.recipe),
            subnet=config.subnet,
            account=config.node_account,
            seconds=max(30, round(build.limit)),
            public_ip=config.settings.public_ips,
            tags=config.settings.tags,
            machine=build.machine,
            secure_boot=build.recipe.secure_boot,
        )
        return lambda: GcpBuilder("builder", args)

    def image(self, build: ImageBuild) -> Program:
        return lambda: GcpImage("image", self._image_args(build))

    def run(self, job: Job, zone: str) -> Program:
        def program() -> None:
            networks = None  # a sweep's lanes share them
            for name, lane in components(job).items():
                networks = GcpRun(name, self._run_args(lane, zone), networks=networks).networks

        return program

    def export_spec(
        self, address: dict[str, str], job: Job, files: BucketFiles, baked: bool, with_workspace: bool
    ) -> ExportSpec:
        project = TemplateVariable("project", "qzx7project", "The GCP project's id", address["project"] or None)
        any_project = replace(self, config=replace(self.config, project=project.placeholder))
        zones = {zone: _zone_variable(zone, number) for number, zone in enumerate(job.zones, 1)}
        job = with_assumed_images(job, any_project.config, baked)
        if job.failover:
            placements = tuple(replace(one, zone=zones[one.zone].placeholder) for one in job.placements)
            job = replace(job, failover=replace(job.failover, placements=placements))
        job = replace(job, zones=tuple(zone.placeholder for zone in zones.values())[: None if job.failover else 1])
        return any_project._export_spec(job, files(job), with_workspace, (project, *zones.values()))

    def _export_spec(
        self, job: Job, files: Sequence[File], with_workspace: bool, variables: Sequence[TemplateVariable]
    ) -> ExportSpec:
        region = self.config.region
        digest = TemplateVariable(
            "workspace_hash",
            self.config.names.digest,
            "Makes the bucket's name unique",
            terraform=f'substr(sha256("${{var.project}}/{region}"), 0, 16)',
            python=f'hashlib.sha256(f"{{project}}/{region}".encode()).hexdigest()[:16]',
        )
        arguments = {
            "workspace": self._workspace_args() if with_workspace else None,
            "run": self._run_args(job, job.zones[0]),
            "files": list(files),
        }
        return ExportSpec(
            launch,
            arguments,
            (*variables, digest),
            known_outputs,
            terraform.PROVIDER,
            job.secrets,
            "pulumi-gcp",
            "gcp:project",
        )

    def _workspace_args(self) -> GcpWorkspaceArgs:
        config = self.config
        return GcpWorkspaceArgs(
            project=config.project,
            region=config.region,
            bucket=config.supplied_bucket,
            subnet=config.settings.subnet,
            identity=config.settings.identity,
            self_delete=config.settings.self_delete,
            labels=config.labels,
            failover=config.allows_failover,
            failover_regions=config.failover_regions,
            role_suffix=self.role_suffix(),
        )

    def _image_args(self, build: ImageBuild) -> GcpImageArgs:
        return GcpImageArgs(
            self.config.project, self.config.region, build.record.zone, build.record.recipe, self.config.labels
        )

    def _cloud_init(self, job: Job) -> str:
        return node_cloud_init(job, self.config.bucket, names.run_name(job.id), names.secret_name(job.id))

    def _failover(self, job: Job) -> GcpFailover:
        config, placements = self.config, []
        cloud_inits = {one.alternative: self._cloud_init(job.at(one)) for one in job.placements}
        for one in job.placements:
            subnet = config.names.subnet_path(config.settings.subnet, one.region)
            placements.append(
                GcpPlacement(one.region, one.zone, _machine(job.at(one)), cloud_inits[one.alternative], subnet)
            )
        return GcpFailover(rules_of(job), keys.RunKeys(job.id).root, placements)

    def _run_args(self, job: Job, zone: str) -> GcpRunArgs:
        config = self.config
        return GcpRunArgs(
            project=config.project,
            region=config.region,
            zone=zone,
            run_id=job.id,
            nodes=job.nodes,
            machine=_machine(job),
            cloud_init=self._cloud_init(job),
            subnet=config.subnet,
            node_account=config.node_account,
            watchdog=GcpWatchdog(
                account=config.names.account_email("watchdog"),
                bucket=config.bucket,
                lease_key=keys.RunKeys(job.id).lease,
                delete_after=job.delete_after(),
                recheck_seconds=job.timings.recheck,
            ),
            public_ips=config.settings.public_ips,
            tags=config.settings.tags,
            labels={**job.labels, "trainctl-owner": job.owner},
            failover=self._failover(job) if job.failover else None,
        )


def _zone_variable(zone: str, number: int) -> TemplateVariable:
    name = "zone" if number == 1 else f"zone_{number}"
    return TemplateVariable(
        name, f"qzx7zone{number:02}", f"A zone of {zone.rpartition('-')[0]} with this machine", zone
    )


def _reservation(reserved: Reservation) -> GcpReservation:
    return GcpReservation(
        reserved.name, reserved.is_bound, reserved.is_specific, reserved.policy, reserved.cpu_platform
    )


def _machine(job: Job) -> GcpMachine:
    assert job.image
    assert job.vm
    placement: Literal["none", "compact", "workload"] = "none"
    if job.vm.compact:
        is_by_workload = job.flex_start or (job.spot and job.machine in catalog.WORKLOAD_POLICY_MACHINES)
        placement = "workload" if is_by_workload else "compact"
    reserved = job.vm.reservation
    return GcpMachine(
        type=job.machine,
        image=job.image.id,
        disk_gb=job.image.disk_gb(job.vm.free_disk_gb),
        disk_type=job.vm.disk_type,
        gpus=job.gpus,
        accelerator=catalog.ACCELERATORS.get(job.vm.gpu_type or ""),
        gvnic=job.machine.startswith(catalog.GVNIC_SERIES),
        spot=job.spot,
        placement=placement,
        secure_boot=recipe_of(job.vm).secure_boot,
        reservation=_reservation(reserved) if reserved else None,
        flex_start_seconds=max(LEAST_FLEX_START_SECONDS, job.flex_start.duration) if job.flex_start else None,
        fabric=_FABRICS.get(job.vm.fabric),
        local_ssds=job.vm.local_disks.attached if job.vm.local_disks else 0,
    )
