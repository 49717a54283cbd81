"""Reading and writing one object, as the VM's own identity."""

from __future__ import annotations

import json
import os
import sys
import time
import urllib.parse
import urllib.request
from typing import Any


def _token(url: str, header: dict[str, str]) -> dict[str, str]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(urllib.request.Request(url, headers=header), timeout=10) as reply:
        return {"Authorization": f"Bearer {json.load(reply)['access_token']}"}


def _gcp(config: dict[str, Any]) -> tuple[str, dict[str, str]]:
    api = os.environ.get("CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE") or "https://storage.googleapis.com"
    host = os.environ.get("GCE_METADATA_HOST") or "metadata.google.internal"
    ask = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
    url = f"{api.rstrip('/').removesuffix('/storage/v1')}/{config['bucket']}"
    return url, _token(ask, {"Metadata-Flavor": "Google"})


def _azure(config: dict[str, Any]) -> tuple[str, dict[str, str]]:
    account, container = config["bucket"].split("/")
    domain = os.environ.get("AZURE_STORAGE_DOMAIN") or "blob.core.windows.net"
    place = f"{domain}/{account}" if os.environ.get("AZURE_STORAGE_IS_LOCAL_EMULATOR") else f"{account}.{domain}"
    host = os.environ.get("AZURE_POD_IDENTITY_AUTHORITY_HOST") or "http://169.254.169.254"
    query = {"api-version": "2018-02-01", "resource": "https://storage.azure.com/", "msi_res_id": config["identity"]}
    token = _token(f"{host}/metadata/identity/oauth2/token?{urllib.parse.urlencode(query)}", {"Metadata": "true"})
    url = f"{os.environ.get('AZURE_STORAGE_PROTOCOL') or 'https'}://{place}/{container}"
    return url, token | {"x-ms-version": "2023-11-03", "x-ms-blob-type": "BlockBlob"}


def request(config: dict[str, Any], key: str, record: dict[str, Any] | None = None) -> bytes:
    """Reads the object, or writes the record to it. Refusals are retried, as a new grant takes minutes to work."""
    give_up, pause = time.monotonic() + config["patience"], 0.25
    data = None if record is None else json.dumps({"format": 1, **record}).encode()
    while True:
        try:
            url, headers = {"gcp": _gcp, "azure": _azure}[config["cloud"]](config)
            headers["Content-Type"] = "application/json"
            ask = urllib.request.Request(
                f"{url}/{urllib.parse.quote(key)}", data, headers, method="PUT" if data else "GET"
            )
            with urllib.request.urlopen(ask, timeout=60) as reply:
                return bytes(reply.read())
        except OSError as error:
            if time.monotonic() > give_up or getattr(error, "code", None) == 404:
                raise
            print(f"Trying again after: {error}", file=sys.stderr)
        time.sleep(pause := min(2 * pause, 10))
