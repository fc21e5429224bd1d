"""What messages and summaries say."""

import time
from typing import get_args

import pytest

from tests.live import until
from tests.unflapd.notify.bench import alert, table
from unflapd.config.source import DeviceClass, Source
from unflapd.engine import Availability, Engine
from unflapd.notify.words import BY_DEVICE_CLASS, choose_words
from unflapd.payloads.messages import Time
from unflapd.runtime.publications import Topics


def source(name, *lines):
    usual = f'topic = "{name}"', f'region = "{name}"', 'model = "score"', 'on_after = "0s"'
    return "\n".join(["[[source]]", *usual, *lines, ""])


async def test_the_default_text_uses_the_devices_words(bench, hook):
    fridge = source("fridge", 'name = "Fridge door"', 'field = "contact"', "invert = true")
    cellar = source("Cellar", 'device_class = "moisture"', "threshold = 40", 'unit = "%"')
    async with bench.running(fridge + cellar + table(hook.url)):
        bench.publish("fridge", '{"contact": false}')
        bench.publish("fridge", '{"contact": true}')
        bench.publish("Cellar", "90")
        await until(lambda: len(hook.taken) == 3)
    assert hook.titles == ["Cellar is wet", "Fridge door is open", "Fridge door is closed"]
    wet, opened, closed = (body.splitlines()[0] for _, body in hook.texts)
    assert opened == "Fridge door is open."
    assert closed.startswith("Fridge door is closed. It was open for ")
    assert wet == "Cellar is wet: above 40 %."


async def test_an_alarm_does_not_take_the_name_of_another_sensor_in_its_region(bench, hook):
    config = ""
    for room in ("Kitchen", "Bedroom"):
        own = source(room, f'name = "{room}"', 'device_class = "smoke"')
        config += own.replace(f'region = "{room}"', 'region = "Flat"')
    async with bench.running(config + table(hook.url)):
        bench.publish("Kitchen", "OFF")
        bench.publish("Bedroom", "ON")
        await until(lambda: hook.taken)
    assert hook.titles == ["Flat detects smoke"]
    assert "Bedroom" in hook.taken[0]["message"]


async def test_a_washer_has_finished(bench, hook):
    washer = source("Washer").replace("score", "cycle")
    async with bench.running(washer + table(hook.url)):
        bench.publish("Washer", "500")
        bench.publish("Washer", "0")
        bench.tell(*bench.processor.engine.process([Time(time.time() + 7200, 7200)]))
        await until(lambda: len(hook.taken) == 2)
    assert hook.titles == ["Washer is running", "Washer has finished"]
    assert hook.taken[1]["message"].startswith("Washer has finished. It was running for")


async def test_a_region_that_leaves_the_config_is_not_called_dry(bench, hook):
    cellar = source("cellar", 'name = "Cellar"', 'device_class = "moisture"')
    all_clear = table(hook.url, 'states = ["idle"]', 'title = "Dry"', 'message = "All is well."')
    async with bench.running(cellar + all_clear):
        bench.publish("cellar", "ON")
        config = bench.config(all_clear)
        bench.processor.reload(Engine(config), Topics.of(config))
        ((title, body),) = await until(lambda: hook.texts)
    assert title == "Cellar is no longer watched"
    assert body.startswith("Cellar is no longer watched: its source has left the config.\n")


async def test_the_last_word_on_a_renamed_region_is_its_alarm(bench, hook):
    cellar = source("cellar", 'name = "Cellar"', 'device_class = "moisture"') + table(hook.url)
    async with bench.running(cellar):
        bench.publish("cellar", "ON")
        await until(lambda: hook.taken)
        config = bench.config(cellar.replace('region = "cellar"', 'region = "basement"'))
        bench.processor.reload(Engine(config), Topics.of(config))
        await until(lambda: len(hook.taken) == 3)
    assert hook.titles == ["Cellar is wet", "Cellar is no longer watched", "Cellar is wet"]


@pytest.mark.parametrize(
    ("sources", "on", "off"),
    [
        ([{"model": "cycle", "device_class": "running"}], "is running", "has finished"),
        ([{"field": "water_leak"}], "is wet", "is dry"),
        ([{"field": "contact"}], "is active", "is idle"),  # active while it is closed
        ([{"device_class": "smoke"}, {"device_class": "moisture"}], "is active", "is idle"),
        ([{"device_class": "door", "role": "door"}, {}], "is active", "is idle"),
        (
            [{"device_class": "window"}, {"model": "score", "role": "condition"}],
            "is open",
            "is closed",
        ),
    ],
)
def test_words_are_chosen_only_where_they_are_sure(sources, on, off):
    words = choose_words([Source(**{"model": "score"} | settings) for settings in sources])
    assert (words.now("active"), words.now("idle")) == (on, off)


def test_every_device_class_has_words_that_can_be_bent():
    assert set(BY_DEVICE_CLASS) == set(get_args(DeviceClass))
    for words in BY_DEVICE_CLASS.values():
        assert words.on.startswith(("is ", "detects "))
        assert words.off.startswith(("is ", "has "))
    smoke = BY_DEVICE_CLASS["smoke"]
    assert (smoke.still("active"), smoke.before("active")) == (
        "still detects smoke",
        "detected smoke",
    )


async def summary_of(bench, hook, config, happen):
    hook.stop()
    async with bench.running(config):
        happen()
        hook.start()
        await until(lambda: not bench.kept)
    ((_, body),) = hook.texts
    assert len(body) < 1000
    return body.splitlines()


@pytest.mark.parametrize("states", ["", 'states = ["active"]'])
async def test_a_summary_puts_first_what_is_still_active(bench, hook, states):
    rooms = [f"room{number}" for number in range(3000)]

    def happen():
        bench.tell(*map(alert, rooms), alert("alarm"), *(alert(room, "idle") for room in rooms))

    lines = await summary_of(bench, hook, table(hook.url, states), happen)
    assert lines[0] == "alarm is active (1 alert)"
    ended = "room0 is active (1 alert, over by now)" if states else "room0 is idle (2 alerts)"
    assert lines[1] == ended


async def test_a_danger_leads_a_summary_of_more_active_regions_than_fit(bench, hook):
    def happen():
        bench.tell(*(alert(f"room{number}") for number in range(500)))
        bench.tell(alert("Kitchen", "idle"))  # so the alarm cannot go ahead by itself
        bench.publish("Kitchen", "ON")

    config = source("Kitchen", 'device_class = "smoke"') + table(hook.url)
    lines = await summary_of(bench, hook, config, happen)
    assert lines[0] == "Kitchen detects smoke (2 alerts)"
    *names, rest = lines[-2].removeprefix("Also still active: ").split(", ")
    assert 12 + len(names) + int(rest.removesuffix(" more regions")) == 501


async def test_news_of_an_outage_does_not_hide_an_alarm_in_a_summary(bench, hook):
    config = table(hook.url, "burst = 1", 'offline_after = "10ms"')
    async with bench.running(config + 'summary_every = "1h"'):
        bench.tell(alert("hall"))
        await until(lambda: not bench.kept)
        bench.tell(alert("cellar"), Availability("cellar", False))
        await until(lambda: bench.status.waiting == 2)
        bench.tell(Availability("cellar", True))
        bench.notifications.reload(bench.config(config + 'summary_every = "10ms"'))
        await until(lambda: not bench.kept)
    _, summary = hook.texts[-1]
    assert summary.splitlines()[:2] == ["cellar is active (1 alert)", "cellar is online (2 alerts)"]
