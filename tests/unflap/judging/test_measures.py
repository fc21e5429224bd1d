import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unflap import InputError
from unflap.judging.measures import Judge, Measures, measure
from unflap.judging.tallies import DELAY_FRAMES

FRAMES = st.lists(st.tuples(st.integers(0, 2), st.integers(-1, 2)), min_size=1, max_size=10)


def labels(text):
    return np.array([-1 if mark == "?" else int(mark) for mark in text])


def judged(guess, truth, **options):
    return measure(list(map(labels, guess.split())), list(map(labels, truth.split())), **options)


def test_a_split_episode_matches_once():
    assert judged("010110", "011110") == Measures(5 / 6, 4, 2, 1, 2 / 3)


def test_one_long_alert_matches_one_of_two_episodes():
    assert judged("11111", "11011").matched == 1


def test_neither_flips_nor_episodes_cross_the_end_of_a_sequence():
    assert judged("01 10 1", "01 10 1") == Measures(1, 2, 3, 3, 1)


def test_unlabelled_frames_are_left_out():
    assert judged("1001", "??01") == Measures(1, 1, 1, 1, 1)


def test_without_an_idle_label_every_run_is_an_episode_of_its_own_label():
    assert judged("0011", "0022", idle=None) == Measures(0.5, 1, 2, 1, 0.5)


def test_without_labels_only_flips_and_episodes_are_counted():
    assert measure([labels("0101")]) == Measures(None, 3, 2, None, None)


def test_delay_runs_from_the_true_onset_until_the_alert_is_sent():
    judge, sent = Judge([labels("??0111100111")]), np.arange(12)
    sent[4] = 6
    assert judge.tally(labels("000011101111"), sent)[0, DELAY_FRAMES] == (6 - 3) + 0


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1))
def test_the_folds_tallies_add_up_to_the_whole(rows):
    guess, truth, folds = np.array(rows).T
    sent = np.arange(len(rows)) + 1
    by_fold = Judge([truth], folds=folds).tally(guess, sent)
    np.testing.assert_array_equal(by_fold.sum(axis=0), Judge([truth]).tally(guess, sent)[0])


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
    measures = measure([guess for guess, _ in sequences], [truth for _, truth in sequences], idle)
    labelled = [frames[:, frames[1] >= 0].tolist() for frames in sequences]
    pairs = [(runs(guess, idle), runs(truth, idle)) for guess, truth in labelled]
    guessed, true = (sum(map(len, side)) for side in zip(*pairs, strict=True))
    matched = sum(itertools.starmap(most_pairs, pairs))
    assert measures.accuracy == np.concatenate([np.equal(*frames) for frames in labelled]).mean()
    assert measures.flips == sum(
        a != b for guess, _ in labelled for a, b in itertools.pairwise(guess)
    )
    assert (measures.episodes, measures.matched) == (guessed, matched)
    assert measures.event_f1 == (2 * matched / (guessed + true) if guessed + true else 1)


def test_sequences_of_different_lengths_are_refused():
    with pytest.raises(InputError, match="same lengths"):
        measure([np.zeros(3, int)], [np.zeros(4, int)])
