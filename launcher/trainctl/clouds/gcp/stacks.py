"""From a plan and a job to the arguments of the Pulumi components. Pure: a preview and a launch both use it."""

from collections.abc import Callable
from typing import Literal

from trainctl.clouds.gcp import catalog
from trainctl.clouds.gcp.images import Image
from trainctl.clouds.gcp.site import Site
from trainctl.plan.build import Plan
from trainctl.records import keys
from trainctl.records.job import Job, Lease
from trainctl_images import NodeConfig, render_cloud_init
from trainctl_infra.gcp import names
from trainctl_infra.gcp.run import GcpMachine, GcpRun, GcpRunArgs, GcpWatchdog
from trainctl_infra.gcp.workspace import GcpWorkspace, GcpWorkspaceArgs

Program = Callable[[], object]


def workspace_program(site: Site) -> Program:
    args = GcpWorkspaceArgs(
        project=site.project,
        region=site.region,
        bucket=site.supplied_bucket,
        subnet=site.settings.subnet,
        identity=site.settings.identity,
        self_delete=site.settings.self_delete,
        labels=site.labels,
    )
    return lambda: GcpWorkspace("workspace", args)


def run_program(site: Site, plan: Plan, job: Job, zone: str, image: Image) -> Program:
    run = keys.RunKeys(job.id)
    node = NodeConfig(
        cloud="gcp",
        bucket=site.bucket,
        run=job.id,
        group=names.run_name(job.id),
        agent_key=keys.agent(job.agent),
        agent_sha256=job.agent,
        lease_key=run.lease,
        boot_failures_key=run.boot_failures,
        patience=job.timings.boot_patience,
    )
    args = GcpRunArgs(
        project=site.project,
        region=site.region,
        zone=zone,
        run_id=job.id,
        nodes=job.nodes,
        machine=_machine(plan, image),
        cloud_init=render_cloud_init(node),
        subnet=site.names.subnet_path(site.settings.subnet),
        node_account=site.node_account,
        watchdog=GcpWatchdog(
            account=site.names.account_email("watchdog"),
            bucket=site.bucket,
            lease_key=run.lease,
            delete_after=Lease.until(job.deadline + job.timings.overdue).expires,
            recheck_seconds=job.timings.recheck,
        ),
        public_ips=site.settings.public_ips,
        tags=site.settings.tags,
        labels={**job.labels, "trainctl-owner": job.owner},
    )
    return lambda: GcpRun("run", args)


def _machine(plan: Plan, image: Image) -> GcpMachine:
    machine, wanted = plan.machine, plan.spec.resources
    assert machine.disk_type
    placement: Literal["none", "compact", "workload"] = "none"
    if machine.compact:
        placement = "workload" if wanted.spot and machine.type in catalog.WORKLOAD_POLICY_MACHINES else "compact"
    return GcpMachine(
        type=machine.type,
        image=image.path,
        disk_gb=image.disk_gb(wanted.disk),
        disk_type=machine.disk_type,
        gpus=machine.gpu_count,
        accelerator=catalog.ACCELERATORS.get(machine.gpus.type) if machine.gpus else None,
        gvnic=machine.type.startswith(catalog.GVNIC_SERIES),
        spot=wanted.spot,
        placement=placement,
    )
