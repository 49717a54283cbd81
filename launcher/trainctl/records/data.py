"""A job's data outside the workdir, and its container."""

from dataclasses import dataclass

OWN = "bucket:"
"""This begins the URL of a file or folder in the run's own bucket, whose keys are escaped."""
HUB_URL = r"hf://(?:(datasets|spaces|models)/)?([\w.-]+/[\w.-]+)(?:@([^/\s]+))?(?:/(.*))?"
"""Its groups are the kind of repository, its name, a revision and a path."""
GOOGLE_REGISTRY = r"[a-z0-9-]+-docker\.pkg\.dev|([a-z]+\.)?gcr\.io"
AZURE_REGISTRY = r"[a-z0-9-]+\.azurecr\.io"


@dataclass(frozen=True)
class Location:
    url: str
    endpoint: str | None = None
    region: str | None = None
    secrets: tuple[str, ...] = ()


@dataclass(frozen=True)
class Input:
    name: str
    source: Location
    extract: bool = False
    sha256: str | None = None
    mount: bool = False
    path: str | None = None

    @property
    def is_nfs(self) -> bool:
        return self.source.url.startswith("nfs://")

    @property
    def is_mounted(self) -> bool:
        return self.mount or self.is_nfs


@dataclass(frozen=True)
class Container:
    image: str
    username: str | None = None
    password: str | None = None
    """This is the name of a secret, and not its value."""

    @property
    def registry(self) -> str:
        first, slash, _ = self.image.partition("/")
        return first if slash and (first == "localhost" or "." in first or ":" in first) else "docker.io"
