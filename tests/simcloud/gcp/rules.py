"""Compute Engine's rules that no schema holds, from Google's documentation."""

import ipaddress
import itertools
import re

from tests.simcloud.hardware import Hardware
from tests.simcloud.web import Refusal

N1_GPUS = {  # the most vCPUs for each count
    "nvidia-tesla-t4": {1: 48, 2: 48, 4: 96},
    "nvidia-tesla-p4": {1: 24, 2: 48, 4: 96},
    "nvidia-tesla-v100": {1: 12, 2: 24, 4: 48, 8: 96},
}
_MACHINES = (
    r"n1-standard-1|n1-(standard|highmem)-(2|4|8|16|32|64|96)|e2-standard-(2|4|8|16|32)"
    r"|n2-standard-(2|4|8|16|32|48|64|80|96|128)|g2-standard-(4|8|12|16|24|32|48|96)|g4-standard-(48|96|192|384)"
    r"|(a2-highgpu|a2-ultragpu|a3-highgpu)-[1248]g|a2-megagpu-16g|(a3-megagpu|a3-ultragpu|a4-highgpu)-8g"
)
_WITH_GPUS = ("g2-", "g4-", "a2-", "a3-", "a4-")
_HYPERDISK_ONLY = ("a3-ultragpu", "a4-", "g4-")
_SPOT_ONLY = r"a3-highgpu-[124]g|a3-ultragpu-8g|a4-highgpu-8g"
_INTERFACES = {
    "a3-megagpu-8g": ["GVNIC"] * 9,
    **dict.fromkeys(["a3-ultragpu-8g", "a4-highgpu-8g"], ["GVNIC"] * 2 + ["MRDMA"] * 8),
}
_WORKLOAD_POLICY = r"a3-(high|mega|ultra)gpu-8g|a4-highgpu-8g"


def is_machine(name):
    return bool(re.fullmatch(_MACHINES, name))


def gpus(template):
    machine = template["machineType"]
    if machine.startswith("g2-"):
        return {"24": 2, "48": 4, "96": 8}.get(machine[12:], 1)
    if machine.startswith("g4-"):
        return int(machine[12:]) // 48
    own = re.search(r"-(\d+)g$", machine)
    return int(own[1]) if own else sum(gpu["count"] for gpu in template.get("guestAccelerators", []))


def _local_ssds(template):
    """How many the machine comes with, and the numbers that may be asked for."""
    shape, count = template["machineType"].rpartition("-")[0], gpus(template)
    bundled = {"a2-ultragpu": count, "a3-highgpu": 2 * count, "a3-megagpu": 16, "a3-ultragpu": 32, "a4-highgpu": 32}
    has_t4 = any(gpu["type"] == "nvidia-tesla-t4" for gpu in template.get("guestAccelerators", ()))
    optional = {
        "g2-standard": [count],
        "g4-standard": [4 * count],
        "a2-highgpu": [n for n in (1, 2, 4, 8) if n >= count],
        **dict.fromkeys(["n1-standard", "n1-highmem"], (*range(1, 9), 16, *([] if has_t4 else [24]))),
    }
    return bundled.get(shape, 0), optional.get(shape, ())


def hardware(template, ranges):
    disks = _local_ssds(template)[0] + len(template["disks"]) - 1
    rdma = sum(nic.get("nicType") == "MRDMA" for nic in template["networkInterfaces"])
    return Hardware(gpus(template), disks, subnets=tuple(ranges), rdma_ports=rdma)


def _require(condition, message):
    if not condition:
        raise Refusal(400, f"Invalid value: {message}")


def is_spot(template):
    return template["scheduling"].get("provisioningModel") == "SPOT"


def _model(template):
    return template["scheduling"].get("provisioningModel", "STANDARD")


def _check_model(template):
    machine, scheduling, model = template["machineType"], template["scheduling"], _model(template)
    affinity = template.get("reservationAffinity", {}).get("type", "ANY_RESERVATION")
    if model in ("FLEX_START", "RESERVATION_BOUND"):
        ending = (scheduling.get("instanceTerminationAction"), scheduling["onHostMaintenance"])
        _require(ending == ("DELETE", "TERMINATE"), f"{model} scheduling")
    if model == "FLEX_START":
        _require(gpus(template), "flex-start is for machines with GPUs")
        _require(600 <= scheduling["maxRunDuration"]["seconds"] <= 604800, "the run duration")
        _require(affinity == "NO_RESERVATION" and "resourcePolicies" not in template, "flex-start's place")
    if model == "RESERVATION_BOUND":
        _require(re.fullmatch(_WORKLOAD_POLICY, machine), f"{machine} is never reservation-bound")
        _require(affinity == "SPECIFIC_RESERVATION", "a reservation must be named")
    _require(model != "SPOT" or affinity != "SPECIFIC_RESERVATION", "Spot VMs use no reservation")


def _check_attachments(template):
    machine, (_, *scratch) = template["machineType"], template["disks"]
    for disk in scratch:
        settings = [disk.get(name) for name in ("type", "diskType", "interface", "diskSizeGb")]
        _require(settings == ["SCRATCH", "local-ssd", "NVME", 375], "a Local SSD")
    _require(
        not scratch or len(scratch) in _local_ssds(template)[1], f"{machine} cannot have {len(scratch)} Local SSDs"
    )
    kinds = [nic.get("nicType") for nic in template["networkInterfaces"]]
    _require(len(kinds) == 1 or kinds == _INTERFACES.get(machine), f"the interfaces of {machine}")


def check_networks(zone, template, subnets, networks, firewalls):
    """The last three are by id."""
    own = [subnets[nic["subnetwork"]] for nic in template["networkInterfaces"]]
    ranges = [ipaddress.ip_network(subnet["ipCidrRange"]) for subnet in own]
    _require(not any(a.overlaps(b) for a, b in itertools.combinations(ranges, 2)), "a VM's subnets overlap")
    plain = []
    for nic, subnet, addresses in list(zip(template["networkInterfaces"], own, ranges, strict=True))[1:]:
        profile = networks[subnet["network"]].get("networkProfile", "")
        rules = [rule for rule in firewalls.values() if rule["network"] == subnet["network"]]
        _require(subnet["region"] == zone.rpartition("-")[0], "a subnet is in another region")
        if nic["nicType"] == "MRDMA":
            _require(profile.endswith(f"/networkProfiles/{zone}-vpc-roce"), "a RoCE network serves one zone")
            _require(not rules, "a RoCE network takes no firewall rule")
        else:
            plain.append(subnet["network"])
            sources = (ipaddress.ip_network(source) for rule in rules for source in rule["sourceRanges"])
            assert any(map(addresses.subnet_of, sources)), "no rule admits the other nodes"
            _require(not profile, "a RoCE network takes only MRDMA")
    _require(len({own[0]["network"], *plain}) == 1 + len(plain), "each gVNIC needs a network of its own")


def check_request(request, group, template):
    _require(_model(template) == "FLEX_START", "a resize request is for flex-start")
    _require(600 <= int(request["requestedRunDuration"]["seconds"]) <= 604800, "the run duration")
    _require(
        group.get("instanceLifecyclePolicy") == {"defaultActionOnFailure": "DO_NOTHING"}, "the group must not repair"
    )


def check_template(template):
    _check_model(template)
    _check_attachments(template)
    machine, scheduling, disk = template["machineType"], template["scheduling"], template["disks"][0]
    attached, stops = template.get("guestAccelerators", []), scheduling["onHostMaintenance"] == "TERMINATE"
    _require(is_machine(machine), f"there is no machine type {machine}")
    for gpu in attached:
        _require(machine.startswith("n1-"), "only N1 machines take an accelerator")
        most = N1_GPUS.get(gpu["type"], {}).get(gpu["count"], 0)
        _require(int(machine.rpartition("-")[2]) <= most, f"{machine} cannot have {gpu}")
    _require(stops or not (attached or machine.startswith(_WITH_GPUS)), "a VM with GPUs cannot migrate")
    if is_spot(template):
        _require(stops and scheduling["preemptible"] and not scheduling["automaticRestart"], "Spot scheduling")
        _require(scheduling.get("preemptionNoticeDuration", {}).get("seconds", 0) in (0, 120), "notice duration")
    else:
        _require(_model(template) != "STANDARD" or not re.fullmatch(_SPOT_ONLY, machine), "it is not sold on demand")
        _require(scheduling.keys().isdisjoint({"preemptionNoticeDuration"}), "only Spot VMs have a notice")
        _require(not (stops and machine.startswith("e2-")), "an E2 VM on demand must migrate")
    _require(disk["diskType"].startswith("hyperdisk") or not machine.startswith(_HYPERDISK_ONLY), "Hyperdisk only")
    _require(not (machine.startswith("g2-") and disk["diskType"] == "pd-standard"), "G2 has no pd-standard")
    _require(10 <= disk["diskSizeGb"] <= 65536, "the size of the disk")
    nic = template["networkInterfaces"][0].get("nicType")
    _require(nic == "GVNIC" or not machine.startswith(("a3-", "a4-")), f"{machine} needs gVNIC")
    _require(all(len(value.encode()) <= 256 * 1024 for value in template["metadata"].values()), "metadata too large")
    if "resourcePolicies" in template:
        _require(not machine.startswith(("n1-", "e2-")), f"{machine} has no compact placement")


def check_group(group, template):
    for regional in filter(None, [template["networkInterfaces"][0]["subnetwork"], template.get("resourcePolicies")]):
        _require(f"/regions/{group['zone'].rpartition('-')[0]}/" in regional, f"{regional} is in another region")
    _require(
        not (is_spot(template) and template["scheduling"].get("instanceTerminationAction") == "DELETE"),
        "Spot virtual machines with termination action set to DELETE cannot be used with Managed Instance Groups",
    )
    if "resourcePolicies" in group:
        _require("resourcePolicies" not in template, "a group cannot have both kinds of placement policy")
        machines = {"SPOT": _WORKLOAD_POLICY, "FLEX_START": "a3-ultragpu-8g|a4-highgpu-8g"}.get(_model(template), "")
        _require(re.fullmatch(machines, template["machineType"]), "workload policy")
