"""Spans of which a user has said what the label should have been, and whether a guess has it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints

_LEAST_WEIGHT = 1e-9  # an episode may take no time at all, and must still count


class Correction(NamedTuple):
    first: int  # frames, among those of all the sequences laid end to end
    stop: int
    label: int
    share: float  # of the span that must have the label; at 0, any part of it will do


class Corrections:
    """The rows of all the corrected spans, laid end to end to check many guesses quickly."""

    def __init__(self, corrections: Sequence[Correction], places: Ints, weights: Floats) -> None:
        """A guess has a label for each row. `places` has the frame in which each row begins."""
        rows_in_order = np.argsort(places, kind="stable")
        places_in_order = places[rows_in_order]
        spans = []
        for correction in corrections:
            first, stop = np.searchsorted(places_in_order, [correction.first, correction.stop])
            spans.append(rows_in_order[first:stop])
        labels = np.array([correction.label for correction in corrections])
        shares = np.array([correction.share for correction in corrections])

        self._count = len(corrections)
        self._rows = np.concatenate([np.zeros(0, np.int64), *spans])
        self._correction_of_row = np.repeat(np.arange(self._count), list(map(len, spans)))
        self._labels = labels[self._correction_of_row]
        self._weights = weights[self._rows] + _LEAST_WEIGHT
        span_weights = self._weigh(np.ones(len(self._rows), np.bool_))
        self._most_wrong = (1 - shares) * span_weights

    def mended(self, guess: Ints) -> Flags:
        """For each correction, whether the guess agrees with it."""
        is_right = guess[self._rows] == self._labels
        right = self._weigh(is_right)
        wrong = self._weigh(~is_right)
        is_mended: Flags = (right > 0) & (wrong <= self._most_wrong)
        return is_mended

    def _weigh(self, is_counted: Flags) -> Floats:
        """The weight of these rows in each correction."""
        totals = np.bincount(self._correction_of_row, self._weights * is_counted, self._count)
        return np.asarray(totals, float)
