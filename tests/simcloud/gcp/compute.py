"""Compute Engine: managed instance groups, and the REST calls about them, machine types and images."""

import re
import secrets
import threading
import time
from dataclasses import dataclass

from tests.simcloud.gcp import rules
from tests.simcloud.gcp.vm import Vm
from tests.simcloud.machine import SOFT_OFF
from tests.simcloud.web import Refusal

ZONES = ("us-central1-a", "us-central1-b", "us-central1-c", "europe-west4-a")
_LINK = "https://www.googleapis.com/compute/v1/"
_PUBLIC_IMAGES = {
    ("deeplearning-platform-release", "pytorch-2-9-cu129-ubuntu-2404-nvidia-580"): 100,
    ("ubuntu-os-accelerator-images", "ubuntu-accelerator-2404-amd64-with-nvidia-580"): 10,
    ("ubuntu-os-cloud", "ubuntu-2404-lts-amd64"): 10,
}


@dataclass(frozen=True)
class Image:
    family: str | None
    size_gb: int


class Group:
    """It is made before any of its VMs, and keeps trying to have them all."""

    def __init__(self, compute, inputs, template):
        self.zone, self.template = inputs["zone"], template
        self.names = sorted(f"{inputs['baseInstanceName']}-{secrets.token_hex(2)}" for _ in range(inputs["targetSize"]))
        self.vms, self.errors = {}, {}
        self.deleting = False
        self._compute = compute

    def repair(self):
        for name in set(self.names) - self.vms.keys():
            disk = self.template["disks"][0]
            image = self._compute.images.get(disk["sourceImage"])
            if error := self._compute.zone_errors.get(self.zone):
                self.errors[name] = error
            elif image is None:
                self.errors[name] = ("RESOURCE_NOT_FOUND", f"The resource '{disk['sourceImage']}' was not found")
            elif disk["diskSizeGb"] < image.size_gb:
                self.errors[name] = ("INVALID_USAGE", "The disk cannot be smaller than the image")
            else:
                self.vms[name] = Vm(self._compute.cloud, name, self.zone, self.template, self._compute.software)

    def lose(self, name, patience):
        """The replacement has the same name and an empty disk."""
        self.vms[name].delete(patience)
        del self.vms[name]
        if not self.template["disks"][0].get("autoDelete"):
            self._compute.stray_disks.append(name)

    def described(self, name):
        if name in self.vms:
            return {"name": name, "instanceStatus": "RUNNING", "currentAction": "NONE"}
        errors = [dict(zip(("code", "message"), self.errors[name], strict=True))] if name in self.errors else []
        return {"name": name, "currentAction": "CREATING", "lastAttempt": {"errors": {"errors": errors}}}


class Compute:
    def __init__(self, cloud, software):
        self.cloud = cloud
        self.software = software
        self.groups = {}
        self.stray_disks = []
        self.zone_errors = {}
        """For a zone, the code and message with which every VM fails there."""
        self.not_offered = set()
        """Pairs of a zone and a machine type or accelerator."""
        self.images = {
            f"projects/{project}/global/images/{family}-v20261201": Image(family, size)
            for (project, family), size in _PUBLIC_IMAGES.items()
        }
        self._lock = threading.RLock()

    @property
    def vms(self):
        return [vm for group in list(self.groups.values()) for _, vm in sorted(group.vms.copy().items())]

    def billing(self):
        """A group with no VM yet counts, since it would get one."""
        return [*self.groups, *(vm.name for vm in self.vms), *self.stray_disks]

    def tick(self):
        with self._lock:
            for path, group in list(self.groups.items()):
                if not group.deleting:
                    group.repair()
                    continue
                for name in list(group.vms):
                    group.lose(name, SOFT_OFF)
                self.cloud.forget(path)
                del self.groups[path]

    def add_group(self, path, inputs, template):
        rules.check_group(inputs, template)
        self.groups[path] = Group(self, inputs, template)

    def delete_group(self, path):
        """As Pulumi's provider does it: this returns when the group is gone."""
        if group := self.groups.get(path):
            group.deleting = True
        while path in self.groups and not self.cloud.closed.is_set():
            time.sleep(0.02)

    def preempt(self, vm, notice):
        """The VM has `notice` seconds to its soft-off. With None it just vanishes."""
        if notice is not None:
            vm.give_notice()
            time.sleep(notice)
        with self._lock:
            for group in self.groups.values():
                if group.vms.get(vm.name) is vm:
                    group.lose(vm.name, 0 if notice is None else SOFT_OFF)

    def close(self):
        with self._lock:
            for vm in self.vms:
                vm.delete()
            self.groups.clear()

    def answer(self, who, method, at, request):
        _, collection, verb = method.split(".")
        permission = {"aggregatedList": "list", "listManagedInstances": "get"}.get(verb, verb)
        if collection != "images":  # the public ones are anyone's to read
            self.cloud.require_project(at["project"])
            self.cloud.iam.require(who, f"compute.{collection}.{permission}")
        match collection, verb:
            case "machineTypes" | "acceleratorTypes", "aggregatedList":
                return self._offers(collection, request.query)
            case "images", "get" | "getFromFamily":
                return self._image(at)
            case "instanceGroupManagers", _:
                return self._group(who, verb, at)
        raise AssertionError(f"the simulated cloud does not serve {method}")

    def _offers(self, collection, query):
        """One zone on each page, so that a client which ignores paging is found out."""
        name, page = re.fullmatch(r'name = "(.+)"', query["filter"])[1], int(query.get("pageToken", 0))
        exists = rules.is_machine(name) if collection == "machineTypes" else name in rules.N1_GPUS
        offered = exists and (ZONES[page], name) not in self.not_offered
        found = {collection: [{"name": name}]} if offered else {"warning": {"code": "NO_RESULTS_ON_PAGE"}}
        more = {"nextPageToken": str(page + 1)} if ZONES[page + 1 :] else {}
        return {"items": {f"zones/{ZONES[page]}": found}, **more}

    def _image(self, at):
        for path, image in self.images.items():
            project, name = path.split("/")[1::3]
            if project == at["project"] and (name == at["image"] if "image" in at else image.family == at["family"]):
                return {"name": name, "selfLink": _LINK + path, "diskSizeGb": str(image.size_gb), "status": "READY"}
        raise Refusal(404, "The resource was not found")

    def _group(self, who, verb, at):
        path = "projects/{project}/zones/{zone}/instanceGroupManagers/{instanceGroupManager}".format(**at)
        if (group := self.groups.get(path)) is None:
            raise Refusal(404, f"The resource '{path}' was not found")
        if verb == "listManagedInstances":
            return {"managedInstances": list(map(group.described, group.names))}
        if verb == "get":
            return {"selfLink": _LINK + path, "targetSize": len(group.names)}
        assert verb == "delete"
        self.cloud.iam.require(who, "compute.instanceGroups.delete")
        if group.deleting:
            raise Refusal(400, f"The resource '{path}' is not ready")
        group.deleting = True
        return {"kind": "compute#operation", "status": "RUNNING"}
