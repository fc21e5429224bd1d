"""Topic patterns: MQTT filters in which one level may be `{region}`."""

from collections.abc import Iterable
from itertools import zip_longest

from unflap import InputError
from unflapd.limits import MAX_NAME_BYTES

REGION = "{region}"


def check_pattern(pattern: str) -> None:
    levels = pattern.split("/")
    if not pattern or not pattern.isprintable():
        raise InputError(f"topic {pattern!r} is empty or holds a control character")
    if levels[0] == "$share":
        raise InputError(f"topic {pattern!r}: a shared subscription would split a region's frames")
    if "#" in levels[:-1] or levels.count(REGION) > 1:
        raise InputError(f"topic {pattern!r}: # must come last, and {REGION} at most once")
    for level in levels:
        if level not in ("+", "#", REGION) and any(mark in level for mark in ("+", "#", REGION)):
            raise InputError(f"topic {pattern!r}: +, # and {REGION} must each be a whole level")


def check_name(name: str) -> None:
    """A region's name becomes a topic level, and is shown in terminals."""
    if len(name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"the name {name[:40]!r}… is longer than {MAX_NAME_BYTES} bytes")
    if not name or not name.isprintable() or any(mark in name for mark in "/+#"):
        raise InputError(f"the name {name!r} is empty, or holds /, +, # or a control character")


def subscription(pattern: str) -> str:
    return pattern.replace(REGION, "+")


def match(pattern: str, topic: str) -> str | None:
    """The level that stands for `{region}`, "" if there is none, or None for another topic."""
    region = ""
    for wanted, level in zip_longest(pattern.split("/"), topic.split("/")):
        if wanted == "#":
            break
        if level is None or wanted not in (level, "+", REGION):
            return None
        if wanted == REGION:
            region = level
    return region


def overlap(first: str, second: str) -> bool:
    """Whether any topic matches both patterns."""
    for pair in zip_longest(subscription(first).split("/"), subscription(second).split("/")):
        if "#" in pair:
            break
        if None in pair or (pair[0] != pair[1] and "+" not in pair):
            return False
    return True


def disjoint_filters(patterns: Iterable[str]) -> list[str]:
    """Filters that cover the patterns. A broker may send a message once for each match."""
    filters: list[str] = []
    for new in map(subscription, patterns):
        while old := next((each for each in filters if overlap(each, new)), None):
            filters.remove(old)
            new = _cover(old, new)
        filters.append(new)
    return filters


def _cover(first: str, second: str) -> str:
    levels: list[str] = []
    for pair in zip_longest(first.split("/"), second.split("/")):
        if "#" in pair:
            return "/".join([*levels, "#"])
        levels.append(pair[0] if pair[0] == pair[1] else "+")
    return "/".join(levels)
