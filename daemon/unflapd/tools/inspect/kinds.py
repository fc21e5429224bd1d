"""What an entity senses, and whether it is worth a source. This is decided here for all makes.

A device class is trusted before a name. What a maker marks as diagnostic is left out, unless it is
a plug's power, a contact or an alarm. A missed alarm is the worst mistake, so whatever is left out
and `could_be_alarm` is named to the user.
"""

import re

from unflapd.payloads.text import NUMBER
from unflapd.tools.inspect import advice, names, states
from unflapd.tools.inspect.draft import CO2, MEASUREMENT, SCORE, STATES, WATTS, Draft
from unflapd.tools.inspect.entity import (
    BINARY_SENSOR,
    FRAMES,
    SENSOR,
    Category,
    Entity,
    SourceSettings,
)
from unflapd.tools.inspect.names import ALARMS, CONTACTS, PEOPLE, mentions
from unflapd.tools.inspect.states import Meaning

# Why an entity is left out.
HOUSEKEEPING = "batteries, tampering, link quality and other housekeeping"
CONTROL = "switches, lights and others that are no sensors"
_DIAGNOSTIC = "marked as diagnostic by its maker"
DISABLED = "disabled by its owner or its maker"
OWN = "unflap's own output"
TOO_PLAIN_TO_LIST = (HOUSEKEEPING, CONTROL, _DIAGNOSTIC, DISABLED, OWN)
UNCLEAR = "cannot tell what it senses"
_NO_THRESHOLD = "a measurement; inspect its TOPIC with --set threshold=N, and field=NAME if any"
_WORDS = "cannot tell which of its words mean on; inspect its TOPIC with --set on=WORD"
_THERMOSTAT = "a thermostat; `unflap inspect ENTITY` makes a region of its heating and cooling"
_SUPPLY = "not the power that one appliance draws"
_UNKNOWN_LOAD = "cannot tell what draws this power; name it after the appliance"

_UPKEEP = "upkeep"  # the kind of all housekeeping
_TEXT = "text"  # and of words that say nothing known
_UPKEEP_CLASSES = (
    "battery", "battery_charging", "connectivity", "tamper", "update", "timestamp", "date",
)  # fmt: skip
_SUPPLY_WORDS = (
    "mains grid solar pv inverter meter em 3em phase ups battery total demand mean max "
    "production forecast threshold target limit"
)
_ALARM_WORDS = (
    "alarm alert warning siren tamper emergency fault faults problem safety intrusion water fall "
    "armed disarmed opened closed"
)
# Controls that also tell of something.
_TELLING_CONTROLS = (
    "switch", "select", "siren", "lock", "valve", "cover", "event", "device_automation",
    "input_boolean",
)  # fmt: skip


def decide(entity: Entity, chosen: SourceSettings) -> Draft:
    """What the user has `chosen` stands whatever is found."""
    kind, word_settings = _classify(entity)
    if kind == _UPKEEP and entity.is_requested:
        kind = "" if entity.domain == BINARY_SENSOR else MEASUREMENT
    described = word_settings | entity.settings
    if "on" in chosen:
        described.pop("invert", None)  # it would turn the user's words for on into off
    draft = Draft(entity, kind, dict(chosen), doubts=list(entity.doubts))
    for key, value in described.items():
        draft.suggest(key, value, entity.reasons.get(key, ""))
    if "invert" in word_settings and "invert" in described:
        draft.doubts.append("it lists no states, so any word but those in `on` makes it active")

    draft.left_out = _reason_to_leave_out(draft)
    if draft.left_out and draft.left_out == entity.fault:
        draft.detail = entity.detail
    return draft


def could_be_alarm(entity: Entity) -> bool:
    """Whether a user must see its name if it is left out. In doubt, yes."""
    if entity.category is Category.OWN:
        return False
    text = " ".join([entity.name, entity.device_class, entity.domain, *entity.states.values()])
    kind = names.kind_named(text)
    is_upkeep = entity.device_class in _UPKEEP_CLASSES or names.is_housekeeping(entity.name)
    if entity.domain == BINARY_SENSOR and not is_upkeep:
        return True
    if entity.unit:
        return entity.domain == SENSOR and kind in ALARMS and not is_upkeep
    if entity.domain not in (BINARY_SENSOR, SENSOR, *_TELLING_CONTROLS):
        return False
    if entity.device_class in (*ALARMS, *CONTACTS, *PEOPLE):
        return True
    return kind in (*ALARMS, *CONTACTS, *PEOPLE) or mentions(text, _ALARM_WORDS)


def _classify(entity: Entity) -> Meaning:
    """The kind is "" for an on/off entity that senses something unknown."""
    if entity.domain == FRAMES:
        return Meaning(FRAMES, {})
    if entity.domain == BINARY_SENSOR:
        return Meaning(_kind_of_on_off(entity), {})
    if _speaks_words(entity):
        return _kind_of_words(entity)
    return Meaning(_kind_of_number(entity), {})


def _kind_of_on_off(entity: Entity) -> str:
    device_class = entity.device_class
    if device_class in _UPKEEP_CLASSES:
        return _UPKEEP
    if device_class in advice.DELAYS and device_class != "safety":
        kind = device_class
    elif names.is_housekeeping(entity.name):
        return _UPKEEP
    elif device_class == "safety":  # rtl_433's class for everything, contacts included
        kind = names.kind_named(entity.name) or device_class
    else:
        kind = names.kind_of_entity(entity.name, entity.device)
    if kind in ("door", "opening") and mentions(entity.device, "window"):
        return "window"  # zigbee2mqtt calls every contact a door
    if kind == "door" and re.search("garage.door", entity.name.lower()):
        return "garage_door"
    return kind


def _speaks_words(entity: Entity) -> bool:
    if entity.states:
        return True
    if entity.unit or entity.guessed:
        return False
    if entity.seen:
        return not any(map(NUMBER.fullmatch, entity.seen))
    return mentions(entity.name, "state status")


def _kind_of_words(entity: Entity) -> Meaning:
    named_kind = _kind_of_on_off(entity)
    if named_kind == _UPKEEP:
        return Meaning(_UPKEEP, {})
    meaning = None
    if entity.states:
        meaning = states.read_listed(entity.states, named_kind)
    elif named_kind:
        meaning = states.read_seen(entity.seen, named_kind)
    if meaning:
        return meaning
    if entity.device_class == "enum" and len(entity.states) > 1:
        return Meaning(STATES, {"labels": list(entity.states)})
    return Meaning(_TEXT, {})


def _kind_of_number(entity: Entity) -> str:
    device_class = entity.device_class
    if entity.unit in advice.WATTS_IN:
        return WATTS
    if not entity.unit and (device_class == "power" or names.is_power(entity.name)):
        return WATTS
    if device_class == "carbon_dioxide":
        return CO2
    if device_class == SCORE:
        return SCORE
    if entity.guessed:
        return MEASUREMENT
    name = f"{device_class} {entity.name}"
    if device_class in _UPKEEP_CLASSES or names.is_housekeeping(name) or names.is_electrical(name):
        return _UPKEEP
    return MEASUREMENT


def _reason_to_leave_out(draft: Draft) -> str:
    entity = draft.entity
    if entity.category is Category.OWN:
        return OWN
    if entity.category is Category.DISABLED:
        return DISABLED
    if entity.domain == "climate" and entity.in_hass:
        return _THERMOSTAT
    if entity.domain not in (BINARY_SENSOR, SENSOR, FRAMES):
        return CONTROL
    if entity.guessed and (entity.fault or not entity.incidental):
        return entity.fault  # none, for a topic that the user asked for and that can be read
    if draft.kind == _UPKEEP:
        return HOUSEKEEPING
    if _is_minor(draft):
        return _DIAGNOSTIC
    if entity.fault:
        return entity.fault
    if draft.kind == WATTS:
        return _reason_against_meter(draft)
    if draft.kind == MEASUREMENT and (entity.guessed or "threshold" not in draft.settings):
        return _NO_THRESHOLD
    if draft.kind == _TEXT or (draft.kind == STATES and entity.incidental):
        return _WORDS
    if not draft.kind and entity.incidental:
        return UNCLEAR
    return ""


def _is_minor(draft: Draft) -> bool:
    """zigbee2mqtt 1 files a plug's power under diagnostics, and rtl_433 its contacts."""
    entity = draft.entity
    if entity.category is not Category.DIAGNOSTIC or entity.is_requested or draft.kind == WATTS:
        return False
    is_vital = entity.device_class in (*ALARMS, *CONTACTS) and entity.domain == BINARY_SENSOR
    return not is_vital or names.is_housekeeping(entity.name)


def _reason_against_meter(draft: Draft) -> str:
    if draft.entity.is_requested or advice.names_a_load(draft.title):
        return ""
    if mentions(draft.title, _SUPPLY_WORDS):
        return _SUPPLY
    # Home Assistant has the power of cars, boilers and batteries too.
    if (
        draft.entity.in_hass
        and draft.entity.incidental
        and not mentions(draft.title, "plug outlet socket")
    ):
        return _UNKNOWN_LOAD
    return ""
