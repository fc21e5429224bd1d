"""`unflap inspect` without a topic: what devices say about themselves."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.unflapd.inspect import house
from tests.unflapd.inspect.house import binary, esphome, numeric, tasmota, zigbee_devices
from tests.unflapd.payloads.samples import AMG, csv
from tests.unflapd.traffic import assert_episodes, play, shelly_status
from unflapd.tools.inspect import listening, proposal

CONFIG = "homeassistant/binary_sensor/unit/config"


def sensor(**keys):
    return {CONFIG: {"name": "Unit", "stat_t": "unit/state", "dev_cla": "door"} | keys}


def test_both_forms_of_discovery_say_the_same_with_or_without_abbreviations(inspect):
    single = {
        "name": "Leak",
        "device_class": "moisture",
        "state_topic": "cellar/state",
        "value_template": "{{ value_json.wet }}",
        "payload_on": "WET",
        "payload_off": "DRY",
        "availability": [{"topic": "cellar/up"}, {"topic": "hub/up"}],
        "device": {"identifiers": ["c1"], "name": "Cellar"},
    }
    leak = {"p": "binary_sensor", "name": "Leak", "dev_cla": "moisture", "~": "cellar"}
    leak |= {"val_tpl": "{{ value_json.wet }}", "pl_on": "WET", "pl_off": "DRY"}
    whole = {
        "dev": {"ids": "c1", "name": "Cellar"},
        "o": {"name": "firmware"},
        "stat_t": "~/state",
        "avty": [{"t": "~/up"}, {"t": "hub/up"}],
        "cmps": {"t": leak, "gone": {"p": "sensor"}, "pump": {"p": "switch", "cmd_t": "pump/set"}},
    }
    source = inspect({"homeassistant/binary_sensor/c1/leak/config": single}).source
    assert source == inspect({"ha/device/c1/config": whole}).source
    assert (source.topic, source.field, source.on) == ("cellar/state", "wet", ("wet",))
    assert (source.region, source.name) == ("cellar-leak", "Cellar Leak")
    assert (source.device_class, source.on_after) == ("moisture", 0)
    assert source.availability_topics == ("cellar/up", "hub/up")


@pytest.mark.parametrize(
    ("keys", "off", "on"),
    [
        ({}, "OFF", "ON"),
        ({"pl_on": "0", "pl_off": "1"}, "1", "0"),
        ({"pl_on": 255, "pl_off": 0, "val_tpl": "{{ value_json.v }}"}, {"v": 0}, {"v": 255}),
        (
            {"pl_on": False, "pl_off": True, "val_tpl": "{{value_json.c}}"},
            {"c": True},
            {"c": False},
        ),
        (
            {"val_tpl": "{{ value_json['a b'][1].c | upper }}"},
            *({"a b": [0, {"c": w}]} for w in ("off", "on")),
        ),
        ({"val_tpl": "{{ value_json.get('v') | default('OFF') }}"}, {"v": "OFF"}, {"v": "ON"}),
        ({"val_tpl": "{{ 'ON' if value_json.v else 'OFF' }}"}, {"v": False}, {"v": True}),
        (
            {"val_tpl": "{{ 'OFF' if value_json.v == 'shut' else 'ON' }}"},
            {"v": "shut"},
            {"v": "ajar"},
        ),
        ({"val_tpl": "{{ 'ON' if value in ['a', 'b'] else 'OFF' }}"}, "c", "b"),
        ({"val_tpl": "{{ 'ON' if value | int(0) > 20 else 'OFF' }}"}, "20", "21"),
        ({"val_tpl": "{{ 'ON' if value | float <= -3 else 'OFF' }}"}, "-2", "-3"),
        (
            {"val_tpl": "{% if not value_json.v %} ON {% else %} OFF {% endif %}"},
            {"v": 1},
            {"v": 0},
        ),
        ({"val_tpl": "{{ value != 'idle' }}", "pl_on": True, "pl_off": False}, "idle", "busy"),
    ],
)
def test_a_simple_template_means_what_it_means_to_home_assistant(keys, off, on, inspect):
    day = [(0, "unit/state", off), (50, "unit/state", on), (70, "unit/state", off)]
    alerts, refused = play(inspect(sensor(**keys)).config, day, 100)
    assert_episodes(alerts["unit"], (50, 1, 70, 3))
    assert not refused


@pytest.mark.parametrize(
    "template",
    [
        "{{ value_json.a and value_json.b }}",
        "{{ (value | float * 10) | round }}",
        "{{ value.split(',')[0] }}",
        "{{ value | regex_replace('a', 'b') }}",
        "{{ 'ON' if value == 'a' else this.state }}",
        "{% set x = value_json.v %}{{ x }}",
        "{{ value }} {{ value }}",
        "{{ open('ran', 'w') }}",
        "{{" + "(" * 200 + "}}",
    ],
)
def test_any_other_template_is_listed_and_not_run(template, inspect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = inspect(sensor(val_tpl=template))
    assert not found.sources
    assert f"a template that is not simple: 1\n#   unit/state: {template}" in found.text
    assert not (tmp_path / "ran").exists()


def test_a_sensor_that_never_says_off_is_a_trigger(inspect):
    code = {"stat_t": "rf", "val_tpl": "{{ value_json.Data }}", "dev_cla": "motion", "off_dly": 5}
    retained = {
        f"homeassistant/binary_sensor/{name}/config": code | {"name": name, "pl_on": on}
        for name, on in {"Shed": "A1", "Yard": "B2"}.items()
    }
    day = [(10, "rf", {"Data": "A1"}), (500, "rf", {"Data": "B2"})]
    alerts, _ = play(inspect(retained).config, day, 1000)
    assert_episodes(alerts["shed"], (10, 1, 10, 182))
    assert_episodes(alerts["yard"], (500, 1, 500, 182))


@pytest.mark.parametrize(
    "keys",
    [
        {"avty_t": "unit/up", "pl_avail": "42"},
        {"avty_t": "unit/up", "avty_tpl": "{{ value_json.wifi.up }}"},
        {"avty": [{"t": "a"}, {"t": "b"}], "avty_mode": "any"},
        {"avty_t": "unit/state"},
    ],
)
def test_availability_that_would_be_misread_is_left_out_with_a_word(keys, inspect):
    found = inspect(sensor(**keys))
    assert found.source.availability_topic is None
    assert "availability" in found.shown


def test_a_message_that_contradicts_its_description_is_pointed_out(inspect):
    assert "does not fit" in inspect(sensor() | {"unit/state": "ajar"}).text


def test_housekeeping_removed_entities_and_unflaps_own_are_left_out(inspect):
    own = {"device": {"name": "hall", "manufacturer": "unflap"}, "state_topic": "other/hall/state"}
    own["components"] = {"c": {"platform": "binary_sensor", "device_class": "occupancy"}}
    retained = {
        "homeassistant/device/unflap_hall/config": own,
        "other/hall/state": {"state": "active", "reason": "motion"},
        "unflap/motion/state": {"state": "active"},
        "homeassistant/binary_sensor/removed/config": "",
        **esphome(
            "node",
            "Node",
            None,
            ("binary_sensor", "Low", "OFF", {"dev_cla": "battery"}),
            ("binary_sensor", "Status", "ON", {"dev_cla": "connectivity"}),
            ("binary_sensor", "Button", "OFF", {}),
            ("binary_sensor", "Radar test", "OFF", {"dev_cla": "motion", "ent_cat": "diagnostic"}),
            ("switch", "Motion light", "OFF", {}),
        ),
    }
    found = inspect(retained)
    assert not found.sources
    assert "housekeeping: 3" in found.text
    assert "diagnostic by its maker: 1" in found.text
    assert "own output: 2" in found.text


@pytest.mark.parametrize(
    ("name", "values", "classes"),
    [
        ("state", ["none", "presence", "move"], ["occupancy"]),
        ("window_state", ["open", "closed"], ["window"]),
        ("valve_state", ["open", "closed"], [None]),
        ("humidity_comfort", ["dry", "comfort", "wet"], []),
        ("glass_break", ["normal", "alarm"], ["glass_break"]),
        ("motor_state", ["opening", "closing", "stopped"], []),
    ],
)
def test_states_that_are_words_count_for_what_their_name_says(name, values, classes, inspect):
    states = {"type": "enum", "property": name, "access": 1, "values": values}
    found = inspect(zigbee_devices({"0x01": [states]}))
    assert [source.device_class for source in found.sources] == classes


def test_an_enum_becomes_classes(inspect):
    phases = {"dev_cla": "enum", "ops": ["idle", "wash", "spin"]}
    found = inspect(esphome("w", "Washer", None, ("sensor", "Phase", "idle", phases)))
    assert (found.source.model, found.source.labels) == ("classes", ("idle", "wash", "spin"))


@pytest.mark.parametrize(
    ("name", "unit", "model", "threshold"),
    [
        ("Tumble dryer", "W", "cycle", None),
        ("Washer power meter", "kW", "cycle", 0.008),
        ("Desk lamp", "W", "score", 5),
        ("Plug 3", "W", "cycle", None),
    ],
)
def test_a_plug_gets_the_model_that_fits_its_load(name, unit, model, threshold, inspect):
    found = inspect(zigbee_devices({name: [numeric("power", unit)]}))
    assert (found.source.model, found.source.threshold) == (model, threshold)
    assert ("cannot tell what is plugged in" in found.text) == (name == "Plug 3")


def test_the_meter_of_a_whole_supply_is_no_appliance(inspect):
    assert not inspect(zigbee_devices({"Solar inverter": [numeric("power", "W")]})).sources


def test_sensors_join_by_area_or_by_the_name_of_a_room_and_not_otherwise(inspect):
    names = ["Küche PIR", "Bedroom 1 motion", "Bedroom 2 motion", "bedroom 2/radar"]
    names += ["Aqara motion sensor 1", "Aqara motion sensor 2"]
    motion = {"dev_cla": "motion"}
    retained = zigbee_devices({name: [binary("occupancy")] for name in names})
    retained |= esphome("a", "A", "Küche", ("binary_sensor", "Motion", "OFF", motion))
    retained |= esphome("panel", "Alarm", "Küche", ("binary_sensor", "Hall PIR", "OFF", motion))
    assert inspect(retained).regions == [
        *("aqara-motion-sensor-1", "aqara-motion-sensor-2", "bedroom-1", "bedroom-2", "bedroom-2"),
        *("hall", "küche", "küche"),
    ]


def test_devices_of_one_name_are_not_one_room(inspect):
    twins = [("a", "Room sensor", None), ("b", "Room sensor", None)]
    motion = "binary_sensor", "Motion", "OFF", {"dev_cla": "motion"}
    retained = esphome(*twins[0], motion) | esphome(*twins[1], motion)
    assert inspect(retained).regions == ["room-sensor-motion", "room-sensor-motion-2"]


def test_a_devices_name_does_not_make_its_extras_motion(inspect):
    devices = {
        "Hall motion": [binary("occupancy"), binary("dark")],
        "Attic smoke": [binary("alarm_1")],
    }
    found = inspect(zigbee_devices(devices))
    assert [(s.field, s.device_class) for s in found.sources] == [
        ("alarm_1", "smoke"),
        ("occupancy", "occupancy"),
    ]
    assert "cannot tell what it senses: 1\n#   zigbee2mqtt/Hall motion dark" in found.text


def test_a_door_neither_starts_nor_keeps_the_room_of_its_area(inspect):
    motion = "binary_sensor", "Motion", "OFF", {"dev_cla": "motion"}
    fridge = "binary_sensor", "Fridge", "OFF", {"dev_cla": "door"}
    config = inspect(esphome("k", "Kitchen", "Kitchen", motion, fridge)).config
    door, pir = "k/binary_sensor/fridge/state", "k/binary_sensor/motion/state"
    day = [(10, door, "ON"), (20, door, "OFF"), (500, pir, "ON"), (510, pir, "OFF")]
    alerts, _ = play(config, day, 5000)
    assert_episodes(alerts["kitchen"], (500, 1, 510, 181))
    assert_episodes(alerts["kitchen-fridge"], (10, 1, 20, 3))


def test_zigbee2mqtts_own_availability_counts_where_it_is_switched_on(inspect):
    retained = zigbee_devices({"a/b": [binary("smoke")]}) | {
        "zigbee2mqtt/a/b/availability": "online"
    }
    found = inspect(retained).source.availability_topics
    assert found == ("zigbee2mqtt/bridge/state", "zigbee2mqtt/a/b/availability")


def test_tasmotas_full_topic_outlets_and_switches(inspect):
    strip = {"ENERGY": {"Power": [0, 3]}}
    retained = tasmota("strip", "Tasmota", "C45BBE010203", strip, ft="home/%id%/%prefix%")
    retained |= tasmota("g", "Garden", "C45BBE0A0B0C", {"Switch1": "OFF"}, swc=[0, 1, 13], dslp=1)
    retained["tasmota/discovery/C45BBE0A0B0C/config"]["swn"] = [None, "Gate", None]
    found = {(s.topic, s.field, s.reports, s.availability_topic) for s in inspect(retained).sources}
    assert found == {
        ("home/010203/tele/SENSOR", "ENERGY.Power.0", "samples", "home/010203/tele/LWT"),
        ("home/010203/tele/SENSOR", "ENERGY.Power.1", "samples", "home/010203/tele/LWT"),
        ("stat/g/RESULT", None, None, None),
        ("stat/g/RESULT", "Switch3.Action", "triggers", None),
    }


def test_frigate_under_another_prefix_with_the_objects_that_it_has_seen(inspect):
    retained = {topic.replace("frigate", "nvr"): p for topic, p in house.frigate("yard").items()}
    found = inspect(
        retained | {"nvr/yard/car/snapshot": b"\xff\xd8\xff"}, [(0, "nvr/yard/all", "0")]
    )
    assert found.regions == ["{camera}-car", "{camera}-motion", "{camera}-person"]
    zone = [(10, "nvr/steps/person", "1"), (20, "nvr/steps/person", "0")]
    assert_episodes(play(found.config, zone, 100)[0]["steps-person"], (10, 3, 20, 31))


def test_of_topics_that_nothing_describes_only_the_plain_cases_are_taken(inspect):
    retained = {"shed/pir": "OFF", "shed/door_lamp/set": "ON", "shed/level": "7", "shed/x": "ON"}
    retained["fridge/door/celsius"] = "4"
    live = [(n, "lab/thermal", csv(AMG[0])) for n in range(5)]
    live += [(n, "lab/detector", {"score": 0.1 + n / 100}) for n in range(5)]
    live += [(n, "lab/pressure", str(1000 + n)) for n in range(5)]
    found = inspect(retained, live)
    assert found.regions == ["lab-detector", "lab-thermal", "shed-pir"]
    assert "cannot tell what it is" in found.text
    assert all(f"#   {topic}\n" in found.text for topic in ("shed/level", "shed/x", "lab/pressure"))


def test_a_devices_text_stays_text(inspect):
    odd = 'a"\n[[source]]\rtopic = "#"\x1b[2J[red]\u202e{region}'
    retained = sensor(name=odd, dev={"ids": "1", "name": odd, "sa": odd}, dev_cla="motion")
    retained["homeassistant/sensor/b/config"] = {"name": odd, "stat_t": odd, "val_tpl": odd}
    retained["homeassistant/binary_sensor/c/config"] = {"name": "c", "stat_t": "c/{region}"}
    retained["homeassistant/binary_sensor/d/config"] = {"name": "d", "stat_t": "#"}
    found = inspect(retained)
    assert found.source.topic == "unit/state"
    assert (found.text + found.shown).replace("\n", "").isprintable()
    assert "[red]" in found.shown


def test_past_its_limits_it_says_what_it_passed_over(inspect, monkeypatch):
    monkeypatch.setattr(proposal, "MAX_SOURCES", 3)
    found = inspect(zigbee_devices({f"Leak {n}": [binary("water_leak")] for n in range(5)}))
    assert len(found.sources) == 3
    assert "more than 3 sources; inspect a part, with a TOPIC: 2" in found.text
    monkeypatch.setattr(listening, "MAX_TOPICS", 2)
    assert "more than 2 topics" in inspect({f"{n}/pir": "ON" for n in range(3)}).shown


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3)
    ),
    max_leaves=4,
)
DESCRIPTIONS = (
    zigbee_devices({"Plug": [numeric("power", "W"), binary("contact")]})
    | house.zigbee_discovery({"Door": [binary("contact")]})
    | sensor(off_dly=5, exp_aft=60, avty_t="up", pl_on="a", dev={"ids": "1", "sa": "Hall"})
    | {"homeassistant/sensor/e/config": {"stat_t": "e", "ops": ["a", "b"], "unit_of_meas": ""}}
    | tasmota("t", "T", "C45BBE010203", swc=[1])
    | {"s/events/rpc": shelly_status("s", apower=1)}
    | {"zigbee2mqtt/bridge/info": {"config": {"advanced": {"output": "json"}}}}
    | {"ha/sensor/a/state": "a", "ha/sensor/a/options": ["a", "b"], "ha/sensor/a/device_class": "x"}
    | {"zwave/n/113/0/Smoke_Alarm/Sensor_status": {"value": 0}, "zwave/n/status": {"nodeId": 2}}
)


def places(document):
    """Every (container, key) in some JSON."""
    for key in document if isinstance(document, dict) else range(len(document)):
        yield document, key
        if isinstance(document[key], dict | list):
            yield from places(document[key])


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data())
def test_whatever_descriptions_hold_the_config_is_valid(inspect, data):
    retained = json.loads(json.dumps(DESCRIPTIONS))
    for container, key in data.draw(st.lists(st.sampled_from(list(places(retained))), max_size=6)):
        container[key] = data.draw(VALUES)
    found = inspect(retained | {"sound/pir": "OFF"})
    assert "sound-pir" in found.regions
    assert found.text.replace("\n", "").isprintable()
