"""`unflap inspect` with a real Home Assistant."""

import asyncio

import pytest

from tests.unflapd.hass.real import RealHass
from tests.unflapd.inspect import house
from tests.unflapd.inspect.commands import command, hear, retain
from unflapd.config import Config, load_config
from unflapd.tools.inspect import proposal
from unflapd.tools.inspect.makes import home_assistant

pytestmark = pytest.mark.slow

# Run in Home Assistant. Each entity is the only one of its device.
ADD = """
async def add(entity_id, state, platform, device_name, area=None, entry=None, device=None, **more):
    domain, object_id = entity_id.split(".")
    config_entry = await add_entry(platform)
    made = devices.async_get_or_create(
        config_entry_id=config_entry.entry_id,
        identifiers={(platform, object_id)},
        name=device_name,
        **(device or {}),
    )
    if area:
        devices.async_update_device(made.id, area_id=areas.async_get_or_create(area).id)
    entry = {"unique_id": object_id, "suggested_object_id": object_id} | (entry or {})
    entities.async_get_or_create(
        domain, platform, device_id=made.id, config_entry=config_entry, **entry
    )
    if state:
        hass.states.async_set(entity_id, state, {"friendly_name": device_name} | more)
"""
HOME = """
from homeassistant.const import EntityCategory
from homeassistant.helpers.entity_registry import RegistryEntryDisabler

motion = {"device_class": "motion"}
watts = {"device_class": "power", "unit_of_measurement": "W"}
await add("binary_sensor.a", "off", "zha", "LUMI sensor", "Küche", **motion)
await add("binary_sensor.b", "off", "matter", "Bedroom radar", "Küche", device_class="occupancy")
await add("binary_sensor.c", "off", "mqtt", "Hall motion", "Flur", {"unique_id": "z1"}, **motion)
await add("binary_sensor.d", "off", "zwave_js", "Eye", "Bad", **motion)
await add("binary_sensor.door", "off", "zha", "Front door", "Flur", device_class="opening")
await add("binary_sensor.smoke", "off", "zha", "Smoke alarm", "Flur", device_class="smoke")
mac = {"connections": {("mac", "aa:bb:cc:0a:1b:2c")}}
await add("sensor.dryer", "0", "shelly", "Dryer", device=mac, **watts)
await add("cover.garage", "closed", "esphome", "Garage", device_class="garage")

await add("sensor.car", "0", "car", "Model 3", **watts)
await add("binary_sensor.workday", "on", "workday", "Workday")
diagnostic = {"entity_category": EntityCategory.DIAGNOSTIC}
await add("binary_sensor.hot", "off", "zha", "Overheated", entry=diagnostic, device_class="problem")
disabled = {"disabled_by": RegistryEntryDisabler.USER, "unique_id": "z2"}
await add("binary_sensor.old_leak", None, "mqtt", "Old leak", entry=disabled)
hass.states.async_set("binary_sensor.all", "off", motion | {"entity_id": ["binary_sensor.a"]})

await add("binary_sensor.copy", "on", "mqtt", "Copy", "Bad", {"unique_id": "c"}, **motion)
own = {"manufacturer": "unflap"}
await add("binary_sensor.bad", "on", "mqtt", "Bad", "Bad", device=own, device_class="occupancy")
await add("binary_sensor.mirror", "on", "template", "Mirror", "Bad", device_class="occupancy")
"""
ZIGBEE = {"Hall motion": [house.binary("occupancy")], "Old leak": [house.binary("water_leak")]}
RETAINED = house.zigbee_devices(ZIGBEE) | {
    topic: config | {"unique_id": f"z{number}"}
    for number, (topic, config) in enumerate(house.zigbee_discovery(ZIGBEE).items(), 1)
}
RETAINED |= {f"{house.DRYER}/online": "true", "ha/binary_sensor/smoke/state": "off"}
RETAINED["homeassistant/binary_sensor/copy/config"] = {"uniq_id": "c", "stat_t": "unflap/bad/state"}


@pytest.fixture(scope="module")
def hass(tmp_path_factory):
    with RealHass(tmp_path_factory.mktemp("hass"), recorder=False) as running:
        running.run(ADD + HOME)
        yield running


@pytest.fixture(scope="module")
def inventory(hass):
    return asyncio.run(home_assistant.fetch(hass.settings))


def test_areas_are_rooms_and_each_sensor_is_used_once(hass, inventory, inspect):
    found = inspect(RETAINED, base=Config(hass=hass.settings), inventory=inventory)
    assert {source.topic: (source.region, source.house) for source in found.sources} == {
        "binary_sensor.a": ("küche", "home"),
        "binary_sensor.b": ("küche", "home"),
        "binary_sensor.c": ("flur", "home"),
        "binary_sensor.d": ("bad", "home"),
        "binary_sensor.door": ("front-door", "home"),
        "binary_sensor.smoke": ("flur-smoke-alarm", None),
        "sensor.dryer": ("dryer", None),
        "cover.garage": ("garage", None),
    }
    assert all(source.entity for source in found.sources)
    assert found.config.hass == hass.settings
    for name in "hot", "old_leak", "all", "mirror", "workday":
        assert f"#   binary_sensor.{name}" in found.text
    assert "#   sensor.car" in found.text


def test_what_a_config_reads_over_mqtt_is_not_added_as_an_entity(inventory, inspect):
    existing = inspect(RETAINED).sources
    added = proposal.propose(hear(RETAINED), None, {}, "unflap", existing, inventory=inventory)
    regions = {draft.entity.topic: draft.settings["region"] for draft in added.drafts}
    assert "binary_sensor.a" in regions
    assert not {"binary_sensor.c", "sensor.dryer"} & regions.keys()


def test_an_entity_is_asked_for_by_its_id(hass, inventory, inspect):
    options = {"base": Config(hass=hass.settings), "inventory": inventory}
    source = inspect(topic="cover.garage", settings=["on_after=5m"], **options).source
    assert (source.entity, source.on_after, source.invert) == ("cover.garage", 300, True)
    assert inspect(topic="sensor.car", **options).source.model == "cycle"


async def test_a_first_config_and_a_later_sensor_need_no_edit(
    hass, inventory, broker, peers, tmp_path, monkeypatch
):
    await retain(await peers(broker.port), RETAINED)
    monkeypatch.setenv("UNFLAP_HASS_TOKEN", hass.token)
    arguments = "--broker", broker.url, "--hass", hass.url, "--seconds", "0.2"
    status, config, errors = await command("inspect", *arguments)
    assert status == 0, errors
    assert hass.token not in config + errors
    (path := tmp_path / "unflap.toml").write_text(config, "utf-8")
    before = load_config(path)
    assert before.home_assistant

    hass.run(ADD + 'await add("binary_sensor.e", "off", "zha", "E", "Bad", device_class="motion")')
    status, _, errors = await command("inspect", "--add", path, "--seconds", "0.2")
    assert status == 0, errors
    (added,) = load_config(path).sources[len(before.sources) :]
    assert (added.entity, added.region, added.house) == ("binary_sensor.e", "bad", "home")
