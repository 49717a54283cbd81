"""What Pulumi's provider makes of each kind of resource: its id, its model, and the rule for its name."""

import re

from tests.simcloud.azure import sdk

_GUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_USUAL = r"[A-Za-z0-9][\w.-]{0,62}\w"
_ACCOUNT = "Microsoft.Storage/storageAccounts/{accountName}"
_CONTAINER = _ACCOUNT + "/blobServices/default/containers/{containerName}"
_NETWORK = "Microsoft.Network/virtualNetworks/{virtualNetworkName}"
_GALLERY = "Microsoft.Compute/galleries/{galleryName}"
_RESERVATIONS = "Microsoft.Compute/capacityReservationGroups/{capacityReservationGroupName}"
_VAULT = "Microsoft.KeyVault/vaults/{vaultName}"
_ON_THE_WIRE = {"enableHttpsTrafficOnly": "supportsHttpsTrafficOnly"}
KINDS = {
    "ResourceGroup": ("", "ResourceGroup", r"[\w().-]{0,89}[\w()-]"),
    "StorageAccount": (_ACCOUNT, "StorageAccountCreateParameters", r"[a-z0-9]{3,24}"),
    "BlobContainer": (_CONTAINER, "BlobContainer", r"(?=.{3,63}$)[a-z0-9]+(-[a-z0-9]+)*"),
    "Blob": (_CONTAINER + "/blobs/{blobName}", None, r".{1,1024}"),
    "RoleAssignment": (
        "Microsoft.Authorization/roleAssignments/{roleAssignmentName}",
        "RoleAssignmentCreateParameters",
        _GUID,
    ),
    "RoleDefinition": ("Microsoft.Authorization/roleDefinitions/{roleDefinitionId}", "RoleDefinition", _GUID),
    "UserAssignedIdentity": ("Microsoft.ManagedIdentity/userAssignedIdentities/{resourceName}", "Identity", _USUAL),
    "Vault": (_VAULT, "VaultCreateOrUpdateParameters", r"(?=.{3,24}$)[a-z][a-z0-9]*(-[a-z0-9]+)*"),
    "Secret": (_VAULT + "/secrets/{secretName}", "SecretCreateOrUpdateParameters", r"[A-Za-z0-9-]{1,127}"),
    "Workflow": ("Microsoft.Logic/workflows/{workflowName}", "Workflow", r"[\w().-]{1,43}"),
    "AutoscaleSetting": (
        "Microsoft.Insights/autoscalesettings/{autoscaleSettingName}",
        "AutoscaleSettingResource",
        _USUAL,
    ),
    "VirtualNetwork": (_NETWORK, "VirtualNetwork", _USUAL),
    "Subnet": (_NETWORK + "/subnets/{subnetName}", "Subnet", _USUAL),
    "NetworkSecurityGroup": (
        "Microsoft.Network/networkSecurityGroups/{networkSecurityGroupName}",
        "NetworkSecurityGroup",
        _USUAL,
    ),
    "SecurityRule": (
        "Microsoft.Network/networkSecurityGroups/{networkSecurityGroupName}/securityRules/{securityRuleName}",
        "SecurityRule",
        _USUAL,
    ),
    "NetworkInterface": ("Microsoft.Network/networkInterfaces/{networkInterfaceName}", "NetworkInterface", _USUAL),
    "PublicIPAddress": ("Microsoft.Network/publicIPAddresses/{publicIpAddressName}", "PublicIPAddress", _USUAL),
    "VirtualMachine": ("Microsoft.Compute/virtualMachines/{vmName}", "VirtualMachine", _USUAL),
    "VirtualMachineScaleSet": (
        "Microsoft.Compute/virtualMachineScaleSets/{vmScaleSetName}",
        "VirtualMachineScaleSet",
        _USUAL,
    ),
    "ProximityPlacementGroup": (
        "Microsoft.Compute/proximityPlacementGroups/{proximityPlacementGroupName}",
        "ProximityPlacementGroup",
        _USUAL,
    ),
    "CapacityReservationGroup": (_RESERVATIONS, "CapacityReservationGroup", _USUAL),
    "CapacityReservation": (
        _RESERVATIONS + "/capacityReservations/{capacityReservationName}",
        "CapacityReservation",
        _USUAL,
    ),
    "Gallery": (_GALLERY, "Gallery", r"[A-Za-z0-9][\w.]{0,78}[A-Za-z0-9]"),
    "GalleryImage": (_GALLERY + "/images/{galleryImageName}", "GalleryImage", _USUAL),
    "GalleryImageVersion": (
        _GALLERY + "/images/{galleryImageName}/versions/{galleryImageVersionName}",
        "GalleryImageVersion",
        r"\d+\.\d+\.\d+",
    ),
}


def namespace(kind):
    return KINDS[kind][0].partition("/")[0] or "Microsoft.Resources"


def resource_id(subscription, kind, inputs):
    scope = inputs.get("scope") or f"/subscriptions/{subscription}/resourceGroups/{inputs['resourceGroupName']}"
    return f"{scope}/providers/{KINDS[kind][0].format(**inputs)}" if KINDS[kind][0] else scope


def kind_at(path):
    tail = path.rpartition("/providers/")[2] if "/providers/" in path else ""
    return next(kind for kind, about in KINDS.items() if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", about[0]), tail))


def action(kind, verb):
    types = re.sub(r"/(\{\w+\}|default)", "", KINDS[kind][0]) or "Microsoft.Resources/subscriptions/resourceGroups"
    return f"{types}/{verb}"


def check(token, inputs):
    """Raises Invalid unless Microsoft's models take the request that the provider would send."""
    path, model, pattern = KINDS[kind := token.rpartition(":")[2]]
    in_path = ["scope", "resourceGroupName", *re.findall(r"\{(\w+)\}", path)]
    if model:
        sdk.check(
            namespace(kind),
            model,
            {_ON_THE_WIRE.get(k, k): v for k, v in inputs.items() if k not in in_path},
            flat=True,
        )
    if not re.fullmatch(pattern, inputs[in_path[-1]], re.ASCII):
        raise sdk.Invalid(f"{inputs[in_path[-1]]!r} does not match {pattern}")
    tags = inputs.get("tags", {})
    if len(tags) > 50 or not all(re.fullmatch(r"[^<>%&\\?/]{1,128}", key) and len(tags[key]) <= 256 for key in tags):
        raise sdk.Invalid(f"illegal tags: {tags}")
