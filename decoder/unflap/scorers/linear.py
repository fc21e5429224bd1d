"""`linear` on grids: a least-squares score from four features of the frame.

One kernel gives both the features that are fitted and the costs, so that the two cannot drift
apart. Its loops run over the flat frame, because those over a short row do not vectorise.
"""

import functools
from collections.abc import Sequence
from typing import ClassVar, Self

import msgspec
import numpy as np

from unflap.arrays import Floats, Ints, Memory, Shape, describe_shape
from unflap.compiled import inlined, kernel
from unflap.errors import InputError
from unflap.example import Example
from unflap.scorers.base import TWO_LABELS, Scorer
from unflap.scorers.fitting import (
    as_field,
    check_numbers,
    clipping_range,
    idle_sample,
    labelled,
    robust_spread,
    usual_range,
)
from unflap.scorers.lanes import higher, lower, sum_of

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
        limits = clipping_range(low, high)
        is_grey_scale = -0.5 <= low < BRIGHT < high <= 1.5
        if is_grey_scale:
            bright = BRIGHT
            floor = 0.0
        else:
            idle_frames = idle_sample(frames, truth)
            bright = float(np.nanmedian(idle_frames) + BRIGHT_SPREADS * robust_spread(idle_frames))
            floor = limits[0]
        unweighted = cls(
            labels=labels,
            shape=frames.shape[1:],
            weights=(0, 0, 0, 0),
            bright=bright,
            floor=floor,
            limits=limits,
        )
        features = unweighted.features(frames)
        scales = np.abs(features).max(axis=0).clip(min=1e-30)  # or large units drown the constant
        weights = np.linalg.lstsq(features / scales, truth)[0] / scales
        return msgspec.structs.replace(unweighted, weights=as_field(weights))

    def features(self, frames: Floats) -> Floats:
        """(N, 4) for frames (N, H, W)."""
        features = np.empty((len(frames), 4))
        unused_costs = np.empty((len(frames), 2))
        _score(frames, self._parameters, unused_costs, features)
        return features

    def scores(self, frames: Floats) -> Floats:
        """(N,): about 0 for idle frames and 1 for active ones."""
        scores: Floats = (self.features(frames) * self.weights).sum(axis=1)
        return scores

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        costs = np.empty((len(frames), 2))
        _score(frames, self._parameters, costs, _NO_FEATURES)
        return costs

    @functools.cached_property
    def _parameters(self) -> Floats:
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
def _score(frames: Floats, parameters: Floats, costs: Floats, features: Floats) -> None:
    """Fill `costs` (N, 2) for `frames` (N, H, W), and `features` (N, 4) unless that is empty."""
    constant = parameters[0]
    mean_weight = parameters[1]
    peak_weight = parameters[2]
    share_weight = parameters[3]
    bright = parameters[4]
    floor = parameters[5]
    low = parameters[6]
    high = parameters[7]
    threshold = parameters[8]

    frame_count, height, width = frames.shape
    pixel_count = height * width
    flat_frames = frames.reshape(frame_count, pixel_count)
    pixels = np.empty(pixel_count)
    scratch = np.empty(pixel_count)
    for frame in range(frame_count):
        value_count = 0
        bright_count = 0
        for pixel in range(pixel_count):
            value = flat_frames[frame, pixel]
            value_count += value == value
            bright_count += value > bright
            value = higher(lower(value, high), low)
            pixels[pixel] = value if value == value else 0.0
        mean = sum_of(pixels, pixel_count) / value_count
        bright_share = bright_count / value_count

        if value_count < pixel_count:  # in a window, the mean stands in for a missing value
            for pixel in range(pixel_count):
                if np.isnan(flat_frames[frame, pixel]):
                    pixels[pixel] = mean
        peak = _brightest_window(pixels, height, width, floor, scratch)

        score = constant + mean_weight * mean + peak_weight * peak + share_weight * bright_share
        score -= threshold - 0.5
        costs[frame, 0] = score * score
        costs[frame, 1] = (score - 1) * (score - 1)
        if len(features):
            features[frame, 0] = 1.0
            features[frame, 1] = mean
            features[frame, 2] = peak
            features[frame, 3] = bright_share


@inlined
def _brightest_window(
    pixels: Floats, height: int, width: int, floor: float, column_sums: Floats
) -> float:
    """The highest mean of a 3x3 window, or `floor`. `column_sums` is scratch space."""
    one_below = pixels[width:]
    two_below = pixels[2 * width :]
    for pixel in range(len(two_below)):
        column_sums[pixel] = pixels[pixel] + one_below[pixel] + two_below[pixel]
    best_sum = 9 * floor
    for top in range(height - 2):
        row = column_sums[top * width :]
        best_in_row = 9 * floor  # apart, so that a row need not wait for the one before
        for left in range(width - 2):
            best_in_row = higher(best_in_row, row[left] + row[left + 1] + row[left + 2])
        best_sum = higher(best_sum, best_in_row)
    return best_sum / 9
