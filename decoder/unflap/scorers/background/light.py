"""The gain and offset that the whole frame shares: light, exposure or room temperature.

A least-squares fit would take a person for a change of light, so this is a robust regression, in
which outliers have no say. It starts from the last frame's fit, and one step is nearly always
enough. When a lamp is switched, every pixel is an outlier and there is nothing to start from, so
a fixed set of guesses is tried, as in RANSAC.
"""

from typing import Any, NamedTuple

from numpy import float32 as f32

from unflap.scorers.background.scene import ONE, TINY, ZERO, Scene, step

INLIER = f32(4.0)  # the z-score beyond which a pixel has no say in the light
MAX_GAIN = f32(64.0)
LEEWAY = f32(0.6)  # how far contrast may stray from following brightness


class Light(NamedTuple):
    """Copied out of the state, so that the compiler sees that a loop cannot change it."""

    gain: f32
    offset: f32
    floor: f32


@step
def current_light(state: Any) -> Light:
    return Light(state.gain, state.offset, state.floor)


@step
def spread_squared(light: Light, variance: f32) -> f32:
    gain2 = light.gain * light.gain
    return max(variance * max(gain2, ONE), light.floor * light.floor * gain2, TINY)


@step
def follow_light(scene: Scene) -> bool:
    """Fit the gain and the offset. False if the scene has suddenly become another one."""
    state = scene.state
    light = current_light(state)
    kept, moved = _refine_light(scene)
    # While a tenth of the frame vouches for the old light, the rest may be someone close by.
    if kept < 0.5 and _search_light(scene, light, kept if kept < 0.1 else ONE - kept / f32(2)):
        moved = ONE
    share = kept
    for _ in range(6):
        if moved < 0.25:
            break
        share, moved = _refine_light(scene)
    if kept < 0.1 and share < state.explained - 0.4:
        state.gain, state.offset = light.gain, light.offset
        return False
    state.explained = share
    return True


@step
def _refine_light(scene: Scene) -> tuple[f32, f32]:
    """A step of Tukey's regression. Returns the share of inliers before it, and its size in z²."""
    state, mean, variance, value = scene.state, scene.mean, scene.variance, scene.value
    light, level, valid = current_light(state), state.level, scene.valid
    count = inliers = w = wb = wbb = wr = wbr = ZERO
    for i in range(len(mean)):
        precision = ONE / spread_squared(light, variance[i])
        r, b = value[i] - (light.gain * mean[i] + light.offset), mean[i] - level
        fit = valid[i] * max(ONE - r * r * precision / (INLIER * INLIER), ZERO)
        weight = fit * fit * precision
        count += valid[i]
        inliers += f32(fit > 0)
        w += weight
        wb += weight * b
        wbb += weight * b * b
        wr += weight * r
        wbr += weight * b * r
    if w == 0:
        return ZERO, ZERO
    centre, shift, spread2 = wb / w, wr / w, inliers / w
    contrast2 = max(wbb / w - centre * centre, ZERO)
    ridge = spread2 / max(light.gain * light.gain, ONE)  # a flat scene keeps a gain of 1
    turn = (wbr / w - centre * shift + ridge * (ONE - light.gain)) / (contrast2 + ridge)
    lit = light.gain * (level + centre) + light.offset + shift
    turn = _plausible(light.gain + turn, level + centre, lit) - light.gain
    state.gain += turn
    state.offset += shift - turn * (level + centre)
    return inliers / count, (shift * shift + turn * turn * contrast2) / spread2


@step
def _search_light(scene: Scene, old: Light, to_beat: f32) -> bool:
    """Try offsets through single pixels, then lines through pairs, spread over the frame."""
    mean, variance, value, valid = scene.mean, scene.variance, scene.value, scene.valid
    found = False
    for trial in range(32):
        i = int(trial * 0.618034 % 1 * len(mean))
        j = int((0.5 + trial * 0.414214) % 1 * len(mean))
        pair = trial >= 8
        if pair and mean[i] == mean[j]:
            continue
        gain = (value[i] - value[j]) / (mean[i] - mean[j]) if pair else old.gain
        gain = _plausible(gain, mean[i], value[i])
        light = Light(gain, value[i] - gain * mean[i], old.floor)
        judge = light if gain < old.gain else old  # a high gain must not win by its wide spreads
        count = inliers = ZERO
        for k in range(len(mean)):
            change = value[k] - (gain * mean[k] + light.offset)
            count += valid[k]
            inliers += valid[k] * f32(
                change * change < INLIER * INLIER * spread_squared(judge, variance[k])
            )
        if inliers / count > to_beat + 0.03 * pair:
            found, to_beat = True, inliers / count
            scene.state.gain, scene.state.offset = light.gain, light.offset
    return found


@step
def _plausible(gain: f32, before: f32, after: f32) -> f32:
    """Light changes contrast much as it changes brightness. A body coming or going does not."""
    brightening = min(max(abs(after) / max(abs(before), TINY), ONE / MAX_GAIN), MAX_GAIN)
    return min(max(gain, min(brightening, ONE) * LEEWAY), max(brightening, ONE) / LEEWAY)
