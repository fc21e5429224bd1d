"""Viterbi decoding in continuous time.

While a reading stands, each label's cost grows at a constant rate, and a change costs `PENALTY`.
The cheapest path then changes only where a reading does, so a stretch of constant rates is one
frame however long it lasts. This is the step of `kernels`, with two differences that time allows.
A survivor is kept as its list of changes rather than as a backpointer for each frame, so a long
wait needs neither a lag nor memory. And the moment at which a survivor dies can be solved for, so
a caller sets one timer for `due` rather than ticking.

With two labels it comes down to a `level` between 0 and 1. Evidence moves the level, the label
changes when it reaches the other end, and the change is dated to when it last left its own.
`series` is the same step for a whole series at once. `cheapest_path` checks both: it decodes
offline with `viterbi`, which shares no code with them.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from unflap.arrays import Floats, Ints
from unflap.decoding.offline import viterbi
from unflap.decoding.transitions import Transitions
from unflap.evidence import NO_LABEL

PENALTY = 0.5  # there and back costs 1, which is one `on_after` of a sure reading
MAX_OPEN_CHANGES = 64  # only three or more labels can leave that many undecided

Rates = tuple[float, ...]  # how much each label's cost grows in a second; one of them is 0
Path = tuple[tuple[int, Any], ...]  # undecided changes: each a label, and its stretch's stamp

TOLERANCE = 1e-6  # 3 s and 2 s must add up to a delay of 5 s, whatever the rounding
DECISIVE = 4 * PENALTY  # a stretch that costs more than this changes nothing further
_NEARLY_PENALTY = PENALTY - TOLERANCE
_NEARLY_ZERO = TOLERANCE**2


class Change(NamedTuple):
    label: int
    stamp: Any  # of the stretch with which the change began
    clock: float  # when it was decided
    forced: bool = False


class TimedDecoder(msgspec.Struct, gc=False):
    """One region. `reach` a moment, and then `push` the rates that hold from there on."""

    costs: list[float]  # of each label's survivor, above the cheapest: from 0 to PENALTY
    label: int  # the last one decided, or NO_LABEL
    rested: int  # the last one to have been the only survivor. With two labels, that is `label`
    rates: Rates
    stamp: Any = None  # the caller's, for the present stretch
    paths: list[Path] = []  # each label's survivor; empty at rest, when nothing is undecided
    clock: float = 0.0  # up to when `costs` reach
    due: float = math.inf  # when a survivor next dies, and so a change may be decided

    @classmethod
    def start(cls, labels: int, label: int = 0) -> Self:
        """At rest on `label`. With NO_LABEL, the first label is free."""
        costs = [0.0] * labels
        if label != NO_LABEL:
            costs = [PENALTY] * labels
            costs[label] = 0.0
        return cls(costs, label, label, (0.0,) * labels)

    def reach(self, clock: float) -> list[Change]:
        """It is now `clock`. Returns the changes that have been decided by then."""
        changes = []
        while self.paths and self.clock < clock:
            if self.due <= clock:
                seconds = self._wait()
                self.clock = self.due
            else:
                seconds = clock - self.clock
                self.clock = clock
            changes += self._step(seconds)
            self._schedule()
        if self.clock < clock:
            self.clock = clock
        return changes

    def push(self, rates: Rates, stamp: Any) -> list[Change]:
        """From now on, costs grow at `rates`. Returns the changes that this decides at once."""
        if rates == self.rates:
            return []
        self.rates = rates
        self.stamp = stamp
        was_resting = not self.paths
        if was_resting:
            if self.label == NO_LABEL:
                self.paths = [((label, stamp),) for label in range(len(rates))]
            elif rates[self.label]:
                self.paths = [()] * len(rates)
            else:
                return []
        may_switch = max(self.costs) >= _NEARLY_PENALTY
        if may_switch:
            self._branch()
        changes = []
        instant = rates.count(math.inf)  # an infinite rate needs no time
        if instant == len(rates) - 1:
            changes = self._follow(rates.index(0.0), forced=False)
        elif instant or (may_switch and not was_resting):
            changes = self._step(0.0)
        self._schedule()
        return changes

    def flush(self) -> list[Change]:
        """End the sequence on the cheapest path, and rest there."""
        changes = self.push((0.0,) * len(self.costs), self.stamp)
        if self.paths:
            changes += self._follow(self.costs.index(0.0), forced=False)
        return changes

    @property
    def level(self) -> float:
        """From 0, at rest on the first of two labels, to 1, at rest on the second.

        With more labels, it is how far the nearest other one has come towards replacing `label`.
        """
        costs = self.costs
        if len(costs) == 2:
            return costs[0] - costs[1] + PENALTY
        current = max(self.label, 0)
        other_costs = costs[:current] + costs[current + 1 :]
        return costs[current] - min(other_costs) + PENALTY

    @property
    def open_stamps(self) -> list[Any]:
        """The stretches with which the undecided changes began."""
        stamps = []
        for path, cost, rate in zip(self.paths, self.costs, self.rates, strict=False):
            is_alive = cost < PENALTY or not rate
            if path and is_alive:
                _, stamp = path[0]
                stamps.append(stamp)
        return stamps

    def _branch(self) -> None:
        """A label that is a whole penalty behind may switch from the cheapest, as of now."""
        cheapest = self.paths[self.costs.index(0.0)]
        for label, cost in enumerate(self.costs):
            if cost >= PENALTY:
                self.paths[label] = (*cheapest, (label, self.stamp))

    def _step(self, seconds: float) -> list[Change]:
        """Add a stretch's costs, and let each label switch from the cheapest where that pays."""
        costs = self.costs
        rates = self.rates
        paths = self.paths
        leader = 0
        lowest = math.inf
        leading_rate = math.inf
        for label, rate in enumerate(rates):
            cost = costs[label] + (DECISIVE if rate == math.inf else rate * seconds)
            costs[label] = cost
            if cost < lowest or (cost == lowest and rate < leading_rate):
                leader = label
                lowest = cost
                leading_rate = rate
        survivors = 0
        for label, rate in enumerate(rates):
            cost = costs[label] - lowest
            if cost >= _NEARLY_PENALTY and (cost >= PENALTY or rate >= leading_rate):
                costs[label] = PENALTY
                paths[label] = (*paths[leader], (label, self.stamp))
            else:
                costs[label] = cost if cost > _NEARLY_ZERO else 0.0
                survivors += 1
        if survivors == 1 and not leading_rate:
            return self._follow(leader, forced=False)
        if len(paths[leader]) > MAX_OPEN_CHANGES:
            return self._follow(leader, forced=True)
        return self._decide_shared_changes()

    def _decide_shared_changes(self) -> list[Change]:
        """The changes with which all survivors begin are certain."""
        changes = []
        while () not in self.paths:
            first_change = self.paths[0][0]
            if any(path[0] != first_change for path in self.paths):
                break
            self.label, stamp = first_change
            changes.append(Change(self.label, stamp, self.clock))
            self.paths = [path[1:] for path in self.paths]
        return changes

    def _schedule(self) -> None:
        if not self.paths:
            self.due = math.inf
            return
        self.due = self.clock + self._wait()
        if self.due <= self.clock:  # a tiny wait is lost in a large clock, and `reach` would spin
            self.due = math.nextafter(self.clock, math.inf)

    def _wait(self) -> float:
        """Seconds until some label falls a whole penalty behind another."""
        costs = self.costs
        rates = self.rates
        wait = math.inf
        for label, rate in enumerate(rates):
            if not rate:
                continue
            cost = costs[label]
            if cost >= PENALTY and rate >= self._leading_rate():  # it has fallen behind already
                continue
            for other, other_rate in enumerate(rates):
                if other_rate < rate:
                    until_behind = (PENALTY - cost + costs[other]) / (rate - other_rate)
                    if until_behind < wait:
                        wait = until_behind
        return wait

    def _leading_rate(self) -> float:
        _, rate = min(zip(self.costs, self.rates, strict=True))
        return rate

    def _follow(self, leader: int, forced: bool) -> list[Change]:
        """Decide one survivor's changes, and drop the others."""
        changes = []
        for label, stamp in self.paths[leader]:
            changes.append(Change(label, stamp, self.clock, forced))
        self.label = leader
        self.rested = leader
        self.costs = [PENALTY] * len(self.costs)
        self.costs[leader] = 0.0
        self.paths = []
        if self.rates[leader]:
            self.paths = [()] * len(self.costs)
            self._branch()
        return changes


def stretch_costs(rates: Floats, seconds: Floats) -> Floats:
    """The costs (T, K) of stretches that had `rates` (T, K) for `seconds` (T,)."""
    with np.errstate(invalid="ignore"):
        costs: Floats = np.fmin(rates * seconds[:, np.newaxis], DECISIVE)  # inf · 0 is decisive
    return costs


def cheapest_path(costs: Floats, start: Sequence[float], prefer: Ints | None = None) -> Ints:
    """The labels (T,) of stretches with these `costs` (T, K), after the running costs `start`.

    Whole seconds make ties common. Wherever the path `prefer` costs the same, it is taken.
    """
    table = np.vstack([start, costs])
    path = viterbi(table, Transitions.of(PENALTY, table.shape[1]))
    if prefer is None or not len(prefer):
        return path[1:]
    first_costs = table[0] + PENALTY * (np.arange(table.shape[1]) != prefer[0])
    preferred = np.r_[first_costs.argmin(), prefer]
    edges = np.flatnonzero(np.diff(np.r_[False, path != preferred, False]))
    for begin, end in edges.reshape(-1, 2).tolist():
        extra_cost = _span_cost(table, preferred, begin, end) - _span_cost(table, path, begin, end)
        if extra_cost <= 2 * TOLERANCE * (end - begin):
            path[begin:end] = preferred[begin:end]
    return path[1:]


def _span_cost(costs: Floats, path: Ints, begin: int, end: int) -> float:
    """Of the path's rows from `begin` up to `end`, with the changes into and out of them."""
    with_neighbours = path[max(begin - 1, 0) : end + 1]
    changes = np.count_nonzero(np.diff(with_neighbours))
    return float(costs[np.arange(begin, end), path[begin:end]].sum() + PENALTY * changes)
