"""Opens reports in headless Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

_QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        pytest.skip("needs Chromium; see docs/contributing.md")
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Its sandbox refuses to start as root.
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=_QUIET.split(), chromium_sandbox=not as_root
        )


@contextmanager
def opened(browser, report, width=1200):
    """The report's page. Leaving checks that it logged nothing, and asked for nothing but itself."""
    page, complaints, address = (
        browser.new_page(viewport={"width": width, "height": 900}),
        [],
        report.as_uri(),
    )
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: request.url == address or complaints.append(request.url))
    page.goto(address)
    yield page
    page.close()
    assert complaints == []
