"""The shape of a source's frames, and which of their values count."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Shape, describe_shape
from unflapd.config import Source
from unflapd.config.limits import MAX_FRAME_VALUES
from unflapd.payloads.messages import Refusal
from unflapd.payloads.refusals import check_limit

Values = NDArray[np.floating[Any]]

_MLX90640 = (24, 32)
_SMALLEST_SIDE = 3  # four values are more often four readings than a 2x2 grid


class Layout:
    def __init__(self, source: Source, model_shape: Shape | None) -> None:
        self.shape = model_shape if source.shape is None else source.shape
        self._is_set = source.shape is not None
        self._valid_range = source.valid_range
        self._mask = source.mask
        #: Finite floats of this shape need no arranging.
        self.as_sent = None if self._mask or self._valid_range else self.shape
        self._takes_numbers = not self.shape and not self._mask
        self._low, self._high = source.valid_range or (-math.inf, math.inf)
        if self.shape is not None:
            if len(self.shape) > 2:
                raise Refusal("shape", f"shape must be [rows, columns], found {list(self.shape)}")
            check_limit(math.prod(self.shape), MAX_FRAME_VALUES, "values in shape")
            self._check_mask(self.shape)

    def missing(self) -> Values:
        """One frame with no observation."""
        return np.full((1, *(self.shape or ())), np.nan)

    def number(self, value: float) -> Values:
        """One frame of one finite number."""
        frame = np.empty(1)  # filled in a second step, which takes half as long as np.array
        frame[0] = value
        if self._takes_numbers and self._low <= value <= self._high:
            return frame
        return self.arrange(frame)

    def arrange(self, frames: NDArray[Any], vector: bool = False) -> Values:
        """`frames` (N, ...) shaped and cleaned. A `vector` is never guessed to be a grid."""
        return self.clean(frames.reshape(len(frames), *self._fit(frames.shape[1:], vector)))

    def _fit(self, found: Shape, vector: bool) -> Shape:
        if found == self.shape:
            return found
        size = math.prod(found)
        check_limit(size, MAX_FRAME_VALUES, "values in a frame")
        flat = size == max(found, default=1)
        if self.shape is None:
            if len(found) > 2 or not size:
                raise Refusal("shape", f"a frame is a number, a list or a grid, found {found}")
            return _fold(size) if flat and not vector else found
        # Rows of another length may only be folded anew on request, and never turned sideways.
        if size == math.prod(self.shape) and (flat or (self._is_set and found[::-1] != self.shape)):
            return self.shape
        wanted, advice = "the model takes", "check model and field"
        if self._is_set:
            wanted, advice = "shape says", "check shape"
        raise Refusal(
            "shape",
            f"{wanted} {describe_shape(self.shape)}, found {describe_shape(found)}; {advice}",
        )

    def clean(self, frames: NDArray[Any]) -> Values:
        """`frames` (N, *shape) as native floats in C order, with NaN for what does not count."""
        if frames.dtype != np.float64 and frames.dtype != np.float32:
            with np.errstate(invalid="ignore"):
                frames = frames.astype(np.float64, order="C")
        elif not (frames.flags.c_contiguous and frames.flags.aligned):
            frames = frames.copy()  # the kernels are compiled for one layout in memory
        usable = np.isfinite(frames)
        if self._valid_range:
            low, high = self._valid_range
            with np.errstate(over="ignore", invalid="ignore"):
                usable &= (frames >= low) & (frames <= high)
        if self._mask:
            self._check_mask(frames.shape[1:])
            for top, left, height, width in self._mask:
                usable[:, top : top + height, left : left + width] = False
        if np.count_nonzero(usable) == usable.size:
            return frames
        return np.where(usable, frames, np.nan)

    def _check_mask(self, shape: Shape) -> None:
        for top, left, height, width in self._mask:
            if len(shape) != 2 or top + height > shape[0] or left + width > shape[1]:
                box = [top, left, height, width]
                raise Refusal("shape", f"the mask {box} does not fit in {describe_shape(shape)}")


def _fold(size: int) -> Shape:
    side = math.isqrt(size)
    if side * side == size and side >= _SMALLEST_SIDE:
        return (side, side)
    if size == math.prod(_MLX90640):
        return _MLX90640
    return () if size == 1 else (size,)
