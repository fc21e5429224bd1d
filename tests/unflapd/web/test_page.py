"""The live page in a real browser."""

import asyncio
import re
import signal
import sys
import time
from datetime import datetime
from itertools import pairwise, takewhile
from subprocess import PIPE

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from playwright.async_api import expect

from tests.live import PATIENCE
from tests.ports import free_port
from tests.unflapd.cluster.servers import Cluster
from tests.unflapd.history.house import WASHER
from tests.unflapd.web.looking import (
    PAINTED,
    PHONE,
    SIDEWAYS,
    WIDTHS,
    labels,
    lane,
    point,
    press,
    shown,
    tab_to,
)
from tests.unflapd.web.served import serving
from unflapd.config import load_config
from unflapd.engine import Alert, Engine
from unflapd.tools.demo import devices, live
from unflapd.tools.demo.devices import Sent

TAG = '<img src=x onerror="alert(1)">&amp;'
LEARNING = 16  # frames
SCORES = '[[source]]\nmodel = "score"\n'


@WIDTHS
async def test_the_timeline_explains_alerts_and_near_misses_in_watts(washer, browse, width):
    _, url, began = washer
    page = await browse(url, width)
    await expect(lane(page, "plug")).to_contain_text("on above 10 W1.5 W")
    await expect(page.locator("#why")).to_contain_text("Under 10 W for 5 min")
    canvas = lane(page, "Published").locator("canvas")
    assert await canvas.evaluate(PAINTED, "--active") == pytest.approx(72 / 360, abs=0.01)

    await page.mouse.move(*await point(page, 8000 / 21600))
    await expect(page.locator(".lane .value")).to_have_text(["2000 W", "1.00", "active"])
    click = page.touchscreen.tap if width == PHONE else page.mouse.click
    await click(*await point(page, 3600 / 21600))
    await expect(page.locator("#why-reason")).to_have_text("Above 10 W for 25 s; it needs 3 min.")
    await expect(page.locator("#why-title")).to_contain_text(shown(began + 3600))

    await press(page, "Zoom to it")
    await expect(page.locator("#events li")).to_have_count(1)
    await page.reload()
    await expect(page.locator("#why-reason")).to_contain_text("for 25 s")
    await press(page, "Now")
    for span, alerts in {"1 min": 0, "30 d": 2}.items():
        await press(page, span)
        await expect(page.locator("#kinds")).to_contain_text(f"Alerts {alerts}")
    assert not await page.evaluate(SIDEWAYS)


@pytest.mark.slow
async def test_fingers_and_the_wheel_move_and_zoom(washer, browse):
    page = await browse(washer[1], PHONE)
    await expect(page.locator("#why")).to_be_visible()
    touches = await page.context.new_cdp_session(page)

    async def swipe(*fingers):
        for step, kind in enumerate(["touchStart", *["touchMove"] * 4]):
            places = [await point(page, a + (b - a) * step / 4) for a, b in fingers]
            points = [{"x": x, "y": y} for x, y in places]
            await touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        await touches.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        return await page.evaluate("viewer.view")

    zoomed = await swipe((0.4, 0.1), (0.6, 0.9))
    assert zoomed["end"] - zoomed["start"] == pytest.approx(21600 / 4, rel=0.05)
    moved = await swipe((0.2, 0.7))
    assert zoomed["start"] - moved["start"] == pytest.approx(21600 / 8, rel=0.05)
    await page.mouse.move(*await point(page, 0.5))
    await page.keyboard.down("Control")
    await page.mouse.wheel(0, 50)
    await expect(page).to_have_url(re.compile(r"span=8\d\d\d\b"))


@WIDTHS
async def test_what_if_shows_other_alerts_and_changes_nothing(washer, browse, width):
    daemon, url, began = washer
    page = await browse(url, width)
    await page.get_by_label("Off after").fill("soon")
    await press(page, "Try it")
    await expect(page.locator("#trial-problem")).to_contain_text("soon")

    await page.get_by_label("Off after").fill("2m")
    await press(page, "Try it")
    await expect(page.locator("#trial-summary")).to_contain_text("4 alerts")
    await expect(page.locator("#differences .text")).to_have_text(
        ["3 min sooner", "would come", "would come"]
    )
    await expect(page.locator("#differences li").last).to_contain_text(shown(began + 9000))
    await expect(page.locator("#paste")).to_contain_text('off_after = "2m"')
    canvas = lane(page, "What if").locator("canvas")
    assert await canvas.evaluate(PAINTED, "--focus") == pytest.approx(68 / 360, abs=0.01)
    assert not await page.evaluate(SIDEWAYS)

    await page.reload()
    await expect(page.get_by_label("Off after")).to_have_value("5m")
    await expect(page.locator("#kinds")).to_contain_text("Alerts 2")
    assert not daemon.logged('"alert"')


@WIDTHS
async def test_labels_are_stored_and_can_be_taken_back(washer, browse, width):
    daemon, url, began = washer
    page = await browse(url, width)
    await page.locator("#events").get_by_text("above 10 W for 3 min").click()
    await press(page, "That was wrong")
    await expect(page.locator("#why")).to_contain_text("You marked it as wrong")
    assert [kind for kind, *_ in labels(daemon)] == ["wrong"]
    await press(page, "Take that back")
    await expect(page.locator("#why")).to_contain_text("That was wrong")

    await page.mouse.move(*await point(page, 0.7))
    await page.mouse.down()
    await page.mouse.move(*await point(page, 0.8))
    await page.mouse.up()
    await press(page, "It missed this")
    await press(page, "Save")
    await expect(page.locator("#events")).to_contain_text("should have been active")
    [(kind, start, end)] = labels(daemon)
    assert kind == "missed"
    assert (start - began, end - start) == pytest.approx((0.7 * 21600, 0.1 * 21600), abs=200)


@WIDTHS
async def test_the_keyboard_alone_is_enough(washer, browse, width):
    daemon, url, began = washer
    page = await browse(url.partition("#")[0], width)
    await tab_to(page, page.locator("#regions a"))
    await page.keyboard.press("Enter")
    for target in (page.get_by_role("button", name="6 h"), page.locator("#timeline")):
        await tab_to(page, target)
        await page.keyboard.press("Enter")
    await expect(page.locator("#kinds")).to_contain_text("Near misses 2")
    for key in "nnp":
        await page.keyboard.press(key)
    await expect(page.locator("#why-reason")).to_contain_text("for 25 s")
    await page.keyboard.press("+")
    await expect(page.locator("#now")).to_have_attribute("aria-pressed", "false")

    for name in ("It missed this", "Save"):
        await tab_to(page, page.get_by_role("button", name=name))
        await page.keyboard.press("Enter")
    await expect(page.locator("#notice")).to_contain_text("Noted. unflap replay --history")
    assert labels(daemon) == [("missed", began + 3600, began + 3625)]
    await tab_to(page, page.get_by_label("On after"))
    await page.keyboard.type("10s\n")
    await expect(page.locator("#trial-summary")).to_contain_text("2 would come")


async def test_the_page_follows_the_daemon_even_without_a_history(site, broker, peers, browse):
    source = f'history = "off"\n{SCORES}availability_topic = "up/{{region}}"'
    daemon, url = await site(source)
    page, peer = await browse(url), await peers(broker.port)
    await expect(page.locator("#more")).to_contain_text("No readings yet")

    peer.send(TAG, 1, 1, 1, "<b>", "<i>")
    peer.send("unsure", 0.5)
    await expect(page.locator("#regions .name")).to_have_text([TAG, "unsure"])
    await expect(page.locator("#name")).to_have_text(TAG)
    await expect(page.locator("#unkept")).to_contain_text("History is off")
    [alert] = await peer.expect(f"unflap/{TAG}/alert")
    began = shown(datetime.fromisoformat(alert["time"]).timestamp())
    await expect(page.locator("#recent li")).to_contain_text(began)
    await expect(page.locator("#events")).to_contain_text(re.compile("refused.*<[bi]>"))
    await page.get_by_role("button", name="Refused").click()
    await expect(page.locator("#recent li").first).to_contain_text(re.compile(r"\d, |\w, \d\d:"))
    assert await page.locator("main :is(img, i:not(.key))").count() == 0

    await page.get_by_role("button", name="Undecided").click()
    await expect(page.locator("#regions .name")).to_have_text(["unsure"])
    await page.get_by_label("Search regions").fill("SURE ")
    await page.reload()
    await expect(page.get_by_label("Search regions")).to_have_value("SURE ")
    await expect(page.locator("#groups")).to_contain_text("All 1")
    await expect(page).to_have_title("(1) unflap")

    await press(page, "Pause")
    await expect(page.get_by_role("status")).to_have_text("Paused")
    await press(page, "Resume")
    assert daemon.stop() == 0
    await expect(page.get_by_role("alert")).to_contain_text("Lost the daemon")
    await daemon.start()
    await expect(page.get_by_role("status")).to_have_text("Live")
    assert not (daemon.state / "history").exists()


@pytest.mark.slow
async def test_an_offline_region_says_since_when_and_its_gap_is_listed(site, browse):
    began = int(time.time()) - 3000
    past = [
        Sent(began, "plug", 50),
        Sent(began + 1000, "plug/state", 0),
        Sent(began + 2990, "other", 0),
    ]
    _, url = await site(WASHER, past)
    page = await browse(url)
    since = page.locator("#facts div", has_text="Offline since")
    await expect(since).to_contain_text(shown(began + 1000))
    await expect(page.locator("#events li", has_text="offline").last).to_contain_text(
        shown(began + 1000)
    )
    canvas = lane(page, "Published").locator("canvas")
    assert await canvas.evaluate(PAINTED, "--active") == pytest.approx(1000 / 3600, abs=0.01)


async def test_an_input_that_is_silent_or_lost_among_several_is_shown(site, browse):
    source = '[[source]]\ntopic = "leak/+"\nregion = "cellar"\nmodel = "score"\n'
    now = int(time.time())
    began = now - 40 * 3600
    past = [Sent(began + 600 * count, "leak/silent", False) for count in range(30)]
    past += [Sent(began + 600 * count, "leak/live", False) for count in range(240)]
    past += [Sent(now - 7200, "leak/lost", False), Sent(now - 7000, "leak/lost", None)]
    past += [Sent(now - 2, "leak/live", False)]
    _, url = await site(source, sorted(past, key=lambda sent: sent.time))
    page = await browse(f"{url}#region=cellar&span=172800")
    await expect(page.locator("#inputs .tag")).to_have_text(["lost", "silent", "live"])
    await expect(page.locator("#state")).to_have_text("idle")
    await expect(page.locator(".lane", has_text="leak/")).to_have_count(3)
    for share, silent, lost in ((0.5, False, False), (0.93, True, False), (0.99, True, True)):
        await page.mouse.move(*await point(page, share))
        for name, is_said in (("live", False), ("silent", silent), ("lost", lost)):
            value = await lane(page, f"leak/{name}").locator(".value").text_content()
            assert (name in value) is is_said, (share, name, value)


@pytest.mark.slow
async def test_a_phone_with_the_token_sees_the_picture_and_gives_commands(
    site, broker, peers, browse, tmp_path
):
    source = '[[source]]\nmodel = "presence"\nmask = [[0, 6, 1, 2]]\n'
    zones = '[source.zones]\n"<i>" = [0, 0, 4, 4]\nright = [0, 4, 4, 4]'
    (token := tmp_path / "token").write_text("letmein")
    daemon, url = await site(source + zones, http=f"token_file = '{token}'")
    page = await browse(url, PHONE, http_credentials={"username": "", "password": "letmein"})
    peer, name, frame = await peers(broker.port), "x" * 150, np.zeros((4, 8))
    frame[2, 5] = 9
    peer.send(name, frame.tolist())
    await page.locator("#regions").get_by_role("link", name=f"{name}-right").click()
    await expect(page.locator("#picture")).to_have_text("Waiting for a frame")
    peer.send(name, frame.tolist())
    await expect(page.locator("#picture span")).to_have_text(["mask", "<i>", "right"])
    await expect(page.locator("#regions")).to_be_hidden()
    pixels = await page.evaluate(
        """[...document.querySelector("#picture canvas")
            .getContext("2d").getImageData(0, 0, 8, 4).data]"""
    )
    colours = np.reshape(pixels, (4, 8, 4))
    assert np.unravel_index(colours.sum(axis=2).argmax(), (4, 8)) == (2, 5)
    assert not await page.evaluate(SIDEWAYS)

    await press(page, "Mute")
    await expect(page.locator("#facts")).to_contain_text("Muted until")
    await press(page, "Unmute")
    await expect(page.locator("#facts")).not_to_contain_text("Muted until")
    page.once("dialog", lambda dialog: dialog.accept())
    await press(page, "Relearn")
    await expect(page.locator("#notice")).to_contain_text("learning afresh")

    await page.get_by_role("link", name="All regions").click()
    names = page.locator("#regions .name")
    await expect(names).to_have_text([f"{name}-<i>", f"{name}-right"])
    assert await names.last.evaluate("it => it.scrollHeight <= it.clientHeight + 1")  # not cut off
    assert not await page.evaluate(SIDEWAYS)

    token.write_text("another")
    daemon.process.send_signal(signal.SIGHUP)
    await expect(page.get_by_role("alert")).to_contain_text("no longer accepts this token")


@pytest.mark.slow
async def test_an_alert_just_after_learning_is_dated_as_on_mqtt(site, browse):
    began, frames = int(time.time()) - 200, np.random.default_rng(0).normal(20, 0.2, (60, 8, 8))
    frames[LEARNING:, 2:5, 2:5] += 8
    past = [Sent(began + at, "unflap/a/frame", each.tolist()) for at, each in enumerate(frames)]
    daemon, url = await site('[[source]]\nmodel = "presence"', past)
    events = Engine(load_config(daemon.config)).process(live.as_messages(past))
    [alert] = [each for each in events if type(each) is Alert]
    assert alert.time == began + LEARNING
    page = await browse(f"{url}#region=a&span=100&end={began + 100}")
    await expect(page.locator("#why-title")).to_contain_text(shown(alert.time))
    await page.mouse.move(*await point(page, (LEARNING - 2) / 100))
    await expect(lane(page, "Published").locator(".value")).not_to_have_text("active")


@pytest.mark.slow
async def test_a_target_that_fails_is_shown_with_what_waits_for_it(site, broker, peers, browse):
    _, url = await site(f'{SCORES}[[notify]]\nurl = "json://127.0.0.1:{broker.port}/no-http"')
    page = await browse(url)
    (await peers(broker.port)).send("hall", 1, 1, 1)
    failing = re.compile(r"notify 1.* has been failing since .*, with 1 alert waiting")
    await expect(page.get_by_role("alert")).to_contain_text(failing)


@pytest.mark.slow
async def test_a_daemon_that_hangs_is_noticed(site, browse):
    daemon, url = await site(SCORES)
    page = await browse(url)
    await expect(page.get_by_role("status")).to_have_text("Live")
    daemon.process.send_signal(signal.SIGSTOP)  # the connection stays open, but says nothing
    await expect(page.get_by_role("alert")).to_contain_text("Lost the daemon")


@pytest.mark.slow
async def test_another_site_in_the_same_browser_cannot_mute(browse, tmp_path):
    attempts = """async (url) => {
        const body = JSON.stringify({ region: "hall", command: { mute: "1h" } });
        const json = { headers: { "Content-Type": "application/json" } };
        for (const how of [{ mode: "no-cors" }, json])
            await fetch(url + "api/command", { method: "POST", body, ...how }).catch(() => {});
    }"""

    async def blank(_):
        return web.Response(text="<p>", content_type="text/html")

    async with serving(tmp_path) as served, RawTestServer(blank, host="127.0.0.1") as other:
        served.send("hall", 0)
        own = await browse(served.url)
        foreign = await own.context.browser.new_page()  # whose console may complain
        await foreign.goto(str(other.make_url("/")))
        for page, obeyed in ((foreign, False), (own, True)):
            await page.evaluate(attempts, served.url)
            served.batch([])
            assert bool(served.engine.regions["hall"].muted_until) is obeyed


@pytest.mark.slow
async def test_any_of_ten_thousand_regions_can_be_found(browse, tmp_path):
    async with serving(tmp_path) as served:
        served.batch((f"room-{number}", 0) for number in range(10_000))
        page = await browse(served.url)
        await expect(page.locator("#more")).to_contain_text("Showing 100 of 10,000")
        await expect(page.get_by_role("alert")).to_contain_text("not connected to the broker")
        await page.get_by_label("Search regions").fill("room-9 ")
        await expect(page.locator("#regions .name").first).to_have_text("room-9")


@pytest.mark.slow
@pytest.mark.cluster
async def test_a_workers_page_explains_tries_and_obeys(tmp_path, peers, browse):
    address = f"127.0.0.1:{free_port()}"
    config = f'{SCORES}[http]\nlisten = "{address}"'
    with Cluster(tmp_path, config, "partitions = 4", size=1) as cluster:
        await cluster.worker().start()
        peer = await peers(cluster.servers[0].mqtt_port)
        for name in "abcdef":
            peer.send(name, 0, 0, 0, 1, 1, 1, 1)
        page = await browse(f"http://{address}/#region=f")
        await expect(page.locator("#recent li")).to_have_count(6)
        await press(page, "That was wrong")
        await expect(page.locator("#why")).to_contain_text("You marked it as wrong")
        await page.get_by_label("Penalty").fill("50")
        await press(page, "Try it")
        await expect(page.locator("#trial-summary")).to_contain_text("1 would go")
        await press(page, "Mute")
        await expect(page.locator("#regions li", has_text="muted")).to_contain_text("f")


@pytest.mark.slow
async def test_the_live_demo_shows_a_room_an_appliance_and_a_thermal_array(browse):
    demo = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "unflapd", "demo", "--live", stdout=PIPE, stderr=PIPE
    )
    try:
        said = await asyncio.wait_for(demo.stdout.readuntil(b"Ctrl-C"), PATIENCE)
        page = await browse(re.search(r"http://\S+", said.decode())[0] + "#region=living-room")
        await expect(page.locator(".lane", has_text="zigbee2mqtt/")).to_have_count(3)
        await page.locator("#regions").get_by_role("link", name="dishwasher").click()
        await expect(page.locator("#learnt")).to_contain_text("pause")
        await page.locator("#regions").get_by_role("link", name="office-desk").click()
        await expect(page.locator("#picture span")).to_have_text(["mask", "desk", "sofa"])
        await expect(page.locator("#why-picture .grid")).to_be_visible()
        await expect(page.locator("#facts")).to_contain_text(re.compile(r"\d a second"))
    finally:
        demo.send_signal(signal.SIGINT)
        _, errors = await demo.communicate()
    assert (demo.returncode, errors) == (0, b"")


@pytest.mark.slow
def test_nothing_in_the_live_demo_flaps():
    now = 1.8e9
    sent = list(takewhile(lambda each: each.time < now + 3600, devices.house(now)))
    engine = Engine(load_config(live.CONFIG))
    alerts = [each for each in engine.process(live.as_messages(sent)) if type(each) is Alert]
    assert not engine.stats.refusals
    for name in engine.regions:
        times = [alert.time for alert in alerts if alert.region == name]
        shortest = 1800 if name.endswith("washer") else 40
        assert min(later - earlier for earlier, later in pairwise(times)) > shortest, name
