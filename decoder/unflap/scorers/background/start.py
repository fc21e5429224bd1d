"""Starting a background, and starting it again if the first frames prove to be junk.

Sensors often send blank or garbled frames as they power up. Junk that was taken for noise would
hide everybody, so the first frames are compared with each other, by a measure of noise that needs
no background to be right.
"""

import numpy as np
from numpy import float32 as f32

from unflap.scorers.background.elementwise import add_up, every, highest, lowest, maximum, where
from unflap.scorers.background.scene import HUGE, ONE, TINY, ZERO, Scene, adopt, step

SMOOTH = f32(1e-15)  # the roughness of a frame without noise


@step
def restart(scene: Scene) -> None:
    state = scene.state
    state.seen = state.distinct = state.lost = state.votes = 0
    state.roughness = state.crest = state.stayed = 0
    state.gain = ONE
    state.offset = ZERO
    state.explained = ZERO
    state.noise = TINY
    state.resolution = HUGE
    for i in every(len(scene.variance)):
        scene.variance[i] = 0


@step
def adopt_new_pixels(scene: Scene) -> None:
    """A pixel's first value is its background."""
    for i in every(len(scene.mean)):
        is_new = (scene.valid[i] > 0) & (scene.variance[i] == 0)
        scene.variance[i] = where(is_new, scene.state.noise, scene.variance[i])
        adopt(scene, i, is_new)


@step
def vet(scene: Scene, count: f32, young: bool) -> bool:
    """Compare a frame's noise with that of the first frames. False if this frame is junk.

    `count` pixels have values. While the background is `young`, its noise is raised to the frame's.
    """
    state = scene.state
    roughness = _roughness(scene)
    leeway = f32(3) + f32(100) / count  # the median of a few pixels varies widely
    started_blank = young and roughness > SMOOTH and state.resolution == HUGE
    smoother = state.roughness > leeway * max(roughness, state.resolution)
    if young and _span(scene) > leeway * max(state.high - state.low, state.resolution):
        smoother = True
    rougher = state.roughness > 0 and roughness > leeway * max(state.roughness, state.resolution)

    if started_blank or (smoother and state.lost > 0):  # a single smooth frame may be a blank one
        restart(scene)
    elif smoother or (young and rougher):
        return False
    elif young:
        state.roughness = max(state.roughness, roughness)
        noise = roughness * roughness / f32(2)
        for i in every(len(scene.variance)):
            variance = scene.variance[i]
            scene.variance[i] = where(variance > 0, maximum(variance, noise), variance)
    return True


@step
def _roughness(scene: Scene) -> f32:
    """The median difference between neighbours in how they have changed.

    It is a measure of the frame's noise that the light and people hardly affect.
    """
    mean = scene.mean
    value = scene.value
    valid = scene.valid
    gain = scene.state.gain
    below = SMOOTH
    above = HUGE
    for _ in range(10):  # bisect the exponent
        middle = np.sqrt(below * above)
        balance = ZERO
        for i in every(len(mean) - 1):
            difference = abs(value[i + 1] - value[i] - gain * (mean[i + 1] - mean[i]))
            side = where(difference > middle, ONE, -ONE)
            balance = add_up(balance, valid[i] * valid[i + 1] * side)
        if balance > 0:
            below = middle
        else:
            above = middle
    return below


@step
def _span(scene: Scene) -> f32:
    """The range of the background. Junk in a few pixels shows here, and not in a median."""
    low = HUGE
    high = -HUGE
    for i in every(len(scene.mean)):
        counts = (scene.valid[i] > 0) & (scene.variance[i] > 0)
        low = min(low, lowest(where(counts, scene.mean[i], HUGE)))
        high = max(high, highest(where(counts, scene.mean[i], -HUGE)))
    return high - low
