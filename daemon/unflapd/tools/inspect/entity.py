"""One thing that a device reports, described in Home Assistant's terms whatever its make.

A description holds what the device says, and no judgement: `kinds` decides what to do with it.
"""

import enum
from dataclasses import dataclass, field
from typing import Any

from unflapd.text.terminal import printable

SourceSettings = dict[str, Any]

# The domains that sense something. Any other, such as `switch` or `light`, is a control.
BINARY_SENSOR = "binary_sensor"
SENSOR = "sensor"  # numbers or words
FRAMES = "frames"  # grids, or whatever a trained model takes

GUESS = "guess"  # the origin of an entity that only its payloads describe
UNREADABLE = "a description that cannot be read"


class Category(enum.Enum):
    PRIMARY = enum.auto()
    DIAGNOSTIC = enum.auto()
    DISABLED = enum.auto()
    OWN = enum.auto()  # unflap's output


@dataclass(kw_only=True)
class Entity:
    # Where it is read.
    topic: str  # or its id in Home Assistant
    in_hass: bool = False
    field_path: str = ""
    other_paths: tuple[str, ...] = ()  # where some of its messages have the value instead
    settings: SourceSettings = field(
        default_factory=dict
    )  # others that its source needs, such as `on`
    reasons: dict[str, str] = field(default_factory=dict)  # for some of those
    availability: list[str] = field(default_factory=list)

    # What it is.
    domain: str = SENSOR
    device_class: str = ""
    category: Category = Category.PRIMARY
    unit: str = ""
    states: dict[str, str] = field(default_factory=dict)  # all its payloads, and what each says
    seen: frozenset[str] = frozenset()  # the values that it was heard to have

    # What it is called.
    name: str = ""
    device: str = ""
    device_id: str = ""  # where names may repeat
    area: str = ""

    # How another description of the same sensor is recognised.
    origin: str = ""  # the make or integration that describes it
    ids: set[str] = field(default_factory=set)  # of this entity
    hardware: set[str] = field(default_factory=set)  # of its device

    # What else its describer knows.
    doubts: list[str] = field(default_factory=list)
    fault: str = ""  # why it cannot be read, in words that many entities share
    detail: str = ""  # and what is particular to this one
    instead_of: str = ""  # a topic that users may ask for, and that this one serves better
    is_requested: bool = False  # the user has named it, so it is no mere housekeeping
    incidental: bool = False  # one of many that nobody chose, so it must be plain what it senses

    @property
    def guessed(self) -> bool:
        return self.origin == GUESS

    @property
    def is_trigger(self) -> bool:
        return self.settings.get("reports") == "triggers"

    @property
    def paths(self) -> tuple[str, ...]:
        return self.field_path, *self.other_paths

    @property
    def keys(self) -> list[str]:
        """What it reads, which stays the same when its region is renamed. The first is its key."""
        codes = self.settings.get("on", ()) if self.is_trigger else ()
        keys = []
        for path in self.paths:
            key = " ".join([self.topic, path, *codes])
            keys.append(one_line(key).strip())
        return keys

    @property
    def key(self) -> str:
        return self.keys[0]

    def hint(self, key: str, value: object, reason: str = "") -> None:
        """Add a setting that its source needs, with the comment that explains it."""
        self.settings[key] = value
        self.reasons[key] = reason

    def read_with(self, settings: SourceSettings) -> None:
        self.settings |= settings
        self.field_path = self.settings.pop("field", self.field_path)


def hardware_id(mac: str) -> str:
    """The end of a MAC address, which is all that an older Shelly has in its name."""
    return mac.replace(":", "").lower()[-6:]


def one_line(text: str) -> str:
    """A device's text, made safe for a comment or a terminal."""
    return printable(text).replace("\n", "\\n")
