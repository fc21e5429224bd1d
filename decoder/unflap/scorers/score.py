"""`score`: a number or an on/off from another detector."""

from typing import ClassVar

import numpy as np

from unflap.arrays import Floats, Ints, Memory, Shape
from unflap.errors import InputError
from unflap.scorers.base import Scorer

_STATES = np.array([0.0, 1.0])


class Score(Scorer, frozen=True, kw_only=True, tag="score"):
    """Maps `threshold` to 0.5, and a span of `scale` around it to 0..1."""

    settings: ClassVar[tuple[str, ...]] = ("threshold", "scale")

    shape: Shape | None = ()
    threshold: float = 0.5
    scale: float = 1.0  # negative where low readings mean active

    def __post_init__(self) -> None:
        if not np.isfinite([self.threshold, self.scale]).all() or self.scale == 0:
            raise InputError(
                "threshold and scale must be finite and scale not 0, "
                f"found {self.threshold} and {self.scale}"
            )

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        """(score - s)² for the states 0 and 1."""
        surely_idle = self.threshold - self.scale / 2
        surely_active = surely_idle + self.scale
        # Clipped, so that one wild reading weighs no more than a sure one.
        low, high = sorted((surely_idle, surely_active))
        scores = (frames.clip(low, high) - surely_idle) / self.scale
        costs: Floats = np.square(scores[:, np.newaxis] - _STATES)
        return costs
