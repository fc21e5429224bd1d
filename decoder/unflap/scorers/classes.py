"""`classes`: one number for each label, of which the highest wins. It needs no training."""

import math
from typing import ClassVar

import numpy as np

from unflap.arrays import Floats, Ints, Memory
from unflap.errors import InputError
from unflap.scorers.base import Scorer


class Classes(Scorer, frozen=True, kw_only=True, tag="classes"):
    """A label costs 1 once it is `scale` behind the best, and so does one that has no number."""

    settings: ClassVar[tuple[str, ...]] = ("scale",)

    scale: float = 1.0  # negative where the lowest wins

    def __post_init__(self) -> None:
        if not math.isfinite(self.scale) or self.scale == 0:
            raise InputError(f"scale must be finite and not 0, found {self.scale}")

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            scores = frames / self.scale
            best = np.fmax.reduce(scores, axis=1, keepdims=True)
            costs: Floats = np.where(np.isfinite(best), np.fmin(best - scores, 1.0), np.nan)
        return costs
