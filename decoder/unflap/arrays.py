"""Names for the array types that cross module borders."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]
Memory = NDArray[np.float32]
Shape = tuple[int, ...]
Box = tuple[int, int, int, int]  # top, left, height, width


def describe_shape(shape: Shape) -> str:
    """Say a frame's shape as a person would."""
    if not shape:
        return "a number"
    if len(shape) == 1:
        return f"{shape[0]} values"
    return f"a {'x'.join(map(str, shape))} grid"
