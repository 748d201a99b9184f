import contextlib

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.serve.playground.rig import api, gateway, server, user
from tests.serve.playground.tab import Tab
from tests.support.tools import chromium

__all__ = ["api", "gateway", "server", "user"]

QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


# Not for the session: while Playwright's event loop runs, no async test can.
@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in QUIET)]
        options = {"args": flags, "ignore_default_args": ["--disable-back-forward-cache"]}
        with playwright.chromium.launch(executable_path=chromium(), **options) as launched:
            yield launched


@pytest.fixture
def new_tab(browser, server, user):
    """No test may end with a script error, a breach of the page's policy, or a request to another host."""
    faults = []

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def requested(request):
        if not request.url.startswith(("http://127.0.0.1:", "data:")):
            faults.append(request.url)

    with contextlib.ExitStack() as stack:

        def make(beside=None, **options):
            """With `beside`, the tab opens in the same browser window as that one."""
            page = (beside.page.context if beside else stack.enter_context(browser.new_context(**options))).new_page()
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("console", logged)
            page.on("request", requested)
            return Tab(page, server.url, user)

        yield make
    assert faults == []


@pytest.fixture
def tab(new_tab):
    return new_tab()
