"""A real daemon between a real Home Assistant and a real broker."""

import asyncio
import json
import signal
import subprocess
import sys
import time
import urllib.request
from datetime import UTC, datetime

import pytest

from tests.live import HTTP, PATIENCE, until
from tests.unflapd.entry_point import unflap
from tests.unflapd.hass.real import RealHass

pytestmark = pytest.mark.slow

FOLLOWING = "following Home Assistant"
HOUR, DAY = 3600, 86400


def source(entity, **settings):
    lines = [f"{key} = {json.dumps(value)}" for key, value in settings.items()]
    return "\n".join(["[[source]]", f'entity = "{entity}"', *lines, ""])


def switch(entity, **settings):
    return source(entity, **{"on_after": "0.5s", "off_after": "0.5s"} | settings)


async def start(daemon):
    before = len(daemon.logged(FOLLOWING))
    await daemon.start()
    await daemon.expect_log(FOLLOWING, before + 1)
    return daemon


async def expect_state(peer, region, state):
    states = peer.seen[f"unflap/{region}/state"]
    await until(lambda: states and states[-1]["state"] == state, f"{region} to be {state}")


def alerts(peer, region):
    """Each once, though the broker may repeat one after a crash."""
    return list({alert["id"]: alert for alert in peer.seen[f"unflap/{region}/alert"]}.values())


def states(peer, region):
    return [alert["state"] for alert in alerts(peer, region)]


def dates(peer, region):
    return [datetime.fromisoformat(alert["time"]).timestamp() for alert in alerts(peer, region)]


def pulse(hass, entity, seconds):
    """Returns when it began and ended."""
    began = time.time()
    hass.set(entity, "on", at=began)
    time.sleep(seconds)
    ended = time.time()
    hass.set(entity, "off", at=ended)
    return [began, ended]


def ask(daemon, path, body=None):
    url = json.loads(daemon.logged('"serving"')[-1])["url"].rstrip("/")
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(url + path, data, {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
        return json.load(answer)


def on_history(daemon, command, *options):
    config = daemon.folder / "with-state.toml"
    config.write_text(f'state_dir = "{daemon.state}"\n{daemon.config.read_text()}')
    result = unflap(command, "--history", "8d", "--config", str(config), *options)
    assert result.status == 0, result.out + result.err
    return result.out


async def test_states_attributes_events_and_conditions_are_read(hass, broker, daemons, peers):
    hass.set("binary_sensor.window", "off")
    hass.set("climate.den", "heat", hvac_action="idle")
    hass.set("event.bell", "2020-01-01T00:00:00.000+00:00", event_type="ring")
    hass.set("sensor.heater", "0.001", unit_of_measurement="kW")
    config = (
        HTTP
        + hass.table
        + switch("binary_sensor.window")
        + source(
            "climate.den", region="window", role="condition", field="hvac_action", on="heating"
        )
        + source("event.bell", on="ring", off_after="1s")
        + switch("sensor.heater", threshold=100, unit="W")
        + switch("binary_sensor.not_yet")
    )
    peer = await peers(broker.port)
    daemon = await start(daemons(broker.url, config))
    assert "no entity binary_sensor.not_yet" in daemon.health()[1]

    hass.set("binary_sensor.window", "on")
    hass.set("event.bell", datetime.now(UTC).isoformat(), event_type="knock")
    hass.set("sensor.heater", "1.2", unit_of_measurement="kW")
    hass.set("binary_sensor.not_yet", "on")
    await expect_state(peer, "heater", "active")
    await expect_state(peer, "not_yet", "active")
    assert states(peer, "window") == states(peer, "bell") == []
    assert daemon.health()[0] == 200

    hass.set("climate.den", "heat", hvac_action="heating")
    rung = datetime.now(UTC).isoformat()
    hass.set("event.bell", rung, event_type="ring")
    await expect_state(peer, "window", "active")
    await peer.expect("unflap/bell/alert", 2)

    for entity in ("event.bell", "sensor.heater"):
        hass.set(entity, "unavailable")
    await peer.expect_last("unflap/heater/availability", "offline")
    await asyncio.sleep(1)
    hass.set("event.bell", rung, event_type="ring")
    hass.set("sensor.heater", "1.1", unit_of_measurement="kW")
    await peer.expect_last("unflap/heater/availability", "online")
    assert (states(peer, "heater"), states(peer, "bell")) == (["active"], ["active", "idle"])
    assert not daemon.logged("rejected")
    assert not daemon.logged(hass.token)


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
async def test_an_outage_of_the_daemon_loses_nothing_and_repeats_nothing(
    hass, broker, daemons, peers, how
):
    name = f"leak_{how.value}"
    entity = f"binary_sensor.{name}"
    hass.set(entity, "off")
    on_mqtt = '[[source]]\ntopic = "pump"\nregion = "pump"\non_after = "0s"\noff_after = "1h"\n'
    config = hass.table + switch(entity) + on_mqtt + 'model = "score"\n'
    peer = await peers(broker.port)
    daemon = await start(daemons(broker.url, config))
    peer.publish("pump", "on")
    pulse(hass, entity, 1)
    await peer.expect(f"unflap/{name}/alert", 2)
    daemon.stop(how)

    pulse(hass, entity, 0.05)
    time.sleep(0.7)
    episode = pulse(hass, entity, 1)
    await start(daemon)
    await until(lambda: len(alerts(peer, name)) == 4)
    assert dates(peer, name)[2:] == pytest.approx(episode, abs=0.01)

    daemon.stop(how)
    await start(daemon)
    hass.set(entity, "on")
    await expect_state(peer, name, "active")
    assert states(peer, name) == ["active", "idle"] * 2 + ["active"]
    assert states(peer, "pump") == ["active"]
    if how == signal.SIGTERM:
        daemon.stop()
        assert "Nothing differs from the 6 alerts" in on_history(daemon, "replay")


async def test_a_restart_of_home_assistant_is_a_gap(tmp_path, broker, daemons, peers):
    with RealHass(tmp_path / "hass") as hass:
        hass.set("binary_sensor.hall", "on")
        hass.set("binary_sensor.leak", "off")
        config = HTTP + hass.table + switch("binary_sensor.hall", off_after="1h")
        peer = await peers(broker.port)
        daemon = await start(daemons(broker.url, config + switch("binary_sensor.leak")))
        await expect_state(peer, "hall", "active")
        hass.set("binary_sensor.hall", "off")
        hass.stop()
        await peer.expect_last("unflap/hall/availability", "offline")
        assert "Home Assistant" in daemon.health()[1]

        daemon.process.send_signal(signal.SIGSTOP)  # so that only the recorder sees what follows
        hass.start()
        hass.set("binary_sensor.hall", "on")
        episode = pulse(hass, "binary_sensor.leak", 1)
        daemon.process.send_signal(signal.SIGCONT)
        await peer.expect_last("unflap/hall/availability", "online")
        await peer.expect("unflap/leak/alert", 2)
        assert dates(peer, "leak") == pytest.approx(episode, abs=0.01)
        assert states(peer, "hall") == ["active"]
        assert peer.seen["unflap/hall/availability"][-3:] == ["online", "offline", "online"]


async def test_entities_are_decided_while_the_broker_is_away(hass, broker, daemons, peers):
    hass.set("binary_sensor.smoke", "off")
    peer = await peers(broker.port)
    daemon = await start(daemons(broker.url, hass.table + switch("binary_sensor.smoke")))
    broker.stop()
    await daemon.expect_log("no broker")
    pulse(hass, "binary_sensor.smoke", 1.5)
    await daemon.expect_log('"event": "alert"', 2)
    broker.start()
    await until(lambda: states(peer, "smoke") == ["active", "idle"])


def a_week(now):
    """A wash on each day, with a pause in it, and a visit with a ghost after it."""
    history = [("sensor.washer", "0", now - 8 * DAY), ("binary_sensor.porch", "off", now - 8 * DAY)]
    for day in range(6, 0, -1):
        began = now - day * DAY
        for minute in range(90):
            watts = 3 if 40 <= minute < 46 else 500 + minute
            history.append(("sensor.washer", str(watts), began + 60 * minute))
        history.append(("sensor.washer", "3", began + 5400))
        for state, second in (("on", 0), ("off", 600), ("on", 2 * HOUR), ("off", 2 * HOUR + 3)):
            history.append(("binary_sensor.porch", state, began + second))
    return sorted(history, key=lambda state: state[2])


async def test_the_last_week_is_in_the_history_and_raises_no_alert(
    tmp_path, broker, daemons, peers
):
    now = time.time()
    with RealHass(tmp_path / "hass") as hass:
        hass.fill(a_week(now))
        hass.set("binary_sensor.cellar", "on", at=now - HOUR)
        config = HTTP + hass.table + source("sensor.washer", model="cycle")
        config += switch("binary_sensor.cellar")
        peer = await peers(broker.port)
        daemon = await start(daemons(broker.url, "home_assistant = true\n" + config))
        await expect_state(peer, "washer", "idle")
        await expect_state(peer, "cellar", "active")

        porch = source("binary_sensor.porch", on_after="10s", off_after="1m")
        second = source("sensor.washer", region="heating", threshold=550, on_after="1s")
        daemon.config.write_text(config + porch + second)
        daemon.process.send_signal(signal.SIGHUP)
        await daemon.expect_log(FOLLOWING, 2)
        await expect_state(peer, "porch", "idle")
        await expect_state(peer, "heating", "idle")
        assert states(peer, "cellar") == ["active"], "an alarm that is still on is the present"
        for region in ("washer", "porch", "heating"):
            assert alerts(peer, region) == []
            assert {state["state"] for state in peer.seen[f"unflap/{region}/state"]} == {"idle"}

        assert "It knows 6 cycles" in ask(daemon, "/api/region?region=washer")["learnt"][0]
        span = f"start={now - 3 * DAY - HOUR}&end={now - 3 * DAY + 3 * HOUR}"
        drawn = ask(daemon, f"/api/timeline?region=porch&{span}")
        visit = [now - 3 * DAY, now - 3 * DAY + 600]
        assert [alert["time"] for alert in drawn["alerts"]] == pytest.approx(visit, abs=0.01)
        assert len(drawn["near_misses"]) == 1
        week = {"region": "porch", "start": now - 7 * DAY, "end": now}
        tried = ask(daemon, "/api/what-if", week | {"changes": {"2": {"on_after": "1s"}}})
        assert (tried["totals"]["come"], tried["totals"]["go"]) == (12, 0)

        ghost = {"region": "porch", "start": now - DAY + 2 * HOUR, "end": now - DAY + 2 * HOUR + 3}
        ask(daemon, "/api/missed", ghost)
        daemon.stop()
        assert "Nothing differs from the 37 alerts" in on_history(daemon, "replay")
        assert "mend 1 of 1 correction" in on_history(daemon, "tune", "--region", "porch")


async def test_without_a_recorder_the_present_is_read(tmp_path, broker, daemons, peers):
    with RealHass(tmp_path / "hass", recorder=False) as hass:
        hass.set("binary_sensor.hall", "on")
        peer = await peers(broker.port)
        daemon = await start(daemons(broker.url, hass.table + switch("binary_sensor.hall")))
        await expect_state(peer, "hall", "active")
        daemon.stop()
        hass.set("binary_sensor.hall", "off")
        await start(daemon)
        await expect_state(peer, "hall", "idle")
        assert states(peer, "hall") == ["active", "idle"]
        assert daemon.logged("has no history")


async def test_a_wrong_token_is_named_and_stops_nothing_else(hass, broker, daemons, peers):
    config = f'{HTTP}[hass]\nurl = "{hass.url}"\n{switch("binary_sensor.any")}'
    config += '[[source]]\nmodel = "score"\n'
    daemon = await daemons(broker.url, config, {"UNFLAP_HASS_TOKEN": "mistyped"}).start()
    await daemon.expect_log("refused the token")
    assert "refused the token" in daemon.health()[1]
    peer = await peers(broker.port)
    peer.send("hall", *[1] * 20)
    await expect_state(peer, "hall", "active")
    assert not daemon.logged("mistyped")


async def test_a_capture_holds_the_entities(hass, broker, tmp_path):
    hass.set("binary_sensor.vault", "on")
    config, capture = str(tmp_path / "unflap.toml"), str(tmp_path / "capture.jsonl")
    table = f'[broker]\nurl = "{broker.url}"\n{hass.table}'
    (tmp_path / "unflap.toml").write_text(table + switch("binary_sensor.vault", on_after="0s"))
    command = [sys.executable, "-m", "unflapd", "record", "--out", capture, "--count", "2"]
    subprocess.run([*command, "--config", config], check=True, timeout=PATIENCE)
    assert "1 alert." in unflap("replay", capture, "--config", config).out
