"""Readings in, stable labels out.

The decoders take costs, where lower is better, and a penalty in the same units. People have scores
or probabilities, where higher is better, and think in seconds. `stabilize` and `Stabilizer` take
what people have, check it, and make the costs in one of two ways. With delays, a reading is a rate
of evidence, as for a timed source of the daemon. With `transitions`, it is a likelihood in a hidden
Markov model.

    series, episode, stream   `stabilize`, `episodes` and `Stabilizer`
    settings                  what all three take
    readings, words, times    the input, made into numbers
    markov                    costs for `transitions`
"""

from unflap.stabilizing.episode import Episode, IdEpisode, episodes
from unflap.stabilizing.series import stabilize
from unflap.stabilizing.settings import Settings
from unflap.stabilizing.stream import LabelChange, Stabilizer

__all__ = ["Episode", "IdEpisode", "LabelChange", "Settings", "Stabilizer", "episodes", "stabilize"]
