"""A real browser: Debian's `chromium` package, driven by Playwright.

Import `browser` and `page` into a test module or a conftest.
"""

import shutil
from urllib.parse import urlsplit

import pytest

# The browser's own services (updates, time, accounts) find no host.
_LOOPBACK_ONLY = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]


@pytest.fixture(scope="module")
def browser():
    """For one module only, since Playwright holds this thread's event loop, which `asyncio.run` needs."""
    playwright = pytest.importorskip("playwright.sync_api")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on PATH (apt-get install chromium)")
    with playwright.sync_playwright() as driver:
        launched = driver.chromium.launch(executable_path=program, args=_LOOPBACK_ONLY)
        yield launched
        launched.close()


@pytest.fixture
def page(browser):
    """Fails its test if a script throws, a dialog opens, or anything is asked of another machine."""
    faults = []

    def note_request(request):
        if urlsplit(request.url).hostname not in (None, "localhost", "127.0.0.1"):
            faults.append(f"request for {request.url}")

    def note_dialog(dialog):
        faults.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    context = browser.new_context(viewport={"width": 1280, "height": 800})
    context.set_default_timeout(60_000)
    opened = context.new_page()
    opened.on("pageerror", lambda error: faults.append(f"script error: {error}"))
    opened.on("dialog", note_dialog)
    opened.on("request", note_request)
    yield opened
    context.close()
    assert not faults
