"""What Pulumi's provider makes of each kind of resource: its id, its REST body and the permissions it uses."""

import re
from dataclasses import dataclass

from tests.simcloud.gcp import discovery

_LABEL_KEY, _LABEL_VALUE = r"[a-z][a-z0-9_-]{0,62}", r"[a-z0-9_-]{0,63}"


def _renamed(inputs, drop=(), **names):
    return {names.get(key, key): value for key, value in inputs.items() if key not in ("project", *drop)}


def _bucket(inputs):
    body = _renamed(inputs, ("forceDestroy", "uniformBucketLevelAccess", "publicAccessPrevention", "lifecycleRules"))
    body["lifecycle"] = {"rule": inputs.get("lifecycleRules", [])}
    body["iamConfiguration"] = {
        "uniformBucketLevelAccess": {"enabled": inputs.get("uniformBucketLevelAccess", False)},
        "publicAccessPrevention": inputs.get("publicAccessPrevention", "inherited"),
    }
    return body


def _binding(inputs):
    return _renamed(inputs, ("bucket", "member")) | {"members": [inputs["member"]]}


def _firewall(inputs):
    allowed = [_renamed(rule, protocol="IPProtocol") for rule in inputs["allows"]]
    return _renamed(inputs, ("allows",)) | {"allowed": allowed}


def _template(inputs):
    def disk(given):
        own = {key: value for key, value in given.items() if key in ("boot", "autoDelete", "type", "interface")}
        return own | {"initializeParams": _renamed(given, own)}

    properties = _renamed(inputs, ("name", "region", "serviceAccount")) | {
        "disks": list(map(disk, inputs["disks"])),
        "serviceAccounts": [inputs["serviceAccount"]],
        "metadata": {"items": [{"key": key, "value": value} for key, value in inputs["metadata"].items()]},
        "tags": {"items": inputs.get("tags", [])},
        "resourcePolicies": [inputs["resourcePolicies"]] if "resourcePolicies" in inputs else [],
        "guestAccelerators": [
            _renamed(gpu, type="acceleratorType", count="acceleratorCount")
            for gpu in inputs.get("guestAccelerators", [])
        ],
    }
    if affinity := inputs.get("reservationAffinity"):
        named = affinity.get("specificReservation", {})
        properties["reservationAffinity"] = {"consumeReservationType": affinity["type"], **named}
    return {"name": inputs["name"], "properties": properties}


def _instance(inputs):
    boot = inputs["bootDisk"]
    initial = _renamed(boot["initializeParams"], image="sourceImage", size="diskSizeGb", type="diskType")
    return _renamed(inputs, ("bootDisk", "serviceAccount")) | {
        "disks": [boot | {"initializeParams": initial}],
        "serviceAccounts": [inputs["serviceAccount"]],
        "metadata": {"items": [{"key": key, "value": value} for key, value in inputs["metadata"].items()]},
        "tags": {"items": inputs.get("tags", [])},
    }


def _account(inputs):
    return {"accountId": inputs["accountId"], "serviceAccount": _renamed(inputs, ("accountId",))}


def _role(inputs):
    return {"roleId": inputs["roleId"], "role": _renamed(inputs, ("roleId",), permissions="includedPermissions")}


@dataclass(frozen=True)
class Kind:
    api: str
    schema: str | None
    id: str
    permission: str
    """Of creating one. Deleting one needs `delete` in the place of `create`."""
    body: object = _renamed
    name: tuple = ()
    """The input that names it and its pattern, where the discovery document has that in prose only."""


_GLOBAL, _REGION = "projects/{project}/global", "projects/{project}/regions/{region}"
_LOCATION = "projects/{project}/locations/{region}"
KINDS = {
    "gcp:storage/bucket:Bucket": Kind(
        "storage",
        "Bucket",
        "{name}",
        "storage.buckets.create",
        _bucket,
        ("name", r"(?!goog|.*google)[a-z0-9][a-z0-9_-]{1,61}[a-z0-9]"),
    ),
    "gcp:storage/bucketIAMMember:BucketIAMMember": Kind(
        "iam", "Binding", "b/{bucket}/{role}/{member}", "storage.buckets.setIamPolicy", _binding
    ),
    "gcp:projects/iAMMember:IAMMember": Kind(
        "cloudresourcemanager",
        "Binding",
        "{project}/{role}/{member}",
        "resourcemanager.projects.setIamPolicy",
        _binding,
    ),
    "gcp:projects/iAMCustomRole:IAMCustomRole": Kind(
        "iam",
        "CreateRoleRequest",
        "projects/{project}/roles/{roleId}",
        "iam.roles.create",
        _role,
        ("roleId", r"[\w.]{3,64}"),
    ),
    "gcp:serviceaccount/account:Account": Kind(
        "iam",
        "CreateServiceAccountRequest",
        "projects/{project}/serviceAccounts/{accountId}@{project}.iam.gserviceaccount.com",
        "iam.serviceAccounts.create",
        _account,
        ("accountId", r"[a-z][-a-z0-9]{4,28}[a-z0-9]"),
    ),
    "gcp:projects/serviceIdentity:ServiceIdentity": Kind(
        "serviceusage", None, "projects/{project}/services/{service}", "serviceusage.services.get"
    ),
    "gcp:compute/network:Network": Kind("compute", "Network", _GLOBAL + "/networks/{name}", "compute.networks.create"),
    "gcp:compute/subnetwork:Subnetwork": Kind(
        "compute", "Subnetwork", _REGION + "/subnetworks/{name}", "compute.subnetworks.create"
    ),
    "gcp:compute/firewall:Firewall": Kind(
        "compute", "Firewall", _GLOBAL + "/firewalls/{name}", "compute.firewalls.create", _firewall
    ),
    "gcp:compute/resourcePolicy:ResourcePolicy": Kind(
        "compute", "ResourcePolicy", _REGION + "/resourcePolicies/{name}", "compute.resourcePolicies.create"
    ),
    "gcp:compute/instanceTemplate:InstanceTemplate": Kind(
        "compute",
        "InstanceTemplate",
        _GLOBAL + "/instanceTemplates/{name}",
        "compute.instanceTemplates.create",
        _template,
    ),
    "gcp:compute/instanceGroupManager:InstanceGroupManager": Kind(
        "compute",
        "InstanceGroupManager",
        "projects/{project}/zones/{zone}/instanceGroupManagers/{name}",
        "compute.instanceGroupManagers.create",
        lambda inputs: _renamed(inputs, ("waitForInstances",)),
        ("baseInstanceName", r"[a-z][-a-z0-9]{0,57}"),
    ),
    "gcp:compute/resizeRequest:ResizeRequest": Kind(
        "compute",
        "InstanceGroupManagerResizeRequest",
        "projects/{project}/zones/{zone}/instanceGroupManagers/{instanceGroupManager}/resizeRequests/{name}",
        "compute.instanceGroupManagers.update",
        lambda inputs: _renamed(inputs, ("instanceGroupManager",)),
    ),
    "gcp:compute/instance:Instance": Kind(
        "compute", "Instance", "projects/{project}/zones/{zone}/instances/{name}", "compute.instances.create", _instance
    ),
    "gcp:compute/image:Image": Kind("compute", "Image", _GLOBAL + "/images/{name}", "compute.images.create"),
    "gcp:storage/bucketObject:BucketObject": Kind(
        "storage",
        "Object",
        "{bucket}-{name}",
        "storage.objects.create",
        lambda inputs: _renamed(inputs, ("content", "source", "deletionPolicy")),
    ),
    "gcp:secretmanager/secret:Secret": Kind(
        "secretmanager",
        "Secret",
        "projects/{project}/secrets/{secretId}",
        "secretmanager.secrets.create",
        lambda inputs: _renamed(inputs, ("secretId",)),
    ),
    "gcp:secretmanager/secretVersion:SecretVersion": Kind(
        "secretmanager", None, "{secret}/versions/1", "secretmanager.versions.add"
    ),
    "gcp:workflows/workflow:Workflow": Kind(
        "workflows",
        "Workflow",
        _LOCATION + "/workflows/{name}",
        "workflows.workflows.create",
        lambda inputs: _renamed(inputs, ("region", "deletionProtection")),
        ("name", r"[A-Za-z][\w-]{0,62}[A-Za-z0-9]"),
    ),
    "gcp:cloudscheduler/job:Job": Kind(
        "cloudscheduler",
        "Job",
        _LOCATION + "/jobs/{name}",
        "cloudscheduler.jobs.create",
        lambda inputs: _renamed(inputs, ("region",)),
        ("name", r"[\w-]{1,500}"),
    ),
}


def check(token, inputs):
    """Raises Invalid unless Google's schema takes the request that the provider would send."""
    kind = KINDS[token]
    if kind.schema:
        discovery.check_body(kind.api, kind.schema, kind.body(inputs))
    if kind.name and not re.fullmatch(kind.name[1], inputs[kind.name[0]]):
        raise discovery.Invalid(f"{inputs[kind.name[0]]!r} does not match {kind.name[1]}")
    labels = inputs.get("labels", {})
    legal = all(re.fullmatch(_LABEL_KEY, key) and re.fullmatch(_LABEL_VALUE, labels[key]) for key in labels)
    if not legal or len(labels) > 63:  # the provider adds one of its own
        raise discovery.Invalid(f"illegal labels: {labels}")
