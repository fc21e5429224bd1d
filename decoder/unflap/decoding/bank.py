"""The online decoder for many regions at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Flags, Ints
from unflap.decoding import kernels
from unflap.decoding.kernels import COLUMNS, COUNTERS, FRAMES, LABEL, OPEN
from unflap.decoding.transitions import Transitions
from unflap.errors import InputError

MAX_LAG = 4096


class Released(NamedTuple):
    """What a batch decided.

    Each decision is a row of seven integers: the region's row, the frame, its state, its label,
    the delay, whether it was forced, and whether the label differs from the one before.
    """

    decisions: Ints  # (M, 7), in the order in which they were made
    missing: Flags  # (N,): the frames of the batch that counted as missing


class DecoderBank:
    """Fixed-lag Viterbi decoders that share one array, a row for each region."""

    def __init__(self, transitions: Transitions, lag: int, regions: int = 1) -> None:
        if not isinstance(lag, int | np.integer) or not 0 <= lag <= MAX_LAG:
            raise InputError(f"lag must be a whole number from 0 to {MAX_LAG}, found {lag}")
        self.transitions = transitions
        self.lag = int(lag)
        self._states = transitions.states
        self._words = np.zeros((regions, self._width(lag + 1)), np.int64)

    def __len__(self) -> int:
        return len(self._words)

    def grow(self, regions: int) -> None:
        """Add fresh rows, up to `regions` in all."""
        self._words = np.pad(self._words, ((0, regions - len(self)), (0, 0)))

    def push(self, rows: ArrayLike, costs: ArrayLike, ends: ArrayLike | None = None) -> Released:
        """Decode N frames in order: frame i belongs to `rows[i]` and costs `costs[i]`, (N, K).

        Where `ends[i]` is set, the frame is the last of its sequence.
        """
        rows = np.ascontiguousarray(rows, np.int64)
        costs = np.ascontiguousarray(costs, np.float64)
        count = len(rows)
        ends = np.zeros(count, np.bool_) if ends is None else np.ascontiguousarray(ends, np.bool_)
        if (rows.shape, costs.shape, ends.shape) != ((count,), (count, self._states), (count,)):
            raise InputError(
                f"rows {rows.shape}, costs {costs.shape} and ends {ends.shape} "
                f"must be shaped (N,), (N, {self._states}) and (N,)"
            )
        if count and not 0 <= rows.min() <= rows.max() < len(self):
            raise InputError(f"rows must be from 0 to {len(self) - 1}")
        moves = self.transitions
        missing = np.empty(count, np.bool_)
        decisions = np.empty((count + min(count, len(self)) * self.lag, COLUMNS), np.int64)
        written = kernels.push(
            rows, costs, ends, self._words, moves.bounds, moves.stay, moves.switch, moves.labels,
            self.lag, missing, decisions,
        )  # fmt: skip
        return Released(decisions[:written], missing)

    def flush(self, row: int) -> Ints:
        """End a region's sequence, and return the decisions for its open frames."""
        decisions = np.empty((self.open_frames(row), COLUMNS), np.int64)
        kernels.finish(row, self._words, self.transitions.labels, decisions)
        return decisions

    def open_frames(self, row: int) -> int:
        """How many of a region's frames are undecided."""
        return self._words.item(row, OPEN)

    def reset(self, row: int, frames: int = 0, label: int = 0) -> None:
        """Start a region afresh, as if `frames` had been decided and the last one was `label`."""
        self._words[row] = 0
        self._words[row, FRAMES], self._words[row, LABEL] = frames, label

    def save(self, row: int) -> bytes:
        """A region's whole state, for `restore` in a bank with the same transitions and lag."""
        return self._words[row, : self._width(self.open_frames(row))].tobytes()

    def restore(self, row: int, saved: bytes) -> None:
        words = np.frombuffer(saved, np.int64)
        if not 0 <= words[OPEN] <= self.lag or len(words) != self._width(words[OPEN]):
            raise InputError("the saved state is from a decoder with other states or a longer lag")
        self._words[row, : len(words)] = words

    def _width(self, open_frames: int) -> int:
        return COUNTERS + self._states + (open_frames * self._states + 3) // 4
