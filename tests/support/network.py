"""Keeps the tests on loopback: an audit hook in every Python, and for other programs a proxy that forwards nothing."""

from pathlib import Path

import certifi

from tests.simcloud.web import Response, Server

STARTUP = Path(__file__).parent / "startup/sitecustomize.py"


def one_authority(folder):
    """Every HTTP client reads all trusted certificates, which is a quarter of a short command. The tests need none."""
    first, end, _ = Path(certifi.where()).read_text().partition("-----END CERTIFICATE-----\n")
    (file := folder / "one.pem").write_text(first + end)
    return {"SSL_CERT_FILE": str(file), "SSL_CERT_DIR": str(folder)}


class Guard:
    def __init__(self, folder):
        self._breaches = folder / "breaches"
        self._breaches.touch()
        self.proxy = Server(self._refuse, [])
        proxies = {"http_proxy": self.proxy.url, "https_proxy": self.proxy.url, "no_proxy": "127.0.0.1,localhost"}
        upper = {name.upper(): value for name, value in proxies.items()}
        self.env = {**proxies, **upper, "TESTS_BREACHES": str(self._breaches)}

    def _refuse(self, request):
        with self._breaches.open("a") as breaches:
            breaches.write(f"{request.method} {request.headers.get('host')} {request.path}\n")
        return Response(status=400)

    def take_breaches(self):
        found = self._breaches.read_text().splitlines()
        self._breaches.write_text("")
        return found
