"""`presence`: something stands out from a background that is learned as the frames come."""

import math
from typing import ClassVar, Literal

import numpy as np
from msgspec import UNSET, UnsetType

from unflap.arrays import Floats, Ints, Memory, Shape, describe_shape
from unflap.errors import InputError
from unflap.scorers import background
from unflap.scorers.base import Scorer

_SIGNS = {"higher": 1, "lower": -1, "any": 0}


class Presence(Scorer, frozen=True, kw_only=True, tag="presence"):
    """Needs no training, and takes grids of any size in any unit."""

    settings: ClassVar[tuple[str, ...]] = ("polarity", "absorb_after", "threshold", "jpeg")
    threshold_factors: ClassVar[tuple[float, ...]] = (1.2, 0.85, 1.5, 0.7, 2, 0.5, 3, 4, 6)
    sure_of_idle: ClassVar[float] = 0.25  # an empty scene's noise lies just below the threshold

    polarity: Literal["higher", "lower", "any"] = "higher"
    absorb_after: float | None = 6 * 3600.0  # seconds; JSON writes infinity as null
    threshold: float = 3.5  # the root mean square of a 3x3 window's z-scores
    jpeg: bool | UnsetType = UNSET  # whether to allow for JPEG's flicker; see `Model.for_jpeg`

    def __post_init__(self) -> None:
        if self.polarity not in _SIGNS:
            raise InputError(f"polarity must be higher, lower or any, found {self.polarity!r}")
        if self.absorb_after is not None and not self.absorb_after > 0:
            raise InputError(f"absorb_after must be more than 0, found {self.absorb_after}")
        if not 1 <= self.threshold <= 1000:
            raise InputError(
                "the threshold of presence counts multiples of the noise and must be "
                f"from 1 to 1000, found {self.threshold}"
            )

    def check(self, shape: Shape) -> None:
        super().check(shape)
        if len(shape) != 2 or min(shape) < 2:
            raise InputError(
                f"presence takes a grid of at least 2x2, found {describe_shape(shape)}"
            )

    def memory_size(self, shape: Shape) -> int:
        return background.memory_size(math.prod(shape))

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        count, height, width = frames.shape
        memory_size = background.memory_size(height * width)
        if len(rows) != count or len(times) != count or memory.shape[1] != memory_size:
            raise InputError(f"rows and times must be {count} long, and memory {memory_size} wide")
        costs = np.empty((count, 2))
        flat_frames = frames.reshape(count, height * width)
        sign = _SIGNS[self.polarity]
        jpeg = bool(self.jpeg)
        threshold = float(self.threshold)
        absorb_after = float(self.absorb_after or math.inf)
        background.score_frames(
            flat_frames, width, rows, times, memory, sign, jpeg, threshold, absorb_after, costs
        )
        return costs
