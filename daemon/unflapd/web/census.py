"""The regions, sorted into the groups that the page and the metrics count."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from unflap.scorers.base import IDLE
from unflapd.engine.region import Region


class Census(NamedTuple):
    active: list[Region]  # in any state but `idle`
    idle: list[Region]
    undecided: list[Region]  # before their first decision
    offline: list[Region]

    @classmethod
    def of(cls, regions: Iterable[Region]) -> Self:
        census = active, idle, undecided, offline = cls([], [], [], [])
        for region in regions:
            if not region.online:
                offline.append(region)
            elif region.state == IDLE:
                idle.append(region)
            else:
                (undecided if region.state is None else active).append(region)
        return census
