"""Accuracy hardly sees flapping, and flips alone reward silence, so episodes are counted too."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import kernel
from unflap.errors import InputError


@dataclass(frozen=True)
class Measures:
    """Those that need labels are None without them."""

    accuracy: float | None
    flips: int  # changes between neighbouring frames of a sequence
    episodes: int  # runs of a label other than idle
    matched: int | None  # true episodes, each paired with its own overlapping predicted one
    event_f1: float | None


# The columns of a tally. Tallies add up, so folds can be pooled.
RIGHT, FRAMES, FLIPS, FOUND, WANTED, MATCHED, WAITED = range(7)


def measure(
    predicted: Sequence[Ints], truth: Sequence[Ints] | None = None, idle: int | None = 0
) -> Measures:
    """Judge sequences of labels. If any frame is labelled, the unlabelled ones are left out."""
    if truth is None or not any((labels >= 0).any() for labels in truth):
        runs = sum(len(episodes(labels, idle)) for labels in predicted)
        flips = sum(int(np.count_nonzero(np.diff(labels))) for labels in predicted)
        return Measures(None, flips, runs, None, None)
    if list(map(len, predicted)) != list(map(len, truth)):
        raise InputError("the predicted and the true sequences must have the same lengths")
    return summarise(Judge(truth, idle).tally(np.concatenate(predicted))[0])


def summarise(tally: Ints) -> Measures:
    right, frames, flips, found, _, matched, _ = tally.tolist()
    return Measures(right / frames, flips, found, matched, float(event_f1(tally)))


def event_f1(tallies: Ints) -> Floats:
    """1 where there was nothing to find and nothing was found."""
    both = tallies[..., FOUND] + tallies[..., WANTED]
    return np.where(both > 0, 2 * tallies[..., MATCHED] / np.maximum(both, 1), 1.0)


class Judge:
    """The true labels of some sequences, laid end to end to judge many guesses quickly."""

    def __init__(self, truth: Sequence[Ints], idle: int | None = 0, folds: Ints | None = None):
        """`folds` gives each frame's fold, and each fold gets a tally of its own."""
        labels = np.concatenate(truth)
        self._frames = np.flatnonzero(labels >= 0)
        self._labels, self._idle = labels[self._frames], idle
        self._opens = np.diff(
            np.repeat(np.arange(len(truth)), list(map(len, truth)))[self._frames], prepend=-1
        ).astype(np.bool_)
        self._folds = np.zeros_like(self._frames) if folds is None else folds[self._frames]
        self._sizes = np.bincount(self._folds)
        self._true = episodes(self._labels, idle, self._opens)

    def tally(self, guess: Ints, sent: Ints | None = None) -> Ints:
        """(folds, 7). Frame t was decided on the arrival of frame `sent[t]`."""
        guess, folds, true = guess[self._frames], self._folds, self._true
        guessed = episodes(guess, self._idle, self._opens)
        ours, theirs = match(guessed, true).T
        found, onsets = guessed[:, 0].copy(), true[theirs, 0]
        waits = np.zeros(len(onsets))
        if sent is not None:  # an alert that comes before the labelled onset is on time
            waits = (sent[self._frames[found[ours]]] - self._frames[onsets]).clip(min=0)
        found[ours] = onsets  # a pair counts in one fold

        def count(frames: Ints | Flags, weights: Floats | None = None) -> Ints:
            return np.bincount(folds[frames], weights, len(self._sizes)).astype(np.int64)

        flips = np.flatnonzero((guess[1:] != guess[:-1]) & ~self._opens[1:]) + 1
        right = self._sizes - count(guess != self._labels)
        counts = count(flips), count(found), count(true[:, 0]), count(onsets), count(onsets, waits)
        return np.column_stack([right, self._sizes, *counts])


def episodes(labels: Ints, idle: int | None = 0, opens: Flags | None = None) -> Ints:
    """Rows of start, stop and label for each run of a label other than `idle`.

    `opens` marks the first frames of sequences that were laid end to end.
    """
    new = np.ones(len(labels), np.bool_)
    new[1:] = labels[1:] != labels[:-1]
    starts = np.flatnonzero(new if opens is None else new | opens)
    runs = np.column_stack([starts, np.append(starts, len(labels))[1:], labels[starts]])
    return runs if idle is None else runs[runs[:, 2] != idle]


def match(predicted: Ints, true: Ints) -> Ints:
    """Pair as many overlapping episodes of the same label as possible, each at most once.

    Returns rows of an index into `predicted` and one into `true`.
    """
    pairs = np.empty((len(true), 2), np.int64)
    return pairs[: _pair(np.ascontiguousarray(predicted), np.ascontiguousarray(true), pairs)]


@kernel
def _pair(predicted: Ints, true: Ints, pairs: Ints) -> int:
    count = free = 0
    for index in range(len(true)):
        start, stop, label = true[index, 0], true[index, 1], true[index, 2]
        while free < len(predicted) and predicted[free, 1] <= start:
            free += 1
        candidate = free
        while candidate < len(predicted) and predicted[candidate, 0] < stop:
            if predicted[candidate, 2] == label:
                pairs[count, 0], pairs[count, 1] = candidate, index
                count, free = count + 1, candidate + 1
                break
            candidate += 1
    return count
