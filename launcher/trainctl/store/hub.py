"""Lists a repository of Hugging Face's hub, which `hf://` names."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urljoin

from trainctl.errors import StorageError
from trainctl.records.data import HUB_URL, Location
from trainctl.store.web import Refused, WebFile

USUAL_SECRET = "HF_TOKEN"


@dataclass(frozen=True)
class HubFile:
    name: str
    """This is its path within the input, and is empty if the input is this one file."""
    size: int
    sha256: str | None
    content: WebFile


class HubRepository:
    def __init__(self, location: Location, secrets: Mapping[str, str]) -> None:
        parts = re.fullmatch(HUB_URL, location.url)
        assert parts
        self._kind, self._name, self._path = parts[1] or "models", parts[2], (parts[4] or "").strip("/")
        self._revision = quote(unquote(parts[3] or "main"), safe="")
        self._prefix = "" if self._kind == "models" else f"{self._kind}/"
        self._url, self._endpoint = location.url, (location.endpoint or "https://huggingface.co").rstrip("/")
        self._token = secrets.get(location.secrets[0] if location.secrets else USUAL_SECRET)

    def pin(self) -> str:
        """Keeps to the present commit from now on, and returns the URL with it. All nodes then get the same files."""
        answer, _ = self._ask(f"{self._api}/revision/{self._revision}")
        self._revision = answer["sha"]
        return f"hf://{self._prefix}{self._name}@{self._revision}/{self._path}".rstrip("/")

    def files(self) -> list[HubFile]:
        files = []
        page: str | None = f"{self._api}/tree/{self._revision}?recursive=true"
        while page:
            entries, page = self._ask(page)
            within = (one for one in entries if f"{one['path']}/".startswith(f"{self._path}/".lstrip("/")))
            files += [self._file(entry) for entry in within if entry["type"] == "file"]
        if not files:
            raise Refused(404, f"{self._url} has no files. Check its path.")
        return files

    @property
    def _api(self) -> str:
        return f"{self._endpoint}/api/{self._kind}/{self._name}"

    def _file(self, entry: dict[str, Any]) -> HubFile:
        url = f"{self._endpoint}/{self._prefix}{self._name}/resolve/{self._revision}/{quote(entry['path'])}"
        sha256 = entry.get("lfs", {}).get("oid", "")  # a gated repository hides it behind stars
        name = entry["path"].removeprefix(self._path).lstrip("/")
        return HubFile(name, entry["size"], sha256 if sha256.isalnum() else None, WebFile(url, self._token))

    def _ask(self, url: str) -> tuple[Any, str | None]:
        """Returns the answer, and the address of its next page."""
        try:
            body, links = WebFile(url, self._token).read("Link")
            following = re.search(r'<([^>]+)>;\s*rel="next"', links)
            return json.loads(body), urljoin(url, following[1]) if following else None
        except ValueError:
            raise StorageError(f"{self._endpoint} does not answer as Hugging Face's hub does.") from None
        except Refused as error:  # the hub does not tell a private repository from a missing one
            advice = f"Check its name. A private or gated one needs 'secrets: [{USUAL_SECRET}]', and access."
            raise Refused(404, f"{self._url} cannot be read: {error} {advice}") from None
