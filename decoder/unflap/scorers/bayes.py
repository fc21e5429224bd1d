"""`bayes`: small images in any number of classes, by how often each pixel had each level.

This is naive Bayes. The model file holds plain counts, from which a table of costs is made once.
Scoring a frame then takes no logarithm: each pixel picks a row of the table, with one cost for each
label, and the rows are added. The table is laid out so that the processor adds whole rows at once.
"""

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
from unflap.scorers.fitting import as_field, check_numbers, labelled, usual_range

EIGHT_BITS = (0.0, 256.0)
MAX_ENTRIES = 20_000_000
_FLOATS_PER_VECTOR = 4  # that the processor adds at once
_FLOATS_PER_CACHE_LINE = 8
_ROWS_PER_PASS = 8  # starting a loop over the labels costs more than adding one row does


class Bayes(Scorer, frozen=True, kw_only=True, tag="bayes"):
    """Label s costs -log of P(s) times the product over the pixels of P(level | s) + epsilon."""

    settings: ClassVar[tuple[str, ...]] = ("threshold",)

    levels: int
    span: tuple[float, float]  # the range that is cut into `levels` equal steps
    epsilon: float
    frames: tuple[int, ...]  # how many each label was trained on
    counts: tuple[int, ...]  # (pixels, levels, L), flat
    threshold: float = 0.0  # the log odds against the first label at which it is a toss-up

    def __post_init__(self) -> None:
        if self.shape is None:
            raise InputError("a bayes model needs a shape")
        entries = _checked_table_size(math.prod(self.shape), self.levels, len(self.labels))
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
        pixel_count = pixels.shape[1]
        _checked_table_size(pixel_count, levels, len(labels))
        low, high = span or _default_span(pixels, truth)
        counts = np.zeros((pixel_count, levels + 1, len(labels)), np.int64)
        _count_levels(pixels, truth, float(low), float(high - low), counts)
        return cls(
            labels=labels,
            shape=frames.shape[1:],
            levels=levels,
            span=(float(low), float(high)),
            epsilon=float(epsilon),
            frames=as_field(np.bincount(truth)),
            counts=as_field(counts[:, :levels]),
        )

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        low, high = self.span
        pixels = frames.reshape(len(frames), len(self._table))
        costs = np.empty((len(frames), len(self.labels)))
        _score(pixels, low, high - low, self._table, self._prior_costs, costs)
        return costs

    @functools.cached_property
    def _table(self) -> Floats:
        """Costs (pixels, levels + 1, L or more). The last level, for missing values, is free."""
        label_count = len(self.labels)
        counts = np.array(self.counts, np.float64).reshape(-1, self.levels, label_count)
        totals = counts.sum(axis=1, keepdims=True)
        chances = np.where(totals > 0, counts / totals.clip(min=1), 1 / self.levels)
        with np.errstate(divide="ignore"):
            table = -np.log(chances + self.epsilon)
        padding = 0
        if label_count > 2:
            padding = -label_count % _FLOATS_PER_VECTOR
        return _aligned(np.pad(table, ((0, 0), (0, 1), (0, padding))))

    @functools.cached_property
    def _prior_costs(self) -> Floats:
        """What the labels (L,) cost before any pixel is seen."""
        costs: Floats = -np.log(np.array(self.frames) / sum(self.frames))
        costs[0] -= self.threshold
        return costs


def _aligned(table: Floats) -> Floats:
    """A copy that starts on a cache line: loads that straddle two are slow."""
    buffer = np.empty(table.size + _FLOATS_PER_CACHE_LINE)
    address = buffer.ctypes.data // buffer.itemsize
    start = -address % _FLOATS_PER_CACHE_LINE
    copy = buffer[start : start + table.size].reshape(table.shape)
    copy[:] = table
    return copy


def _checked_table_size(pixel_count: int, levels: int, label_count: int) -> int:
    check_numbers("levels", levels, low=2, high=256)
    entries = pixel_count * levels * label_count
    if entries > MAX_ENTRIES:
        raise InputError(
            f"{pixel_count} pixels, {levels} levels and {label_count} classes need {entries:,} "
            f"table entries, and the limit is {MAX_ENTRIES:,}; use a smaller shape or fewer levels"
        )
    return entries


def _default_span(pixels: Floats, truth: Ints) -> tuple[float, float]:
    low = float(np.nanmin(pixels))
    high = float(np.nanmax(pixels))
    # Small whole numbers are counts or degrees, which steps of 51 would not tell apart.
    if low >= 0 and 64 <= high <= 255 and not _has_fractions(pixels):
        return EIGHT_BITS
    usual_low, usual_high = usual_range(pixels, truth)
    if usual_low < usual_high:
        return usual_low, usual_high
    return low, high


def _has_fractions(pixels: Floats) -> bool:
    """One column at a time, so that the frames are not copied."""
    return any((column % 1 > 0).any() for column in pixels.T)


@inlined
def _level(value: float, low: float, width: float, levels: int) -> int:
    """The level that a value falls in, or `levels` if it is missing."""
    level = (value - low) * levels / width
    if level < 0:
        level = 0.0
    if level >= levels:
        level = levels - 1.0
    if level != level:
        level = float(levels)
    return int(level)


@kernel
def _count_levels(pixels: Floats, truth: Ints, low: float, width: float, counts: Ints) -> None:
    """Add `pixels` (T, pixels) to `counts` (pixels, levels + 1, L)."""
    levels = counts.shape[1] - 1
    for frame in range(len(pixels)):
        for pixel in range(len(counts)):
            level = _level(pixels[frame, pixel], low, width, levels)
            counts[pixel, level, truth[frame]] += 1


@kernel
def _score(
    pixels: Floats, low: float, width: float, table: Floats, prior_costs: Floats, costs: Floats
) -> None:
    """Fill `costs` (N, L) for `pixels` (N, pixels)."""
    pixel_count, rows_per_pixel, row_length = table.shape
    levels = rows_per_pixel - 1
    rows = table.reshape(pixel_count * rows_per_pixel, row_length)
    sums = np.empty(row_length)
    passes = (pixel_count + _ROWS_PER_PASS - 1) // _ROWS_PER_PASS
    free_row = levels  # it fills up the last pass
    picked_rows = np.full(passes * _ROWS_PER_PASS, free_row, np.uint64)
    for frame in range(len(pixels)):
        value_count = 0
        for pixel in range(pixel_count):
            level = _level(pixels[frame, pixel], low, width, levels)
            value_count += level < levels
            picked_rows[pixel] = pixel * rows_per_pixel + level

        for label in range(row_length):
            sums[label] = 0.0
        for number in range(passes):
            start = number * _ROWS_PER_PASS
            a = picked_rows[start]
            b = picked_rows[start + 1]
            c = picked_rows[start + 2]
            d = picked_rows[start + 3]
            e = picked_rows[start + 4]
            f = picked_rows[start + 5]
            g = picked_rows[start + 6]
            h = picked_rows[start + 7]
            for label in range(row_length):
                first_half = rows[a, label] + rows[b, label] + rows[c, label] + rows[d, label]
                second_half = rows[e, label] + rows[f, label] + rows[g, label] + rows[h, label]
                sums[label] += first_half + second_half

        for label in range(len(prior_costs)):
            if value_count:
                costs[frame, label] = prior_costs[label] + sums[label]
            else:
                costs[frame, label] = np.nan
