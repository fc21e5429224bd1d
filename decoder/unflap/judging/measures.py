"""Comparing decisions with the truth.

Accuracy hardly sees flapping, and flips alone reward silence, so episodes are counted too. A true
episode is matched by at most one predicted episode that overlaps it. So an alert that breaks in two
counts as one hit and one false alarm.

Tuning judges thousands of guesses against one truth. `Judge` therefore does beforehand all that
depends on the truth alone, and a guess then takes one pass of a kernel.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import kernel
from unflap.errors import InputError
from unflap.judging.corrections import Correction, Corrections
from unflap.judging.tallies import (
    COLUMNS,
    CORRECT,
    CORRECTIONS,
    DELAY_FRAMES,
    DELAY_SECONDS,
    FLIPS,
    MATCHED,
    MENDED,
    PREDICTED_EPISODES,
    TRUE_EPISODES,
    WEIGHT,
    event_f1,
    mean_delay,
    objective,
)
from unflap.model import NOMINAL_INTERVAL
from unflap.scorers.base import IDLE

TIE = 0.002  # objectives that are this close are equally good

# The columns of an episode.
_START = 0
_STOP = 1
_LABEL = 2

_NO_IDLE = -1  # for the kernel: a label that no guess has


@dataclass(frozen=True)
class Measures:
    """Those that need labels are None without them."""

    accuracy: float | None
    flips: int  # changes between neighbouring frames of a sequence
    episodes: int  # runs of a label other than idle
    matched: int | None  # true episodes, each paired with its own overlapping predicted one
    event_f1: float | None


@dataclass(frozen=True)
class Outcome:
    measures: Measures
    delay: float | None  # mean frames from a true onset to its alert; None if none was matched
    seconds: float | None  # the same in seconds, where the frames have times
    objective: float

    @classmethod
    def of(cls, tallies: Floats) -> Self:
        """Pool the tallies (folds, COLUMNS)."""
        tally = tallies.sum(axis=0)
        return cls(
            measures=summarise(tally),
            delay=_delay_if_any(tally, DELAY_FRAMES),
            seconds=_delay_if_any(tally, DELAY_SECONDS),
            objective=float(objective(tally)),
        )


def _delay_if_any(tally: Floats, column: int) -> float | None:
    delay = float(mean_delay(tally, column))
    if math.isfinite(delay):
        return delay
    return None


def measure(
    predicted: Sequence[Ints], truth: Sequence[Ints] | None = None, idle: int | None = 0
) -> Measures:
    """Judge sequences of labels. If any frame is labelled, the unlabelled ones are left out."""
    if truth is None or not any((labels >= 0).any() for labels in truth):
        return _measure_without_truth(predicted, idle)
    if list(map(len, predicted)) != list(map(len, truth)):
        raise InputError("the predicted and the true sequences must have the same lengths")
    tallies = Judge(truth, idle).tally(np.concatenate(predicted))
    return summarise(tallies[0])


def _measure_without_truth(predicted: Sequence[Ints], idle: int | None) -> Measures:
    flips = 0
    episode_count = 0
    for labels in predicted:
        flips += int(np.count_nonzero(np.diff(labels)))
        episode_count += len(episodes(labels, idle))
    return Measures(accuracy=None, flips=flips, episodes=episode_count, matched=None, event_f1=None)


def idle_label(labels: Sequence[str]) -> int | None:
    """The label whose runs are not episodes, if there is one."""
    if IDLE in labels:
        return labels.index(IDLE)
    return None


def summarise(tally: Floats) -> Measures:
    return Measures(
        accuracy=float(tally[CORRECT] / tally[WEIGHT]),
        flips=int(tally[FLIPS]),
        episodes=int(tally[PREDICTED_EPISODES]),
        matched=int(tally[MATCHED]),
        event_f1=float(event_f1(tally)),
    )


class Judge:
    """The true labels of some sequences, laid end to end to judge many guesses quickly.

    The truth and a guess have one label for each *row*. A row is usually a frame. But the engine
    may change its mind between two readings, so its rows can be finer than the frames.
    """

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
        """Each row may have a weight, and a place: the frame in which it begins.

        Each frame may have a time, and a fold, which gets a tally of its own.
        """
        labels = np.concatenate(truth).astype(np.int64, copy=False)
        if weights is None:
            weights = np.ones(len(labels))
        if places is None:
            places = np.arange(len(labels))
        if folds is None:
            folds = np.zeros(places.max(initial=0) + 1, np.int64)
        sequence_of_row = np.repeat(np.arange(len(truth)), list(map(len, truth)))
        self._idle = _NO_IDLE if idle is None else idle
        self._times = times
        self._fold_count = int(folds.max()) + 1

        # Unlabelled rows are left out of these, and episodes are indexed as these are.
        self._rows = np.flatnonzero(labels >= 0)
        self._labels = labels[self._rows]
        self._weights = weights[self._rows]
        self._places = places[self._rows]
        self._folds = folds[self._places]
        self._opens = np.diff(sequence_of_row[self._rows], prepend=-1).astype(np.bool_)
        self._true_episodes = episodes(self._labels, idle, self._opens)
        self._episode_buffer = np.empty((len(self._rows), 3), np.int64)

        self._corrections = None
        if corrections:
            self._corrections = Corrections(corrections, places, weights)
        first_frames = np.array([correction.first for correction in corrections], np.int64)
        self._correction_folds = np.take(folds, first_frames, mode="clip")
        self._blank = self._blank_tally()

    def tally(self, guess: Ints, sent: Ints | None = None, late: Floats | None = None) -> Floats:
        """(folds, COLUMNS). Row t was decided `late[t]` seconds after frame `sent[t]` came."""
        guess = np.ascontiguousarray(guess, np.int64)
        tally = self._blank.copy()
        episode_count = _compare(
            guess,
            self._rows,
            self._labels,
            self._opens,
            self._folds,
            self._weights,
            self._idle,
            tally,
            self._episode_buffer,
        )
        predicted = self._episode_buffer[:episode_count]
        matched_predicted, matched_true = match(predicted, self._true_episodes).T
        onsets = self._true_episodes[matched_true, _START]
        tally[:, MATCHED] = self._by_fold(onsets)
        if sent is not None:
            alert_rows = self._rows[predicted[matched_predicted, _START]]
            self._add_delays(tally, onsets, alert_rows, sent, late)

        starts = predicted[:, _START].copy()
        starts[matched_predicted] = onsets  # so that both episodes of a pair count in one fold
        tally[:, PREDICTED_EPISODES] = self._by_fold(starts)
        if self._corrections:
            np.add.at(tally[:, MENDED], self._correction_folds, self._corrections.mended(guess))
        return tally

    def _blank_tally(self) -> Floats:
        """What is the same for every guess. Rows are correct until `_compare` finds them wrong."""
        tally = np.zeros((self._fold_count, COLUMNS))
        tally[:, WEIGHT] = self._by_fold(slice(None), self._weights)
        tally[:, CORRECT] = tally[:, WEIGHT]
        tally[:, TRUE_EPISODES] = self._by_fold(self._true_episodes[:, _START])
        if self._times is None:
            tally[:, DELAY_SECONDS] = np.nan
        np.add.at(tally[:, CORRECTIONS], self._correction_folds, 1)
        return tally

    def _add_delays(
        self, tally: Floats, onsets: Ints, alert_rows: Ints, sent: Ints, late: Floats | None
    ) -> None:
        """An alert that comes before the labelled onset has a delay of 0."""
        onset_frames = self._places[onsets]
        alert_frames = sent[alert_rows]
        seconds_late = 0 if late is None else late[alert_rows]
        frames = alert_frames - onset_frames
        if self._times is None:
            frames = frames + seconds_late / NOMINAL_INTERVAL
        else:
            seconds = self._times[alert_frames] + seconds_late - self._times[onset_frames]
            tally[:, DELAY_SECONDS] = self._by_fold(onsets, seconds.clip(min=0))
        tally[:, DELAY_FRAMES] = self._by_fold(onsets, frames.clip(min=0))

    def _by_fold(self, indexes: Ints | slice, amounts: Floats | None = None) -> Floats:
        """How many of these labelled rows each fold has, or the sum of their `amounts`."""
        totals = np.bincount(self._folds[indexes], amounts, self._fold_count)
        return np.asarray(totals, np.float64)


@kernel
def _compare(
    guess: Ints,
    rows: Ints,
    labels: Ints,
    opens: Flags,
    folds: Ints,
    weights: Floats,
    idle: int,
    tally: Floats,
    predicted: Ints,
) -> int:
    """Tally the wrong rows and the flips, and list the guess's episodes as `episodes` would.

    Returns how many episodes it has written to `predicted`.
    """
    count = 0
    previous = idle
    for index in range(len(rows)):
        label = guess[rows[index]]
        if label != labels[index]:
            tally[folds[index], CORRECT] -= weights[index]
        if label != previous or opens[index]:
            if not opens[index]:
                tally[folds[index], FLIPS] += 1
            if previous != idle:
                predicted[count - 1, _STOP] = index
            if label != idle:
                predicted[count, _START] = index
                predicted[count, _STOP] = len(rows)  # unless another run follows
                predicted[count, _LABEL] = label
                count += 1
            previous = label
    return count


def episodes(labels: Ints, idle: int | None = 0, opens: Flags | None = None) -> Ints:
    """Rows of start, stop and label for each run of a label other than `idle`.

    `opens` marks the first frames of sequences that were laid end to end.
    """
    starts_run = np.ones(len(labels), np.bool_)
    starts_run[1:] = labels[1:] != labels[:-1]
    if opens is not None:
        starts_run |= opens
    starts = np.flatnonzero(starts_run)
    stops = np.append(starts, len(labels))[1:]
    runs = np.column_stack([starts, stops, labels[starts]])
    if idle is None:
        return runs
    without_idle: Ints = runs[runs[:, _LABEL] != idle]
    return without_idle


def match(predicted: Ints, true: Ints) -> Ints:
    """Pair as many overlapping episodes of the same label as possible, each at most once.

    Returns rows of an index into `predicted` and one into `true`.
    """
    pairs = np.empty((len(true), 2), np.int64)
    count = _pair(np.ascontiguousarray(predicted), np.ascontiguousarray(true), pairs)
    return pairs[:count]


@kernel
def _pair(predicted: Ints, true: Ints, pairs: Ints) -> int:
    """Each true episode takes the earliest that it can, which leaves the most for later ones."""
    count = 0
    first_free = 0
    for index in range(len(true)):
        while first_free < len(predicted) and predicted[first_free, _STOP] <= true[index, _START]:
            first_free += 1
        candidate = first_free
        while candidate < len(predicted) and predicted[candidate, _START] < true[index, _STOP]:
            if predicted[candidate, _LABEL] == true[index, _LABEL]:
                pairs[count, 0] = candidate
                pairs[count, 1] = index
                count += 1
                first_free = candidate + 1
                break
            candidate += 1
    return count
