"""Scale sets, single VMs and images, and the REST calls about them."""

import itertools
import re

from tests.simcloud.azure import rules
from tests.simcloud.azure.vm import Vm
from tests.simcloud.hosts import Fleet
from tests.simcloud.machine import SOFT_OFF, Image
from tests.simcloud.web import Refusal

VERSIONS = ("24.04.202609010", "24.04.202612010", "9.10.1")
_MARKETPLACE = {
    "canonical:ubuntu-24_04-lts:server": Image(30),
    "microsoft-dsvm:ubuntu-hpc:2404": Image(64, "580.95.05"),
    "microsoft-dsvm:ubuntu-hpc:2204-v100": Image(64, "580.95.05"),
}


class ScaleSet:
    """Its VMs' ids are neither in sequence nor ranks, and by itself it replaces none."""

    def __init__(self, compute, inputs):
        self.inputs, self.vms = inputs, {}
        self._compute, self._ids = compute, itertools.count(1, 3)

    def fill(self, size):
        inputs, profile = self.inputs, self.inputs["virtualMachineProfile"]
        while len(self.vms) < size and not self._compute.zone_error(inputs):
            name, identities = (
                f"{inputs['vmScaleSetName']}_{next(self._ids)}",
                inputs["identity"]["userAssignedIdentities"],
            )
            image = self._compute.boot_image(profile)
            self.vms[name] = Vm(self._compute.cloud, name, inputs["sku"]["name"], profile, identities, image)

    def lose(self, name, patience):
        self.vms[name].delete(patience)
        if self.inputs["virtualMachineProfile"].get("evictionPolicy") == "Delete":  # else it stays, deallocated
            del self.vms[name]


class Compute(Fleet):
    def zone_error(self, inputs):
        return self.shortage("-".join([inputs["location"], *inputs.get("zones", [])]), inputs.get("vmScaleSetName", ""))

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
        self.boot_image(inputs["virtualMachineProfile"])
        with self.lock:
            self.groups[path] = ScaleSet(self, inputs)
            self.groups[path].fill(inputs["sku"]["capacity"])
        if error := self.zone_error(inputs):
            raise Refusal(409, error[1], error[0])

    def add_builder(self, path, inputs):
        rules.check_machine(size := inputs["hardwareProfile"]["vmSize"], inputs)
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
                    group.fill(int(setting["profiles"][0]["capacity"]["minimum"]))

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
            found.append(about | {"locationInfo": [{"location": region, "zones": list("123")}]})
        link = f"{self.cloud.management}{request.path}?api-version=2021-07-01&$filter=%27{region}%27&skip={first + 16}"
        return {"value": found, "nextLink": link if found else None}

    def usages(self):
        names = ["cores", "lowPriorityCores", *{family for _, family in rules.SIZES.values()}]
        return {"value": [{"name": {"value": n}, "limit": self.quotas.get(n, 1000), "currentValue": 0} for n in names]}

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
