"""The few REST calls that Pulumi cannot make for us. Some others are in `groups` and `services`."""

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

from trainctl.clouds import retrying
from trainctl.clouds.gcp import credentials
from trainctl.clouds.gcp.errors import explain
from trainctl.system import endpoints

_BUSY = (400, 404, 409)
"""What a resource answers while it is being created, or already being deleted."""


class GcpApi:
    def __init__(self, project: str) -> None:
        self._project = project

    def call(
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

    def pages(self, api: str, path: str, **query: str) -> Iterator[dict[str, Any]]:
        while page := self.call("GET", api, path, query):
            yield page
            if not page.get("nextPageToken"):
                return
            query["pageToken"] = page["nextPageToken"]

    def _by_zone(self, project: str, kind: str, condition: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields each of the project's resources of this kind that meets the condition, with its zone."""
        for page in self.pages("compute", f"projects/{project}/aggregated/{kind}", filter=condition):
            for scope, listed in page.get("items", {}).items():
                for resource in listed.get(kind, []):
                    yield scope.removeprefix("zones/"), resource

    def zones_with(self, kind: str, name: str) -> set[str]:
        """`kind` is machineTypes or acceleratorTypes."""
        return {zone for zone, _ in self._by_zone(self._project, kind, f'name = "{name}"')}

    def exists(self, path: str) -> bool:
        return self.call("GET", "compute", path, tolerate=(404,)) is not None

    def groups(self, prefix: str) -> list[tuple[str, str]]:
        """Returns the zone and the name of each group whose name begins so."""
        listed = self._by_zone(self._project, "instanceGroupManagers", f'name eq "{prefix}.*"')
        return [(zone, group["name"]) for zone, group in listed]

    def reservations(self, project: str, name: str) -> dict[str, dict[str, Any]]:
        """Returns the project's reservations of this name, by zone."""
        return dict(self._by_zone(project, "reservations", f'name = "{name}"'))

    def delete(self, path: str, poll: float) -> None:
        """Returns when the Compute Engine resource is gone."""
        retrying.poll_until(
            lambda: self.call("DELETE", "compute", path, tolerate=_BUSY),
            lambda: not self.exists(path),
            poll,
            f"{path} is still there, and may be billing. Run this command again, or delete it in Google's console.",
        )

    def vm_path(self, zone: str, name: str) -> str:
        return f"projects/{self._project}/zones/{zone}/instances/{name}"

    def change_timer(self, region: str, name: str, changes: dict[str, Any]) -> None:
        """Replaces some keys of the argument that the timer gives the watchdog."""
        path = f"projects/{self._project}/locations/{region}/jobs/{name}"
        target = (self.call("GET", "cloudscheduler", path) or {})["httpTarget"]
        argument = json.loads(json.loads(base64.b64decode(target["body"]))["argument"]) | changes
        target["body"] = base64.b64encode(json.dumps({"argument": json.dumps(argument)}).encode()).decode()
        self.call("PATCH", "cloudscheduler", path, {"updateMask": "httpTarget.body"}, {"httpTarget": target})

    def move_secret(self, name: str, expires: str) -> None:
        path = f"projects/{self._project}/secrets/{name}"
        self.call("PATCH", "secretmanager", path, {"updateMask": "expireTime"}, {"expireTime": expires})

    def quotas(self, region: str) -> dict[str, tuple[float, float]]:
        """Returns the limit and the usage of each of the project's and the region's metrics."""
        paths = (f"projects/{self._project}", f"projects/{self._project}/regions/{region}")
        listed = (quota for path in paths for quota in (self.call("GET", "compute", path) or {}).get("quotas", []))
        return {quota["metric"]: (quota["limit"], quota["usage"]) for quota in listed}

    def is_enabled(self, api: str) -> bool:
        service = self.call("GET", "serviceusage", f"projects/{self._project}/services/{api}.googleapis.com")
        return bool(service and service["state"] == "ENABLED")

    def held(self, permissions: Iterable[str]) -> set[str]:
        path, body = f"projects/{self._project}:testIamPermissions", {"permissions": sorted(permissions)}
        return set((self.call("POST", "cloudresourcemanager", path, body=body) or {}).get("permissions", []))

    def held_on_bucket(self, name: str, permissions: Iterable[str]) -> set[str] | None:
        """Returns None if there is no such bucket."""
        query = {"permissions": sorted(permissions)}
        answer = self.call("GET", "storage", f"b/{name}/iam/testPermissions", query, tolerate=(404,))
        return None if answer is None else set(answer.get("permissions", []))

    def held_on_subnet(self, path: str, permissions: Iterable[str]) -> set[str] | None:
        """Returns None if there is no such subnet."""
        if not self.exists(path):
            return None
        answer = self.call("POST", "compute", f"{path}/testIamPermissions", body={"permissions": sorted(permissions)})
        return set((answer or {}).get("permissions", []))

    def effective_policy(self, constraint: str) -> dict[str, Any]:
        path, body = f"projects/{self._project}:getEffectiveOrgPolicy", {"constraint": f"constraints/{constraint}"}
        return self.call("POST", "cloudresourcemanager", path, body=body) or {}

    def timer_regions(self) -> set[str]:
        pages = self.pages("cloudscheduler", f"projects/{self._project}/locations")
        return {location["locationId"] for page in pages for location in page.get("locations", [])}

    def timer(self, region: str, name: str) -> dict[str, Any] | None:
        path = f"projects/{self._project}/locations/{region}/jobs/{name}"
        return self.call("GET", "cloudscheduler", path, tolerate=(404,))

    def executions(self, path: str) -> list[dict[str, Any]]:
        """Returns a Workflow's newest executions, the newest first."""
        answer = self.call("GET", "workflowexecutions", path, {"view": "FULL", "pageSize": "100"})
        return list((answer or {}).get("executions", []))

    def skus(self, service: str) -> Iterator[dict[str, Any]]:
        pages = self.pages("cloudbilling", f"services/{service}/skus", currencyCode="USD")
        return (sku for page in pages for sku in page.get("skus", []))

    def bucket(self, name: str) -> dict[str, Any] | None:
        return self.call("GET", "storage", f"b/{name}", tolerate=(404,))

    def bucket_bindings(self, name: str) -> list[dict[str, Any]]:
        policy = self.call("GET", "storage", f"b/{name}/iam", {"optionsRequestedPolicyVersion": "3"})
        return list((policy or {}).get("bindings", []))
