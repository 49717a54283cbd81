"""One small interface over a folder and a cloud's bucket. It assumes create-if-absent and nothing more."""

import contextlib
import contextvars
import functools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import obstore
from obstore.exceptions import (
    AlreadyExistsError,
    BaseError,
    PermissionDeniedError,
    PreconditionError,
    UnauthenticatedError,
)
from obstore.store import AzureStore, GCSStore, LocalStore, S3Store

from trainctl.errors import Permanent, StorageError
from trainctl.records import codec
from trainctl.store import staging
from trainctl.store.download import atomic, fetch
from trainctl.system import endpoints

if TYPE_CHECKING:
    from obstore import Attributes, BytesStream, GetOptions, GetResult, ObjectMeta
    from obstore.store import ClientConfig, RetryConfig

PART_SIZE = 16 * 2**20
MAX_PARTS = 9000  # GCS allows 10,000
SMALL_FILE = 2**20
RESUME_PATIENCE = 120
"""A download that was cut off is tried again until no byte has come for this many seconds."""

_JSON: "Attributes" = {"Content-Type": "application/json"}

Store = LocalStore | GCSStore | AzureStore | S3Store
Advance = Callable[[int], None]
T = TypeVar("T")
R = TypeVar("R")


@dataclass(frozen=True)
class RequestLimits:
    """The limits of a request: the seconds that it may take, and how often it is retried."""

    total: float
    retries: int
    silence: float | None = None


RECORDS = RequestLimits(8, 2)
"""A request for a record gives up quickly, so that no agent's loop stalls."""
FOREIGN_RECORDS = RequestLimits(30, 2)
FILES = RequestLimits(600, 5)
LARGE_UPLOADS = RequestLimits(3600, 5)
"""The limit is for each part, and is met at 20 kB/s. The HTTP client cannot tell a slow upload from a stalled one."""
DOWNLOADS = RequestLimits(30 * 86400, 5, silence=60)
"""Only silence ends a download. The HTTP client has no setting for an unlimited total."""


@dataclass(frozen=True)
class Item:
    key: str
    size: int
    version: str
    """The version changes with every write."""
    modified: float

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]


class NoSuchBucket(StorageError):
    pass


class Replaced(StorageError):
    """The object is no longer the version that was asked for."""


class Transcoded(StorageError, Permanent):
    """GCS unzips the object on its way, so it has no length and no ranges."""


class _Source:
    """The caller's side of an upload. As a context manager, it lets the caller's own error out unchanged.

    That error would otherwise be taken for the bucket's, or be hidden by a failure to abort the upload.
    """

    def __init__(self, advance: Advance) -> None:
        self._advance = advance
        self._error: BaseException | None = None

    def __enter__(self) -> "_Source":
        return self

    def __exit__(self, *raised: object) -> None:
        if self._error is not None:
            raise self._error from self._error.__cause__

    def advance(self, count: int) -> None:
        self._call(self._advance, count)

    def parts(self, file: IO[bytes], size: int, part: int) -> Iterator[bytes]:
        """Each part is counted before it is sent, so that `advance` can still call the upload off."""
        while True:
            data = self._call(file.read, min(part, size))
            self.advance(len(data))
            yield data
            size -= len(data)
            if not size or not data:
                return

    def _call(self, function: Callable[[int], R], count: int) -> R:
        try:
            return function(count)
        except BaseException as error:
            self._error = error
            raise


class Bucket:
    def __init__(
        self,
        url: str,
        open_store: Callable[[RequestLimits], Store],
        json_attributes: "Attributes | None" = None,
        is_missing: Callable[[], bool] = lambda: False,
        record_limits: RequestLimits = RECORDS,
    ) -> None:
        """Each kind of request has a client with its own limits, which is opened when it is first needed."""
        self._is_missing = is_missing
        self.url = url
        self._store = functools.cache(open_store)
        self._record_limits = record_limits
        self._json = json_attributes

    @property
    def _records(self) -> Store:
        return self._store(self._record_limits)

    @property
    def _is_folder(self) -> bool:
        return isinstance(self._records, LocalStore)

    @classmethod
    def unreachable(cls, error: StorageError) -> "Bucket":
        """Stands for a bucket that could not be opened. Every request raises that error."""

        def store(limits: RequestLimits) -> Store:
            raise error

        return cls("the bucket", store)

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
        return cls(str(path), lambda limits: store)

    @classmethod
    def served_by(cls, url: str, host: str, kind: Callable[..., Store], **settings: Any) -> "Bucket":
        """Opens a bucket outside the workspace, such as one that holds an input."""
        bucket = cls(url, functools.partial(_open_over_http, kind, host, **settings), record_limits=FOREIGN_RECORDS)
        bucket._store(FOREIGN_RECORDS)  # the caller expects settings of the wrong form to be refused now
        return bucket

    @classmethod
    def gcs(cls, name: str, token: Callable[[], str]) -> "Bucket":
        """Opens a GCS bucket. `token` is called again every few minutes, so it should cache."""

        def store(limits: RequestLimits) -> Store:
            host, credential = endpoints.google_objects(), _credentials(token)
            return _open_over_http(GCSStore, host, limits, bucket=name, base_url=host, credential_provider=credential)

        return cls(f"gs://{name}", store, _JSON)

    @classmethod
    def azure(cls, name: str, token: Callable[[], str], is_missing: Callable[[], bool] = lambda: False) -> "Bucket":
        """`name` is ACCOUNT/CONTAINER. A missing account has no host to say so, hence `is_missing`."""
        account, container = name.split("/")

        def store(limits: RequestLimits) -> Store:
            host, credential = endpoints.azure_blobs(account), _credentials(token)
            config = {"account_name": account, "endpoint": host, "use_emulator": False, "skip_signature": False}
            return _open_over_http(
                AzureStore, host, limits, container_name=container, config=config, credential_provider=credential
            )

        return cls(f"az://{name}", store, _JSON, is_missing)

    def get(self, key: str) -> bytes | None:
        with contextlib.suppress(NoSuchBucket), self._failing("read", key), contextlib.suppress(FileNotFoundError):
            return bytes(obstore.get(self._records, key).bytes())
        return None

    def get_each(self, keys: Iterable[str], workers: int) -> Iterable[bytes | None]:
        """A cloud's requests overlap. A folder's files are read directly as they are used, which is much faster."""
        return map(self._read_file, keys) if self._is_folder else in_parallel(self.get, keys, workers)

    def _read_file(self, key: str) -> bytes | None:
        with self._failing("read", key), contextlib.suppress(FileNotFoundError):
            return Path(self.url, key).read_bytes()
        return None

    def exists(self, key: str) -> bool:
        with contextlib.suppress(NoSuchBucket):
            return self.head(key) is not None
        return False

    def head(self, key: str) -> Item | None:
        with self._failing("read", key), contextlib.suppress(FileNotFoundError):
            return _item(obstore.head(self._records, key))
        return None

    def has_any(self, folder: str) -> bool:
        return self.size_of(folder, most_objects=1) is not None

    def size_of(self, folder: str, most_objects: int) -> int | None:
        """Adds up the sizes of the folder's first objects. Returns None if it has none."""
        with self._failing("list", folder):
            listed = next(obstore.list(self._records, folder or None, chunk_size=most_objects), None)
        return sum(meta["size"] for meta in listed) if listed else None

    def first(self, folder: str) -> Item | None:
        """Returns the object with the lowest key."""
        if self._is_folder:  # only a cloud lists in order
            return next(iter(self.items(folder)), None)
        with self._failing("list", folder):
            return next(map(_item, next(obstore.list(self._records, folder, chunk_size=1), [])), None)

    def put(self, key: str, record: bytes) -> None:
        with self._failing("write", key):
            obstore.put(self._records, key, record, attributes=self._json, use_multipart=False)

    def create(self, key: str, record: bytes) -> bool:
        """Writes the record unless the key exists, and says whether it did."""
        with self._failing("write", key), contextlib.suppress(AlreadyExistsError):
            try:
                obstore.put(self._records, key, record, attributes=self._json, mode="create")
                return True
            except BaseError as error:  # GCS may throttle the loser of a race for one name
                if "429 Too Many Requests" not in str(error) or not self.exists(key):
                    raise
        return False

    def delete(self, key: str) -> None:
        with self._failing("delete", key), contextlib.suppress(FileNotFoundError):
            obstore.delete(self._store(FILES), key)

    def delete_folder(self, folder: str) -> None:
        in_parallel(self.delete, [item.key for item in self.items(folder)])

    def items(self, folder: str, after: str | None = None) -> list[Item]:
        """Lists every object below `folder`, in the order of the keys."""
        with self._failing("list", folder):
            listing = obstore.list(self._records, folder or None, offset=after, chunk_size=1000).collect()
        return sorted(map(_item, listing), key=lambda item: item.key)

    def folders(self, folder: str) -> list[str]:
        with self._failing("list", folder):
            prefixes = obstore.list_with_delimiter(self._records, folder)["common_prefixes"]
        return sorted(prefix.rpartition("/")[2] for prefix in prefixes)

    def upload(self, key: str, file: IO[bytes], size: int, advance: Advance = lambda count: None) -> None:
        """Stores the next `size` bytes of `file`. The object appears whole or not at all.

        An error that `file.read` or `advance` raises comes out as itself, and leaves the object as it was.
        """
        part = SMALL_FILE if self._is_folder else max(PART_SIZE, -(-size // MAX_PARTS))
        with _Source(advance) as source, self._failing("write", key):
            parts = source.parts(file, size, part)
            if self._is_folder:
                with staging.staged(Path(self.url), key) as path:
                    staging.write(path, parts)
            elif size <= part:
                store = self._store(FILES if size <= SMALL_FILE else LARGE_UPLOADS)
                obstore.put(store, key, b"".join(parts), use_multipart=False)
            else:
                obstore.put(self._store(LARGE_UPLOADS), key, parts, chunk_size=part, max_concurrency=4)

    def keep(self, key: str, path: Path, advance: Advance = lambda count: None) -> None:
        """Stores a file that will never change, and returns when it would outlive a power cut."""
        if not self._is_folder:
            with path.open("rb") as file:
                self.upload(key, file, path.stat().st_size, advance)
            return
        with _Source(advance) as source, self._failing("write", key):
            size = path.stat().st_size
            with staging.staged(Path(self.url), key) as copy:
                try:
                    os.link(path, copy)
                except OSError:  # another file system
                    with path.open("rb") as file:
                        staging.write(copy, source.parts(file, size, SMALL_FILE))
                else:
                    source.advance(size)
                staging.sync(copy)
            staging.sync(copy.parent)

    def copy(self, source: str, key: str) -> None:
        with self._failing("copy", source):
            obstore.copy(self._store(FILES), source, key)

    def download(self, key: str, path: Path, advance: Advance = lambda count: None) -> None:
        """Downloads the object's present version. The file appears whole or not at all."""
        if (item := self.head(key)) is None:
            raise StorageError(f"Cannot read {self.url}/{key}: it does not exist.")
        with atomic(path) as partial:
            fetch(self.stream_part, {partial: [item]}, advance)

    def stream(self, key: str) -> Iterator[memoryview]:
        """Yields one version of the object. After a cut or a stall it goes on from its last byte."""
        with self._failing("read", key):
            response = obstore.get(self._store(DOWNLOADS), key)
            item = _item(response.meta)
            yield from self._resuming(item, 0, item.size, response.stream(min_chunk_size=2**20))

    def stream_part(self, item: Item, start: int, end: int) -> Iterator[memoryview]:
        """Yields a range of exactly that version, and resumes as `stream` does."""
        with self._failing("read", item.key):
            yield from self._resuming(item, start, end, self._request(item, start, end).stream(min_chunk_size=2**16))

    def _request(self, item: Item, start: int, end: int) -> "GetResult":
        options: GetOptions = {"if_match": item.version} if item.version else {}
        if (start, end) != (0, item.size):
            options["range"] = (start, end)
        return obstore.get(self._store(DOWNLOADS), item.key, options=options)

    def _resuming(self, item: Item, start: int, end: int, chunks: "BytesStream | None") -> Iterator[memoryview]:
        """`chunks` is the answer to the first request. obstore resumes too, but only a few times in all."""
        give_up: float | None = None
        while True:
            try:
                # obstore drops a chunk that a cut leaves unfinished, so on a bad connection it must collect none.
                for data in chunks or self._request(item, start, end).stream(min_chunk_size=1):
                    start, give_up = start + len(data), None
                    yield memoryview(data)
                if start < end:
                    raise StorageError(f"{self.url}/{item.key} was cut off.")
                return
            except (FileNotFoundError, PreconditionError, PermissionDeniedError, UnauthenticatedError):
                raise
            except (BaseError, OSError) as error:
                if start >= end:
                    return
                if _lacks_length(error):
                    raise
                if self._is_folder or not item.version or (give_up and time.monotonic() > give_up):
                    raise
                if give_up:
                    time.sleep(1)
                chunks, give_up = None, give_up or time.monotonic() + RESUME_PATIENCE

    @contextlib.contextmanager
    def _failing(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError) as error:
            if isinstance(error, PreconditionError) and verb == "read":
                raise Replaced(f"{self.url}/{key} was replaced while it was being read. Try again.") from None
            text, failed = str(error).partition("\n\nDebug source")[0], f"Cannot {verb} {self.url}/{key}"
            if "NoSuchBucket" in text or "ContainerNotFound" in text or self._is_missing():
                raise NoSuchBucket(f"The bucket {self.url} does not exist. Check its name.") from None
            if _lacks_length(error):
                raise Transcoded(
                    f"{failed}: it seems to be stored with 'Content-Encoding: gzip', as 'gsutil cp -Z' leaves it. "
                    "Upload it without that, or give its https:// address."
                ) from None
            detail = (re.search(r"<(?:Details|Message)>([^<\n]*)", text) or [text, text])[1]
            if isinstance(error, UnauthenticatedError) or "401 Unauthorized" in text:
                raise StorageError(f"{failed}: the credentials were not accepted. Sign in again.") from None
            if isinstance(error, PermissionDeniedError) or "403 Forbidden" in text:
                raise StorageError(f"{failed}: {detail} Ask the bucket's owner for access.") from None
            raise StorageError(f"{failed}: {detail}") from None


def _lacks_length(error: BaseException) -> bool:
    return "content-length header missing" in str(error).lower()


def _item(meta: "ObjectMeta") -> Item:
    return Item(meta["path"], meta["size"], meta["e_tag"] or "", meta["last_modified"].timestamp())


def _credentials(token: Callable[[], str]) -> Callable[[], dict[str, Any]]:
    """obstore renews a token five minutes before its expiry."""
    return lambda: {"token": token(), "expires_at": datetime.now(timezone.utc) + timedelta(minutes=6)}


def _open_over_http(kind: Callable[..., Store], host: str, limits: RequestLimits, **settings: Any) -> Store:
    client: ClientConfig = {"allow_http": host.startswith("http:"), "timeout": timedelta(seconds=limits.total)}
    if limits.silence:
        client["read_timeout"] = timedelta(seconds=limits.silence)
    retry: RetryConfig = {
        "max_retries": limits.retries,
        "retry_timeout": timedelta(seconds=2 * limits.silence if limits.silence else limits.total),
        "backoff": {"init_backoff": timedelta(seconds=0.3), "max_backoff": timedelta(seconds=5), "base": 2},
    }
    return kind(**settings, client_options=client, retry_config=retry)


def read_record(bucket: Bucket, kind: type[T], key: str) -> T | None:
    data = bucket.get(key)
    return None if data is None else codec.decode(kind, data, f"{bucket.url}/{key}")


def in_parallel(function: Callable[[T], R], items: Iterable[T], workers: int = 8) -> list[R]:
    """Maps over the items in threads. It is meant for bucket requests, which spend their time waiting."""
    work = list(items)
    if len(work) < 2:
        return [function(item) for item in work]
    context = contextvars.copy_context()  # it records which locks the caller holds
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(lambda item: context.copy().run(function, item), work))
