"""Readings that depend on earlier ones. A meter is part of its input's stored form.

`add` takes a number as it came. `read` gives the evidence as of a clock, and the next clock at
which that changes by itself.
"""

import math
from typing import TypeAlias

import msgspec
import numpy as np

from unflapd.config.source import CYCLE
from unflapd.engine.cycle import Cycle
from unflapd.engine.feed import Evidence, Feed
from unflapd.messages import Message

_POINTS = 64  # kept of a span, so that a quick sensor does not grow the state
_DIGITS = 9  # from 60.4 to 65.4 is 5, though not in binary
_LEFT_BEHIND = 600.0  # by default, a receiver this long silent while others speak has lost track


class Rise(msgspec.Struct, tag="rise", gc=False):
    """How much a value has risen over `change_over`."""

    past: list[tuple[float, float]] = []  # clocks and values; the first is the one to compare with
    behind: float = 0.0  # how far the clock was behind the time at the last reading

    def skip_gap(self, feed: Feed, message: Message, was_live: bool) -> None:
        """Nobody knows how quickly the value rose while its device or the daemon was away."""
        before, self.behind = self.behind, message.time - message.clock
        if not was_live or self.behind - before > (feed.source.change_over or 0.0):
            self.past.clear()

    def add(self, feed: Feed, value: float, clock: float) -> None:
        past, spacing = self.past, (feed.source.change_over or 0.0) / _POINTS
        if len(past) > 2 and past[-1][0] - past[-2][0] < spacing:
            past.pop()
        past.append((clock, value))

    def read(self, feed: Feed, clock: float) -> tuple[Evidence | None, float]:
        past, span = self.past, feed.source.change_over or 0.0
        while len(past) > 1 and past[1][0] + span <= clock:
            del past[0]
        if not past:
            return None, math.inf
        changes = past[1][0] + span if len(past) > 1 else math.inf
        rise = round(past[-1][1] - past[0][1], _DIGITS)
        return feed.strength(rise), changes


class Nearest(msgspec.Struct, tag="nearest", gc=False):
    """The last number from each label's own topic. A label that has none is the worst."""

    latest: dict[int, tuple[float, float]] = {}  # by label: the clock, and the value

    def add(self, feed: Feed, label: int, value: float, clock: float) -> None:
        self.latest[label] = clock, value
        if feed.source.stale_after is None:
            self._drop(clock, _LEFT_BEHIND)

    def read(self, feed: Feed, clock: float) -> tuple[Evidence | None, float]:
        patience = feed.source.stale_after or math.inf
        self._drop(clock, patience)
        values = np.full((1, len(feed.labels)), np.nan)
        for label, (_, value) in self.latest.items():
            values[0, label] = value
        oldest = min((heard for heard, _ in self.latest.values()), default=math.inf)
        return feed.evidence(feed.model.costs(values)), oldest + patience

    def _drop(self, clock: float, patience: float) -> None:
        self.latest = {
            label: each for label, each in self.latest.items() if each[0] + patience > clock
        }


Meter: TypeAlias = Rise | Nearest | Cycle


def new_meter(feed: Feed) -> Meter | None:
    if feed.source.model == CYCLE:
        return Cycle()
    if feed.source.by_label:
        return Nearest()
    return Rise() if feed.source.change_over else None
