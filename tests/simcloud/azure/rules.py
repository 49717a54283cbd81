"""Azure's rules for VMs that no model holds, from Microsoft's documentation."""

import base64
import re

from tests.simcloud.hardware import Hardware
from tests.simcloud.web import Refusal

GPU_SIZES = {  # the number of GPUs, and the family of the quota
    **dict.fromkeys(["NC4as_T4_v3", "NC8as_T4_v3", "NC16as_T4_v3"], (1, "Standard NCASv3_T4 Family")),
    "NC64as_T4_v3": (4, "Standard NCASv3_T4 Family"),
    **{f"NC{24 * n}ads_A100_v4": (n, "StandardNCADSA100v4Family") for n in (1, 2, 4)},
    "NC40ads_H100_v5": (1, "StandardNCadsH100v5Family"),
    "NC80adis_H100_v5": (2, "StandardNCadsH100v5Family"),
    "ND96asr_v4": (8, "Standard NDASv4_A100 Family"),
    "ND96amsr_A100_v4": (8, "standardNDAMSv4_A100Family"),
    "ND96isr_H100_v5": (8, "standardNDSH100v5Family"),
    "ND96isr_H200_v5": (8, "standardNDISRH200V5Family"),
    "ND40rs_v2": (8, "standardNDSv2Family"),
}
SIZES = {
    **{f"Standard_{size}": about for size, about in GPU_SIZES.items()},
    **{
        f"Standard_D{cpus}{series}_v5": (0, f"standardD{series.upper()}v5Family")
        for cpus in (2, 4, 8, 16, 32, 48, 64, 96)
        for series in ("s", "as")
    },
}


_NVME_DISKS = {
    **{f"NC{24 * n}ads_A100_v4": n for n in (1, 2, 4)},
    "NC40ads_H100_v5": 1,
    "NC80adis_H100_v5": 2,
    **dict.fromkeys(["ND96asr_v4", "ND96amsr_A100_v4", "ND96isr_H100_v5", "ND96isr_H200_v5"], 8),
}


def hardware(size):
    ports = 0
    if size.startswith("Standard_ND"):
        ports = 1 if size.endswith("_v2") else 8
    disks = _NVME_DISKS.get(size.removeprefix("Standard_"), 0)
    return Hardware(SIZES[size][0], disks, "Microsoft NVMe Direct Disk", rdma_ports=ports, rdma_link="InfiniBand")


def _require(condition, message):
    if not condition:
        raise Refusal(400, message, "InvalidParameter")


def check_machine(size, profile):
    os, disk = profile["osProfile"], profile["storageProfile"]["osDisk"]
    _require(size in SIZES, f"there is no size {size}")
    _require(len(base64.b64decode(os["customData"], validate=True)) <= 65535, "customData is too large")
    _require(os["linuxConfiguration"]["ssh"]["publicKeys"], "a Linux VM needs a password or a key")
    _require(re.fullmatch(r"[a-z][a-z0-9-]{0,14}", os.get("computerNamePrefix") or os["computerName"]), "host name")
    _require(disk["diskSizeGB"] <= 4095, "an OS disk has 4,095 GB at most")


def check_scale_set(inputs):
    profile, size = inputs["virtualMachineProfile"], inputs["sku"]["name"]
    check_machine(size, profile)
    _require(inputs.get("overprovision", True) is False, "extra VMs would boot and then vanish")
    if profile.get("priority") != "Spot":
        _require(profile.keys().isdisjoint({"evictionPolicy", "billingProfile"}), "those are for Spot only")
        _require("spotRestorePolicy" not in inputs, "that is for Spot only")
    _require(inputs["sku"]["capacity"] <= (100 if inputs["singlePlacementGroup"] else 1000), "too many VMs")
    domains = inputs.get("platformFaultDomainCount", 1 if "zones" in inputs else 5)
    _require(domains > 1 or not inputs["singlePlacementGroup"], "one placement group needs fixed fault domains")
    if "capacityReservation" in profile:
        _require(not re.search("_ND|_H100_", size), f"{size} cannot be reserved")
        _require(profile.get("priority") != "Spot", "a reservation is not for Spot")
        _require("proximityPlacementGroup" not in inputs, "a reservation cannot have a proximity placement group")
        _require(not inputs["singlePlacementGroup"], "a reservation cannot have a single placement group")
        _require(domains <= (1 if SIZES[size][0] else 3), "too many fault domains for a reservation")
    if re.match(r"Standard_ND\d+[a-z]*r", size):
        _require(inputs["orchestrationMode"] == "Uniform", "no InfiniBand so")
