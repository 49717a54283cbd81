"""The id that the provider will give each resource, and the outputs that other resources refer to.

A preview fills references with these. After a crash they tell the engine where to look for what was in flight.
"""

from typing import Any

from trainctl_infra.gcp.names import account_email

_IDS = {
    "Bucket": "{name}",
    "BucketIAMMember": "b/{bucket}/{role}/{member}",
    "BucketObject": "{bucket}-{name}",
    "Secret": "projects/{project}/secrets/{secretId}",
    "SecretVersion": "{secret}/versions/1",
    "Instance": "projects/{project}/zones/{zone}/instances/{name}",
    "Image": "projects/{project}/global/images/{name}",
    "Network": "projects/{project}/global/networks/{name}",
    "Subnetwork": "projects/{project}/regions/{region}/subnetworks/{name}",
    "Firewall": "projects/{project}/global/firewalls/{name}",
    "IAMCustomRole": "projects/{project}/roles/{roleId}",
    "IAMMember": "{project}/{role}/{member}",
    "ServiceIdentity": "projects/{project}/services/{service}",
    "Workflow": "projects/{project}/locations/{region}/workflows/{name}",
    "Job": "projects/{project}/locations/{region}/jobs/{name}",
    "ResourcePolicy": "projects/{project}/regions/{region}/resourcePolicies/{name}",
    "InstanceTemplate": "projects/{project}/global/instanceTemplates/{name}",
    "InstanceGroupManager": "projects/{project}/zones/{zone}/instanceGroupManagers/{name}",
    "ResizeRequest": (
        "projects/{project}/zones/{zone}/instanceGroupManagers/{instanceGroupManager}/resizeRequests/{name}"
    ),
}


def known_outputs(type_token: str, inputs: dict[str, Any]) -> dict[str, Any]:
    kind = type_token.rpartition(":")[2]
    if kind == "Account":
        email = account_email(inputs["project"], inputs["accountId"])
        path = f"projects/{inputs['project']}/serviceAccounts/{email}"
        return {"id": path, "name": path, "email": email, "member": f"serviceAccount:{email}"}
    resource_id = _IDS[kind].format(**inputs)
    if "condition" in inputs:
        resource_id += "/{title}/{description}/{expression}".format(**inputs["condition"])
    return {"name": resource_id, "id": resource_id} if kind in ("Bucket", "IAMCustomRole") else {"id": resource_id}
