"""The cheapest path through a whole sequence."""

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Ints
from unflap.decoding import kernels
from unflap.decoding.transitions import Penalty, Transitions
from unflap.errors import InputError


def viterbi(costs: ArrayLike, penalty: Penalty) -> Ints:
    """The states, shaped (T,), of the cheapest path through `costs`, shaped (T, K).

    `penalty` is the cost of any change, or a (K, K) matrix indexed [from, to]. The first state is
    free, and ties go to the lowest state. A frame that has a NaN cost, or would leave no path of
    finite cost, counts as missing: it costs the same in every state.
    """
    table = np.ascontiguousarray(costs, np.float64)
    if table.ndim != 2:
        raise InputError(f"costs must be shaped (frames, states), found {table.shape}")
    moves = Transitions.of(penalty, table.shape[1])
    path = np.empty(len(table), np.int64)
    pointers = np.empty(table.shape, np.uint16)
    kernels.decode(table, moves.bounds, moves.stay, moves.switch, pointers, path)
    return path
