"""The online decoder for one region."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Ints
from unflap.decoding.bank import DecoderBank
from unflap.decoding.transitions import Penalty, Transitions
from unflap.errors import InputError


class Decision(NamedTuple):
    """The verdict on one frame. Unless it is `forced`, it is what offline decoding will say."""

    frame: int
    state: int  # the state's label, where several states share one
    delay: int  # how many frames later it was decided
    forced: bool


class Decoder:
    """Decides each frame as soon as that is certain, and at most `lag` frames later."""

    def __init__(self, states: int, penalty: Penalty, lag: int) -> None:
        self._bank = DecoderBank(Transitions.of(penalty, states), lag)
        self._rows = np.zeros(1, np.int64)

    def push(self, costs: ArrayLike) -> list[Decision]:
        """Take one frame's cost for each state, and return the decisions that it released."""
        row = np.asarray(costs, np.float64)
        states = self._bank.transitions.states
        if row.shape != (states,):
            raise InputError(f"costs must be {states} numbers, found shape {row.shape}")
        return _listed(self._bank.push(self._rows, row[np.newaxis]).decisions)

    def flush(self) -> list[Decision]:
        """End the sequence. The next frame starts a new one."""
        return _listed(self._bank.flush(0))


def _listed(decisions: Ints) -> list[Decision]:
    return [
        Decision(frame, label, delay, bool(forced))
        for _, frame, _, label, delay, forced, _ in decisions.tolist()
    ]
