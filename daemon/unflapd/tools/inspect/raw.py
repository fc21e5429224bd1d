"""Guessing the type and shape of raw bytes, which their length alone does not give.

Neighbouring pixels of a real scene are alike, and under the wrong type or width they are not. So
the likeliest guess is the one under which a value takes the fewest bits, given its neighbour.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Shape

_DTYPES = ("uint8", "<i2", ">i2", "<u2", ">u2", "<f4", ">f4", "<f8", ">f8")
_SENSORS = ((8, 8), (24, 32), (12, 12), (16, 16), (32, 32), (4, 4), (12, 16), (60, 80), (120, 160))
_BATCHED = ((24, 32), (12, 12), (8, 8))
_SAMPLE_BYTES = 2**18
# Other data seldom reads as floats of an everyday size, so that counts for something.
_FLOAT_DISCOUNT = 0.7


class Candidate(NamedTuple):
    dtype: str
    shape: Shape
    frames: int  # in a message
    low: float
    high: float

    def describe(self) -> str:
        text = f"dtype {self.dtype}, shape {list(self.shape)}: {self.low:.6g} to {self.high:.6g}"
        if self.frames > 1:
            text += f", {self.frames} frames a message"
        return text


def candidates(payloads: list[bytes], given_shape: Shape | None = None) -> list[Candidate]:
    """The ways to read the bytes, likeliest first."""
    length = _common_length(payloads)
    if not length:
        return []
    whole = [payload for payload in payloads if len(payload) % length == 0]
    data = b"".join(whole[: _SAMPLE_BYTES // length + 1])
    costs = {}
    for name in _DTYPES:
        dtype = np.dtype(name)
        if length % dtype.itemsize:
            continue
        values = np.frombuffer(data, dtype)
        if not _is_plausible(values):
            continue
        codes = _codes(values)
        cost = _bits(codes, 1) / dtype.itemsize
        if dtype.kind == "f":
            cost *= _FLOAT_DISCOUNT
        finite = values[np.isfinite(values)]
        count = length // dtype.itemsize
        shapes = _shapes(count, codes) if given_shape is None else [given_shape]
        for shape in shapes:
            frames, rest = divmod(count, math.prod(shape))
            if not rest:
                costs[Candidate(name, shape, frames, finite.min(), finite.max())] = cost
    return sorted(costs, key=lambda candidate: costs[candidate])


def _common_length(payloads: list[bytes]) -> int:
    """Batches of varying length share their frame's size; a message cut short shares nothing."""
    lengths = [len(payload) for payload in payloads]
    usual = max(set(lengths), key=lengths.count)
    if not usual:
        return 0
    return min(length for length in lengths if length and usual % length == 0)


def _is_plausible(values: NDArray[Any]) -> bool:
    if values.dtype.kind == "u" and values.itemsize == 2:
        return bool(values.max() >= 2**15)  # or else it is no different from signed
    if values.dtype.kind != "f":
        return True
    finite = values[np.isfinite(values)]
    sizes = abs(finite[finite != 0])
    extreme = np.count_nonzero((sizes < 1e-5) | (sizes > 1e6))
    return bool(len(finite) > len(values) / 4 and extreme <= len(sizes) / 50)


def _codes(values: NDArray[Any]) -> NDArray[np.float64]:
    """The values as integers. A float's bits count only down to the last that is ever set."""
    if values.dtype.kind == "f":
        values = values.view(values.dtype.str.replace("f", "u"))
        values = values // max(np.gcd.reduce(values), 1)
    return values.astype(np.float64)


def _bits(codes: NDArray[Any], distance: int) -> float:
    """About how many bits it takes to tell a value from the one `distance` before it."""
    steps = abs(codes[distance:] - codes[:-distance])
    if not len(steps):
        return 0.0
    return float(np.log2(1 + steps).mean())


def _shapes(count: int, codes: NDArray[Any]) -> list[Shape]:
    """The likely shapes of a message with so many values."""
    if count == 1:
        return [()]
    sensors: list[Shape] = [shape for shape in _SENSORS if math.prod(shape) == count]
    if sensors:
        return sensors
    shapes: list[Shape] = [shape for shape in _BATCHED if count % math.prod(shape) == 0]
    side = math.isqrt(count)
    if side > 2 and side * side == count:
        shapes.append((side, side))
    return sorted(shapes, key=lambda shape: _bits(codes, distance=shape[-1]))
