"""`places`: a state for each window of the grid, so that a faint frame counts where the event is.

The states are idle, two openers, and then the windows, by size and row by row.

The decoder's first state is free, but a sequence is far likelier to start idle than in any one
window. The openers say so. They are copies of idle that only a first frame can be in, and that
get the odds back: one on that frame's cost, for a sequence that ends there, and one on the step
to the next frame, for when the first is missing and its costs are ignored.
"""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from unflap.arrays import Box, Floats, Ints, Memory
from unflap.compiled import inlined, kernel
from unflap.decoding.transitions import Transitions
from unflap.errors import InputError
from unflap.example import Example
from unflap.scorers import places_fit
from unflap.scorers.base import TWO_LABELS, Scorer
from unflap.scorers.fitting import changes, check_numbers, labelled
from unflap.scorers.windows import LARGEST_SIDE, SMALLEST_SIDE, windows

FIRST_WINDOW = 3
_HEADROOM = 3.0  # z-scores are clipped this far beyond the strong lift, to tame a wild pixel


class Places(Scorer, frozen=True, kw_only=True, tag="places"):
    """An event lifts one window, faintly or strongly. An idle frame may hold a strong speck."""

    settings: ClassVar[tuple[str, ...]] = ("threshold",)

    centre: tuple[float, ...]  # of each pixel when idle, row by row
    spread: tuple[float, ...]
    lifts: tuple[float, float]  # faint and strong, in spreads
    faint: float  # the share of active frames that are faint
    speck: float  # the share of idle frames that hold a speck
    enter: float  # the chance per frame that an event starts
    leave: float  # that it ends
    move: float  # that it goes on in another window
    threshold: float = 0.0  # the log odds of an event at which a frame is a toss-up

    def __post_init__(self) -> None:
        shape = self.shape or ()
        windows(shape)
        check_numbers("centre", self.centre, math.prod(shape))
        check_numbers("spread", self.spread, math.prod(shape), low=1e-100)
        check_numbers(
            "lifts", self.lifts, 2, low=-2 * places_fit.MAX_LIFT, high=2 * places_fit.MAX_LIFT
        )
        for name in ("faint", "speck", "enter", "leave"):
            check_numbers(name, getattr(self, name), low=1e-12, high=1 - 1e-12)
        check_numbers("move", self.move, low=1e-12, high=0.5)
        check_numbers("threshold", self.threshold)

    @classmethod
    def fit(cls, examples: Sequence[Example], labels: tuple[str, ...] = TWO_LABELS) -> Self:
        """Learn from frame labels alone: where each event was is worked out on the way."""
        if len(labels) != 2:
            raise InputError(f"places takes two labels, found {len(labels)}; try bayes")
        frames, truth = labelled(examples, labels)
        windows(frames.shape[1:])
        centre, spread = places_fit.background(frames, truth)
        mixture = places_fit.mixture(examples, centre, spread)
        counts = changes(examples, 2) + 0.5
        chances = counts / counts.sum(axis=1, keepdims=True)
        return cls(
            labels=labels,
            shape=frames.shape[1:],
            centre=tuple(centre.ravel().tolist()),
            spread=tuple(spread.ravel().tolist()),
            enter=float(chances[0, 1]),
            leave=float(chances[1, 0]),
            **mixture._asdict(),
        )

    def transitions(self, penalty: float) -> Transitions:
        """`penalty` multiplies the learned costs of starting, keeping and ending an event."""
        check_numbers("penalty", penalty, low=0)
        count = len(self._windows)
        rest, enter, leave, last = -penalty * np.log(
            [1 - self.enter, self.enter, self.leave, 1 - self.leave]
        )
        enter += math.log(count)
        stay, move = last - math.log(1 - self.move), last + math.log(count / self.move)
        never, odds = np.inf, self._idle_odds
        switch = [
            [rest, never, never, enter],
            [rest, never, never, enter],
            [rest - odds, never, never, enter - odds],
            [leave, never, never, move],
        ]
        labels = [0] * FIRST_WINDOW + [1] * count
        return Transitions.grouped([1, 1, 1, count], [rest, never, never, stay], switch, labels)

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        if frames.shape[1:] != self.shape:
            self.check(frames.shape[1:])
        costs = np.empty((len(frames), FIRST_WINDOW + len(self._windows)))
        _score(frames, *self._arrays, costs)
        return costs

    def box(self, state: int) -> Box | None:
        if state < FIRST_WINDOW:
            return None
        top, left, height, width = self._windows[state - FIRST_WINDOW].tolist()
        return top, left, height, width

    @functools.cached_property
    def _windows(self) -> Ints:
        return windows(self.shape or ())

    @property
    def _idle_odds(self) -> float:
        """The log odds of idle against any one window, before a frame is seen."""
        return math.log(len(self._windows) * self.leave / self.enter)

    @functools.cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        specks = (self._windows[:, 2:] == SMALLEST_SIDE).all(axis=1).sum()
        weights = np.log([self.faint, 1 - self.faint, 1 - self.speck, self.speck / specks])
        reach = max(map(abs, self.lifts)) + _HEADROOM
        numbers = np.array([*self.lifts, *weights, reach, self._idle_odds, self.threshold])
        return np.array([self.centre, 1 / np.array(self.spread)], np.float64), numbers


@inlined
def _either(a: float, b: float) -> float:
    """log(exp(a) + exp(b)) to within 0.06, at a small part of the cost."""
    near = 1 - abs(a - b) * (1 / 3.2)
    near = near if near > 0 else 0.0
    return (a if a > b else b) + math.log(2) * near * near


@kernel
def _score(frames: Floats, background: Floats, numbers: Floats, costs: Floats) -> None:
    """Window sums come from summed-area tables of each pixel's log likelihood ratios."""
    count, height, width = frames.shape
    faint, strong, if_faint, if_strong = numbers[0], numbers[1], numbers[2], numbers[3]
    if_clean, if_speck, reach = numbers[4], numbers[5], numbers[6]
    stride = width + 1
    size = (height + 1) * stride
    faints, strongs, scored = np.zeros(size), np.zeros(size), np.empty(size)
    for index in range(count):
        seen = False
        for row in range(height):
            faint_sum = strong_sum = 0.0
            for column in range(width):
                pixel, above = row * width + column, row * stride + column + 1
                z = (frames[index, row, column] - background[0, pixel]) * background[1, pixel]
                if z == z:
                    seen = True
                    z = min(max(z, -reach), reach)
                    faint_sum += faint * (z - faint / 2)
                    strong_sum += strong * (z - strong / 2)
                faints[above + stride] = faints[above] + faint_sum
                strongs[above + stride] = strongs[above] + strong_sum
        state, speck = FIRST_WINDOW, -np.inf
        for tall in range(SMALLEST_SIDE, min(LARGEST_SIDE, height) + 1):
            for wide in range(SMALLEST_SIDE, min(LARGEST_SIDE, width) + 1):
                # One flat loop vectorises. It also scores windows that wrap round, unused below.
                down, across = np.uint64(tall * stride), np.uint64(wide)
                for at in range(np.uint64(size - tall * stride - wide)):
                    right, below, far = at + across, at + down, at + down + across
                    a = faints[far] - faints[below] - faints[right] + faints[at]
                    b = strongs[far] - strongs[below] - strongs[right] + strongs[at]
                    scored[at] = -_either(a + if_faint, b + if_strong)
                for top in range(height - tall + 1):
                    source, target = np.uint64(top * stride), np.uint64(state)
                    for left in range(np.uint64(width - wide + 1)):
                        costs[index, target + left] = scored[source + left]
                    state += width - wide + 1
        down, across = np.uint64(SMALLEST_SIDE * stride), np.uint64(SMALLEST_SIDE)
        for top in range(height - SMALLEST_SIDE + 1):
            for at in range(np.uint64(top * stride), np.uint64((top + 1) * stride) - across):
                right, below, far = at + across, at + down, at + down + across
                b = strongs[far] - strongs[below] - strongs[right] + strongs[at]
                speck = b if b > speck else speck
        idle = -_either(if_clean, if_speck + speck) - numbers[8]
        costs[index, 0], costs[index, 1], costs[index, 2] = idle, idle - numbers[7], idle
        if not seen:
            for state in range(costs.shape[1]):
                costs[index, state] = np.nan
