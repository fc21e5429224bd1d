"""Makes that describe themselves in a way of their own, or whose topics give them away.

At factory settings zigbee2mqtt sends no Home Assistant discovery, but it retains a list of its
devices. Tasmota retains a discovery of its own. Frigate retains each camera's switches, and a
Shelly its `online` topic, whose name holds the model.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from unflapd.payloads import documents
from unflapd.payloads.words import ONLINE, word_of
from unflapd.tools.inspect import entities
from unflapd.tools.inspect.discovery import BAD_JSON, UNREADABLE
from unflapd.tools.inspect.entities import CONTROL, HOUSEKEEPING, Entity, Settings
from unflapd.tools.inspect.listening import Heard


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


_PUBLISHED, _SETTABLE = 1, 2  # bits of `access`


def zigbee2mqtt(heard: Heard) -> Iterator[Entity]:
    for topic, (base,) in heard.claim(re.compile(r"(.+)/bridge/devices")):
        heard.claim(re.compile(rf"{re.escape(base)}/bridge/.*"))
        try:
            devices = msgspec.json.decode(heard.last(topic) or b"[]", type=list[_ZigbeeDevice])
        except BAD_JSON as error:
            yield Entity(topic).leave_out(UNREADABLE, str(error))
            continue
        for device in devices:
            state = f"{base}/{device.friendly_name}"
            heard.claimed.update((state, f"{state}/availability", f"{state}/set", f"{state}/get"))
            # A device has availability of its own only if the user has switched that on.
            own = [f"{state}/availability"] if f"{state}/availability" in heard.messages else []
            exposes = device.definition.exposes if device.definition else []
            for expose in [] if device.disabled else exposes:
                entity = Entity(state, device.friendly_name, expose.property, unit=expose.unit)
                entity.availability = [f"{base}/bridge/state", *own]
                entity.settings["field"] = expose.property
                yield _exposed(entity, expose)


def _exposed(entity: Entity, expose: _Expose) -> Entity:
    if expose.access & (_PUBLISHED | _SETTABLE) != _PUBLISHED:
        return entity.leave_out(CONTROL)
    if expose.category and expose.name != "power":
        return entity.leave_out(HOUSEKEEPING)
    if expose.type == "binary":
        entity.settings |= entities.reading_of_pair(expose.value_on, expose.value_off)
        return entities.as_switch(entity)
    if expose.type == "numeric":
        return entities.as_number(entity, "carbon_dioxide" if expose.name == "co2" else "")
    return entity if entities.as_states(entity, expose.values) else entity.leave_out(CONTROL)


class _Tasmota(msgspec.Struct):
    device: str = msgspec.field(name="dn")
    hostname: str = msgspec.field(name="hn")
    mac: str
    topic: str = msgspec.field(name="t")
    full_topic: str = msgspec.field(name="ft")
    prefixes: tuple[str, str, str] = msgspec.field(name="tp")  # commands, results, telemetry
    online: str = msgspec.field(name="onln", default="Online")
    words: tuple[str, str, str, str] = msgspec.field(name="state", default=("OFF", "ON", "", ""))
    switch_modes: list[int] = msgspec.field(name="swc", default=[])
    switch_names: list[str | None] = msgspec.field(name="swn", default=[])
    sleeps: int = msgspec.field(name="dslp", default=0)

    def full(self, prefix: int, ending: str) -> str:
        parts = {"prefix": self.prefixes[prefix], "topic": self.topic, "hostname": self.hostname}
        parts["id"] = self.mac[-6:]
        start = re.sub(r"%(\w+)%", lambda name: parts.get(name[1], name[0]), self.full_topic)
        return f"{start.removesuffix('/')}/{ending}"

    def entity(self, topic: str, name: str, field: str) -> Entity:
        device = self.topic if self.device == "Tasmota" else self.device  # as it leaves the factory
        entity = Entity(topic, device, name, settings={"field": field})
        if not self.sleeps and word_of(self.online) in ONLINE:
            entity.availability = [self.full(2, "LWT")]
        return entity


_FOLLOWING_MODES = (1, 2, 9, 10, 15, 16)  # the values of SwitchMode that say on and off
_PULSING_MODES = (13, 14)  # those for motion sensors, which only say on
_TASMOTA_CLASSES = {"Power": "power", "ActivePower": "power", "CarbonDioxide": "carbon_dioxide"}


def tasmota(heard: Heard) -> Iterator[Entity]:
    for topic, (start,) in heard.claim(re.compile(r"(tasmota/discovery/[^/]+)/config")):
        heard.claimed.add(f"{start}/sensors")
        if not heard.last(topic):
            continue
        try:
            device = msgspec.json.decode(heard.last(topic), type=_Tasmota)
        except BAD_JSON as error:
            yield Entity(topic).leave_out(UNREADABLE, str(error))
            continue
        endings = [(1, "RESULT"), (1, "POWER"), (2, "STATE"), (2, "SENSOR"), (2, "LWT")]
        heard.claimed.update(device.full(*ending) for ending in [*endings, (0, "POWER")])
        sample = documents.find(next(heard.documents(f"{start}/sensors"), None), "sn")
        yield from _tasmota_sensors(device, sample if isinstance(sample, dict) else {})
        yield from _tasmota_switches(device)


def _tasmota_sensors(device: _Tasmota, sample: dict[str, Any]) -> Iterator[Entity]:
    for path, value in documents.leaves(sample):
        sensor, _, quantity = path.rpartition(".")
        if not sensor:
            continue
        # A plug with several outlets has a list of powers.
        outlets = range(len(value)) if isinstance(value, list) else [None]
        for outlet in outlets:
            name = quantity if outlet is None else f"{quantity} {outlet + 1}"
            field = path if outlet is None else f"{path}.{outlet}"
            entity = device.entity(device.full(2, "SENSOR"), name, field)
            entity.suggest("reports", "samples", "Tasmota reports every 300 s (TelePeriod)")
            yield entities.as_number(entity, _TASMOTA_CLASSES.get(quantity, ""))


def _tasmota_switches(device: _Tasmota) -> Iterator[Entity]:
    names = dict(enumerate(device.switch_names))
    for index, mode in enumerate(device.switch_modes):
        if mode in _FOLLOWING_MODES + _PULSING_MODES:
            name = names.get(index) or f"Switch{index + 1}"
            entity = device.entity(device.full(1, "RESULT"), name, f"{name}.Action")
            entity.settings |= entities.reading_of_pair(device.words[1], device.words[0])
            if mode in _PULSING_MODES:
                entity.suggest("reports", "triggers", "in this SwitchMode it never says off")
            yield entities.as_switch(entity, "motion" if mode in _PULSING_MODES else "")


_FRIGATE_CAMERA = re.compile(r"(.+)/([^/]+)/(?:detect|recordings|snapshots)/state")


def frigate(heard: Heard) -> Iterator[Entity]:
    """Patterns, because nothing on the broker names a zone until somebody walks into it."""
    prefixes = {prefix for _, (prefix, _) in heard.matching(_FRIGATE_CAMERA)}
    prefixes = {prefix for prefix in prefixes if f"{prefix}/available" in heard.messages}
    if heard.matching(re.compile(r"frigate/.+")):
        prefixes.add("frigate")
    for prefix in sorted(prefixes):
        start = re.escape(prefix)
        counts = heard.matching(re.compile(rf"{start}/[^/]+/([^/]+)"))
        pictured = heard.matching(re.compile(rf"{start}/[^/]+/([^/]+)/snapshot"))
        labels = {label for topic, (label,) in counts if heard.last(topic).isdigit()}
        labels |= {label for _, (label,) in pictured}
        heard.claim(re.compile(rf"{start}/.*"))
        for label in ["person", *sorted(labels - {"person", "all", "motion"}), "motion"]:
            entity = Entity(f"{prefix}/{{camera}}/{label}", "Frigate", label)
            entity.availability = [f"{prefix}/available"]
            if label == "person":  # events mix the objects of all cameras, so none is a state
                entity.instead_of = f"{prefix}/events"
            site = f"{prefix.replace('/', '-')}-" if len(prefixes) > 1 else ""
            entity.suggest("region", f"{site}{{camera}}-{label}", "one for each camera and zone")
            entity.suggest("model", "score")
            if label == "motion":
                entity.reasons["region"] = "one for each camera"
                entity.suggest("device_class", "motion")
                entity.suggest("on_after", "35s", "Frigate holds motion for 30 s, so this is 5 s")
                entity.suggest("off_after", "30s")
            else:
                entity.suggest("device_class", "occupancy")
                entity.suggest("on_after", "2s", "not for a detection of a few frames")
                entity.suggest("off_after", "30s", "bridges a lost track")
            yield entity


# Gen1 sensors sleep between reports, so their `online` topic says nothing about their health.
_SHELLY_SENSORS: dict[str, tuple[str, str, Settings]] = {
    "shellydw": ("sensor/state", "door", {"on": ["open"]}),
    "shellyflood": ("sensor/flood", "moisture", {}),
    "shellysmoke": ("sensor/smoke", "smoke", {}),
    "shellymotion": ("status", "motion", {"field": "motion"}),
}
_SHELLY_POWER = re.compile(r"(?:switch|pm1):\d+")
# The models that meter their outlets.
_SHELLY_METERED = re.compile(
    r"shelly(?:plus|pro)?(?:plug|pmmini|(?P<many>[124])pm|switch(?P<two>2)5)[a-z0-9]*-"
)
_SHELLY_BARE_METER = re.compile(r"shelly(?:plus)?pmmini")  # it has no relay


def shelly(heard: Heard) -> Iterator[Entity]:
    yield from _shelly_gen1(heard)
    yield from _shelly_gen2(heard)


def _outlets(model: str) -> range:
    found = _SHELLY_METERED.match(model)
    return range(int(found["many"] or found["two"] or 1) if found else 0)


def _shelly_gen1(heard: Heard) -> Iterator[Entity]:
    meters: dict[str, set[int]] = {}
    for _, (device, ending) in heard.claim(re.compile(r"shellies/([^/]+)/(.+)")):
        meters.setdefault(device, set(_outlets(device)))
        if power := re.fullmatch(r"relay/([0-9])/power", ending):
            meters[device].add(int(power[1]))
    heard.claim(re.compile(r"shellies/(?:announce|command)"))
    for device, outlets in meters.items():
        start = f"shellies/{device}"
        found = []
        for model, (ending, kind, reading) in _SHELLY_SENSORS.items():
            topic = f"{start}/{ending}"
            renamed = topic in heard.messages and ending.startswith("sensor/")
            renamed |= kind == "motion" and b'"motion"' in heard.last(topic)
            if device.startswith(model) or renamed:
                found.append(Entity(topic, device, kind=kind, settings=dict(reading)))
        for outlet in sorted(outlets):
            name = f"power {outlet + 1}" if len(outlets) > 1 else "power"
            entity = Entity(f"{start}/relay/{outlet}/power", device, name, unit="W")
            entity.availability = [f"{start}/online"]
            found.append(entities.as_number(entity))
        yield from found or [_without_meter(f"{start}/#", device)]


def _shelly_gen2(heard: Heard) -> Iterator[Entity]:
    starts = {start for _, (start,) in heard.matching(re.compile(r"(shelly[^/]+)/online"))}
    starts |= {start for _, (start,) in heard.matching(re.compile(r"(.+)/events/rpc"))}
    statuses = defaultdict(list)
    for topic, (start, part) in heard.claim(re.compile(r"(.+)/status/([a-z0-9]+:\d+)")):
        statuses[start].append((part, topic))
    starts.update(statuses)
    for start in sorted(starts):
        heard.claimed.update(f"{start}/{ending}" for ending in ("online", "events/rpc"))
        meters: dict[str, tuple[str, str]] = {}  # the topic and field for each component
        model = start
        for document in heard.documents(f"{start}/events/rpc"):
            with contextlib.suppress(AttributeError, KeyError, TypeError):
                model = str(document["src"])
                for part in filter(_SHELLY_POWER.fullmatch, document["params"]):
                    if document["params"][part].keys() & {"apower", "aenergy"}:
                        meters[part] = f"{start}/events/rpc", f"params.{part}.apower"
        drives_a_blind = b'"cover:' in heard.last(f"{start}/events/rpc")
        for outlet in () if drives_a_blind else _outlets(model):
            part = f"{'pm1' if _SHELLY_BARE_METER.match(model) else 'switch'}:{outlet}"
            meters[part] = f"{start}/events/rpc", f"params.{part}.apower"
        # Where the user has switched on whole reports, those are the better source.
        for part, topic in statuses[start]:
            if _SHELLY_POWER.fullmatch(part) and b'"apower"' in heard.last(topic):
                meters[part] = topic, "apower"
        for number, (_, (topic, field)) in enumerate(sorted(meters.items()), 1):
            name = f"power {number}" if len(meters) > 1 else "power"
            entity = Entity(topic, start, name, unit="W", settings={"field": field})
            entity.availability = [f"{start}/online"]
            yield entities.as_number(entity)
        if not meters:
            yield _without_meter(f"{start}/events/rpc", start)


def _without_meter(topic: str, device: str) -> Entity:
    return Entity(topic, device).leave_out("a Shelly that showed no metered outlet or known sensor")


def usual_availability(topic: str) -> list[str]:
    """Where well-known firmware would say whether the sender of a topic is online."""
    levels = topic.split("/")
    if levels[-1] == "#":
        return []
    found = [f"{levels[0]}/bridge/state", f"{topic}/availability"]  # zigbee2mqtt
    if len(levels) >= 4 and levels[-1] == "state":
        found.append("/".join([*levels[:-3], "status"]))  # ESPHome
    if len(levels) == 3 and levels[0] in ("tele", "stat"):
        found.append(f"tele/{levels[1]}/LWT")  # Tasmota
    return found
