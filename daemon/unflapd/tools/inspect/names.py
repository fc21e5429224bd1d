"""What the words in a name tell, where a device gives no class.

The words are mostly English. Whatever they do not settle, the user is shown.
"""

import functools
import re

# The kinds of on/off entity are Home Assistant's device classes.
PEOPLE = ("occupancy", "motion", "presence")
CONTACTS = ("door", "garage_door", "window", "opening")
ALARMS = ("smoke", "carbon_monoxide", "gas", "heat", "moisture", "glass_break", "safety")

# The first that fits counts, so "front door motion" is motion. Joined words must all be there.
_KIND_WORDS = {
    "occupancy": "occupancy occupied presence radar mmwave",
    "motion": "motion pir movement",
    "smoke": "smoke fire",
    "carbon_monoxide": "monoxide co",
    "gas": "gas",
    "moisture": "leak leakage flood detect_wet rain rainwater",
    "glass_break": "glassbreak glass_break breakage",
    "safety": "sos panic",
    "sound": "noise",
    "running": "running",
    "vibration": "vibration",
    "window": "window",
    "door": "door contact reed gate",
}
_ANY_KIND_WORD = frozenset(re.split("[ _]", " ".join(_KIND_WORDS.values())))
# Names of these words alone are those of a device's main entity.
_EMPTY_WORDS = {"", "state", "status", "value", "sensor", "input", "switch", "alarm", "detected"}
_FITTING_WORDS = "light lights lamp bell"  # the switch of a "front door light" is no door
_ALL_CLEAR_WORDS = "closed locked lock ok dry"  # "door closed" is on while the door is not open
_HOUSEKEEPING_WORDS = (
    "battery batt bat tamper linkquality rssi signal wifi uptime heap update version test button "
    "child charging led voltage time ts timestamp id seen fault maintenance mute muted silenced "
    "sensitivity breaker learning calibration online connected connectivity available lwt enabled"
)
_ELECTRICAL_WORDS = "energy total today yesterday period current factor apparent reactive frequency"
POWER_WORDS = ("power", "apower", "activepower", "watts")
_CAMEL_CASE_JOINT = re.compile(r"(?<=[a-z]{2})(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W_]+")


def words_in(text: str) -> list[str]:
    """`WaterLeak_2` is water, leak and 2."""
    if not text.islower():
        text = _CAMEL_CASE_JOINT.sub(" ", text).lower()
    return _WORD.findall(text)


def mentions(text: str, words: str) -> bool:
    """Whether the text has one of the words, perhaps numbered as in `pir2`."""
    return not _word_set(text).isdisjoint(words.split())


def includes(text: str, part: str) -> bool:
    """Whether the text has all the words of the part."""
    return _word_set(part) <= _word_set(text)


def is_housekeeping(name: str) -> bool:
    return mentions(name, _HOUSEKEEPING_WORDS)


def is_electrical(name: str) -> bool:
    """Whether it is one of the figures that a plug reports beside its power."""
    return mentions(name, _ELECTRICAL_WORDS)


def is_power(name: str) -> bool:
    words = [word for word in words_in(name) if not word.isdecimal()]
    return bool(words) and words[-1] in POWER_WORDS and not is_electrical(name)


def kind_named(name: str) -> str:
    """The kind of on/off entity that a name suggests, or ""."""
    if _ANY_KIND_WORD.isdisjoint(_word_set(name)):  # as for most of a large broker's topics
        return ""
    for kind, words in _KIND_WORDS.items():
        if any(includes(name, word) for word in words.split()):
            return kind
    return ""


def kind_of_entity(name: str, device: str) -> str:
    """A device's name tells only for its main entity: a smoke alarm also reports `dark`."""
    if kind_named(name):
        return _kind_while_on(name)
    particular_words = set(map(_without_number, words_in(name)))
    particular_words -= {*words_in(device), *_EMPTY_WORDS}
    if not particular_words and not mentions(device, _FITTING_WORDS):
        return _kind_while_on(device)
    if particular_words and particular_words <= {"water", "wet"}:
        return "moisture"
    return ""


def family(kind: str) -> str:
    """Makes differ in whether they call one sensor motion or occupancy, a door or an opening."""
    for kinds in PEOPLE, CONTACTS:
        if kind in kinds:
            return kinds[0]
    return kind


def _kind_while_on(name: str) -> str:
    if mentions(name, _ALL_CLEAR_WORDS):
        return ""
    return kind_named(name)


@functools.lru_cache(maxsize=1024)  # each name is searched for many lists of words in turn
def _word_set(text: str) -> frozenset[str]:
    numbered = words_in(text)
    # `co2` is no numbered `co`.
    bare = [_without_number(word) for word in numbered if word != "co2"]
    return frozenset(numbered + bare)


def _without_number(word: str) -> str:
    return word.rstrip("0123456789")
