"""Comparing a frame with the background, and learning from it."""

import numpy as np
from numpy import float32 as f32

from unflap.arrays import Memory
from unflap.scorers.background.light import current_light, spread_squared
from unflap.scorers.background.region import HUGE, ONE, TINY, ZERO, Region, step

RATE = f32(0.005)  # of learning, per frame
FREEZE = f32(0.4)  # the share of the threshold's energy at which a window stops learning
# Fewer pixels cannot reach the threshold. Any polarity also sees glints and the edges of shadows.
AREA, AREA_ANY = f32(3.5), f32(4.25)
# The least spread of a darkening with any polarity, as a share of the pixel's brightness.
SHADOW = f32(0.026)
# In z-scores:
OUTLIER = f32(3.0)
HELD = f32(5.0)  # beyond this, even a lone pixel stops learning
WILD = f32(40.0)  # beyond this, a value may be a failed read


@step
def survey(region: Region) -> tuple[f32, bool, bool]:
    """How many pixels have values, whether any has its first, and whether the frame is new."""
    state, value, valid, variance = region.state, region.value, region.valid, region.variance
    top, bottom = _rank(HUGE), _rank(-HUGE)
    low, high, checksum, count, unknown = top, bottom, ZERO, ZERO, ZERO
    for i in range(len(value)):
        rank, usable = _rank(value[i]), valid[i] > 0
        low, high = min(low, rank if usable else top), max(high, rank if usable else bottom)
        checksum += (value[i] - value[0]) * f32(np.int32(i))
        count += valid[i]
        unknown += valid[i] * f32(variance[i] == 0)
    fresh = checksum != state.checksum or state.seen == 0
    state.low, state.high, state.checksum = _unrank(low), _unrank(high), checksum
    return count, bool(unknown > 0), fresh


@step
def compare(region: Region, sign: int, threshold: f32, energy: Memory) -> f32:
    """Give each pixel its change, run and energy. Returns how many pixels are believable."""
    mean, variance, value, valid = region.mean, region.variance, region.value, region.valid
    light, runs, changes, held = current_light(region.state), region.run, region.change, region.held
    low, high = region.state.low, region.state.high
    # On the coarsest grids a person is a pixel or two, but must then stay for a second frame.
    new_limit = ONE / (AREA if sign else AREA_ANY)
    old_limit = new_limit * max(f32(12) / np.sqrt(f32(len(mean))), ONE)
    scale, side, count = ONE / (f32(9) * threshold * threshold), f32(sign), ZERO
    # A shadow takes a share of the light. The limit is for units whose zero is not darkness.
    shadow_limit = ZERO if sign else f32(2) * light.gain * light.floor
    for i in range(len(mean)):
        # A sensor saturates, so the light takes no pixel out of the frame's range.
        lit = light.gain * mean[i] + light.offset
        expected = min(max(lit, min(low, mean[i])), max(high, mean[i]))
        change = valid[i] * (value[i] - expected)
        spread2 = spread_squared(light, variance[i])
        z2 = min(change * change / spread2, HUGE)
        run, direction = f32(runs[i]), ONE if change > 0 else -ONE
        new, flipped = run * direction <= 0, run * direction < 0
        longer = direction if new else min(max(run + direction, f32(-127)), f32(127))
        runs[i] = np.int8(longer if z2 > OUTLIER * OUTLIER else run * (ONE - valid[i]))
        # Failed reads are far off in value too, and rarely hit one pixel twice running.
        failed = new & (z2 > WILD * WILD) & (abs(change) > f32(0.9) * abs(expected))
        valid[i] *= ONE - f32(failed)
        count += valid[i]
        changes[i] = change
        held[i] = -ONE if flipped else f32(z2 > HELD * HELD)
        wanted = valid[i] * f32(direction * side >= 0)
        shadow = min(SHADOW * abs(expected), shadow_limit) if change < 0 else ZERO
        z2 = min(change * change / max(spread2, shadow * shadow), HUGE)
        energy[i] = wanted * min(z2 * scale, new_limit if new else old_limit)
    return count


@step
def sum_windows(energy: Memory, width: int, columns: Memory, window: Memory) -> f32:
    """Sum 3x3 windows of `energy`, which has a row of zeros at each end. Returns the highest."""
    middle, below, centre, right = energy[width:], energy[2 * width :], columns[1:], columns[2:]
    for i in range(len(window)):
        centre[i] = energy[i] + middle[i] + below[i]
    for i in range(len(window)):
        window[i] = columns[i] + centre[i] + right[i]
    for i in range(0, len(window), width):  # rows do not wrap round
        window[i] = centre[i] + centre[i + 1]
        window[i + width - 1] = centre[i + width - 1] + centre[i + width - 2]
    peak = _rank(ZERO)
    for i in range(len(window)):
        peak = max(peak, _rank(window[i]))
    return _unrank(peak)


@step
def learn(region: Region, fresh: bool) -> None:
    state, mean, variance, valid = region.state, region.mean, region.variance, region.valid
    light, changes, held, window = current_light(state), region.change, region.held, region.window
    count = f32(state.distinct)
    rate = (max(ONE / count, RATE) if fresh else RATE / f32(8)) / max(light.gain, f32(0.25))
    noise_rate = max(ONE / (count + f32(4)), RATE) if fresh and count > 1 else ZERO
    if state.low == state.high:  # a blank frame would wipe the background
        rate = noise_rate = ZERO
    unlit, learners, moved = ONE / max(light.gain * light.gain, ONE), TINY, ZERO
    for i in range(len(mean)):
        limit = OUTLIER * np.sqrt(spread_squared(light, variance[i]))
        change = min(max(changes[i], -limit), limit)
        # From one extreme straight to the other is noise, even where something seems to be.
        flipped = held[i] < 0
        held[i] = f32((held[i] != 0) | (window[i] > FREEZE))
        learns = valid[i] * (ONE - held[i])
        mean[i] += rate * learns * change
        share = noise_rate * (valid[i] if flipped else learns)
        variance[i] += share * (max(change * change * unlit, TINY) - variance[i])
        learners += learns
        moved += rate * learns * change
    # The background and the offset can creep in opposite directions; held pixels must keep up.
    for i in range(len(mean)):
        mean[i] += held[i] * (moved / learners)


@step
def _rank(value: f32) -> np.int32:
    """An integer that sorts as the value does: only the maximum of integers vectorises."""
    bits = f32(value).view(np.int32)
    return np.int32(bits ^ 0x7FFFFFFF if bits < 0 else bits)


@step
def _unrank(rank: np.int32) -> f32:
    return np.int32(rank ^ 0x7FFFFFFF if rank < 0 else rank).view(np.float32)
