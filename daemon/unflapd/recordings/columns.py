"""Finding columns, or JSON keys, by the names that people give them.

A column is known by its index in `names`.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from unflap import InputError

TRUTH_NAMES = ("label", "labels", "truth")
REGION_NAMES = ("region", "entity_id")
SENDER_NAMES = ("sensor", "sensor_id", "device", "device_id", "camera", "topic", "series")
OBSERVATION_NAMES = ("pixels", "score", "values")
# A detector writes what it saw beside how sure it is. Its `label` is then a class, not the truth.
CONFIDENCE_NAMES = ("confidence", "conf", "probability", "prob")
CLASS_NAMES = ("label", "class_name", "class", "name", "object")
TIME_WORDS = {"ts", "time", "timestamp", "date", "datetime", "epoch", "millis", "seconds"}

# In JSON, best first. `tst` is mosquitto_sub's, and the last two Home Assistant's and ThingSpeak's.
_TIME_KEYS = ("tst", "ts", "timestamp", "time", "datetime", "date", "last_changed", "created_at")
_SMALLEST_GRID = 9  # fewer numbered columns are separate sensors


def normalize(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def words(name: str) -> set[str]:
    """Those of `start_time`, `Start time` or `startTime`."""
    spaced = re.sub(r"([a-z])([A-Z])", r"\1 \2", name)
    return set(re.findall(r"[a-z]+", spaced.lower()))


def named(names: Sequence[str], wanted: Collection[str]) -> int | None:
    """The column of the first of `wanted` that is there."""
    normalized = list(map(normalize, names))
    for name in wanted:
        if normalized.count(name) > 1:
            raise InputError(f"more than one column is named {name!r}; rename one")
        if name in normalized:
            return normalized.index(name)
    return None


def key_named(keys: Sequence[str], wanted: Collection[str]) -> str | None:
    """The first of `wanted` that is there, as a JSON object spells it."""
    index = named(keys, wanted)
    if index is None:
        return None
    return keys[index]


@lru_cache(64)
def time_key(keys: tuple[str, ...]) -> str | None:
    """The one that holds a JSON object's time."""
    for key in _TIME_KEYS:
        for spelling in keys:
            if normalize(spelling) == key:
                return spelling
    return None


def find(names: Sequence[str], wanted: str) -> int:
    """A column that the user named, or numbered from 1."""
    if names.count(wanted) == 1:
        return names.index(wanted)
    column = named(names, [normalize(wanted)])
    if column is not None:
        return column
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise InputError(f"no column is named {wanted!r}; there are {listed(names)}")


def select(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The columns for names, ranges (`T1..T16`) and patterns (`P*`), in the order given."""
    normalized = list(map(normalize, names))
    selected: list[int] = []
    for item in wanted:
        if normalize(item) in normalized:
            selected.append(find(names, item))
        elif ".." in item:
            selected += _range(names, item)
        else:
            selected += _matching(normalized, normalize(item)) or [find(names, item)]
    return selected


def all_named(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """A column for each of `wanted`, which may be like `{camera}`. Empty unless all are there."""
    matches = []
    for name in wanted:
        column = named(names, [normalize(name.strip("{}"))])
        if column is None:
            return []
        matches.append(column)
    return matches


def grids(names: Sequence[str], among: Sequence[int]) -> list[list[int]]:
    """The sets of columns whose names differ only in their numbers, such as P000 to P767."""
    families = defaultdict(list)
    for column in among:
        pattern, numbers = re.subn(r"\d+", "0", normalize(names[column]))
        if numbers:
            families[pattern].append(column)
    large_families = [family for family in families.values() if len(family) >= _SMALLEST_GRID]
    return [_by_number(names, family) for family in large_families]


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = [name[:40] for name in names]
    if len(shown) > most:
        return f"{', '.join(shown[:4])} … {', '.join(shown[-2:])} ({len(shown)} in all)"
    return ", ".join(shown)


def _range(names: Sequence[str], written: str) -> range:
    first_name, _, last_name = written.partition("..")
    first = find(names, first_name)
    last = find(names, last_name)
    if first <= last:
        return range(first, last + 1)
    return range(first, last - 1, -1)


def _matching(names: Sequence[str], pattern: str) -> list[int]:
    return [column for column, name in enumerate(names) if fnmatchcase(name, pattern)]


def _by_number(names: Sequence[str], family: list[int]) -> list[int]:
    """P2 before P10, however they were saved. Names with two numbers stay in their order."""
    number_of = {}
    for column in family:
        numbers = re.findall(r"\d{1,9}", names[column])
        if len(numbers) != 1:
            return family
        number_of[column] = int(numbers[0])
    return sorted(family, key=number_of.__getitem__)
