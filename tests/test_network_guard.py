"""The guard that keeps the suite on loopback can fail. No packet is sent to show it."""

import sys

import pytest

from tests.simcloud.web import Request


def test_a_connection_to_another_host_is_refused_and_recorded(guard):
    with pytest.raises(OSError, match="loopback only"):
        sys.audit("socket.connect", None, ("host.invalid", 80))
    guard.proxy.answer(Request("CONNECT", "", headers={"host": "other.invalid"}))
    assert [".invalid" in line for line in guard.take_breaches()] == [True, True]
