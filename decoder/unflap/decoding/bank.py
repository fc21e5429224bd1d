"""The online decoder for many regions at once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Flags, Floats, Ints
from unflap.decoding import kernels
from unflap.decoding.kernels import BEST, COLUMNS, COUNTERS, FRAMES, LABEL, OPEN, POINTERS_PER_WORD
from unflap.decoding.transitions import Transitions, as_floats
from unflap.errors import InputError

MAX_LAG = 4096
_MANY = 64  # states: past this, most share one cost and one predecessor, and are saved as runs
_AMPLE = 100_000  # decisions: past this, counting the open frames beats reserving room for them
_NO_LEVELS = np.empty(0)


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
        if regions < 0:
            raise InputError(f"regions must be 0 or more, found {regions}")
        self.transitions = transitions
        self.lag = int(lag)
        self._states = transitions.states
        self._words = np.zeros((regions, self._width(self.lag + 1)), np.int64)
        self._is_pair = (self._states, len(transitions.stay)) == (2, 1)
        self._push = kernels.online(2, 1) if self._is_pair else kernels.online()

    def __len__(self) -> int:
        return len(self._words)

    def grow(self, regions: int) -> None:
        """Add fresh rows, up to `regions` in all."""
        if regions > len(self):
            self._words = np.pad(self._words, ((0, regions - len(self)), (0, 0)))

    def push(
        self,
        rows: ArrayLike,
        costs: ArrayLike,
        ends: ArrayLike | None = None,
        levels: Floats | None = None,
    ) -> Released:
        """Decode N frames in order: frame i belongs to `rows[i]` and costs `costs[i]`, (N, K).

        Where `ends[i]` is set, the frame is the last of its sequence. With two states and one
        penalty, `levels` (N,) is filled with how far each frame leaves its region from 0 to 1.
        """
        rows, costs = np.ascontiguousarray(rows, np.int64), as_floats("costs", costs)
        count = len(rows)
        ends = np.zeros(count, np.bool_) if ends is None else np.ascontiguousarray(ends, np.bool_)
        if (rows.shape, costs.shape, ends.shape) != ((count,), (count, self._states), (count,)):
            raise InputError(
                f"rows {rows.shape}, costs {costs.shape} and ends {ends.shape} "
                f"must be shaped (N,), (N, {self._states}) and (N,)"
            )
        waiting = count * self.lag  # at most, for the frames that this batch can release
        if waiting > _AMPLE:
            waiting = int(self._words[:, OPEN].sum())
        decisions = np.empty((count + waiting, COLUMNS), np.int64)
        missing = np.empty(count, np.bool_)
        if levels is None or not self._is_pair or levels.shape != (count,):
            levels = _NO_LEVELS
        return Released(self._decode(rows, costs, ends, missing, decisions, levels), missing)

    def flush(self, row: int) -> Ints:
        """End a region's sequence, and return the decisions for its open frames."""
        decisions = np.empty((self.open_frames(row), COLUMNS), np.int64)
        words = self._words[row]
        kernels.finish(int(row), words, self._pointers(words), self.transitions.labels, decisions)
        return decisions

    def open_frames(self, row: int) -> int:
        """How many of a region's frames are undecided."""
        self._check(row)
        return self._words.item(row, OPEN)

    def running_costs(self, row: int) -> Floats:
        """The cheapest way into each state at the region's next frame."""
        self._check(row)
        return _entry(self._words[row], self._states).copy()

    def reset(self, row: int, frames: int = 0, label: int = 0) -> None:
        """Start a region afresh, as if `frames` had been decided and the last one was `label`."""
        self._check(row)
        self._words[row] = 0
        self._words[row, FRAMES], self._words[row, LABEL] = frames, label

    def rest(self, row: int, frames: int, label: int) -> None:
        """The same, in the middle of a sequence: any other label has the price of a change."""
        self.reset(row, frames, label)
        moves = self.transitions
        groups = np.searchsorted(moves.bounds, np.arange(self._states), side="right") - 1
        own = moves.labels == label
        origin = groups[own.argmax()]
        price = (moves.switch[origin, groups] - moves.stay[origin]).clip(min=0)
        _entry(self._words[row], self._states)[:] = np.where(own, 0.0, price)

    def save(self, row: int) -> bytes:
        """A region's whole state, for `restore` in a bank with the same transitions and lag."""
        words = self._words[row, : self._width(self.open_frames(row))]
        return _without_repeats(words) if self._states > _MANY else words.tobytes()

    def restore(self, row: int, saved: bytes) -> None:
        """Continue a region from what `save` returned."""
        self._check(row)
        saved = _with_repeats(saved) if self._states > _MANY else saved
        words = np.frombuffer(saved, np.int64, len(saved) // 8)
        waiting = words.item(OPEN) if len(words) > COUNTERS else -1
        if not 0 <= waiting <= self.lag or len(saved) != 8 * self._width(waiting):
            raise InputError("the saved state is from a decoder with other states or a longer lag")
        # The kernels follow these without checking.
        pointers = self._pointers(words)[: waiting * self._states]
        if not 0 <= words.item(BEST) < self._states or (waiting and pointers.max() >= self._states):
            raise InputError("the saved state is damaged: it names a state that does not exist")
        self._words[row, : len(words)] = words

    def carry(self, row: int, saved: bytes, gain: float) -> None:
        """`restore` from a bank with another lag, and a penalty that was `gain` times smaller.

        The running costs grow with the penalty. Open frames beyond the lag are dropped undecided.
        """
        states = self._states
        words = np.frombuffer(_with_repeats(saved) if states > _MANY else saved, np.int64).copy()
        _entry(words, states)[:] *= gain
        if (excess := words.item(OPEN) - self.lag) > 0:
            pointers = self._pointers(words)
            pointers[: self.lag * states] = pointers[excess * states :][: self.lag * states].copy()
            words[OPEN] = self.lag
            words = words[: self._width(self.lag)]
        self.restore(row, _without_repeats(words) if states > _MANY else words.tobytes())

    def _decode(
        self,
        rows: Ints,
        costs: Floats,
        ends: Flags,
        missing: Flags,
        room: Ints,
        levels: Floats = _NO_LEVELS,
    ) -> Ints:
        """`push` for a caller that has checked the shapes, and has room for the results."""
        moves = self.transitions
        written = self._push(
            rows, costs, ends, self._words, moves.bounds, moves.stay, moves.switch, moves.labels,
            self.lag, missing, levels, room,
        )  # fmt: skip
        if written < 0:
            self._check(rows.min())
            self._check(rows.max())
        return room[:written]

    def _pointers(self, words: Ints) -> kernels.Pointers:
        return words[COUNTERS + self._states :].view(np.uint16)

    def _check(self, row: int) -> None:
        if not 0 <= row < len(self._words):
            raise InputError(f"rows must be from 0 to {len(self) - 1}, found {row}")

    def _width(self, open_frames: int) -> int:
        """The words of a row that are in use."""
        return COUNTERS + self._states - (-open_frames * self._states // POINTERS_PER_WORD)


def _entry(words: Ints, states: int) -> Floats:
    return words[COUNTERS : COUNTERS + states].view(np.float64)


def _without_repeats(words: Ints) -> bytes:
    """The number of words, a bit for each that differs from the one before, and those words."""
    fresh = np.ones(len(words), np.bool_)
    np.not_equal(words[1:], words[:-1], out=fresh[1:])
    return b"".join((len(words).to_bytes(4), np.packbits(fresh).data, words[fresh].data))


def _with_repeats(saved: bytes) -> bytes:
    """Empty if `saved` is damaged."""
    count = int.from_bytes(saved[:4])
    start = 4 + (count + 7) // 8
    fresh = np.unpackbits(np.frombuffer(saved[4:start], np.uint8))[:count]
    if not fresh[:1].any() or len(saved) != start + 8 * int(fresh.sum()):
        return b""
    words: Ints = np.frombuffer(saved[start:], np.int64)[fresh.cumsum(dtype=np.int64) - 1]
    return words.tobytes()
