"""`repeat` and `between`."""

import asyncio
import random
import threading
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from tests.live import until
from tests.ports import free_port
from tests.unflapd.notify.bench import table
from unflapd.config.hours import Hours
from unflapd.notify import dispatcher

DOOR = """
[[source]]
topic = "door"
region = "door"
name = "Door"
model = "score"
device_class = "door"
on_after = "0s"
"""
NIGHT = 'between = "22:00-06:00"'


async def told(bench, hook):
    """The titles since the last call, once all that is due has been sent."""
    await asyncio.sleep(0.1)
    await until(lambda: not bench.status.waiting)
    bench.commit()
    titles = hook.titles
    hook.taken.clear()
    return titles


async def test_repeat_reminds_through_a_restart_until_the_episode_ends(bench, hook, clock):
    config = DOOR + table(hook.url, 'repeat = "10m"')
    async with bench.running(config):
        bench.publish("door", "ON")
        clock.advance(400)
        assert await told(bench, hook) == ["Door is open"]
    async with bench.running(config):
        assert await told(bench, hook) == []
        clock.advance(201)
        (reminder,) = await until(lambda: hook.taken)
        assert reminder["message"].startswith("Door is still open. It began 10 min")
        assert await told(bench, hook) == ["Door is still open"]
        clock.advance(6000)
        assert await told(bench, hook) == ["Door is still open"]
        bench.publish("door", "OFF")
        clock.advance(6000)
        assert await told(bench, hook) == ["Door is closed"]
        assert not bench.kept


async def test_a_mute_stops_reminders_for_as_long_as_it_lasts(bench, hook, clock):
    async with bench.running(DOOR + table(hook.url, 'repeat = "10m"')):
        bench.publish("door", "ON")
        bench.publish("unflap/door/command", '{"mute": "1h"}')
        clock.advance(1800)
        assert await told(bench, hook) == ["Door is open"]
        bench.publish("unflap/door/command", '{"mute": "off"}')
        assert await told(bench, hook) == ["Door is still open"]


@pytest.mark.parametrize("setting", ["", 'repeat = "1d"'])
async def test_an_episode_that_outlasts_its_mute_is_told_once(bench, hook, setting):
    config = DOOR + table(hook.url, setting)
    async with bench.running(config):
        bench.publish("door", "OFF")
        bench.publish("unflap/door/command", '{"mute": "1h"}')
        bench.publish("door", "ON")
        assert await told(bench, hook) == []
    async with bench.running(config):
        bench.publish("unflap/door/command", '{"mute": "off"}')
        assert await told(bench, hook) == ["Door is open"]
        bench.publish("unflap/door/command", '{"mute": "1h"}')
        bench.publish("unflap/door/command", '{"mute": "off"}')
        assert await told(bench, hook) == []


@pytest.mark.parametrize("by_reload", [True, False], ids=["reload", "restart"])
async def test_a_new_url_hears_once_of_what_is_on(bench, hook, by_reload):
    corrected = DOOR + table(hook.url)
    async with bench.running(DOOR + table(f"json://127.0.0.1:{free_port()}")):
        bench.publish("door", "ON")
        if by_reload:
            bench.notifications.reload(bench.config(corrected))
            assert await told(bench, hook) == ["Door is open"]
    async with bench.running(corrected):
        assert await told(bench, hook) == ([] if by_reload else ["Door is open"])
    async with bench.running(DOOR + table(hook.url, "burst = 5")):
        assert await told(bench, hook) == []


@pytest.mark.parametrize("too_narrow", ['regions = ["hall"]', 'states = ["idle"]'])
async def test_a_widened_table_hears_of_what_is_on(bench, hook, too_narrow):
    async with bench.running(DOOR + table(hook.url, too_narrow)):
        bench.publish("door", "ON")
        assert await told(bench, hook) == []
        bench.notifications.reload(bench.config(DOOR + table(hook.url)))
        assert await told(bench, hook) == ["Door is open"]


async def test_a_reload_tells_nothing_of_a_region_in_its_first_week(bench, hook, clock):
    config = DOOR + table(hook.url, 'repeat = "10m"')
    async with bench.running(config):
        bench.commit()
        bench.processor.quiet = {"door"}
        bench.publish("door", "ON")
        bench.notifications.reload(bench.config(config))
        clock.advance(601)
        assert await told(bench, hook) == []


async def test_reminders_do_not_pile_up_or_outlive_their_episode(bench, hook, clock):
    async with bench.running(DOOR + table(hook.url, 'repeat = "10m"', 'states = ["active"]')):
        bench.publish("door", "ON")
        await told(bench, hook)
        hook.status = 503
        for _ in range(3):
            clock.advance(601)
            await asyncio.sleep(0.1)
        await until(lambda: bench.status.waiting == 1)
        bench.publish("door", "OFF")
        await until(lambda: not bench.kept)


@pytest.mark.parametrize("failing", ["Door is open.", "It began 10 min"])
async def test_a_message_that_keeps_failing_does_not_stop_reminders(bench, hook, clock, failing):
    hook.answer = lambda document: 500 if failing in document["message"] else 200
    async with bench.running(DOOR + table(hook.url, 'repeat = "10m"')):
        bench.publish("door", "ON")
        await until(lambda: hook.taken or hook.failed)
        clock.advance(601)
        await until(lambda: hook.taken and hook.failed)
        hook.taken.clear()
        clock.advance(601)
        (reminder,) = await until(lambda: hook.taken)
    assert reminder["message"].startswith("Door is still open. It began 20 min")


async def test_a_slow_reminder_is_not_the_last_word_on_an_episode(bench, hook, clock, monkeypatch):
    monkeypatch.setattr(dispatcher, "_HEAD_START", 0.05)
    is_under_way = threading.Event()
    release = threading.Event()

    def answer(document):
        if "still" in document["title"]:
            is_under_way.set()
            release.wait(60)
        return 200

    hook.answer = answer
    async with bench.running(DOOR + table(hook.url, 'repeat = "10m"')):
        bench.publish("door", "ON")
        await told(bench, hook)
        clock.advance(601)
        await until(is_under_way.is_set)
        bench.publish("door", "OFF")
        await until(lambda: hook.taken and bench.status.waiting <= 1)
        release.set()
        await until(lambda: "Door is still open" in hook.titles and not bench.kept)
    assert hook.titles == ["Door is closed", "Door is still open", "Door is closed"]


async def test_between_tells_in_its_hours_and_of_what_is_on_when_they_begin(bench, hook, clock):
    config = DOOR + table(hook.url, NIGHT)
    clock.set("2027-01-10 15:00")
    async with bench.running(config):
        for reading in ("ON", "OFF", "ON"):
            bench.publish("door", reading)
            clock.advance(1)
        assert await told(bench, hook) == []
    async with bench.running(config):
        clock.set("2027-01-10 22:00")
        assert await told(bench, hook) == ["Door is open"]
        clock.set("2027-01-11 05:00")
        assert await told(bench, hook) == []
        clock.set("2027-01-11 22:00")
        assert await told(bench, hook) == ["Door is still open"]
        bench.publish("door", "OFF")
        assert await told(bench, hook) == ["Door is closed"]


async def test_reminders_keep_to_the_hours(bench, hook, clock):
    clock.set("2027-01-10 05:40")
    async with bench.running(DOOR + table(hook.url, NIGHT, 'repeat = "10m"')):
        bench.publish("door", "ON")
        assert await told(bench, hook) == ["Door is open"]
        clock.set("2027-01-10 05:55")
        assert await told(bench, hook) == ["Door is still open"]
        clock.set("2027-01-10 06:10")
        assert await told(bench, hook) == []


@pytest.mark.parametrize("day", ["2027-01-10", "2027-03-28", "2027-10-31"])
def test_hours_follow_the_local_clock_and_open_once_a_day(clock, day):
    dice = random.Random(day)
    noon_before = datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp() - 12 * 3600
    moments = [noon_before + 900 * step for step in range(4 * 36)]
    clocks = [f"{hour:02}:{minute:02}" for hour in (0, 1, 2, 3, 6, 22) for minute in (0, 30)]
    for _ in range(60):
        start, end = dice.sample(clocks, 2)
        hours = Hours.parse(f"{start}-{end}")
        openings = set()
        for now in moments:
            shown = f"{datetime.fromtimestamp(now):%H:%M}"
            inside = start <= shown < end if start < end else shown >= start or shown < end
            opened = hours.opened(now)
            assert (opened is not None) == inside
            if opened is not None:
                assert opened <= now
                openings.add(opened)
        assert all(b - a >= 22 * 3600 for a, b in pairwise(sorted(openings)))
