"""Readings and labels that are words.

Most words name classes. Words for off and on are a switch, and count as the scores 0 and 1, so
that "on" is decided exactly as True is, here and in the daemon.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from unflap.errors import InputError
from unflap.scorers.base import IDLE

NO_STATE = ("unavailable", "unknown", "")  # as Home Assistant writes a missing state


class SwitchWords(NamedTuple):
    off: str
    on: str


_SWITCHES = (
    SwitchWords("off", "on"),
    SwitchWords("false", "true"),
    SwitchWords("no", "yes"),
    SwitchWords("0", "1"),
    SwitchWords(IDLE, "active"),
)


def as_switch(names: Collection[Any]) -> SwitchWords | None:
    """Off and on as the names spell them, if they are one or both words of a switch."""
    spellings = {str(name).lower(): name for name in names}
    if not names or not all(isinstance(name, str) for name in names):
        return None
    for switch in _SWITCHES:
        if spellings.keys() <= set(switch):
            break
    else:
        return None
    if len(spellings) < len(names):
        raise InputError(
            f"the readings spell on or off in several ways, {sorted(names)}; "
            "make them alike, as str.lower does"
        )
    example = min(names)
    off = spellings.get(switch.off, _spelled_like(example, switch.off))
    on = spellings.get(switch.on, _spelled_like(example, switch.on))
    return SwitchWords(off, on)


def _spelled_like(example: str, word: str) -> str:
    if example.isupper():
        return word.upper()
    if example.istitle():
        return word.title()
    return word


def named_off(labels: list[Any]) -> int | None:
    """The place of the label whose name says that it is off."""
    off_words = [IDLE, "off"]
    if len(labels) == 2:
        off_words += [switch.off for switch in _SWITCHES]
    for word in off_words:
        for place, label in enumerate(labels):
            if isinstance(label, str) and label.lower() == word:
                return place
    return None


def is_missing(name: Any, labels: Collection[Any]) -> bool:
    """Whether a reading names no class at all."""
    if name is None or name != name:
        return True
    return name in NO_STATE and name not in labels


def column_of(name: Any, labels: list[Any]) -> int:
    """The class that a reading names. Among labels that are words, it may give its number."""
    if name in labels:
        return labels.index(name)
    if name in range(len(labels)) and all(isinstance(label, str) for label in labels):
        return int(name)
    raise InputError(f"the reading {name!r} is none of the labels {labels}; give labels=")
