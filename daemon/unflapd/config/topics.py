"""Topic patterns: MQTT filters in which a level such as `{region}` is a wildcard with a name."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import zip_longest

from unflap import InputError
from unflapd.limits import MAX_NAME_BYTES

REGION, LABEL = "{region}", "{label}"
NAMED = re.compile(r"\{\w+\}")

_JOINERS = "\u200c\u200d"  # inside emoji, and in Persian and Indian words


def check_pattern(pattern: str) -> None:
    levels, names = pattern.split("/"), named_levels(pattern)
    if not pattern or not is_plain(pattern):
        raise InputError(f"topic {pattern!r} is empty or holds a control character")
    if levels[0] == "$share":
        raise InputError(f"topic {pattern!r}: a shared subscription would split a region's frames")
    if "#" in levels[:-1] or len(set(names)) < len(names):
        raise InputError(f"topic {pattern!r}: # must come last, and each {{name}} at most once")
    for level in levels:
        if not is_wild(level) and ("+" in level or "#" in level or NAMED.search(level)):
            raise InputError(f"topic {pattern!r}: +, # and {REGION} must each be a whole level")


def check_name(name: str) -> None:
    """A region's name becomes a topic level, and is shown in terminals."""
    if len(name.encode(errors="replace")) > MAX_NAME_BYTES:
        raise InputError(f"the name {name[:40]!r}… is longer than {MAX_NAME_BYTES} bytes")
    if not name or not is_plain(name) or "/" in name or "+" in name or "#" in name:
        raise InputError(f"the name {name!r} is empty, or holds /, +, # or a control character")


def is_plain(text: str) -> bool:
    """`isprintable` alone would refuse a no-break space and a joined emoji."""
    return text.isprintable() or all(
        each.isprintable() or each in _JOINERS or unicodedata.category(each) == "Zs"
        for each in text
    )


def is_wild(level: str) -> bool:
    return level in ("+", "#") or (level[:1] == "{" and NAMED.fullmatch(level) is not None)


def has_wildcard(pattern: str) -> bool:
    return any(map(is_wild, pattern.split("/")))


def named_levels(pattern: str) -> list[str]:
    return NAMED.findall(pattern)


def subscription(pattern: str) -> str:
    return NAMED.sub("+", pattern)


def fill(template: str, levels: Mapping[str, str]) -> str:
    """Put in the levels that are known."""
    if template in levels:
        return levels[template]
    return NAMED.sub(lambda name: levels.get(name[0], name[0]), template)


def capture(pattern: str, topic: str) -> dict[str, str] | None:
    """What stands at each named level, or None for another topic."""
    expression, names = _compiled(pattern)
    found = expression.fullmatch(topic)
    return dict(zip(names, found.groups(), strict=True)) if found else None


@functools.lru_cache(maxsize=8192)
def _compiled(pattern: str) -> tuple[re.Pattern[str], list[str]]:
    *levels, last = pattern.split("/")
    parts = [
        "[^/]*" if level == "+" else "([^/]*)" if is_wild(level) else re.escape(level)
        for level in (levels if last == "#" else [*levels, last])
    ]
    rest = "" if last != "#" else "(?:/.*)?" if levels else ".*"  # `a/#` matches `a` too
    return re.compile("/".join(parts) + rest, re.DOTALL), named_levels(pattern)


def match(pattern: str, topic: str) -> str | None:
    """The level that stands for `{region}`, "" if there is none, or None for another topic."""
    levels = capture(pattern, topic)
    return None if levels is None else levels.get(REGION, "")


def specificity(pattern: str) -> tuple[int, bool]:
    """Higher for a pattern that fewer topics match."""
    return sum(not is_wild(level) for level in pattern.split("/")), not pattern.endswith("#")


def overlap(first: str, second: str) -> bool:
    """Whether any topic matches both patterns."""
    for pair in zip_longest(subscription(first).split("/"), subscription(second).split("/")):
        if "#" in pair:
            break
        if None in pair or (pair[0] != pair[1] and "+" not in pair):
            return False
    return True


def covers(wide: str, narrow: str) -> bool:
    """Whether every topic of the second pattern matches the first."""
    wide, narrow = subscription(wide), subscription(narrow)
    return overlap(wide, narrow) and _cover(wide, narrow) == wide


def disjoint_filters(patterns: Iterable[str]) -> list[str]:
    """Filters that cover the patterns. A broker may send a message once for each match."""
    filters: list[str] = []
    wanted = dict.fromkeys(map(subscription, patterns))
    for new in filter(has_wildcard, wanted):
        while old := next((each for each in filters if overlap(each, new)), None):
            filters.remove(old)
            new = _cover(old, new)
        filters.append(new)
    # In the order given. Plain topics, of which there may be thousands, cannot overlap each other.
    covers = (next((each for each in filters if overlap(each, one)), one) for one in wanted)
    return list(dict.fromkeys(covers))


def _cover(first: str, second: str) -> str:
    levels: list[str] = []
    for pair in zip_longest(first.split("/"), second.split("/")):
        if "#" in pair:
            return "/".join([*levels, "#"])
        levels.append(pair[0] if pair[0] == pair[1] else "+")
    return "/".join(levels)
