"""The app's entry point, with a real Home Assistant and a real Mosquitto behind the stand-in."""

import asyncio
import json
import re
import sqlite3
import time
from contextlib import closing

import aiomqtt
import pytest

from tests.live import PATIENCE, until

pytestmark = pytest.mark.slow

SOURCE = '[[source]]\ntopic = "pir/{region}"\nmodel = "score"\noff_after = "1h"\n'


def sense(hass, room, state):
    hass.set(f"binary_sensor.{room}", state, device_class="motion")


def pair(hass, room):
    hass.run(f"await add_motion_sensor({room!r})")
    sense(hass, room, "off")


def notification(hass, subject):
    """The text that Home Assistant shows under Notifications."""
    file = hass.folder / "notification"
    shown = f"hass.data.get('persistent_notification', {{}}).get('unflap_{subject}', {{}})"
    hass.run(f"import pathlib; pathlib.Path('{file}').write_text({shown}.get('message', ''))")
    return file.read_text()


async def expect_region(supervisor, name, state="idle"):
    def is_listed(overview):
        return any((it["name"], it["state"]) == (name, state) for it in overview["regions"])

    return await supervisor.expect_page("api/overview", is_listed)


def log_in(broker):
    return aiomqtt.Client("127.0.0.1", broker.port, username="addons", password="first secret")


async def expect_retained(broker, topic, text):
    async with log_in(broker) as client, asyncio.timeout(PATIENCE):
        await client.subscribe(topic)
        async for message in client.messages:
            if text in message.payload.decode():
                return


async def start_with(supervisor, broker, config=SOURCE):
    """An app that has its config already."""
    supervisor.provide(broker, "first secret")
    supervisor.options["add_new_devices"] = False
    supervisor.config.write_text(config)
    await supervisor.start()
    await supervisor.expect_log('"ready"')


async def test_from_the_install_to_last_weeks_rooms_and_a_new_sensor(supervisor, hass, guarded):
    began = time.time() - 3 * 86400
    hass.run("await add_motion_sensor('study')")
    visit = {0: "off", 3600: "on", 4000: "off"}
    hass.fill([("binary_sensor.study", state, began + second) for second, state in visit.items()])
    sense(hass, "study", "off")
    async with log_in(guarded) as device:
        announcement = {"name": "Cellar leak", "state_topic": "leak", "device_class": "moisture"}
        topic = "homeassistant/binary_sensor/leak/config"
        await device.publish(topic, json.dumps(announcement), qos=1, retain=True)

    supervisor.provide(guarded, "first secret")
    supervisor.hass = None
    await supervisor.start(UNFLAP_APP_INSPECT_SECONDS="1")
    await supervisor.expect_page("", lambda page: "Waiting for Home Assistant" in page)
    assert supervisor.switches == {"ingress_panel": True, "watchdog": True}
    assert not supervisor.config.exists()

    supervisor.hass = hass
    await expect_region(supervisor, "study")
    timeline = f"api/timeline?region=study&start={began}&end={time.time()}"
    await supervisor.expect_page(timeline, lambda it: it and '"active"' in json.dumps(it["alerts"]))
    written = supervisor.config.read_text()
    assert 'topic = "leak"' in written
    assert not re.search("127.0.0.1|secret|addons", written)

    sense(hass, "study", "on")
    await expect_retained(guarded, "unflap/study/state", '"active"')
    await expect_retained(guarded, "homeassistant/#", "unflap/study/state")

    pair(hass, "attic")
    await expect_region(supervisor, "attic")
    await until(lambda: "attic" in notification(hass, "devices"))
    assert supervisor.config.read_text().startswith(written)
    hass.run('entities.async_get_or_create("binary_sensor", "zha", "lost_smoke_alarm")')
    await supervisor.expect_log("lost_smoke_alarm")
    await supervisor.stop()

    # The owner hides it from the sidebar, and the machine boots.
    supervisor.switches.clear()
    supervisor.hass = supervisor.mqtt = None
    await supervisor.start()
    await expect_region(supervisor, "study", "active")
    await supervisor.expect_log(f'"broker": "{guarded.url}"', 2)
    assert supervisor.switches == {}


async def test_it_runs_without_a_broker_and_follows_one_through_a_new_password(
    supervisor, hass, guarded
):
    pair(hass, "hall")
    await supervisor.start()
    await expect_region(supervisor, "hall")
    await until(lambda: "Mosquitto" in notification(hass, "trouble"))
    sense(hass, "hall", "on")
    await expect_region(supervisor, "hall", "active")

    supervisor.provide(guarded, "first secret")
    await expect_retained(guarded, "unflap/hall/state", '"active"')
    await expect_retained(guarded, "homeassistant/#", "unflap/hall/state")
    await until(lambda: not notification(hass, "trouble"))

    guarded.set_password("second secret")
    await supervisor.expect_log("refused the login")
    supervisor.provide(guarded, "second secret")
    await supervisor.expect_log(f'"broker": "{guarded.url}"', 2)
    await supervisor.stop()
    assert "secret" not in supervisor.log


async def test_a_region_goes_on_when_its_entity_gets_a_new_id(supervisor, hass, guarded):
    pair(hass, "loft")
    config = '[[source]]\nentity = "binary_sensor.loft"  # mine\n\n# offered: binary_sensor.loft\n'
    await start_with(supervisor, guarded, config)
    await expect_region(supervisor, "loft")
    await supervisor.expect_log("following renamed entities")
    hass.run(
        'entities.async_update_entity("binary_sensor.loft", new_entity_id="binary_sensor.pir")'
    )
    hass.run('hass.states.async_remove("binary_sensor.loft")')
    sense(hass, "pir", "on")
    await expect_region(supervisor, "loft", "active")
    await supervisor.expect_page("healthz", lambda text: text == "ok\n")
    written = supervisor.config.read_text()
    assert '"binary_sensor.pir"  # mine' in written
    assert "binary_sensor.loft" not in written


async def test_a_new_sensor_is_added_while_the_broker_is_away(supervisor, hass, guarded):
    supervisor.provide(guarded, "first secret")
    supervisor.config.write_text(SOURCE)
    guarded.stop()
    pair(hass, "pantry")
    await supervisor.start()
    await expect_region(supervisor, "pantry")


async def test_a_broker_elsewhere_is_named_in_the_options(supervisor, guarded):
    supervisor.config.write_text(SOURCE)
    supervisor.options |= {"mqtt_url": "nas:1883", "add_new_devices": False}
    await supervisor.start()
    await supervisor.expect_page("", lambda page: "must look like mqtt://host:1883" in page)
    await supervisor.stop()

    login = {"mqtt_url": guarded.url, "mqtt_username": "addons", "mqtt_password": "first secret"}
    supervisor.options |= login
    await supervisor.start()
    await expect_retained(guarded, "unflap/status", "online")


async def test_only_ingress_is_answered(supervisor, guarded):
    async def statuses():
        claims = {"X-Forwarded-For": "127.0.0.2", "X-Ingress-Path": "/api/hassio_ingress/secret"}
        answers = set()
        for path in ("/", "/healthz", "/metrics", "/api/overview"):
            async with supervisor.client.get(supervisor.app_url + path, headers=claims) as answer:
                answers.add(answer.status)
        return answers

    supervisor.provide(guarded, "first secret")
    supervisor.config.write_text('"<b>" = 1')
    await supervisor.start()
    await supervisor.expect_page("", lambda page: "unknown key &#x27;&lt;b&gt;" in page)
    assert await statuses() == {403}

    supervisor.config.write_text(SOURCE)
    await supervisor.expect_page("healthz", lambda text: text == "ok\n")
    assert await statuses() == {403}
    foreign = {"Origin": "http://elsewhere.example"}
    reload = supervisor.ingress + "api/reload"
    async with supervisor.client.post(reload, json={}, headers=foreign) as answer:
        assert answer.status == 403


async def test_a_config_that_has_become_invalid_gives_way_to_the_last_good_one(
    supervisor, hass, guarded
):
    await start_with(supervisor, guarded)
    await supervisor.stop()
    mistaken = SOURCE.replace("off_after", "of_after")
    supervisor.config.write_text(mistaken)

    await supervisor.start()
    await supervisor.expect_log('"ready"', 2)
    async with log_in(guarded) as device:
        await device.publish("pir/porch", "ON", qos=1)
    overview = await expect_region(supervisor, "porch", "active")
    assert "unknown key 'of_after'" in overview["config"]["failure"]
    await until(lambda: "of_after" in notification(hass, "trouble"))
    assert supervisor.config.read_text() == mistaken

    mended = SOURCE.replace("1h", "2h")
    supervisor.config.write_text(mended)
    await supervisor.post("api/reload", {})
    await until(lambda: not notification(hass, "trouble"))
    await until(lambda: supervisor.config.with_name("last-good.toml").read_text() == mended)


async def test_backups_hold_the_state_whether_it_runs_or_not(supervisor, guarded):
    async def chatter(device):
        for number in range(10**9):
            await device.publish(f"pir/busy{number % 20}", ("ON", "OFF")[number // 20 % 2], qos=1)

    async def regions_in(backup):
        supervisor.restore(backup)
        await supervisor.start()
        overview = await supervisor.expect_page("api/overview?search=room", lambda it: it["total"])
        recent = await supervisor.expect_page("api/recent?limit=100", bool)
        await supervisor.stop()
        names = {region["name"] for region in overview["regions"]}
        assert all(name in json.dumps(recent) for name in names)
        with closing(sqlite3.connect(next(supervisor.data.glob("w*/history/*.db")))) as history:
            assert history.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return names

    await start_with(supervisor, guarded)
    async with log_in(guarded) as device:
        await device.publish("pir/room1", "ON", qos=1)
        await supervisor.expect_page("api/recent", lambda it: "room1" in json.dumps(it))
        chattering = asyncio.create_task(chatter(device))
        await expect_region(supervisor, "busy19", "active")
        while_running = await supervisor.back_up()
        chattering.cancel()
        await device.publish("pir/room2", "ON", qos=1)
        await expect_region(supervisor, "room2", "active")
    assert supervisor.log.count('"ready"') == 1
    await supervisor.stop()
    while_stopped = await supervisor.back_up()

    assert not list(while_running.glob("data/working*"))
    assert await regions_in(while_running) == {"room1"}
    assert await regions_in(while_stopped) == {"room1", "room2"}
    assert "damaged" not in supervisor.log


async def test_after_a_crash_the_working_state_counts_and_not_the_older_copy(supervisor, guarded):
    await start_with(supervisor, guarded)
    await supervisor.back_up()
    async with log_in(guarded) as device:
        await device.publish("pir/porch", "ON", qos=1)
    await expect_retained(guarded, "unflap/porch/state", '"active"')
    await supervisor.kill()
    guarded.stop()
    await supervisor.start()
    await expect_region(supervisor, "porch", "active")
    guarded.start()


async def test_the_page_works_in_a_frame_behind_home_assistants_own_proxy(
    supervisor, hass, guarded, browse
):
    from playwright.async_api import expect

    hass.run(f"""
        import aiohttp, types, yarl
        from homeassistant.components.hassio.ingress import HassIOIngress
        from homeassistant.components.http import HomeAssistantView

        class Panel(HomeAssistantView):
            url, name, requires_auth = "/panel", "panel", False

            async def get(self, request):
                source = "/api/hassio_ingress/secret/#region=porch"
                frame = f'<iframe src="{{source}}" width=1200 height=1400></iframe>'
                return aiohttp.web.Response(text=frame, content_type="text/html")

        session = aiohttp.ClientSession()
        stand_in = types.SimpleNamespace(session=session, base_url=yarl.URL({supervisor.url!r}))
        hass.http.register_view(HassIOIngress(stand_in))
        hass.http.register_view(Panel)
    """)
    supervisor.provide(guarded, "first secret")
    supervisor.options["add_new_devices"] = False
    supervisor.config.write_text("mistake")
    await supervisor.start()
    await supervisor.expect_page("", lambda page: "cannot start" in page)
    frame = (await browse(f"{hass.url}/panel")).frame_locator("iframe")
    await expect(frame.get_by_role("status")).to_contain_text("cannot start")

    supervisor.config.write_text(SOURCE)
    await supervisor.expect_log('"ready"')
    async with log_in(guarded) as device:
        await device.publish("pir/porch", "ON", qos=1)
    await expect(frame.locator("#name")).to_have_text("porch")
    await frame.locator("#settings [name$=off_after]").fill("5m")
    await frame.get_by_role("button", name="Try it").click()
    await frame.get_by_role("button", name="Apply").click()
    await expect(frame.locator("#applied")).to_be_visible()
    assert supervisor.config.read_text() == SOURCE.replace("1h", "5m")
