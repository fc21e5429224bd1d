"""What is kept of a region, and what the steps of the kernel share.

The memory of a region is one row of float32: the `STATE` record, each pixel's mean and variance,
and two bytes for each pixel. The daemon stores that row as it is, so the layout is a stored format.
A row of zeros has seen nothing yet.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32 as f32
from numpy.typing import NDArray

from unflap.arrays import Memory
from unflap.compiled import inlined, part
from unflap.scorers.background.elementwise import where

WARM_UP = 8  # frames before there is any evidence
SETTLING = 256  # frames for which a background is as doubtful as what contradicts it
OUTLIER = f32(3.0)  # a z-score
HELD = f32(5.0)  # the z-score beyond which even a lone pixel stops learning

# A Python number would turn compiled arithmetic into float64, but not interpreted arithmetic.
ZERO = f32(0)
ONE = f32(1)
TINY = f32(1e-30)
HUGE = f32(1e12)

_FIELDS = [
    ("seen", "i8"),  # frames since the background was started
    ("distinct", "i4"),  # those of them that did not repeat the one before
    ("roughness", "f4"),  # the highest among the first frames
    ("lost", "i2"),  # frames in a row that have had nothing to do with the background
    ("stayed", "i2"),  # about how many frames something has stood out for
    ("crest", "f4"),  # the highest recent peak, in thresholds
    ("ticked", "f8"),  # when the pixels last aged
    ("votes", "f8"),  # for what stands out being a ghost
    ("checksum", "f4"),
    ("low", "f4"),  # the last frame's range
    ("high", "f4"),
    ("gain", "f4"),
    ("offset", "f4"),
    ("explained", "f4"),  # the share of the last frame that looked like the background
    ("brightness", "f4"),  # the background's mean
    ("noise", "f4"),  # its mean variance
    ("resolution", "f4"),  # the least difference seen between neighbours
    ("floor", "f4"),  # the least spread that a pixel is given
]
STATE = np.dtype((np.record, _FIELDS))
HEADER = STATE.itemsize // 4
SCRATCH_ROWS = 7

# A part of the kernel. It is never given NaN, and allocates nothing.
step = part(fastmath={"nnan", "nsz"}, _nrt=False)


class Scene(NamedTuple):
    """Views of a region's memory, then of the frame in hand."""

    state: Any  # a STATE record
    mean: Memory
    variance: Memory  # 0 until the pixel has had a value
    run: NDArray[np.int8]  # frames in a row as an outlier; negative below the background
    age: NDArray[np.int8]  # ticks for which the pixel has been kept from learning
    value: Memory  # 0 where missing
    valid: Memory  # 1 or 0
    change: Memory  # the value less what was expected
    held: Memory  # 1 where the pixel must not learn, -1 where it has changed sides, else 0
    window: Memory  # the energy of the 3x3 pixels around: 1 at the threshold


def memory_size(pixels: int) -> int:
    return HEADER + 2 * pixels + (pixels + 1) // 2


@inlined
def open_scene(memory: Memory, scratch: Memory, pixels: int) -> Scene:
    """Views of one region's `memory`, and of the first five rows of `scratch`."""
    background = memory[HEADER:]
    counters = background[2 * pixels :].view(np.int8)
    return Scene(
        state=memory[:HEADER].view(STATE)[0],
        mean=background[:pixels],
        variance=background[pixels : 2 * pixels],
        run=counters[:pixels],
        age=counters[pixels : 2 * pixels],
        value=scratch[0, :pixels],
        valid=scratch[1, :pixels],
        change=scratch[2, :pixels],
        held=scratch[3, :pixels],
        window=scratch[4, :pixels],
    )


@step
def adopt(scene: Scene, i: Any, chosen: Any) -> None:
    """In a loop over pixels, make the values of the `chosen` ones their background."""
    adopted = chosen & (scene.valid[i] > 0)
    unlit = (scene.value[i] - scene.state.offset) / scene.state.gain
    scene.mean[i] = where(adopted, unlit, scene.mean[i])
    scene.run[i] = where(adopted, 0, scene.run[i])
    scene.age[i] = where(adopted, 0, scene.age[i])
