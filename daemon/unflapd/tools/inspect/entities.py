"""An entity is one thing that a device reports. Its kind decides how it is filtered.

The kinds of on/off entity are Home Assistant's device classes. Where a device gives no class, the
words in its names stand in. Those are English, and whatever they do not settle becomes a doubt
that the user is shown.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from unflapd.config import Source
from unflapd.config.loading import overridden
from unflapd.config.source import FRAME_SETTINGS, TIME_SETTINGS
from unflapd.payloads.words import SWITCHES, word_of
from unflapd.terminal import printable

Settings = dict[str, Any]

# Kinds beside the device classes.
WATTS, CO2, LEVEL, SCORE, STATES = "watts", "co2", "level", "score", "states"
PEOPLE = ("occupancy", "motion", "presence")

# Why an entity is left out. The first three are too plain to list one by one.
HOUSEKEEPING = "batteries, link quality and other housekeeping"
CONTROL = "switches, lights and other controls"
OWN = "unflap's own output"
MEASUREMENT = "a measurement; inspect its TOPIC with --set threshold=N, and field=NAME if any"

_FIRST_KEYS = ("topic", "region", "name", "device_class", "availability_topic", "field", "model")

_AT_ONCE = "250ms", "at once, but not for an electrical glitch"
_ALARM = ("0s", "an alarm never waits"), ("1m", "an alarm that stutters is one alert")
_CONTACT = (
    (_AT_ONCE[0], 'active while open; "5m" would report it only when left open'),
    ("2s", "a rattle is one alert"),
)
_DELAYS = {
    **dict.fromkeys(PEOPLE, (_AT_ONCE, ("3m", "bridges the time that somebody sits still"))),
    **dict.fromkeys(("door", "garage_door", "window", "opening"), _CONTACT),
    **dict.fromkeys(
        ("smoke", "carbon_monoxide", "gas", "moisture", "glass_break", "safety"), _ALARM
    ),
    **dict.fromkeys(("vibration", "sound", "moving"), (_AT_ONCE, ("1m", "joins bursts"))),
    **dict.fromkeys(("running", "power", "plug"), (("5s", ""), ("1m", "bridges a short pause"))),
    **dict.fromkeys(("problem", "cold", "heat", "light"), (("30s", ""), ("1m", ""))),
    "lock": (_AT_ONCE, ("2s", "")),
}
_HOUSEKEEPING_CLASSES = ("battery", "battery_charging", "connectivity", "tamper", "update")
_HOUSEKEEPING_WORDS = (
    "battery batt bat tamper linkquality rssi signal wifi uptime heap update version test button "
    "child charging led voltage time ts timestamp id seen"
)
# The first that fits counts, so "front door motion" is motion.
_KIND_WORDS = {
    "occupancy": "occupancy occupied presence radar mmwave",
    "motion": "motion pir movement",
    "smoke": "smoke",
    "carbon_monoxide": "monoxide",
    "gas": "gas",
    "moisture": "leak flood rain",
    "safety": "sos",
    "sound": "noise",
    "running": "running",
    "vibration": "vibration",
    "window": "window",
    "door": "door contact gate",
}
_EMPTY_WORDS = {"", "state", "status", "value", "sensor", "input", "switch", "alarm", "detected"}
# States that are words: for each kind, those that are on and those that are off.
_STATE_WORDS = {
    "door": ("open opened opening closing stopped", "closed close"),
    "occupancy": ("presence move moving motion static peaceful detected occupied", "none clear"),
}

_CYCLES = "washer washing laundry dryer tumble dishwasher waschmaschine trockner oven printer"
_STEADY = (
    "tv television lamp light lights kettle toaster microwave heater fan pump computer pc monitor "
    "desk charger stereo speaker console fridge freezer"
)
_METERS = "mains grid solar pv inverter meter em 3em phase ups battery total demand mean max"
_ELECTRICAL = "energy total today yesterday period current factor apparent reactive frequency"
_PLAIN = ("contact", "water leak", *PEOPLE)  # entity names that say no more than the kind
_POWER_KEYS = ("power", "apower", "act_power", "activepower", "active_power", "watts")
_WATTS_IN = {"W": 1, "kW": 1000, "mW": 0.001}


@dataclass
class Entity:
    topic: str
    device: str = ""
    name: str = ""
    device_id: str = ""  # where names may repeat
    kind: str = ""
    area: str = ""
    unit: str = ""
    availability: list[str] = field(default_factory=list)
    settings: Settings = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)  # for some of the settings
    doubts: list[str] = field(default_factory=list)
    instead_of: str = ""  # a topic that users may ask for, and that this one serves better
    guessed: bool = False  # from its payloads, since nothing describes it
    left_out: str = ""  # why, in words that many entities share
    detail: str = ""  # and what is particular to this one

    @property
    def title(self) -> str:
        """The device's name, with the entity's where that adds something."""
        name = self.name.replace("_", " ")
        plain = self.kind == WATTS and is_power(name)
        kinds = {self.kind, kind_named(self.device)}
        alike = kinds <= set(PEOPLE) or (len(kinds) == 1 and self.kind)
        implied = alike and name.lower() in _PLAIN
        if plain or implied or set(words_in(name)) <= set(words_in(self.device)):
            return self.device or name or self.topic
        if set(words_in(self.device)) <= set(words_in(name)):
            return name
        return f"{self.device} {name}"

    @property
    def is_trigger(self) -> bool:
        return self.settings.get("reports") == "triggers"

    @property
    def key(self) -> str:
        """What it reads, which stays the same when its region is renamed."""
        codes = self.settings.get("on", ()) if self.is_trigger else ()
        return one_line(" ".join([self.topic, self.settings.get("field", ""), *codes])).strip()

    @property
    def source_settings(self) -> Settings:
        """In the order in which they are written."""
        settings: Settings = {"topic": self.topic}
        if online := list(dict.fromkeys(self.availability)):
            settings["availability_topic"] = online if len(online) > 1 else online[0]
        settings |= self.settings
        return {key: settings[key] for key in (*_FIRST_KEYS, *settings) if key in settings}

    def suggest(self, key: str, value: object, reason: str = "") -> None:
        """Set what is not set yet: the more particular knowledge comes first.

        Where the user has chosen to count frames, a setting of time would be refused.
        """
        counts_frames = not self.settings.keys().isdisjoint(FRAME_SETTINGS)
        if key not in self.settings and not (counts_frames and key in TIME_SETTINGS):
            self.settings[key] = value
            self.reasons[key] = reason

    def leave_out(self, reason: str, detail: str = "") -> "Entity":
        self.left_out, self.detail = reason, detail
        return self


def make_source(settings: Settings) -> Source:
    """Checked as in a config. Raises InputError."""
    return overridden(Source(), settings)


def one_line(text: str) -> str:
    """A device's text, made safe for a comment or a terminal."""
    return printable(text).replace("\n", "\\n")


def words_in(text: str) -> list[str]:
    """`WaterLeak_2` is water, leak and 2."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text).lower())


def mentions(text: str, words: str) -> bool:
    """Whether the text has one of the words, perhaps numbered as in `pir2`."""
    found = words_in(text)
    return not set(words.split()).isdisjoint([*found, *(w.rstrip("0123456789") for w in found)])


def is_housekeeping(name: str) -> bool:
    return mentions(name, _HOUSEKEEPING_WORDS)


def is_power(name: str) -> bool:
    return name.lower() in _POWER_KEYS


def kind_named(name: str) -> str:
    """The kind of on/off entity that a name suggests, or ""."""
    return next((kind for kind, words in _KIND_WORDS.items() if mentions(name, words)), "")


def kind_of_switch(name: str, device: str) -> str:
    """A device's name tells only for its main entity: a smoke alarm also reports a `fault`."""
    own_words = {word.rstrip("0123456789") for word in words_in(name)} - set(words_in(device))
    return kind_named(name) or (kind_named(device) if own_words <= _EMPTY_WORDS else "")


def reading_of_pair(on: object, off: object) -> Settings:
    """The settings that read a device's two payloads."""
    usual = SWITCHES | {"1": True, "0": False}
    meanings = usual.get(word_of(on)), usual.get(word_of(off))
    if meanings == (True, False):
        return {}
    return {"invert": True} if meanings == (False, True) else {"on": [word_of(on)]}


def reading_of_states(states: Collection[object]) -> tuple[str, Settings] | None:
    """The kind and the settings for states that are all well-known words."""
    for kind, (on, off) in _STATE_WORDS.items():
        if states and set(map(word_of, states)) <= {*on.split(), *off.split()}:
            return kind, {"on": on.split()}
    return None


def as_switch(entity: Entity, device_class: str = "") -> Entity:
    """Give an on/off entity its kind, or leave it out."""
    if device_class in _HOUSEKEEPING_CLASSES or (not device_class and is_housekeeping(entity.name)):
        return entity.leave_out(HOUSEKEEPING)
    known = device_class in _DELAYS
    entity.kind = device_class if known else kind_of_switch(entity.name, entity.device)
    if entity.kind == "door" and mentions(entity.device, "window"):
        entity.kind = "window"  # zigbee2mqtt calls every contact a door
    return entity


def as_states(entity: Entity, states: Collection[object]) -> bool:
    """Take a list of states for on and off if its words allow, as for a radar's or a garage's."""
    known = reading_of_states(states)
    if not known or set(map(word_of, states)) <= set(known[1]["on"]):
        return False
    entity.settings |= known[1]
    entity.kind = kind_named(entity.name) or kind_of_switch(entity.name, known[0])
    return True


def as_number(entity: Entity, device_class: str = "") -> Entity:
    """Give a measurement its kind, or leave it out."""
    if entity.unit in _WATTS_IN or (device_class == "power" and not entity.unit):
        entity.kind, entity.unit = WATTS, entity.unit or "W"
        if mentions(entity.title, _METERS) and not mentions(entity.title, f"{_CYCLES} {_STEADY}"):
            return entity.leave_out("a meter of a supply, not of one appliance")
    elif device_class == "carbon_dioxide":
        entity.kind = CO2
    elif is_housekeeping(name := f"{device_class} {entity.name}") or mentions(name, _ELECTRICAL):
        entity.leave_out(HOUSEKEEPING)
    else:
        entity.kind = LEVEL
        entity.leave_out(MEASUREMENT)
    return entity


def advise(entity: Entity) -> None:
    """Add the settings that suit the entity's kind."""
    if entity.unit.isprintable() and entity.unit:
        entity.suggest("unit", entity.unit)
    if entity.kind == WATTS:
        _advise_plug(entity)
    elif entity.kind == CO2:
        entity.suggest("model", "score")
        entity.suggest("threshold", 1100, "time to air the room")
        entity.suggest("hysteresis", 100, "on above 1,200, off below 1,000")
        _suggest_delays(entity, ("2m", "not for one breath"), ("2m", ""))
    elif entity.kind == STATES:
        entity.suggest("model", "classes")
        entity.suggest("on_after", "2s", "a state must last this long")
    elif entity.kind in (LEVEL, SCORE):
        entity.suggest("model", "score")
        _suggest_delays(entity, ("2s", "ignores a shorter blip"), ("5s", "bridges a shorter gap"))
    elif entity.kind:
        entity.suggest("model", "score")
        entity.suggest("device_class", entity.kind)
        _suggest_delays(entity, *_DELAYS[entity.kind])
    elif "model" not in entity.settings:
        entity.suggest("model", "score")
        entity.doubts.append("cannot tell what this senses, so the delays are a guess")
        _suggest_delays(entity, ("1s", ""), ("10s", ""))


def _suggest_delays(entity: Entity, on: tuple[str, str], off: tuple[str, str]) -> None:
    entity.suggest("on_after", *(("0s", "") if entity.is_trigger else on))
    entity.suggest("off_after", *off)


def _advise_plug(entity: Entity) -> None:
    """`cycle` suits an unknown load: at worst it reports an end late, and never cuts a wash."""
    unit = entity.settings.get("unit", "W")  # the user's, if any: thresholds are in that
    per_unit = _WATTS_IN.get(unit, 1)
    entity.suggest("device_class", "running")
    runs_cycles = mentions(entity.title, _CYCLES)
    steady = mentions(entity.title, _STEADY) and not runs_cycles
    if entity.settings.get("model", "score" if steady else "cycle") == "score":
        entity.suggest("model", "score")
        entity.suggest("threshold", 5 / per_unit, "it must be above the standby draw")
        seldom = entity.settings.get("reports") == "samples"  # a delay would cost a whole period
        _suggest_delays(entity, ("0s" if seldom else "5s", ""), ("30s", ""))
        return
    entity.suggest("model", "cycle", "learns the appliance's pauses, and says when it is done")
    if per_unit != 1:
        entity.suggest("threshold", 8 / per_unit, f"8 W in {unit}")
    if not runs_cycles and entity.reasons.get("model"):
        entity.doubts.append(
            "cannot tell what is plugged in; for a lamp or a television, "
            'use model = "score" with a threshold and an off_after'
        )
