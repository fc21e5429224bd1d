"""Finding columns, or JSON keys, by the names that people give them."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

from unflap import InputError

LABEL_NAMES = ("label", "labels", "truth")
REGION_NAMES = ("region", "entity_id")
SENDER_NAMES = ("sensor", "sensor_id", "device", "device_id", "camera", "topic", "series")
OBSERVATION_NAMES = ("pixels", "score", "values")
# A detector writes what it saw beside how sure it is. Its `label` is then a class, not the truth.
CONFIDENCE_NAMES = ("confidence", "conf", "probability", "prob")
CLASS_NAMES = ("label", "class_name", "class", "name", "object")
TIME_WORDS = {"ts", "time", "timestamp", "date", "datetime", "epoch", "millis", "seconds"}
TIME_KEYS = ("ts", "timestamp", "time", "datetime", "date", "last_changed", "created_at")  # in JSON
MIN_FAMILY = 9  # fewer numbered columns are separate sensors, not a grid


def fold(name: str) -> str:
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()))


def named(names: Sequence[str], wanted: Collection[str]) -> int | None:
    """The place of the first of `wanted` that is there."""
    folded = [fold(name) for name in names]
    for name in wanted:
        if folded.count(name) > 1:
            raise InputError(f"more than one column is named {name!r}; rename one")
        if name in folded:
            return folded.index(name)
    return None


def find(names: Sequence[str], wanted: str) -> int:
    """The place of a column that the user named, or numbered from 1."""
    if names.count(wanted) == 1:
        return names.index(wanted)
    if (at := named(names, [fold(wanted)])) is not None:
        return at
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    raise InputError(f"no column is named {wanted!r}; there are {listed(names)}")


def select(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The places of names, ranges (`T1..T16`) and patterns (`P*`), in the order given."""
    places: list[int] = []
    folded = [fold(name) for name in names]
    for item in wanted:
        first, dots, last = item.partition("..")
        if fold(item) in folded:
            places.append(find(names, item))
        elif dots:
            start, stop = find(names, first), find(names, last)
            places += range(start, stop + 1) if start <= stop else range(start, stop - 1, -1)
        else:
            matching = [at for at, name in enumerate(folded) if fnmatchcase(name, fold(item))]
            places += matching or [find(names, item)]
    return places


def filling(names: Sequence[str], levels: Sequence[str]) -> list[int]:
    """The places of the columns for named levels such as `{camera}`. Empty unless all are there."""
    places = [named(names, [fold(level.strip("{}"))]) for level in levels]
    return [] if None in places else [at for at in places if at is not None]


def families(names: Sequence[str], among: Sequence[int]) -> list[list[int]]:
    """The sets of columns whose names differ only in their numbers, such as P000 to P767."""
    groups = defaultdict(list)
    for at in among:
        if re.search(r"\d", names[at]):
            groups[re.sub(r"\d+", "0", fold(names[at]))].append(at)
    found = [group for group in groups.values() if len(group) >= MIN_FAMILY]
    for group in found:
        numbers = {at: re.findall(r"\d{1,9}", names[at]) for at in group}
        if all(len(number) == 1 for number in numbers.values()):
            group.sort(key=lambda at: int(numbers[at][0]))  # P2 before P10, however they were saved
    return found


def listed(names: Sequence[str], most: int = 12) -> str:
    shown = [name[:40] for name in names]
    if len(shown) > most:
        return f"{', '.join(shown[:4])} … {', '.join(shown[-2:])} ({len(shown)} in all)"
    return ", ".join(shown)
