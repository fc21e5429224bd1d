"""The page in a real browser."""

import asyncio
import json
import re
import signal
import subprocess
import sys
from subprocess import PIPE

import numpy as np
import pytest
from playwright.async_api import expect

from tests.live import PATIENCE
from tests.unflapd.web.bench import Bench
from unflapd.config.schema import Http
from unflapd.mqtt.embedded import free_port
from unflapd.runtime.processor import Status
from unflapd.web.server import serve_http

TAG = '<img src=x onerror="alert(1)">&amp;'
SIDEWAYS = "document.documentElement.scrollWidth > innerWidth"


@pytest.fixture
def site(broker, daemons):
    async def start(source, env=None):
        address = f"127.0.0.1:{free_port()}"
        config = f'[http]\nlisten = "{address}"\n[[source]]\n{source}'
        return await daemons(broker.url, config, env).start(), f"http://{address}/"

    return start


async def test_frames_sent_over_mqtt_change_the_page(site, broker, peers, browse):
    daemon, url = await site('model = "score"\nlag = 2')
    page, peer = await browse(url), await peers(broker.port)
    await expect(page.locator("#more")).to_contain_text("No frames yet")

    peer.send("!first", 0, 0, 0, 1, 0, 0, 0)
    await expect(page.locator("#name")).to_have_text("!first")
    await expect(page.locator("#verdict")).to_contain_text("2 flips alone, 0 stabilized")
    await expect(page.locator("#verdict")).to_contain_text("scored 1 in 1 frame")

    peer.send(TAG, 1, 1, 0.4, 0.4, 0.4, "<b>")
    await expect(page.locator("#regions a")).to_have_text([TAG, "!first"])
    await expect(page.locator("#alerts tr")).to_have_text([re.compile(f"{re.escape(TAG)}active")])
    await expect(page.locator("#refused")).to_contain_text(f"unflap/{TAG}/frame")
    await page.locator("#alerts tr").click()
    await expect(page.locator("#name")).to_have_text(TAG)
    await expect(page.locator("#why")).to_contain_text("It turned active")
    for mark in ("on", "open", "forced"):
        await expect(page.locator(f"#recent .own .{mark}")).to_be_visible()
    assert await page.locator("main img").count() == 0

    await page.get_by_label("Search regions").fill("FIR")
    await expect(page.locator("#regions a")).to_have_text(["!first"])

    assert daemon.stop() == 0
    await expect(page.get_by_role("alert")).to_contain_text("Lost the daemon")
    await daemon.start()
    await expect(page.get_by_role("status")).to_have_text("Live")
    await expect(page.get_by_role("alert")).to_be_hidden()

    daemon.process.send_signal(signal.SIGSTOP)  # the connection stays open, but says nothing
    await expect(page.get_by_role("alert")).to_contain_text("Lost the daemon")


async def test_a_phone_with_the_token_sees_zones_and_masks(site, broker, peers, browse):
    source = 'model = "presence"\nmask = [[0, 6, 1, 2]]\n[source.zones]\n"<i>" = [0, 0, 4, 4]\n'
    _, url = await site(f"{source}right = [0, 4, 4, 4]", {"UNFLAP_HTTP_TOKEN": "letmein"})
    page = await browse(url, 360, http_credentials={"username": "", "password": "letmein"})
    peer, name, frame = await peers(broker.port), "x" * 150, np.zeros((4, 8))
    frame[2, 5] = 9
    peer.send(name, frame.tolist())
    await page.get_by_role("link", name=f"{name}-right").click()
    await expect(page.locator("#picture span")).to_have_text(["mask", "<i>", "right"])
    await expect(page.locator("#regions")).to_be_hidden()
    pixels = await page.evaluate(
        """[...[...document.querySelectorAll("#picture .grid canvas")].at(-1)
            .getContext("2d").getImageData(0, 0, 4, 4).data]"""
    )
    colours = np.reshape(pixels, (4, 4, 4))
    assert np.unravel_index(colours.sum(axis=2).argmax(), (4, 4)) == (2, 1)
    assert np.argwhere(colours[..., 3] == 0).tolist() == [[0, 2], [0, 3]]
    assert not await page.evaluate(SIDEWAYS)

    await page.get_by_role("link", name="All regions").click()
    await expect(page.locator("#regions tr")).to_have_count(2)
    assert not await page.evaluate(SIDEWAYS)


async def test_any_of_ten_thousand_regions_can_be_found(browse):
    bench, http = Bench(), Http(listen="127.0.0.1:0")
    bench.send("first", 0)
    for hundred in range(100):
        bench.batch((f"r{hundred:02}{number:02}", 0) for number in range(100))
    async with serve_http(http, bench.engine, bench.monitor, lambda: Status(False)) as url:
        page = await browse(url)
        await expect(page.locator("#more")).to_contain_text("Showing 100 of 10,001")
        await expect(page.get_by_role("alert")).to_contain_text("not connected to the broker")
        await page.get_by_label("Search regions").fill("r9999")
        await expect(page.locator("#regions a")).to_have_text(["r9999"])


async def test_the_replay_report_stands_alone(browse, tmp_path):
    name, report, recording = "<!--<script>$data", tmp_path / "out.html", tmp_path / "in.jsonl"
    frames = [(name, 0, 0)] * 3 + [(name, 1, 0)] + [(name, 0, 0)] * 3 + [("long", 1, 1)] * 900
    recording.write_text(
        "\n".join(json.dumps({"region": r, "score": s, "label": label}) for r, s, label in frames)
    )
    command = ["replay", recording, "--model", "score", "--html", report]
    subprocess.run([sys.executable, "-m", "unflapd", *command], check=True, capture_output=True)
    page = await browse(report.as_uri(), offline=True)
    await expect(page.locator("#verdict")).to_have_text("Online equals offline on every frame")
    await expect(page.locator("#pieces h2")).to_have_text([name, "long", "long"])
    await page.get_by_role("button", name="frames alone").click()
    strips = await page.locator("#pieces").get_by_role("img").all()
    assert [await strip.get_attribute("aria-label") for strip in strips] == [
        "Truth: 0 flips",
        "Frames alone: 2 flips",
        "Offline: 0 flips",
        "Online: 0 flips",
    ]
    await expect(strips[1].locator(".on")).to_be_visible()


async def test_the_live_demo_shows_every_kind_of_region(browse):
    demo = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "unflapd", "demo", "--live", stdout=PIPE, stderr=PIPE
    )
    try:
        said = await asyncio.wait_for(demo.stdout.readuntil(b"Ctrl-C"), PATIENCE)
        url = re.search(r"http://\S+", said.decode())[0]
        page = await browse(f"{url}#region=loading-bay")
        await expect(page.locator("#alert-picture .box")).to_be_visible()
        await page.locator("#regions").get_by_role("link", name="office-desk").click()
        await expect(page.locator("#picture span")).to_have_text(["mask", "door", "desk"])
    finally:
        demo.send_signal(signal.SIGINT)
        _, errors = await demo.communicate()
    assert (demo.returncode, errors) == (0, b"")
