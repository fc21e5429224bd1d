"""Home Assistant's entities, with their devices and areas, from its WebSocket API."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from unflapd.config import Hass
from unflapd.payloads.words import NO_STATE, word_of
from unflapd.tools.inspect import names
from unflapd.tools.inspect.entity import BINARY_SENSOR, Category, Entity, hardware_id
from unflapd.tools.inspect.makes import frigate, zwave

MANUFACTURER = "unflap"  # of the devices that the daemon announces
_DOORS = {"garage": "garage_door", "gate": "door", "door": "door", "window": "window"}
# Integrations that make an entity out of others.
_HELPERS = ("template", "bayesian", "threshold", "trend")
_GROUP = "a group, whose members are taken one by one"
_FEEDBACK = "made by hand, perhaps from unflap's own output"
_ABSENT = "Home Assistant does not provide it at present"


class _State(msgspec.Struct):
    entity_id: str
    state: str
    attributes: dict[str, Any] = {}


class _Entry(msgspec.Struct):
    entity_id: str
    platform: str = ""
    unique_id: Any = None
    device_id: str | None = None
    area_id: str | None = None
    name: str | None = None
    original_name: str | None = None
    entity_category: str | None = None
    disabled_by: str | None = None
    created_at: float = 0.0


class _Device(msgspec.Struct):
    id: str = ""
    name: str | None = None
    name_by_user: str | None = None
    manufacturer: Any = None
    area_id: str | None = None
    parent_device_id: str | None = None
    connections: list[list[Any]] = []
    identifiers: list[list[Any]] = []


class _Area(msgspec.Struct):
    area_id: str
    name: str


@dataclass
class Inventory:
    states: dict[str, _State]
    entries: dict[str, _Entry]
    devices: dict[str | None, _Device]
    areas: dict[str | None, str]
    has_started: bool

    def device_of(self, entry: _Entry) -> _Device:
        return self.devices.get(entry.device_id) or _Device()


async def fetch(settings: Hass) -> Inventory:
    from unflapd.hass.client import connect

    async with connect(settings) as client:
        config = await client.call("get_config", dict)
        states = await client.call("get_states", list[_State])
        entries = await client.call("config/entity_registry/list", list[_Entry])
        devices = await client.call("config/device_registry/list", list[_Device])
        areas = await client.call("config/area_registry/list", list[_Area])
    return Inventory(
        states={state.entity_id: state for state in states},
        entries={entry.entity_id: entry for entry in entries},
        devices={device.id: device for device in devices},
        areas={area.area_id: area.name for area in areas},
        has_started=config.get("state") == "RUNNING",
    )


def describe(inventory: Inventory) -> Iterator[Entity]:
    own_since = math.inf
    for entry in inventory.entries.values():
        if inventory.device_of(entry).manufacturer == MANUFACTURER:
            own_since = min(own_since, entry.created_at)

    for entity_id in sorted(inventory.states.keys() | inventory.entries.keys()):
        entry = inventory.entries.get(entity_id) or _Entry(entity_id)
        state = inventory.states.get(entity_id)
        attributes = state.attributes if state else {}
        entity = from_state(entity_id, state.state if state else "", attributes)
        entity.in_hass = True
        _add_registration(entity, entry, inventory, has_state=state is not None)
        if entity_id.startswith("event.") and entity.device_class == "motion":
            entity.domain = BINARY_SENSOR
            entity.settings["reports"] = "triggers"

        # While it starts, all entities are merely restored. Later, only those of lost devices are.
        if state is None or (attributes.get("restored") and inventory.has_started):
            entity.fault = _ABSENT
        if _may_mirror_a_room(entity, entry, own_since):
            entity.fault = _FEEDBACK
        yield entity


def _may_mirror_a_room(entity: Entity, entry: _Entry, own_since: float) -> bool:
    """It would join that room, which would then keep itself active for ever."""
    if entity.domain != BINARY_SENSOR or entity.device_class not in ("", *names.PEOPLE):
        return False
    if entry.platform == "mqtt":
        return entry.device_id is None  # written by hand, for a topic that we cannot see
    return entry.platform in _HELPERS and entry.created_at > own_since


def from_state(entity_id: str, state: str, attributes: dict[str, Any]) -> Entity:
    """What a state and its attributes tell, however they were had."""
    domain, _, object_id = entity_id.partition(".")
    entity = Entity(
        topic=entity_id,
        domain=domain,
        device_class=str(attributes.get("device_class") or ""),
        unit=str(attributes.get("unit_of_measurement") or ""),
        seen=frozenset({word_of(state)} - NO_STATE),
        name=str(attributes.get("friendly_name") or object_id),
        ids={entity_id},
        incidental=True,
    )
    if isinstance(options := attributes.get("options"), list):
        entity.states = {str(option): str(option) for option in options}
    read_as_on_off(entity)
    if attributes.keys() >= {"reason", "since"}:
        entity.category = Category.OWN
    if isinstance(attributes.get("entity_id"), list):
        entity.fault = _GROUP
    return entity


def read_as_on_off(entity: Entity, closed: str = "closed") -> None:
    """An alarm panel is an alarm, and a cover that is a way in is a contact. A blind is neither."""
    if entity.domain == "alarm_control_panel":
        entity.domain = BINARY_SENSOR
        entity.device_class = "safety"
        entity.settings["on"] = ["triggered"]
    elif entity.domain == "cover" and entity.device_class in _DOORS:
        entity.domain = BINARY_SENSOR
        entity.device_class = _DOORS[entity.device_class]
        entity.settings["on"] = [closed]
        entity.hint("invert", True, "active in any other state")


def _add_registration(entity: Entity, entry: _Entry, inventory: Inventory, has_state: bool) -> None:
    device = inventory.device_of(entry)
    entity.origin = f"Home Assistant's {entry.platform}"
    entity.device_id = device.id
    entity.hardware = _hardware(device, entry.platform)
    if entry.platform == "mqtt":
        entity.ids.add(f"unique_id {entry.unique_id}")
    if device.manufacturer == MANUFACTURER:
        entity.category = Category.OWN
    elif entry.disabled_by:
        entity.category = Category.DISABLED
    elif entry.entity_category:
        entity.category = Category.DIAGNOSTIC

    # A state's name is mostly the device's and then the entity's, but its owner may have set any.
    device_name = device.name_by_user or device.name or ""
    if not has_state:
        entity.name = entry.name or entry.original_name or entity.name
        entity.device = device_name
    elif f"{entity.name} ".startswith(f"{device_name} "):
        entity.name = entity.name.removeprefix(device_name).strip()
        entity.device = device_name
    entity.area = _area(entity.name, entry, inventory)


def _area(name: str, entry: _Entry, inventory: Inventory) -> str:
    areas = inventory.areas
    if entry.area_id in areas:
        return areas[entry.area_id]
    device = inventory.device_of(entry)
    parent = inventory.devices.get(device.parent_device_id) or _Device()
    # An alarm panel in the garage has sensors all over the house, so the entity's name leads.
    named = [area for area in areas.values() if names.includes(name, area) and names.words_in(area)]
    if named:
        return max(named, key=len)
    return areas.get(device.area_id or parent.area_id, "")


def _hardware(device: _Device, platform: str) -> set[str]:
    hardware = {frigate.HARDWARE} if platform == "frigate" else set()
    for connection in device.connections:
        if connection[:1] == ["mac"]:
            hardware.add(hardware_id(str(connection[-1])))
    for identifier in device.identifiers:
        if node := re.fullmatch(r"zwave_js \d+-(\d+)", " ".join(map(str, identifier))):
            hardware.add(zwave.node_id(node[1]))
    return hardware
