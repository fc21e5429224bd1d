"""Reading Home Assistant's MQTT discovery, in which ESPHome and many others describe devices.

A retained message on `<prefix>/<platform>/[<node>/]<object>/config` describes one entity. With
the platform `device` it describes several, under `components`, which inherit a few of its keys.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from unflapd.config import topics
from unflapd.payloads.words import AVAILABILITY_KEYS, ONLINE, word_of
from unflapd.tools.inspect.entity import (
    BINARY_SENSOR,
    SENSOR,
    UNREADABLE,
    Category,
    Entity,
    hardware_id,
)
from unflapd.tools.inspect.listening import BAD_JSON, Heard
from unflapd.tools.inspect.makes import home_assistant, templates

_PLATFORMS = (
    *("binary_sensor", "sensor", "cover"),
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
    "uniq_id": "unique_id",
    "unit_of_meas": "unit_of_measurement",
    "val_tpl": "value_template",
}
_INHERITED = re.compile(r"availability.*|payload_available|state_topic|device|~")

Payload = str | bool | int | float


class _DiscoveredDevice(msgspec.Struct):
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
    unique_id: Payload | None = None
    name: str | None = None
    device: _DiscoveredDevice = msgspec.field(default_factory=_DiscoveredDevice)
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


def describe(heard: Heard) -> Iterator[Entity]:
    components: list[tuple[str, str, _Component]] = []
    for topic, (platform, object_id) in heard.claim(_TOPIC):
        try:
            document = _expanded(msgspec.json.decode(heard.last(topic) or b"{}", type=dict))
            parts = _components(document, platform, object_id)
        except BAD_JSON as error:
            yield _unreadable(topic, platform, object_id, error)
            continue
        for name, part in parts.items():
            heard.claimed.update(_topics_in(part))
            try:
                components.append((topic, name, msgspec.convert(part, _Component, strict=False)))
            except msgspec.ValidationError as error:
                yield _unreadable(topic, str(part.get("platform")), name, error)

    _share_devices([component for _, _, component in components])
    entities = [_entity(heard, topic, name, component) for topic, name, component in components]
    _mark_shared_codes(entities)
    _join_gateways(heard, entities)
    yield from entities


def _share_devices(components: list[_Component]) -> None:
    """Only one of a device's entities needs to give its name and area."""
    devices: dict[str, _DiscoveredDevice] = {}
    for component in components:
        if component.device.identifiers:
            device = devices.setdefault(_identity(component.device), component.device)
            device.name = device.name or component.device.name
            device.suggested_area = device.suggested_area or component.device.suggested_area
            component.device = device


def own_names(heard: Heard) -> Iterator[str]:
    """The names of the regions that a daemon has announced."""
    for topic, _ in heard.matching(re.compile(r"homeassistant/device/[^/]+/config")):
        if home_assistant.MANUFACTURER in heard.values(topic, "device.manufacturer"):
            yield from heard.values(topic, "device.name")


def _unreadable(topic: str, platform: str, name: str, error: Exception) -> Entity:
    domain = BINARY_SENSOR if platform in ("device", "cover") else platform
    return Entity(topic=topic, domain=domain, name=name, fault=UNREADABLE, detail=str(error))


def _identity(device: _DiscoveredDevice) -> str:
    identifiers = device.identifiers or ""
    if isinstance(identifiers, list):
        return str(identifiers[0])
    return str(identifiers)


def _expanded(value: Any) -> Any:
    """With abbreviated keys written out, at any depth. The keys of `components` are names."""
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    if not isinstance(value, dict):
        return value
    expanded = {}
    for key, item in value.items():
        full_key = _ABBREVIATIONS.get(key, key)
        expanded[full_key] = item if full_key == "components" else _expanded(item)
    return expanded


def _components(document: dict[str, Any], platform: str, name: str) -> dict[str, dict[str, Any]]:
    """An empty message removes an entity, and so does a component that is only a platform."""
    parts = {}
    if platform == "device":
        listed = msgspec.convert(document.get("components", {}), dict[str, dict[str, Any]])
        shared = {key: value for key, value in document.items() if _INHERITED.fullmatch(key)}
        for key, part in listed.items():
            if len(part) > 1:
                parts[key] = shared | _expanded(part)
    elif len(document) > 1:
        parts[name] = document | {"platform": platform}
    for key, part in parts.items():
        if "~" in part:
            parts[key] = _with_base(part, str(part["~"]))
    return parts


def _with_base(value: Any, base: str, key: str = "") -> Any:
    """`~` at either end of a topic stands for the base topic."""
    if isinstance(value, dict):
        return {key: _with_base(item, base, key) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_base(item, base) for item in value]
    if isinstance(value, str) and key.endswith("topic"):
        return re.sub(r"\A~|~\Z", lambda _: base, value)
    return value


def _topics_in(part: dict[str, Any]) -> Iterator[str]:
    for key, value in part.items():
        if key.endswith(("topic", "_t")) and isinstance(value, str):
            yield value


def _entity(heard: Heard, config_topic: str, object_id: str, component: _Component) -> Entity:
    device = component.device
    name = component.name or object_id
    if device.name and component.name == "":  # it goes by its device's name
        name = ""
    entity = Entity(
        topic=component.state_topic or config_topic,
        domain=component.platform,
        device_class=component.device_class or "",
        category=_category(component),
        unit=component.unit_of_measurement or "",
        states={str(option): str(option) for option in component.options},
        name=name,
        device=device.name or "",
        device_id=_identity(device),
        area=device.suggested_area or "",
        origin="discovery",
    )
    if component.unique_id:
        entity.ids.add(f"unique_id {component.unique_id}")
    if re.fullmatch(r"[0-9a-fA-F]{12}", entity.device_id):
        entity.hardware.add(hardware_id(entity.device_id))
    if not component.state_topic:
        entity.fault = "it has no state topic"
        return entity

    try:
        _add_reading(entity, component)
    except templates.NotSimple:
        entity.fault = "a template that is not simple"
        entity.detail = component.value_template
    if entity.domain == SENSOR and not entity.unit and not entity.fault:
        entity.seen = heard.values(entity.topic, entity.field_path)
    if component.expire_after:
        entity.hint("stale_after", f"{component.expire_after:.0f}s", "the device's own limit")
    _add_availability(entity, component)
    return entity


def _category(component: _Component) -> Category:
    if component.device.manufacturer == home_assistant.MANUFACTURER:
        return Category.OWN
    if not component.enabled_by_default:
        return Category.DISABLED
    if component.entity_category:
        return Category.DIAGNOSTIC
    return Category.PRIMARY


def _add_reading(entity: Entity, component: _Component) -> None:
    """Raises NotSimple."""
    template = component.value_template
    if component.platform == BINARY_SENSOR:
        on = component.payload_on
        off = component.payload_off
        entity.read_with(templates.read_switch(template, on, off))
        if component.off_delay:  # the device never says off
            entity.settings["reports"] = "triggers"
        return
    home_assistant.read_as_on_off(entity, word_of(component.state_closed))
    settings, states = templates.read_value(template)
    entity.read_with(settings)
    if states:
        entity.states = states
        entity.device_class = ""  # as classes, its states would be bare numbers


def _add_availability(entity: Entity, component: _Component) -> None:
    checks = _availability_checks(component)
    if component.availability_mode == "any" and len(checks) > 1:
        entity.doubts.append("its availability is left out: any one of several topics would do")
        return
    for check in checks:
        if _is_usual(check) and check.topic != entity.topic:
            entity.availability.append(check.topic)
        else:
            entity.doubts.append(f"cannot read {check.topic} as availability, so it is left out")


def _availability_checks(component: _Component) -> list[_Availability]:
    if component.availability_topic:
        check = _Availability(
            component.availability_topic,
            component.payload_available,
            component.availability_template,
        )
        return [check]
    if isinstance(component.availability, list):
        return component.availability
    return [component.availability]


def _is_usual(check: _Availability) -> bool:
    """Whether the daemon, which reads an availability topic without settings, gets it right."""
    try:
        settings = templates.read_match(check.value_template, check.payload_available)
    except templates.NotSimple:
        return False
    if settings.pop("field", AVAILABILITY_KEYS[0]) not in AVAILABILITY_KEYS:
        return False
    return ONLINE.issuperset(settings.pop("on", ())) and not settings


def _join_gateways(heard: Heard, entities: list[Entity]) -> None:
    """A `+` in a sensor's topic stands for the gateways that pass it on."""
    patterns = topics.Index[Entity]()
    for entity in entities:
        if "+" in entity.topic.split("/"):
            entity.hint("one_input", True, "whichever gateway hears it")
            patterns.add(entity.topic, entity)
    if patterns:
        heard.claimed.update(filter(patterns.matching, heard.messages))


def _mark_shared_codes(entities: list[Entity]) -> None:
    """On a radio bridge's one topic, another sensor's code would be taken for this one's off."""
    coded = [entity for entity in entities if "on" in entity.settings]
    sharing = Counter((entity.topic, entity.field_path) for entity in coded)
    for entity in coded:
        if sharing[entity.topic, entity.field_path] > 1 and not entity.is_trigger:
            entity.fault = "on and off codes on a topic that other sensors share"
