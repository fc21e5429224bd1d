"""A house of 20 devices, from `unflap inspect` to its alerts, with no edit in between."""

import tomllib

import pytest

from tests.unflapd.inspect import house
from tests.unflapd.inspect.commands import command, retain
from tests.unflapd.traffic import assert_episodes, play
from unflapd.config import load_config


def assert_the_day_is_right(alerts):
    assert sorted(alerts) == sorted(house.EPISODES)
    for region, episodes in house.EPISODES.items():
        assert_episodes(alerts[region], *episodes)


async def inspected(broker, peer):
    await retain(peer, house.RETAINED)
    status, config, errors = await command(
        *("inspect", "--broker", broker.url, "--seconds", "1"),
        meanwhile=lambda: peer.publish(*house.REPORT, qos=0),
    )
    assert status == 0, errors
    return config


async def test_a_day_gives_the_right_alerts(mosquitto, peers, tmp_path):
    broker = mosquitto()
    (path := tmp_path / "unflap.toml").write_text(await inspected(broker, await peers(broker.port)))
    alerts, refused = play(load_config(path), house.day(), house.DAY, house.RETAINED)
    assert_the_day_is_right(alerts)
    # Until a Shelly has sent its power once, its reports without it are taken for a wrong field.
    assert all(each.topic.endswith("/events/rpc") for each in refused)


def test_zigbee2mqtts_discovery_says_what_its_list_of_devices_says(inspect):
    listed = inspect(house.zigbee_devices(house.ZIGBEE)).sources
    assert inspect(house.zigbee_discovery(house.ZIGBEE)).sources == listed
    both = house.zigbee_discovery(house.ZIGBEE) | house.zigbee_devices(house.ZIGBEE)
    assert inspect(both).sources == listed


@pytest.mark.slow
async def test_the_daemon_runs_the_config_as_it_was_written(mosquitto, peers, daemons):
    broker = mosquitto()
    peer = await peers(broker.port)
    daemon = daemons(broker.url, await inspected(broker, peer))
    assert (await command("check", "--config", daemon.config))[0] == 0
    daemon.command = ["run"]  # the broker is in the config
    await daemon.start()

    happenings = {
        "kitchen": ("zigbee2mqtt/Kitchen motion", {"battery": 91, "occupancy": True}),
        "front-door": ("zigbee2mqtt/Front door", {"contact": False}),
        "sink-leak": ("zigbee2mqtt/Sink leak", {"water_leak": True}),
        "study": ("pir-2/binary_sensor/pir/state", "ON"),
        "garage-door": ("garage/cover/door/state", "opening"),
        "tv": ("tele/tasmota_D4E5F6/SENSOR", {"ENERGY": {"Power": 85}}),
        "porch-person": ("frigate/porch/person", "1"),
    }
    peer.publish("zigbee2mqtt/Bedroom window", {"contact": True}, qos=0)
    for topic, payload in happenings.values():
        peer.publish(topic, payload, qos=0)
    for region in happenings:
        assert (await peer.expect(f"unflap/{region}/alert"))[0]["state"] == "active"
    peer.publish("zigbee2mqtt/Front door", {"contact": True}, qos=0)
    assert (await peer.expect("unflap/front-door/alert", 2))[1]["state"] == "idle"
    peer.publish("frigate/available", "stopped", retain=True)
    await peer.expect_last("unflap/porch-person/availability", "offline")
    alerted = {topic for topic, seen in peer.seen.items() if seen and topic.endswith("/alert")}
    assert alerted == {f"unflap/{region}/alert" for region in happenings}

    # What the daemon now publishes is not taken for more devices.
    _, _, errors = await command("inspect", "--add", daemon.config, "--seconds", "0.5")
    assert "Nothing is new" in errors


@pytest.mark.slow
async def test_a_broker_with_thousands_of_retained_messages(mosquitto, peers):
    broker = mosquitto()  # with Mosquitto's own queue limit of 1,000
    devices = {f"Unit {number} motion": house.ZIGBEE["Hall motion"] for number in range(1000)}
    others = {f"plant/{number}/level": number for number in range(5000)}
    await retain(await peers(broker.port), house.zigbee_discovery(devices) | others)
    status, config, errors = await command("inspect", "--broker", broker.url, "--seconds", "1")
    assert status == 0, errors
    assert len(tomllib.loads(config)["source"]) == 1000
    assert len(errors.splitlines()) < 2200  # a line for each source, and each tamper switch
