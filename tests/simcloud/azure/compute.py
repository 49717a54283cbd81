"""Scale sets, single VMs and images, and the REST calls about them."""

import itertools
import math
import re
import time
from collections import Counter

from tests.simcloud.azure import rules
from tests.simcloud.azure.vm import Vm
from tests.simcloud.hosts import CREATING, DELETING, Fleet
from tests.simcloud.machine import SOFT_OFF, Image
from tests.simcloud.web import Refusal

VERSIONS = ("24.04.202609010", "24.04.202612010", "9.10.1")
_MARKETPLACE = {
    "canonical:ubuntu-24_04-lts:server": Image(30),
    "microsoft-dsvm:ubuntu-hpc:2404": Image(64, "580.95.05", holds_packages=True),
    "microsoft-dsvm:ubuntu-hpc:2204-v100": Image(64, "580.95.05", holds_packages=True),
}


class ScaleSet:
    """Its VMs' ids are neither in sequence nor ranks, and by itself it replaces none.

    An allocation that fails leaves an instance in the state Failed, which counts towards the capacity.
    """

    def __init__(self, compute, inputs):
        self.inputs, self.vms = inputs, {}
        self.creating, self.deleting = {}, {}
        """For an instance that is changing, when that will be done."""
        self.failed = {}
        self.zone = "-".join([inputs["location"], *inputs.get("zones", [])])
        self._compute, self._ids = compute, itertools.count(1, 3)

    @property
    def instances(self):
        return [name for name in dict.fromkeys([*self.vms, *self.creating, *self.failed]) if name not in self.deleting]

    def resize(self, capacity):
        present, now = self.instances, time.monotonic()
        for name in present[capacity:]:
            self.creating.pop(name, None)
            self.deleting[name] = now + DELETING
        for _ in range(capacity - len(present)):
            self.creating[f"{self.inputs['vmScaleSetName']}_{next(self._ids)}"] = now + CREATING

    def advance(self, now):
        inputs, profile = self.inputs, self.inputs["virtualMachineProfile"]
        for name in [name for name, due in self.deleting.items() if now > due]:
            if name in self.vms:
                self.vms[name].delete(SOFT_OFF)
            self.vms.pop(name, None), self.failed.pop(name, None), self.deleting.pop(name)
        for name in [name for name, due in self.creating.items() if now > due]:
            is_reserved = len(self.vms) < self._compute.reserved_for(inputs)
            if not is_reserved and (error := self._compute.shortage(self.zone, name, len(self.vms))):
                self.failed[name] = error
            else:
                identities, image = inputs["identity"]["userAssignedIdentities"], self._compute.boot_image(profile)
                self.vms[name] = Vm(self._compute.cloud, name, inputs["sku"]["name"], profile, identities, image)
            del self.creating[name]

    def lose(self, name, patience):
        self.vms[name].delete(patience)
        if self.inputs["virtualMachineProfile"].get("evictionPolicy", "Delete") == "Delete":
            del self.vms[name]  # else it stays, deallocated

    def states(self):
        kinds = {"Succeeded": self.vms, "Creating": self.creating, "Failed": self.failed, "Deleting": self.deleting}
        return {name: state for state, names in kinds.items() for name in names.copy()}

    def view(self):
        counts = Counter(self.states().values())
        summary = [{"code": f"ProvisioningState/{state.lower()}", "count": count} for state, count in counts.items()]
        errors = (
            {"code": f"ProvisioningState/failed/{code}", "message": text} for code, text in self.failed.copy().values()
        )
        view = {"statuses": [next(errors, {"code": "ProvisioningState/succeeded"})]}
        return view | {"virtualMachine": {"statusesSummary": summary}} if summary else view


class Compute(Fleet):
    def boot_image(self, profile):
        reference = profile["storageProfile"]["imageReference"]
        if "id" in reference:
            image = self.cloud.baked.get(reference["id"])
        else:
            image = _MARKETPLACE.get("{publisher}:{offer}:{sku}".format(**reference).lower())
        if image is None or reference.get("version", "latest") not in ("latest", *VERSIONS):
            raise Refusal(404, f"The image {reference} is not available.", "PlatformImageNotFound")
        if profile["storageProfile"]["osDisk"]["diskSizeGB"] < image.size_gb:
            raise Refusal(409, "The disk is smaller than the image.", "OperationNotAllowed")
        return image

    def add_scale_set(self, path, inputs):
        """Unlike GCP's, this returns only once its VMs exist. One that failed stays."""
        rules.check_scale_set(inputs)
        profile = inputs["virtualMachineProfile"]
        self.boot_image(profile)
        self.reserved_for(inputs)
        self._require_in_region(inputs["location"], profile)
        with self.lock:
            self.groups[path] = scale_set = ScaleSet(self, inputs)
            scale_set.resize(inputs["sku"]["capacity"])
            scale_set.advance(math.inf)
        for code, message in scale_set.failed.values():
            raise Refusal(409, message, code)

    def reserved_for(self, inputs):
        """How many of a scale set's VMs have a place. It may have more, with no guarantee."""
        if not (named := inputs["virtualMachineProfile"].get("capacityReservation")):
            return 0
        for one in self.reservations(named["capacityReservationGroup"]["id"]):
            if (one["sku"]["name"], one.get("zones")) == (inputs["sku"]["name"], inputs.get("zones")):
                return one["sku"]["capacity"]
        raise Refusal(409, "The group has no capacity reservation of this size and zone.", "OperationNotAllowed")

    def reservations(self, group):
        return [one for path, one in self.cloud.of_kind("CapacityReservation").items() if path.startswith(f"{group}/")]

    def _require_in_region(self, region, profile):
        (address,) = profile["networkProfile"]["networkInterfaceConfigurations"][0]["ipConfigurations"]
        network = self.cloud.find(address["subnet"]["id"].partition("/subnets/")[0])
        if network.get("location", region) != region:
            raise Refusal(400, f"The subnet is not in {region}.", "InvalidResourceReference")
        if image := profile["storageProfile"]["imageReference"].get("id"):
            replicas = self.cloud.find(image)["publishingProfile"]["targetRegions"]
            if region not in (replica["name"] for replica in replicas):
                raise Refusal(404, f"The gallery image is not available in {region}.", "GalleryImageNotFound")

    def scale_sets(self, folder):
        listed = (one for path, one in self.groups.copy().items() if path.startswith(f"{folder}/"))
        with self.lock:
            return [
                {"name": one.inputs["vmScaleSetName"], "sku": one.inputs["sku"] | {"capacity": len(one.instances)}}
                for one in listed
            ]

    def scale_set(self, path):
        if (scale_set := self.groups.get(path)) is None:
            raise Refusal(404, f"{path} was not found.", "ResourceNotFound")
        return scale_set

    def add_builder(self, path, inputs):
        rules.check_machine(size := inputs["hardwareProfile"]["vmSize"], inputs)
        if error := self.builder_errors.get(size):
            raise Refusal(409, error[1], error[0])
        if self.quota(rules.SIZES[size][1], inputs["location"], 1000) < 4:
            raise Refusal(409, "Operation could not be completed as it exceeds a quota.", "OperationNotAllowed")
        identities, image = inputs["identity"]["userAssignedIdentities"], self.boot_image(inputs)
        self.builders[path] = Vm(self.cloud, inputs["vmName"], size, inputs, identities, image)

    def capture(self, inputs):
        path = inputs["storageProfile"]["source"]["virtualMachineId"]
        if not ((vm := self.builders.get(path)) and vm.generalized):
            raise Refusal(409, f"{path} is missing, or not generalized.", "OperationNotAllowed")
        assert any(call[0] == "waagent" for call in vm.machine.calls()), "the guest was not deprovisioned"
        return vm.machine.capture(self.cloud.find(path)["storageProfile"]["osDisk"]["diskSizeGB"])

    def tick(self):
        with self.lock:
            for setting in self.cloud.of_kind("AutoscaleSetting").values():
                if setting.get("enabled") and (group := self.groups.get(setting["targetResourceUri"])):
                    group.resize(max(len(group.instances), int(setting["profiles"][0]["capacity"]["minimum"])))
            for group in self.groups.values():
                group.advance(time.monotonic())

    def remove(self, path):
        with self.lock:
            self.delete_builder(path)
            for vm in self.groups[path].vms.values() if path in self.groups else ():
                vm.delete(SOFT_OFF)
            self.groups.pop(path, None)

    def skus(self, request):
        """Few on each page, so that a client which ignores paging is found out."""
        region, first = request.query["$filter"].split("'")[1], int(request.query.get("skip", 0))
        found = []
        for name, (_, family) in list(rules.SIZES.items())[first : first + 16]:
            barred = [zone for zone in "123" if (f"{region}-{zone}", name) in self.not_offered]
            restrictions = [{"type": "Zone", "restrictionInfo": {"zones": barred}}] * bool(barred)
            restrictions += [{"type": "Location", "restrictionInfo": {}}] * ((region, name) in self.not_offered)
            about = {"resourceType": "virtualMachines", "name": name, "family": family, "restrictions": restrictions}
            about["capabilities"] = [{"name": "vCPUs", "value": re.search(r"\d+", name)[0]}]
            found.append(about | {"locationInfo": [{"location": region, "zones": list("123")}]})
        link = f"{self.cloud.management}{request.path}?api-version=2021-07-01&$filter=%27{region}%27&skip={first + 16}"
        return {"value": found, "nextLink": link if found else None}

    def usages(self, region):
        names = ["cores", "lowPriorityCores", *{family for _, family in rules.SIZES.values()}]
        return {
            "value": [{"name": {"value": n}, "limit": self.quota(n, region, 1000), "currentValue": 0} for n in names]
        }

    def network_usages(self, region):
        name = "IPv4StandardSkuPublicIpAddresses"
        return {"value": [{"name": {"value": name}, "limit": self.quota(name, region, 1000), "currentValue": 0}]}

    def versions(self, path):
        if ":".join(re.findall(r"/(?:publishers|offers|skus)/([^/]+)", path)).lower() not in _MARKETPLACE:
            raise Refusal(404, "Artifact: VMImage was not found.", "NotFound")
        return [{"name": version} for version in VERSIONS]

    def control(self, path, verb):
        if (vm := self.builders.get(path)) is None:
            raise Refusal(404, f"{path} was not found.", "ResourceNotFound")
        if verb == "deallocate":
            vm.stop()
        if verb == "generalize":
            if not vm.stopped:
                raise Refusal(409, "The VM is running.", "OperationNotAllowed")
            vm.generalized = True
        codes = ("ProvisioningState/succeeded", "PowerState/deallocated" if vm.stopped else "PowerState/running")
        return {"statuses": [{"code": code} for code in codes]}
