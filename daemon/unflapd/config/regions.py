"""Checks on the sources of a config together: what each is fine with alone may still clash.

A pattern names its regions only when messages come, so it may join any region. The checks
therefore refuse only what could not work whichever regions the patterns name.
"""

from collections import defaultdict
from collections.abc import Sequence

from unflap import InputError
from unflapd.config import topics
from unflapd.config.source import Source


def check_together(sources: Sequence[Source]) -> None:
    """Refuse sources that get in each other's way, and regions that could never be active."""
    _check_no_duplicates(sources)
    by_region = defaultdict(list)
    for source in sources:
        for name in source.regions({}):
            by_region[name].append(source)

    patterns = [source for source in sources if source.naming_levels]
    starters_of_all = _most_starters(sources)
    starters_of_patterns = _most_starters(patterns)
    pattern_can_hold = any(map(_can_hold, patterns))
    for name, members in by_region.items():
        is_pattern = bool(members[0].naming_levels)
        if is_pattern:
            starters = starters_of_all
        else:
            fixed = [source for source in members if not source.naming_levels]
            starters = _most_starters(fixed) + starters_of_patterns
        if not starters:
            raise InputError(
                f"no source can start {name!r}: all are conditions or have on_after = 'never'"
            )
        if not is_pattern:
            _check_one_house(name, members)
        if not pattern_can_hold:
            _check_hold_for(name, members)
        _check_agree(name, members, starters)


def _check_no_duplicates(sources: Sequence[Source]) -> None:
    by_reading: dict[object, Source] = {}
    for source in sources:
        reading = source.field, source.select, _naming(source)
        earlier = by_reading.setdefault(reading, source)
        if earlier is not source:
            raise InputError(
                f"the sources {earlier.topic!r} and {source.topic!r} name the same regions "
                'from the same readings; give one of them another, such as region = "{region}-2"'
            )


def _check_one_house(name: str, members: list[Source]) -> None:
    houses = {source.house for source in members if source.house}
    if len(houses) > 1:
        raise InputError(f"the sources of {name!r} differ in house; a region is in only one")


def _check_hold_for(name: str, members: list[Source]) -> None:
    has_hold_for = any(source.hold_for is not None for source in members)
    if has_hold_for and not any(map(_can_hold, members)):
        raise InputError(f'{name!r} has hold_for, but neither a house nor a role = "door"')


def _check_agree(name: str, members: list[Source], starters: float) -> None:
    values = {source.agree for source in members if source.agree}
    if len(values) > 1:
        raise InputError(f"the sources of {name!r} differ in agree; set it on one of them")
    agree = max(values, default=1)
    if agree > starters:
        raise InputError(
            f"{name!r} has agree = {agree}, but at most {starters:g} input(s) that can start it"
        )


def _naming(source: Source) -> tuple[str, ...]:
    """Equal for sources that give the same topics the same regions, whatever they call a level."""
    levels = source.topic.split("/")
    positions = {level: f"{{{position}}}" for position, level in enumerate(levels)}
    return topics.subscription(source.topic), *source.regions(positions)


def _most_starters(sources: Sequence[Source]) -> float:
    """How many inputs that can start it these sources could give one region."""
    return sum(source.most_inputs for source in sources if source.can_start)


def _can_hold(source: Source) -> bool:
    return source.house is not None or source.role == "door"
