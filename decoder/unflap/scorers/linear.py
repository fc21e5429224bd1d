"""`linear` on grids: a least-squares score from four features of the frame."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from unflap.arrays import Floats, Ints, Memory
from unflap.compiled import kernel
from unflap.example import Example
from unflap.scorers.base import Scorer
from unflap.scorers.score import squared_costs

BRIGHT = 0.55


class LinearGrid(Scorer, frozen=True, kw_only=True, tag="linear-grid"):
    """Weighs 1, the mean, the brightest 3x3 window, and the share of bright pixels."""

    weights: tuple[float, float, float, float]

    @classmethod
    def fit(cls, examples: Sequence[Example]) -> Self:
        frames = np.concatenate([example.frames for example in examples])
        labels = np.concatenate([example.labels for example in examples])
        weights = np.linalg.lstsq(_features(frames), labels)[0]
        return cls(shape=frames.shape[1:], weights=tuple(weights.tolist()))

    def scores(self, frames: Floats) -> Floats:
        scores: Floats = (_features(frames) * self.weights).sum(axis=1)
        return scores

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        return squared_costs(self.scores(frames))


@kernel
def _features(frames: Floats) -> Floats:
    count, height, width = frames.shape
    features = np.empty((count, 4))
    for index in range(count):
        frame = frames[index]
        peak = 0.0
        for top in range(height - 2):
            for left in range(width - 2):
                peak = max(peak, frame[top : top + 3, left : left + 3].sum())
        features[index] = 1.0, frame.mean(), peak / 9, (frame > BRIGHT).mean()
    return features
