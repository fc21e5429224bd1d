"""A first background, and how much noise and contrast it has."""

import numpy as np
from numpy import float32 as f32

from unflap.scorers.background.region import HUGE, ONE, TINY, ZERO, Region, adopt, step

# The least spread, as a share of the scene's contrast. Any polarity also sees shadows.
FLOOR, FLOOR_ANY = f32(0.05), f32(0.145)


@step
def restart(region: Region) -> None:
    state = region.state
    state.seen = state.distinct = state.lost = state.votes = 0
    state.gain, state.offset, state.explained, state.noise, state.step = ONE, ZERO, ZERO, TINY, HUGE
    for i in range(len(region.mean)):
        region.variance[i] = 0


@step
def adopt_unknown(region: Region) -> None:
    for i in range(len(region.mean)):
        if region.valid[i] and region.variance[i] == 0:
            region.variance[i] = region.state.noise
            adopt(region, i)


@step
def guess_noise(region: Region) -> bool:
    """Raise the variances to what most of the frame shows, and say whether that is any noise.

    It goes by how neighbours differ in their change, which the light and people hardly affect.
    """
    mean, value, valid, gain = region.mean, region.value, region.valid, region.state.gain
    least = f32(1e-15)
    median, above = least, HUGE
    for _ in range(10):  # bisect the exponent
        middle, balance = np.sqrt(median * above), ZERO
        for i in range(len(mean) - 1):
            difference = abs(value[i + 1] - value[i] - gain * (mean[i + 1] - mean[i]))
            balance += valid[i] * valid[i + 1] * (ONE if difference > middle else -ONE)
        median, above = (middle, above) if balance > 0 else (median, middle)
    for i in range(len(mean)):
        if region.variance[i] > 0:
            region.variance[i] = max(region.variance[i], median * median / f32(2))
    return bool(median > least)


@step
def measure_scene(region: Region, sign: int) -> None:
    """Set the floor, so that a sensor with next to no noise does not alert on next to nothing."""
    state, mean, value, valid = region.state, region.mean, region.value, region.valid
    count = total = noise = deviation = ZERO
    resolution = state.step
    for i in range(len(mean)):
        count += valid[i]
        total += valid[i] * mean[i]
        noise += valid[i] * region.variance[i]
    for i in range(len(mean)):
        deviation += valid[i] * abs(mean[i] - total / count)
    for i in range(len(mean) - 1):
        difference = valid[i] * valid[i + 1] * abs(value[i + 1] - value[i])
        resolution = min(resolution, difference if difference > 0 else HUGE)
    state.level, state.noise, state.step = total / count, noise / count, resolution
    size, contrast = abs(state.level), deviation / count
    nuisance = FLOOR * contrast if sign else max(FLOOR_ANY * contrast, min(0.02 * size, contrast))
    state.floor = max(nuisance, min(resolution / 2, 0.015 * size), 1e-6 * size)
