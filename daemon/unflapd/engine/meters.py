"""Readings that depend on earlier ones. All moments here are on the region's clock.

`add` takes a number as it came. `read` gives the scores as of a moment, or None if there are none,
and the next moment at which they change by themselves.
"""

import math
from typing import NamedTuple, TypeAlias

import msgspec

from unflapd.config.source import CYCLE
from unflapd.engine.cycle import Cycle
from unflapd.engine.feed import Feed

_POINTS = 64  # kept of a span, so that a quick sensor does not grow the state
_DIGITS = 9  # from 60.4 to 65.4 is 5, though not in binary
_OVERDUE = 3.5  # times the last pause, which allows for two missed reports
_LONGEST_RHYTHM = 1800.0  # after a longer pause, there was only nothing to report
_LEFT_BEHIND = 600.0  # by default, a receiver this long silent while others speak has lost track


class Sample(NamedTuple):
    moment: float
    value: float


class Rise(msgspec.Struct, gc=False):
    """How much a value has risen over `change_over`.

    The rise stands until the next reading is overdue. After that, a sensor that reports changes
    has evidently stayed where it was, so the rise fades. One that sends samples is just silent.
    """

    past: list[Sample] = []  # the first is the one to compare with
    overdue: float = 0.0
    interrupted: bool = False  # nobody knows how quickly the value has risen since `past`

    def add(self, feed: Feed, value: float, now: float) -> None:
        past = self.past
        span = feed.source.change_over or 0.0
        pause = 0.0
        if past:
            pause = now - past[-1].moment
        self.overdue = now + _OVERDUE * min(pause, max(span, _LONGEST_RHYTHM))
        if self.interrupted:
            past.clear()
            self.interrupted = False
            self.overdue = now + span
        elif len(past) > 2 and past[-1].moment - past[-2].moment < span / _POINTS:
            past.pop()
        past.append(Sample(now, value))
        self._drop_old(span, now)

    def read(self, feed: Feed, now: float) -> tuple[list[float] | None, float]:
        past = self.past
        span = feed.source.change_over or 0.0
        fades_from = self.overdue
        if feed.reports == "samples":
            fades_from = math.inf
        if now >= fades_from:
            self._drop_old(span, now)
        if not past:
            return None, math.inf
        if len(past) == 1 and now < self.overdue:  # a gap is not a fall
            return None, self.overdue
        rise = round(past[-1].value - past[0].value, _DIGITS)
        changes_at = math.inf
        if len(past) > 1:
            changes_at = max(past[1].moment + span, fades_from)
        return [rise], changes_at

    def _drop_old(self, span: float, now: float) -> None:
        while len(self.past) > 1 and self.past[1].moment + span <= now:
            del self.past[0]


class Nearest(msgspec.Struct, gc=False):
    """The last number from each label's own topic. A label that has none is the worst."""

    latest: dict[int, Sample] = {}  # by label

    def add(self, feed: Feed, label: int, value: float, now: float) -> None:
        self.latest[label] = Sample(now, value)
        if feed.source.stale_after is None:
            self._drop(now, _LEFT_BEHIND)

    def read(self, feed: Feed, now: float) -> tuple[list[float] | None, float]:
        timeout = feed.source.stale_after or math.inf
        self._drop(now, timeout)
        if not self.latest:
            return None, math.inf
        scores = [math.nan] * len(feed.labels)
        for label, sample in self.latest.items():
            scores[label] = sample.value
        oldest = min(sample.moment for sample in self.latest.values())
        return scores, oldest + timeout

    def _drop(self, now: float, timeout: float) -> None:
        for label, sample in list(self.latest.items()):
            if sample.moment + timeout <= now:
                del self.latest[label]


Meter: TypeAlias = Rise | Nearest | Cycle


def new_meter(feed: Feed) -> Meter | None:
    if feed.source.model == CYCLE:
        return Cycle()
    if feed.source.by_label:
        return Nearest()
    if feed.source.change_over:
        return Rise()
    return None
