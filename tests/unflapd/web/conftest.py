import shutil
import time

import pytest

from tests.brokers import require
from tests.ports import free_port
from tests.unflapd.history.house import WASHER
from unflapd.config import load_config
from unflapd.tools.demo.devices import Sent
from unflapd.tools.demo.live import leave_past

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv("UNFLAP_HTTP_TOKEN", raising=False)


@pytest.fixture
def site(broker, daemons):
    """`await site(settings)` starts a daemon with a page. It has already heard `past`."""

    async def start(settings, past=(), env=None, http=""):
        address = f"127.0.0.1:{free_port()}"
        daemon = daemons(broker.url, f'{settings}\n[http]\nlisten = "{address}"\n{http}', env)
        if past:
            leave_past(load_config(daemon.config), daemon.state, past)
        return await daemon.start(), f"http://{address}/"

    return start


@pytest.fixture
async def washer(site):
    """Five hours ago, a blip of 25 s. Then a wash of 72 minutes, with a pause of four."""
    began = int(time.time()) - 6 * 3600
    watts = {0: 1, 3600: 80, 3625: 1, 7200: 2000, 9000: 2, 9240: 400, 11520: 1, 21500: 1.5}
    past = [Sent(began + second, "plug", value) for second, value in watts.items()]
    daemon, url = await site(WASHER, past)
    return daemon, f"{url}#region=washer&span=21600", began


@pytest.fixture
async def browse():
    """`await browse(url)` opens a page in Chromium. A script error or a blocked load fails."""
    chromium = require(shutil.which("chromium"), "Chromium")
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=30_000)
    errors = []

    def on_console(message):
        # The daemon may be away or refuse a request, and the page says so.
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)

        async def open_page(url, width=1280, **options):
            options = {"locale": "en-GB", "timezone_id": "UTC", "has_touch": width < 600} | options
            page = await browser.new_page(viewport={"width": width, "height": 800}, **options)
            page.on("console", on_console)
            page.on("pageerror", errors.append)
            await page.goto(url)
            return page

        yield open_page
        await browser.close()
    assert not errors
