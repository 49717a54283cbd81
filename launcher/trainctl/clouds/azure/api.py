"""The few REST calls that Pulumi cannot make for us."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, urlencode

from trainctl.clouds import retrying
from trainctl.clouds.azure import credentials
from trainctl.clouds.azure.errors import explain
from trainctl.errors import CloudError
from trainctl.records.timings import Timings
from trainctl.system import endpoints
from trainctl.system.rest import ApiError
from trainctl_infra.graph import Resource

_VERSIONS = {  # by the first of these that is in the path
    "/policyassignments": "2023-04-01",
    "/policyexemptions": "2022-07-01-preview",
    "/microsoft.authorization/": "2022-04-01",
    "/publicipaddresses": "2018-10-01",  # a scale set's know no later one
    "/microsoft.network/": "2024-05-01",
    "/microsoft.compute/skus": "2021-07-01",
    "/microsoft.compute/galleries/": "2024-03-03",
    "/microsoft.compute/": "2024-11-01",
    "/microsoft.storage/": "2024-01-01",
    "/microsoft.managedidentity/": "2023-01-31",
    "/microsoft.logic/": "2019-05-01",
    "/microsoft.keyvault/": "2026-02-01",
    "": "2021-04-01",
}
_IN_THE_PATH = {"resourceGroupName", "accountName", "containerName", "scope", "roleAssignmentName"}
_BESIDE_PROPERTIES = {"location", "kind", "sku", "tags"}


class AzureApi:
    def __init__(self, subscription: str, region: str, timings: Timings) -> None:
        self._subscription = subscription
        self._region = region
        self._poll = timings.poll
        self._compute_poll = timings.compute_poll
        self.providers = f"/subscriptions/{subscription}/providers"

    def _send(
        self, method: str, url: str, audience: str, body: dict[str, Any] | None = None, tolerate: tuple[int, ...] = ()
    ) -> dict[str, Any] | None:
        token = credentials.token(audience)
        return retrying.call(
            method, url, token, body, tolerate, lambda error: explain(str(error), self._subscription, error.status)
        )

    def call(
        self, method: str, path: str, body: dict[str, Any] | None = None, tolerate: tuple[int, ...] = (), **query: str
    ) -> dict[str, Any] | None:
        """Returns None if the answer has one of the tolerated statuses."""
        version = next(version for part, version in _VERSIONS.items() if part in path.lower())
        url = f"{endpoints.azure_management()}{quote(path)}?{urlencode({'api-version': version, **query})}"
        return self._send(method, url, endpoints.AZURE_MANAGEMENT, body, tolerate)

    def get(self, path: str) -> dict[str, Any] | None:
        return self.call("GET", path, tolerate=(404,))

    def listed(self, path: str, **query: str) -> Iterator[dict[str, Any]]:
        page = self.call("GET", path, None, (404,), **query)
        while page:
            yield from page["value"]
            page = self._send("GET", page["nextLink"], endpoints.AZURE_MANAGEMENT) if page.get("nextLink") else None

    def ensure(self, resource: Resource) -> None:
        """Makes the resource unless it exists, and returns when it is ready."""
        path, inputs = resource.outputs["id"], resource.inputs
        body: dict[str, Any] = {name: inputs[name] for name in inputs.keys() & _BESIDE_PROPERTIES}
        if properties := {name: inputs[name] for name in inputs.keys() - _BESIDE_PROPERTIES - _IN_THE_PATH}:
            body["properties"] = properties
        if resource.kind == "RoleAssignment":  # 409 is the same grant under another name
            if not self.get(path):
                self.call("PUT", path, body, tolerate=(409,))
            return

        def is_ready() -> bool:
            current = self.get(path)
            return current is not None and current.get("properties", {}).get("provisioningState") in (None, "Succeeded")

        retrying.poll_until(
            lambda: self.call("PUT", path, body), is_ready, self._poll, f"{path} was not made. Try again."
        )

    def delete(self, path: str) -> None:
        """Returns when the resource is gone."""
        retrying.poll_until(
            lambda: self.call("DELETE", path, tolerate=(404, 409)),
            lambda: self.get(path) is None,
            self._poll,
            f"{path} is still there, and may be billing. Look for a lock on it, and run this command again.",
        )

    def principal(self, identity_id: str) -> str:
        if (identity := self.get(identity_id)) is None:
            raise CloudError(f"The identity {identity_id} does not exist. Correct it, or run 'trainctl workspace up'.")
        return str(identity["properties"]["principalId"])

    def skus(self, region: str) -> dict[str, dict[str, Any]]:
        """Returns the region's sizes, by their names in lower case."""
        listed = self.of_subscription("Microsoft.Compute/skus", **{"$filter": f"location eq '{region}'"})
        return {sku["name"].lower(): sku for sku in listed if sku["resourceType"] == "virtualMachines"}

    def usages(self, region: str) -> dict[str, tuple[float, float]]:
        """Returns the limit and the usage of each of the region's quotas."""
        paths = (f"{self.providers}/Microsoft.{name}/locations/{region}/usages" for name in ("Compute", "Network"))
        listed = (usage for path in paths for usage in self.listed(path))
        return {usage["name"]["value"]: (usage["limit"], usage["currentValue"]) for usage in listed}

    def is_registered(self, namespace: str) -> bool:
        return (self.get(f"{self.providers}/{namespace}") or {}).get("registrationState") == "Registered"

    def of_subscription(self, kind: str, **query: str) -> list[dict[str, Any]]:
        """`kind` is like Microsoft.Storage/storageAccounts."""
        return list(self.listed(f"{self.providers}/{kind}", **query))

    def logic_app_fault(self, resource_group: str, workflow: dict[str, Any]) -> str | None:
        """Has Azure validate a Logic App, and returns its objection. Nothing is created."""
        path = f"{resource_group}/providers/Microsoft.Logic/locations/{self._region}/workflows/tc-doctor/validate"
        url = f"{endpoints.azure_management()}{quote(path)}?api-version={_VERSIONS['/microsoft.logic/']}"
        try:
            retrying.call("POST", url, credentials.token(), workflow, (), lambda error: error)
        except ApiError as error:
            if error.status == 400:
                return str(error)
            raise
        return None

    def generalize(self, vm_id: str) -> None:
        def is_deallocated() -> bool:
            statuses = (self.call("GET", f"{vm_id}/instanceView") or {})["statuses"]
            return {"PowerState/deallocated", "ProvisioningState/succeeded"} <= {status["code"] for status in statuses}

        failure = f"{vm_id} did not stop. Try again."
        poll = self._compute_poll
        retrying.poll_until(lambda: self.call("POST", f"{vm_id}/deallocate"), is_deallocated, poll, failure)
        self.call("POST", f"{vm_id}/generalize")

    def replace_definition(self, path: str, definition: dict[str, Any]) -> None:
        """A Logic App cannot be patched, so it is put again with the rest as it was."""
        workflow = self.call("GET", path) or {}
        identities: dict[str, object] = {identity: {} for identity in workflow["identity"]["userAssignedIdentities"]}
        body = {
            "location": workflow["location"],
            "tags": workflow.get("tags", {}),
            "identity": {"type": "UserAssigned", "userAssignedIdentities": identities},
            "properties": {"definition": definition},
        }
        self.call("PUT", path, body)

    def call_vault(self, method: str, vault: str, path: str, body: dict[str, Any] | None = None) -> None:
        url = f"{endpoints.azure_vault(vault)}/{path}?api-version=7.4"
        self._send(method, url, endpoints.AZURE_VAULT, body, tolerate=() if body else (404,))
