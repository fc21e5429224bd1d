"""The page says why a region is as it is, and draws nothing that did not happen."""

import re
import signal
import time

import pytest
from playwright.async_api import expect

from benchmarks.jobs import trials
from tests.unflapd.history.house import DAY, WASHER
from tests.unflapd.web.looking import SIDEWAYS, WIDTHS, fact, labels, lane, point, press, shown
from tests.unflapd.web.served import fetch
from unflapd.tools.demo.devices import Sent

ROOM = """
[[source]]
topic = "den/+"
region = "room-1"
name = "Reading <b>nook"
model = "score"
off_after = "20m"
[[source]]
topic = "door/den"
region = "room-1"
model = "score"
role = "door"
"""
HOUSE = """
[[source]]
topic = "in/{region}/+"
model = "score"
off_after = "1m"
house = "home"
[[source]]
topic = "door"
region = "outside"
model = "score"
house = "home"
hold_for = "0s"
"""
# How high in its lane the line of this colour is at a share of the width, from 0 to 1.
HEIGHT = """(canvas, [share, colour]) => {
    const column = canvas.getContext("2d").getImageData(46 + share * (canvas.width - 46), 0, 1, canvas.height).data;
    const wanted = getComputedStyle(canvas).getPropertyValue(colour).match(/\\w\\w/g).map((hex) => parseInt(hex, 16));
    const distance = (row) => wanted.reduce((sum, part, at) => sum + Math.abs(part - column[4 * row + at]), 0);
    const rows = [...Array(canvas.height).keys()].sort((a, b) => distance(a) - distance(b));
    return 1 - rows[0] / canvas.height;
}"""  # noqa: E501
# Keeps the values that are written beside the lanes, each with its left edge.
NOTE_SCALES = """() => {
    window.scales = [];
    const { fillText } = CanvasRenderingContext2D.prototype;
    CanvasRenderingContext2D.prototype.fillText = function (words, x, y) {
        if (this.textAlign === "right") scales.push([words, x - this.measureText(words).width]);
        fillText.call(this, words, x, y);
    };
}"""


def dated(rows, topic_of, end):
    """A recording's rows up to `end`, as if that were a moment ago."""
    began = int(time.time()) - 2 - end
    sent = [Sent(began + at, topic_of(sensor), value) for at, sensor, value in rows if at <= end]
    return [*sent, Sent(began + end, "nothing", 0)], began


def value_of(page, name):
    return lane(page, name).locator(".value")


@pytest.fixture
async def room(site):
    """The radar died while on, 40 hours ago. The room cleared after a visit, 5 hours ago."""
    now = int(time.time())
    began = now - 46 * 3600
    past = [Sent(began + 600 * count, "den/radar", count > 30) for count in range(37)]
    for sensor in ("den/motion", "den/seat"):
        past += [Sent(began + 600 * count, sensor, False) for count in range(240)]
    past += [Sent(now - 18_000, "den/motion", True), Sent(now - 17_900, "den/motion", False)]
    past += [Sent(now - 600, "den/motion", True), Sent(now - 590, "den/seat", True)]
    past += [Sent(now - 500, "den/motion", False), Sent(now - 2, "den/motion", False)]
    daemon, url = await site(ROOM, sorted(past, key=lambda sent: sent.time))
    return daemon, f"{url}#region=room-1&span={2 * DAY}", began


@WIDTHS
async def test_a_dead_sensor_is_shown_as_dead_wherever_it_appears(room, browse, width):
    _, url, began = room
    page = await browse(url, width)
    await expect(page.locator("#inputs li")).to_have_text(
        [
            re.compile("silentden/radarnothing has come for 1 d 16 h"),
            "unhearddoor/dennothing has come yet",
            re.compile("liveden/motion"),
            re.compile(r"liveden/seatquiet for (9|1\d) min"),
        ]
    )
    await expect(value_of(page, "den/radar")).to_have_text("silent (last: on)")
    silence = page.locator("#events li", has_text="den/radar: nothing has come")
    await expect(silence).to_contain_text(shown(began + 6 * 3600 + 25 * 3600))

    await expect(page.locator("#regions .tag")).to_have_text(["input silent"])

    await page.locator("#events").get_by_text("every live input off").click()
    values = ["off", "silent (last: on)", "off", "0.00", "idle"]
    await expect(page.locator(".lane .value")).to_have_text(values)
    await press(page, "1 h")
    await expect(silence).to_contain_text(shown(began + 6 * 3600 + 25 * 3600))
    assert not await page.evaluate(SIDEWAYS)


async def test_because_says_what_holds_the_region_now(room, browse, broker, peers):
    page = await browse(room[1])
    await expect(page.locator("#why-reason")).to_contain_text("den/motion")  # which began it
    await expect(fact(page, "Because")).to_contain_text("den/seat")
    await expect(fact(page, "Because")).not_to_contain_text("den/motion")
    (await peers(broker.port)).publish("den/seat", False)
    await expect(fact(page, "Because")).to_contain_text(re.compile(r"(19|20) min"))

    await expect(page.locator("#name")).to_have_text("Reading <b>nook")
    await expect(page.locator("#region-id")).to_have_text("room-1")
    await expect(page.locator("#recent .name").first).to_have_text("Reading <b>nook")
    for search, count in (("hall", 0), ("READING", 1), ("attic", 0), ("room-1", 1)):
        await page.get_by_label("Search regions").fill(search)
        await expect(page.locator("#regions li")).to_have_count(count)


async def test_a_region_reads_alike_in_its_lanes_its_reasons_and_its_form(site, browse):
    source = '[[source]]\nregion = "draught"\nmodel = "score"\ntopic = '
    settings = f'{source}"window"\ninvert = true\n{source}"air"\nthreshold = 0.00423\n'
    now = time.time()
    _, url = await site(settings, [Sent(now - 90, "air", 0.001), Sent(now - 60, "window", False)])
    page = await browse(url)
    await expect(fact(page, "Because")).to_contain_text("window: off")
    await expect(value_of(page, "window")).to_have_text("off")
    await expect(page.locator("#settings legend")).to_have_text(["window", "air"])
    await page.evaluate(NOTE_SCALES)
    await press(page, "1 h")
    await page.wait_for_function("() => scales.some(([words]) => words.startsWith('4.2'))")
    assert min(left for _, left in await page.evaluate("scales")) >= 0


async def test_the_lanes_are_read_at_the_picked_event(washer, browse):
    _, url, began = washer
    page = await browse(url)
    values = page.locator(".lane .value")
    await expect(values).to_have_text(["1.5 W", "0.00", "idle"])
    for reason, second, expected in [
        ("above 10 W for 25 s", 3624, ["80 W", "0.14", "idle"]),
        ("above 10 W for 3 min", 7380, ["2000 W", "1.00", "active"]),
        ("under 10 W for 4 min", 9239, ["2 W", "0.20", "active"]),
    ]:
        await page.locator("#events").get_by_text(reason).click()
        await expect(values).to_have_text(expected)
        await expect(page.locator("#moment")).to_contain_text(shown(began + second))


async def test_thinning_is_said_and_hides_no_slope_of_the_level(site, browse):
    """The level falls for 55 minutes, and is back within a pixel, amid many readings."""
    began = int(time.time()) - 6 * 3600
    watts = [(second, 400 + second % 7) for second in range(0, 3600, 2)]
    watts += [(3600, 1), (6900, 500), (6902, 1), (6903, 500)]
    watts += [(second, 500 * (second % 4 == 0)) for second in range(10_000, 21_500, 2)]
    settings = WASHER.replace('"3m"', '"1s"').replace('"5m"', '"1h"')
    _, url = await site(settings, [Sent(began + at, "plug", value) for at, value in watts])
    page = await browse(f"{url}#region=washer&span=21600")
    await expect(lane(page, "Level")).to_contain_text("thinned")
    canvas = lane(page, "Level").locator("canvas")
    for second, level in ((4500, 0.75), (5400, 0.5), (6600, 0.17)):
        height = await canvas.evaluate(HEIGHT, [second / 21_600, "--level"])
        assert height == pytest.approx(level, abs=0.07)

    await page.locator("#events").get_by_text("under 10 W for 55 min").click()
    await expect(page.locator(".lane .value")).to_have_text(["1 W", "0.08", "active"])
    await press(page, "Pause")
    # Without a new answer, as in a report, zooming in cannot bring back what was thinned away.
    await page.route("**/api/timeline*", lambda route: route.abort())
    await page.evaluate("end => address.set({ span: 120, end, pick: '' })", began + 2000)
    readings = set()
    for share in (0.2, 0.25, 0.3):
        await page.mouse.move(*await point(page, share))
        readings.add(await value_of(page, "plug").text_content())
    assert any(re.fullmatch(r"400 W to 406 W in \d+ readings", text) for text in readings)
    await page.unroute("**/api/timeline*")
    await press(page, "Now")
    await press(page, "10 min")
    await expect(lane(page, "plug")).not_to_contain_text("thinned")


async def test_an_outage_of_the_broker_is_not_one_of_the_daemon(washer, browse, broker):
    daemon, url, _ = washer
    page = await browse(url.replace("21600", "600"))
    await expect(value_of(page, "plug")).to_have_text("1.5 W")
    stops = page.locator("#events li", has_text="not running")
    before = await stops.count()
    broker.stop(signal.SIGKILL)
    outage = page.locator("#events li", has_text="no broker")
    await expect(outage).to_contain_text("unflap was running, but had no connection")
    await expect(value_of(page, "plug")).to_have_text("no broker (last: 1.5 W)")
    broker.start()
    await daemon.expect_log('"ready"', 2)
    await expect(value_of(page, "plug")).to_have_text("1.5 W")
    await expect(page.locator("#events")).to_contain_text("unflap reconnected")
    await expect(outage.first).to_be_visible()
    assert await stops.count() == before


async def test_a_region_can_be_picked_while_paused(site, browse):
    now = time.time()
    past = [Sent(now - 100, "in/attic/a", True), Sent(now - 50, "in/cellar/b", False)]
    _, url = await site(HOUSE, past)
    page = await browse(url)
    await expect(lane(page, "in/attic/a")).to_be_visible()
    await press(page, "Pause")
    await page.locator("#regions").get_by_role("link", name="cellar").click()
    await expect(lane(page, "in/cellar/b")).to_be_visible()
    await press(page, "1 h")  # it takes clicks
    await expect(page.get_by_label("Hold for")).to_be_visible()
    await expect(page.get_by_role("status")).to_have_text("Paused")


async def test_a_double_click_labels_once_and_no_miss_lies_in_the_future(washer, browse):
    daemon, url, began = washer
    page = await browse(url)
    await page.get_by_role("button", name="That was wrong").hover()
    await page.mouse.down()
    await page.mouse.up()
    await page.get_by_role("button", name="Take that back").hover()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)

    await press(page, "Mark a miss")
    await page.get_by_label("To", exact=True).fill("2099-01-01T00:00")
    await press(page, "Save")
    await expect(page.get_by_role("dialog")).to_be_visible()
    address = url.partition("#")[0] + "api/missed"
    for start, end, status in [(1e10, 2e10, 400), (5, 9, 400), (began, 1e10, 200)]:
        assert (await fetch(address, {"region": "washer", "start": start, "end": end}))[0] == status
    (wrong, *_), (missed, _, end) = labels(daemon)
    assert (wrong, missed) == ("wrong", "missed")
    assert end <= time.time()


async def test_a_miss_that_was_begun_for_one_region_is_not_saved_for_another(washer, browse):
    _, url, _ = washer
    page = await browse(url.replace("region=washer", "region=dryer"))
    await page.goto(url)
    await press(page, "Mark a miss")
    await expect(page.get_by_role("dialog")).to_be_visible()
    await page.go_back()
    await expect(page.get_by_role("dialog")).to_be_hidden()


@pytest.mark.slow
async def test_a_real_wash_is_explained(site, browse, reference):
    washer, *_ = trials(reference("data/appliances"))
    past, _ = dated(washer.rows, lambda _: "plug", 7 * DAY)
    _, url = await site('[[source]]\ntopic = "plug"\nregion = "washer"\nmodel = "cycle"', past)
    page = await browse(f"{url}#region=washer&span={7 * DAY}")
    await expect(page.locator("#why-reason")).to_contain_text("Finished after")

    await page.get_by_role("button", name="Near misses").click()
    pauses = page.locator("#events a", has_text="under 8 W")
    await expect(pauses.nth(4)).to_be_visible()
    for pause in (await pauses.all())[:5]:
        await pause.click()
        await expect(value_of(page, "plug")).to_have_text(re.compile(r"^[0-8] W$"))
        await expect(value_of(page, "Level")).to_have_text(re.compile(r"^0\.([0-8]\d|90)$"))
        await expect(value_of(page, "Published")).to_have_text("active")


@pytest.mark.slow
async def test_a_real_house_says_why_a_still_room_is_occupied(site, browse, reference):
    (house,) = trials(reference("data/house"))
    stillness = next(
        at
        for (at, sensor, value), later in zip(house.rows, house.rows[1:], strict=False)
        if at > DAY and (sensor, value) == ("living/door", 0) and later[0] - at > 900
    )
    end = int(stillness) + 600
    past, _ = dated(house.rows, lambda sensor: f"in/{sensor}" if "/" in sensor else sensor, end)
    _, url = await site(HOUSE, past)
    page = await browse(f"{url}#region=living&span={DAY}")
    await expect(page.locator("#state")).to_have_text("active")
    await expect(value_of(page, "in/living/door")).to_have_text("off")
    await expect(fact(page, "Because")).to_contain_text("elsewhere")

    await page.get_by_label("Hold for").fill("5 min")
    await press(page, "Try it")
    await expect(page.locator("#trial-summary")).to_contain_text("would come")
    await expect(page.locator("#shared")).to_contain_text("bathroom, bedroom, kitchen")
    await press(page, "Apply")
    await expect(page.locator("#applied")).to_contain_text("hold_for from not set to 5m")
