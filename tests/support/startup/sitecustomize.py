"""Refuses and records any use of a host other than loopback. Every Python that the tests start runs this first."""

import ipaddress
import os
import sys


def _is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host in (None, "", "localhost")


def _audit(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if not _is_loopback(host):
        with open(os.environ.get("TESTS_BREACHES", os.devnull), "a") as breaches:
            breaches.write(f"{sys.argv[:2]} tried to reach {host}\n")
        raise OSError(f"Tests may talk to loopback only, not to {host}.")


sys.addaudithook(_audit)
