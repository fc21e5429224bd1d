"""Topic patterns: MQTT filters in which a level such as `{region}` is a wildcard with a name."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import count, zip_longest
from typing import Generic, NamedTuple, TypeVar

from unflap import InputError
from unflapd.config.limits import MAX_NAME_BYTES

REGION, LABEL = "{region}", "{label}"
NAMED = re.compile(r"\{\w+\}")

T = TypeVar("T")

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
    wanted_levels = pattern.split("/")
    levels = topic.split("/")
    if wanted_levels[-1] == "#":
        wanted_levels.pop()
        del levels[len(wanted_levels) :]  # there may be none: `a/#` matches `a` too
    if len(levels) != len(wanted_levels):
        return None
    named = {}
    for wanted, level in zip(wanted_levels, levels, strict=True):
        if wanted == "+":
            continue
        if is_wild(wanted):
            named[wanted] = level
        elif wanted != level:
            return None
    return named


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


class _Shape(NamedTuple):
    """Where a pattern has its wildcards."""

    length: int  # in levels, without a final `#`
    fixed: frozenset[int]  # the positions of the levels that are no wildcards
    open_ended: bool

    def fits(self, other: "_Shape") -> bool:
        """Whether some number of levels suits both."""
        if self.length < other.length:
            return self.open_ended
        if self.length > other.length:
            return other.open_ended
        return True


def _parse(pattern: str) -> tuple[_Shape, list[str]]:
    levels = pattern.split("/")
    open_ended = levels[-1] == "#"
    if open_ended:
        levels.pop()
    fixed = frozenset(position for position, level in enumerate(levels) if not is_wild(level))
    return _Shape(len(levels), fixed, open_ended), levels


def _pick(levels: list[str], positions: tuple[int, ...]) -> tuple[str, ...]:
    return tuple([levels[position] for position in positions])


class _Group:
    """Patterns of one shape, with a hash table for each choice of levels that was asked about."""

    def __init__(self) -> None:
        self._patterns: dict[str, list[str]] = {}  # with their levels
        self._tables: dict[tuple[int, ...], dict[tuple[str, ...], set[str]]] = {}

    def add(self, pattern: str, levels: list[str]) -> None:
        self._patterns[pattern] = levels
        for positions, table in self._tables.items():
            table.setdefault(_pick(levels, positions), set()).add(pattern)

    def remove(self, pattern: str) -> None:
        levels = self._patterns.pop(pattern)
        for positions, table in self._tables.items():
            key = _pick(levels, positions)
            table[key].remove(pattern)
            if not table[key]:
                del table[key]

    def agreeing(self, levels: list[str], positions: tuple[int, ...]) -> Iterable[str]:
        """The patterns that equal `levels` at these positions."""
        table = self._tables.get(positions)
        if table is None:
            table = {}
            for pattern, its_levels in self._patterns.items():
                table.setdefault(_pick(its_levels, positions), set()).add(pattern)
            self._tables[positions] = table
        return table.get(_pick(levels, positions), ())


class Index(Generic[T]):
    """Values by pattern. A search costs one look-up for each shape, however many patterns have it.

    A tree of levels would do for topics, but a search for `a/+/b` would visit all below `a`.
    """

    def __init__(self) -> None:
        self._groups: dict[_Shape, _Group] = {}
        self._values: dict[str, dict[int, T]] = {}  # by pattern, and then by when they were added
        self._numbers = count()

    def __bool__(self) -> bool:
        return bool(self._values)

    def add(self, pattern: str, value: T) -> None:
        if pattern not in self._values:
            self._values[pattern] = {}
            shape, levels = _parse(pattern)
            self._groups.setdefault(shape, _Group()).add(pattern, levels)
        self._values[pattern][next(self._numbers)] = value

    def remove(self, pattern: str) -> None:
        """Remove a pattern that was added, with all its values."""
        del self._values[pattern]
        shape, _ = _parse(pattern)
        self._groups[shape].remove(pattern)

    def matching(self, topic: str) -> list[T]:
        """The values of the patterns that match the topic, in the order of adding."""
        levels = topic.split("/")
        # In a topic, even `{region}` is just text.
        shape = _Shape(len(levels), frozenset(range(len(levels))), open_ended=False)
        return self._search(shape, levels)

    def overlapping(self, pattern: str) -> list[T]:
        """The values of the patterns that share a topic with this one, in the order of adding."""
        return self._search(*_parse(pattern))

    def _search(self, wanted: _Shape, levels: list[str]) -> list[T]:
        values: dict[int, T] = {}
        for shape, group in self._groups.items():
            if shape.fits(wanted):
                positions = tuple(shape.fixed & wanted.fixed)
                for pattern in group.agreeing(levels, positions):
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
                new = _cover(old, new)
        filters.add(new, new)
    ordered = []
    for pattern in wanted:
        # A plain topic that no wildcard covers is a filter of its own.
        ordered += filters.overlapping(pattern) or [pattern]
    return list(dict.fromkeys(ordered))


def _cover(first: str, second: str) -> str:
    levels: list[str] = []
    for pair in zip_longest(first.split("/"), second.split("/")):
        if "#" in pair:
            return "/".join([*levels, "#"])
        levels.append(pair[0] if pair[0] == pair[1] else "+")
    return "/".join(levels)
