"""Reading an entity's words as on and off."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from unflapd.payloads.words import SWITCHES, word_of
from unflapd.tools.inspect.entity import SourceSettings
from unflapd.tools.inspect.names import ALARMS, CONTACTS, PEOPLE, kind_named, mentions

_OPEN = "open opened opening closing stopped tilted ajar"
_CLOSED = "closed close"
_PRESENT = "presence move moving motion static peaceful detected occupied"
_ALARMED = "alarm alarmed detected smoke fire gas leak wet flood mild heavy"
_CALM = "normal none clear idle ok off safe dry"
# A state that has one of these is no sign of anything, as in `no_rain` or `Smoke alarm test`.
_NO_SIGN = (
    f"{_CALM} no not absence inactive unoccupied cancel canceled silenced test testing checking "
    "detecting silent warmup unknown undefined disabled offline error fault"
)


class Meaning(NamedTuple):
    """What an entity's words tell."""

    kind: str
    settings: SourceSettings  # that read the words


def read_pair(on: object, off: object) -> SourceSettings:
    """The settings that read a device's two payloads."""
    usual = SWITCHES | {"1": True, "0": False}
    meanings = usual.get(word_of(on)), usual.get(word_of(off))
    if meanings == (True, False):
        return {}
    if meanings == (False, True):
        return {"invert": True}
    if is_closed(word_of(off)):  # a contact may have more words for open, such as `tilted`
        return {"on": [word_of(off)], "invert": True}
    return {"on": [word_of(on)]}


def read_listed(states: Mapping[str, str], named_kind: str) -> Meaning | None:
    """The meaning of all of an entity's states, if some are on and some off."""
    kind = named_kind or _kind_of_states(states.values())
    on = [payload for payload, text in states.items() if _is_on(text, kind, bool(named_kind))]
    if not 0 < len(on) < len(states):
        return None
    if not named_kind and kind in CONTACTS:
        kind = ""  # a valve opens too
    return Meaning(kind, {"on": on})


def read_seen(seen: Collection[str], named_kind: str) -> Meaning | None:
    """The same for an entity that lists no states, if those seen so far are well-known words.

    Its words for on may never have been heard, so any word that is not one for off is on.
    """
    if named_kind in ALARMS:
        vocabularies = [(named_kind, _ALARMED, _CALM)]
    elif seen:
        vocabularies = [("door", _OPEN, _CLOSED), ("occupancy", _PRESENT, "none clear")]
    else:
        return None
    for kind, on, off in vocabularies:
        if set(seen) <= {*on.split(), *off.split()}:
            off_words = sorted(set(seen) & set(off.split())) or off.split()
            return Meaning(named_kind or kind, {"on": off_words, "invert": True})
    return None


def is_closed(text: str) -> bool:
    return mentions(text, _CLOSED)


def _kind_of_states(texts: Collection[str]) -> str:
    for text in texts:
        kind = kind_named(text)
        if kind in (*ALARMS, *PEOPLE) and not mentions(text, _NO_SIGN):
            return kind
    if {"open", "closed"} <= set(map(word_of, texts)):
        return "door"
    return ""


def _is_on(text: str, kind: str, is_named: bool) -> bool:
    if kind in CONTACTS:
        return mentions(text, _OPEN) and not mentions(text, "not")
    if mentions(text, _NO_SIGN):
        return False
    if not kind:
        return mentions(text, "alarm alarmed prealarm")
    # A valve's status has `water_leakage` among other troubles.
    return is_named or kind in PEOPLE or kind_named(text) in ALARMS
