"""Judging each frame by itself, from its costs.

States that share a label add their likelihoods. `places` has hundreds of them for each frame, and
the page judges every frame, so `exp` is replaced by multiplications, which vectorise. The sums
keep a fixed order, so that every machine gets the same margin, compiled or not.
"""

import math

import numpy as np

from unflap.arrays import Floats, Ints
from unflap.compiled import inlined, kernel

_SQUARINGS = 7
_NEGLIGIBLE = 50.0  # a state that costs this much more than the cheapest adds nothing


@kernel
def judge_frames(costs: Floats, bounds: Ints, margins: Floats, labels: Ints) -> None:
    """Fill in how much dearer label 0 is than the cheapest other one, and the cheapest label."""
    shares = np.empty(costs.shape[1])
    for frame in range(len(costs)):
        idle, rival, runner, missing = 0.0, np.inf, 0, False
        for label in range(len(bounds) - 1):
            start, stop = bounds[label], bounds[label + 1]
            cost = costs[frame, start] if stop > start else np.inf
            if stop - start > 1:
                cost = _pooled(costs[frame, start:stop], shares)
            missing |= cost != cost
            if label == 0:
                idle = cost
            elif cost < rival:
                runner, rival = label, cost
        margins[frame] = np.nan if missing else idle - rival
        labels[frame] = runner if rival < idle and not missing else 0


@inlined
def _pooled(costs: Floats, shares: Floats) -> float:
    """-log(sum(exp(-costs))), to within 0.001. Four minima or sums at a time need not wait."""
    whole = len(costs) // 4
    a = b = c = d = costs[0]
    for at in range(whole):
        a, b = _lower(a, costs[4 * at]), _lower(b, costs[4 * at + 1])
        c, d = _lower(c, costs[4 * at + 2]), _lower(d, costs[4 * at + 3])
    for at in range(4 * whole, len(costs)):
        a = _lower(a, costs[at])
    least = _lower(_lower(a, b), _lower(c, d))
    if abs(least) == np.inf:
        return least
    for at in range(len(costs)):
        x = _lower(costs[at] - least, _NEGLIGIBLE) * 0.5**_SQUARINGS
        share = 1 - x * (1 - x * (1 / 2 - x * (1 / 6)))  # exp(-x), for so small an x
        for _ in range(_SQUARINGS):
            share *= share
        shares[at] = share
    a = b = c = d = 0.0
    for at in range(whole):
        a, b = a + shares[4 * at], b + shares[4 * at + 1]
        c, d = c + shares[4 * at + 2], d + shares[4 * at + 3]
    for at in range(4 * whole, len(costs)):
        a += shares[at]
    return least - math.log(a + b + c + d)


@inlined
def _lower(first: float, second: float) -> float:
    """The first, if either is NaN."""
    return second if second < first else first
