"""zigbee2mqtt, which sends no discovery at factory settings, but retains a list of its devices."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from unflapd.payloads import documents
from unflapd.payloads.words import word_of
from unflapd.tools.inspect import states
from unflapd.tools.inspect.entity import BINARY_SENSOR, SENSOR, UNREADABLE, Category, Entity
from unflapd.tools.inspect.listening import BAD_JSON, Heard

_PUBLISHED = 1  # bits of `access`
_SETTABLE = 2
_CLASSES = {
    "occupancy": "occupancy",
    "presence": "occupancy",
    "contact": "door",
    "garage_door_contact": "garage_door",
    "water_leak": "moisture",
    "smoke": "smoke",
    "gas": "gas",
    "carbon_monoxide": "carbon_monoxide",
    "co2": "carbon_dioxide",
}
_CONTROLS = {"binary": "switch", "enum": "select"}


class _Expose(msgspec.Struct):
    type: str
    name: str = ""
    property: str = ""
    access: int = 0
    category: str | None = None
    unit: str = ""
    value_on: Any = True
    value_off: Any = False
    values: list[Any] = []


class _Definition(msgspec.Struct):
    exposes: list[_Expose] = []


class _ZigbeeDevice(msgspec.Struct):
    friendly_name: str
    disabled: bool = False
    definition: _Definition | None = None


def describe(heard: Heard) -> Iterator[Entity]:
    for topic, (base,) in heard.claim(re.compile(r"(.+)/bridge/devices")):
        heard.claim(re.compile(rf"{re.escape(base)}/bridge/.*"))
        try:
            devices = msgspec.json.decode(heard.last(topic) or b"[]", type=list[_ZigbeeDevice])
        except BAD_JSON as error:
            yield Entity(topic=topic, fault=UNREADABLE, detail=str(error))
            continue
        by_attribute = _has_topic_for_each_attribute(heard, base, devices)
        for device in devices:
            yield from _entities(heard, base, device, by_attribute)


def _exposes(device: _ZigbeeDevice) -> list[_Expose]:
    if not device.definition:
        return []
    return device.definition.exposes


def _has_topic_for_each_attribute(heard: Heard, base: str, devices: list[_ZigbeeDevice]) -> bool:
    """With `output: attribute` it sends no JSON. `attribute_and_json` sends both."""
    for info in heard.documents(f"{base}/bridge/info"):
        output = documents.find(info, "config.advanced.output")
        if output is not documents.ABSENT:
            return bool(output == "attribute")
    if any(f"{base}/{device.friendly_name}" in heard.messages for device in devices):
        return False
    for device in devices:
        for expose in _exposes(device):
            if f"{base}/{device.friendly_name}/{expose.property}" in heard.messages:
                return True
    return False


def _entities(
    heard: Heard, base: str, device: _ZigbeeDevice, by_attribute: bool
) -> Iterator[Entity]:
    if not device.definition:
        return  # it is not supported, so whatever it sends is left to be guessed at
    topic = f"{base}/{device.friendly_name}"
    availability = [f"{base}/bridge/state"]
    # A device has availability of its own only if the user has switched that on.
    if f"{topic}/availability" in heard.messages:
        availability.append(f"{topic}/availability")
    heard.claimed.update((topic, f"{topic}/availability", f"{topic}/set", f"{topic}/get"))

    for expose in _exposes(device):
        attribute_topic = f"{topic}/{expose.property}"
        heard.claimed.add(attribute_topic)
        entity = Entity(
            topic=topic,
            field_path=expose.property,
            availability=availability,
            domain=_domain(expose),
            device_class=_CLASSES.get(expose.name, ""),
            unit=expose.unit,
            states={word_of(value): str(value) for value in expose.values},
            name=expose.property,
            device=device.friendly_name,
            origin="zigbee2mqtt",
        )
        if by_attribute:
            entity.topic = attribute_topic
            entity.field_path = ""
        if device.disabled:
            entity.category = Category.DISABLED
        elif expose.category:
            entity.category = Category.DIAGNOSTIC
        if expose.type == "binary":
            entity.settings = states.read_pair(*_on_and_off(expose))
        yield entity


def _domain(expose: _Expose) -> str:
    if not expose.access & _PUBLISHED:
        return "button"
    if expose.access & _SETTABLE and expose.name not in _CLASSES:
        return _CONTROLS.get(expose.type, "number")
    return BINARY_SENSOR if expose.type == "binary" else SENSOR


def _on_and_off(expose: _Expose) -> tuple[object, object]:
    """Open is on. Devices differ in `value_on`, but a contact is true while it is closed."""
    is_contact = expose.name in ("contact", "garage_door_contact") and expose.property != "open"
    on = word_of(expose.value_on)
    if (is_contact and on in ("true", "on")) or states.is_closed(on):
        return expose.value_off, expose.value_on
    return expose.value_on, expose.value_off
