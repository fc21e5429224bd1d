"""Shelly, which describes nothing, so that what it reports must tell what it has.

The first generation has a topic for each value, under `shellies/<id>`. Later ones send their
components, such as `switch:0`, to `<prefix>/events/rpc`. A plug at rest may be silent for longer
than `inspect` listens, and a battery sensor for hours. Then all that the broker has is the retained
`online` topic, and a word in the factory name, such as `plug` or `smoke`, has to stand in.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from unflapd.payloads import documents
from unflapd.tools.inspect.entity import BINARY_SENSOR, Entity, SourceSettings, hardware_id
from unflapd.tools.inspect.listening import Heard


class _Sensor(NamedTuple):
    path: str  # the key in its component, or in the first generation the end of its topic
    device_class: str
    word: str = ""  # in the factory name of a device that has it
    sleeps: bool = False  # between reports, so its `online` says nothing about its health
    reading: SourceSettings = {}  # noqa: RUF012 - it is copied


_COMPONENTS = {
    "smoke": _Sensor("alarm", "smoke", "smoke", sleeps=True),
    "flood": _Sensor("alarm", "moisture", "flood", sleeps=True),
    "presencezone": _Sensor("value", "occupancy"),
    "occupancy": _Sensor("value", "occupancy"),
    "motion": _Sensor("motion", "motion"),
    "camerazone": _Sensor("motion", "motion"),
    "input": _Sensor("state", ""),
    "bthomesensor": _Sensor("value", ""),
}
_FIRST_GENERATION = (
    _Sensor("sensor/state", "door", "dw", sleeps=True, reading={"on": ["open"]}),
    _Sensor("sensor/flood", "moisture", "flood", sleeps=True),
    _Sensor("sensor/smoke", "smoke", "smoke", sleeps=True),
    _Sensor("sensor/gas", "gas", "gas", reading={"on": ["mild", "heavy"]}),
    _Sensor("sensor/motion", "motion", sleeps=True),
    _Sensor("status", "motion", "motion", sleeps=True, reading={"field": "motion"}),
)
_OTHER_INPUT = re.compile(r"input/\d|ext_switch/\d|sensor/\w+|overtemperature")
_METERS = ("switch", "pm1")  # with a relay, and without
_FACTORY_NAME = re.compile(r"shelly([a-z0-9-]+)-[0-9a-f]+")
_LATER_MODEL = re.compile(r"^plus|^pro|mini|g[3-9]$")
_NOTHING = "a Shelly that reported no metered outlet or known sensor"


@dataclass
class _Shelly:
    prefix: str
    factory_name: str
    endings: set[str]  # of the topics that were heard
    components: dict[str, dict[str, Any]] = field(default_factory=dict)  # as it reported them

    @property
    def model(self) -> str:
        match = _FACTORY_NAME.fullmatch(self.factory_name.lower())
        if not match:
            return ""
        return match[1]

    @property
    def drives_blind(self) -> bool:
        parts = [*self.components, *self.endings]
        return any(part.startswith(("cover:", "roller/")) for part in parts)

    @property
    def likely_outlets(self) -> int:
        """How many metered ones its factory name suggests. A dimmer's meter is no outlet."""
        several = re.search(r"([2-9])pm|switch(2)5", self.model)
        if several:
            return int(several[1] or several[2])
        if re.search(r"plug|pm", self.model) and not re.search("di?m", self.model):
            return 1
        return 0

    def entity(self, ending: str, name: str, sleeps: bool = False) -> Entity:
        entity = Entity(
            topic=f"{self.prefix}/{ending}",
            name=name,
            device=self.prefix.removeprefix("shellies/"),
            origin="shelly",
        )
        if not sleeps:
            entity.availability.append(f"{self.prefix}/online")
        if self.model:
            entity.hardware.add(hardware_id(self.factory_name))
        return entity

    def sensor(self, ending: str, name: str, sensor: _Sensor) -> Entity:
        entity = self.entity(ending, name, sensor.sleeps)
        entity.domain = BINARY_SENSOR
        entity.device_class = sensor.device_class
        entity.incidental = not sensor.device_class  # most inputs are wall switches
        entity.read_with(sensor.reading)
        return entity

    def meter(self, ending: str, outlet: int, outlets: int) -> Entity:
        entity = self.entity(ending, f"power {outlet + 1}" if outlets > 1 else "power")
        entity.unit = "W"
        return entity


def describe(heard: Heard) -> Iterator[Entity]:
    heard.claim(re.compile(r"shellies/(?:announce|command)"))
    for prefix, endings in sorted(_endings(heard).items()):
        heard.claimed.update(f"{prefix}/{ending}" for ending in endings)
        device = _read_reports(heard, prefix, endings)
        is_later = device.components or _LATER_MODEL.search(device.model)
        if is_later or not prefix.startswith("shellies/"):
            entities = list(_later_sensors(device))
            meters = _later_meters(device)
        else:
            entities = list(_first_sensors(heard, device))
            meters = _first_meters(device)
        if not device.drives_blind:
            entities += meters
        yield from entities
        if all(entity.incidental for entity in entities):
            yield Entity(topic=f"{prefix}/#", device=prefix, fault=_NOTHING, origin="shelly")


def _endings(heard: Heard) -> dict[str, set[str]]:
    """For the prefix of each Shelly, the ends of the topics that were heard."""
    later = re.compile(r"(.+)/(events/rpc|status/[a-z0-9]+:\d+)")
    online = re.compile(r"((?:.+/)?shelly[^/]+)/(online)")
    first = re.compile(r"(shellies/[^/]+)/(.+)")
    endings = defaultdict(set)
    for topic in heard.messages:
        match = later.fullmatch(topic) or online.fullmatch(topic) or first.fullmatch(topic)
        if match:
            prefix, ending = match.groups()
            endings[prefix].add(ending)
    for prefix in endings:
        endings[prefix].add("online")
    return endings


def _read_reports(heard: Heard, prefix: str, endings: set[str]) -> _Shelly:
    device = _Shelly(prefix, factory_name=prefix.rpartition("/")[2], endings=endings)
    reports: list[tuple[str, Any]] = []
    for message in heard.documents(f"{prefix}/events/rpc"):
        sender = documents.find(message, "src")
        if isinstance(sender, str):
            device.factory_name = sender
        params = documents.find(message, "params")
        if isinstance(params, dict):
            reports += params.items()
    for ending in endings:
        if ending.startswith("status/"):
            component = ending.removeprefix("status/")
            reports += [(component, status) for status in heard.documents(f"{prefix}/{ending}")]
    for component, status in reports:
        if isinstance(status, dict):
            device.components.setdefault(component, {}).update(status)
    return device


def _later_sensors(device: _Shelly) -> Iterator[Entity]:
    kinds = {component.partition(":")[0] for component in device.components}
    for kind in sorted(kinds | _COMPONENTS.keys()):
        sensor = _COMPONENTS.get(kind, _Sensor("alarm", "safety", sleeps=True))
        components = []
        for component, status in sorted(device.components.items()):
            if component.startswith(f"{kind}:") and isinstance(status.get(sensor.path), bool):
                components.append(component)
        if not components and sensor.word and sensor.word in device.model:
            components = [f"{kind}:0"]
        for component in components:
            name = component.replace(":", " ") if len(components) > 1 else kind
            entity = device.sensor("events/rpc", name, sensor)
            _read_component(entity, device, [component], sensor.path)
            yield entity


def _later_meters(device: _Shelly) -> Iterator[Entity]:
    outlets = set(range(device.likely_outlets))
    for component, status in device.components.items():
        match = re.fullmatch(rf"(?:{'|'.join(_METERS)}):(\d{{1,3}})", component)
        if match and status.keys() & {"apower", "aenergy"}:
            outlets.add(int(match[1]))
    for outlet in sorted(outlets):
        entity = device.meter("events/rpc", outlet, len(outlets))
        possible = [f"{kind}:{outlet}" for kind in _METERS]
        reported = [component for component in possible if component in device.components]
        _read_component(entity, device, reported or possible, "apower")
        yield entity


def _read_component(entity: Entity, device: _Shelly, components: list[str], key: str) -> None:
    """From whichever of the `components` it has."""
    paths = [f"params.{component}.{key}" for component in components]
    status = f"status/{components[0]}"
    if status in device.endings:
        # The user has switched on whole reports, which are the better source.
        entity.ids.add(f"{entity.topic} {paths[0]}")
        entity.topic = f"{device.prefix}/{status}"
        paths = [key]
    entity.field_path = paths[0]
    entity.other_paths = tuple(paths[1:])


def _first_sensors(heard: Heard, device: _Shelly) -> Iterator[Entity]:
    for sensor in _FIRST_GENERATION:
        topic = f"{device.prefix}/{sensor.path}"
        is_reported = bool(heard.values(topic, sensor.reading.get("field", "")))
        if is_reported or (sensor.word and device.model.startswith(sensor.word)):
            yield device.sensor(sensor.path, "", sensor)
    for ending in sorted(device.endings - {sensor.path for sensor in _FIRST_GENERATION}):
        is_on_off = heard.values(f"{device.prefix}/{ending}") <= {"0", "1", "true", "false"}
        if is_on_off and _OTHER_INPUT.fullmatch(ending):
            yield device.sensor(ending, ending.replace("/", " "), _Sensor(ending, "", sleeps=True))


def _first_meters(device: _Shelly) -> Iterator[Entity]:
    outlets = set(range(device.likely_outlets))
    for ending in device.endings:
        if match := re.fullmatch(r"relay/([0-9])/power", ending):
            outlets.add(int(match[1]))
    for outlet in sorted(outlets):
        yield device.meter(f"relay/{outlet}/power", outlet, len(outlets))
    if not outlets and "relay/power" in device.endings:  # one meter for both relays
        yield device.meter("relay/power", 0, 1)
