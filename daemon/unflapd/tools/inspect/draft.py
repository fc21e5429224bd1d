"""The source that an entity is to get, or the reason why it gets none."""

import json
import re
from dataclasses import dataclass, field

from unflapd.config import Source
from unflapd.config.loading import overridden
from unflapd.config.source import FRAME_SETTINGS, TIME_SETTINGS
from unflapd.tools.inspect import names
from unflapd.tools.inspect.entity import Entity, SourceSettings

# Kinds beside the device classes.
WATTS = "watts"
CO2 = "co2"
MEASUREMENT = "measurement"
SCORE = "score"
STATES = "states"

_FIRST_KEYS = (
    "topic", "also_topic", "one_input", "entity", "region", "name", "device_class",
    "availability_topic", "field", "select", "model",
)  # fmt: skip
# Entity names that say no more than the kind.
_PLAIN_NAMES = ("contact", "water leak", *names.PEOPLE, *names.CONTACTS, *names.ALARMS)


@dataclass(eq=False)
class Draft:
    entity: Entity
    kind: str = ""
    settings: SourceSettings = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # for some of the settings
    doubts: list[str] = field(default_factory=list)
    left_out: str = ""  # why, in words that many drafts share
    detail: str = ""  # and what is particular to this one
    twins: list[Entity] = field(default_factory=list)  # other descriptions of the same sensor
    room: str = ""  # if its region is a new room

    @property
    def title(self) -> str:
        """The device's name, with the entity's where that adds something."""
        device = self.entity.device
        name = self.entity.name.replace("_", " ")
        if self._is_implied(name) or names.includes(device, name):
            return device or name or self.entity.topic
        if names.includes(name, device):
            return name
        return f"{device} {name}"

    @property
    def descriptions(self) -> list[Entity]:
        return [self.entity, *self.twins]

    @property
    def area(self) -> str:
        for entity in self.descriptions:
            if entity.area:
                return entity.area
        return ""

    @property
    def source_settings(self) -> SourceSettings:
        """In the order in which they are written."""
        entity = self.entity
        topic_key = "entity" if entity.in_hass else "topic"
        settings: SourceSettings = {topic_key: entity.topic}
        availability = list(dict.fromkeys(entity.availability))
        if len(availability) == 1:
            settings["availability_topic"] = availability[0]
        elif availability:
            settings["availability_topic"] = availability
        if entity.other_paths:
            settings["select"] = f"not_null({', '.join(map(_jmespath, entity.paths))})"
        elif entity.field_path:
            settings["field"] = entity.field_path
        settings |= self.settings
        if "select" in settings:
            settings.pop("field", None)
        first = {key: settings[key] for key in _FIRST_KEYS if key in settings}
        return first | settings

    def suggest(self, key: str, value: object, reason: str = "") -> None:
        """Set what is not set yet: the more particular knowledge comes first.

        Where the user has chosen to count frames, a setting of time would be refused.
        """
        counts_frames = not self.settings.keys().isdisjoint(FRAME_SETTINGS)
        if key not in self.settings and not (counts_frames and key in TIME_SETTINGS):
            self.settings[key] = value
            self.reasons[key] = reason

    def leave_out(self, reason: str, detail: str = "") -> None:
        self.left_out = reason
        self.detail = detail

    def _is_implied(self, name: str) -> bool:
        """Whether an entity's name says nothing that its kind and its device's name do not."""
        if self.kind == WATTS:
            return name.lower() in ("power", "apower", "active power", "activepower")
        device_kind = names.kind_named(self.entity.device)
        is_alike = bool(self.kind) and names.family(self.kind) == names.family(device_kind)
        return is_alike and name.lower() in _PLAIN_NAMES


def make_source(settings: SourceSettings) -> Source:
    """Checked as in a config. Raises InputError."""
    return overridden(Source(), settings)


def _jmespath(path: str) -> str:
    keys = []
    for key in path.split("."):
        if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key):
            keys.append(key)
        else:
            keys.append(json.dumps(key, ensure_ascii=False))
    return ".".join(keys)
