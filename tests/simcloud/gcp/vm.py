"""One Compute Engine VM, with its own metadata server."""

from tests.simcloud import hosts
from tests.simcloud.web import Refusal, Response


class Vm(hosts.Vm):
    def __init__(self, cloud, name, zone, settings, image, hardware):
        self._zone, self._account = zone, settings["serviceAccount"]
        self._watched = {"instance/preempted": "FALSE", "instance/maintenance-event": "NONE"}
        super().__init__(cloud, name, settings["metadata"]["user-data"], image, hardware)

    def _metadata_variables(self):
        return {"GCE_METADATA_HOST": self._metadata.host}

    def announce(self, path, value):
        with self._changed:
            self._watched[path] = value
            self._changed.notify_all()

    def give_notice(self):
        self.announce("instance/preempted", "TRUE")

    def _answer(self, request):
        if request.headers.get("metadata-flavor") != "Google":
            raise Refusal(403, "Missing Metadata-Flavor:Google header.")
        path = request.path.removeprefix("/computeMetadata/v1/")
        if path in self._watched:
            return self._long_poll(path, request.query)
        if path == "instance/service-accounts/default/token":
            scoped = "https://www.googleapis.com/auth/cloud-platform" in self._account["scopes"]
            token = self._cloud.iam.token(self._account["email"] if scoped else "unscoped")
            return Response.json({"access_token": token, "expires_in": 3599, "token_type": "Bearer"})
        values = {
            "instance/name": self.name,
            "instance/zone": f"projects/123456789/zones/{self._zone}",
            "instance/network-interfaces/0/ip": self.address,
            "project/project-id": self._cloud.project,
        }
        if path == "universe/universe-domain":  # Google's Go client takes a 404 for the usual one
            raise Refusal(404, "Not found")
        return Response(values[path].encode())

    def _long_poll(self, path, query):
        def etag():
            return f"e-{self._watched[path]}"

        with self._changed:
            if query.get("wait_for_change") == "true":
                last = query.get("last_etag", etag())
                self._changed.wait_for(lambda: etag() != last, int(query["timeout_sec"]))
            return Response(self._watched[path].encode(), headers={"ETag": etag()})
