"""The words for a kind of device: a door is open, a cellar is wet, a washer has finished."""

from collections.abc import Sequence
from typing import NamedTuple

from unflap.scorers.base import IDLE
from unflapd.config.source import CYCLE, Source

_ACTIVE = "active"


class Words(NamedTuple):
    """What follows the name. `on` starts with "is" or "detects", and `off` with "is" or "has"."""

    on: str
    off: str
    is_danger: bool = False

    def now(self, state: str) -> str:
        if state == _ACTIVE:
            return self.on
        if state == IDLE:
            return self.off
        return f"is {state}"

    def still(self, state: str) -> str:
        verb, _, rest = self.now(state).partition(" ")
        if verb == "is":
            return f"is still {rest}"
        return f"still {verb} {rest}"

    def before(self, state: str) -> str:
        verb, _, rest = self.now(state).partition(" ")
        if verb == "has":
            return f"was {state}"
        if verb == "is":
            return f"was {rest}"
        return f"detected {rest}"


GENERIC = Words(f"is {_ACTIVE}", f"is {IDLE}")
# A forgotten region's episode is closed for it, which does not mean that the cellar is dry.
FORGOTTEN = GENERIC._replace(off="is no longer watched")
_JOB = Words("is running", "has finished")
_OPENING = Words("is open", "is closed")
BY_DEVICE_CLASS = {
    "battery": Words("is low on battery", "is charged enough"),
    "battery_charging": Words("is charging", "is not charging"),
    "carbon_monoxide": Words("detects carbon monoxide", "is clear", is_danger=True),
    "cold": Words("is cold", "is at a normal temperature"),
    "connectivity": Words("is connected", "is disconnected"),
    "door": _OPENING,
    "garage_door": _OPENING,
    "gas": Words("detects gas", "is clear", is_danger=True),
    "glass_break": Words("detects breaking glass", "is clear", is_danger=True),
    "heat": Words("is hot", "is at a normal temperature", is_danger=True),
    "light": Words("is bright", "is dark"),
    "lock": Words("is unlocked", "is locked"),
    "moisture": Words("is wet", "is dry", is_danger=True),
    "motion": Words("detects motion", "is clear"),
    "moving": Words("is moving", "has stopped"),
    "occupancy": Words("is occupied", "is empty"),
    "opening": _OPENING,
    "plug": Words("is plugged in", "is unplugged"),
    "power": Words("is on", "is off"),
    "presence": Words("is home", "is away"),
    "problem": Words("is in trouble", "is OK"),
    "running": Words("is running", "has stopped"),
    "safety": Words("is unsafe", "is safe", is_danger=True),
    "smoke": Words("detects smoke", "is clear", is_danger=True),
    "sound": Words("detects sound", "is quiet"),
    "tamper": Words("detects tampering", "is clear"),
    "update": Words("is due for an update", "is up to date"),
    "vibration": Words("is vibrating", "is at rest"),
    "window": _OPENING,
}
# Zigbee2MQTT's fields, for a source that has no device_class.
_CLASS_BY_FIELD = {
    "carbon_monoxide": "carbon_monoxide",
    "contact": "opening",
    "gas": "gas",
    "occupancy": "occupancy",
    "presence": "occupancy",
    "smoke": "smoke",
    "water_leak": "moisture",
}


def choose_words(sources: Sequence[Source]) -> Words:
    """For a region with these sources. Wrong words are worse than plain ones."""
    sensors = [source for source in sources if source.role is None]
    if sensors and all(source.model == CYCLE for source in sensors):
        return _JOB
    classes: set[str | None] = {source.device_class for source in sensors}
    classes.discard(None)
    classes = classes or {_evident_class(source) for source in sensors}
    if classes == {"motion", "occupancy"}:
        classes = {"occupancy"}
    choices = {BY_DEVICE_CLASS.get(name or "", GENERIC) for name in classes}
    if len(choices) == 1:
        return choices.pop()
    return GENERIC._replace(is_danger=any(words.is_danger for words in choices))


def _evident_class(source: Source) -> str | None:
    """Only where the field is read in its usual sense."""
    is_true_at_rest = source.field == "contact"
    if source.on or source.threshold is not None or source.invert != is_true_at_rest:
        return None
    return _CLASS_BY_FIELD.get(source.field or "")
