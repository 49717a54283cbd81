"""One run: a managed group of VMs for each placement, and the timer that has the watchdog look at them."""

import base64
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import quote

import pulumi
import pulumi_gcp as gcp

from trainctl_infra.failover.records import Rules
from trainctl_infra.gcp import failover, names
from trainctl_infra.gcp.networks import GpuNetworks

NOTICE_SECONDS = 120


@dataclass(frozen=True)
class GcpReservation:
    name: str
    is_bound: bool = False
    is_specific: bool = True
    """If it is not, a VM that matches uses the reservation without naming it."""
    policy: str | None = None
    """The VMs must have the reservation's placement policy and CPU platform, if it has them."""
    cpu_platform: str | None = None


@dataclass(frozen=True)
class GcpMachine:
    type: str
    image: str
    """This is an exact image. With a family, a replaced node might differ from its peers."""
    disk_gb: int
    disk_type: str = "pd-balanced"
    gpus: int = 0
    accelerator: str | None = None
    """Only N1 needs this. Every other series comes with its GPUs."""
    gvnic: bool = False
    spot: bool = False
    placement: Literal["none", "compact", "workload"] = "none"
    secure_boot: bool = False
    reservation: GcpReservation | None = None
    flex_start_seconds: int | None = None
    """With this, one request queues for all the VMs, which then last this long and are not replaced."""
    fabric: Literal["roce", "tcpxo"] | None = None
    local_ssds: int = 0
    """This many are asked for. A machine that comes with its own needs none."""


@dataclass(frozen=True)
class GcpWatchdog:
    account: pulumi.Input[str]
    bucket: str
    lease_key: str
    delete_after: str
    """The group is deleted after this RFC 3339 time, whatever the lease says."""
    recheck_seconds: float = 120


@dataclass(frozen=True)
class GcpPlacement:
    region: str
    zone: str
    machine: GcpMachine
    cloud_init: str
    subnet: pulumi.Input[str]


@dataclass(frozen=True)
class GcpFailover:
    """With this, every group is made empty, and the watchdog fills one at a time."""

    rules: Rules
    folder: str
    """The run's records are in this folder of the watchdog's bucket."""
    placements: Sequence[GcpPlacement]
    """These take the place of the run's `zone`, `machine`, `cloud_init` and `subnet`."""


@dataclass(frozen=True)
class GcpRunArgs:
    project: str
    region: str
    zone: str
    run_id: str
    nodes: int
    machine: GcpMachine
    cloud_init: str
    subnet: pulumi.Input[str]
    node_account: pulumi.Input[str]
    watchdog: GcpWatchdog
    public_ips: bool = True
    tags: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    after: Sequence[pulumi.Resource] = ()
    """These resources must exist before any VM does."""
    failover: GcpFailover | None = None


class GcpRun(pulumi.ComponentResource):
    group: pulumi.Output[str]
    """The id of the first placement's group."""

    def __init__(
        self,
        name: str,
        args: GcpRunArgs,
        opts: pulumi.ResourceOptions | None = None,
        networks: GpuNetworks | None = None,
    ) -> None:
        """With `networks`, it shares those of another run of the same stack."""
        super().__init__("trainctl:gcp:Run", name, None, opts)
        self.networks = networks or GpuNetworks(self, name, args.project, args.run_id)
        self._prefix = name
        self._args = args
        self._child = pulumi.ResourceOptions(parent=self)
        self._policies: dict[tuple[str, GcpMachine], pulumi.Output[str]] = {}
        self._templates: dict[tuple[str, GcpMachine], pulumi.Output[str]] = {}

        only = GcpPlacement(args.region, args.zone, args.machine, args.cloud_init, args.subnet)
        placements = args.failover.placements if args.failover else [only]
        timer = self._timer()
        self.groups = [self._group(number, placement, timer) for number, placement in enumerate(placements)]
        self.group = self.groups[0].id
        self.register_outputs({"group": self.group})

    def _numbered(self, what: str, number: int) -> str:
        return f"{self._prefix}-{what}-{number}" if number else f"{self._prefix}-{what}"

    def _group(self, number: int, place: GcpPlacement, timer: pulumi.Resource) -> gcp.compute.InstanceGroupManager:
        args, machine, cloud_name = self._args, place.machine, names.run_name(self._args.run_id, number)
        # The zones of a region share a policy, and a template too, unless that names a zone's RoCE network.
        in_region = (place.region, machine)
        scope = (place.zone, machine) if machine.fabric == "roce" else in_region
        if machine.placement != "none" and in_region not in self._policies:
            self._policies[in_region] = self._policy(number, place).id
        policy = self._policies.get(in_region)
        if scope not in self._templates:
            self._templates[scope] = self._template(
                number, place, policy if machine.placement == "compact" else None
            ).id
        group = gcp.compute.InstanceGroupManager(
            self._numbered("group", number),
            project=args.project,
            zone=place.zone,
            name=cloud_name,
            base_instance_name=cloud_name,
            target_size=0 if args.failover or machine.flex_start_seconds else args.nodes,
            versions=[{"instance_template": self._templates[scope]}],
            resource_policies={"workload_policy": policy} if policy and machine.placement == "workload" else None,
            instance_lifecycle_policy={"default_action_on_failure": "DO_NOTHING"}
            if machine.flex_start_seconds
            else None,
            wait_for_instances=False,  # it would wait out a stock-out in silence
            # No VM may exist before the timer that would delete it.
            opts=pulumi.ResourceOptions(
                parent=self, depends_on=[timer, *self.networks.firewalls], ignore_changes=["targetSize"]
            ),
        )
        if machine.flex_start_seconds:
            gcp.compute.ResizeRequest(
                self._numbered("request", number),
                project=args.project,
                zone=place.zone,
                name=cloud_name,
                instance_group_manager=group.name,
                resize_by=args.nodes,
                requested_run_duration={"seconds": str(machine.flex_start_seconds)},
                opts=pulumi.ResourceOptions(parent=self, deleted_with=group),
            )
        return group

    def _policy(self, number: int, place: GcpPlacement) -> gcp.compute.ResourcePolicy:
        compact = place.machine.placement == "compact"
        return gcp.compute.ResourcePolicy(
            self._numbered("placement", number),
            project=self._args.project,
            region=place.region,
            name=names.run_name(self._args.run_id, number),
            # With a VM count, the policy would work at exactly that size and no other.
            group_placement_policy={"collocation": "COLLOCATED"} if compact else None,
            workload_policy=None if compact else {"type": "HIGH_THROUGHPUT"},
            opts=self._child,
        )

    def _template(
        self, number: int, place: GcpPlacement, policy: pulumi.Input[str] | None
    ) -> gcp.compute.InstanceTemplate:
        args, machine = self._args, place.machine
        labels = names.labels({**args.labels, "trainctl-run": args.run_id})
        attached = [
            gcp.compute.InstanceTemplateGuestAcceleratorArgs(type=accelerator, count=machine.gpus)
            for accelerator in filter(None, [machine.accelerator])
        ]
        own_address = gcp.compute.InstanceTemplateNetworkInterfaceAccessConfigArgs(network_tier="PREMIUM")
        shielded = gcp.compute.InstanceTemplateShieldedInstanceConfigArgs(
            enable_secure_boot=True, enable_vtpm=True, enable_integrity_monitoring=True
        )
        local_ssd = gcp.compute.InstanceTemplateDiskArgs(
            type="SCRATCH", disk_type="local-ssd", interface="NVME", disk_size_gb=names.LOCAL_SSD_GB, auto_delete=True
        )
        reservation = machine.reservation
        return gcp.compute.InstanceTemplate(
            self._numbered("template", number),
            project=args.project,
            region=place.region,
            name=names.run_name(args.run_id, number),
            machine_type=machine.type,
            guest_accelerators=attached or None,
            scheduling=self._scheduling(machine),
            shielded_instance_config=shielded if machine.secure_boot else None,
            resource_policies=reservation.policy if reservation else policy,
            reservation_affinity=_affinity(machine),
            min_cpu_platform=reservation.cpu_platform if reservation else None,
            disks=[
                {
                    "boot": True,
                    "auto_delete": True,
                    "source_image": machine.image,
                    "disk_size_gb": machine.disk_gb,
                    "disk_type": machine.disk_type,
                    "labels": labels,
                },
                *[local_ssd] * machine.local_ssds,
            ],
            network_interfaces=[
                gcp.compute.InstanceTemplateNetworkInterfaceArgs(
                    subnetwork=place.subnet,
                    nic_type="GVNIC" if machine.gvnic else None,
                    access_configs=[own_address] if args.public_ips else None,
                ),
                *(self.networks.interfaces(machine.fabric, place.region, place.zone) if machine.fabric else ()),
            ],
            service_account={"email": args.node_account, "scopes": ["https://www.googleapis.com/auth/cloud-platform"]},
            metadata={"user-data": place.cloud_init, "block-project-ssh-keys": "TRUE"},
            tags=list(args.tags) or None,
            labels=labels,
            opts=pulumi.ResourceOptions(parent=self, depends_on=list(args.after)),
        )

    def _scheduling(self, machine: GcpMachine) -> gcp.compute.InstanceTemplateSchedulingArgs:
        if machine.spot:
            return gcp.compute.InstanceTemplateSchedulingArgs(
                provisioning_model="SPOT",
                preemptible=True,
                automatic_restart=False,
                on_host_maintenance="TERMINATE",
                instance_termination_action="STOP",  # a managed group refuses DELETE
                preemption_notice_duration=gcp.compute.InstanceTemplateSchedulingPreemptionNoticeDurationArgs(
                    seconds=NOTICE_SECONDS
                ),
            )
        if machine.flex_start_seconds:
            return gcp.compute.InstanceTemplateSchedulingArgs(
                provisioning_model="FLEX_START",
                automatic_restart=False,
                on_host_maintenance="TERMINATE",
                instance_termination_action="DELETE",
                max_run_duration=gcp.compute.InstanceTemplateSchedulingMaxRunDurationArgs(
                    seconds=machine.flex_start_seconds
                ),
            )
        if machine.reservation and machine.reservation.is_bound:
            return gcp.compute.InstanceTemplateSchedulingArgs(
                provisioning_model="RESERVATION_BOUND",
                automatic_restart=True,
                on_host_maintenance="TERMINATE",
                instance_termination_action="DELETE",
            )
        return gcp.compute.InstanceTemplateSchedulingArgs(
            provisioning_model="STANDARD",
            automatic_restart=machine.placement == "none" and not (machine.reservation and machine.reservation.policy),
            on_host_maintenance="TERMINATE" if machine.gpus else "MIGRATE",
        )

    def _argument(self, workspace: names.WorkspaceNames) -> dict[str, Any]:
        args, watchdog = self._args, self._args.watchdog
        if moving := args.failover:
            zones = [placement.zone for placement in moving.placements]
            return failover.argument(workspace, args.run_id, zones, watchdog.bucket, moving.folder, moving.rules)
        lease = f"b/{watchdog.bucket}/o/{quote(watchdog.lease_key, safe='')}"
        group = f"projects/{args.project}/zones/{args.zone}/instanceGroupManagers/{names.run_name(args.run_id)}"
        return {
            "lease": f"https://storage.googleapis.com/storage/v1/{lease}?alt=media",
            "group": f"https://compute.googleapis.com/compute/v1/{group}",
            "timer": workspace.timer_url(args.run_id),
            "delete_after": watchdog.delete_after,
            "recheck": watchdog.recheck_seconds,
        }

    def _timer(self) -> gcp.cloudscheduler.Job:
        args, watchdog = self._args, self._args.watchdog
        location = f"projects/{args.project}/locations/{args.region}"
        workspace = names.WorkspaceNames(args.project, args.region)
        workflow = workspace.failover_workflow if args.failover else workspace.workflow
        argument = self._argument(workspace)
        return gcp.cloudscheduler.Job(
            f"{self._prefix}-watchdog",
            project=args.project,
            region=workspace.timer_region,
            name=names.run_name(args.run_id),
            description=f"Deletes trainctl's run {args.run_id} if it is silent or overdue",
            schedule="* * * * *" if args.failover else "*/5 * * * *",
            time_zone="Etc/UTC",
            http_target={
                "http_method": "POST",
                "uri": f"https://workflowexecutions.googleapis.com/v1/{location}/workflows/{workflow}/executions",
                "headers": {"Content-Type": "application/json"},
                "body": base64.b64encode(json.dumps({"argument": json.dumps(argument)}).encode()).decode(),
                "oauth_token": {"service_account_email": watchdog.account},
            },
            opts=pulumi.ResourceOptions(parent=self, depends_on=list(args.after)),
        )


def _affinity(machine: GcpMachine) -> gcp.compute.InstanceTemplateReservationAffinityArgs | None:
    if machine.flex_start_seconds:
        return gcp.compute.InstanceTemplateReservationAffinityArgs(type="NO_RESERVATION")
    if not (machine.reservation and machine.reservation.is_specific):
        return None
    named = gcp.compute.InstanceTemplateReservationAffinitySpecificReservationArgs(
        key="compute.googleapis.com/reservation-name", values=[machine.reservation.name]
    )
    return gcp.compute.InstanceTemplateReservationAffinityArgs(type="SPECIFIC_RESERVATION", specific_reservation=named)
