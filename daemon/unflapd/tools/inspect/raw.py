"""Guessing the type and shape of raw bytes, which their length alone does not give."""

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


def candidates(payloads: list[bytes], known: Shape | None = None) -> list[Candidate]:
    """The ways to read the bytes, likeliest first: neighbours in a real scene are alike."""
    lengths = [len(payload) for payload in payloads]
    usual = max(set(lengths), key=lengths.count)
    # Batches of varying length share their frame's size; a message cut short shares nothing.
    unit = min(length for length in lengths if length and usual % length == 0) if usual else 0
    whole = [payload for payload in payloads if unit and len(payload) % unit == 0]
    data = b"".join(whole[: _SAMPLE_BYTES // (unit or 1) + 1])
    ranked = {}
    for name in _DTYPES:
        dtype = np.dtype(name)
        if not data or unit % dtype.itemsize:
            continue
        values = np.frombuffer(data, dtype)
        finite = values[np.isfinite(values)]
        if dtype.kind == "f" and not _everyday(finite, len(values)):
            continue
        if dtype.kind == "u" and dtype.itemsize == 2 and values.max() < 2**15:
            continue  # no different from signed
        codes = _codes(values)
        cost = _bits(codes, 1) / dtype.itemsize * (_FLOAT_DISCOUNT if dtype.kind == "f" else 1)
        count = unit // dtype.itemsize
        for shape in _shapes(count, codes) if known is None else [known]:
            frames, rest = divmod(count, math.prod(shape))
            if not rest:
                ranked[Candidate(name, shape, frames, finite.min(), finite.max())] = cost
    return sorted(ranked, key=ranked.__getitem__)


def _everyday(finite: NDArray[Any], count: int) -> bool:
    sizes = abs(finite[finite != 0])
    return len(finite) > count / 4 and np.sum((sizes < 1e-5) | (sizes > 1e6)) <= len(sizes) / 50


def _codes(values: NDArray[Any]) -> NDArray[np.float64]:
    """The values as integers. A float's bits count only down to the last that is ever set."""
    if values.dtype.kind == "f":
        values = values.view(values.dtype.str.replace("f", "u"))
        values = values // max(np.gcd.reduce(values), 1)
    return values.astype(np.float64)


def _bits(codes: NDArray[Any], distance: int) -> float:
    """About how many bits it takes to tell a value from the one `distance` before it."""
    steps = abs(codes[distance:] - codes[:-distance])
    return float(np.log2(1 + steps).mean()) if len(steps) else 0.0


def _shapes(count: int, codes: NDArray[Any]) -> list[Shape]:
    if count == 1:
        return [()]
    known: list[Shape] = [shape for shape in _SENSORS if math.prod(shape) == count]
    side = math.isqrt(count)
    others: list[Shape] = [shape for shape in _BATCHED if count % math.prod(shape) == 0]
    others += [(side, side)] if side > 2 and side * side == count else []
    return known or sorted(others, key=lambda shape: _bits(codes, shape[1]))
