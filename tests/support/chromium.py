"""A real browser, for the tests and the benchmarks."""

import contextlib
import shutil
from collections.abc import Iterator

from playwright.sync_api import Page, sync_playwright

OPTIONS = [
    "--disable-gpu",
    "--no-proxy-server",
    # Chromium looks for updates whatever it is told, so it is left with no name to look up.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Even without a window it would render its address bar, and keep spare processes, which takes seconds.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,WebUIReloadButton,"
    "PreloadTopChromeWebUI,RenderDocument,SpareRendererForSitePerProcess,PaintHolding,Translate,OptimizationHints,"
    "MediaRouter",
]


@contextlib.contextmanager
def chromium_tab() -> Iterator[Page]:
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is missing. Run 'make tools'."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OPTIONS)
        with contextlib.closing(browser):
            yield browser.new_page(permissions=["clipboard-read", "clipboard-write"])
