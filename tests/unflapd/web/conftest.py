import shutil

import pytest

from tests.brokers import require

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
async def browse():
    """`await browse(url)` opens a page in Chromium. A script error or a blocked load fails."""
    chromium = require(shutil.which("chromium"), "Chromium")
    from playwright.async_api import async_playwright, expect

    expect.set_options(timeout=30_000)
    errors = []

    def on_console(message):
        if message.type == "error" and "net::ERR_" not in message.text:  # the daemon may be away
            errors.append(message.text)

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)

        async def open_page(url, width=1280, **options):
            page = await browser.new_page(viewport={"width": width, "height": 800}, **options)
            page.on("console", on_console)
            page.on("pageerror", errors.append)
            await page.goto(url)
            return page

        yield open_page
        await browser.close()
    assert not errors
