"""Devices of each make, from what `inspect` sees of them to their alerts."""

import tomllib
from pathlib import Path

import pytest

from tests.unflapd.inspect.house import binary, esphome, numeric, zigbee_devices, zigbee_discovery
from tests.unflapd.traffic import MIDNIGHT
from unflapd.engine import Alert, Availability, Engine, Rejected
from unflapd.payloads.messages import Message, Time
from unflapd.runtime.homeassistant import config_topic

CASES = tomllib.loads(Path(__file__).with_name("devices.toml").read_text())["case"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_device_gives_its_alerts(case, inspect):
    heard = [(0, topic, text) for topic, text in case.get("heard", [])]
    inspected = inspect(case["retained"], heard)
    assert all(topic in inspected.text for topic in case.get("named", []))
    engine = Engine(inspected.config)
    items = [
        Message(topic, text.encode(), MIDNIGHT + at, at) for at, topic, text in case["messages"]
    ]
    events = engine.process([*items, Time(MIDNIGHT + case["until"], case["until"])])

    assert not [event for event in events if isinstance(event, Rejected)]
    alerts = [event for event in events if isinstance(event, Alert)]
    assert [alert.state for alert in alerts] == [state for state, *_ in case["alerts"]]
    for alert, (_, *span) in zip(alerts, case["alerts"], strict=True):
        assert not span or span[0] - 0.05 <= alert.decided - MIDNIGHT <= span[1] + 0.05
    if "ends" in case:
        *_, last = (event for event in events if isinstance(event, Availability))
        assert last.online == (case["ends"] == "online")


@pytest.mark.parametrize(
    "expose",
    [
        binary("tamper"),
        binary("overheated", category="diagnostic"),
        binary("siren_alarm", access=3),
        numeric("smoke_density", "ppm", category="diagnostic"),
        {"type": "enum", "property": "action", "access": 1, "values": ["single", "emergency"]},
        {"type": "composite", "property": "faults", "access": 1},
    ],
    ids=lambda expose: expose["property"],
)
def test_what_could_be_an_alarm_is_named_however_many_there_are(expose, inspect):
    devices = {f"Unit {number}": [expose, numeric("battery", "%")] for number in range(60)}
    found = inspect(zigbee_devices(devices))
    assert not found.sources
    for text in found.text, found.shown:
        assert all(f"zigbee2mqtt/{name} {expose['property']}" in text for name in devices)
        assert "Unit 1 battery" not in text


def test_an_alarm_that_is_disabled_or_on_a_command_topic_is_named(inspect):
    leak = "binary_sensor", "Zone", "OFF", {"dev_cla": "moisture", "en": False}
    found = inspect(esphome("node", "Node", None, leak) | {"loft/relay/smoke": "OFF"})
    assert not found.sources
    assert "its maker: 1\n#   node/binary_sensor/zone/state" in found.text
    assert "no sensors: 1\n#   loft/relay/smoke" in found.text


def test_a_shelly_that_shows_nothing_known_is_named(inspect):
    found = inspect({"shellyplus1-0a1b2c/online": "true", "shellyprodm1pm-3d4e5f/online": "true"})
    assert not found.sources
    assert "known sensor: 2\n#   shellyplus1-0a1b2c" in found.text


def test_words_that_only_the_list_of_devices_has_are_read_once(inspect):
    smoke = {"type": "enum", "name": "smoke_state", "property": "smoke_state", "access": 1}
    devices = {"Loft": [smoke | {"values": ["alarm", "normal", "detecting"]}]}
    source = inspect(zigbee_discovery(devices) | zigbee_devices(devices)).source
    assert (source.on, source.invert) == (("alarm",), False)


def test_statestream_repeats_neither_a_device_nor_unflap(inspect):
    own = {"device": {"name": "Küche door", "manufacturer": "unflap"}}
    retained = zigbee_devices({"Sink": [binary("water_leak")]}) | {
        config_topic("unflap", "kitchen-door"): own,
        "ha/binary_sensor/kuche_door/state": "off",
        "ha/binary_sensor/sink_water_leak/state": "off",
        "ha/binary_sensor/hall_motion/state": "on",
        "ha/binary_sensor/hall_motion/friendly_name": '"Hall motion"',
        "ha/binary_sensor/hall_motion/reason": '"on for 1 s"',
        "ha/binary_sensor/hall_motion/since": '"2027-01-01T00:00:00Z"',
    }
    assert inspect(retained).source.topic == "zigbee2mqtt/Sink"


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("Dish washer", "dishwasher"),
        ("Geschirrspüler", "dishwasher"),
        ("washing_machine", "washer"),
        ("Washer-dryer", "washer"),
        ("TumbleDryer", "dryer"),
        ("Hair dryer", None),
        ("Oven", None),
    ],
)
def test_the_kind_of_a_machine_follows_from_its_name(name, kind, inspect):
    assert inspect(zigbee_devices({name: [numeric("power", "W")]})).source.kind == kind


@pytest.mark.parametrize(
    "retained",
    [
        {"cellar/leak/connected": "true"},
        {"hall/motion/available": "true"},
        {"hall/motion/enabled": "ON"},
        {"ha/binary_sensor/kitchen_smoke_connectivity/state": "on"},
        esphome("node", "Node", None, ("binary_sensor", "Smoke online", "ON", {})),
    ],
)
def test_that_a_sensor_is_working_is_not_its_alarm(retained, inspect):
    assert not inspect(retained).sources


def test_a_sleeping_shelly_under_a_name_of_its_owners_is_named(inspect):
    found = inspect({"attic-smoke/online": "false"})
    assert not found.sources
    assert "#   attic-smoke/online" in found.text


def test_a_burst_of_ones_is_no_detectors_score(inspect):
    device = "rtl_433/pi/devices/Security/7"
    keys = "battery_ok", "channel", "closed", "contact_open"
    found = inspect({}, [(n / 10, f"{device}/{key}", "1") for n in range(6) for key in keys])
    assert found.source.topic.endswith("/contact_open")
    assert (found.source.device_class, found.source.reports) == ("door", None)


def test_a_contact_that_says_closed_is_named_among_many_topics(inspect):
    retained = {f"rtl_433/pi/devices/Acurite/{number}/mic": "CRC" for number in range(60)}
    found = inspect(retained | {"rtl_433/pi/devices/DSC-Security/7/closed": "1"})
    assert "/DSC-Security/7/closed" in found.text


@pytest.mark.parametrize(
    "retained",
    [
        {"garage/door/closed": "true"},
        {"front_door/locked": "true"},
        {"smoke/ok": "true"},
        {"leak/dry": "true"},
        {"shed": {"door_closed": True}},
        {"ha/binary_sensor/garage_door_closed/state": "on"},
        esphome("node", "Node", None, ("binary_sensor", "Garage door closed", "ON", {})),
    ],
)
def test_what_is_on_while_all_is_well_is_no_alarm(retained, inspect):
    found = inspect(retained)
    assert not any(source.device_class for source in found.sources)
    assert "cannot tell what" in found.text


def test_an_older_z_wave_alarm_is_named_for_what_it_senses(inspect):
    found = inspect({"zwave/Attic/156/0/state/1": {"value": False}})
    assert found.source.name == "Attic smoke"
