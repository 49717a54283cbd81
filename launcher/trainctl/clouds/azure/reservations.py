"""An Azure capacity reservation group: what is assumed of it offline, and what a launch finds."""

import re
from dataclasses import replace

from trainctl.clouds.azure.account import AzureAccount
from trainctl.clouds.azure.config import AzureConfig
from trainctl.errors import UsageError
from trainctl.plan.build import Plan
from trainctl.plan.machine import Machine
from trainctl.records.hardware import Reservation
from trainctl.spec.faults import Problem, either, quoted
from trainctl.spec.model import Resources

_KIND = "Microsoft.Compute/capacityReservationGroups"
_NAME = r"[A-Za-z0-9][\w.-]{0,79}"
_ID = rf"(?i)/subscriptions/[\w-]+/resourceGroups/[\w().-]+/providers/{re.escape(_KIND)}/{_NAME}"
_CANNOT_BE_RESERVED = re.compile("Standard_ND|.*_H100_")


def assumed(machine: Machine, wanted: Resources, config: AzureConfig, problems: list[Problem]) -> Machine:
    """A group that is given by its name alone is taken to be in the workspace's resource group."""
    name = (wanted.reservation or "").strip()
    if re.fullmatch(_NAME, name, re.ASCII):
        name = config.names.id(f"{_KIND}/{name}")
    elif not re.fullmatch(_ID, name, re.ASCII):
        message = f"{quoted(name)} is not a capacity reservation group. Give its name, or its whole id."
        problems.append(Problem("resources.reservation", message))
    if _CANNOT_BE_RESERVED.match(machine.type):
        message = f"Azure has no capacity reservations for {machine.type}, nor for any ND or H100 size. Remove this."
        problems.append(Problem("resources.reservation", message))
    if wanted.reservation_bound:
        problems.append(Problem("resources.reservation_bound", "only GCP has this model. Remove it."))
    return replace(machine, reservation=Reservation(name))


def looked_up(account: AzureAccount, plan: Plan) -> Machine:
    """Returns the machine with its reservation's id, zone and size. Raises UsageError if the run cannot use it."""
    api, machine, typed = account.api, plan.machine, (plan.spec.resources.reservation or "").strip()
    if typed.startswith("/"):
        groups = list(filter(None, [api.get(typed)]))
    else:
        groups = [group for group in api.of_subscription(_KIND) if group["name"].lower() == typed.lower()]
    if not groups:
        raise UsageError(f"There is no capacity reservation group {typed}. Check its name, or give its whole id.")
    if len(groups) > 1:
        raise UsageError(f"Several reservation groups have that name. Give {either(one['id'] for one in groups)}.")
    group, region = groups[0], groups[0]["location"].lower().replace(" ", "")
    listed = list(api.listed(f"{group['id']}/capacityReservations"))
    vms_by_zone = {
        "-".join([region, *one.get("zones", ())]): one["sku"]["capacity"]
        for one in listed
        if one["sku"]["name"].lower() == machine.type.lower()
    }
    if not vms_by_zone:
        sizes = sorted({one["sku"]["name"] for one in listed})
        advice = f"Set resources.machine to {either(sizes)}." if sizes else "It holds no reservation."
        raise UsageError(f"The group {group['name']} reserves no {machine.type}. {advice}")
    wanted = {f"{account.config.region}-{zone}" if zone.isdecimal() else zone for zone in plan.spec.zones}
    zones = [zone for zone in vms_by_zone if region in account.config.regions and (not wanted or zone in wanted)]
    if not zones:
        advice = "Its region must be one of the workspace's, and 'zones' must allow it."
        raise UsageError(f"The reservation {group['name']} is in {either(list(vms_by_zone))}. {advice}")
    zone = max(zones, key=vms_by_zone.__getitem__)
    return replace(machine, reservation=Reservation(group["id"], zone, vms_by_zone[zone]))
