"""A tally is a row of counts that says how well some decisions agree with the truth.

Ratios cannot be pooled, but counts add up. So a candidate is run only once and tallied fold by
fold, and the figures for any set of folds follow from a sum. The functions here take any number of
tallies, with the columns on the last axis.
"""

import numpy as np

from unflap.arrays import Floats

CORRECT = 0  # the weight of the frames that have the right label
WEIGHT = 1  # of all labelled frames: their number, or their seconds
FLIPS = 2
PREDICTED_EPISODES = 3
TRUE_EPISODES = 4
MATCHED = 5  # true episodes that are paired with a predicted one
DELAY_FRAMES = 6  # from onset to alert, summed over the matched episodes
DELAY_SECONDS = 7  # the same in seconds; NaN where the frames have no times
CORRECTIONS = 8  # that a user has made
MENDED = 9  # corrections that the decisions agree with
COLUMNS = 10


def event_f1(tallies: Floats) -> Floats:
    """1 where there was nothing to find and nothing was found."""
    episodes = tallies[..., PREDICTED_EPISODES] + tallies[..., TRUE_EPISODES]
    f1 = 2 * tallies[..., MATCHED] / np.maximum(episodes, 1)
    return np.where(episodes > 0, f1, 1.0)


def objective(tallies: Floats) -> Floats:
    """What tuning maximises: event F1 plus accuracy, plus the share of any corrections mended.

    Accuracy alone smooths short events away, and event F1 alone lets an alert run on for ever.
    A correction would count for too little in either, among weeks that nobody has looked at.
    """
    accuracy = tallies[..., CORRECT] / np.maximum(tallies[..., WEIGHT], 1e-9)
    share_mended = tallies[..., MENDED] / np.maximum(tallies[..., CORRECTIONS], 1)
    return event_f1(tallies) + accuracy + share_mended


def mean_delay(tallies: Floats, column: int) -> Floats:
    """Infinite where nothing was matched, or else silence would meet every limit."""
    matched = tallies[..., MATCHED]
    delay = tallies[..., column] / np.maximum(matched, 1)
    return np.where(matched > 0, delay, np.inf)
