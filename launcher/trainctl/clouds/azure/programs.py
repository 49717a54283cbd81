"""Turns a job into the arguments of the Pulumi components."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainctl.clouds.azure import catalog
from trainctl.clouds.azure.config import PLACEHOLDER_ID, AzureConfig
from trainctl.clouds.base import BucketFiles
from trainctl.clouds.pulumi.boot_data import node_cloud_init, recipe_of
from trainctl.clouds.pulumi.image_builder import with_assumed_images
from trainctl.clouds.pulumi.vendor import ImageBuild, Program, components
from trainctl.records import keys
from trainctl.records.job import Job, rfc3339
from trainctl.records.moves import rules_of
from trainctl.records.timings import Timings
from trainctl_images import BuilderConfig, render_builder_cloud_init
from trainctl_infra.azure import names, terraform
from trainctl_infra.azure.grants import grants
from trainctl_infra.azure.guarded import AzureWatchdog
from trainctl_infra.azure.image import AzureBuilder, AzureBuilderArgs, AzureImage, AzureImageArgs
from trainctl_infra.azure.launch import launch
from trainctl_infra.azure.outputs import known_outputs, placeholder_principal
from trainctl_infra.azure.run import AzureFailover, AzureMachine, AzurePlacement, AzureRun, AzureRunArgs
from trainctl_infra.azure.workspace import AzureIdentity, AzureWorkspace, AzureWorkspaceArgs
from trainctl_infra.export.project import ExportSpec, TemplateVariable
from trainctl_infra.graph import File, Grant, Resource


@dataclass(frozen=True)
class AzurePrograms:
    config: AzureConfig
    timings: Timings
    tenant: str = PLACEHOLDER_ID
    principal: Callable[[str], str] = placeholder_principal
    """This looks up the principal of an identity's id."""

    def known_outputs(self, type_token: str, inputs: dict[str, Any]) -> dict[str, Any]:
        return known_outputs(self.config.subscription, type_token, inputs)

    def grants(self, resources: list[Resource]) -> list[Grant]:
        node = self.config.node_identity
        return grants(resources, {PLACEHOLDER_ID: "whoever makes the workspace", self.principal(node): node})

    def before_the_engine(self) -> list[Resource]:
        return self.config.state_resources(PLACEHOLDER_ID) + self.config.caller_grants(PLACEHOLDER_ID)

    def workspace(self) -> Program:
        args = self._workspace_args()
        return lambda: AzureWorkspace("workspace", args)

    def builder(self, build: ImageBuild) -> Program:
        config, record = self.config, build.record
        builder = BuilderConfig(
            "azure", config.bucket, build.report_key, self.timings.boot_patience, config.node_identity
        )
        args = AzureBuilderArgs(
            image=AzureImageArgs(config.names, record.recipe, config.labels, secure_boot=build.recipe.secure_boot),
            base=record.base,
            disk_gb=record.size_gb,
            cloud_init=render_builder_cloud_init(builder, build.recipe),
            subnet=config.subnet,
            identity=self._identity(config.node_identity),
            watchdog=self._watchdog(rfc3339(record.created + build.limit)),
            public_ip=config.settings.public_ips,
            size=build.machine,
        )
        return lambda: AzureBuilder("builder", args)

    def image(self, build: ImageBuild) -> Program:
        config = self.config
        args = AzureImageArgs(
            config.names, build.record.recipe, config.labels, config.failover_regions, build.recipe.secure_boot
        )
        return lambda: AzureImage("image", args)

    def run(self, job: Job, zone: str) -> Program:
        args = {name: self._run_args(lane, zone) for name, lane in components(job).items()}
        return lambda: [AzureRun(name, args[name]) for name in args]

    def export_spec(
        self, address: dict[str, str], job: Job, files: BucketFiles, baked: bool, with_workspace: bool
    ) -> ExportSpec:
        placeholder, default = names.guid("subscription"), address["subscription"] or None
        variable = TemplateVariable("subscription_id", placeholder, "The Azure subscription's id", default)
        config = replace(self.config, subscription=placeholder)
        job = with_assumed_images(job, config, baked)
        if not job.failover:
            job = replace(job, zones=job.zones[:1])
        any_subscription = AzurePrograms(config, self.timings, names.guid("tenant"))
        return any_subscription._export_spec(job, files(job), with_workspace, variable)

    def _export_spec(
        self, job: Job, files: Sequence[File], with_workspace: bool, subscription: TemplateVariable
    ) -> ExportSpec:
        config, named = self.config, self.config.names
        operator = TemplateVariable("principal_id", names.guid("operator"), "The object id of whoever applies this")
        bucket_group = TemplateVariable(
            "bucket_resource_group", "qzx7group", f"The resource group of az://{config.bucket}"
        )
        identities = {"node": config.node_identity, "watchdog": config.watchdog_identity}
        place = f"/{named.group.lower()}/{named.region}"
        variables = [
            subscription,
            TemplateVariable("tenant_id", self.tenant, "The subscription's tenant"),
            operator,
            bucket_group,
            *(
                TemplateVariable(f"{who}_principal", self.principal(identity), "As 'trainctl workspace show' prints it")
                for who, identity in identities.items()
            ),
            TemplateVariable(
                "workspace_hash",
                named.digest,
                "Makes global names unique",
                terraform=f'substr(sha256("${{var.subscription_id}}{place}"), 0, 14)',
                python=f'hashlib.sha256(f"{{subscription_id}}{place}".encode()).hexdigest()[:14]',
            ),
            *(
                TemplateVariable(
                    f"{purpose.replace('-', '_')}_role",
                    named.custom_role(purpose),
                    terraform=f'uuidv5("url", "trainctl/${{local.workspace_hash}}/{purpose}")',
                    python=f'str(uuid.uuid5(uuid.NAMESPACE_URL, f"trainctl/{{workspace_hash}}/{purpose}"))',
                )
                for purpose in names.CUSTOM_ROLES
            ),
        ]
        workspace = replace(self._workspace_args(), make_group=not config.resource_group, operator=operator.placeholder)
        run = self._run_args(job, job.zones[0])
        if with_workspace:  # `launch` takes these from the workspace that it makes
            unknown = AzureIdentity("", "")
            run = replace(run, node=unknown, watchdog=replace(run.watchdog, identity=unknown))
        arguments = {
            "workspace": workspace if with_workspace else None,
            "run": run,
            "files": list(files),
            "bucket": config.bucket,
            "bucket_group": bucket_group.placeholder if config.supplied_bucket else named.group,
        }
        return ExportSpec(
            launch,
            arguments,
            tuple(variables),
            self.known_outputs,
            terraform.PROVIDER,
            job.secrets,
            "pulumi-azure-native",
            "azure-native:subscriptionId",
        )

    def _identity(self, identity_id: str) -> AzureIdentity:
        return AzureIdentity(identity_id, self.principal(identity_id))

    def _workspace_args(self) -> AzureWorkspaceArgs:
        config = self.config
        return AzureWorkspaceArgs(
            names=config.names,
            tenant=self.tenant,
            bucket=config.supplied_bucket,
            subnet=config.settings.subnet,
            identity=self._identity(config.settings.identity) if config.settings.identity else None,
            labels=config.labels,
            failover=config.allows_failover,
            failover_regions=config.failover_regions,
        )

    def _watchdog(self, delete_after: str, lease_url: str | None = None) -> AzureWatchdog:
        named = self.config.names
        return AzureWatchdog(
            identity=self._identity(self.config.watchdog_identity),
            group=named.watchdog_group,
            delete_role=named.role_id(named.custom_role("delete-group")),
            delete_after=delete_after,
            lease_url=lease_url,
            recheck_seconds=self.timings.recheck,
        )

    def _cloud_init(self, job: Job) -> str:
        config, name = self.config, names.run_name(job.id)
        secret = f"{config.names.vault}/{name}"
        return node_cloud_init(job, config.bucket, config.names.group_id(name), secret, config.node_identity)

    def _failover(self, job: Job) -> AzureFailover:
        cloud_inits = {one.alternative: self._cloud_init(job.at(one)) for one in job.placements}
        placements = [
            AzurePlacement(
                region=one.region,
                zone=one.zone.partition("-")[2] or None,
                machine=_machine(job.at(one)),
                cloud_init=cloud_inits[one.alternative],
                subnet=self.config.subnet_in(one.region),
            )
            for one in job.placements
        ]
        return AzureFailover(rules_of(job), self.config.container_url, keys.RunKeys(job.id).root, placements)

    def _run_args(self, job: Job, zone: str) -> AzureRunArgs:
        config = self.config
        return AzureRunArgs(
            names=config.names,
            run_id=job.id,
            nodes=job.nodes,
            machine=_machine(job),
            cloud_init=self._cloud_init(job),
            subnet=config.subnet,
            node=self._identity(config.node_identity),
            watchdog=self._watchdog(job.delete_after(), config.lease_url(job)),
            zone=zone.partition("-")[2] or None,
            public_ips=config.settings.public_ips,
            self_delete=job.self_delete,
            labels={**config.settings.tags, **job.labels, "trainctl-owner": job.owner},
            failover=self._failover(job) if job.failover else None,
        )


def _machine(job: Job) -> AzureMachine:
    assert job.image
    assert job.vm
    return AzureMachine(
        size=job.machine,
        image=job.image.id,
        disk_gb=job.image.disk_gb(job.vm.free_disk_gb),
        disk_type=job.vm.disk_type,
        spot=job.spot,
        infiniband=catalog.has_infiniband(job.machine),
        compact=job.vm.compact,
        secure_boot=recipe_of(job.vm).secure_boot,
        reservation_group=job.vm.reservation.name if job.vm.reservation else None,
    )
