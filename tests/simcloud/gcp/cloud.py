"""The project as a whole: its endpoints, and what the stand-in provider does in it."""

import base64
import copy
import dataclasses
import json
import re
from urllib.parse import unquote

from tests.simcloud.base import SimulatedCloud
from tests.simcloud.clock import TICK
from tests.simcloud.gcp import discovery, kinds, rules
from tests.simcloud.gcp.compute import Compute
from tests.simcloud.gcp.iam import ROLES, USER, Iam
from tests.simcloud.gcp.organisation import Organisation
from tests.simcloud.gcp.scheduler import TIMER_REGIONS, Scheduler
from tests.simcloud.gcp.storage import Storage
from tests.simcloud.prices import GcpPrices
from tests.simcloud.provider import Provider, asset_bytes
from tests.simcloud.web import Refusal, Response, Server

_BUCKET = "gcp:storage/bucket:Bucket"
_OTHER_APIS = (
    "secretmanager",
    "serviceusage",
    "cloudresourcemanager",
    "cloudscheduler",
    "cloudbilling",
    "workflowexecutions",
)
_NOT_ON_THE_PROJECT = {
    "storage.buckets.setIamPolicy",
    *(f"storage.objects.{verb}" for verb in ("create", "get", "list", "delete")),
}
"""An Owner has these on each bucket, through the bindings that a bucket is made with."""
_OF_RUNS = ("InstanceGroupManager", "InstanceTemplate", "ResourcePolicy", "ResizeRequest", "Job")
_MUTABLE = {"labels", "permissions", "sourceContents", "httpTarget", "description"}


class Gcp(SimulatedCloud):
    name = "gcp"
    project = "acme-ml"

    def __init__(self, folder, software, snapshot=({}, {}, {})):
        resources, buckets, baked = copy.deepcopy(snapshot)
        super().__init__(folder, resources, baked)
        self.iam = Iam(self)
        self.organisation = Organisation()
        self.prices = GcpPrices()
        self.blocked_roles = set()
        """The ids of roles that were deleted over seven days ago."""
        self.storage = Storage(self.iam, buckets)
        self.compute = Compute(self, software)
        self.scheduler = Scheduler(self, "Job")
        self._api = Server(self._answer, self.complaints)
        self._backend = Server(self._answer_engine, self.complaints)
        self._provider = Provider(self)
        self.endpoints = {
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{self._api.url}/compute/v1/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": f"{self._api.url}/storage/v1/",
            **{f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}": f"{self._api.url}/{api}/" for api in _OTHER_APIS},
        }
        self.env = self.endpoints | {
            "GOOGLE_CLOUD_PROJECT": self.project,
            "GOOGLE_OAUTH_ACCESS_TOKEN": self.iam.token(USER),
            "STORAGE_EMULATOR_HOST": self._backend.host,
            "PULUMI_DEBUG_PROVIDERS": f"gcp:{self._provider.port}",
        }
        """A launcher's settings."""
        self.every(0.1, self.compute.tick)
        self.every(TICK, self.scheduler.tick)

    def snapshot(self):
        return copy.deepcopy((self.resources, self.storage.buckets, self.baked))

    def objects(self):
        """By bucket and key."""
        return {
            (name, key): blob.data for name, blobs in self.storage.buckets.items() for key, blob in blobs.copy().items()
        }

    def keys(self):
        return list(self.objects())

    def _of_runs(self):
        networks = [path for path in self.resources.copy() if re.search(r"-(host|gpu\d|rdma\d+)(-\d+)?$", path)]
        return [kind for kind in self.kinds() if kind in _OF_RUNS] + networks

    def close(self):
        super().close()
        for part in (self.compute, self._provider, self._api, self._backend):
            part.close()

    def require_project(self, project):
        if project != self.project:
            raise Refusal(403, f"The caller does not have permission on the project {project}")

    def _answer(self, request):
        if (api := request.path.split("/")[1]) in _OTHER_APIS:
            return self.rest(api, dataclasses.replace(request, path=request.path.removeprefix(f"/{api}")))
        if request.path.startswith(("/compute/v1/", "/storage/v1/")):
            return self.rest(request.path.split("/")[1], request)
        try:
            who = self.iam.who(request)
            with self.events.around(_line(who, request)):
                return self.storage.xml(who, request)
        except Refusal as refusal:
            return self.storage.xml_error(refusal)

    def _answer_engine(self, request):
        """Google's Go client sends no token to an emulator."""
        with self.events.around(_line("engine", request)):
            return (self.storage.json if "/storage/v1/" in request.path else self.storage.xml)(USER, request)

    def rest(self, api, request):
        who = self.iam.who(request)
        self.iam.require_api(api)
        with self.events.around(_line(who, request)):
            if re.match(r"(/upload)?/storage/v1/b/[^/]+/o\b", request.path):
                return self.storage.json(who, request)
            method, at = discovery.route(api, request)
            answer = self.compute.answer if api == "compute" else self._other
            return Response.json(answer(who, method, at, request))

    def _other(self, who, method, at, request):
        match method:
            case "storage.buckets.list":
                self.require_project(request.query["project"])
                self.iam.require(who, method)
                names = (name for name in self.of_kind("Bucket") if name.startswith(request.query["prefix"]))
                return {"items": [{"name": name} for name in names]}
            case "storage.buckets.insert":
                self.require_project(request.query["project"])
                self.add(who, _BUCKET, request.json() | {"project": self.project})
            case "storage.buckets.delete":
                self._remove(who, _BUCKET, at["bucket"])
            case "serviceusage.services.get":
                disabled = at["servicesId"].partition(".")[0] in self.iam.disabled_apis
                return {"state": "DISABLED" if disabled else "ENABLED"}
            case "cloudresourcemanager.projects.testIamPermissions":
                return {
                    "permissions": sorted(set(request.json()["permissions"]) - self.iam.denied - _NOT_ON_THE_PROJECT)
                }
            case "cloudresourcemanager.projects.getEffectiveOrgPolicy":
                discovery.check_body(
                    "cloudresourcemanager",
                    "OrgPolicy",
                    policy := self.organisation.effective(request.json()["constraint"]),
                )
                return policy
            case "storage.buckets.get" | "storage.buckets.getIamPolicy" | "storage.buckets.testIamPermissions":
                return self._bucket(method.rpartition(".")[2], at["bucket"], request)
            case "cloudbilling.services.skus.list":
                assert at["servicesId"] == "6F81-5844-456A"
                return self.prices.page(request.query)
            case "cloudscheduler.projects.locations.list":
                return {"locations": [{"locationId": region} for region in TIMER_REGIONS]}
            case "workflowexecutions.projects.locations.workflows.executions.list":
                return self.scheduler.executions(request)
            case _ if method.startswith("secretmanager."):
                return self._secret(who, method.rpartition(".")[2], at, request)
            case "cloudscheduler.projects.locations.jobs.get" | "cloudscheduler.projects.locations.jobs.patch":
                self.iam.require(who, f"cloudscheduler.jobs.{'get' if request.method == 'GET' else 'update'}")
                if (job := self.resources.get(request.path.removeprefix("/v1/"))) is None:
                    raise Refusal(404, "Job not found.")
                target = job[1]["httpTarget"]
                if request.query.get("updateMask") == "httpTarget.body":
                    target["body"] = request.json()["httpTarget"]["body"]
                return {"httpTarget": target, "state": "ENABLED", "status": self.scheduler.status(job[1])}
            case "cloudscheduler.projects.locations.jobs.delete":
                self._remove(who, "gcp:cloudscheduler/job:Job", request.path.removeprefix("/v1/"))
            case _:
                raise AssertionError(f"the simulated cloud does not serve {method}")
        return {"kind": method}

    def supply_bucket(self, name, **settings):
        """Makes what a platform team would have. Soft delete is on by default."""
        defaults = {"softDeletePolicy": {"retentionDurationSeconds": "604800"}}
        self.resources[name], self.storage.buckets[name] = (_BUCKET, {"name": name, **defaults, **settings}), {}

    def _bucket(self, verb, name, request):
        if name not in self.storage.buckets:
            raise Refusal(404, "The specified bucket does not exist.")
        if verb == "get":
            discovery.check_body("storage", "Bucket", self.resources[name][1])
            return self.resources[name][1]
        if verb == "testIamPermissions":
            return {"permissions": sorted({right for _, right in request.pairs} - self.iam.denied)}
        bound = (one for one in self.of_kind("BucketIAMMember").values() if one["bucket"] == name)
        return {"bindings": [{"role": one["role"], "members": [one["member"]]} for one in bound]}

    def _secret(self, who, verb, at, request):
        self.require_project(at["projectsId"])
        name = at.get("secretsId") or request.query["secretId"]
        right = {"addVersion": "versions.add", "access": "versions.access", "patch": "secrets.update"}.get(
            verb, f"secrets.{verb}"
        )
        self.iam.require(who, f"secretmanager.{right}", name=f"projects/123456789/secrets/{name}")
        if (name in self.secrets) == (verb == "create"):
            raise Refusal(409 if verb == "create" else 404, f"Secret [{name}]")
        if verb == "create":
            self.organisation.check_secret(request.json()["replication"])
        if verb == "access":
            return {"payload": {"data": base64.b64encode(self.secrets[name].encode()).decode()}}
        if verb == "delete":
            del self.secrets[name]
        elif verb != "patch":
            self.secrets[name] = base64.b64decode(request.json().get("payload", {}).get("data", "")).decode()
        return {}

    def provider_error(self, refusal):
        return f"1 error occurred:\n\t* googleapi: Error {refusal.status}: {refusal}\n"

    def must_replace(self, token, key):
        return key not in _MUTABLE

    def create(self, token, inputs):
        with self.events.around(f"provider create {token.rpartition(':')[2]}"):
            self.iam.require_api(kinds.KINDS[token].api)
            self.require_project(inputs.get("project", self.project))
            kinds.check(token, inputs)
            return self.add(USER, token, inputs)

    def read(self, token, resource_id):
        with self.events.around(f"provider read {token.rpartition(':')[2]}"):
            return self.resources.get(resource_id, (None, None))[1]

    def update(self, token, resource_id, inputs):
        kinds.check(token, inputs)
        self.resources[resource_id] = (token, _outputs(token, resource_id, inputs))
        return self.resources[resource_id][1]

    def delete(self, token, resource_id):
        with self.events.around(f"provider delete {token.rpartition(':')[2]}"):
            if resource_id in self.resources:  # the provider takes a 404 for success
                self._remove(USER, token, resource_id)

    def add(self, who, token, inputs):
        kind, name = kinds.KINDS[token], token.rpartition(":")[2]
        resource_id = kind.id.format(**inputs)
        self.iam.require(who, kind.permission)
        repeatable = name.endswith(("IAMMember", "ServiceIdentity"))
        if not repeatable and (resource_id in self.resources or resource_id in self.storage.buckets):
            raise Refusal(409, f"The resource '{resource_id}' already exists")
        for reference in self._references(name, inputs):
            if reference not in self.resources:
                raise Refusal(400, f"The resource '{reference}' was not found")
        if name in ("InstanceTemplate", "Instance", "Job", "Workflow"):
            self.iam.require(who, "iam.serviceAccounts.actAs")
        if name == "Workflow" and not self.of_kind("ServiceIdentity"):
            raise Refusal(400, "Workflows service agent does not exist")
        if name == "Subnetwork" and any(
            (inputs["network"], inputs["ipCidrRange"]) == (one.get("network"), one["ipCidrRange"])
            for one in self.of_kind(name).values()
        ):
            raise Refusal(400, "Invalid IPCidrRange: it conflicts with an existing subnetwork")
        if name == "Job" and inputs["region"] not in TIMER_REGIONS:
            raise Refusal(400, f"Location '{inputs['region']}' is not a valid location.")
        if name == "IAMCustomRole" and inputs["roleId"] in self.blocked_roles:
            raise Refusal(400, f"You can't create a role_id ({inputs['roleId']}) which has been marked for deletion.")
        if name == "InstanceTemplate":
            rules.check_template(inputs)
        if name == "InstanceGroupManager":
            self.compute.add_group(resource_id, inputs, self.resources[inputs["versions"][0]["instanceTemplate"]][1])
        if name == "ResizeRequest":
            self.compute.add_request(resource_id, inputs)
        if name == "Instance":
            self.compute.add_builder(resource_id, inputs)
        if name == "Image":
            self.baked[resource_id] = self.compute.capture(inputs)
        if name == "BucketObject":
            data = inputs["content"].encode() if "content" in inputs else asset_bytes(inputs["source"])
            self.storage.put(who, inputs["bucket"], inputs["name"], data, inputs["contentType"])
        if name == "SecretVersion":
            self.secrets[inputs["secret"].rpartition("/")[2]] = inputs["secretData"]
        if name == "Bucket":
            self.storage.buckets[resource_id] = {}
        self.resources[resource_id] = (token, _outputs(token, resource_id, inputs))
        return resource_id, self.resources[resource_id][1]

    def _references(self, name, inputs):
        """The ids of the resources that have to exist first."""

        def account(email):
            return f"projects/{self.project}/serviceAccounts/{email.removeprefix('serviceAccount:')}"

        match name:
            case "IAMMember" | "BucketIAMMember":
                role = None if inputs["role"] in ROLES else inputs["role"]
                found = [account(inputs["member"]), role, inputs.get("bucket")]
            case "InstanceTemplate" | "Instance":
                subnets = (nic["subnetwork"] for nic in inputs["networkInterfaces"])
                found = [account(inputs["serviceAccount"]["email"]), *subnets, inputs.get("resourcePolicies")]
            case "InstanceGroupManager":
                found = [inputs["versions"][0]["instanceTemplate"], *inputs.get("resourcePolicies", {}).values()]
            case "Job":
                found = [account(inputs["httpTarget"]["oauthToken"]["serviceAccountEmail"])]
            case _:
                found = [inputs.get("network"), inputs.get("serviceAccount")]
        return list(filter(None, found))

    def _remove(self, who, token, resource_id):
        self.iam.require(who, kinds.KINDS[token].permission.replace(".create", ".delete"))
        if resource_id not in self.resources:
            raise Refusal(404, f"The resource '{resource_id}' was not found")
        for other, (other_token, state) in self.resources.copy().items():
            if token.startswith("gcp:compute/") and other_token.startswith("gcp:compute/"):  # noqa: SIM102
                if (
                    other != resource_id
                    and resource_id not in self.baked
                    and json.dumps(resource_id) in json.dumps(state)
                ):
                    raise Refusal(400, f"The resource '{resource_id}' is already being used by '{other}'")
        if token.endswith(":Workflow") and self.resources[resource_id][1].get("deletionProtection", True):
            raise Refusal(400, "cannot destroy workflow without setting deletion_protection=false")
        if token == _BUCKET:
            if self.storage.buckets[resource_id] and not self.resources[resource_id][1].get("forceDestroy"):
                raise Refusal(409, "The bucket you tried to delete is not empty.")
            del self.storage.buckets[resource_id]
        self.compute.delete_group(resource_id)
        self.compute.delete_builder(resource_id)
        self.baked.pop(resource_id, None)
        self.forget(resource_id)


def _line(who, request):
    who = who.split("-")[1] if who.startswith("trainctl-") else who
    name = f"/{request.query['name']}" if "uploadType" in request.query and "name" in request.query else ""
    return f"{who} {request.method} {unquote(request.path)}{name}"


def _outputs(token, resource_id, inputs):
    if token.endswith(":Account"):
        email = resource_id.rpartition("/")[2]
        return inputs | {"name": resource_id, "email": email, "member": f"serviceAccount:{email}"}
    return inputs | {"name": resource_id} if token.endswith(":IAMCustomRole") else inputs
