"""Lists the role assignments in a captured graph, and says in words what each allows."""

from collections.abc import Sequence

from trainctl_infra.azure import names
from trainctl_infra.graph import Grant, Resource

_BUILT_IN = {
    names.BLOB_READER: ("Storage Blob Data Reader", "read its blobs, for the leases"),
    names.BLOB_CONTRIBUTOR: ("Storage Blob Data Contributor", "read, write and delete every blob in it"),
    names.SECRETS_OFFICER: ("Key Vault Secrets Officer", "store, read and delete its secrets"),
}
_WORDS = {
    "Microsoft.Resources/subscriptions/resourceGroups/delete": "delete this resource group, with all that is in it",
    "Microsoft.Resources/subscriptions/resourceGroups/read": (
        "see which resource groups exist, and their tags, to know when a run's is gone"
    ),
    "Microsoft.Compute/virtualMachineScaleSets/virtualMachines/delete": "delete one of its VMs, if it is faulty",
    "Microsoft.Compute/virtualMachineScaleSets/read": "list its scale sets",
    "Microsoft.Compute/virtualMachineScaleSets/instanceView/read": "count their VMs",
    "Microsoft.Compute/virtualMachineScaleSets/write": "make, resize or change one, to move the run between placements",
    "Microsoft.Network/virtualNetworks/subnets/join/action": "put a scale set's VMs into its subnets",
    "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action": "give them its identities",
    "Microsoft.Compute/galleries/images/versions/read": "boot them from its images",
    "Microsoft.Storage/storageAccounts/blobServices/containers/blobs/add/action": (
        "add blobs to it, to record a run's moves. It cannot change or delete any"
    ),
    "Microsoft.Logic/workflows/delete": "delete the Logic Apps in it, which are the watchdogs themselves",
    "Microsoft.KeyVault/vaults/secrets/getSecret/action": "read the secrets of every run",
    "Microsoft.KeyVault/vaults/secrets/delete": "delete them",
    "Microsoft.KeyVault/vaults/secrets/purge/action": "make that final",
}


def grants(resources: Sequence[Resource], others: dict[str, str]) -> list[Grant]:
    """`others` names the principals that are not in the graph. A right that has no words raises KeyError."""
    members = others | {r.outputs["principalId"]: r.outputs["name"] for r in resources if "principalId" in r.outputs}
    roles = dict(_BUILT_IN)
    for role in (resource.inputs for resource in resources if resource.kind == "RoleDefinition"):
        rights = (right for permission in role["permissions"] for listed in permission.values() for right in listed)
        roles[role["roleDefinitionId"]] = (role["roleName"], "; ".join(_WORDS[right] for right in rights))
    assigned = []
    for assignment in (resource.inputs for resource in resources if resource.kind == "RoleAssignment"):
        name, words = roles[assignment["roleDefinitionId"].rpartition("/")[2]]
        assigned.append(Grant(members[assignment["principalId"]], name, assignment["scope"], words))
    return sorted(assigned, key=lambda grant: (grant.member, grant.scope, grant.role))
