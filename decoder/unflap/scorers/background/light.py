"""The gain and offset that the whole frame shares: light, exposure or room temperature.

A least-squares fit would take a person for a change of light, so this is a robust regression, in
which outliers have no say. It starts from the last frame's fit, and one step is nearly always
enough. When a lamp is switched, every pixel is an outlier and there is nothing to start from, so
a fixed set of guesses is tried, as in RANSAC.
"""

from typing import Any, NamedTuple

from numpy import float32 as f32

from unflap.scorers.background.elementwise import add_up, every, maximum
from unflap.scorers.background.scene import ONE, TINY, ZERO, Scene, step

INLIER = f32(4.0)  # the z-score beyond which a pixel has no say in the light
MAX_GAIN = f32(64.0)
LEEWAY = f32(0.6)  # how far contrast may stray from following brightness
TENTH = f32(0.1)
GUESSES = 32
OFFSET_GUESSES = 8  # the first ones, which keep the gain


class Light(NamedTuple):
    """Copied out of the state, so that the compiler sees that a loop cannot change it."""

    gain: f32
    offset: f32
    floor: f32


@step
def current_light(state: Any) -> Light:
    return Light(state.gain, state.offset, state.floor)


@step
def spread_squared(light: Light, variance: Any) -> Any:
    """The variance of a pixel in this light."""
    gain2 = light.gain * light.gain
    return maximum(variance * max(gain2, ONE), max(light.floor * light.floor * gain2, TINY))


@step
def follow_light(scene: Scene) -> bool:
    """Fit the gain and the offset. False if the scene has suddenly become another one."""
    state = scene.state
    old_light = current_light(state)
    old_share, movement = _refine_light(scene)
    if old_share < 0.5:
        # While a tenth of the frame fits the old light, the rest may be someone close by.
        to_beat = old_share if old_share < TENTH else ONE - old_share / f32(2)
        if _search_light(scene, old_light, to_beat):
            movement = ONE

    share = old_share
    for _ in range(6):
        if movement < 0.25:
            break
        share, movement = _refine_light(scene)
    if old_share < TENTH and share < state.explained - f32(0.4):
        state.gain = old_light.gain
        state.offset = old_light.offset
        return False
    state.explained = share
    return True


@step
def _refine_light(scene: Scene) -> tuple[f32, f32]:
    """A step of Tukey's regression. Returns the share of inliers before it, and its size in z².

    It fits a line to the residuals, y, against the background less its brightness, x.
    """
    state = scene.state
    light = current_light(state)
    brightness = state.brightness
    count = inliers = ZERO
    weights = sum_x = sum_xx = sum_y = sum_xy = 0.0
    for i in every(len(scene.mean)):
        mean = scene.mean[i]
        valid = scene.valid[i]
        x = mean - brightness
        y = scene.value[i] - (light.gain * mean + light.offset)
        precision = ONE / spread_squared(light, scene.variance[i])
        closeness = valid * maximum(ONE - y * y * precision / (INLIER * INLIER), ZERO)
        weight = closeness * closeness * precision
        count = add_up(count, valid)
        inliers = add_up(inliers, f32(closeness > 0))
        weights = add_up(weights, weight)
        sum_x = add_up(sum_x, weight * x)
        sum_xx = add_up(sum_xx, weight * x * x)
        sum_y = add_up(sum_y, weight * y)
        sum_xy = add_up(sum_xy, weight * x * y)
    if weights == 0:
        return ZERO, ZERO

    mean_x = f32(sum_x / weights)
    shift = f32(sum_y / weights)
    spread2 = inliers / f32(weights)
    contrast2 = max(f32(sum_xx / weights) - mean_x * mean_x, ZERO)
    covariance = f32(sum_xy / weights) - mean_x * shift
    ridge = spread2 / max(light.gain * light.gain, ONE)  # a flat scene keeps a gain of 1
    slope = (covariance + ridge * (ONE - light.gain)) / (contrast2 + ridge)

    pivot = brightness + mean_x
    lit_pivot = light.gain * pivot + light.offset + shift
    slope = _plausible_gain(light.gain + slope, pivot, lit_pivot) - light.gain
    state.gain += slope
    state.offset += shift - slope * pivot
    return inliers / count, (shift * shift + slope * slope * contrast2) / spread2


@step
def _search_light(scene: Scene, old: Light, to_beat: f32) -> bool:
    """Try offsets through single pixels, then lines through pairs. True if one was taken."""
    mean = scene.mean
    value = scene.value
    improved = False
    for guess in range(GUESSES):
        # Multiples of an irrational number spread evenly over the frame.
        first = int(guess * 0.618034 % 1 * len(mean))
        second = int((0.5 + guess * 0.414214) % 1 * len(mean))
        gain = old.gain
        handicap = ZERO
        if guess >= OFFSET_GUESSES:
            if mean[first] == mean[second]:
                continue
            gain = (value[first] - value[second]) / (mean[first] - mean[second])
            handicap = f32(0.03)  # a free gain fits a little better by chance
        gain = _plausible_gain(gain, mean[first], value[first])
        light = Light(gain, value[first] - gain * mean[first], old.floor)
        share = _share_of_inliers(scene, light, old)
        if share > to_beat + handicap:
            improved = True
            to_beat = share
            scene.state.gain = light.gain
            scene.state.offset = light.offset
    return improved


@step
def _share_of_inliers(scene: Scene, light: Light, old: Light) -> f32:
    dimmer = light if light.gain < old.gain else old  # a high gain must not win by its wide spreads
    count = inliers = ZERO
    for i in every(len(scene.mean)):
        change = scene.value[i] - (light.gain * scene.mean[i] + light.offset)
        is_inlier = change * change < INLIER * INLIER * spread_squared(dimmer, scene.variance[i])
        count = add_up(count, scene.valid[i])
        inliers = add_up(inliers, scene.valid[i] * f32(is_inlier))
    return inliers / count


@step
def _plausible_gain(gain: f32, before: f32, after: f32) -> f32:
    """Light changes contrast much as it changes brightness. A body coming or going does not."""
    brightening = abs(after) / max(abs(before), TINY)
    brightening = min(max(brightening, ONE / MAX_GAIN), MAX_GAIN)
    least = min(brightening, ONE) * LEEWAY
    most = max(brightening, ONE) / LEEWAY
    return min(max(gain, least), most)
