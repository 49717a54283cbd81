"""The few REST calls that Pulumi cannot make for us."""

import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from trainctl import google
from trainctl.clouds.gcp import credentials, images
from trainctl.clouds.gcp.refusals import explain
from trainctl.errors import CloudError

DELETE_PATIENCE = 1200


class Api:
    def __init__(self, project: str) -> None:
        self._project = project

    def _call(
        self,
        method: str,
        api: str,
        path: str,
        query: dict[str, str] | None = None,
        body: dict[str, Any] | None = None,
        tolerate: tuple[int, ...] = (),
    ) -> dict[str, Any] | None:
        """None if the answer has one of the tolerated statuses."""
        url = f"{google.endpoint(api)}/{path}" + (f"?{urlencode(query)}" if query else "")
        retrying = Retrying(
            retry=retry_if_exception(lambda error: isinstance(error, google.GoogleError) and error.passing),
            stop=stop_after_attempt(5),
            wait=wait_exponential(0.5),
            reraise=True,
        )
        try:
            return retrying(google.call, method, url, credentials.token(), body)
        except google.GoogleError as error:
            if error.status in tolerate:
                return None
            raise explain(str(error), self._project, error.status) from None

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
        return {scope.removeprefix("zones/") for scope, found in scopes if found.get(kind)}

    def image(self, base: str) -> images.Image | None:
        for path in images.candidates(base, self._project):
            found = self._call("GET", "compute", path, tolerate=(404,))
            if found and found.get("deprecated", {}).get("state") not in ("OBSOLETE", "DELETED"):
                return images.Image(found["selfLink"].partition("/compute/v1/")[2], int(found["diskSizeGb"]))
        return None

    def _group(self, zone: str, name: str) -> str:
        return f"projects/{self._project}/zones/{zone}/instanceGroupManagers/{name}"

    def has_group(self, zone: str, name: str) -> bool:
        return self._call("GET", "compute", self._group(zone, name), tolerate=(404,)) is not None

    def instances(self, zone: str, name: str) -> list[dict[str, Any]] | None:
        """None if there is no such group."""
        # Unless the group was told to paginate, one answer has up to 1,000 of them.
        found = self._call("POST", "compute", f"{self._group(zone, name)}/listManagedInstances", tolerate=(404,))
        return None if found is None else list(found.get("managedInstances", []))

    def delete_group(self, zone: str, name: str, poll: float) -> None:
        give_up = time.monotonic() + DELETE_PATIENCE
        # A group that is still being created, or already being deleted, answers 400 or 409.
        while self.has_group(zone, name):
            if time.monotonic() > give_up:
                raise CloudError(
                    f"The group {name} in {zone} is still there, and may be billing. Run this command again, or: "
                    f"gcloud compute instance-groups managed delete {name} --zone {zone} --project {self._project}"
                )
            started = self._call("DELETE", "compute", self._group(zone, name), tolerate=(400, 404, 409))
            for _ in range(60 if started else 1):
                time.sleep(poll)
                if not self.has_group(zone, name):
                    return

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
