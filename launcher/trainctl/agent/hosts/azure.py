"""A node that is a VM in a scale set."""

import contextlib
import email.utils
import json
import math
import os
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from trainctl.agent.hosts.vm import VmHost
from trainctl.errors import CloudError
from trainctl.records.data import AZURE_REGISTRY
from trainctl.records.job import Job
from trainctl.records.placements import split_group_name
from trainctl.store.bucket import Bucket
from trainctl.system import endpoints, rest
from trainctl.system.retries import log_and_suppress, retry_for

ENDING_EVENTS = ("Preempt", "Terminate", "Redeploy", "Reboot")
"""A Freeze is a pause of seconds, and the job lives through it."""
LEAD = 120
"""An event may be announced a quarter of an hour ahead. The job trains on until this many seconds are left."""
FIRST_ANSWER = 130
"""The first request switches Scheduled Events on, which may take two minutes."""


def _metadata(path: str, version: str, timeout: float = 5, **query: str) -> Any:
    host = os.environ.get("AZURE_POD_IDENTITY_AUTHORITY_HOST") or "http://169.254.169.254"
    url = f"{host}/metadata/{path}?{urlencode({'api-version': version, **query})}"
    return json.loads(rest.metadata(url, {"Metadata": "true"}, timeout)[0])


def seconds_left(event: dict[str, Any], vm: str, now: float) -> float:
    """Returns the seconds that the event leaves this VM. Each VM of a placement group gets the events of all."""
    if event["EventType"] not in ENDING_EVENTS or vm.lower() not in (name.lower() for name in event["Resources"]):
        return math.inf
    if not event.get("NotBefore"):  # it has started
        return 0
    return email.utils.parsedate_to_datetime(event["NotBefore"]).timestamp() - now


class AzureHost(VmHost):
    replacement_keeps_name = False

    def __init__(self, config: dict[str, Any], folder: Path) -> None:
        super().__init__(config, folder)
        instance = _metadata("instance", "2021-02-01")
        self.vm = str(instance["compute"]["name"])
        self._has_infiniband = str(instance["compute"]["vmSize"]).lower().startswith("standard_nd")
        self.placement = split_group_name(self.vm.rpartition("_")[0])[1]
        self.address = str(instance["network"]["interface"][0]["ipv4"]["ipAddress"][0]["privateIpAddress"])
        self.bucket = Bucket.azure(config["bucket"], lambda: self._token(endpoints.AZURE_STORAGE))

    def job_defaults(self) -> dict[str, str]:
        """Accelerated networking adds an interface and an RDMA device that carry no traffic. NCCL may choose either."""
        defaults = {"NCCL_SOCKET_IFNAME": "eth0", "GLOO_SOCKET_IFNAME": "eth0"}
        if not self._has_infiniband:
            defaults["NCCL_IB_DISABLE"] = "1"
        return {name: os.environ.get(name, value) for name, value in (defaults | super().job_defaults()).items()}

    def _leave_group(self) -> None:
        """A VM that shuts itself down stays in its scale set, and is billed. One that is deleted gets a replacement."""
        scale_set, _, number = self.vm.rpartition("_")
        instance = f"providers/Microsoft.Compute/virtualMachineScaleSets/{scale_set}/virtualMachines/{number}"
        url = f"{endpoints.azure_management()}{self._config['group']}/{instance}?api-version=2024-11-01"
        rest.delete(url, self._token(endpoints.AZURE_MANAGEMENT))

    def _token(self, audience: str) -> str:
        reply = _metadata("identity/oauth2/token", "2018-02-01", resource=audience, msi_res_id=self._config["identity"])
        return str(reply["access_token"])

    def _secret(self, collection: str) -> tuple[str, str]:
        vault, name = self._config["secret"].split("/")
        return f"{endpoints.azure_vault(vault)}/{collection}/{name}?api-version=7.4", self._token(endpoints.AZURE_VAULT)

    def secrets(self) -> dict[str, str]:
        return dict(json.loads(rest.call("GET", *self._secret("secrets"))["value"]))

    def delete_secrets(self) -> None:
        rest.delete(*self._secret("secrets"))
        with contextlib.suppress(CloudError):  # a purge is refused while the deletion is under way
            retry_for(5)(rest.delete, *self._secret("deletedsecrets"))

    def token(self, scheme: str) -> str | None:
        return self._token(endpoints.AZURE_STORAGE) if scheme == "az" else None

    def registry_login(self, registry: str) -> tuple[str, str] | None:
        if not re.fullmatch(AZURE_REGISTRY, registry):
            return None
        token = self._token(endpoints.AZURE_REGISTRY)
        form = {"grant_type": "access_token", "service": registry, "access_token": token}
        reply = rest.post_form(f"{endpoints.azure_registry(registry)}/oauth2/exchange", form)
        return "00000000-0000-0000-0000-000000000000", reply["refresh_token"]

    def has_notice(self) -> bool:
        return self._seconds_left(timeout=5) < LEAD

    def _seconds_left(self, timeout: float) -> float:
        events = _metadata("scheduledevents", "2020-07-01", timeout)["Events"]
        return min((seconds_left(event, self.vm, time.time()) for event in events), default=math.inf)

    def watch(self, on_notice: Callable[[float], None]) -> None:
        threading.Thread(target=self._await_notice, args=(on_notice,), daemon=True).start()

    def _await_notice(self, on_notice: Callable[[float], None]) -> None:
        """No event is acknowledged: that would only bring it forward."""
        timeout = FIRST_ANSWER
        while True:
            with log_and_suppress(CloudError):
                if (left := self._seconds_left(timeout)) < LEAD:
                    return on_notice(left)
                timeout = 5
            time.sleep(1)

    def delete_groups(self, job: Job) -> None:
        url = f"{endpoints.azure_management()}{self._config['group']}?api-version=2021-04-01"
        rest.delete(url, self._token(endpoints.AZURE_MANAGEMENT))
