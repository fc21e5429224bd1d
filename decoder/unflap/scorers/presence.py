"""`presence`: something stands out from a background that is learned as the frames come."""

import math
from typing import ClassVar, Literal

import numpy as np

from unflap.arrays import Floats, Ints, Memory, Shape, describe_shape
from unflap.errors import InputError
from unflap.scorers.base import Scorer

WARM_UP = 8
_SIGNS = {"higher": 1, "lower": -1, "any": 0}


class Presence(Scorer, frozen=True, kw_only=True, tag="presence"):
    settings: ClassVar[tuple[str, ...]] = ("polarity", "absorb_after", "threshold")

    polarity: Literal["higher", "lower", "any"] = "higher"
    absorb_after: float | None = 6 * 3600.0  # seconds; JSON writes infinity as null
    threshold: float = 3.0  # in units of the background's noise

    def __post_init__(self) -> None:
        if self.polarity not in _SIGNS:
            raise InputError(f"polarity must be higher, lower or any, found {self.polarity!r}")
        if self.absorb_after is not None and not self.absorb_after > 0:
            raise InputError(f"absorb_after must be more than 0, found {self.absorb_after}")
        if not 0 < self.threshold < math.inf:
            raise InputError(f"threshold must be finite and more than 0, found {self.threshold}")

    def check(self, shape: Shape) -> None:
        super().check(shape)
        if len(shape) != 2 or min(shape) < 2:
            raise InputError(
                f"presence takes a grid of at least 2x2, found {describe_shape(shape)}"
            )

    def memory_size(self, shape: Shape) -> int:
        return 1 + 2 * math.prod(shape)

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        costs = np.full((len(frames), 2), np.nan)
        sign = _SIGNS[self.polarity]
        for frame, row, cost in zip(frames, rows, costs, strict=True):
            mean, variance = memory[row, 1:].reshape(2, *frame.shape)
            change = np.nan_to_num(frame - mean)
            seen = memory[row, 0]
            if seen < WARM_UP:
                memory[row, 0] += 1
                mean += change / (seen + 1)
                variance += change**2 * seen / (seen + 1) / (WARM_UP - 1)
                continue
            z = (change - np.median(change)) / np.sqrt(np.maximum(variance, variance.mean()) + 1e-9)
            mean += 0.005 * change * (abs(z) < 3)
            z = z * sign if sign else abs(z)
            peak = (z[1:, 1:] + z[1:, :-1] + z[:-1, 1:] + z[:-1, :-1]).max() / 4
            cost[:] = np.clip(peak - self.threshold, -2, 2), 0
        return costs
