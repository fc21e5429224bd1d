"""`bayes`: small images in any number of classes, by how often each pixel had each level."""

import functools
import math
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from unflap.arrays import Floats, Ints, Memory
from unflap.compiled import inlined, kernel
from unflap.errors import InputError
from unflap.example import Example
from unflap.scorers.base import TWO_LABELS, Scorer
from unflap.scorers.fitting import check_numbers, labelled, usual_range

EIGHT_BITS = (0.0, 256.0)
MAX_ENTRIES = 20_000_000


class Bayes(Scorer, frozen=True, kw_only=True, tag="bayes"):
    """Class s costs -log of P(s) times the product over the pixels of P(level | s) + epsilon."""

    settings: ClassVar[tuple[str, ...]] = ("threshold",)

    levels: int
    span: tuple[float, float]  # the range that is cut into `levels` equal steps
    epsilon: float
    frames: tuple[int, ...]  # how many each class was trained on
    counts: tuple[int, ...]  # (pixels, levels, classes), flat
    threshold: float = 0.0  # the log odds against the first label at which it is a toss-up

    def __post_init__(self) -> None:
        if self.shape is None:
            raise InputError("a bayes model needs a shape")
        entries = _entries(math.prod(self.shape), self.levels, len(self.labels))
        check_numbers("span", self.span, 2)
        check_numbers("the width of span", self.span[1] - self.span[0], low=1e-100)
        check_numbers("epsilon", self.epsilon, low=0, high=1)
        check_numbers("frames", self.frames, len(self.labels), low=1, high=2**53)
        check_numbers("counts", self.counts, entries, low=0, high=2**53)
        check_numbers("threshold", self.threshold)

    @classmethod
    def fit(
        cls,
        examples: Sequence[Example],
        labels: tuple[str, ...] = TWO_LABELS,
        levels: int = 5,
        epsilon: float = 0.001,
        span: tuple[float, float] | None = None,
    ) -> Self:
        """`span` defaults to all 256 values for 8-bit images, else to the range of the frames."""
        frames, truth = labelled(examples, labels)
        pixels = frames.reshape(len(frames), -1)
        _entries(pixels.shape[1], levels, len(labels))
        low, high = span or _span(pixels, truth)
        counts = np.zeros((pixels.shape[1], levels + 1, len(labels)), np.int64)
        _count(pixels, truth, float(low), float(high - low), counts)
        return cls(
            labels=labels,
            shape=frames.shape[1:],
            levels=levels,
            span=(float(low), float(high)),
            epsilon=float(epsilon),
            frames=tuple(np.bincount(truth).tolist()),
            counts=tuple(counts[:, :levels].ravel().tolist()),
        )

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        table, prior = self._tables
        low, high = self.span
        costs = np.empty((len(frames), len(self.labels)))
        _look_up(frames.reshape(len(frames), len(table)), low, high - low, table, prior, costs)
        return costs

    @functools.cached_property
    def _tables(self) -> tuple[Floats, Floats]:
        """The costs (pixels, levels + 1, padded), with a free level for NaN, and the classes'."""
        classes = len(self.labels)
        counts = np.array(self.counts, np.float64).reshape(-1, self.levels, classes)
        seen = counts.sum(axis=1, keepdims=True)
        chances = np.where(seen > 0, counts / seen.clip(min=1), 1 / self.levels)
        with np.errstate(divide="ignore"):
            table = -np.log(chances + self.epsilon)
        prior = -np.log(np.array(self.frames) / sum(self.frames))
        prior[0] -= self.threshold
        spare = -classes % 4 if classes > 2 else 0  # so that rows add as whole vectors
        return _aligned(np.pad(table, ((0, 0), (0, 1), (0, spare)))), prior


def _aligned(table: Floats) -> Floats:
    """A copy that starts on a cache line: loads that straddle two are slow."""
    room = np.empty(table.size + 8)
    copy = room[-room.ctypes.data % 64 // 8 :][: table.size].reshape(table.shape)
    copy[:] = table
    return copy


def _entries(pixels: int, levels: int, classes: int) -> int:
    check_numbers("levels", levels, low=2, high=256)
    if (entries := pixels * levels * classes) > MAX_ENTRIES:
        raise InputError(
            f"{pixels} pixels, {levels} levels and {classes} classes need {entries:,} table "
            f"entries, and the limit is {MAX_ENTRIES:,}; use a smaller shape or fewer levels"
        )
    return entries


def _span(pixels: Floats, truth: Ints) -> tuple[float, float]:
    low, high = float(np.nanmin(pixels)), float(np.nanmax(pixels))
    # Small whole numbers are counts or degrees, which steps of 51 would not tell apart.
    if low >= 0 and 64 <= high <= 255 and not any((column % 1 > 0).any() for column in pixels.T):
        return EIGHT_BITS
    usual = usual_range(pixels, truth)
    return usual if usual[0] < usual[1] else (low, high)


@inlined
def _level(value: float, low: float, width: float, levels: int) -> int:
    """The step that a value falls in, or `levels` if it is missing."""
    step = (value - low) * levels / width
    step = 0.0 if step < 0 else step
    step = levels - 1.0 if step >= levels else step
    return int(step if step == step else levels)


@kernel
def _count(pixels: Floats, truth: Ints, low: float, width: float, counts: Ints) -> None:
    for index in range(len(pixels)):
        for pixel in range(len(counts)):
            level = _level(pixels[index, pixel], low, width, counts.shape[1] - 1)
            counts[pixel, level, truth[index]] += 1


@kernel
def _look_up(
    pixels: Floats, low: float, width: float, table: Floats, prior: Floats, costs: Floats
) -> None:
    size, depth, padded = table.shape
    rows, sums = table.reshape(size * depth, padded), np.empty(padded)
    picks = np.full((size + 7) // 8 * 8, depth - 1, np.uint64)  # those past the end cost nothing
    for index in range(len(pixels)):
        seen = 0
        for pixel in range(size):
            level = _level(pixels[index, pixel], low, width, depth - 1)
            seen += level < depth - 1
            picks[pixel] = pixel * depth + level
        for label in range(padded):
            sums[label] = 0.0
        # Eight rows at a time: starting so short a loop costs more than one row's additions.
        for at in range(len(picks) // 8):
            a, b, c, d = picks[8 * at], picks[8 * at + 1], picks[8 * at + 2], picks[8 * at + 3]
            e, f, g, h = picks[8 * at + 4], picks[8 * at + 5], picks[8 * at + 6], picks[8 * at + 7]
            for label in range(padded):
                first = rows[a, label] + rows[b, label] + rows[c, label] + rows[d, label]
                second = rows[e, label] + rows[f, label] + rows[g, label] + rows[h, label]
                sums[label] += first + second
        for label in range(len(prior)):
            costs[index, label] = prior[label] + sums[label] if seen else np.nan
