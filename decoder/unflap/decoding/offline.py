"""The cheapest path through a whole sequence."""

import functools
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Floats, Ints
from unflap.decoding import kernels
from unflap.decoding.transitions import Penalty, Transitions, as_costs, as_floats, probabilities_in
from unflap.errors import InputError

_UNROLLED_STATES = 32  # up to here, a kernel for the exact shape is worth compiling


def viterbi(costs: ArrayLike, penalty: Penalty) -> Ints:
    """The states, shaped (T,), of the cheapest path through `costs`, shaped (T, K).

    `penalty` is the cost of any change, or a (K, K) matrix indexed [from, to]. The first state is
    free, and ties go to the lowest state. A cost of inf rules out a state or a move. A frame that
    has a NaN or -inf cost, or would leave no path of finite cost, counts as missing: it costs the
    same in every state.

    Lower costs are likelier. For scores or probabilities, use `stabilize`: as costs they would give
    the least likely path, so rows that add up to 1 are refused unless `penalty` is `Transitions`.
    """
    table = as_floats("costs", costs)
    if table.ndim != 2:
        raise InputError(f"costs must be shaped (frames, states), found {table.shape}")
    frames, states = table.shape
    if frames > 2 and not isinstance(penalty, Transitions):
        _refuse_probabilities(table)
    plan = _constant_plan if isinstance(penalty, (float, int)) else _plan
    forward = plan(penalty, states)
    path = np.empty(frames, np.int64)
    back = np.empty(table.shape, np.uint16)
    if frames:
        path[-1] = forward(table, np.zeros(states), back)
        kernels.trace(back, path, 0)
    return path


def _refuse_probabilities(table: Floats) -> None:
    kind = probabilities_in(table)
    if kind:
        raise InputError(
            f"these look like {kind}, and as costs they would give the least likely path. Use "
            "unflap.stabilize. If they are costs, give the penalty as unflap.Transitions.of(...)"
        )


class OfflineDecoder:
    """`viterbi` for a sequence that comes in pieces. It keeps two bytes per frame and state."""

    def __init__(self, transitions: Transitions) -> None:
        self._forward = _plan(transitions, transitions.states)
        self._entry = np.zeros(transitions.states)
        self._pieces: list[kernels.Pointers] = []
        self._frames = 0
        self._best = 0

    def push(self, costs: ArrayLike) -> None:
        """Take the next N frames' costs, shaped (N, K)."""
        table = as_costs(costs, len(self._entry))
        if len(table):
            back = np.empty(table.shape, np.uint16)
            self._best = self._forward(table, self._entry, back)
            self._pieces.append(back)
            self._frames += len(table)

    def path(self) -> Ints:
        """The states, shaped (T,), of the cheapest path through all frames so far."""
        path = np.empty(self._frames, np.int64)
        start = self._frames
        if start:
            path[-1] = self._best
        for pointers in reversed(self._pieces):
            start -= len(pointers)
            kernels.trace(pointers, path, start)
        return path


def _plan(penalty: Penalty, states: int) -> Callable[..., int]:
    """The forward kernel that suits these transitions, bound to them."""
    moves = Transitions.of(penalty, states)
    groups = len(moves.stay)
    unrolled = states <= _UNROLLED_STATES and groups in (1, states)
    forward = kernels.offline(states, groups) if unrolled else kernels.offline()
    return functools.partial(forward, moves.bounds, moves.stay, moves.switch)


_constant_plan = functools.lru_cache(maxsize=32)(_plan)
