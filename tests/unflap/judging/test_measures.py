import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unflap.judging.measures import WAITED, Judge, Measures, measure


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
    assert judge.tally(labels("000011101111"), sent)[0, WAITED] == (6 - 3) + 0


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3), min_size=1))
def test_the_folds_tallies_add_up_to_the_whole(rows):
    guess, truth, folds = np.array(rows).T
    sent = np.arange(len(rows)) + 1
    by_fold = Judge([truth], folds=folds).tally(guess, sent)
    assert (by_fold.sum(axis=0) == Judge([truth]).tally(guess, sent)).all()
