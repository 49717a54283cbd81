"""A GCP reservation: what is assumed of it offline, and what a launch finds."""

import re
from dataclasses import replace
from datetime import datetime
from typing import Any

from trainctl.clouds.gcp.account import GcpAccount
from trainctl.clouds.gcp.catalog import ACCELERATORS, ROCE_MACHINES
from trainctl.errors import UsageError
from trainctl.plan.build import Plan
from trainctl.plan.machine import Machine
from trainctl.records.hardware import LocalDisks, Reservation
from trainctl.spec.faults import Problem, either, quoted
from trainctl.spec.model import Resources
from trainctl.spec.workspace import GCP_PROJECT
from trainctl_infra.gcp.names import LOCAL_SSD_GB

_NAME = r"[a-z][-a-z0-9]{0,62}"
_FORM = re.compile(rf"(projects/(?P<owner>{GCP_PROJECT})/reservations/)?(?P<name>{_NAME})(/reservationBlocks/{_NAME})?")
_MAY_BE_BOUND = (*ROCE_MACHINES, "a3-megagpu-8g", "a3-highgpu-8g")


def assumed(machine: Machine, wanted: Resources, problems: list[Problem]) -> Machine:
    name = (wanted.reservation or "").strip()
    if not _FORM.fullmatch(name):
        advice = "Give its name, or projects/OWNER/reservations/NAME for a shared one."
        problems.append(Problem("resources.reservation", f"{quoted(name)} is not a GCP reservation. {advice}"))
    if not machine.is_sold_on_demand and machine.type not in ROCE_MACHINES:
        message = f"GCP has no reservations of {machine.type}. Use 'spot: true' or 'flex_start: true'."
        problems.append(Problem("resources.reservation", message))
    is_bound = machine.type in ROCE_MACHINES if wanted.reservation_bound is None else wanted.reservation_bound
    if is_bound and machine.type not in _MAY_BE_BOUND:
        message = f"GCP has the reservation-bound model only for {either(_MAY_BE_BOUND)}. Remove this."
        problems.append(Problem("resources.reservation_bound", message))
    if not is_bound and machine.type in ROCE_MACHINES:
        message = f"every reservation of {machine.type} is reservation-bound. Remove this."
        problems.append(Problem("resources.reservation_bound", message))
    return replace(machine, reservation=Reservation(name, is_bound=is_bound))


def looked_up(account: GcpAccount, plan: Plan, will_wait: bool) -> Machine:
    """Returns the machine as its reservation needs it. Raises UsageError if the run cannot use that."""
    machine, asked = plan.machine, plan.machine.reservation
    assert asked
    listed = _find(account, plan, asked.name)
    reserved = listed.get("specificReservation", {})
    properties, count = reserved.get("instanceProperties", {}), int(reserved.get("count", 0))
    _require_machine(machine, properties, asked.name)
    in_use = 0 if will_wait else int(reserved.get("inUseCount", 0))
    if count - in_use < plan.vms:
        advice = "Add --queue to wait for them." if count >= plan.vms else "Ask for fewer nodes."
        has = f"{count - in_use} of its {count} VMs free" if in_use else f"{count} VMs"
        raise UsageError(f"The reservation {asked.name} has {has}, and the run needs {plan.vms}. {advice}")
    ends, is_bound = listed.get("deleteAtTime"), plan.spec.resources.reservation_bound
    reservation = replace(
        asked,
        zone=listed["zone"].rpartition("/")[2],
        vms=count,
        ends=ends and datetime.fromisoformat(ends.replace("Z", "+00:00")).timestamp(),
        is_bound=asked.is_bound or (is_bound is None and listed.get("deploymentType") == "DENSE"),
        is_specific=bool(listed.get("specificReservationRequired")),
        policy=next((url[url.index("projects/") :] for url in listed.get("resourcePolicies", {}).values()), None),
        cpu_platform=properties.get("minCpuPlatform"),
    )
    return replace(machine, reservation=reservation)


def _find(account: GcpAccount, plan: Plan, name: str) -> dict[str, Any]:
    parts = _FORM.fullmatch(name)
    assert parts
    project = parts["owner"] or account.config.project
    by_zone = account.api.reservations(project, parts["name"])
    if not by_zone:
        advice = "A shared one is named projects/OWNER/reservations/NAME. One for a later date exists only from then."
        raise UsageError(f"The project {project} has no reservation called {parts['name']}. {advice}")
    for zone in plan.spec.zones or sorted(by_zone):
        if zone in by_zone and zone.rpartition("-")[0] in account.config.regions:
            return by_zone[zone]
    advice = "Its region must be one of the workspace's, and 'zones' must allow it."
    raise UsageError(f"The reservation {name} is in {either(sorted(by_zone))}. {advice}")


def _require_machine(machine: Machine, reserved: dict[str, Any], name: str) -> None:
    """A VM uses a reservation only if its type, its GPUs and its local disks are the same."""
    if reserved.get("machineType") != machine.type:
        advice = f"Set 'machine: {reserved['machineType']}'." if "machineType" in reserved else "Name another."
        raise UsageError(f"The reservation {name} is not for {machine.type}. {advice}")
    if machine.type.startswith("n1-"):
        names = {accelerator: gpu for gpu, accelerator in ACCELERATORS.items()}
        attached = [(one["acceleratorType"], one["acceleratorCount"]) for one in reserved.get("guestAccelerators", ())]
        gpus = next((f"{names.get(kind, kind)}:{count}" for kind, count in attached), "none")
        if gpus != str(machine.gpus or "none"):
            raise UsageError(f"The reservation {name} has other GPUs than the spec. Set 'gpus: {gpus}'.")
    disks, wanted = len(reserved.get("localSsds", ())), machine.local_disks or LocalDisks(0)
    if disks != wanted.attached and not machine.type.startswith(("a2-ultragpu-", "a3-", "a4-")):
        advice = f"Set 'disk_type: local-ssd' and 'disk: {disks * LOCAL_SSD_GB}GB'." if disks else "Remove 'disk_type'."
        raise UsageError(
            f"The reservation {name} has {disks} local SSDs for each VM, and the run {wanted.attached}. {advice}"
        )
