"""Home Assistant's entities, with their devices and areas, from its WebSocket API.

It has far more entities than anybody wants regions for, so each counts as incidental until the user
names it. It also has unflap's regions, and perhaps copies of them, which would keep their own room
active. Those are told by their manufacturer, and copies by being newer than ours or having no
device. A template with no unique id is not in the registry, so nothing shows it to be a copy.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from unflapd.config import Hass
from unflapd.config.source import EVENT_DOMAINS
from unflapd.payloads.words import NO_STATE, SWITCHES, word_of
from unflapd.tools.inspect import names
from unflapd.tools.inspect.entity import (
    BINARY_SENSOR,
    SENSOR,
    Category,
    Entity,
    SourceSettings,
    hardware_id,
)
from unflapd.tools.inspect.makes import frigate, zwave

MANUFACTURER = "unflap"  # of the devices that the daemon announces
_DOORS = {"garage": "garage_door", "gate": "door", "door": "door", "window": "window"}
# Integrations that make an entity out of others.
_HELPERS = ("template", "bayesian", "threshold", "trend")
# The values of a thermostat's `hvac_action`. A heat pump preheats and defrosts within a run.
_HVAC_RUNNING = ["heating", "preheating", "defrosting", "cooling", "drying"]
_HVAC_ACTIONS = {*_HVAC_RUNNING, "fan", "idle", "off"}
_GROUP = "a group, whose members are taken one by one"
_FEEDBACK = "made by hand, perhaps from unflap's own output"
_ABSENT = "Home Assistant does not provide it at present"


class _ListedState(msgspec.Struct):
    entity_id: str
    state: str
    attributes: dict[str, Any] = {}


class _Registration(msgspec.Struct):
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


class _RegisteredDevice(msgspec.Struct):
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
    states: dict[str, _ListedState]
    registrations: dict[str, _Registration]
    devices: dict[str | None, _RegisteredDevice]
    areas: dict[str | None, str]
    has_started: bool

    def device_of(self, registration: _Registration) -> _RegisteredDevice:
        return self.devices.get(registration.device_id) or _RegisteredDevice()


async def fetch(settings: Hass) -> Inventory:
    from unflapd.hass.client import connect

    async with connect(settings) as client:
        config = await client.call("get_config", dict)
        states = await client.call("get_states", list[_ListedState])
        registrations = await client.call("config/entity_registry/list", list[_Registration])
        devices = await client.call("config/device_registry/list", list[_RegisteredDevice])
        areas = await client.call("config/area_registry/list", list[_Area])
    return Inventory(
        states={state.entity_id: state for state in states},
        registrations={registration.entity_id: registration for registration in registrations},
        devices={device.id: device for device in devices},
        areas={area.area_id: area.name for area in areas},
        has_started=config.get("state") == "RUNNING",
    )


def describe(inventory: Inventory) -> Iterator[Entity]:
    ours_since = _ours_since(inventory)
    for entity_id in sorted(inventory.states.keys() | inventory.registrations.keys()):
        yield _describe_one(inventory, entity_id, ours_since)


def describe_requested(inventory: Inventory, entity_id: str, chosen: SourceSettings) -> Entity:
    """An entity that the user has named. Even a control is then read as a sensor."""
    entity = _describe_one(inventory, entity_id, _ours_since(inventory))
    entity.incidental = False
    entity.is_requested = True
    state = inventory.states[entity_id]
    attribute = chosen.get("field", "state")
    if entity.domain == "climate" and _is_about_running(state, chosen):
        _read_as_thermostat(entity, state)
    elif attribute != "state":
        _read_attribute(entity, state, attribute)

    if "labels" in chosen:
        entity.domain = SENSOR
        entity.device_class = "enum"
        entity.states = {label: label for label in chosen["labels"]}
    elif "threshold" in chosen and entity.domain != BINARY_SENSOR:
        entity.domain = SENSOR
        entity.seen = frozenset()  # a `select` may make a number of words
    elif "on" in chosen or "select" in chosen:
        entity.domain = BINARY_SENSOR
    elif entity.domain in EVENT_DOMAINS:
        entity.domain = BINARY_SENSOR
        entity.settings["reports"] = "triggers"
    elif entity.domain not in (BINARY_SENSOR, SENSOR):
        is_on_off = entity.seen <= {"on", "off"}
        entity.domain = BINARY_SENSOR if is_on_off else SENSOR
    return entity


def _is_about_running(state: _ListedState, chosen: SourceSettings) -> bool:
    """Whether the user's settings leave a thermostat's region to say that it heats or cools."""
    if "field" in chosen:
        return bool(chosen["field"] == "hvac_action" and "hvac_action" in state.attributes)
    if chosen.keys() & {"select", "threshold", "labels"}:
        return False
    if "on" in chosen:  # `heat` is a mode, and so the state
        return "hvac_action" in state.attributes and _HVAC_ACTIONS.issuperset(chosen["on"])
    return True


def _read_as_thermostat(entity: Entity, state: _ListedState) -> None:
    """Its state is only its mode, which stays `heat` all winter."""
    entity.domain = BINARY_SENSOR
    entity.device_class = "running"
    if "hvac_action" in state.attributes:
        entity.field_path = "hvac_action"
        entity.hint("on", _HVAC_RUNNING, "what it is doing; its state is only its mode")
        return
    entity.hint("on", ["off"])
    entity.hint("invert", True, "active in any other mode")
    entity.doubts.append(
        "it has no hvac_action to say when it runs, so it is active whenever it is switched on"
    )


def _read_attribute(entity: Entity, state: _ListedState, path: str) -> None:
    """The entity's class, unit and words are those of its state, and not of an attribute."""
    attribute, _, _ = path.partition(".")
    value = word_of(state.attributes.get(attribute))
    entity.field_path = path
    entity.domain = BINARY_SENSOR if value in SWITCHES else SENSOR
    entity.device = f"{entity.device} {entity.name}".strip()
    entity.name = attribute
    entity.device_class = ""
    entity.unit = ""
    entity.states = {}
    entity.seen = frozenset({value} - NO_STATE)
    entity.settings = {}
    if attribute not in state.attributes:  # a media player loses some while it is off
        attributes = ", ".join(sorted(state.attributes))
        entity.doubts.append(f"it has no attribute {attribute} at present, only {attributes}")


def _ours_since(inventory: Inventory) -> float:
    """When unflap's first entity was registered."""
    since = math.inf
    for registration in inventory.registrations.values():
        if inventory.device_of(registration).manufacturer == MANUFACTURER:
            since = min(since, registration.created_at)
    return since


def _describe_one(inventory: Inventory, entity_id: str, ours_since: float) -> Entity:
    registration = inventory.registrations.get(entity_id) or _Registration(entity_id)
    has_state = entity_id in inventory.states
    state = inventory.states.get(entity_id) or _ListedState(entity_id, "")
    entity = from_state(entity_id, state.state, state.attributes)
    entity.in_hass = True
    _add_registration(entity, registration, inventory, has_state)
    if entity.domain == "event" and entity.device_class == "motion":
        entity.domain = BINARY_SENSOR
        entity.settings["reports"] = "triggers"

    # While it starts, all entities are merely restored. Later, only those of lost devices are.
    if not has_state or (state.attributes.get("restored") and inventory.has_started):
        entity.fault = _ABSENT
    if _may_mirror_a_room(entity, registration, ours_since):
        entity.fault = _FEEDBACK
    return entity


def _may_mirror_a_room(entity: Entity, registration: _Registration, ours_since: float) -> bool:
    """It would join that room, which would then keep itself active for ever."""
    if entity.domain != BINARY_SENSOR or entity.device_class not in ("", *names.PEOPLE):
        return False
    if registration.platform == "mqtt":
        return registration.device_id is None  # written by hand, for a topic that we cannot see
    return registration.platform in _HELPERS and registration.created_at > ours_since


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
    options = attributes.get("options")
    if isinstance(options, list):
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


def _add_registration(
    entity: Entity, registration: _Registration, inventory: Inventory, has_state: bool
) -> None:
    device = inventory.device_of(registration)
    entity.origin = f"Home Assistant's {registration.platform}"
    entity.device_id = device.id
    entity.hardware = _hardware(device, registration.platform)
    if registration.platform == "mqtt":
        entity.ids.add(f"unique_id {registration.unique_id}")
    if device.manufacturer == MANUFACTURER:
        entity.category = Category.OWN
    elif registration.disabled_by:
        entity.category = Category.DISABLED
    elif registration.entity_category:
        entity.category = Category.DIAGNOSTIC

    # A state's name is mostly the device's and then the entity's, but its owner may have set any.
    device_name = device.name_by_user or device.name or ""
    if not has_state:
        entity.name = registration.name or registration.original_name or entity.name
        entity.device = device_name
    elif f"{entity.name} ".startswith(f"{device_name} "):
        entity.name = entity.name.removeprefix(device_name).strip()
        entity.device = device_name
    entity.area = _area(entity.name, registration, inventory)


def _area(name: str, registration: _Registration, inventory: Inventory) -> str:
    """The entity's own area, or else one that its name mentions, or else its device's."""
    areas = inventory.areas
    if registration.area_id in areas:
        return areas[registration.area_id]
    device = inventory.device_of(registration)
    parent = inventory.devices.get(device.parent_device_id) or _RegisteredDevice()
    # An alarm panel in the garage has sensors all over the house, so the entity's name leads.
    named = [area for area in areas.values() if names.includes(name, area) and names.words_in(area)]
    if named:
        return max(named, key=len)
    return areas.get(device.area_id or parent.area_id, "")


def _hardware(device: _RegisteredDevice, platform: str) -> set[str]:
    hardware = set()
    if platform == "frigate":
        hardware.add(frigate.HARDWARE)
    for connection in device.connections:
        if connection[:1] == ["mac"]:
            hardware.add(hardware_id(str(connection[-1])))
    for identifier in device.identifiers:
        if node := re.fullmatch(r"zwave_js \d+-(\d+)", " ".join(map(str, identifier))):
            hardware.add(zwave.node_id(node[1]))
    return hardware
