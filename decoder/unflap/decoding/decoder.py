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
    """Decides each frame as soon as that is certain, and at most `lag` frames later.

    It keeps the survivors: the paths that could still turn out to be the cheapest. A frame is
    certain once they all agree on its label. `penalty` and the costs are as for `viterbi`.

    A frame that is still open after `lag` more is forced. It keeps the previous label if any
    survivor has that label there, and otherwise takes the cheapest survivor's. Always taking the
    cheapest, as the textbook decoder does, flaps when the evidence does: 90 changes, against 4 here
    and offline, on 3,000 scores from N(0.5, 0.05) at penalty 1 and lag 8. Forcing leaves the
    running costs alone, so a wrong guess does not spread.

    A visit to another state takes evidence worth twice the penalty, the price of going there and
    back. So the penalty sets how soon a change is decided, and the lag does not.
    """

    def __init__(self, states: int, penalty: Penalty, lag: int) -> None:
        self._bank = DecoderBank(Transitions.of(penalty, states), lag)
        self._states = states
        self._rows = np.zeros(1, np.int64)
        self._ends = np.zeros(1, np.bool_)
        self._missing = np.empty(1, np.bool_)
        self._room = np.empty((int(lag) + 1, COLUMNS), np.int64)

    def push(self, costs: ArrayLike) -> list[Decision]:
        """Take one frame's cost for each state, and return the decisions that it released."""
        row = as_floats("costs", costs)
        if row.shape != (self._states,):
            raise InputError(f"costs must be {self._states} numbers, found shape {row.shape}")
        batch = row[np.newaxis]
        decisions = self._bank.push_unchecked(
            self._rows, batch, self._ends, self._missing, self._room
        )
        return _listed(decisions)

    def flush(self) -> list[Decision]:
        """End the sequence on its cheapest path.

        The next frame starts a new one, in any state for free, with the last label as the previous.
        """
        return _listed(self._bank.flush(0))


def _listed(decisions: Ints) -> list[Decision]:
    return [
        Decision(frame, label, delay, bool(forced))
        for _, frame, _, label, delay, forced, _ in decisions.tolist()
    ]
