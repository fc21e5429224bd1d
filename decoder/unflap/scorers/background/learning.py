"""Keeping a background up to date.

Pixels where something stands out do not learn, or whoever sits still would fade away. They are
called held.
"""

import numpy as np
from numpy import float32 as f32

from unflap.scorers.background.elementwise import add_up, clip, every, lowest, maximum, where
from unflap.scorers.background.light import current_light, spread_squared
from unflap.scorers.background.scene import HUGE, ONE, OUTLIER, TINY, ZERO, Scene, step

RATE = f32(0.005)  # of learning, per frame
FREEZE = f32(0.4)  # the share of the threshold's energy at which a window stops learning
FLOOR = f32(0.05)  # the least spread, as a share of the scene's contrast
FLOOR_ANY = f32(0.145)  # with any polarity, which also sees shadows


@step
def measure_scene(scene: Scene, sign: int, jpeg: bool) -> None:
    """Set the floor, so that a sensor with next to no noise does not alert on next to nothing."""
    state = scene.state
    value = scene.value
    valid = scene.valid
    count = ZERO
    mean_sum = variance_sum = deviation_sum = 0.0
    for i in every(len(value)):
        count = add_up(count, valid[i])
        mean_sum = add_up(mean_sum, valid[i] * scene.mean[i])
        variance_sum = add_up(variance_sum, valid[i] * scene.variance[i])
    brightness = f32(mean_sum) / count
    for i in every(len(value)):
        deviation_sum = add_up(deviation_sum, valid[i] * abs(scene.mean[i] - brightness))
    resolution = state.resolution
    for i in every(len(value) - 1):
        difference = valid[i] * valid[i + 1] * abs(value[i + 1] - value[i])
        resolution = min(resolution, lowest(where(difference > 0, difference, HUGE)))
    state.brightness = brightness
    state.noise = f32(variance_sum) / count
    state.resolution = resolution

    magnitude = abs(brightness)
    contrast = f32(deviation_sum) / count
    nuisance = FLOOR * contrast
    if sign == 0:
        nuisance = max(FLOOR_ANY * contrast, min(f32(0.02) * magnitude, contrast))
    rounding = min(resolution / f32(2), f32(0.015) * magnitude)
    state.floor = max(nuisance, rounding, f32(1e-6) * magnitude)
    if jpeg:
        # JPEG gathers noise into blocks that flicker as one, far beyond any pixel's usual spread.
        flicker = min(f32(3) * resolution, f32(4), f32(0.1) * magnitude)
        state.floor = max(state.floor, f32(1.5) * np.sqrt(state.noise), flicker)


@step
def learn(scene: Scene, fresh: bool) -> None:
    """Move each pixel's mean and variance towards the frame, unless it is held."""
    light = current_light(scene.state)
    mean_rate, variance_rate = _rates(scene, fresh)
    unlit = ONE / max(light.gain * light.gain, ONE)
    learners = ZERO
    movement = 0.0
    for i in every(len(scene.mean)):
        valid = scene.valid[i]
        variance = scene.variance[i]
        limit = OUTLIER * np.sqrt(spread_squared(light, variance))
        change = clip(scene.change[i], -limit, limit)
        changed_sides = scene.held[i] < 0
        held = f32((scene.held[i] != 0) | (scene.window[i] > FREEZE))
        scene.held[i] = held

        learns = valid * (ONE - held)
        shift = mean_rate * learns * change
        scene.mean[i] += shift
        learners = add_up(learners, learns)
        movement = add_up(movement, shift)

        # From one extreme straight to the other is noise, even where something seems to be.
        share = variance_rate * where(changed_sides, valid, learns)
        scene.variance[i] = variance + share * (maximum(change * change * unlit, TINY) - variance)

    # The background and the offset can creep in opposite directions; held pixels must keep up.
    creep = f32(movement) / max(learners, ONE)
    for i in every(len(scene.mean)):
        scene.mean[i] += scene.held[i] * creep


@step
def _rates(scene: Scene, fresh: bool) -> tuple[f32, f32]:
    """How fast the means and the variances learn. At first, they are plain averages."""
    state = scene.state
    if state.low == state.high:  # a blank frame would wipe the background
        return ZERO, ZERO
    gain = max(state.gain, f32(0.25))
    if not fresh:
        return RATE / f32(8) / gain, ZERO

    distinct = f32(state.distinct)
    weight = distinct
    if state.noise <= state.floor * state.floor:
        # Without noise, repeats confirm the background. The first visitor must not outweigh them.
        weight = f32(state.seen)
    mean_rate = max(ONE / weight, RATE) / gain
    if distinct <= 1:
        return mean_rate, ZERO
    return mean_rate, max(ONE / (distinct + f32(4)), RATE)
