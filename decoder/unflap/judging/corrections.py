"""Spans of which a user has said what the label should have been, and whether a guess has it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unflap.arrays import Flags, Floats, Ints


class Correction(NamedTuple):
    first: int  # frames, among those of all the sequences laid end to end
    stop: int
    label: int
    share: float  # of the span that must have the label; at 0, any part of it will do


class Corrections:
    """Laid out once, to check many guesses quickly."""

    def __init__(self, corrections: Sequence[Correction], places: Ints, weights: Floats) -> None:
        """A guess has a label for each row. `places` has the frame in which each row begins."""
        order = np.argsort(places, kind="stable")
        in_order = places[order]
        spans = [
            order[slice(*np.searchsorted(in_order, [correction.first, correction.stop]))]
            for correction in corrections
        ]
        self._count = len(corrections)
        self._rows = np.concatenate([order[:0], *spans])
        self._owners = np.repeat(np.arange(self._count), [len(span) for span in spans])
        self._labels = np.array([correction.label for correction in corrections])[self._owners]
        self._weights = weights[self._rows] + 1e-9  # an episode may take no time at all
        shares = np.array([correction.share for correction in corrections])
        self._most_wrong = (1 - shares) * self._weigh(np.ones(len(self._rows), np.bool_))

    def mended(self, guess: Ints) -> Flags:
        is_right = guess[self._rows] == self._labels
        mended: Flags = (self._weigh(is_right) > 0) & (self._weigh(~is_right) <= self._most_wrong)
        return mended

    def _weigh(self, chosen: Flags) -> Floats:
        return np.asarray(np.bincount(self._owners, self._weights * chosen, self._count), float)
