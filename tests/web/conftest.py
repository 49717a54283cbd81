import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import PATIENCE

expect.set_options(timeout=1000 * PATIENCE / 3)
# Chromium looks for updates whatever it is told, so it is left with no name to look up.
OPTIONS = ["--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@pytest.fixture
def page():
    """It fails the test on a script's error, a dialog, or a request to another host."""
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is missing. Run 'make tools'."
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OPTIONS)
        opened = browser.new_page(viewport={"width": 1400, "height": 1000})
        opened.on("pageerror", lambda error: faults.append(error.stack))
        opened.on("dialog", faults.append)
        opened.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        opened.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        yield opened
        browser.close()
    assert faults == []
