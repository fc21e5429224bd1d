"""`measure` against its definitions, worked out the slow way."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unflap import InputError
from unflap.judging.measures import measure

FRAMES = st.lists(st.tuples(st.integers(0, 2), st.integers(-1, 2)), min_size=1, max_size=10)


def runs(labels, idle):
    groups = itertools.groupby(range(len(labels)), labels.__getitem__)
    return [{(frame, label) for frame in frames} for label, frames in groups if label != idle]


def most_pairs(guessed, true):
    if not true:
        return 0
    first, *rest = true
    taking = [
        1 + most_pairs([other for other in guessed if other is not run], rest)
        for run in guessed
        if run & first
    ]
    return max([most_pairs(guessed, rest), *taking])


@settings(max_examples=300)
@given(st.lists(FRAMES, max_size=2), FRAMES, st.sampled_from([0, 1, None]))
def test_measures_follow_their_definitions(others, last, idle):
    sequences = [np.array(frames).T for frames in [*others, [*last, (0, 0)]]]
    found = measure([guess for guess, _ in sequences], [truth for _, truth in sequences], idle)
    labelled = [frames[:, frames[1] >= 0].tolist() for frames in sequences]
    pairs = [(runs(guess, idle), runs(truth, idle)) for guess, truth in labelled]
    guessed, true = (sum(map(len, side)) for side in zip(*pairs, strict=True))
    matched = sum(itertools.starmap(most_pairs, pairs))
    assert found.accuracy == np.concatenate([np.equal(*frames) for frames in labelled]).mean()
    assert found.flips == sum(a != b for guess, _ in labelled for a, b in itertools.pairwise(guess))
    assert (found.episodes, found.matched) == (guessed, matched)
    assert found.event_f1 == (2 * matched / (guessed + true) if guessed + true else 1)


def test_sequences_of_different_lengths_are_refused():
    with pytest.raises(InputError, match="same lengths"):
        measure([np.zeros(3, int)], [np.zeros(4, int)])
