"""Viterbi decoding in continuous time.

While a reading stands, each label's cost grows at a constant rate, and a change costs `PENALTY`.
The cheapest path then changes only where a reading does, so a stretch of constant rates is one
frame however long it lasts. This is the step of `kernels`, with two differences that time allows.
A survivor is kept as its list of changes rather than as a backpointer for each frame, so a long
wait needs neither a lag nor memory. And the moment at which a survivor dies can be solved for, so
a caller sets one timer for `due` rather than ticking.

With two labels it comes down to a `level` between 0 and 1. Evidence moves the level, the label
changes when it reaches the other end, and the change is dated to when it last left its own.
`cheapest_path` is the same decoding done offline by `viterbi`, which shares no code with this.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np

from unflap.arrays import Floats, Ints
from unflap.compiled import inlined
from unflap.decoding.offline import viterbi
from unflap.decoding.transitions import Transitions

PENALTY = 0.5  # there and back costs 1, which is one `on_after` of a sure reading
MAX_OPEN_CHANGES = 64  # only three or more labels can leave that many undecided
LONE_SAMPLE = 0.9  # of a change is the most that one sample counts, so that it takes a second

Rates = tuple[float, ...]  # how much each label's cost grows in a second; one of them is 0
Path = tuple[tuple[int, Any], ...]  # undecided changes: each a label, and its stretch's stamp

TOLERANCE = 1e-6  # 3 s and 2 s must add up to a delay of 5 s, whatever the rounding
_BAND_EDGE = 1 + 1e-9  # 0.8 is within 0.1 of 0.7, though not in binary
DECISIVE = 4 * PENALTY  # a stretch that costs more than this changes nothing further


class Change(NamedTuple):
    label: int
    stamp: Any  # of the stretch with which the change began
    clock: float  # when it was decided
    forced: bool = False


@inlined
def strength(over: float, scale: float, hysteresis: float, sharp: bool) -> float:
    """From -1 (surely off) to 1 (surely on), for a reading that is `over` its threshold."""
    if not abs(over) > hysteresis * _BAND_EDGE:  # or it is missing
        return 0.0
    over = 2 * over / scale
    if over > 0:
        return 1.0 if sharp or over > 1 else over
    return -1.0 if sharp or over < -1 else over


@inlined
def per_second(strength: float, delay: float) -> float:
    """The rate at which evidence of this strength counts. With no delay, an instant is enough."""
    if not strength:
        return 0.0
    return strength / delay if delay else math.inf


@inlined
def two_rates(strength: float, on_after: float, off_after: float) -> Rates:
    """The rates of idle and active, for a strength from -1 (surely off) to 1 (surely on)."""
    if strength > 0:
        return per_second(strength, on_after), 0.0
    return 0.0, per_second(-strength, off_after)


class TimedDecoder(msgspec.Struct, omit_defaults=True, gc=False):
    """One region. All of it can be stored with msgspec, if its stamps can."""

    costs: list[float]  # of each label's survivor, above the cheapest: from 0 to PENALTY
    label: int | None  # the last one decided
    rates: Rates
    stamp: Any = None
    paths: list[Path] = []  # each label's survivor; empty at rest, when nothing is undecided
    clock: float = 0.0  # up to when `costs` reach
    due: float = math.inf  # when a survivor next dies, and so a change may be decided

    @classmethod
    def start(cls, labels: int, label: int | None = 0) -> Self:
        """At rest on `label`. With None, the first label is free."""
        costs = [0.0 if label in (each, None) else PENALTY for each in range(labels)]
        return cls(costs, label, (0.0,) * labels)

    @classmethod
    def midway(cls, costs: Sequence[float], label: int, stamp: Any) -> Self:
        """Go on from running costs that have been on their way from `label` since `stamp`."""
        decoder = cls(list(costs), label, (0.0,) * len(costs), stamp)
        decoder.paths = [() if each == label else ((each, stamp),) for each in range(len(costs))]
        decoder._step(0.0)
        return decoder

    def push(self, clock: float, rates: Rates, stamp: Any = None) -> list[Change]:
        """From `clock` on, costs grow at `rates`. Returns the changes decided by then."""
        changes = self.advance(clock) if clock >= self.due else []
        if rates == self.rates:
            return changes
        if self.paths:
            seconds, self.clock = clock - self.clock, clock
            changes += self._step(seconds)
        self.clock, self.rates, self.stamp = clock, rates, clock if stamp is None else stamp
        if was_resting := not self.paths:
            if self.label is None:
                self.paths = [((each, self.stamp),) for each in range(len(rates))]
            elif rates[self.label]:
                self.paths = [()] * len(rates)
            else:
                self.due = math.inf
                return changes
        self._branch()
        instant = rates.count(math.inf)  # an infinite rate needs no time
        if instant == len(rates) - 1:
            changes += self._follow(rates.index(0.0), forced=False)
        elif instant or not was_resting:
            changes += self._step(0.0)
        self.due = clock + self._wait()
        return changes

    def advance(self, clock: float) -> list[Change]:
        """Nothing new has come, and it is now `clock`."""
        changes = []
        while self.due <= clock and self.due < math.inf:
            seconds, self.clock = self._wait(), self.due
            changes += self._step(seconds)
            self.due = self.clock + self._wait()
        return changes

    def credit(self, seconds: float) -> None:
        """Let the present stretch have lasted this much longer than the clock says."""
        self.clock -= seconds
        self.due -= seconds

    def flush(self, clock: float) -> list[Change]:
        """End the sequence on the cheapest path, and rest there."""
        changes = self.push(clock, (0.0,) * len(self.costs))
        if self.paths:
            changes += self._follow(self.costs.index(0.0), forced=False)
        return changes

    def level(self, clock: float) -> float:
        """From 0, at rest on the first of two labels, to 1, at rest on the second.

        With more labels, it is how far the nearest rival has come towards replacing `label`.
        """
        costs = self._grown(clock - self.clock) if self.paths else self.costs
        own = 0 if len(costs) == 2 else self.label or 0
        rival = min(cost for each, cost in enumerate(costs) if each != own)
        return min(max(costs[own] - rival + PENALTY, 0.0), 1.0)

    @property
    def open_stamps(self) -> list[Any]:
        """The stretches with which the undecided changes began."""
        alive = zip(self.paths, self.costs, self.rates, strict=False)
        return [path[0][1] for path, cost, rate in alive if path and (cost < PENALTY or not rate)]

    def _branch(self) -> None:
        """A label that is a whole penalty behind may switch from the cheapest, as of now."""
        cheapest = self.paths[self.costs.index(0.0)]
        for each, cost in enumerate(self.costs):
            if cost >= PENALTY:
                self.paths[each] = (*cheapest, (each, self.stamp))

    def _grown(self, seconds: float) -> list[float]:
        return [
            cost + (DECISIVE if rate == math.inf else rate * seconds)
            for cost, rate in zip(self.costs, self.rates, strict=True)
        ]

    def _step(self, seconds: float) -> list[Change]:
        """Add a stretch's costs, and let each label switch from the cheapest where that pays."""
        rates, paths = self.rates, self.paths
        costs = self.costs = self._grown(seconds)
        low, leading_rate, leader = min(zip(costs, rates, range(len(costs)), strict=True))
        dead = 0
        for each, rate in enumerate(rates):
            cost = costs[each] - low
            if cost >= PENALTY or (cost >= PENALTY - TOLERANCE and rate >= leading_rate):
                cost, paths[each] = PENALTY, (*paths[leader], (each, self.stamp))
                dead += 1
            costs[each] = cost if cost > TOLERANCE**2 else 0.0
        if len(paths[leader]) > MAX_OPEN_CHANGES:
            return self._follow(leader, forced=True)
        changes = []
        while paths[leader] and all(path[:1] == paths[leader][:1] for path in paths):
            self.label, stamp = paths[leader][0]
            changes.append(Change(self.label, stamp, self.clock))
            paths = self.paths = [path[1:] for path in paths]
        if dead == len(paths) - 1 and not leading_rate:
            self.paths = []
        return changes

    def _wait(self) -> float:
        """Seconds until some label falls a whole penalty behind another."""
        wait = math.inf
        if self.paths:
            labels = list(zip(self.costs, self.rates, strict=True))
            _, leading_rate = min(labels)
            for cost, rate in labels:
                if rate and (cost < PENALTY or rate < leading_rate):
                    for other, slower in labels:
                        if slower < rate:
                            wait = min(wait, (PENALTY - cost + other) / (rate - slower))
        return wait

    def _follow(self, leader: int, forced: bool) -> list[Change]:
        """Decide one survivor's changes, and drop the others."""
        changes = [Change(label, stamp, self.clock, forced) for label, stamp in self.paths[leader]]
        self.label = leader
        self.costs, self.paths = [PENALTY] * len(self.costs), []
        self.costs[leader] = 0.0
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
    first = table[0] + PENALTY * (np.arange(table.shape[1]) != prefer[0])
    other = np.r_[first.argmin(), prefer]
    edges = np.flatnonzero(np.diff(np.r_[False, path != other, False]))
    for begin, end in edges.reshape(-1, 2).tolist():
        around = slice(max(begin - 1, 0), end + 1)
        own, rival = (
            table[np.arange(begin, end), labels[begin:end]].sum()
            + PENALTY * np.count_nonzero(np.diff(labels[around]))
            for labels in (path, other)
        )
        if rival <= own + 2 * TOLERANCE * (end - begin):
            path[begin:end] = other[begin:end]
    return path[1:]
