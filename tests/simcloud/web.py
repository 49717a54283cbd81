"""A small HTTP server on loopback."""

import contextlib
import json
import socket
import threading
import traceback
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Refusal(Exception):
    """What the cloud answers instead of doing as it was asked."""

    def __init__(self, status, message, code="", headers=()):
        super().__init__(message)
        self.status, self.code, self.headers = status, code, dict(headers)

    def response(self, code):
        response = Response.json({"error": {"code": code, "message": str(self)}}, self.status)
        response.headers |= self.headers
        return response


@dataclass
class Request:
    method: str
    path: str
    """Still percent-encoded."""
    query: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    """With names in lower case."""
    body: bytes = b""
    pairs: list = field(default_factory=list)
    """The query, with each value of a repeated name."""

    @classmethod
    def to(cls, method, url, headers=(), body=b""):
        parts = urlsplit(url)
        pairs = parse_qsl(parts.query, keep_blank_values=True)
        lowered = {name.lower(): value for name, value in dict(headers).items()}
        return cls(method, parts.path, dict(pairs), lowered, body, pairs)

    @property
    def token(self):
        return self.headers.get("authorization", "").removeprefix("Bearer ")

    def json(self):
        return json.loads(self.body or b"{}")


@dataclass
class Response:
    body: bytes = b""
    status: int = 200
    headers: dict = field(default_factory=dict)

    @classmethod
    def json(cls, document, status=200):
        return cls(json.dumps(document).encode(), status, {"Content-Type": "application/json"})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _answer(self):
        request = Request.to(self.command, self.path, self.headers.items(), self._body())
        try:
            response = self.server.answer(request)
        except Refusal as refusal:
            response = refusal.response(refusal.status)
        except Exception:
            self.server.complaints.append(f"{request.method} {request.path}: {traceback.format_exc()}")
            response = Response(b"", 400)
        self.send_response(response.status)
        body, is_chunked = response.body, "Transfer-Encoding" in response.headers
        for name, value in (
            response.headers if is_chunked else {"Content-Length": len(body)} | response.headers
        ).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if is_chunked else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = do_CONNECT = _answer

    def _body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            length = int(self.headers.get("Content-Length") or 0)
            if len(body := self.rfile.read(length)) < length:
                raise ConnectionError("the client died while it was sending")
            return body
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    """`answer` takes a Request. Any exception but a Refusal lands in `complaints`, which fail the test."""

    request_queue_size = 256

    def __init__(self, answer, complaints):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.complaints = answer, complaints
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self.serve_forever, args=(None,), daemon=True).start()

    def handle_error(self, request, address):
        """Clients are killed in the middle of requests all the time here."""

    def close(self):
        with contextlib.suppress(OSError):  # it may be closed already
            self.socket.shutdown(socket.SHUT_RDWR)  # this wakes the server's thread, so that it need not poll
        self.shutdown()
        self.server_close()
