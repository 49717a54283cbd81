"""Microsoft's own Blob emulator. One process serves several tests, each in containers of its own."""

import base64
import copy
import hashlib
import hmac
import http.client
import re
import subprocess
import threading
import time
from urllib.parse import unquote, urlencode

from tests.simcloud.web import Response

ACCOUNT, KEY, VERSION = "simulated", b"the key of the simulated account", "2023-11-03"
LIFETIME = 240
"""Azurite gets slower with each write. Every ten minutes it collects garbage, and then answers nobody for seconds."""
_OF_ONE_REQUEST = {"date", "x-ms-date", "x-ms-client-request-id"}


def _signature():
    fields = {"sp": "rwdlacup", "ss": "b", "srt": "sco", "st": "", "se": "2100-01-01T00:00:00Z", "sip": "", "spr": ""}
    signed = "\n".join([ACCOUNT, *fields.values(), VERSION, "", ""])
    sig = base64.b64encode(hmac.digest(KEY, signed.encode(), hashlib.sha256)).decode()
    return urlencode({name: value for name, value in fields.items() if value} | {"sv": VERSION, "sig": sig})


class Azurite:
    def __init__(self, program, env):
        self._program, self._env = program, env
        self._lock = threading.Lock()
        self._start()

    def restart_if_old(self):
        if time.monotonic() - self._started > LIFETIME:
            self.close()
            self._start()

    def _start(self):
        self._started = time.monotonic()
        self._reads = {}
        options = (
            "--blobHost 127.0.0.1 --blobPort 0 --disableTelemetry --inMemoryPersistence --skipApiVersionCheck --silent"
        )
        env = self._env | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{base64.b64encode(KEY).decode()}"}
        env["NODE_OPTIONS"] = "--max-semi-space-size=64"  # it collects less garbage with this
        self._process = subprocess.Popen([self._program, *options.split()], env=env, stdout=subprocess.PIPE, text=True)
        found = (re.search(r"listens on http://(\S+)", line) for line in self._process.stdout)
        self._host = next(filter(None, found))[1]
        threading.Thread(target=self._process.stdout.read, daemon=True).start()

    def url(self, path, query=()):
        return f"http://{self._host}/{ACCOUNT}/{path}?{'&'.join(filter(None, [urlencode(query), _signature()]))}"

    def send(self, method, path, query=(), headers=(), body=b""):
        """Most requests are polls. A read gets Azurite's last answer again, until a write may have changed it."""
        query, headers = dict(query), dict(headers)
        container, _, blob = path.partition("/")
        subject = f"{container}/{unquote(blob) or query.get('prefix', '')}"
        with self._lock:
            if method not in ("GET", "HEAD"):
                for known in [known for known in self._reads if subject.startswith(known) or known.startswith(subject)]:
                    del self._reads[known]
                return self._request(method, path, query, headers, body)
            answers = self._reads.setdefault(subject, {})
            read = repr((method, path, query, [pair for pair in headers.items() if pair[0] not in _OF_ONE_REQUEST]))
            response = answers.get(read) or self._request(method, path, query, headers, body)
            if response.status < 500 and len(response.body) < 2**16:
                answers[read] = response
            return copy.deepcopy(response)

    def _request(self, method, path, query, headers, body):
        connection = http.client.HTTPConnection(self._host, timeout=120)
        try:
            target = self.url(path, query).removeprefix(f"http://{self._host}")
            connection.request(method, target, body, {"x-ms-version": VERSION, **headers})
            reply = connection.getresponse()
            hop_by_hop = ("connection", "keep-alive", "transfer-encoding")
            kept = {name.title(): value for name, value in reply.getheaders() if name.lower() not in hop_by_hop}
            return Response(reply.read(), reply.status, kept)
        finally:
            connection.close()

    def close(self):
        self._process.kill()
        self._process.wait()
