"""Downloads one file from a web address."""

import http.client
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, urlsplit

from trainctl.errors import StorageError
from trainctl.system.retries import retry_for

_TRANSIENT = (408, 429)


class Refused(Exception):
    """The server has refused the request, and a retry would not help."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.is_missing = status in (404, 410)


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Sends the token on only within the same server. Hugging Face's hub redirects both there and to others."""

    def redirect_request(self, req: urllib.request.Request, *answer: Any, **more: Any) -> urllib.request.Request | None:
        following = super().redirect_request(req, *answer, **more)
        login = req.get_header("Authorization")
        if following and login and urlsplit(following.full_url)[:2] == urlsplit(req.full_url)[:2]:
            following.add_unredirected_header("Authorization", login)
        return following


class WebFile:
    def __init__(self, url: str, token: str | None) -> None:
        self._url, self._token = quote(url, safe="%/:=&?~#+!$,;'@()*[]"), token
        self._shown = url.partition("?")[0]  # a query may be a signature
        self._version: str | None = None
        self._furthest = 0

    def _open(self, headers: dict[str, str]) -> http.client.HTTPResponse:
        request = urllib.request.Request(self._url, headers={"User-Agent": "trainctl", **headers})
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token.strip()}")
        try:
            reply: http.client.HTTPResponse = urllib.request.build_opener(_Redirects).open(request, timeout=30)
        except urllib.error.HTTPError as error:
            message = f"{self._shown} answers {error.code} {error.reason}."
            if error.code >= 500 or error.code in _TRANSIENT:
                raise StorageError(message) from None
            raise Refused(error.code, message) from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise StorageError(
                f"{self._shown} does not answer: {getattr(error, 'reason', type(error).__name__)}."
            ) from None
        return reply

    def size(self) -> int | None:
        """Reads the size from the headers of a GET, since a signed URL may refuse HEAD."""
        with self._open({}) as reply:
            return reply.length

    def version(self) -> tuple[object, ...]:
        with self._open({}) as reply:
            return reply.length, reply.headers.get("ETag"), reply.headers.get("Last-Modified")

    def read(self, header: str) -> tuple[bytes, str]:
        """Returns a short answer, and one of its headers."""
        with self._open({}) as reply:
            try:
                return reply.read(), reply.headers.get(header, "")
            except (OSError, http.client.HTTPException):
                raise StorageError(f"The answer of {self._shown} was cut off.") from None

    def download(self, path: Path, advance: Callable[[int], None], patience: float) -> None:
        """Retries for `patience` seconds, counted again whenever a try gets further than any before."""
        with path.open("wb") as file:
            while not retry_for(patience)(self._resume, file, advance):
                pass

    def _resume(self, file: IO[bytes], advance: Callable[[int], None]) -> bool:
        """Continues the download, and says whether the file is complete."""
        start, furthest = file.tell(), self._furthest
        resuming = {"Range": f"bytes={start}-", "If-Range": self._version} if start and self._version else {}
        with self._open(resuming) as reply:
            if reply.status != 206 or not reply.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
                advance(-start)
                file.truncate(file.seek(0))
                etag = reply.headers.get("ETag", "W/")
                self._version = reply.headers.get("Last-Modified") if etag.startswith("W/") else etag
                if reply.status == 206:
                    self._version = None
                    raise StorageError(f"{self._shown} sent another part than was asked for.")
            whole = _copy(reply, file, advance)
        self._furthest = max(furthest, file.tell())
        if not whole and self._furthest == furthest:
            raise StorageError(f"The download of {self._shown} keeps being cut off.")
        return whole


def _copy(reply: http.client.HTTPResponse, file: IO[bytes], advance: Callable[[int], None]) -> bool:
    while True:
        try:
            data = reply.read1(2**20)
        except (OSError, http.client.HTTPException):
            return False
        if not data:
            return not reply.length
        advance(file.write(data))
