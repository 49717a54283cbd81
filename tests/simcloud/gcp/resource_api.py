"""The REST calls with which Google's real provider creates, reads and deletes the resources of an export.

Each body is checked against Google's discovery document, and then becomes what the stand-in provider would have made.
"""

import base64
import dataclasses
import itertools
import json
import re
from urllib.parse import unquote

from tests.simcloud.gcp import discovery, kinds
from tests.simcloud.gcp.iam import USER
from tests.simcloud.web import Refusal, Response, Server

_LINK = "https://www.googleapis.com/compute/v1/"
_NUMBER = "123456789"
_TOKENS = {token.rpartition(":")[2]: token for token in kinds.KINDS}
_COLLECTIONS = {
    "networks": "Network",
    "subnetworks": "Subnetwork",
    "firewalls": "Firewall",
    "resourcePolicies": "ResourcePolicy",
    "instanceTemplates": "InstanceTemplate",
    "instanceGroupManagers": "InstanceGroupManager",
    "instanceGroupManagerResizeRequests": "ResizeRequest",
    "serviceAccounts": "Account",
    "roles": "IAMCustomRole",
    "workflows": "Workflow",
    "jobs": "Job",
    "secrets": "Secret",
    "buckets": "Bucket",
}
_VARIABLES = {
    "IAM_BETA": "iam",
    "RESOURCE_MANAGER": "cloudresourcemanager",
    "WORKFLOWS": "workflows",
    "CLOUD_SCHEDULER": "cloudscheduler",
    "SECRET_MANAGER": "secretmanager",
    "COMPUTE": "compute",
    "STORAGE": "storage",
}


def _path(link):
    return link[link.index("projects/") :]


def _without_nulls(value):
    """The provider sends null for what is unset, which Google's APIs take as absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value


def _template(body):
    given = body["properties"]
    inputs = {
        "machineType": given["machineType"],
        "scheduling": {"automaticRestart": False} | given["scheduling"],
        "disks": [disk | disk["initializeParams"] for disk in given["disks"]],
        "networkInterfaces": [one | {"subnetwork": _path(one["subnetwork"])} for one in given["networkInterfaces"]],
        "serviceAccount": given["serviceAccounts"][0],
        "metadata": {item["key"]: item["value"] for item in given["metadata"]["items"]},
    }
    for disk in inputs["disks"]:
        disk |= {"diskSizeGb": int(disk["diskSizeGb"]), "sourceImage": _path(disk["sourceImage"])}
    if affinity := given.get("reservationAffinity"):
        inputs["reservationAffinity"] = {"type": affinity["consumeReservationType"]}
    if duration := inputs["scheduling"].get("maxRunDuration"):
        inputs["scheduling"]["maxRunDuration"] = {"seconds": int(duration["seconds"])}
    if accelerators := given.get("guestAccelerators"):
        inputs["guestAccelerators"] = [
            {"type": one["acceleratorType"], "count": one["acceleratorCount"]} for one in accelerators
        ]
    for name in given.get("resourcePolicies", ()):  # a template is global, so it has only the name
        region = inputs["networkInterfaces"][0]["subnetwork"].partition("/subnetworks/")[0]
        inputs["resourcePolicies"] = f"{region}/resourcePolicies/{name}"
    return {"name": body["name"]} | inputs


def _inputs(kind, body, request):
    match kind:
        case "InstanceTemplate":
            return _template(body)
        case "InstanceGroupManager":
            versions = [{"instanceTemplate": _path(body["versions"][0]["instanceTemplate"])}]
            inputs = {key: body[key] for key in ("name", "baseInstanceName")}
            if policy := body.get("instanceLifecyclePolicy"):
                inputs["instanceLifecyclePolicy"] = {"defaultActionOnFailure": policy["defaultActionOnFailure"]}
            return inputs | {"versions": versions, "targetSize": body.get("targetSize", 0)}
        case "ResizeRequest":
            return body | {"instanceGroupManager": request.path.split("/")[-2]}
        case "Subnetwork" | "Firewall":
            return body | {"network": _path(body["network"])}
        case "Account":
            return {"accountId": body["accountId"]}
        case "IAMCustomRole":
            return {"roleId": body["roleId"], "permissions": body["role"]["includedPermissions"]}
        case "Workflow":
            return body | {"name": request.query["workflowId"], "deletionProtection": False}
        case "Job":
            return body | {"name": body["name"].rpartition("/")[2]}
        case "Secret":
            return {"secretId": request.query["secretId"]}
    return body


class ResourceApi:
    def __init__(self, cloud):
        self._cloud, self._bodies, self._policies = cloud, {}, {}
        self._ids = itertools.count(1)
        self._server = Server(self._answer, cloud.complaints)
        self.env = {
            f"GOOGLE_{name}_CUSTOM_ENDPOINT": f"{self._server.url}/{api}/v1/" for name, api in _VARIABLES.items()
        }
        self.env["GOOGLE_OAUTH_ACCESS_TOKEN"] = cloud.iam.token(USER)

    def close(self):
        self._server.close()

    def _answer(self, request):
        assert self._cloud.iam.who(request) == USER
        path = (
            request.path.rstrip("/")
            .replace("/v1/v1/", "/v1/")
            .replace(f"/projects/{_NUMBER}/", f"/projects/{self._cloud.project}/")
        )
        if re.match(r"(/upload)?/storage/v1/b/[^/]+/o\b", path):
            return self._cloud.storage.json(USER, request)
        api = path.split("/")[1]
        body = _without_nulls(request.json())
        path = path if api in ("compute", "storage") else path.removeprefix(f"/{api}")
        request = dataclasses.replace(request, path=path, body=json.dumps(body).encode() if body else b"")
        method, at = discovery.route(api, request)
        *_, collection, verb = method.split(".")
        resource = at["bucket"] if "bucket" in at else _path(unquote(path)) if "projects/" in path else ""
        numbered = (path for path, body in self._bodies.copy().items() if resource.endswith(f"/{body.get('id')}"))
        resource = next(numbered, resource) if api == "compute" else resource.partition(":")[0]
        return Response.json(self._call(api, collection, verb, resource, at, request))

    def _call(self, api, collection, verb, resource, at, request):
        cloud = self._cloud
        match collection, verb:
            case _, "getIamPolicy" | "setIamPolicy":
                return self._policy(at.get("bucket"), request.json() if verb == "setIamPolicy" else None)
            case "projects", "get":
                return {"id": _NUMBER, "projectId": cloud.project, "projectNumber": _NUMBER, "name": cloud.project}
            case "zones", "get":
                return {"name": at["zone"], "region": f"{_LINK}regions/{at['zone'].rpartition('-')[0]}"}
            case "images", _:
                return cloud.compute.answer(USER, f"compute.images.{verb}", at, request)
            case "instanceGroupManagers", "listManagedInstances":
                return {"managedInstances": cloud.compute.groups[resource.rpartition("/")[0]].listed()}
            case ("secrets", "addVersion") | ("versions", _):
                return self._secret_version(verb, resource, request)
            case "jobs", "resume":
                return self._read(resource)
            case "anywhereCaches", "list":
                return {}
            case _, "insert" | "create":
                return self._create(api, _COLLECTIONS[collection], at, request)
            case _, "get" if collection in _COLLECTIONS:
                return self._read(resource)
            case _, "delete":
                self._read(resource)
                cloud.delete(_TOKENS[_COLLECTIONS[collection]], resource)
                return self._operation(api, resource)
        raise AssertionError(f"the simulated cloud does not serve {collection}.{verb}")

    def _operation(self, api, resource):
        if api == "compute":
            return {
                "kind": "compute#operation",
                "name": "done",
                "status": "DONE",
                "targetLink": _LINK + resource,
                "targetId": self._bodies[resource]["id"],
            }
        return {"name": "operations/done", "done": True, "response": self._bodies.get(resource, {})}

    def _create(self, api, kind, at, request):
        body, cloud = request.json(), self._cloud
        place = {"project": cloud.project, "region": at.get("region") or at.get("locationsId"), "zone": at.get("zone")}
        if kind == "Workflow" and not cloud.of_kind("ServiceIdentity"):  # the export's README has the command for it
            cloud.create(_TOKENS["ServiceIdentity"], {"project": cloud.project, "service": "workflows.googleapis.com"})
        resource, outputs = cloud.add(USER, _TOKENS[kind], _inputs(kind, body, request) | place)
        stored = body.get("serviceAccount") if kind == "Account" else body.get("role", body)
        if api == "compute":
            stored |= {"selfLink": _LINK + resource, "id": str(next(self._ids)), "status": {"isStable": True}}
            if kind in ("ResourcePolicy", "Subnetwork"):
                stored |= {"status": "READY", "region": f"{_LINK}regions/{place['region']}"}
            if kind == "InstanceGroupManager":
                stored |= {"zone": f"{_LINK}zones/{place['zone']}", "status": {"isStable": True, "versionTarget": {}}}
        elif kind == "Bucket":
            stored |= {"id": resource, "projectNumber": _NUMBER}
        else:
            stored |= {"name": resource} | {"Job": {"state": "ENABLED"}, "Workflow": {"state": "ACTIVE"}}.get(kind, {})
        if kind == "Account":
            stored |= {"email": outputs["email"], "projectId": cloud.project, "uniqueId": "1"}
        self._bodies[resource] = stored
        return self._operation(api, resource) if api in ("compute", "workflows") else stored

    def _read(self, resource):
        resource = resource.replace("projects/-/", f"projects/{self._cloud.project}/")
        is_deleted_secret = "/secrets/" in resource and resource.rpartition("/")[2] not in self._cloud.secrets
        if resource not in self._cloud.resources or (is_deleted_secret and f"{resource}/versions/1" in self._bodies):
            self._cloud.forget(resource)
            raise Refusal(404, f"The resource '{resource}' was not found")
        return self._bodies[resource]

    def _secret_version(self, verb, resource, request):
        secret = resource.partition("/versions/")[0]
        self._read(secret)
        version = {"name": f"{secret}/versions/1".replace(self._cloud.project, _NUMBER, 1), "state": "ENABLED"}
        if verb == "addVersion":
            self._bodies[f"{secret}/versions/1"] = request.json()
            self._cloud.secrets[secret.rpartition("/")[2]] = base64.b64decode(
                request.json()["payload"]["data"]
            ).decode()
        return version | self._bodies[f"{secret}/versions/1"] if verb == "access" else version

    def _policy(self, bucket, change):
        cloud, kind = self._cloud, "BucketIAMMember" if bucket else "IAMMember"
        where = {"bucket": bucket} if bucket else {"project": cloud.project}
        if change is not None:
            self._policies[bucket] = change.get("policy", change)
            wanted = [
                where | {"member": member} | {key: binding[key] for key in binding.keys() & {"role", "condition"}}
                for binding in self._policies[bucket].get("bindings", ())
                for member in binding["members"]
            ]
            for resource, inputs in cloud.of_kind(kind).items():
                if inputs not in wanted:
                    cloud.forget(resource)
            for inputs in wanted:
                cloud.add(USER, _TOKENS[kind], inputs)
        return self._policies.get(bucket, {}) | {"etag": "BwY="}
