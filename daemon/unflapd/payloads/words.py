"""The words that devices and files use for on, off, missing and online.

Payloads, recordings, availability topics and `inspect` all take them from here, so a word means
the same wherever it turns up. They are compared in lower case.
"""

import msgspec

from unflapd.payloads.messages import Refusal
from unflapd.payloads.refusals import quote

SWITCHES = {"on": True, "true": True, "yes": True, "off": False, "false": False, "no": False}
# "ovf" is how Arduino prints a float that it cannot; the last two are Home Assistant's.
NO_STATE = frozenset(("", "nan", "null", "n/a", "#n/a", "na", "ovf", "unknown", "unavailable"))
# Where a number is expected, these are missing too. Among words, "none" is a state like any other.
MISSING = NO_STATE | {"none", "-", "?"}
# "ready" is the Homie convention's.
ONLINE = frozenset(
    ("online", "connected", "available", "alive", "ready", "up", "1", "on", "true", "yes")
)

# Where a JSON object has that word; the first that is there counts. `state` is zigbee2mqtt's.
# Z-Wave JS UI has `value`, beside a `status` that says "Asleep" of a healthy node.
AVAILABILITY_KEYS = ("state", "value", "online", "available", "availability", "connected", "status")

_LONGEST_AVAILABILITY = 1000


def word_of(value: object) -> str:
    """One spelling for a JSON value or a setting: `"ON "` is `on`, `true` `true`, and 2.0 `2`."""
    if value is None:
        return ""
    word = str(value).strip().casefold()
    if word[:1].isdecimal():
        return word.removesuffix(".0")
    return word


def says_online(payload: bytes) -> bool:
    """Read an availability topic: a bare word, or JSON such as `{"state": word}`.

    Any word outside ONLINE is offline, such as Frigate's `stopped`. What is no word is refused.
    """
    text = payload[:_LONGEST_AVAILABILITY].decode(errors="replace").strip('\ufeff\0 \t\r\n"')
    word = word_of(_availability_in(text))
    if not word or word[0] in "{[" or not word.isprintable():
        raise Refusal("availability", f"expected online or offline, found {quote(text)}")
    return word in ONLINE


def _availability_in(text: str) -> object:
    try:
        document = msgspec.json.decode(text, type=dict)
    except (msgspec.DecodeError, RecursionError):
        return text
    for key in AVAILABILITY_KEYS:
        if key in document:
            return document[key]
    return text
