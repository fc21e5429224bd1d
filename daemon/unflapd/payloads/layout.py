"""The shape of a source's frames, and which of their values count."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Shape, describe_shape
from unflapd.config import Source
from unflapd.config.limits import MAX_FRAME_VALUES
from unflapd.payloads.batches import check_amount
from unflapd.payloads.messages import Refusal
from unflapd.payloads.refusals import check_limit

Values = NDArray[np.floating[Any]]

_NATIVE_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_MLX90640 = (24, 32)  # a common thermal camera
_SMALLEST_SIDE = 3  # four values are more often four readings than a 2x2 grid


class Layout:
    """A source's `shape`, `valid_range` and `mask`, and the shape that its model takes."""

    def __init__(self, source: Source, model_shape: Shape | None) -> None:
        self._shape_is_set = source.shape is not None
        self.shape = source.shape if self._shape_is_set else model_shape
        self._valid_range = source.valid_range
        self._mask = source.mask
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
        """One frame of one number."""
        if not math.isfinite(value):
            return self.missing()
        frame = np.empty(1)  # filled in a second step, which takes half as long as np.array
        frame[0] = value
        if self._takes_numbers and self._low <= value <= self._high:
            return frame
        return self.arrange(frame)

    def frames(self, values: NDArray[Any], vector: bool = False) -> Values:
        """The frames in a message's array: one, or a stack of grids."""
        if not values.size:
            return self.missing()
        if values.ndim == 0:
            return self.number(values.item())
        if values.shape == self.shape:
            return self.clean(values[np.newaxis])
        # Three axes are a stack of grids, unless the last is short enough to be a pixel's colours.
        if values.ndim == 3 and values.shape[1:] != self.shape:
            if values.shape[2] == 3:
                raise Refusal("shape", f"{values.shape} looks like a colour image; send it grey")
            if values.shape[2] == 1:
                values = values[..., 0]
        if values.ndim != 3:
            values = values[np.newaxis]
        check_amount(len(values), values.size)
        return self.arrange(values, vector)

    def arrange(self, frames: NDArray[Any], vector: bool = False) -> Values:
        """`frames` (N, ...) shaped and cleaned. A `vector` is never guessed to be a grid."""
        shape = self._fit(frames.shape[1:], vector)
        return self.clean(frames.reshape(len(frames), *shape))

    def _fit(self, sent: Shape, vector: bool) -> Shape:
        """The shape for a frame that was sent in this one."""
        if sent == self.shape:
            return sent
        size = math.prod(sent)
        check_limit(size, MAX_FRAME_VALUES, "values in a frame")
        is_flat = size == max(sent, default=1)
        if self.shape is None:
            if len(sent) > 2 or not size:
                raise Refusal("shape", f"a frame is a number, a list or a grid, found {sent}")
            if is_flat and not vector:
                return _guess_shape(size)
            return sent

        # Rows of another length are cut anew only on request, and never if the grid lies sideways.
        may_recut_rows = self._shape_is_set and sent[::-1] != self.shape
        if size == math.prod(self.shape) and (is_flat or may_recut_rows):
            return self.shape
        mismatch = f"{describe_shape(self.shape)}, found {describe_shape(sent)}"
        if self._shape_is_set:
            raise Refusal("shape", f"shape says {mismatch}; check shape")
        raise Refusal("shape", f"the model takes {mismatch}; check model and field")

    def clean(self, frames: NDArray[Any]) -> Values:
        """`frames` (N, *shape) as native floats in C order, with NaN for what does not count."""
        if frames.dtype not in _NATIVE_FLOATS:
            with np.errstate(invalid="ignore"):
                frames = frames.astype(np.float64, order="C")
        elif not (frames.flags.c_contiguous and frames.flags.aligned):
            frames = frames.copy()  # the kernels are compiled for one layout in memory
        usable = np.isfinite(frames)
        if self._valid_range:
            with np.errstate(over="ignore", invalid="ignore"):
                usable &= (frames >= self._low) & (frames <= self._high)
        if self._mask:
            self._check_mask(frames.shape[1:])
            for top, left, height, width in self._mask:
                usable[:, top : top + height, left : left + width] = False
        if 0 not in usable.tobytes():  # as usable.all(), which takes a microsecond longer
            return frames
        return np.where(usable, frames, np.nan)

    def _check_mask(self, shape: Shape) -> None:
        for top, left, height, width in self._mask:
            if len(shape) != 2 or top + height > shape[0] or left + width > shape[1]:
                box = [top, left, height, width]
                raise Refusal("shape", f"the mask {box} does not fit in {describe_shape(shape)}")


def _guess_shape(size: int) -> Shape:
    """The likeliest shape of a flat list."""
    side = math.isqrt(size)
    if side * side == size and side >= _SMALLEST_SIDE:
        return (side, side)
    if size == math.prod(_MLX90640):
        return _MLX90640
    if size == 1:
        return ()
    return (size,)
