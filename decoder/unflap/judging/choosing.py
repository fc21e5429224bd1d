"""Choosing among candidate settings, and judging that choice on frames that had no say in it.

Settings need no refitting: each candidate has been run once and tallied fold by fold. To judge the
choice on one fold, it is made again from the tallies of the others.

With a few dozen episodes, the best of a thousand candidates is partly lucky. Three rules guard
against that:

- Within a grid, a tie goes to the candidate with the best neighbours, and then to the quickest.
- A later grid has more settings to get wrong, so it must win by a margin.
- The given settings stay unless the winner's neighbours beat them too, or it wins by far.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.judging.measures import TIE, Outcome
from unflap.judging.tallies import (
    DELAY_FRAMES,
    MENDED,
    TRUE_EPISODES,
    event_f1,
    mean_delay,
    objective,
)

# The leads that those rules ask for, in standard errors.
_LATER_GRID_LEAD = 0.3
_NEIGHBOURS_LEAD = 0.5
_FAR_LEAD = 3

_CONFIRMING_ROUNDS = 2  # a candidate that does worse than its estimate may lose its place
_PRICE_OF_A_CHANGE = 0.05  # the objective that changing one more setting must bring
_GIVEN = 0  # the number of the given settings among the candidates, where there are any

Settings = dict[str, float]
Grid = list[tuple[Settings, Floats]]  # every combination of some values, with its tally by fold
Confirm = Callable[[list[Settings]], list[Floats]]  # the true tallies of these candidates


class Limit(NamedTuple):
    """On the mean delay from a true onset to its alert."""

    most: float = np.inf
    column: int = DELAY_FRAMES  # or DELAY_SECONDS


NO_LIMIT = Limit()


@dataclass(frozen=True)
class Choice:
    settings: Settings  # chosen on all folds
    fitted: Outcome  # of those settings, on the frames that chose them
    held_out: Outcome  # of each fold, with the settings that the other folds chose
    in_time: bool  # whether any settings kept to the delay that was asked for


class Candidates:
    """The settings of one or more grids, numbered in one row."""

    def __init__(
        self, grids: Sequence[Grid], given: Floats | None = None, confirm: Confirm | None = None
    ) -> None:
        """`given` is the tally of the settings in use. Choosing those gives empty settings.

        If the grids' tallies are only estimates, `confirm` gives the true ones. A choice is then
        made of true tallies alone.
        """
        self._confirm = confirm
        self._has_given = given is not None
        self._settings: list[Settings] = []
        self._layouts: list[_Layout] = []
        tallies = []
        if given is not None:
            self._settings.append({})
            tallies.append(given)
        for grid in grids:
            first = len(self._settings)
            for settings, tally in grid:
                self._settings.append(settings)
                tallies.append(tally)
            self._layouts.append(_Layout(first, first + _neighbours(self._settings[first:])))

        self._tallies = np.array(tallies)  # (candidates, folds, COLUMNS)
        self._is_confirmed = np.full(len(tallies), confirm is None)
        if self._has_given:
            self._is_confirmed[_GIVEN] = True

    def choose(self, limit: Limit = NO_LIMIT) -> Choice:
        return self.choose_each([limit])[0]

    def choose_each(self, limits: Sequence[Limit]) -> list[Choice]:
        """Together, so that all that they need can be confirmed at once."""
        if self._confirm:
            for _ in range(_CONFIRMING_ROUNDS):
                self._confirm_picks(self._confirm, limits)
        return [self._choice(limit) for limit in limits]

    def _confirm_picks(self, confirm: Confirm, limits: Sequence[Limit]) -> None:
        is_picked = np.zeros_like(self._is_confirmed)
        for limit in limits:
            is_picked[self._picks(limit, only_confirmed=False)] = True
        numbers = np.flatnonzero(is_picked & ~self._is_confirmed)
        if numbers.size:
            self._tallies[numbers] = confirm([self._settings[number] for number in numbers])
            self._is_confirmed[numbers] = True

    def _choice(self, limit: Limit) -> Choice:
        *pick_of_fold, best = self._picks(limit, only_confirmed=True)
        folds = np.arange(len(pick_of_fold))
        delay = mean_delay(self._tallies[best].sum(axis=0), limit.column)
        return Choice(
            self._settings[best],
            fitted=Outcome.of(self._tallies[best]),
            held_out=Outcome.of(self._tallies[pick_of_fold, folds]),
            in_time=bool(delay <= limit.most),
        )

    def _picks(self, limit: Limit, only_confirmed: bool) -> list[int]:
        """The best without each fold, and then the best in all of them."""
        folds = np.arange(self._tallies.shape[1])
        everyone = np.ones_like(self._is_confirmed)
        picks = []
        for left_out in (*folds, None):
            pooled = self._tallies[:, folds != left_out].sum(axis=1)
            best = self._best(pooled, limit, everyone)
            if only_confirmed and not self._is_confirmed[best]:
                best = self._best(pooled, limit, self._is_confirmed)
            picks.append(best)
        return picks

    def _best(self, tallies: Floats, limit: Limit, is_eligible: Flags) -> int:
        """The best within the limit, or nearest to it. `tallies` has one for each candidate."""
        objectives = objective(tallies)
        delays = mean_delay(tallies, limit.column)
        is_allowed = _in_time(delays, limit, is_eligible)

        best = None
        neighbours_objective = 0.0
        for layout in self._layouts:
            winner = layout.winner(objectives, delays, is_allowed)
            if winner is None:
                continue
            if best is None or objectives[winner] > _to_beat(tallies[best], _LATER_GRID_LEAD):
                best = winner
                neighbours_objective = layout.mean_around(winner, objectives)
        if best is None:
            return _GIVEN
        if not (self._has_given and is_allowed[_GIVEN]):
            return best

        given = tallies[_GIVEN]
        cautious_objective = min(neighbours_objective, objectives[best])
        wins_with_neighbours = cautious_objective > _to_beat(given, _NEIGHBOURS_LEAD)
        if wins_with_neighbours or objectives[best] > _to_beat(given, _FAR_LEAD):
            return best
        return _GIVEN


class Mending(Candidates):
    """For labels that are what the settings in use decide, with a user's corrections.

    Those settings are right by definition everywhere else, so others are chosen only if they mend
    more corrections. Each setting that changes has a price, so that no other changes along with it.
    """

    def __init__(
        self, grids: Sequence[Grid], given: Floats, in_use: Settings, confirm: Confirm | None = None
    ) -> None:
        super().__init__(grids, given, confirm)
        self._prices = np.array([_price(settings, in_use) for settings in self._settings])

    def _best(self, tallies: Floats, limit: Limit, is_eligible: Flags) -> int:
        objectives = objective(tallies)
        mends_more = tallies[:, MENDED] > tallies[_GIVEN, MENDED]
        is_better = is_eligible & mends_more & (objectives > objectives[_GIVEN])
        if not is_better.any():
            return _GIVEN
        delays = mean_delay(tallies, limit.column)
        allowed = np.flatnonzero(_in_time(delays, limit, is_better))
        gains = objectives[allowed] - self._prices[allowed]
        return int(allowed[gains.argmax()])


class _Layout(NamedTuple):
    """Where one grid lies among all the candidates."""

    first: int  # the number of its first candidate
    neighbours: Ints  # a row of numbers for each of its candidates

    def winner(self, objectives: Floats, delays: Floats, is_allowed: Flags) -> int | None:
        stop = self.first + len(self.neighbours)
        tied = self.first + np.flatnonzero(is_allowed[self.first : stop])
        if not tied.size:
            return None
        tied = tied[_ties_with_best(objectives[tied])]
        neighbours = self.neighbours[tied - self.first]
        tied = tied[_ties_with_best(objectives[neighbours].mean(axis=1))]
        quickest_first = np.lexsort((-objectives[tied], delays[tied]))
        return int(tied[quickest_first[0]])

    def mean_around(self, number: int, objectives: Floats) -> float:
        """The mean objective of a candidate's neighbours, or its own if it has none."""
        others = set(self.neighbours[number - self.first].tolist()) - {number}
        if not others:
            return float(objectives[number])
        return float(objectives[list(others)].mean())


def _ties_with_best(objectives: Floats) -> Flags:
    is_tied: Flags = objectives >= objectives.max() - TIE
    return is_tied


def _in_time(delays: Floats, limit: Limit, is_eligible: Flags) -> Flags:
    """The eligible candidates that are within the limit or, if none is, the nearest."""
    longest = max(limit.most, delays[is_eligible].min())
    is_allowed: Flags = is_eligible & (delays <= longest)
    return is_allowed


def _to_beat(tally: Floats, lead: float) -> float:
    """The objective that leads this tally by so many standard errors of its event F1."""
    episodes = tally[TRUE_EPISODES]
    # One hit and one miss are added, since a perfect score on four episodes is far from certain.
    f1 = (float(event_f1(tally)) * episodes + 1) / (episodes + 2)
    standard_error = math.sqrt(f1 * (1 - f1) / (episodes + 2))
    return float(objective(tally)) + lead * standard_error + TIE


def _price(settings: Settings, in_use: Settings) -> float:
    """Of two values that do equally well, the one nearer to that in use is a little cheaper."""
    price = 0.0
    for name, value in settings.items():
        old_value = in_use.get(name, math.inf)
        if value == old_value:
            continue
        distance = 1.0
        if old_value < math.inf:
            distance = abs(value - old_value) / (abs(value) + abs(old_value))
        price += _PRICE_OF_A_CHANGE + TIE * distance
    return price


def _neighbours(candidates: Sequence[Settings]) -> Ints:
    """For each candidate, those one step away in one setting; itself at the end of a range."""
    positions = _positions(candidates)
    last_position = positions.max(axis=0)
    candidate_at = np.empty(last_position + 1, np.int64)
    candidate_at[tuple(positions.T)] = np.arange(len(candidates))

    steps_up = np.eye(candidate_at.ndim, dtype=np.int64)
    columns = []
    for step in (*steps_up, *-steps_up):
        beside = (positions + step).clip(0, last_position)
        columns.append(candidate_at[tuple(beside.T)])
    return np.column_stack(columns)


def _positions(candidates: Sequence[Settings]) -> Ints:
    """(candidates, axes): the rank of each value, with an axis for each setting that varies."""
    axes = []
    for name in candidates[0]:
        values = [settings[name] for settings in candidates]
        _, ranks = np.unique(values, return_inverse=True)
        if ranks.any():
            axes.append(ranks)
    if not axes:
        return np.zeros((len(candidates), 1), np.int64)
    return np.column_stack(axes)
