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
from unflap.scorers.fitting import as_field, check_numbers, count_transitions, labelled
from unflap.scorers.lanes import higher
from unflap.scorers.windows import LARGEST_SIDE, SMALLEST_SIDE, check_grid, is_smallest, windows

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
        check_grid(shape)
        check_numbers("centre", self.centre, math.prod(shape))
        check_numbers("spread", self.spread, math.prod(shape), low=1e-100)
        max_lift = 2 * places_fit.MAX_LIFT
        check_numbers("lifts", self.lifts, 2, low=-max_lift, high=max_lift)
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
        check_grid(frames.shape[1:])
        centre, spread = places_fit.fit_background(frames, truth)
        mixture = places_fit.fit_mixture(examples, centre, spread)
        counts = count_transitions(examples, 2) + 0.5  # so that no chance is 0 or 1
        chances = counts / counts.sum(axis=1, keepdims=True)
        return cls(
            labels=labels,
            shape=frames.shape[1:],
            centre=as_field(centre),
            spread=as_field(spread),
            lifts=mixture.lifts,
            faint=mixture.faint,
            speck=mixture.speck,
            enter=float(chances[0, 1]),
            leave=float(chances[1, 0]),
            move=mixture.move,
        )

    def transitions(self, penalty: float) -> Transitions:
        """`penalty` multiplies the learned costs of starting, keeping and ending an event."""
        check_numbers("penalty", penalty, low=0)
        window_count = len(self._windows)
        chances = [1 - self.enter, self.enter, self.leave, 1 - self.leave]
        stay_idle, enter_any, leave, stay_active = -penalty * np.log(chances)
        enter = enter_any + math.log(window_count)
        stay_in_window = stay_active - math.log(1 - self.move)
        move = stay_active + math.log(window_count / self.move)
        never = np.inf
        odds = self._idle_odds

        # The groups are idle, the first opener, the second opener, and the windows.
        sizes = [1, 1, 1, window_count]
        stay = [stay_idle, never, never, stay_in_window]
        switch = [
            [stay_idle, never, never, enter],
            [stay_idle, never, never, enter],
            [stay_idle - odds, never, never, enter - odds],
            [leave, never, never, move],
        ]
        labels = [0] * FIRST_WINDOW + [1] * window_count
        return Transitions.grouped(sizes, stay, switch, labels)

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        if frames.shape[1:] != self.shape:
            self.check(frames.shape[1:])
        costs = np.empty((len(frames), FIRST_WINDOW + len(self._windows)))
        _score(frames, self._background, self._parameters, costs)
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
    def _background(self) -> Floats:
        """(2, pixels): each pixel's centre, and one over its spread."""
        return np.array([self.centre, 1 / np.array(self.spread)], np.float64)

    @functools.cached_property
    def _parameters(self) -> Floats:
        """In one array, since each argument of a kernel adds to the cost of calling it."""
        speck_windows = is_smallest(self._windows).sum()
        priors = [self.faint, 1 - self.faint, 1 - self.speck, self.speck / speck_windows]
        z_limit = max(map(abs, self.lifts)) + _HEADROOM
        return np.array([*self.lifts, *np.log(priors), z_limit, self._idle_odds, self.threshold])


@kernel
def _score(frames: Floats, background: Floats, parameters: Floats, costs: Floats) -> None:
    """Fill `costs` (N, K) for `frames` (N, H, W).

    Each pixel has a log likelihood ratio for a faint lift, and one for a strong lift. Each kind
    goes into a flat summed-area table (H + 1, W + 1), from which any window's sum takes four reads.
    Indices into the tables are unsigned: a check for negative ones keeps a loop from vectorising.
    """
    faint_lift = parameters[0]
    strong_lift = parameters[1]
    faint_prior = parameters[2]  # the priors are logs
    strong_prior = parameters[3]
    clean_prior = parameters[4]
    speck_prior = parameters[5]
    z_limit = parameters[6]
    idle_odds = parameters[7]
    threshold = parameters[8]

    frame_count, height, width = frames.shape
    stride = width + 1
    table_size = (height + 1) * stride
    faint_table = np.zeros(table_size)
    strong_table = np.zeros(table_size)
    corner_costs = np.empty(table_size)  # of the windows of one size, by their top left corner
    for frame in range(frame_count):
        has_value = False
        for row in range(height):
            faint_sum = strong_sum = 0.0
            for column in range(width):
                pixel = row * width + column
                z = (frames[frame, row, column] - background[0, pixel]) * background[1, pixel]
                if z == z:
                    has_value = True
                    z = min(max(z, -z_limit), z_limit)
                    faint_sum += faint_lift * (z - faint_lift / 2)
                    strong_sum += strong_lift * (z - strong_lift / 2)
                above = row * stride + column + 1
                faint_table[above + stride] = faint_table[above] + faint_sum
                strong_table[above + stride] = strong_table[above] + strong_sum
        if not has_value:
            for state in range(costs.shape[1]):
                costs[frame, state] = np.nan
            continue

        state = FIRST_WINDOW
        for window_height in range(SMALLEST_SIDE, min(LARGEST_SIDE, height) + 1):
            for window_width in range(SMALLEST_SIDE, min(LARGEST_SIDE, width) + 1):
                down = np.uint64(window_height * stride)
                across = np.uint64(window_width)
                # One flat loop vectorises. It also scores windows that wrap round, unused below.
                for corner in range(np.uint64(table_size) - down - across):
                    faint = _window_sum(faint_table, corner, down, across) + faint_prior
                    strong = _window_sum(strong_table, corner, down, across) + strong_prior
                    corner_costs[corner] = -_log_add(faint, strong)
                windows_per_row = width - window_width + 1
                for top in range(height - window_height + 1):
                    first_corner = np.uint64(top * stride)
                    first_state = np.uint64(state)
                    for left in range(np.uint64(windows_per_row)):
                        costs[frame, first_state + left] = corner_costs[first_corner + left]
                    state += windows_per_row

        speck = _likeliest_speck(strong_table, height, stride)
        idle_cost = -_log_add(clean_prior, speck_prior + speck) - threshold
        costs[frame, 0] = idle_cost
        costs[frame, 1] = idle_cost - idle_odds  # the first opener
        costs[frame, 2] = idle_cost  # the second gets the odds back on its next step


@inlined
def _likeliest_speck(strong_table: Floats, height: int, stride: int) -> float:
    """The highest log likelihood ratio of a strong lift in one of the smallest windows."""
    down = np.uint64(SMALLEST_SIDE * stride)
    across = np.uint64(SMALLEST_SIDE)
    best_ratio = -np.inf
    for top in range(height - SMALLEST_SIDE + 1):
        row_start = np.uint64(top * stride)
        row_end = np.uint64((top + 1) * stride)
        for corner in range(row_start, row_end - across):
            best_ratio = higher(best_ratio, _window_sum(strong_table, corner, down, across))
    return best_ratio


@inlined
def _window_sum(table: Floats, corner: int, down: np.uint64, across: np.uint64) -> float:
    """The sum from `corner` to the entry that is `down + across` further on in the table."""
    below = corner + down
    total: float = table[below + across] - table[below] - table[corner + across] + table[corner]
    return total


@inlined
def _log_add(first: float, second: float) -> float:
    """log(exp(first) + exp(second)) to within 0.06, at a small part of the cost."""
    closeness = higher(0.0, 1 - abs(first - second) * (1 / 3.2))
    return higher(second, first) + math.log(2) * closeness * closeness
