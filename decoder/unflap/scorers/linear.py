"""`linear` on grids: a least-squares score from four features of the frame."""

import functools
from collections.abc import Sequence
from typing import ClassVar, Self

import msgspec
import numpy as np

from unflap.arrays import Floats, Ints, Memory, Shape, describe_shape
from unflap.compiled import kernel
from unflap.errors import InputError
from unflap.example import Example
from unflap.scorers.base import TWO_LABELS, Scorer
from unflap.scorers.fitting import check_numbers, idle_sample, labelled, robust_spread, usual_range

BRIGHT = 0.55  # for grey values from 0 to 1
BRIGHT_SPREADS = 5 / 3  # for other units: as far above the idle frames as that is in `coverage`
_NO_FEATURES = np.empty((0, 4))


class LinearGrid(Scorer, frozen=True, kw_only=True, tag="linear-grid"):
    """Weighs 1, the mean, the brightest 3x3 window, and the share of bright pixels."""

    settings: ClassVar[tuple[str, ...]] = ("threshold",)

    weights: tuple[float, float, float, float]
    bright: float  # a pixel above this is bright
    floor: float  # the brightest window counts as no darker than this
    limits: tuple[float, float]  # pixels are clipped to these, so that a wild one weighs little
    threshold: float = 0.5

    def __post_init__(self) -> None:
        _check_grid(self.shape or ())
        check_numbers("weights", self.weights, 4)
        check_numbers("bright and floor", (self.bright, self.floor), 2)
        check_numbers("limits", self.limits, 2, low=self.limits[0])
        check_numbers("threshold", self.threshold)

    @classmethod
    def fit(cls, examples: Sequence[Example], labels: tuple[str, ...] = TWO_LABELS) -> Self:
        if len(labels) != 2:
            raise InputError(f"linear takes two labels on grids, found {len(labels)}; try bayes")
        frames, truth = labelled(examples, labels)
        low, high = usual_range(frames, truth)
        limits = low - (high - low) / 2, high + (high - low) / 2
        bright, floor = BRIGHT, 0.0
        if not -0.5 <= low < BRIGHT < high <= 1.5:
            idle = idle_sample(frames, truth)
            bright = float(np.nanmedian(idle) + BRIGHT_SPREADS * robust_spread(idle))
            floor = limits[0]
        blank = cls(
            labels=labels, shape=frames.shape[1:], weights=(0, 0, 0, 0),
            bright=bright, floor=floor, limits=limits,
        )  # fmt: skip
        features = blank.features(frames)
        sizes = np.abs(features).max(axis=0).clip(min=1e-30)  # or large units drown the constant
        weights = np.linalg.lstsq(features / sizes, truth)[0] / sizes
        return msgspec.structs.replace(blank, weights=tuple(weights.tolist()))

    def features(self, frames: Floats) -> Floats:
        """(N, 4) for frames (N, H, W)."""
        features = np.empty((len(frames), 4))
        _score(frames, self._numbers, np.empty((len(frames), 2)), features)
        return features

    def scores(self, frames: Floats) -> Floats:
        """(N,): about 0 for idle frames and 1 for active ones."""
        scores: Floats = (self.features(frames) * self.weights).sum(axis=1)
        return scores

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        costs = np.empty((len(frames), 2))
        _score(frames, self._numbers, costs, _NO_FEATURES)
        return costs

    @functools.cached_property
    def _numbers(self) -> Floats:
        """In one array, since each argument of a kernel adds to the cost of calling it."""
        return np.array([*self.weights, self.bright, self.floor, *self.limits, self.threshold])


def _check_grid(shape: Shape) -> None:
    if len(shape) != 2 or min(shape) < 3:
        raise InputError(f"linear needs a grid of 3x3 or more, found {describe_shape(shape)}")


# What `fit` gives on `coverage.TRAINING`. Fitting at each start would differ in the last bits from
# one CPU to the next, and a stored region would then seem to belong to another model.
COVERAGE = LinearGrid(
    shape=(12, 12),
    weights=(-1.314221049334965, 0.7260346999722488, 2.628491146915946, 1.8481131527974233),
    bright=BRIGHT,
    floor=0.0,
    limits=(-0.6410601352271624, 1.5510659141256473),
)


@kernel
def _score(frames: Floats, numbers: Floats, costs: Floats, features: Floats) -> None:
    """Fill `costs`, and `features` unless that is empty. Flat loops, so that they vectorise."""
    count, height, width = frames.shape
    size = height * width
    bright, floor, low, high = numbers[4], numbers[5], numbers[6], numbers[7]
    flat = frames.reshape(count, size)
    pixels, triples = np.empty(size), np.empty(size)
    second, third = pixels[width:], pixels[2 * width :]
    for index in range(count):
        seen = above = 0
        for at in range(size):
            value = flat[index, at]
            seen += value == value
            above += value > bright
            value = high if value > high else value
            value = low if value < low else value
            pixels[at] = value if value == value else 0.0
        # Four sums side by side: each addition to a single one would wait for the last.
        a = b = c = d = 0.0
        for at in range(size // 4):
            a, b = a + pixels[4 * at], b + pixels[4 * at + 1]
            c, d = c + pixels[4 * at + 2], d + pixels[4 * at + 3]
        for at in range(size // 4 * 4, size):
            a += pixels[at]
        mean = (a + b + c + d) / seen
        if seen < size:
            for at in range(size):
                if flat[index, at] != flat[index, at]:
                    pixels[at] = mean
        for at in range(size - 2 * width):
            triples[at] = pixels[at] + second[at] + third[at]
        peak = 9 * floor
        for top in range(height - 2):
            row, best = triples[top * width :], 9 * floor
            for left in range(width - 2):
                window = row[left] + row[left + 1] + row[left + 2]
                best = window if window > best else best
            peak = best if best > peak else peak
        peak, share = peak / 9, above / seen
        score = numbers[0] + numbers[1] * mean + numbers[2] * peak + numbers[3] * share
        score -= numbers[8] - 0.5
        costs[index, 0], costs[index, 1] = score * score, (score - 1) * (score - 1)
        if len(features):
            features[index, 0], features[index, 1] = 1.0, mean
            features[index, 2], features[index, 3] = peak, share
