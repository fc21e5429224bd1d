"""Reading Home Assistant's MQTT discovery, in which ESPHome and many others describe devices.

A retained message on `<prefix>/<platform>/[<node>/]<object>/config` describes one entity. With
the platform `device` it describes several, under `components`, which inherit a few of its keys.
"""

import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from unflapd.payloads.words import ONLINE, word_of
from unflapd.tools.inspect import entities, templates
from unflapd.tools.inspect.entities import CONTROL, HOUSEKEEPING, OWN, STATES, Entity
from unflapd.tools.inspect.listening import Heard

_SENSING = ("binary_sensor", "sensor", "cover")
_PLATFORMS = (
    *_SENSING,
    *("device", "alarm_control_panel", "button", "camera", "climate", "device_automation"),
    *("device_tracker", "event", "fan", "humidifier", "image", "light", "lock", "notify", "number"),
    *("scene", "select", "siren", "switch", "text", "update", "vacuum", "valve", "water_heater"),
)
_TOPIC = re.compile(rf".+?/({'|'.join(_PLATFORMS)})/(?:[\w-]+/)?([\w-]+)/config")
# Only those of the keys that are read here.
_ABBREVIATIONS = {
    "avty": "availability",
    "avty_mode": "availability_mode",
    "avty_t": "availability_topic",
    "avty_tpl": "availability_template",
    "cmd_t": "command_topic",
    "cmps": "components",
    "dev": "device",
    "dev_cla": "device_class",
    "en": "enabled_by_default",
    "ent_cat": "entity_category",
    "exp_aft": "expire_after",
    "ids": "identifiers",
    "mf": "manufacturer",
    "off_dly": "off_delay",
    "ops": "options",
    "p": "platform",
    "pl_avail": "payload_available",
    "pl_off": "payload_off",
    "pl_on": "payload_on",
    "sa": "suggested_area",
    "stat_clsd": "state_closed",
    "stat_t": "state_topic",
    "t": "topic",
    "unit_of_meas": "unit_of_measurement",
    "val_tpl": "value_template",
}
_INHERITED = re.compile(r"availability.*|payload_available|state_topic|device|~")
_COVERS = {"garage": "garage_door", "gate": "door", "door": "door", "window": "window"}
UNREADABLE = "a description that cannot be read"
BAD_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

Payload = str | bool | int | float


class _Device(msgspec.Struct):
    name: str | None = None
    identifiers: str | int | list[str | int] | None = None
    manufacturer: str | None = None
    suggested_area: str | None = None


class _Availability(msgspec.Struct):
    topic: str
    payload_available: Payload = "online"
    value_template: str = ""


class _Component(msgspec.Struct):
    platform: str
    name: str | None = None
    device: _Device = msgspec.field(default_factory=_Device)
    device_class: str | None = None
    entity_category: str | None = None
    enabled_by_default: bool = True
    state_topic: str = ""
    value_template: str = ""
    unit_of_measurement: str | None = None
    payload_on: Payload = "ON"
    payload_off: Payload = "OFF"
    state_closed: Payload = "closed"
    options: list[Payload] = []
    off_delay: float | None = None
    expire_after: float | None = None
    availability: list[_Availability] | _Availability = []
    availability_topic: str = ""
    availability_template: str = ""
    availability_mode: str = "latest"
    payload_available: Payload = "online"


def home_assistant(heard: Heard) -> Iterator[Entity]:
    found: list[tuple[str, str, _Component]] = []
    for topic, (platform, object_id) in heard.claim(_TOPIC):
        try:
            document = _expanded(msgspec.json.decode(heard.last(topic) or b"{}", type=dict))
            parts = _components(document, platform, object_id)
        except BAD_JSON as error:
            yield Entity(topic).leave_out(UNREADABLE, str(error))
            continue
        for name, part in parts.items():
            heard.claimed.update(_topics_in(part))
            try:
                found.append((topic, name, msgspec.convert(part, _Component, strict=False)))
            except msgspec.ValidationError as error:
                if part.get("platform") in _SENSING:
                    yield Entity(topic, name=name).leave_out(UNREADABLE, str(error))

    # Only one of a device's entities needs to give its name and area.
    devices: dict[str, _Device] = {}
    for _, _, component in found:
        known = devices.setdefault(_identity(component.device), component.device)
        if component.device.identifiers:
            known.name = known.name or component.device.name
            known.suggested_area = known.suggested_area or component.device.suggested_area
            component.device = known
    described = [_entity(topic, name, component) for topic, name, component in found]
    yield from _without_shared_codes(described)


def _identity(device: _Device) -> str:
    given = device.identifiers
    return str(given[0] if isinstance(given, list) and given else given)


def _expanded(value: Any) -> Any:
    """With abbreviated keys written out, at any depth. The keys of `components` are names."""
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    if not isinstance(value, dict):
        return value
    written = {_ABBREVIATIONS.get(key, key): item for key, item in value.items()}
    return {key: item if key == "components" else _expanded(item) for key, item in written.items()}


def _components(document: dict[str, Any], platform: str, name: str) -> dict[str, dict[str, Any]]:
    # An empty message removes an entity, and so does a component that is only a platform.
    if platform != "device":
        parts = {name: document | {"platform": platform}} if len(document) > 1 else {}
    else:
        listed = msgspec.convert(document.get("components", {}), dict[str, dict[str, Any]])
        shared = {key: value for key, value in document.items() if _INHERITED.fullmatch(key)}
        parts = {key: shared | _expanded(part) for key, part in listed.items() if len(part) > 1}
    return {key: _with_base(part, str(part.get("~", "~"))) for key, part in parts.items()}


def _with_base(value: Any, base: str, key: str = "") -> Any:
    """`~` at either end of a topic stands for the base topic."""
    if isinstance(value, dict):
        return {key: _with_base(item, base, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_base(item, base) for item in value]
    if isinstance(value, str) and key.endswith("topic"):
        return re.sub(r"\A~|~\Z", lambda _: base, value)
    return value


def _topics_in(part: dict[str, Any]) -> list[str]:
    named = (value for key, value in part.items() if key.endswith(("topic", "_t")))
    return [topic for topic in named if isinstance(topic, str)]


def _entity(config_topic: str, object_id: str, component: _Component) -> Entity:
    device = component.device
    entity = Entity(
        component.state_topic or config_topic,
        device=device.name or "",
        name=component.name or ("" if device.name and component.name == "" else object_id),
        device_id=_identity(device),
        area=device.suggested_area or "",
        unit=component.unit_of_measurement or "",
    )
    device_class = component.device_class or ""
    if device.manufacturer == "unflap":
        return entity.leave_out(OWN)
    if component.platform not in _SENSING or not component.state_topic:
        return entity.leave_out(CONTROL)
    # zigbee2mqtt 1 filed a plug's power under diagnostics.
    minor = component.entity_category and (component.platform, device_class) != ("sensor", "power")
    if minor or not component.enabled_by_default:
        return entity.leave_out(HOUSEKEEPING)

    try:
        _classify(entity, component, device_class)
    except templates.NotSimple:
        entity.leave_out("a template that is not simple", component.value_template)
    _add_availability(entity, component)
    if component.expire_after:
        entity.suggest("stale_after", f"{component.expire_after:.0f}s", "the device's own limit")
    return entity


def _classify(entity: Entity, component: _Component, device_class: str) -> None:
    """Raises NotSimple, but only for an entity that is wanted."""
    template = component.value_template
    if component.platform == "binary_sensor":
        if not entities.as_switch(entity, device_class).left_out:
            on, off = component.payload_on, component.payload_off
            entity.settings |= templates.read_switch(template, on, off)
        if component.off_delay:
            entity.suggest("reports", "triggers", "the device never says off")
        return

    if component.platform == "cover":
        if device_class not in _COVERS:
            entity.leave_out(CONTROL)
        entity.kind = _COVERS.get(device_class, "")
        entity.settings |= {"on": [word_of(component.state_closed)], "invert": True}
        entity.reasons["invert"] = "active in any other state"
    elif len(component.options) > 1:
        if not entities.as_states(entity, component.options):
            entity.kind = STATES
            entity.settings["labels"] = list(map(str, component.options))
    else:
        entities.as_number(entity, device_class)
    if entity.left_out not in (CONTROL, HOUSEKEEPING):
        entity.settings = templates.read_value(template) | entity.settings


def _add_availability(entity: Entity, component: _Component) -> None:
    listed = component.availability
    checks = list(listed) if isinstance(listed, list) else [listed]
    if topic := component.availability_topic:
        template = component.availability_template
        checks = [_Availability(topic, component.payload_available, template)]
    if component.availability_mode == "any" and len(checks) > 1:
        entity.doubts.append("its availability is left out: any one of several topics would do")
        return
    for check in checks:
        readable = False
        with contextlib.suppress(templates.NotSimple):
            readable = templates.read_value(check.value_template) in ({}, {"field": "state"})
        if readable and word_of(check.payload_available) in ONLINE and check.topic != entity.topic:
            entity.availability.append(check.topic)
        else:
            entity.doubts.append(f"cannot read {check.topic} as availability, so it is left out")


def _without_shared_codes(described: list[Entity]) -> Iterator[Entity]:
    """On a radio bridge's one topic, another sensor's code would be taken for this one's off."""
    coded = [entity for entity in described if "on" in entity.settings and not entity.left_out]
    sharing = Counter((entity.topic, entity.settings.get("field")) for entity in coded)
    for entity in coded:
        shared = sharing[entity.topic, entity.settings.get("field")] > 1
        if shared and "reports" not in entity.settings:
            entity.leave_out("on and off codes on a topic that other sensors share")
    yield from described
