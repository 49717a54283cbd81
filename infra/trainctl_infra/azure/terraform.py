"""Maps each of our resources to Terraform's azurerm provider."""

import base64
from typing import Any

from trainctl_infra.azure.guarded import ADMIN
from trainctl_infra.export.hcl import Block, Expr, TextFile, call
from trainctl_infra.export.mapping import Computed, Dropped, Implied, Kind, Rule, TerraformProvider
from trainctl_infra.graph import Resource

_IDENTITY = {"userAssignedIdentities": "identity_ids"}
_IN_THE_ID = Implied()


def _assignment_name(name: str, assignment: Resource) -> object:
    """Returns a Terraform expression for the name that `names.assignment` makes."""
    return call("uuidv5", "url", f"{assignment.inputs['scope']} {assignment.name}")


def _logic_app(address: str, inputs: dict[str, Any]) -> list[tuple[str, str, Block]]:
    """Each trigger and each action at the top is a resource of its own."""
    parts = []
    for what in ("trigger", "action"):
        kind = f"azurerm_logic_app_{what}_custom"
        for name, body in inputs["definition"][f"{what}s"].items():
            block = Block(name=name, logic_app_id=Expr(f"{address}.id"), body=call("jsonencode", body))
            if before := body.get("runAfter"):
                block["depends_on"] = [Expr(f"{kind}.{other}") for other in before]
            parts.append((kind, name, block))
    return parts


def _lifted(*paths: str) -> dict[str, Rule]:
    return dict.fromkeys(paths, "")


_SCALE_SET: dict[str, Rule] = {
    **_lifted("sku", "upgradePolicy", "proximityPlacementGroup", "virtualMachineProfile", "billingProfile"),
    **_lifted("osProfile", "linuxConfiguration", "ssh", "storageProfile", "managedDisk", "networkProfile", "subnet"),
    **_IDENTITY,
    **_lifted("securityProfile", "uefiSettings"),
    "securityType": Implied("TrustedLaunch"),
    "vTpmEnabled": "vtpm_enabled",
    "vmScaleSetName": "name",
    "sku.name": "sku",
    "sku.capacity": "instances",
    "orchestrationMode": Implied("Uniform"),
    "upgradePolicy.mode": "upgrade_mode",
    "proximityPlacementGroup.id": "proximity_placement_group_id",
    **_lifted("capacityReservation", "capacityReservationGroup"),
    "capacityReservationGroup.id": "capacity_reservation_group_id",
    "maxPrice": "max_bid_price",
    "customData": Computed(
        "custom_data",
        lambda data, _: call("base64encode", TextFile("cloud-init.yaml", base64.b64decode(data).decode())),
    ),
    "publicKeys": "admin_ssh_key",
    "publicKeys.keyData": "public_key",
    "publicKeys.path": Computed("username", lambda path, _: ADMIN),
    "imageReference": "source_image_reference",
    "imageReference.sku": "sku",
    "imageReference.id": "/source_image_id",
    "createOption": Implied("FromImage"),
    "networkInterfaceConfigurations": "network_interface",
    "ipConfigurations": "ip_configuration",
    "subnet.id": "subnet_id",
    "publicIPAddressConfiguration": "public_ip_address",
    "publicIPAddressConfiguration.sku": Dropped("The provider lacks it, so Azure chooses the kind of address"),
}

PROVIDER = TerraformProvider(
    "azurerm",
    "~> 4.74",
    Block(subscription_id=Expr("var.subscription_id"), features=[Block()]),
    {
        "ResourceGroup": Kind("azurerm_resource_group", "groups", {"resourceGroupName": "name"}),
        "StorageAccount": Kind(
            "azurerm_storage_account",
            "storage",
            {
                "accountName": "name",
                "kind": "account_kind",
                "sku": Implied({"name": "Standard_LRS"}),
                "allowBlobPublicAccess": "allow_nested_items_to_be_public",
                "enableHttpsTrafficOnly": "https_traffic_only_enabled",
                "minimumTlsVersion": "min_tls_version",
            },
            added={"account_tier": "Standard", "account_replication_type": "LRS"},
        ),
        "BlobContainer": Kind(
            "azurerm_storage_container",
            "storage",
            {
                "containerName": "name",
                "accountName": Computed("storage_account_id", lambda name, _: Expr(name.text[: -len("name")] + "id")),
                "resourceGroupName": _IN_THE_ID,
                "publicAccess": Implied("None"),
            },
        ),
        "Gallery": Kind("azurerm_shared_image_gallery", "storage", {"galleryName": "name"}),
        "Vault": Kind(
            "azurerm_key_vault",
            "storage",
            {
                **_lifted("properties", "sku"),
                "vaultName": "name",
                "sku.name": "sku_name",
                "sku.family": Implied("A"),
                "enableRbacAuthorization": "rbac_authorization_enabled",
                "enableSoftDelete": Implied(True),
                "softDeleteRetentionInDays": "soft_delete_retention_days",
            },
        ),
        "Blob": Kind(
            "azurerm_storage_blob",
            "uploads",
            {
                "blobName": "name",
                "accountName": "storage_account_name",
                "containerName": "storage_container_name",
                "resourceGroupName": _IN_THE_ID,
                "source": "",
                "source.path": Computed("source", lambda path, _: Expr(f'"${{path.module}}/{path}"')),
                "source.text": Computed(
                    "source_content", lambda text, blob: TextFile(f"{blob.name.partition('-')[2]}.json", text)
                ),
            },
        ),
        "Secret": Kind(
            "azurerm_key_vault_secret",
            "uploads",
            {
                "secretName": "name",
                "vaultName": Computed("key_vault_id", lambda name, secret: secret.outputs["id"].rsplit("/", 2)[0]),
                "resourceGroupName": _IN_THE_ID,
                "properties": "",
                "value": "value_wo",
            },
            added={"value_wo_version": 1},
        ),
        "NetworkSecurityGroup": Kind("azurerm_network_security_group", "network", {"networkSecurityGroupName": "name"}),
        "VirtualNetwork": Kind(
            "azurerm_virtual_network",
            "network",
            {
                "virtualNetworkName": "name",
                "addressSpace": "",
                "addressPrefixes": "address_space",
                **dict.fromkeys(("enableDdosProtection", "enableVmProtection"), Implied(False)),
            },
        ),
        "Subnet": Kind(
            "azurerm_subnet",
            "network",
            {
                "subnetName": "name",
                "addressPrefix": Computed("address_prefixes", lambda prefix, _: [prefix]),
                "defaultOutboundAccess": "default_outbound_access_enabled",
                "privateLinkServiceNetworkPolicies": Implied("Enabled"),
                "networkSecurityGroup": Implied(),  # by the association
            },
            parts=lambda address, inputs: [
                (
                    "azurerm_subnet_network_security_group_association",
                    address.partition(".")[2].replace("subnet", "closed"),
                    Block(
                        subnet_id=Expr(f"{address}.id"), network_security_group_id=inputs["networkSecurityGroup"]["id"]
                    ),
                )
            ],
        ),
        "UserAssignedIdentity": Kind("azurerm_user_assigned_identity", "access", {"resourceName": "name"}),
        "RoleDefinition": Kind(
            "azurerm_role_definition", "access", {"roleName": "name"}, id_attribute="role_definition_resource_id"
        ),
        "RoleAssignment": Kind(
            "azurerm_role_assignment", "access", {"roleAssignmentName": Computed("name", _assignment_name)}
        ),
        "Workflow": Kind(
            "azurerm_logic_app_workflow",
            "watchdog",
            {
                **_IDENTITY,
                "workflowName": "name",
                "definition": "",
                "$schema": "workflow_schema",
                "contentVersion": "workflow_version",
                **dict.fromkeys(("triggers", "actions"), Implied()),  # by the parts
            },
            parts=_logic_app,
        ),
        "ProximityPlacementGroup": Kind(
            "azurerm_proximity_placement_group",
            "nodes",
            {
                "proximityPlacementGroupName": "name",
                "intent": "",
                "vmSizes": "allowed_vm_sizes",
                "zones": Computed("zone", lambda zones, _: zones[0]),
            },
        ),
        "VirtualMachineScaleSet": Kind(
            "azurerm_linux_virtual_machine_scale_set",
            "nodes",
            _SCALE_SET,
            added={"lifecycle": [Block(ignore_changes=[Expr("instances")])]},
        ),
        "AutoscaleSetting": Kind(
            "azurerm_monitor_autoscale_setting",
            "nodes",
            {
                "autoscaleSettingName": "name",
                "targetResourceUri": "target_resource_id",
                "profiles": "profile",
                "rules": Implied([]),
            },
        ),
    },
)
