"""Plain HTTP to Google's APIs, for the launcher and the nodes alike. Standard library only."""

import http.client
import json
import os
import urllib.error
import urllib.request
from typing import Any

from trainctl.errors import CloudError

_ENDPOINTS = {
    "compute": "https://compute.googleapis.com/compute/v1/",
    "storage": "https://storage.googleapis.com/storage/v1/",
}


class GoogleError(CloudError):
    """`status` is the HTTP status, or 0 if no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def passing(self) -> bool:
        return self.status in (0, 408, 429) or self.status >= 500


def endpoint(api: str) -> str:
    """The API's base URL. The variables that redirect gcloud redirect trainctl too."""
    url = os.environ.get(f"CLOUDSDK_API_ENDPOINT_OVERRIDES_{api.upper()}") or _ENDPOINTS[api]
    return url.rstrip("/")


def storage_host() -> str:
    return endpoint("storage").removesuffix("/storage/v1")


def call(method: str, url: str, token: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    data = None if body is None else json.dumps(body).encode()
    try:
        with urllib.request.urlopen(urllib.request.Request(url, data, headers, method=method), timeout=30) as reply:
            return dict(json.loads(reply.read() or b"{}"))
    except urllib.error.HTTPError as error:
        raise GoogleError(error.code, _message(error)) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise GoogleError(0, f"no answer from {url.split('/')[2]}: {error}") from None


def _message(error: urllib.error.HTTPError) -> str:
    try:
        return str(json.load(error)["error"]["message"])
    except (OSError, ValueError, LookupError, TypeError, http.client.HTTPException):
        return f"HTTP {error.code} {error.reason}"
