"""Which alerts would come, go or move under other settings."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from unflapd.history.entries import Published

# A timer's time is read off the wall clock when it fires, so a replay's differs a little.
_SAME_MOMENT = 0.06

_Run = tuple[Published, float]  # an alert, and when its state ended


class Move(NamedTuple):
    before: Published
    after: Published


class Difference(NamedTuple):
    come: list[Published]
    go: list[Published]
    move: list[Move]
    same: int

    @property
    def changes(self) -> int:
        return len(self.come) + len(self.go) + len(self.move)


def difference(
    before: Sequence[Published],
    after: Sequence[Published],
    start: float = -math.inf,
    end: float = math.inf,
) -> Difference:
    """An alert has moved if one of the same state overlaps it. Only those in the span count."""
    come, go, move, same = [], [], [], 0
    old_runs, new_runs = _runs(before), _runs(after)
    for key in old_runs.keys() | new_runs.keys():
        for old, new in _pairs(old_runs[key], new_runs[key]):
            if not any(each and each.decided >= start and each.time <= end for each in (old, new)):
                continue
            if old and new and near(old.time, new.time) and near(old.decided, new.decided):
                same += 1
            elif old and new:
                move.append(Move(old, new))
            elif old:
                go.append(old)
            elif new:
                come.append(new)
    move.sort(key=lambda each: _order(each.before))
    return Difference(sorted(come, key=_order), sorted(go, key=_order), move, same)


def _order(alert: Published) -> tuple[float, str]:
    return alert.decided, alert.region


def near(first: float, second: float) -> bool:
    return abs(first - second) <= _SAME_MOMENT


def _runs(alerts: Sequence[Published]) -> defaultdict[tuple[str, str], list[_Run]]:
    """By region and state, the last first."""
    runs = defaultdict(list)
    ends: dict[str, float] = {}
    for alert in reversed(alerts):
        runs[alert.region, alert.state].append((alert, ends.get(alert.region, math.inf)))
        ends[alert.region] = alert.time
    return runs


def _pairs(old: list[_Run], new: list[_Run]) -> Iterator[tuple[Published | None, Published | None]]:
    while old and new:
        (first, first_end), (second, second_end) = old[-1], new[-1]
        overlap = min(first_end, second_end) - max(first.time, second.time)
        if overlap > _SAME_MOMENT or near(first.time, second.time):
            yield old.pop()[0], new.pop()[0]
        elif first.time < second.time:
            yield old.pop()[0], None
        else:
            yield None, new.pop()[0]
    yield from ((alert, None) for alert, _ in old)
    yield from ((None, alert) for alert, _ in new)
