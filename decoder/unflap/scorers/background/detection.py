"""How far a frame stands out from the background.

A person covers several neighbouring pixels, and noise or a failed read does not. So each pixel's
squared z-score, its energy, is capped, and the frame is judged by the 3x3 window with the most
energy.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32

from unflap.arrays import Memory
from unflap.scorers.background.elementwise import (
    add_up,
    clip,
    every,
    highest,
    lowest,
    maximum,
    minimum,
    where,
)
from unflap.scorers.background.light import current_light, spread_squared
from unflap.scorers.background.scene import HELD, HUGE, ONE, OUTLIER, ZERO, Scene, step

AREA = f32(3.5)  # pixels: fewer cannot reach the threshold
AREA_ANY = f32(4.25)  # with any polarity, which also sees glints and the edges of shadows
SHADOW = f32(0.026)  # with any polarity, the least spread of a darkening, as a share of brightness
WILD = f32(40.0)  # the z-score beyond which a value may be a failed read
COARSE = 144  # pixels: with fewer, each sees so much that a person may be one or two
LONGEST_RUN = f32(127)  # it is stored in a byte


@step
def summarise(scene: Scene) -> tuple[f32, bool, bool]:
    """How many pixels have values, whether any has its first, and whether the frame is new."""
    state = scene.state
    value = scene.value
    valid = scene.valid
    variance = scene.variance
    top = low = _rank(HUGE)
    bottom = high = _rank(-HUGE)
    count = new_pixels = ZERO
    checksum = 0.0
    for i in every(len(value)):
        rank = _rank(value[i])
        usable = valid[i] > 0
        low = min(low, lowest(where(usable, rank, top)))
        high = max(high, highest(where(usable, rank, bottom)))
        checksum = add_up(checksum, (value[i] - value[0]) * f32(np.int32(i)))
        count = add_up(count, valid[i])
        new_pixels = add_up(new_pixels, valid[i] * f32(variance[i] == 0))
    fresh = f32(checksum) != state.checksum or state.seen == 0
    state.low = _unrank(low)
    state.high = _unrank(high)
    state.checksum = checksum
    return count, bool(new_pixels > 0), fresh


@step
def compare(scene: Scene, sign: int, threshold: f32, energy: Memory) -> f32:
    """Give each pixel its change, run and energy. Returns how many pixels are believable."""
    light = current_light(scene.state)
    low = scene.state.low
    high = scene.state.high
    scale = ONE / (f32(9) * threshold * threshold)
    if sign:
        first_cap = ONE / AREA
        shadow_cap = ZERO
    else:
        first_cap = ONE / AREA_ANY
        shadow_cap = f32(2) * light.gain * light.floor  # for units whose zero is not darkness
    # On the coarsest grids a person is a pixel or two, but must then stay for a second frame.
    later_cap = first_cap * max(np.sqrt(f32(COARSE) / f32(len(scene.mean))), ONE)

    believable = ZERO
    for i in every(len(scene.mean)):
        mean = scene.mean[i]
        valid = scene.valid[i]
        # A sensor saturates, so the light takes no pixel out of the frame's range.
        lit = light.gain * mean + light.offset
        expected = clip(lit, minimum(low, mean), maximum(high, mean))
        change = valid * (scene.value[i] - expected)
        spread2 = spread_squared(light, scene.variance[i])
        z2 = minimum(change * change / spread2, HUGE)
        scene.change[i] = change

        run = f32(scene.run[i])
        direction = where(change > 0, ONE, -ONE)
        starts_run = run * direction <= 0
        longer_run = where(starts_run, direction, clip(run + direction, -LONGEST_RUN, LONGEST_RUN))
        scene.run[i] = np.int8(where(z2 > OUTLIER * OUTLIER, longer_run, run * (ONE - valid)))
        scene.held[i] = where(run * direction < 0, -ONE, f32(z2 > HELD * HELD))

        # Failed reads are far off in value too, and rarely hit one pixel twice running.
        failed = starts_run & (z2 > WILD * WILD) & (abs(change) > f32(0.9) * abs(expected))
        valid *= ONE - f32(failed)
        scene.valid[i] = valid
        believable = add_up(believable, valid)

        wanted = valid * f32(direction * f32(sign) >= 0)
        shadow = where(change < 0, minimum(SHADOW * abs(expected), shadow_cap), ZERO)
        z2 = minimum(change * change / maximum(spread2, shadow * shadow), HUGE)
        energy[i] = wanted * minimum(z2 * scale, where(starts_run, first_cap, later_cap))
    return believable


@step
def sum_windows(energy: Memory, width: int, columns: Memory, window: Memory) -> f32:
    """Sum 3x3 windows of `energy`, which has a row of zeros at each end. Returns the highest."""
    middle = energy[width:]
    below = energy[2 * width :]
    centre = columns[1:]
    right = columns[2:]
    for i in every(len(window)):
        centre[i] = energy[i] + middle[i] + below[i]
    for i in every(len(window)):
        window[i] = columns[i] + centre[i] + right[i]
    for first in every(0, len(window), width):  # rows do not wrap round
        last = first + width - 1
        window[first] = centre[first] + centre[first + 1]
        window[last] = centre[last] + centre[last - 1]
    peak = _rank(ZERO)
    for i in every(len(window)):
        peak = max(peak, highest(_rank(window[i])))
    return _unrank(peak)


@step
def _rank(value: Any) -> Any:
    """An integer that sorts as the value does.

    Only the maximum of integers vectorises. With floats, a 24x32 frame takes 1.7 times as long.
    """
    bits = f32(value).view(np.int32)
    return np.int32(where(bits < 0, bits ^ 0x7FFFFFFF, bits))


@step
def _unrank(rank: np.int32) -> f32:
    return np.int32(rank ^ 0x7FFFFFFF if rank < 0 else rank).view(np.float32)
