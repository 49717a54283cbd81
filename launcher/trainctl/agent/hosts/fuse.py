"""The commands that mount a bucket's folder read-only. Each stays in the foreground for as long as it serves."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from trainctl.system import endpoints

BLOCK_POOL_MB = 2048
"""By default blobfuse2 would take most of the machine's memory."""
FOREVER = 10**8


@dataclass(frozen=True)
class MountRequest:
    url: str
    path: Path
    cache: Path
    """This empty folder may grow to `cache_mb`."""
    cache_mb: int
    credential: str | None = field(repr=False)
    """This is a service account's key, or a SAS token."""
    has_identity: bool
    """Whether the node can sign in to the bucket's cloud by itself."""

    @property
    def is_google(self) -> bool:
        return self.url.startswith("gs://")

    def split(self) -> list[str]:
        """Returns the bucket, or the account and the container, and then the folder."""
        *names, folder = f"{self.url.partition('://')[2]}/".split("/", 1 if self.is_google else 2)
        return [*names, folder.strip("/")]

    @property
    def sas(self) -> str:
        return (self.credential or "").strip().removeprefix("?")


@dataclass(frozen=True)
class MountCommand:
    argv: list[str]
    variables: dict[str, str] = field(default_factory=dict, repr=False)


def gcsfuse(request: MountRequest) -> MountCommand:
    bucket, folder = request.split()
    options = [
        *("--foreground", "-o", "ro", "--implicit-dirs", "--log-severity=warning", "--log-format=text"),
        f"--cache-dir={request.cache}",
        f"--file-cache-max-size-mb={request.cache_mb}",
        *("--metadata-cache-ttl-secs=-1", "--stat-cache-max-size-mb=1024"),
        "--disable-autoconfig",  # it would change these defaults by the machine's type
    ]
    if folder:
        options.append(f"--only-dir={folder}")
    if request.credential:
        options.append(f"--key-file={_in_memory(request.credential)}")
    elif not request.has_identity:
        options.append("--anonymous-access")
    if endpoints.google_objects() != "https://storage.googleapis.com":
        options += [f"--custom-endpoint={endpoints.google('storage')}/", "--enable-hns=false"]
    return MountCommand(["gcsfuse", *options, bucket, str(request.path)])


def _in_memory(text: str) -> str:
    """Returns the path of a file with this text, which is on no disk and lasts as long as the agent."""
    descriptor = os.memfd_create("key")
    os.write(descriptor, text.encode())
    return f"/proc/{os.getpid()}/fd/{descriptor}"


def blobfuse2(request: MountRequest, identity: str | None) -> MountCommand:
    """It caches blocks and not whole files, so that a file may be larger than the cache."""
    account, container, folder = request.split()
    options = [
        *("--foreground", "--read-only", "--disable-version-check", "--log-type=base", "--log-file-path=stdout"),
        *(f"--container-name={container}", "--virtual-directory=true", f"--attr-cache-timeout={FOREVER}"),
        *("--block-cache", f"--block-cache-pool-size={BLOCK_POOL_MB}", f"--block-cache-path={request.cache}"),
        *(f"--block-cache-disk-size={request.cache_mb}", f"--block-cache-disk-timeout={FOREVER}"),
    ]
    if folder:
        options.append(f"--subdirectory={folder}")
    login = {"AUTH_TYPE": "msi", "IDENTITY_RESOURCE_ID": identity or ""}
    if request.credential:
        login = {"AUTH_TYPE": "sas", "SAS_TOKEN": request.sas}
    settings = {"ACCOUNT": account, "BLOB_ENDPOINT": endpoints.azure_blobs(account), **login}
    variables = {f"AZURE_STORAGE_{name}": value for name, value in settings.items()}
    return MountCommand(["blobfuse2", "mount", str(request.path), *options], variables)


def rclone(request: MountRequest) -> MountCommand:
    """It keeps no cache on disk, since rclone's cannot be held to a size while files are open."""
    if request.is_google:
        bucket, folder = request.split()
        remote, settings = f":gcs:{bucket}/{folder}", {"GCS_ENDPOINT": f"{endpoints.google('storage')}/"}
        if request.credential:
            settings["GCS_SERVICE_ACCOUNT_CREDENTIALS"] = request.credential
        elif token := os.environ.get("GOOGLE_OAUTH_ACCESS_TOKEN"):
            settings["GCS_ACCESS_TOKEN"] = token
        else:
            settings["GCS_ENV_AUTH" if request.has_identity else "GCS_ANONYMOUS"] = "true"
    else:
        account, container, folder = request.split()
        remote, endpoint = f":azureblob:{container}/{folder}", endpoints.azure_blobs(account)
        settings = {"AZUREBLOB_ACCOUNT": account, "AZUREBLOB_ENDPOINT": endpoint}
        if request.credential:
            settings = {"AZUREBLOB_SAS_URL": f"{endpoint}?{request.sas}"}
        elif request.has_identity:
            settings["AZUREBLOB_ENV_AUTH"] = "true"
    options = ["--read-only", "--vfs-cache-mode=off", "--use-server-modtime", "--dir-cache-time=1000h", "--config="]
    variables = {f"RCLONE_{name}": value for name, value in settings.items()}
    return MountCommand(["rclone", "mount", *options, remote, str(request.path)], variables)
