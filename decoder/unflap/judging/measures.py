"""Accuracy hardly sees flapping, and flips alone reward silence, so episodes are counted too."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import kernel
from unflap.errors import InputError
from unflap.judging.corrections import Correction, Corrections
from unflap.model import NOMINAL_INTERVAL
from unflap.scorers.base import IDLE


@dataclass(frozen=True)
class Measures:
    """Those that need labels are None without them."""

    accuracy: float | None
    flips: int  # changes between neighbouring frames of a sequence
    episodes: int  # runs of a label other than idle
    matched: int | None  # true episodes, each paired with its own overlapping predicted one
    event_f1: float | None


# The columns of a tally. Tallies add up, so folds can be pooled.
# WAITED and SECONDS add up the delays of the matched episodes, in frames and in seconds.
# MARKED counts a user's corrections, and MENDED those that the guess agrees with.
RIGHT, FRAMES, FLIPS, FOUND, WANTED, MATCHED, WAITED, SECONDS, MARKED, MENDED = range(10)
TIE = 0.002  # objectives that are this close are equally good


@dataclass(frozen=True)
class Outcome:
    measures: Measures
    delay: float | None  # mean frames from a true onset to its alert; None if none was found
    seconds: float | None  # the same in seconds, where the frames have times
    objective: float

    @classmethod
    def of(cls, tallies: Floats) -> Self:
        """Pool the tallies (folds, 10)."""
        tally = tallies.sum(axis=0)
        frames, seconds = (float(mean_delay(tally, column)) for column in (WAITED, SECONDS))
        return cls(
            summarise(tally),
            frames if math.isfinite(frames) else None,
            seconds if math.isfinite(seconds) else None,
            float(objective(tally)),
        )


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


def idle_label(labels: Sequence[str]) -> int | None:
    """The label whose runs are not episodes, if there is one."""
    return labels.index(IDLE) if IDLE in labels else None


def summarise(tally: Floats) -> Measures:
    flips, found, matched = (int(tally[column]) for column in (FLIPS, FOUND, MATCHED))
    accuracy = float(tally[RIGHT] / tally[FRAMES])
    return Measures(accuracy, flips, found, matched, float(event_f1(tally)))


def event_f1(tallies: Floats) -> Floats:
    """1 where there was nothing to find and nothing was found."""
    both = tallies[..., FOUND] + tallies[..., WANTED]
    return np.where(both > 0, 2 * tallies[..., MATCHED] / np.maximum(both, 1), 1.0)


def objective(tallies: Floats) -> Floats:
    """What tuning maximises: event F1 plus accuracy, plus the share of any corrections mended.

    Accuracy alone smooths short events away, and event F1 alone lets an alert run on for ever.
    A correction would count for too little in either, among weeks that nobody has looked at.
    """
    accuracy = tallies[..., RIGHT] / np.maximum(tallies[..., FRAMES], 1e-9)
    mended = tallies[..., MENDED] / np.maximum(tallies[..., MARKED], 1)
    return event_f1(tallies) + accuracy + mended


def mean_delay(tallies: Floats, column: int) -> Floats:
    """Infinite where nothing was found, or else silence would meet every limit."""
    matched = tallies[..., MATCHED]
    return np.where(matched > 0, tallies[..., column] / np.maximum(matched, 1), np.inf)


class Judge:
    """The true labels of some sequences, laid end to end to judge many guesses quickly."""

    def __init__(
        self,
        truth: Sequence[Ints],
        idle: int | None = 0,
        folds: Ints | None = None,
        times: Floats | None = None,
        weights: Floats | None = None,
        places: Ints | None = None,
        corrections: Sequence[Correction] = (),
    ) -> None:
        """Each frame may have a fold, which gets a tally of its own, a time, and a weight.

        Where the truth is for finer rows than the frames, `places` has the frame of each row.
        `folds`, `times`, `corrections` and a tally's `sent` then still count frames, and all else
        counts rows.
        """
        labels = np.concatenate(truth).astype(np.int64, copy=False)
        self._frames = frames = np.flatnonzero(labels >= 0)
        self._labels, self._idle = labels[frames], -1 if idle is None else idle
        sequences = np.repeat(np.arange(len(truth)), list(map(len, truth)))
        self._opens = np.diff(sequences[frames], prepend=-1).astype(np.bool_)
        self._places = frames if places is None else places[frames]
        self._folds = np.zeros_like(frames) if folds is None else folds[self._places]
        self._times = times
        self._weights = np.ones(len(frames)) if weights is None else weights[frames]
        self._true = episodes(self._labels, idle, self._opens)
        self._blank = np.zeros((1 if folds is None else folds.max() + 1, MENDED + 1))
        self._blank[:, FRAMES] = self._blank[:, RIGHT] = self._count(slice(None), self._weights)
        self._blank[:, WANTED] = self._count(self._true[:, 0])
        self._blank[:, SECONDS] = np.nan if times is None else 0
        self._guessed = np.empty((len(frames), 3), np.int64)
        self._corrections = None
        if corrections:
            rows = np.arange(len(labels))
            self._corrections = Corrections(
                corrections,
                rows if places is None else places,
                np.ones(len(rows)) if weights is None else weights,
            )
            firsts = [correction.first for correction in corrections]
            self._marked_folds = np.take([0] if folds is None else folds, firsts, mode="clip")
            np.add.at(self._blank[:, MARKED], self._marked_folds, 1)

    def tally(self, guess: Ints, sent: Ints | None = None, late: Floats | None = None) -> Floats:
        """(folds, 10). Frame t was decided `late[t]` seconds after frame `sent[t]` came."""
        tally, guess = self._blank.copy(), np.ascontiguousarray(guess, np.int64)
        truth = self._frames, self._labels, self._opens, self._folds, self._weights
        guessed = self._guessed[: _compare(guess, *truth, self._idle, tally, self._guessed)]
        ours, theirs = match(guessed, self._true).T
        found, onsets = guessed[:, 0].copy(), self._true[theirs, 0]
        if sent is not None:  # an alert that comes before the labelled onset is on time
            alerts = self._frames[found[ours]]
            began = self._places[onsets]
            waits = sent[alerts] - began
            extra = 0 if late is None else late[alerts]
            if self._times is None:
                waits = waits + extra / NOMINAL_INTERVAL
            else:
                seconds = self._times[sent[alerts]] + extra - self._times[began]
                tally[:, SECONDS] = self._count(onsets, seconds.clip(min=0))
            tally[:, WAITED] = self._count(onsets, waits.clip(min=0))
        found[ours] = onsets  # a pair counts in one fold
        tally[:, FOUND], tally[:, MATCHED] = self._count(found), self._count(onsets)
        if self._corrections:
            np.add.at(tally[:, MENDED], self._marked_folds, self._corrections.mended(guess))
        return tally

    def _count(self, frames: Ints | slice, weights: Floats | None = None) -> Floats:
        return np.asarray(np.bincount(self._folds[frames], weights, len(self._blank)), np.float64)


@kernel
def _compare(
    guess: Ints,
    frames: Ints,
    labels: Ints,
    opens: Flags,
    folds: Ints,
    weights: Floats,
    idle: int,
    tally: Floats,
    guessed: Ints,
) -> int:
    """Count the wrong frames and the flips, and list the guess's episodes as `episodes` would."""
    count, previous = 0, idle
    for at in range(len(frames)):
        label = guess[frames[at]]
        if label != labels[at]:
            tally[folds[at], RIGHT] -= weights[at]
        if label != previous or opens[at]:
            if not opens[at]:
                tally[folds[at], FLIPS] += 1
            if previous != idle:
                guessed[count - 1, 1] = at
            if label != idle:
                guessed[count, 0], guessed[count, 1], guessed[count, 2] = at, len(frames), label
                count += 1
            previous = label
    return count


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
