"""One run: a scale set for each placement, in a resource group that a watchdog guards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pulumi
from pulumi_azure_native import compute, monitor

from trainctl_infra.azure import failover, names
from trainctl_infra.azure.guarded import (
    ADMIN,
    AzureWatchdog,
    GuardedGroup,
    custom_data,
    image_reference,
    no_login,
    trusted_launch,
)
from trainctl_infra.azure.workspace import AzureIdentity
from trainctl_infra.failover.records import Rules


@dataclass(frozen=True)
class AzureMachine:
    size: str
    image: str
    """This is an image version's id, or PUBLISHER:OFFER:SKU:VERSION. With `latest`, a replaced node might differ."""
    disk_gb: int
    disk_type: str = "Premium_LRS"
    spot: bool = False
    infiniband: bool = False
    accelerated_networking: bool = True
    compact: bool = False
    secure_boot: bool = False
    reservation_group: str | None = None
    """This is the id of a capacity reservation group."""


@dataclass(frozen=True)
class AzurePlacement:
    region: str
    zone: str | None
    machine: AzureMachine
    cloud_init: str
    subnet: pulumi.Input[str]


@dataclass(frozen=True)
class AzureFailover:
    """With this, every scale set is made empty, and the watchdog fills one at a time."""

    rules: Rules
    container_url: str
    folder: str
    """The run's records are in this folder of the container."""
    placements: Sequence[AzurePlacement]
    """These take the place of the run's `zone`, `machine`, `cloud_init` and `subnet`."""


@dataclass(frozen=True)
class AzureRunArgs:
    names: names.WorkspaceNames
    run_id: str
    nodes: int
    machine: AzureMachine
    cloud_init: str
    subnet: pulumi.Input[str]
    node: AzureIdentity
    watchdog: AzureWatchdog
    zone: str | None = None
    public_ips: bool = True
    self_delete: bool = True
    labels: Mapping[str, str] = field(default_factory=dict)
    after: Sequence[pulumi.Resource] = ()
    """These resources must exist before any VM does."""
    failover: AzureFailover | None = None


class AzureRun(pulumi.ComponentResource):
    group: pulumi.Output[str]

    def __init__(self, name: str, args: AzureRunArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("trainctl:azure:Run", name, None, opts)
        self._prefix = name
        self._args = args
        self._tags = names.tags({**args.labels, "trainctl-run": args.run_id})

        placements: Sequence[AzurePlacement]
        if moving := args.failover:
            placements, identity = moving.placements, args.watchdog.identity.id
            definition = failover.definition(
                args.names, args.run_id, identity, moving.container_url, moving.folder, moving.rules
            )
        else:
            placements = [AzurePlacement(args.names.region, args.zone, args.machine, args.cloud_init, args.subnet)]
            definition = None
        cloud_name = names.run_name(args.run_id)
        guarded = GuardedGroup(name, args.names, cloud_name, args.watchdog, self._tags, self, args.after, definition)
        self._group = guarded.group.name
        first = [guarded.watchdog, *([guarded.let_delete("node", args.node)] if args.self_delete else [])]
        self.scale_sets = [self._scale_set(number, place, first) for number, place in enumerate(placements)]
        if not args.failover:
            self._refill(self.scale_sets[0])
        self.group = guarded.group.id
        self.register_outputs({"group": self.group})

    def _numbered(self, what: str, number: int) -> str:
        return f"{self._prefix}-{what}-{number}" if number else f"{self._prefix}-{what}"

    def _refill(self, scale_set: compute.VirtualMachineScaleSet) -> None:
        """By itself a scale set does not replace an evicted VM."""
        size = str(self._args.nodes)
        monitor.AutoscaleSetting(
            f"{self._prefix}-refill",
            resource_group_name=self._group,
            autoscale_setting_name=names.run_name(self._args.run_id),
            location=self._args.names.region,
            enabled=True,
            target_resource_uri=scale_set.id,
            profiles=[{"name": "pinned", "capacity": {"minimum": size, "default": size, "maximum": size}, "rules": []}],
            tags=self._tags,
            opts=pulumi.ResourceOptions(parent=self),
        )

    def _proximity(self, number: int, place: AzurePlacement) -> compute.SubResourceArgs:
        group = compute.ProximityPlacementGroup(
            self._numbered("placement", number),
            resource_group_name=self._group,
            proximity_placement_group_name=names.run_name(self._args.run_id, number),
            location=place.region,
            intent={"vm_sizes": [place.machine.size]},
            zones=[place.zone] if place.zone else None,
            tags=self._tags,
            opts=pulumi.ResourceOptions(parent=self),
        )
        return compute.SubResourceArgs(id=group.id)

    def _scale_set(
        self, number: int, place: AzurePlacement, first: list[pulumi.Resource]
    ) -> compute.VirtualMachineScaleSet:
        args, machine = self._args, place.machine
        reserved = compute.CapacityReservationProfileArgs(
            capacity_reservation_group=compute.SubResourceArgs(id=machine.reservation_group)
        )
        profile = compute.VirtualMachineScaleSetVMProfileArgs(
            capacity_reservation=reserved if machine.reservation_group else None,
            priority="Spot" if machine.spot else "Regular",
            # A deallocated VM would keep its disk and its quota, and not be replaced.
            eviction_policy="Delete" if machine.spot else None,
            billing_profile=compute.BillingProfileArgs(max_price=-1) if machine.spot else None,
            security_profile=trusted_launch() if machine.secure_boot else None,
            os_profile=compute.VirtualMachineScaleSetOSProfileArgs(
                computer_name_prefix=f"tc-{args.run_id[-8:]}-",
                admin_username=ADMIN,
                linux_configuration=no_login(),
                custom_data=custom_data(place.cloud_init),
            ),
            storage_profile=compute.VirtualMachineScaleSetStorageProfileArgs(
                image_reference=image_reference(machine.image),
                os_disk=compute.VirtualMachineScaleSetOSDiskArgs(
                    create_option="FromImage",
                    caching=compute.CachingTypes.READ_WRITE,
                    disk_size_gb=machine.disk_gb,
                    managed_disk=compute.VirtualMachineScaleSetManagedDiskParametersArgs(
                        storage_account_type=machine.disk_type
                    ),
                ),
            ),
            network_profile=compute.VirtualMachineScaleSetNetworkProfileArgs(
                network_interface_configurations=[self._interface(place)]
            ),
        )
        # The default of five fixed fault domains fails where they cannot be had. InfiniBand needs one placement group,
        # and that needs fixed fault domains, which are not the default in a zone.
        is_one_group = machine.infiniband and args.nodes > 1
        fault_domains: int | None = 1
        if is_one_group:
            fault_domains = 5 if place.zone else None
        return compute.VirtualMachineScaleSet(
            self._numbered("nodes", number),
            resource_group_name=self._group,
            vm_scale_set_name=names.run_name(args.run_id, number),
            location=place.region,
            zones=[place.zone] if place.zone else None,
            sku={"name": machine.size, "capacity": 0 if args.failover else args.nodes},
            orchestration_mode="Uniform",
            overprovision=False,  # the extra VMs would boot, and could take a rank
            single_placement_group=is_one_group,
            platform_fault_domain_count=fault_domains,
            proximity_placement_group=self._proximity(number, place) if machine.compact else None,
            upgrade_policy={"mode": compute.UpgradeMode.MANUAL},
            identity={"type": compute.ResourceIdentityType.USER_ASSIGNED, "user_assigned_identities": [args.node.id]},
            virtual_machine_profile=profile,
            tags=self._tags,
            opts=pulumi.ResourceOptions(parent=self, depends_on=first, ignore_changes=["sku.capacity"]),
        )

    def _interface(self, place: AzurePlacement) -> compute.VirtualMachineScaleSetNetworkConfigurationArgs:
        own_address = compute.VirtualMachineScaleSetPublicIPAddressConfigurationArgs(
            name="outbound", sku=compute.PublicIPAddressSkuArgs(name="Standard")
        )
        address = compute.VirtualMachineScaleSetIPConfigurationArgs(
            name="primary",
            primary=True,
            subnet=compute.ApiEntityReferenceArgs(id=place.subnet),
            public_ip_address_configuration=own_address if self._args.public_ips else None,
        )
        return compute.VirtualMachineScaleSetNetworkConfigurationArgs(
            name="primary",
            primary=True,
            enable_accelerated_networking=place.machine.accelerated_networking,
            ip_configurations=[address],
        )
