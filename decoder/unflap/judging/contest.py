"""Choosing among one method's settings, and judging that choice on frames that had no say in it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unflap.arrays import Floats, Ints
from unflap.judging import measures
from unflap.judging.measures import FRAMES, MATCHED, RIGHT, WAITED, Measures

Settings = dict[str, float]
LEVEL = 0.002  # a gain in merit this small is not worth a longer delay


@dataclass(frozen=True)
class Outcome:
    measures: Measures
    delay: float | None  # mean frames from a true onset to its alert; None if none was found
    merit: float  # what tuning maximises: event F1 plus accuracy

    @classmethod
    def of(cls, tallies: Ints) -> Self:
        """Pool the tallies (folds, 7)."""
        tally = tallies.sum(axis=0)
        delay = float(_delay(tally)) if tally[MATCHED] else None
        return cls(measures.summarise(tally), delay, float(_merit(tally)))


@dataclass(frozen=True)
class Choice:
    settings: Settings  # chosen on all folds
    fitted: Outcome  # of those settings, on the frames that chose them
    held_out: Outcome  # of each fold, with the settings that the other folds chose
    in_time: bool  # whether any settings kept to the delay that was asked for


class Contest:
    """The tally in every fold of every candidate on a full grid of settings."""

    def __init__(self, entries: Iterable[tuple[Settings, Ints]]) -> None:
        self._settings, tallies = zip(*entries, strict=True)
        self._tallies = np.array(tallies)  # (candidates, folds, 7)
        self._neighbours = _neighbours(self._settings)

    def choose(self, max_delay: float | None = None) -> Choice:
        limit = np.inf if max_delay is None else max_delay
        tallies, totals = self._tallies, self._tallies.sum(axis=1)
        folds = np.arange(tallies.shape[1])
        picks = [self._best(totals - tallies[:, fold], limit) for fold in folds]
        best = self._best(totals, limit)
        return Choice(
            self._settings[best],
            fitted=Outcome.of(tallies[best]),
            held_out=Outcome.of(tallies[picks, folds]),
            in_time=bool(_delay(totals[best]) <= limit),
        )

    def _best(self, tallies: Ints, limit: float) -> int:
        """The best within the limit, or nearest to it; of those the safest, then the quickest.

        With few episodes many settings are level, and those at the edge fail on the next one.
        """
        merit, delay = _merit(tallies), _delay(tallies)
        level = np.flatnonzero(delay <= max(limit, delay.min()))
        for quality in (merit, merit[self._neighbours].mean(axis=1)):
            level = level[quality[level] >= quality[level].max() - LEVEL]
        return int(level[np.lexsort((-merit[level], delay[level]))[0]])


def _neighbours(candidates: Sequence[Settings]) -> Ints:
    """For each candidate, those one step away in one setting; itself at the end of a range."""
    values = np.array([list(settings.values()) for settings in candidates])
    steps = np.column_stack([np.unique(column, return_inverse=True)[1] for column in values.T])
    grid = np.empty(steps.max(axis=0) + 1, np.int64)
    grid[tuple(steps.T)] = np.arange(len(steps))
    moves = np.vstack([sign * np.eye(grid.ndim, dtype=np.int64) for sign in (1, -1)])
    beside = (steps[:, np.newaxis] + moves).clip(0, steps.max(axis=0))
    neighbours: Ints = grid[tuple(np.moveaxis(beside, 2, 0))]
    return neighbours


def _merit(tallies: Ints) -> Floats:
    """Accuracy alone smooths short events away; event F1 alone lets an alert run on for ever."""
    return measures.event_f1(tallies) + tallies[..., RIGHT] / tallies[..., FRAMES]


def _delay(tallies: Ints) -> Floats:
    """Infinite where nothing was found, or silence would meet every limit."""
    matched = tallies[..., MATCHED]
    return np.where(matched > 0, tallies[..., WAITED] / np.maximum(matched, 1), np.inf)
