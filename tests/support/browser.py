"""A page in Chromium, which can reach nothing but this machine. It needs `chromium` on PATH, and `playwright`."""

import contextlib
import shutil

import pytest

FLAGS = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"


@contextlib.contextmanager
def browser_page():
    api = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    flags = [*(f"--{flag}" for flag in FLAGS.split()), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (
        api.sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=flags) as browser,
    ):
        page = browser.new_page(viewport=dict(width=1400, height=1100))
        page.set_default_timeout(120_000)
        yield page
