"""The probabilities of a hidden Markov model, as the costs that the decoders take."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Floats
from unflap.decoding.decoder import Decoder
from unflap.decoding.transitions import ROUNDED, Transitions, as_floats
from unflap.errors import InputError
from unflap.stabilizing.settings import CheckedSettings

_UNLIKELY = 0.001  # what a probability of 0 counts as, beside the next lowest
_LAG = 256  # readings


class Markov:
    def __init__(self, settings: CheckedSettings, states: int) -> None:
        assert settings.transitions is not None
        moves = _costs("transitions", settings.transitions, (states, states))
        self.transitions = Transitions.grouped(np.ones(states, np.int64), moves.diagonal(), moves)
        self._start = np.zeros(states)
        if settings.start is not None:
            self._start = _costs("start", settings.start, (states,))
        self._takes_logs = bool(settings.log)

    def costs(self, readings: Floats, is_start: bool) -> Floats:
        """(T, K) for `readings` (T, K), or (T, 1) of the second state's probability."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if readings.shape[1] == 1:
                readings = np.hstack([self._complement(readings), readings])
            costs: Floats = -readings if self._takes_logs else -np.log(_never_sure(readings))
        if is_start and len(costs):
            costs[0] += self._start
            if not np.isfinite(costs[0].min()):  # a missing reading must not take the start with it
                costs[0] = self._start
        return costs

    def _complement(self, scores: Floats) -> Floats:
        certain = 0 if self._takes_logs else 1
        if (scores > certain).any():
            raise InputError("with `transitions`, a score must be a probability")
        if self._takes_logs:
            return np.log(-np.expm1(scores))
        return 1 - scores


class MarkovStream:
    """Decodes one reading at a time."""

    def __init__(self, settings: CheckedSettings, states: int) -> None:
        self._markov = Markov(settings, states)
        self._decoder = Decoder(states, self._markov.transitions, _LAG)
        self._undecided_stamps: deque[Any] = deque()
        self._is_start = True

    def push(self, numbers: list[float], stamp: Any) -> list[tuple[int, Any]]:
        """Returns the state and the stamp of each reading that is now decided."""
        costs = self._markov.costs(np.array([numbers]), self._is_start)
        self._is_start = False
        self._undecided_stamps.append(stamp)
        decisions = self._decoder.push(costs[0])
        return [(decision.state, self._undecided_stamps.popleft()) for decision in decisions]


def _never_sure(chances: Floats) -> Floats:
    """A classifier's 0 only means "very unlikely". Taken literally, it overrules any history."""
    if (chances < 0).any():
        raise InputError("probabilities cannot be negative; if these are logarithms, set log=True")
    if chances.all():
        return chances
    lowest = np.where(chances > 0, chances, np.inf).min(axis=1, keepdims=True)
    return np.where(chances == 0, _UNLIKELY * lowest, chances)


def _costs(name: str, probabilities: ArrayLike, shape: tuple[int, ...]) -> Floats:
    chances = as_floats(name, probabilities)
    if chances.shape != shape:
        raise InputError(f"{name} must be shaped {shape} for these readings, found {chances.shape}")
    if not (chances.min() >= 0 and abs(chances.sum(axis=-1) - 1).max() < ROUNDED):
        raise InputError(f"{name} must be probabilities, and each row must add up to 1")
    with np.errstate(divide="ignore"):
        return -np.log(chances)
