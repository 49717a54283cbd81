"""Compute Engine: managed instance groups, and the REST calls about them, machine types and images."""

import math
import re
import secrets
import time

from tests.simcloud.gcp import discovery, rules
from tests.simcloud.gcp.reservations import Reservations
from tests.simcloud.gcp.vm import Vm
from tests.simcloud.hardware import Hardware
from tests.simcloud.hosts import CREATING, DELETING, Fleet
from tests.simcloud.machine import SOFT_OFF, Image
from tests.simcloud.web import Refusal

ZONES = ("us-central1-a", "us-central1-b", "us-central1-c", "us-east4-a", "us-east4-b", "europe-west4-a", "us-east5-a")
_LINK = "https://www.googleapis.com/compute/v1/"
_PUBLIC_IMAGES = {
    f"projects/{project}/global/images/{family}-v20261201": Image(size, driver, family=family)
    for project, family, size, driver in [
        ("deeplearning-platform-release", "pytorch-2-9-cu129-ubuntu-2404-nvidia-580", 100, "580.95.05"),
        ("ubuntu-os-accelerator-images", "ubuntu-accelerator-2404-amd64-with-nvidia-580", 10, "580.95.05"),
        ("ubuntu-os-cloud", "ubuntu-2404-lts-amd64", 10, None),
    ]
}
_REGIONAL_METRICS = (
    "CPUS",
    "PREEMPTIBLE_CPUS",
    "NVIDIA_T4_GPUS",
    "PREEMPTIBLE_NVIDIA_T4_GPUS",
    "NVIDIA_A100_GPUS",
    "NVIDIA_L4_GPUS",
    "INSTANCE_GROUP_MANAGERS",
    "N2_CPUS",
    "IN_USE_ADDRESSES",
    "SSD_TOTAL_GB",
)


class Group:
    """It is made before any of its VMs, and keeps trying to have them all."""

    def __init__(self, compute, inputs, template):
        self.zone, self.template, self._base = inputs["zone"], template, inputs["baseInstanceName"]
        self.names, self.vms, self.errors = [], {}, {}
        self.staging, self.stopping = {}, {}
        """For a VM that is changing, when that will be done."""
        self.deleting = False
        self.inputs, self.requests = inputs, {}
        self.ends = math.inf
        """When its flex-start time is over."""
        self._compute = compute
        self.resize(inputs["targetSize"])

    def resize(self, size):
        new = sorted(f"{self._base}-{secrets.token_hex(2)}" for _ in range(size - len(self.names)))
        self.names = (self.names + new)[:size]

    def _grant_requests(self):
        """A request waits for room for all of its VMs, with no time limit."""
        for name, request in self.requests.items():
            if request["state"] == "ACCEPTED" and not self._compute.shortage(self.zone, name, request["resizeBy"] - 1):
                request["state"] = "SUCCEEDED"
                self.resize(len(self.names) + request["resizeBy"])
                self.ends = self._compute.cloud.now() + int(request["requestedRunDuration"]["seconds"])
        if self._compute.cloud.now() > self.ends:
            self.resize(0)

    def repair(self):
        self._grant_requests()
        names, now = [] if self.deleting else self.names, time.monotonic()
        self.staging = {name: due for name, due in self.staging.items() if name in names}
        for name in self.vms.keys() - set(names):
            if now > self.stopping.setdefault(name, now + DELETING):
                self.lose(name, SOFT_OFF)
        for name in (name for name in names if name not in self.vms):
            disk = self.template["disks"][0]
            image = self._compute.image(disk["sourceImage"])
            if name in self.staging:
                if now > self.staging[name]:
                    self.vms[name] = Vm(self._compute.cloud, name, self.zone, self.template, image, self._hardware())
                    del self.staging[name]
            elif error := self._shortage(name):
                self.errors[name] = error
            elif objection := self._compute.cloud.organisation.objection_to_vm(self.template):
                self.errors[name] = ("CONDITION_NOT_MET", objection)
            elif image is None:
                self.errors[name] = ("RESOURCE_NOT_FOUND", f"The resource '{disk['sourceImage']}' was not found")
            elif disk["diskSizeGb"] < image.size_gb:
                self.errors[name] = ("INVALID_USAGE", "The disk cannot be smaller than the image")
            else:
                self.staging[name] = now + CREATING
                self.errors.pop(name, None)

    def _shortage(self, name):
        allocated = len(self.vms) + len(self.staging)
        if self.template.get("reservationAffinity", {}).get("type") == "SPECIFIC_RESERVATION":
            return self._compute.reservations.objection(self.zone, self.template, allocated)
        return self._compute.shortage(self.zone, name, allocated)

    def _hardware(self):
        subnets = (self._compute.cloud.resources[nic["subnetwork"]][1] for nic in self.template["networkInterfaces"])
        return rules.hardware(self.template, (subnet.get("ipCidrRange", "10.0.0.0/20") for subnet in subnets))

    def lose(self, name, patience):
        """The replacement has the same name and an empty disk."""
        self.stopping.setdefault(name, 0)
        self.vms[name].delete(patience)
        del self.vms[name], self.stopping[name]
        if self.inputs.get("instanceLifecyclePolicy", {}).get("defaultActionOnFailure") == "DO_NOTHING":
            self.names = [other for other in self.names if other != name]
        if not self.template["disks"][0].get("autoDelete"):
            self._compute.stray_disks.append(name)

    def listed(self):
        return list(map(self._described, dict.fromkeys([*self.names, *self.vms.copy()])))

    def _described(self, name):
        if name in self.stopping:
            return {"name": name, "instanceStatus": "STOPPING", "currentAction": "DELETING"}
        if name in self.staging:
            return {"name": name, "instanceStatus": "STAGING", "currentAction": "CREATING"}
        if name in self.vms:
            return {"name": name, "instanceStatus": "RUNNING", "currentAction": "NONE"}
        errors = [dict(zip(("code", "message"), self.errors[name], strict=True))] if name in self.errors else []
        return {"name": name, "currentAction": "CREATING", "lastAttempt": {"errors": {"errors": errors}}}


def _partial(value, paths):
    """Keeps the fields that a request names, each as a list of keys."""
    if isinstance(value, list):
        return [_partial(item, paths) for item in value]
    if [] in paths:
        return value
    wanted = {path[0] for path in paths} & value.keys()
    return {key: _partial(value[key], [path[1:] for path in paths if path[0] == key]) for key in wanted}


class Compute(Fleet):
    def __init__(self, cloud, software):
        super().__init__(cloud, software)
        self.stray_disks = []
        self.reservations = Reservations(cloud)

    def billing(self):
        return super().billing() + self.stray_disks

    def image(self, path):
        return (_PUBLIC_IMAGES | self.cloud.baked).get(self._exact(path))

    def _exact(self, path):
        folder, _, family = path.partition("/family/")
        return next((p for p, found in _PUBLIC_IMAGES.items() if p.startswith(folder) and found.family == family), path)

    def add_builder(self, path, inputs):
        disk = inputs["bootDisk"]["initializeParams"]
        if (image := self.image(disk["image"])) is None or disk["size"] < image.size_gb:
            raise Refusal(400, f"The image {disk['image']} is missing, or larger than the disk")
        if objection := self.cloud.organisation.objection_to_vm(inputs):
            raise Refusal(412, objection)
        if error := self.builder_errors.get(inputs["zone"]) or self.builder_errors.get(inputs["machineType"]):
            raise Refusal(503, error[1])
        vm = Vm(self.cloud, inputs["name"], inputs["zone"], inputs, image, Hardware())
        limit = inputs.get("scheduling", {})
        lasts = limit["maxRunDuration"]["seconds"] if limit.get("instanceTerminationAction") == "DELETE" else 10**9
        vm.ends, vm.size_gb = self.cloud.now() + lasts, disk["size"]
        self.builders[path] = vm

    def capture(self, inputs):
        vm = self.builders.get(inputs["sourceDisk"].replace("/disks/", "/instances/"))
        if not (vm and vm.stopped):
            raise Refusal(400, f"The disk '{inputs['sourceDisk']}' is missing, or in use by a running VM")
        return vm.machine.capture(vm.size_gb)

    def tick(self):
        with self.lock:
            for path, vm in list(self.builders.items()):
                if not vm.stopped and self.cloud.now() > vm.ends:
                    self.delete_builder(path)
            for path, group in list(self.groups.items()):
                group.repair()
                if group.deleting and not group.vms:
                    for resource in [*(f"{path}/resizeRequests/{name}" for name in group.requests), path]:
                        self.cloud.forget(resource)
                    del self.groups[path]

    def add_group(self, path, inputs, template):
        rules.check_group(inputs, template)
        if len(template["networkInterfaces"]) > 1:
            rules.check_networks(
                inputs["zone"], template, *map(self.cloud.of_kind, ("Subnetwork", "Network", "Firewall"))
            )
        self.groups[path] = Group(self, inputs, template)

    def add_request(self, path, inputs):
        if (group := self.groups.get(path.partition("/resizeRequests/")[0])) is None:
            raise Refusal(404, "The resource was not found")
        rules.check_request(inputs, group.inputs, group.template)
        with self.lock:
            group.requests[inputs["name"]] = inputs | {"state": "ACCEPTED"}

    def delete_group(self, path):
        """As Pulumi's provider does it: this returns when the group is gone."""
        if group := self.groups.get(path):
            group.deleting = True
        while path in self.groups and not self.cloud.closed.is_set():
            time.sleep(0.02)

    def answer(self, who, method, at, request):
        _, collection, verb = method.split(".")
        permission = {"aggregatedList": "list", "listManagedInstances": "get", "resize": "update"}.get(verb, verb)
        if collection == "subnetworks":
            return self._subnet(verb, request)
        if collection == "instanceGroupManagerResizeRequests":
            collection, verb = "instanceGroupManagers", "getResizeRequest"
        if collection != "images":  # the public ones are anyone's to read
            self.cloud.require_project(at["project"])
            self.cloud.iam.require(who, f"compute.{collection}.{permission}")
        match collection, verb:
            case "machineTypes" | "acceleratorTypes", "aggregatedList":
                return self._offers(collection, request.query)
            case "images", "get" | "getFromFamily":
                return self._image(at)
            case "projects", "get":
                return self._quotas(["GPUS_ALL_REGIONS", "CPUS_ALL_REGIONS", "INSTANCE_TEMPLATES", "NETWORKS"])
            case "reservations", "aggregatedList":
                return self.reservations.listed(request.query)
            case "regions", "get":
                return self._quotas(_REGIONAL_METRICS, at["region"])
            case "instances", "simulateMaintenanceEvent" | "reset":
                return self.evict(at["instance"], None if verb == "reset" else 120)
            case "instances", _:
                return self._builder(verb, "projects/{project}/zones/{zone}/instances/{instance}".format(**at))
            case "instanceGroupManagers", "aggregatedList":
                return self._groups(request.query)
            case "instanceGroupManagers", _:
                return self._group(who, verb, at, request.query)
        raise AssertionError(f"the simulated cloud does not serve {method}")

    def _subnet(self, verb, request):
        if request.path.removeprefix("/compute/v1/").removesuffix("/testIamPermissions") not in self.cloud.resources:
            raise Refusal(404, "The resource was not found")
        return (
            {} if verb == "get" else {"permissions": sorted(set(request.json()["permissions"]) - self.cloud.iam.denied)}
        )

    def _offers(self, collection, query):
        """One zone on each page, so that a client which ignores paging is found out."""
        name, page = re.fullmatch(r'name = "(.+)"', query["filter"])[1], int(query.get("pageToken", 0))
        exists = rules.is_machine(name) if collection == "machineTypes" else name in rules.N1_GPUS
        offered = exists and (ZONES[page], name) not in self.not_offered
        found = {collection: [{"name": name}]} if offered else {"warning": {"code": "NO_RESULTS_ON_PAGE"}}
        more = {"nextPageToken": str(page + 1)} if ZONES[page + 1 :] else {}
        return {"items": {f"zones/{ZONES[page]}": found}, **more}

    def _groups(self, query):
        """As the discovery document says of `filter`, `eq` takes a regular expression for the whole field."""
        pattern, page = re.fullmatch(r'name eq "(.+)"', query["filter"])[1], int(query.get("pageToken", 0))
        names = [path.rpartition("/")[2] for path, group in self.groups.copy().items() if group.zone == ZONES[page]]
        groups = [{"name": name} for name in names if re.fullmatch(pattern, name)]
        scope = {"instanceGroupManagers": groups} if groups else {"warning": {"code": "NO_RESULTS_ON_PAGE"}}
        more = {"nextPageToken": str(page + 1)} if ZONES[page + 1 :] else {}
        answer = {"items": {f"zones/{ZONES[page]}": scope}, **more}
        discovery.check_body("compute", "InstanceGroupManagerAggregatedList", answer)
        return answer

    def _quotas(self, metrics, region=None):
        limits = {
            metric: self.quota(metric, region, 0 if "PREEMPTIBLE" in metric else 10**5 if "GB" in metric else 1000)
            for metric in metrics
        }
        answer = {"quotas": [{"metric": metric, "limit": limit, "usage": 0} for metric, limit in limits.items()]}
        discovery.check_body("compute", "Region", answer)
        return answer

    def _image(self, at):
        path = self._exact(f"projects/{at['project']}/global/images/" + (at.get("image") or f"family/{at['family']}"))
        if (image := self.image(path)) is None:
            raise Refusal(404, "The resource was not found")
        return {"selfLink": _LINK + path, "diskSizeGb": str(image.size_gb), "status": "READY"}

    def _builder(self, verb, path):
        if (vm := self.builders.get(path)) is None:
            raise Refusal(404, f"The resource '{path}' was not found")
        if verb == "get":
            return {"status": "TERMINATED" if vm.stopped else "RUNNING"}
        {"stop": vm.stop, "delete": lambda: self.delete_builder(path)}[verb]()
        return {"kind": "compute#operation", "status": "RUNNING"}

    def _group(self, who, verb, at, query):
        path = "projects/{project}/zones/{zone}/instanceGroupManagers/{instanceGroupManager}".format(**at)
        if (group := self.groups.get(path)) is None:
            raise Refusal(404, f"The resource '{path}' was not found")
        if verb == "listManagedInstances":
            answer = {"managedInstances": group.listed()}
            discovery.check_body("compute", "InstanceGroupManagersListManagedInstancesResponse", answer)
            if fields := re.fullmatch(r"(\w+)\((.+)\)", query.get("fields", "")):
                return _partial(answer, [[fields[1], *field.split("/")] for field in fields[2].split(",")])
            return answer
        if verb == "getResizeRequest":
            return {"state": group.requests[at["resizeRequest"]]["state"]}
        if verb == "resize":
            if group.deleting:
                raise Refusal(400, f"The resource '{path}' is not ready")
            group.resize(int(query["size"]))
            return {"kind": "compute#operation", "status": "RUNNING"}
        if verb == "get":
            return {"selfLink": _LINK + path, "targetSize": len(group.names)}
        assert verb == "delete"
        self.cloud.iam.require(who, "compute.instanceGroups.delete")
        if group.deleting:
            raise Refusal(400, f"The resource '{path}' is not ready")
        group.deleting = True
        return {"kind": "compute#operation", "status": "RUNNING"}
