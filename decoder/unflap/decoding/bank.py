"""The online decoder for many regions at once.

A Python object for each region would cost more time and memory than the decoding itself. So a
region is one row of a shared array, laid out as `kernels` describes, and one call decodes a batch
of frames for any mix of regions. Saving a region is a copy of its row.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from unflap.arrays import Flags, Floats, Ints
from unflap.decoding import kernels
from unflap.decoding.kernels import BEST, COLUMNS, COUNTERS, FRAMES, LABEL, OPEN, POINTERS_PER_WORD
from unflap.decoding.transitions import Transitions, as_floats
from unflap.errors import InputError

MAX_LAG = 4096
_MANY_STATES = 64  # past this, most share one cost and one predecessor, and are saved as runs
_MOST_RESERVED = 100_000  # decisions; past this, counting the open frames beats reserving room
_NO_LEVELS = np.empty(0)
_OTHER_DECODER = "the saved state is from a decoder with other states or a longer lag"


class Released(NamedTuple):
    """What a batch decided.

    Each decision is a row of seven integers: the region's row, the frame, its state, its label,
    the delay, whether it was forced, and whether the label differs from the one before.
    """

    decisions: Ints  # (M, 7), in the order in which they were made
    missing: Flags  # (N,): the frames of the batch that counted as missing


class DecoderBank:
    """A `Decoder` for each of many regions, which are numbered as rows from 0.

    How frames fall into batches never changes a decision. With K states, a region takes about
    32 + 8K + 2K(lag + 1) bytes. There may be 65,535 states, and a lag of 4,096.
    """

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
        self._resting_rows: dict[int, Ints] = {}  # by label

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
        rows = np.ascontiguousarray(rows, np.int64)
        costs = as_floats("costs", costs)
        count = len(rows)
        ends = np.zeros(count, np.bool_) if ends is None else np.ascontiguousarray(ends, np.bool_)
        if rows.shape != (count,) or costs.shape != (count, self._states) or ends.shape != (count,):
            raise InputError(
                f"rows {rows.shape}, costs {costs.shape} and ends {ends.shape} "
                f"must be shaped (N,), (N, {self._states}) and (N,)"
            )
        most_open = count * self.lag  # earlier frames that this batch can release
        if most_open > _MOST_RESERVED:
            most_open = int(self._words[:, OPEN].sum())
        room = np.empty((count + most_open, COLUMNS), np.int64)
        missing = np.empty(count, np.bool_)
        if levels is None or not self._is_pair or levels.shape != (count,):
            levels = _NO_LEVELS
        decisions = self.push_unchecked(rows, costs, ends, missing, room, levels)
        return Released(decisions, missing)

    def push_unchecked(
        self,
        rows: Ints,
        costs: Floats,
        ends: Flags,
        missing: Flags,
        room: Ints,
        levels: Floats = _NO_LEVELS,
    ) -> Ints:
        """`push` for a caller that has checked the shapes, and has `room` for all decisions."""
        moves = self.transitions
        written = self._push(
            rows, costs, ends, self._words, moves.bounds, moves.stay, moves.switch, moves.labels,
            self.lag, missing, levels, room,
        )  # fmt: skip
        if written < 0:
            self._check(rows.min())
            self._check(rows.max())
        return room[:written]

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
        return self._entry(self._words[row]).copy()

    def reset(self, row: int, frames: int = 0, label: int = 0) -> None:
        """Start a region afresh, as if `frames` had been decided and the last one was `label`."""
        self._check(row)
        self._words[row] = 0
        self._words[row, FRAMES] = frames
        self._words[row, LABEL] = label

    def rest(self, row: int, frames: int, label: int) -> None:
        """The same, in the middle of a sequence: any other label has the price of a change."""
        self._check(row)
        if label not in self._resting_rows:
            self._resting_rows[label] = self._resting_row(label)
        self._words[row] = self._resting_rows[label]
        self._words[row, FRAMES] = frames

    def save(self, row: int) -> bytes:
        """A region's whole state, for `restore` in a bank with the same transitions and lag."""
        words = self._words[row, : self._width(self.open_frames(row))]
        if self._states > _MANY_STATES:
            return _without_repeats(words)
        return words.tobytes()

    def restore(self, row: int, saved: bytes) -> None:
        """Continue a region from what `save` returned."""
        self._load(row, self._read(saved))

    def carry(self, row: int, saved: bytes, gain: float) -> None:
        """`restore` from a bank with another lag, and a penalty that was `gain` times smaller.

        The running costs grow with the penalty. Open frames beyond the lag are dropped undecided.
        """
        words = self._read(saved)
        if gain != 1:
            words = words.copy()
            self._entry(words)[:] *= gain
        if words.item(OPEN) > self.lag:
            words = self._within_lag(words)
        self._load(row, words)

    def _resting_row(self, label: int) -> Ints:
        moves = self.transitions
        groups = np.searchsorted(moves.bounds, np.arange(self._states), side="right") - 1
        has_label = moves.labels == label
        origin = groups[has_label.argmax()]
        prices = (moves.switch[origin, groups] - moves.stay[origin]).clip(min=0)
        words = np.zeros(self._words.shape[1], np.int64)
        words[LABEL] = label
        self._entry(words)[:] = np.where(has_label, 0.0, prices)
        return words

    def _read(self, saved: bytes) -> Ints:
        """The words of a saved row, which may be read-only."""
        if self._states > _MANY_STATES:
            saved = _with_repeats(saved)
        words = np.frombuffer(saved, np.int64, len(saved) // 8)
        open_frames = words.item(OPEN) if len(words) > COUNTERS else -1
        if open_frames < 0 or len(saved) != 8 * self._width(open_frames):
            raise InputError(_OTHER_DECODER)
        return words

    def _load(self, row: int, words: Ints) -> None:
        self._check(row)
        open_frames = words.item(OPEN)
        if open_frames > self.lag:
            raise InputError(_OTHER_DECODER)
        # The kernels follow these states without checking them.
        is_damaged = not 0 <= words.item(BEST) < self._states
        if open_frames:
            pointers = self._pointers(words)[: open_frames * self._states]
            is_damaged |= bool(pointers.max() >= self._states)
        if is_damaged:
            raise InputError("the saved state is damaged: it names a state that does not exist")
        self._words[row, : len(words)] = words

    def _within_lag(self, words: Ints) -> Ints:
        """A copy with only the newest `lag` of the open frames."""
        dropped = (words.item(OPEN) - self.lag) * self._states
        remaining = self.lag * self._states
        shorter = words[: self._width(self.lag)].copy()
        shorter[OPEN] = self.lag
        self._pointers(shorter)[:remaining] = self._pointers(words)[dropped : dropped + remaining]
        return shorter

    def _entry(self, words: Ints) -> Floats:
        return words[COUNTERS : COUNTERS + self._states].view(np.float64)

    def _pointers(self, words: Ints) -> kernels.Pointers:
        return words[COUNTERS + self._states :].view(np.uint16)

    def _check(self, row: int) -> None:
        if not 0 <= row < len(self._words):
            raise InputError(f"rows must be from 0 to {len(self) - 1}, found {row}")

    def _width(self, open_frames: int) -> int:
        """The words of a row that are in use."""
        return COUNTERS + self._states + math.ceil(open_frames * self._states / POINTERS_PER_WORD)


def _without_repeats(words: Ints) -> bytes:
    """The number of words, a bit for each that differs from the one before, and those words."""
    differs = np.ones(len(words), np.bool_)
    np.not_equal(words[1:], words[:-1], out=differs[1:])
    return b"".join((len(words).to_bytes(4), np.packbits(differs).data, words[differs].data))


def _with_repeats(saved: bytes) -> bytes:
    """Empty if `saved` is damaged."""
    count = int.from_bytes(saved[:4])
    start = 4 + (count + 7) // 8
    differs = np.unpackbits(np.frombuffer(saved[4:start], np.uint8))[:count]
    if not differs[:1].any() or len(saved) != start + 8 * int(differs.sum()):
        return b""
    words: Ints = np.frombuffer(saved[start:], np.int64)[differs.cumsum(dtype=np.int64) - 1]
    return words.tobytes()
