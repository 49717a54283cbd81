"""One small interface over a folder and a cloud's bucket. It assumes create-if-absent and nothing more."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError, PermissionDeniedError, UnauthenticatedError
from obstore.store import AzureStore, GCSStore, LocalStore, S3Store

from trainctl import endpoints
from trainctl.errors import StorageError

if TYPE_CHECKING:
    from obstore import Attributes, GetOptions, ObjectMeta
    from obstore.store import AzureCredential, ClientConfig, GCSCredential, RetryConfig

PART_SIZE = 16 * 2**20
MAX_PARTS = 9000  # GCS allows 10,000

_QUICK, _PATIENT = (8, 2), (600, 5)  # seconds, and retries
_JSON: "Attributes" = {"Content-Type": "application/json"}

Store = LocalStore | GCSStore | AzureStore | S3Store
Advance = Callable[[int], None]
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class Item:
    key: str
    size: int
    version: str
    """Changes with every write."""
    modified: float

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]


class NoSuchBucket(StorageError):
    pass


class Bucket:
    def __init__(
        self,
        url: str,
        records: Store,
        files: Store,
        json_attributes: "Attributes | None" = None,
        is_missing: Callable[[], bool] = lambda: False,
    ) -> None:
        """`records` gives up quickly, so that no agent's loop stalls. `files` is patient."""
        self._is_missing = is_missing
        self.url = url
        self._records = records
        self._files = files
        self._json = json_attributes

    @classmethod
    def folder(cls, path: Path) -> "Bucket":
        try:
            path.mkdir(parents=True, exist_ok=True, mode=0o700)
        except OSError as error:
            raise StorageError(
                f"Cannot make the folder {path}: {error.strerror}. Set TRAINCTL_HOME to a folder of yours."
            ) from None
        # Without the clean-up, an emptied folder would keep a later file from taking its name.
        store = LocalStore(path, automatic_cleanup=True)
        return cls(str(path), store, store)

    @classmethod
    def served_by(cls, url: str, host: str, kind: Callable[..., Store], **settings: Any) -> "Bucket":
        """Someone else's."""

        def store(timeout: float, retries: int) -> Store:
            client, retry = _http_options(host, timeout, retries)
            return kind(**settings, client_options=client, retry_config=retry)

        return cls(url, store(30, 2), store(*_PATIENT))

    @classmethod
    def gcs(cls, name: str, token: Callable[[], str]) -> "Bucket":
        """`token` is asked again every few minutes, so it should cache."""

        def credential() -> "GCSCredential":
            return {"token": token(), "expires_at": _soon()}

        def store(timeout: float, retries: int) -> GCSStore:
            client, retry = _http_options(host := endpoints.google_objects(), timeout, retries)
            return GCSStore(
                name, base_url=host, credential_provider=credential, client_options=client, retry_config=retry
            )

        return cls(f"gs://{name}", store(*_QUICK), store(*_PATIENT), _JSON)

    @classmethod
    def azure(cls, name: str, token: Callable[[], str], is_missing: Callable[[], bool] = lambda: False) -> "Bucket":
        """`name` is ACCOUNT/CONTAINER. A missing account has no host to say so, hence `is_missing`."""
        account, container = name.split("/")

        def credential() -> "AzureCredential":
            return {"token": token(), "expires_at": _soon()}

        def store(timeout: float, retries: int) -> AzureStore:
            client, retry = _http_options(host := endpoints.azure_blobs(account), timeout, retries)
            return AzureStore(
                container,
                config={"account_name": account, "endpoint": host, "use_emulator": False, "skip_signature": False},
                credential_provider=credential,
                client_options=client,
                retry_config=retry,
            )

        return cls(f"az://{name}", store(*_QUICK), store(*_PATIENT), _JSON, is_missing)

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(NoSuchBucket), self._failing("read", key), contextlib.suppress(FileNotFoundError):
            return bytes(obstore.get(self._records, key).bytes())
        return None

    def exists(self, key: str) -> bool:
        with contextlib.suppress(NoSuchBucket), self._failing("read", key), contextlib.suppress(FileNotFoundError):
            obstore.head(self._records, key)
            return True
        return False

    def head(self, key: str) -> Item | None:
        with self._failing("read", key), contextlib.suppress(FileNotFoundError):
            return _item(obstore.head(self._records, key))
        return None

    def has_any(self, folder: str) -> bool:
        with self._failing("list", folder):
            return bool(next(obstore.list(self._records, folder or None, chunk_size=1), None))

    def put(self, key: str, record: bytes) -> None:
        with self._failing("write", key):
            obstore.put(self._records, key, record, attributes=self._json, use_multipart=False)

    def create(self, key: str, record: bytes) -> bool:
        """Writes the record unless the key exists, and says whether it did."""
        with self._failing("write", key), contextlib.suppress(AlreadyExistsError):
            obstore.put(self._records, key, record, attributes=self._json, mode="create")
            return True
        return False

    def delete(self, key: str) -> None:
        with self._failing("delete", key), contextlib.suppress(FileNotFoundError):
            obstore.delete(self._files, key)

    def delete_folder(self, folder: str) -> None:
        in_parallel(self.delete, [item.key for item in self.items(folder)])

    def items(self, folder: str, after: str | None = None) -> list[Item]:
        """Everything below `folder`, in the order of the keys."""
        with self._failing("list", folder):
            found = obstore.list(self._records, folder or None, offset=after, chunk_size=1000).collect()
        return sorted(map(_item, found), key=lambda item: item.key)

    def folders(self, folder: str) -> list[str]:
        with self._failing("list", folder):
            found = obstore.list_with_delimiter(self._records, folder)["common_prefixes"]
        return sorted(prefix.rpartition("/")[2] for prefix in found)

    def upload(self, key: str, file: IO[bytes], size: int, advance: Advance = lambda count: None) -> None:
        """Stores the next `size` bytes of `file`. The object appears whole or not at all."""
        part = max(PART_SIZE, -(-size // MAX_PARTS))

        def parts() -> Iterator[bytes]:
            left = size
            while left and (data := file.read(min(part, left))):
                left -= len(data)
                yield data
                advance(len(data))

        with self._failing("write", key):
            if size <= part:
                obstore.put(self._files, key, file.read(size), use_multipart=False)
                advance(size)
            else:
                obstore.put(self._files, key, parts(), chunk_size=part, max_concurrency=4)

    def keep(self, key: str, path: Path, advance: Advance = lambda count: None) -> None:
        """Stores a file that will never change, and returns when it would outlive a power cut."""
        if not isinstance(self._files, LocalStore):
            with path.open("rb") as file:
                self.upload(key, file, path.stat().st_size, advance)
            return
        with self._failing("write", key):
            (target := Path(self.url, key)).parent.mkdir(parents=True, exist_ok=True)
            try:
                target.unlink(missing_ok=True)
                os.link(path, target)
            except OSError:  # another file system
                shutil.copyfile(path, target)
            for synced in (target, target.parent):
                os.fsync(descriptor := os.open(synced, os.O_RDONLY))
                os.close(descriptor)

    def copy(self, source: str, key: str) -> None:
        with self._failing("copy", source):
            obstore.copy(self._files, source, key)

    def download(self, key: str, path: Path, advance: Advance = lambda count: None) -> None:
        """The file appears whole or not at all."""
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".trainctl-") as scratch:
            partial = Path(scratch, "partial")
            with partial.open("wb") as file:
                for data in self.stream(key):
                    advance(file.write(data))
            partial.replace(path)

    def stream(self, key: str) -> Iterator[memoryview]:
        with self._failing("read", key):
            for data in obstore.get(self._files, key).stream():
                yield memoryview(data)

    def stream_part(self, item: Item, start: int, end: int) -> Iterator[memoryview]:
        """Of exactly that version."""
        options: GetOptions = {"if_match": item.version} if item.version else {}
        if (start, end) != (0, item.size):
            options["range"] = (start, end)
        with self._failing("read", item.key):
            for data in obstore.get(self._files, item.key, options=options).stream(min_chunk_size=2**16):
                yield memoryview(data)

    @contextlib.contextmanager
    def _failing(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            text, failed = str(error).partition("\n\nDebug source")[0], f"Cannot {verb} {self.url}/{key}"
            if "NoSuchBucket" in text or "ContainerNotFound" in text or self._is_missing():
                raise NoSuchBucket(f"The bucket {self.url} does not exist. Check its name.") from None
            detail = (re.search(r"<(?:Details|Message)>([^<\n]*)", text) or [text, text])[1]
            if isinstance(error, UnauthenticatedError) or "401 Unauthorized" in text:
                raise StorageError(f"{failed}: the credentials were not accepted. Sign in again.") from None
            if isinstance(error, PermissionDeniedError) or "403 Forbidden" in text:
                raise StorageError(f"{failed}: {detail} Ask the bucket's owner for access.") from None
            raise StorageError(f"{failed}: {detail}") from None


def _item(found: "ObjectMeta") -> Item:
    return Item(found["path"], found["size"], found["e_tag"] or "", found["last_modified"].timestamp())


def _soon() -> datetime:
    return datetime.now(timezone.utc) + timedelta(minutes=6)  # obstore renews a token five minutes before its expiry


def _http_options(host: str, timeout: float, retries: int) -> tuple["ClientConfig", "RetryConfig"]:
    retry: RetryConfig = {
        "max_retries": retries,
        "retry_timeout": timedelta(seconds=timeout),
        "backoff": {"init_backoff": timedelta(seconds=0.3), "max_backoff": timedelta(seconds=5), "base": 2},
    }
    return {"allow_http": host.startswith("http:"), "timeout": timedelta(seconds=timeout)}, retry


def in_parallel(function: Callable[[T], R], items: Iterable[T], workers: int = 8) -> list[R]:
    """`map` for bucket requests, which spend their time waiting."""
    work = list(items)
    if len(work) < 2:
        return [function(item) for item in work]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, work))
