"""Which alerts would come, go or move under other settings."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Literal, NamedTuple

from unflapd.engine import Alert

# A timer's time is read off the wall clock when it fires, so a replay's may differ a little.
_SAME_MOMENT = 0.06

Kind = Literal["come", "go", "move", "same"]


class AlertChange(NamedTuple):
    kind: Kind
    alert: Alert  # as it was before, unless it comes
    after: Alert | None = None  # where it moves


class Difference(NamedTuple):
    come: list[Alert]
    go: list[Alert]
    move: list[tuple[Alert, Alert]]
    same: int

    @property
    def changes(self) -> int:
        return len(self.come) + len(self.go) + len(self.move)


class _Stay(NamedTuple):
    alert: Alert
    end: float  # of its state


def difference(before: Iterable[Alert], after: Iterable[Alert], start: float) -> Difference:
    """Among any regions, from `start` on."""
    old = by_region(before)
    new = by_region(after)
    changes: list[AlertChange] = []
    for region in old | new:
        changes += compare_alerts(old[region], new[region], start)
    changes.sort(key=lambda change: (change.alert.decided, change.alert.region))

    come = []
    go = []
    move = []
    same = 0
    for kind, alert, moved in changes:
        if moved:
            move.append((alert, moved))
        elif kind == "come":
            come.append(alert)
        elif kind == "go":
            go.append(alert)
        else:
            same += 1
    return Difference(come, go, move, same)


def by_region(alerts: Iterable[Alert]) -> defaultdict[str, list[Alert]]:
    grouped = defaultdict(list)
    for alert in alerts:
        grouped[alert.region].append(alert)
    return grouped


def compare_alerts(
    before: Iterable[Alert], after: Iterable[Alert], start: float, end: float = math.inf
) -> Iterator[AlertChange]:
    """One region's, as they come. An alert has moved if one of the same state overlaps it."""

    def is_in_span(alert: Alert | None) -> bool:
        return alert is not None and alert.decided >= start and alert.time <= end

    for old, new in _pairs(_stays(before), _stays(after)):
        if not (is_in_span(old) or is_in_span(new)):
            continue
        if old and new and near(old.time, new.time) and near(old.decided, new.decided):
            yield AlertChange("same", old)
        elif old and new:
            yield AlertChange("move", old, new)
        elif old:
            yield AlertChange("go", old)
        elif new:
            yield AlertChange("come", new)


def near(first: float, second: float) -> bool:
    return abs(first - second) <= _SAME_MOMENT


def _stays(alerts: Iterable[Alert]) -> Iterator[_Stay]:
    for alert, following in pairwise(chain(alerts, [None])):
        if alert:
            yield _Stay(alert, following.time if following else math.inf)


def _pairs(
    before: Iterator[_Stay], after: Iterator[_Stay]
) -> Iterator[tuple[Alert | None, Alert | None]]:
    old = next(before, None)
    new = next(after, None)
    while old or new:
        if old and new and _match(old, new):
            yield old.alert, new.alert
            old = next(before, None)
            new = next(after, None)
        elif old and (new is None or _is_over_first(old, new)):
            yield old.alert, None
            old = next(before, None)
        elif new:
            yield None, new.alert
            new = next(after, None)


def _match(old: _Stay, new: _Stay) -> bool:
    if old.alert.state != new.alert.state:
        return False
    if near(old.alert.time, new.alert.time):
        return True
    return min(old.end, new.end) - max(old.alert.time, new.alert.time) > _SAME_MOMENT


def _is_over_first(old: _Stay, new: _Stay) -> bool:
    if near(old.end, new.end):
        return old.alert.time < new.alert.time
    return old.end < new.end
