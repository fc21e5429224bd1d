"""Tasmota, which retains a discovery of its own, with a sample of what its sensors report."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from unflapd.payloads import documents
from unflapd.payloads.words import ONLINE, word_of
from unflapd.tools.inspect import states
from unflapd.tools.inspect.entity import BINARY_SENSOR, UNREADABLE, Entity, hardware_id
from unflapd.tools.inspect.listening import BAD_JSON, Heard

_COMMANDS, _RESULTS, _TELEMETRY = range(3)  # its prefixes
_TOPICS = (
    (_COMMANDS, "POWER"),
    (_RESULTS, "RESULT"),
    (_RESULTS, "POWER"),
    (_TELEMETRY, "STATE"),
    (_TELEMETRY, "LWT"),
)
_FOLLOWING_MODES = (1, 2, 9, 10, 15, 16)  # the values of SwitchMode that say on and off
_PULSING_MODES = (13, 14)  # those for motion sensors, which only say on
_CLASSES = {"Power": "power", "ActivePower": "power", "CarbonDioxide": "carbon_dioxide"}
_NO_STATE = "a Tasmota switch that does not say on and off; set SwitchMode 1 and SetOption114 1"


class _Tasmota(msgspec.Struct):
    name: str = msgspec.field(name="dn")
    hostname: str = msgspec.field(name="hn")
    mac: str
    topic: str = msgspec.field(name="t")
    full_topic: str = msgspec.field(name="ft")
    prefixes: tuple[str, str, str] = msgspec.field(name="tp")
    online: str = msgspec.field(name="onln", default="Online")
    words: tuple[str, str, str, str] = msgspec.field(name="state", default=("OFF", "ON", "", ""))
    switch_modes: list[int] = msgspec.field(name="swc", default=[])
    switch_names: list[str | None] = msgspec.field(name="swn", default=[])
    sleeps: int = msgspec.field(name="dslp", default=0)

    def topic_for(self, prefix: int, ending: str) -> str:
        parts = {
            "prefix": self.prefixes[prefix],
            "topic": self.topic,
            "hostname": self.hostname,
            "id": self.mac[-6:],
        }
        start = re.sub(r"%(\w+)%", lambda name: parts.get(name[1], name[0]), self.full_topic)
        return f"{start.removesuffix('/')}/{ending}"

    def entity(self, topic: str, name: str, path: str) -> Entity:
        has_factory_name = self.name == "Tasmota"
        entity = Entity(
            topic=topic,
            field_path=path,
            name=name,
            device=self.topic if has_factory_name else self.name,
            device_id=self.mac,
            origin="tasmota",
            hardware={hardware_id(self.mac)},
        )
        if not self.sleeps and word_of(self.online) in ONLINE:
            entity.availability = [self.topic_for(_TELEMETRY, "LWT")]
        return entity


def describe(heard: Heard) -> Iterator[Entity]:
    for topic, (start,) in heard.claim(re.compile(r"(tasmota/discovery/[^/]+)/config")):
        heard.claimed.add(f"{start}/sensors")
        if not heard.last(topic):
            continue
        try:
            device = msgspec.json.decode(heard.last(topic), type=_Tasmota)
        except BAD_JSON as error:
            yield Entity(topic=topic, fault=UNREADABLE, detail=str(error))
            continue
        heard.claimed.update(device.topic_for(prefix, ending) for prefix, ending in _TOPICS)
        sample = documents.find(next(heard.documents(f"{start}/sensors"), None), "sn")
        if not isinstance(sample, dict):
            sample = {}
        if sample.keys() - {"Time"}:  # a Zigbee bridge's sample has none of its devices
            heard.claimed.add(device.topic_for(_TELEMETRY, "SENSOR"))
        yield from _sensors(device, sample)
        yield from _switches(device, sample)


def _sensors(device: _Tasmota, sample: dict[str, Any]) -> Iterator[Entity]:
    for path, value in documents.leaves(sample):
        sensor, _, quantity = path.rpartition(".")
        if not sensor:
            continue
        paths = {quantity: path}
        if isinstance(value, list):  # a plug with several outlets has a list of powers
            paths = {}
            for index in range(len(value)):
                paths[f"{quantity} {index + 1}"] = f"{path}.{index}"
        for name, outlet_path in paths.items():
            entity = device.entity(device.topic_for(_TELEMETRY, "SENSOR"), name, outlet_path)
            entity.device_class = _CLASSES.get(quantity, "")
            entity.hint("reports", "samples", "Tasmota reports every 300 s (TelePeriod)")
            yield entity


def _switches(device: _Tasmota, sample: dict[str, Any]) -> Iterator[Entity]:
    names = dict(enumerate(device.switch_names))
    off, on, *_ = device.words
    for index, mode in enumerate(device.switch_modes):
        name = names.get(index) or f"Switch{index + 1}"
        entity = device.entity(device.topic_for(_RESULTS, "RESULT"), name, f"{name}.Action")
        entity.domain = BINARY_SENSOR
        entity.settings = states.read_pair(on, off)
        if mode in _FOLLOWING_MODES:
            # A change is told once. The periodic report has one that was made while it was offline.
            entity.settings["also_topic"] = device.topic_for(_TELEMETRY, "SENSOR")
            entity.other_paths = (name,)
        elif mode in _PULSING_MODES:
            entity.settings["reports"] = "triggers"
            entity.device_class = "motion"
        elif name in sample:
            entity.fault = _NO_STATE
        else:
            continue
        yield entity
