"""Judging each frame by itself, from its costs.

States that share a label add their likelihoods. `places` has hundreds of them for each frame, and
the page judges every frame, so `exp` is replaced by multiplications, which vectorise.
"""

import math

import numpy as np

from unflap.arrays import Floats, Ints
from unflap.compiled import inlined, kernel
from unflap.scorers.lanes import lower, minimum_of, sum_of

_SQUARINGS = 7
_NEGLIGIBLE = 50.0  # a state that costs this much more than the cheapest adds nothing


@kernel
def judge_frames(costs: Floats, bounds: Ints, margins: Floats, labels: Ints) -> None:
    """Fill `margins` (T,) and the cheapest `labels` (T,), for `costs` (T, K).

    Label i has the states from `bounds[i]` up to `bounds[i + 1]`. A margin is how much dearer idle
    is than the cheapest other label.
    """
    scratch = np.empty(costs.shape[1])
    for frame in range(len(costs)):
        idle_cost = 0.0
        rival_cost = np.inf
        rival_label = 0
        is_missing = False
        for label in range(len(bounds) - 1):
            start = bounds[label]
            stop = bounds[label + 1]
            cost = np.inf
            if stop - start == 1:
                cost = costs[frame, start]
            elif stop - start > 1:
                cost = _pooled_cost(costs[frame, start:stop], scratch)
            is_missing |= cost != cost
            if label == 0:
                idle_cost = cost
            elif cost < rival_cost:
                rival_cost = cost
                rival_label = label

        margin = np.nan if is_missing else idle_cost - rival_cost
        margins[frame] = margin
        labels[frame] = rival_label if margin > 0 else 0


@inlined
def _pooled_cost(costs: Floats, likelihoods: Floats) -> float:
    """-log(sum(exp(-costs))), to within 0.001. `likelihoods` is scratch space."""
    least = minimum_of(costs)
    if abs(least) == np.inf:
        return least
    for state in range(len(costs)):
        excess = lower(costs[state] - least, _NEGLIGIBLE)
        likelihoods[state] = _exp_of_minus(excess)
    return least - math.log(sum_of(likelihoods, len(costs)))


@inlined
def _exp_of_minus(excess: float) -> float:
    """Halve the exponent until a short series will do, and square the result as many times."""
    x = excess * 0.5**_SQUARINGS
    power = 1 - x * (1 - x * (1 / 2 - x * (1 / 6)))
    for _ in range(_SQUARINGS):
        power *= power
    return power
