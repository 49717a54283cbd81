"""A node that is a VM in a managed instance group."""

import http.client
import json
import logging
import os
import threading
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path

from trainctl import google
from trainctl.errors import CloudError
from trainctl.store.bucket import Bucket

logger = logging.getLogger(__name__)

LONG_POLL = 60


def _metadata(path: str, timeout: float = 5) -> tuple[str, str]:
    """The value and its ETag."""
    host = os.environ.get("GCE_METADATA_HOST") or "metadata.google.internal"
    request = urllib.request.Request(f"http://{host}/computeMetadata/v1/{path}", headers={"Metadata-Flavor": "Google"})
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=timeout) as reply:
            return reply.read().decode(), reply.headers.get("ETag", "0")
    except (OSError, http.client.HTTPException) as error:
        raise CloudError(f"The metadata server did not give {path}: {error}") from None


def _token() -> str:
    """The metadata server caches it."""
    return str(json.loads(_metadata("instance/service-accounts/default/token")[0])["access_token"])


class GcpHost:
    def __init__(self, bucket: str, group: str, tools: Path) -> None:
        """`tools` is a folder for the end of the job's PATH."""
        self.vm = _metadata("instance/name")[0]
        self.address = _metadata("instance/network-interfaces/0/ip")[0]
        self.bucket = Bucket.gcs(bucket, _token)
        project, zone = _metadata("project/project-id")[0], _metadata("instance/zone")[0].rpartition("/")[2]
        self._group = f"projects/{project}/zones/{zone}/instanceGroupManagers/{group}"
        self._tools = tools

    def environment(self) -> dict[str, str]:
        """A service gets no login shell, so this gives the job what one would on Google's images."""
        installed = [folder for folder in ("/opt/conda/bin", "/usr/local/cuda/bin") if os.path.isdir(folder)]
        path = [os.path.expanduser("~/.local/bin"), *installed, os.environ["PATH"], str(self._tools)]
        return {
            "LANG": "C.UTF-8",
            **os.environ,
            "PATH": os.pathsep.join(path),
            "PIP_BREAK_SYSTEM_PACKAGES": "1",  # else Ubuntu refuses `pip install` outside a virtual environment
        }

    def has_notice(self) -> bool:
        return _metadata("instance/preempted")[0] == "TRUE"

    def watch(self, on_notice: Callable[[], None]) -> None:
        threading.Thread(target=self._await_notice, args=(on_notice,), daemon=True).start()

    def _await_notice(self, on_notice: Callable[[], None]) -> None:
        value, etag = "", "0"
        while value != "TRUE":
            query = f"wait_for_change=true&last_etag={etag}&timeout_sec={LONG_POLL}"
            try:
                value, etag = _metadata(f"instance/preempted?{query}", LONG_POLL + 10)
            except CloudError as error:
                logger.warning("%s", error)
                time.sleep(1)
        on_notice()

    def delete_group(self) -> None:
        try:
            google.call("DELETE", f"{google.endpoint('compute')}/{self._group}", _token())
        except google.GoogleError as error:
            if error.status != 404:
                raise
