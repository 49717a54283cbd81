"""One Azure VM, with its own metadata service."""

import base64
import email.utils
import time

from tests.simcloud import hosts
from tests.simcloud.azure import rules
from tests.simcloud.web import Refusal, Response


class Vm(hosts.Vm):
    def __init__(self, cloud, name, size, profile, identities, image):
        self.events = []
        """Scheduled Events."""
        self.generalized = False
        self._identities, self._size = identities, size
        user_data = base64.b64decode(profile["osProfile"]["customData"]).decode()
        super().__init__(cloud, name, user_data, image, rules.hardware(size))

    def _metadata_variables(self):
        return {"AZURE_POD_IDENTITY_AUTHORITY_HOST": self._metadata.url}

    def announce(self, kind, about, seconds=30):
        not_before = email.utils.formatdate(time.time() + seconds, usegmt=True)
        event = {"EventType": kind, "Resources": [about], "EventStatus": "Scheduled", "NotBefore": not_before}
        self.events.append(event | {"EventId": str(len(self.events)), "ResourceType": "VirtualMachine"})

    def give_notice(self):
        self.announce("Preempt", self.name)

    def _answer(self, request):
        if request.headers.get("metadata") != "true" or "api-version" not in request.query:
            raise Refusal(400, "Required metadata header or api-version not specified")
        assert request.method == "GET", "acknowledging an event only brings it forward"
        match request.path.removeprefix("/metadata/"):
            case "scheduledevents":
                self._cloud.events.note(f"node reads {len(self.events)} events")
                return Response.json({"DocumentIncarnation": len(self.events), "Events": self.events})
            case "identity/oauth2/token":
                if (identity := request.query["msi_res_id"]) not in self._identities:
                    raise Refusal(400, "Identity not found")
                return self._cloud.access.token_reply(
                    self._cloud.find(identity)["principalId"], request.query["resource"]
                )
            case "instance":
                interface = {"ipv4": {"ipAddress": [{"privateIpAddress": self.address}]}}
                return Response.json(
                    {"compute": {"name": self.name, "vmSize": self._size}, "network": {"interface": [interface]}}
                )
        raise AssertionError(f"the simulated VM does not serve {request.path}")
