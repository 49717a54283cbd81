"""Reservations, and which VMs may use one. The rules are from Google's overview of reservations."""

from tests.simcloud.gcp import discovery

_LINK = "https://www.googleapis.com/compute/v1/"
_FULL = "Specified reservations [{}] do not have available resources for the request."


class Reservations:
    def __init__(self, cloud):
        self._cloud, self._by_place = cloud, {}

    def supply(self, name, zone, machine, count, in_use=0, properties=(), **fields):
        """Makes what a platform team would have."""
        vms = {"count": str(count), "inUseCount": str(in_use)}
        vms["instanceProperties"] = {"machineType": machine, **dict(properties)}
        place = f"{_LINK}projects/{self._cloud.project}/zones/{zone}"
        reservation = {"name": name, "zone": place, "specificReservation": vms, "specificReservationRequired": True}
        discovery.check_body("compute", "Reservation", reservation | fields)
        self._by_place[zone, name] = reservation | fields

    def listed(self, query):
        name = query["filter"].split('"')[1]
        places = (place for place in self._by_place if place[1] == name)
        return {"items": {f"zones/{place[0]}": {"reservations": [self._by_place[place]]} for place in places}}

    def objection(self, zone, template, allocated):
        """The code and message with which one more VM of a group fails, or None."""
        affinity = template.get("reservationAffinity", {})
        if affinity.get("type") != "SPECIFIC_RESERVATION":
            return None
        (name,) = affinity["specificReservation"]["values"]
        reservation = self._by_place.get((zone, name.removeprefix(f"projects/{self._cloud.project}/reservations/")))
        if reservation is None or not reservation["specificReservationRequired"]:
            return "RESOURCE_NOT_FOUND", f"Specified reservations [{name}] do not exist."
        vms = reservation["specificReservation"]
        reserved = vms["instanceProperties"]
        gpus = [(gpu["acceleratorType"], gpu["acceleratorCount"]) for gpu in reserved.get("guestAccelerators", ())]
        matches = [
            reserved["machineType"] == template["machineType"],
            reserved.get("minCpuPlatform") == template.get("minCpuPlatform"),
            gpus == [(gpu["type"], gpu["count"]) for gpu in template.get("guestAccelerators", ())],
            len(reserved.get("localSsds", ())) == len(template["disks"]) - 1,
            (reservation.get("deploymentType") == "DENSE")
            == (template["scheduling"]["provisioningModel"] == "RESERVATION_BOUND"),
        ]
        if not all(matches):
            return "INVALID_USAGE", f"The VM does not match the specified reservations [{name}]."
        if allocated + int(vms["inUseCount"]) >= int(vms["count"]):
            return "INVALID_USAGE", _FULL.format(name)
        return None
