"""Accuracy hardly sees flapping, and flips alone reward silence, so episodes are counted too."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unflap.arrays import Ints


@dataclass(frozen=True)
class Measures:
    """Those that need labels are None without them."""

    accuracy: float | None
    flips: int  # changes between neighbouring frames of a sequence
    episodes: int  # runs of a label other than idle
    matched: int | None  # true episodes, each paired with its own overlapping predicted one
    event_f1: float | None


def measure(
    predicted: Sequence[Ints], truth: Sequence[Ints] | None = None, idle: int | None = 0
) -> Measures:
    """Judge sequences of labels. If any frame is labelled, the unlabelled ones are left out."""
    if truth is None or not any((labels >= 0).any() for labels in truth):
        runs = sum(len(episodes(labels, idle)) for labels in predicted)
        return Measures(None, sum(map(_flips, predicted)), runs, None, None)
    right = frames = flips = found = wanted = matched = 0
    for guess, labels in zip(predicted, truth, strict=True):
        guess, labels = guess[labels >= 0], labels[labels >= 0]
        guessed, true = episodes(guess, idle), episodes(labels, idle)
        right += int((guess == labels).sum())
        frames += len(labels)
        flips += _flips(guess)
        found += len(guessed)
        wanted += len(true)
        matched += len(match(guessed, true))
    event_f1 = 2 * matched / (found + wanted) if found + wanted else 1.0
    return Measures(right / frames, flips, found, matched, event_f1)


def episodes(labels: Ints, idle: int | None = 0) -> Ints:
    """Rows of start, stop and label for each run of a label other than `idle`."""
    starts = np.flatnonzero(np.diff(labels, prepend=labels[:1] - 1))
    runs = np.column_stack([starts, np.append(starts, len(labels))[1:], labels[starts]])
    return runs if idle is None else runs[runs[:, 2] != idle]


def match(predicted: Ints, true: Ints) -> list[tuple[int, int]]:
    """Pair as many overlapping episodes of the same label as possible, each at most once."""
    pairs = []
    guesses, free = predicted.tolist(), 0
    for index, (start, stop, label) in enumerate(true.tolist()):
        while free < len(guesses) and guesses[free][1] <= start:
            free += 1
        candidate = free
        while candidate < len(guesses) and guesses[candidate][0] < stop:
            if guesses[candidate][2] == label:
                pairs.append((candidate, index))
                free = candidate + 1
                break
            candidate += 1
    return pairs


def _flips(labels: Ints) -> int:
    return int(np.count_nonzero(np.diff(labels)))
