import numpy as np

from unflap.judging import tallies
from unflap.judging.choosing import Candidates


def fold_tally(matched, correct=90):
    """Of a fold with 100 frames, 10 true episodes and as many predicted ones."""
    tally = np.zeros(tallies.COLUMNS)
    tally[tallies.WEIGHT] = 100
    tally[tallies.CORRECT] = correct
    tally[tallies.TRUE_EPISODES] = 10
    tally[tallies.PREDICTED_EPISODES] = 10
    tally[tallies.MATCHED] = matched
    return tally


def two_folds(matched):
    return np.array([fold_tally(matched), fold_tally(matched)])


def grid_matching(*counts):
    """One candidate for each count of matched episodes."""
    return [({"a": value}, two_folds(matched)) for value, matched in enumerate(counts)]


def test_a_lucky_candidate_among_bad_neighbours_does_not_replace_the_settings_in_use():
    def chosen_among(*counts):
        return Candidates([grid_matching(*counts)], given=two_folds(6)).choose().settings

    assert chosen_among(3, 8, 3) == {}
    assert chosen_among(7, 8, 7) == {"a": 1}
    assert chosen_among(3, 10, 3) == {"a": 1}


def test_a_fold_has_no_say_in_the_settings_that_it_is_judged_with():
    good = fold_tally(matched=10, correct=100)
    bad = fold_tally(matched=0, correct=0)
    grid = [({"a": 0}, np.array([good, bad])), ({"a": 1}, np.array([bad, good]))]
    choice = Candidates([grid]).choose()
    assert choice.fitted.measures.accuracy == 0.5
    assert choice.held_out.measures.accuracy == 0


def test_a_choice_rests_on_confirmed_tallies_alone():
    def confirm(batch):
        return [two_folds(5 - settings["a"]) for settings in batch]

    choice = Candidates([grid_matching(10, 9, 8, 7)], confirm=confirm).choose()
    assert choice.settings == {"a": 0}
    assert choice.fitted.measures.matched == choice.held_out.measures.matched == 10
