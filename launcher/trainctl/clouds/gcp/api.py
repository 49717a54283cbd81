"""The few REST calls that Pulumi cannot make for us."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

from trainctl.clouds import retrying
from trainctl.clouds.gcp import credentials, images
from trainctl.clouds.gcp.errors import explain
from trainctl.errors import CloudError
from trainctl.system import endpoints

_BUSY = (400, 404, 409)
"""What a resource answers while it is being created, or already being deleted."""


class GcpApi:
    def __init__(self, project: str) -> None:
        self._project = project

    def _call(
        self,
        method: str,
        api: str,
        path: str,
        query: Mapping[str, str | list[str]] | None = None,
        body: dict[str, Any] | None = None,
        tolerate: tuple[int, ...] = (),
    ) -> dict[str, Any] | None:
        """Returns None if the answer has one of the tolerated statuses."""
        url = f"{endpoints.google(api)}/{path}" + (f"?{urlencode(query, doseq=True)}" if query else "")
        return retrying.call(
            method,
            url,
            credentials.token(),
            body,
            tolerate,
            lambda error: explain(str(error), self._project, error.status),
            credentials.headers(),
        )

    def _pages(self, method: str, api: str, path: str, **query: str) -> Iterator[dict[str, Any]]:
        while page := self._call(method, api, path, query):
            yield page
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def zones_with(self, kind: str, name: str) -> set[str]:
        """`kind` is machineTypes or acceleratorTypes."""
        pages = self._pages("GET", "compute", f"projects/{self._project}/aggregated/{kind}", filter=f'name = "{name}"')
        scopes = (scope for page in pages for scope in page.get("items", {}).items())
        return {scope.removeprefix("zones/") for scope, listed in scopes if listed.get(kind)}

    def image(self, base: str) -> tuple[str, int] | None:
        """Returns the exact image's path, and its size in GB."""
        for path in images.candidates(base, self._project):
            image = self._call("GET", "compute", path, tolerate=(404,))
            if image and image.get("deprecated", {}).get("state") not in ("OBSOLETE", "DELETED"):
                return image["selfLink"].partition("/compute/v1/")[2], int(image["diskSizeGb"])
        return None

    def exists(self, path: str) -> bool:
        return self._call("GET", "compute", path, tolerate=(404,)) is not None

    def _group(self, zone: str, name: str) -> str:
        return f"projects/{self._project}/zones/{zone}/instanceGroupManagers/{name}"

    def has_group(self, zone: str, name: str) -> bool:
        return self.exists(self._group(zone, name))

    def groups(self, prefix: str) -> list[tuple[str, str]]:
        """Returns the zone and the name of each group whose name begins so."""
        path = f"projects/{self._project}/aggregated/instanceGroupManagers"
        return [
            (scope.removeprefix("zones/"), group["name"])
            for page in self._pages("GET", "compute", path, filter=f'name eq "{prefix}.*"')
            for scope, listed in page.get("items", {}).items()
            for group in listed.get("instanceGroupManagers", [])
        ]

    def instances(self, zone: str, name: str) -> list[dict[str, Any]] | None:
        """Returns None if there is no such group."""
        # Unless the group was told to paginate, one answer has up to 1,000 of them.
        answer = self._call("POST", "compute", f"{self._group(zone, name)}/listManagedInstances", tolerate=(404,))
        return None if answer is None else list(answer.get("managedInstances", []))

    def resize_request(self, zone: str, name: str) -> dict[str, Any] | None:
        """A run's request has the name of its group."""
        return self._call("GET", "compute", f"{self._group(zone, name)}/resizeRequests/{name}", tolerate=(404,))

    def reservations(self, project: str, name: str) -> dict[str, dict[str, Any]]:
        """Returns the project's reservations of this name, by zone."""
        pages = self._pages("GET", "compute", f"projects/{project}/aggregated/reservations", filter=f'name = "{name}"')
        return {
            scope.removeprefix("zones/"): reservation
            for page in pages
            for scope, listed in page.get("items", {}).items()
            for reservation in listed.get("reservations", [])
        }

    def resize(self, zone: str, name: str, size: int) -> None:
        self._call("POST", "compute", f"{self._group(zone, name)}/resize", {"size": str(size)}, tolerate=(404,))

    def _delete(self, path: str, poll: float) -> None:
        retrying.poll_until(
            lambda: self._call("DELETE", "compute", path, tolerate=_BUSY),
            lambda: not self.exists(path),
            poll,
            f"{path} is still there, and may be billing. Run this command again, or delete it in Google's console.",
        )

    def delete_group(self, zone: str, name: str, poll: float) -> None:
        self._delete(self._group(zone, name), poll)

    def _vm(self, zone: str, name: str) -> str:
        return f"projects/{self._project}/zones/{zone}/instances/{name}"

    def delete_vm(self, zone: str, name: str, poll: float) -> None:
        self._delete(self._vm(zone, name), poll)

    def stop_vm(self, zone: str, name: str, poll: float) -> None:
        retrying.poll_until(
            lambda: self._call("POST", "compute", f"{self._vm(zone, name)}/stop"),
            lambda: (self._call("GET", "compute", self._vm(zone, name)) or {})["status"] == "TERMINATED",
            poll,
            f"The VM {name} did not stop. Try again.",
        )

    def preempt(self, zone: str, name: str, notice: bool) -> None:
        """Deleting the VM would shut it down in order, which is a notice too."""
        self._call("POST", "compute", f"{self._vm(zone, name)}/{'simulateMaintenanceEvent' if notice else 'reset'}")

    def change_timer(self, region: str, name: str, changes: dict[str, Any]) -> None:
        """Replaces some keys of the argument that the timer gives the watchdog."""
        path = f"projects/{self._project}/locations/{region}/jobs/{name}"
        target = (self._call("GET", "cloudscheduler", path) or {})["httpTarget"]
        argument = json.loads(json.loads(base64.b64decode(target["body"]))["argument"]) | changes
        target["body"] = base64.b64encode(json.dumps({"argument": json.dumps(argument)}).encode()).decode()
        self._call("PATCH", "cloudscheduler", path, {"updateMask": "httpTarget.body"}, {"httpTarget": target})

    def move_secret(self, name: str, expires: str) -> None:
        path = f"projects/{self._project}/secrets/{name}"
        self._call("PATCH", "secretmanager", path, {"updateMask": "expireTime"}, {"expireTime": expires})

    def quotas(self, region: str) -> dict[str, tuple[float, float]]:
        """Returns the limit and the usage of each of the project's and the region's metrics."""
        paths = (f"projects/{self._project}", f"projects/{self._project}/regions/{region}")
        listed = (quota for path in paths for quota in (self._call("GET", "compute", path) or {}).get("quotas", []))
        return {quota["metric"]: (quota["limit"], quota["usage"]) for quota in listed}

    def is_enabled(self, api: str) -> bool:
        service = self._call("GET", "serviceusage", f"projects/{self._project}/services/{api}.googleapis.com")
        return bool(service and service["state"] == "ENABLED")

    def held(self, permissions: Iterable[str]) -> set[str]:
        path, body = f"projects/{self._project}:testIamPermissions", {"permissions": sorted(permissions)}
        return set((self._call("POST", "cloudresourcemanager", path, body=body) or {}).get("permissions", []))

    def held_on_bucket(self, name: str, permissions: Iterable[str]) -> set[str] | None:
        """Returns None if there is no such bucket."""
        query = {"permissions": sorted(permissions)}
        answer = self._call("GET", "storage", f"b/{name}/iam/testPermissions", query, tolerate=(404,))
        return None if answer is None else set(answer.get("permissions", []))

    def held_on_subnet(self, path: str, permissions: Iterable[str]) -> set[str] | None:
        """Returns None if there is no such subnet."""
        if not self.exists(path):
            return None
        answer = self._call("POST", "compute", f"{path}/testIamPermissions", body={"permissions": sorted(permissions)})
        return set((answer or {}).get("permissions", []))

    def effective_policy(self, constraint: str) -> dict[str, Any]:
        path, body = f"projects/{self._project}:getEffectiveOrgPolicy", {"constraint": f"constraints/{constraint}"}
        return self._call("POST", "cloudresourcemanager", path, body=body) or {}

    def timer_regions(self) -> set[str]:
        pages = self._pages("GET", "cloudscheduler", f"projects/{self._project}/locations")
        return {location["locationId"] for page in pages for location in page.get("locations", [])}

    def timer(self, region: str, name: str) -> dict[str, Any] | None:
        path = f"projects/{self._project}/locations/{region}/jobs/{name}"
        return self._call("GET", "cloudscheduler", path, tolerate=(404,))

    def executions(self, path: str) -> list[dict[str, Any]]:
        """Returns a Workflow's newest executions, the newest first."""
        answer = self._call("GET", "workflowexecutions", path, {"view": "FULL", "pageSize": "100"})
        return list((answer or {}).get("executions", []))

    def skus(self, service: str) -> Iterator[dict[str, Any]]:
        pages = self._pages("GET", "cloudbilling", f"services/{service}/skus", currencyCode="USD")
        return (sku for page in pages for sku in page.get("skus", []))

    def bucket(self, name: str) -> dict[str, Any] | None:
        return self._call("GET", "storage", f"b/{name}", tolerate=(404,))

    def bucket_bindings(self, name: str) -> list[dict[str, Any]]:
        policy = self._call("GET", "storage", f"b/{name}/iam", {"optionsRequestedPolicyVersion": "3"})
        return list((policy or {}).get("bindings", []))

    def put_secret(self, name: str, text: str, expires: str, region: str) -> None:
        """Automatic replication counts as the location `global`, which an organisation's policy may forbid."""
        folder = f"projects/{self._project}/secrets"
        settings = {"replication": {"userManaged": {"replicas": [{"location": region}]}}, "expireTime": expires}
        self._call("POST", "secretmanager", folder, {"secretId": name}, settings, tolerate=(409,))
        version = {"payload": {"data": base64.b64encode(text.encode()).decode()}}
        self._call("POST", "secretmanager", f"{folder}/{name}:addVersion", body=version)

    def delete_secret(self, name: str) -> None:
        self._call("DELETE", "secretmanager", f"projects/{self._project}/secrets/{name}", tolerate=(404,))

    def owns_bucket(self, name: str) -> bool:
        """Bucket names are global, so that a bucket exists does not make it ours."""
        pages = self._pages("GET", "storage", "b", project=self._project, prefix=name)
        return any(bucket["name"] == name for page in pages for bucket in page.get("items", []))

    def ensure_bucket(self, settings: dict[str, Any]) -> None:
        name = settings["name"]
        if self.owns_bucket(name):
            return
        created = self._call("POST", "storage", "b", {"project": self._project}, settings, tolerate=(409,))
        if not created and not self.owns_bucket(name):
            raise CloudError(f"The bucket gs://{name} belongs to another project. Use another region or project.")

    def delete_bucket(self, name: str) -> None:
        self._call("DELETE", "storage", f"b/{name}", tolerate=(404,))
