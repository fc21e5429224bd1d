"""The online decoder for one region."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Ints
from unflap.decoding.bank import DecoderBank
from unflap.decoding.kernels import COLUMNS
from unflap.decoding.transitions import Penalty, Transitions, as_floats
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
        self._states = states
        self._rows, self._ends = np.zeros(1, np.int64), np.zeros(1, np.bool_)
        self._missing, self._room = (
            np.empty(1, np.bool_),
            np.empty((int(lag) + 1, COLUMNS), np.int64),
        )

    def push(self, costs: ArrayLike) -> list[Decision]:
        """Take one frame's cost for each state, and return the decisions that it released."""
        row = as_floats("costs", costs)
        if row.shape != (self._states,):
            raise InputError(f"costs must be {self._states} numbers, found shape {row.shape}")
        batch = row[np.newaxis]
        return _listed(self._bank._decode(self._rows, batch, self._ends, self._missing, self._room))

    def flush(self) -> list[Decision]:
        """End the sequence. The next frame starts a new one."""
        return _listed(self._bank.flush(0))


def _listed(decisions: Ints) -> list[Decision]:
    return [
        Decision(frame, label, delay, bool(forced))
        for _, frame, _, label, delay, forced, _ in decisions.tolist()
    ]
