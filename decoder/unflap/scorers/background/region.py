"""What is kept of a region, and what the steps of the kernel share."""

from typing import Any, NamedTuple, cast

import numba
import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from unflap.arrays import Memory
from unflap.compiled import Function

WARM_UP = 8  # frames
ZERO, ONE, TINY, HUGE = f32(0), f32(1), f32(1e-30), f32(1e12)

STATE = np.dtype(
    [
        ("seen", "i8"),  # frames since the background was started
        ("distinct", "i8"),  # those of them that did not repeat the one before
        ("lost", "i8"),  # frames in a row that have had nothing to do with the background
        ("ticked", "f8"),  # when the pixels last aged
        ("votes", "f8"),  # for what stands out being a ghost
        ("checksum", "f4"),
        ("low", "f4"),  # the last frame's range
        ("high", "f4"),
        ("gain", "f4"),
        ("offset", "f4"),
        ("explained", "f4"),  # the share of the last frame that looked like the background
        ("level", "f4"),  # the background's mean
        ("noise", "f4"),  # its mean variance
        ("step", "f4"),  # the least difference seen between neighbours: the sensor's resolution
        ("floor", "f4"),  # the least spread that a pixel is given
    ]
)
HEADER = STATE.itemsize // 4


class Region(NamedTuple):
    """Views of a region's memory, then of the frame in hand."""

    state: Any  # a STATE record
    mean: Memory
    variance: Memory  # 0 until the pixel has had a value
    run: NDArray[np.int8]  # frames in a row as an outlier; negative below the background
    age: NDArray[np.int8]  # ticks for which the pixel has been kept from learning
    value: Memory  # 0 where missing
    valid: Memory  # 1 or 0
    change: Memory  # the value less what was expected
    held: Memory  # 1 where the pixel must not learn, else 0
    window: Memory  # the energy of the 3x3 pixels around: 1 at the threshold


def memory_size(pixels: int) -> int:
    return HEADER + 2 * pixels + (pixels + 1) // 2


def step(function: Function) -> Function:
    """A part of the kernel. It is never given NaN, and may add up in any fixed order.

    Only the kernel calls it and it allocates nothing, so it needs neither wrappers nor reference
    counts, which would cost more to compile and run than the step itself.
    """
    compiler = numba.njit(
        error_model="numpy",
        fastmath={"reassoc", "nnan", "nsz", "arcp"},
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )
    return cast(Function, compiler(function))


@step
def adopt(region: Region, i: int) -> None:
    """Make a pixel's value its background."""
    if region.valid[i]:
        region.mean[i] = (region.value[i] - region.state.offset) / region.state.gain
        region.run[i] = region.age[i] = 0
