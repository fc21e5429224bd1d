"""Topic patterns: MQTT filters in which a level such as `{region}` is a wildcard with a name.

A config may have thousands of patterns, and a restart routes every topic anew. So a pattern is
parsed once, and `Index` finds the patterns for a topic without trying them one by one.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import count, zip_longest
from typing import Generic, NamedTuple, TypeVar

from unflap import InputError
from unflapd.config.limits import MAX_NAME_BYTES

REGION = "{region}"
LABEL = "{label}"
NAMED = re.compile(r"\{\w+\}")

T = TypeVar("T")

_JOINERS = "\u200c\u200d"  # inside emoji, and in Persian and Indian words


def check_pattern(pattern: str) -> None:
    levels = pattern.split("/")
    names = named_levels(pattern)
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
    return text.isprintable() or all(map(_is_plain_character, text))


def _is_plain_character(character: str) -> bool:
    is_space = unicodedata.category(character) == "Zs"
    return character.isprintable() or is_space or character in _JOINERS


def is_wild(level: str) -> bool:
    return level in ("+", "#") or (level[:1] == "{" and NAMED.fullmatch(level) is not None)


def has_wildcard(pattern: str) -> bool:
    return any(map(is_wild, pattern.split("/")))


def named_levels(pattern: str) -> list[str]:
    return NAMED.findall(pattern)


def subscription(pattern: str) -> str:
    return NAMED.sub("+", pattern)


def fill(template: str, levels: Mapping[str, str]) -> str:
    """Replace the names that `levels` has, and leave the others."""
    if template in levels:
        return levels[template]
    return NAMED.sub(lambda name: levels.get(name[0], name[0]), template)


class _Shape(NamedTuple):
    """Where a pattern has its wildcards."""

    length: int  # in levels, without a final `#`
    fixed: tuple[int, ...]  # the positions of the levels that are no wildcards
    open_ended: bool  # it ends in `#`

    def allows(self, length: int) -> bool:
        """Whether a topic may have so many levels. `a/#` matches `a` too."""
        return length == self.length or (self.open_ended and length > self.length)


class _ParsedPattern(NamedTuple):
    shape: _Shape
    levels: tuple[str, ...]  # without a final `#`
    named: tuple[int, ...]  # the positions of the named levels


def _parse(pattern: str) -> _ParsedPattern:
    levels = pattern.split("/")
    open_ended = levels[-1] == "#"
    if open_ended:
        levels.pop()
    fixed = []
    named = []
    for position, level in enumerate(levels):
        if not is_wild(level):
            fixed.append(position)
        elif level != "+":
            named.append(position)
    shape = _Shape(len(levels), tuple(fixed), open_ended)
    return _ParsedPattern(shape, tuple(levels), tuple(named))


_parse_once = functools.cache(_parse)  # it grows with the config, and not with the traffic


def capture(pattern: str, topic: str) -> dict[str, str] | None:
    """What stands at each named level, or None if the topic does not match."""
    if pattern == topic and "{" not in pattern:  # a plain topic needs no place in the cache
        return {}
    shape, pattern_levels, named = _parse_once(pattern)
    levels = topic.split("/")
    if not shape.allows(len(levels)):
        return None
    for position in shape.fixed:
        if levels[position] != pattern_levels[position]:
            return None
    captured = {}
    for position in named:
        captured[pattern_levels[position]] = levels[position]
    return captured


def match(pattern: str, topic: str) -> str | None:
    """The level that stands for `{region}`, "" if there is none, or None for another topic."""
    levels = capture(pattern, topic)
    if levels is None:
        return None
    return levels.get(REGION, "")


def specificity(pattern: str) -> tuple[int, bool]:
    """Higher for a pattern that fewer topics match."""
    shape = _parse(pattern).shape
    return len(shape.fixed), not shape.open_ended


def overlap(first: str, second: str) -> bool:
    """Whether any topic matches both patterns."""
    first_levels = subscription(first).split("/")
    second_levels = subscription(second).split("/")
    for first_level, second_level in zip_longest(first_levels, second_levels):
        if first_level == "#" or second_level == "#":
            return True
        if first_level is None or second_level is None:
            return False
        if first_level != second_level and "+" not in (first_level, second_level):
            return False
    return True


def covers(wide: str, narrow: str) -> bool:
    """Whether every topic of the second pattern matches the first."""
    return overlap(wide, narrow) and _common_filter(wide, narrow) == subscription(wide)


def _common_filter(first: str, second: str) -> str:
    """The narrowest filter that covers two overlapping patterns."""
    first_levels = subscription(first).split("/")
    second_levels = subscription(second).split("/")
    levels = []
    for first_level, second_level in zip_longest(first_levels, second_levels):
        if first_level == "#" or second_level == "#":
            levels.append("#")
            break
        levels.append(first_level if first_level == second_level else "+")
    return "/".join(levels)


def _pick(levels: Sequence[str], positions: tuple[int, ...]) -> tuple[str, ...]:
    return tuple([levels[position] for position in positions])


class _SameShapePatterns:
    """Patterns of one shape, with a hash table for each choice of levels that was asked about."""

    def __init__(self) -> None:
        self._levels: dict[str, Sequence[str]] = {}  # of each pattern
        self._tables: dict[tuple[int, ...], dict[tuple[str, ...], set[str]]] = {}

    def add(self, pattern: str, levels: Sequence[str]) -> None:
        self._levels[pattern] = levels
        for positions, table in self._tables.items():
            table.setdefault(_pick(levels, positions), set()).add(pattern)

    def remove(self, pattern: str) -> None:
        levels = self._levels.pop(pattern)
        for positions, table in self._tables.items():
            key = _pick(levels, positions)
            table[key].remove(pattern)
            if not table[key]:
                del table[key]

    def agreeing(self, levels: Sequence[str], positions: tuple[int, ...]) -> Iterable[str]:
        """The patterns that equal `levels` at these positions."""
        table = self._tables.get(positions)
        if table is None:
            table = {}
            for pattern, pattern_levels in self._levels.items():
                table.setdefault(_pick(pattern_levels, positions), set()).add(pattern)
            self._tables[positions] = table
        return table.get(_pick(levels, positions), ())


class Index(Generic[T]):
    """Values by pattern. A search costs one look-up for each shape, however many patterns have it.

    A tree of levels would do for topics, but a search for `a/+/b` would visit all below `a`.
    """

    def __init__(self) -> None:
        self._groups: dict[_Shape, _SameShapePatterns] = {}
        self._values: dict[str, dict[int, T]] = {}  # by pattern, and then by when they were added
        self._numbers = count()

    def __bool__(self) -> bool:
        return bool(self._values)

    def add(self, pattern: str, value: T) -> None:
        if pattern not in self._values:
            self._values[pattern] = {}
            shape, levels, _ = _parse(pattern)
            self._groups.setdefault(shape, _SameShapePatterns()).add(pattern, levels)
        self._values[pattern][next(self._numbers)] = value

    def remove(self, pattern: str) -> None:
        """Remove a pattern that was added, with all its values."""
        del self._values[pattern]
        self._groups[_parse(pattern).shape].remove(pattern)

    def matching(self, topic: str) -> list[T]:
        """The values of the patterns that match the topic, in the order of adding."""
        levels = topic.split("/")  # not parsed: in a topic, even `{region}` is just text
        patterns: list[str] = []
        for shape, group in self._groups.items():
            if shape.allows(len(levels)):
                patterns += group.agreeing(levels, shape.fixed)
        return self._values_of(patterns)

    def overlapping(self, pattern: str) -> list[T]:
        """The values of the patterns that share a topic with this one, in the order of adding."""
        wanted, levels, _ = _parse(pattern)
        patterns: list[str] = []
        for shape, group in self._groups.items():
            if shape.allows(wanted.length) or wanted.allows(shape.length):
                fixed_in_both = set(shape.fixed).intersection(wanted.fixed)
                patterns += group.agreeing(levels, tuple(sorted(fixed_in_both)))
        return self._values_of(patterns)

    def _values_of(self, patterns: list[str]) -> list[T]:
        if len(patterns) == 1:  # the usual case, which needs no sorting
            return list(self._values[patterns[0]].values())
        values: dict[int, T] = {}
        for pattern in patterns:
            values.update(self._values[pattern])
        return [values[number] for number in sorted(values)]


def disjoint_filters(patterns: Iterable[str]) -> list[str]:
    """Filters that cover the patterns, in their order. A broker may send a copy for each match."""
    wanted = dict.fromkeys(map(subscription, patterns))
    filters = Index[str]()
    for new in filter(has_wildcard, wanted):
        # A filter that has been widened may overlap yet others.
        while overlapping := filters.overlapping(new):
            for old in overlapping:
                filters.remove(old)
                new = _common_filter(old, new)
        filters.add(new, new)
    ordered = []
    for pattern in wanted:
        # A plain topic that no wildcard covers is a filter of its own.
        ordered += filters.overlapping(pattern) or [pattern]
    return list(dict.fromkeys(ordered))
