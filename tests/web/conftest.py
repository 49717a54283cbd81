"""These tests share a browser. Those of a module also share a user with real local runs, and a server."""

import contextlib

import pytest
from playwright.sync_api import expect

from tests.support.chromium import chromium_tab
from tests.support.local import Local
from tests.support.user import User
from tests.support.waiting import PATIENCE
from tests.support.web import served

expect.set_options(timeout=1000 * PATIENCE)


@pytest.fixture(scope="module")
def owner(tmp_path_factory, environment):
    folder = tmp_path_factory.mktemp("web")
    with contextlib.closing(Local(folder)) as cloud:
        yield (user := User(folder, environment, cloud))
        for started in user.started:
            started.kill()


@pytest.fixture(scope="module")
def address(owner):
    return served(owner)


@pytest.fixture(scope="package")
def tab():
    """It is closed after this package, since other tests cannot start an event loop beside Playwright's."""
    with chromium_tab() as opened:
        yield opened


@pytest.fixture
def page(tab):
    """It fails the test on a script's error, a dialog, or a request to another host."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "dialog": lambda dialog: faults.append(dialog.message),
        "console": lambda said: "Content Security Policy" in said.text and faults.append(said.text),
        "request": lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 600})
    yield tab
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []
