"""Starting a background, and keeping it up to date.

Pixels where something stands out do not learn, or whoever sits still would fade away. The price is
that a wrong background cannot mend itself, so three rules overwrite pixels outright. The first
frames are outvoted by those that follow. A ghost, which is the place that something has left, is
recognised by its outline. And whatever has stood out for `absorb_after` is taken in.
"""

import numpy as np
from numpy import float32 as f32

from unflap.scorers.background.light import current_light, spread_squared
from unflap.scorers.background.scene import (
    HELD,
    HUGE,
    ONE,
    OUTLIER,
    TINY,
    WARM_UP,
    ZERO,
    Scene,
    adopt,
    step,
)

RATE = f32(0.005)  # of learning, per frame
FREEZE = f32(0.4)  # the share of the threshold's energy at which a window stops learning
# The least spread, as a share of the scene's contrast. Any polarity also sees shadows.
FLOOR, FLOOR_ANY = f32(0.05), f32(0.145)
SMOOTH = f32(1e-15)  # the roughness of a frame without noise
SETTLING = 256  # frames for which a background is as doubtful as what contradicts it
LIFETIME = 100  # ticks in `absorb_after`


@step
def restart(scene: Scene) -> None:
    state = scene.state
    state.seen = state.distinct = state.lost = state.votes = 0
    state.roughness = state.crest = state.stayed = 0
    state.gain, state.offset, state.explained, state.noise, state.step = ONE, ZERO, ZERO, TINY, HUGE
    for i in range(len(scene.mean)):
        scene.variance[i] = 0


@step
def adopt_unknown(scene: Scene) -> None:
    for i in range(len(scene.mean)):
        if scene.valid[i] and scene.variance[i] == 0:
            scene.variance[i] = scene.state.noise
            adopt(scene, i)


@step
def roughness(scene: Scene) -> f32:
    """The median difference between neighbours in how they have changed.

    It is a measure of the frame's noise that the light and people hardly affect.
    """
    mean, value, valid, gain = scene.mean, scene.value, scene.valid, scene.state.gain
    median, above = SMOOTH, HUGE
    for _ in range(10):  # bisect the exponent
        middle, balance = np.sqrt(median * above), ZERO
        for i in range(len(mean) - 1):
            difference = abs(value[i + 1] - value[i] - gain * (mean[i + 1] - mean[i]))
            balance += valid[i] * valid[i + 1] * (ONE if difference > middle else -ONE)
        median, above = (middle, above) if balance > 0 else (median, middle)
    return median


@step
def vet(scene: Scene, count: f32, young: bool) -> bool:
    """Compare a frame's noise with that of the first frames. False if this frame is junk.

    Junk that was taken for noise would hide everybody, so if it proves that the first frames were
    junk, the background starts again. While it is `young`, its noise is raised to the frame's.
    """
    state, rough = scene.state, roughness(scene)
    leeway = f32(3) + f32(100) / count  # the median of a few pixels varies widely
    blank_start = young and rough > SMOOTH and state.step == HUGE
    smoother = state.roughness > leeway * max(rough, state.step)
    smoother |= young and _span(scene) > leeway * max(state.high - state.low, state.step)
    rougher = state.roughness > 0 and rough > leeway * max(state.roughness, state.step)
    if blank_start or (smoother and state.lost > 0):  # a single smooth frame may be a blank one
        restart(scene)
    elif smoother or (young and rougher):
        return False
    elif young:
        state.roughness = max(state.roughness, rough)
        for i in range(len(scene.mean)):
            if scene.variance[i] > 0:
                scene.variance[i] = max(scene.variance[i], rough * rough / f32(2))
    return True


@step
def _span(scene: Scene) -> f32:
    """The range of the background. Junk in a few pixels shows here, and not in a median."""
    low, high = HUGE, -HUGE
    for i in range(len(scene.mean)):
        if scene.valid[i] and scene.variance[i] > 0:
            low, high = min(low, scene.mean[i]), max(high, scene.mean[i])
    return high - low


@step
def measure_scene(scene: Scene, sign: int, jpeg: bool) -> None:
    """Set the floor, so that a sensor with next to no noise does not alert on next to nothing."""
    state, mean, value, valid = scene.state, scene.mean, scene.value, scene.valid
    count = total = noise = deviation = ZERO
    resolution = state.step
    for i in range(len(mean)):
        count += valid[i]
        total += valid[i] * mean[i]
        noise += valid[i] * scene.variance[i]
    for i in range(len(mean)):
        deviation += valid[i] * abs(mean[i] - total / count)
    for i in range(len(mean) - 1):
        difference = valid[i] * valid[i + 1] * abs(value[i + 1] - value[i])
        resolution = min(resolution, difference if difference > 0 else HUGE)
    state.level, state.noise, state.step = total / count, noise / count, resolution
    size, contrast = abs(state.level), deviation / count
    nuisance = FLOOR * contrast if sign else max(FLOOR_ANY * contrast, min(0.02 * size, contrast))
    state.floor = max(nuisance, min(resolution / 2, 0.015 * size), 1e-6 * size)
    if jpeg:
        # JPEG gathers noise into blocks that flicker as one, far beyond any pixel's usual spread.
        grey_levels = min(3 * resolution, 4, 0.1 * size)
        state.floor = max(state.floor, 1.5 * np.sqrt(state.noise), grey_levels)


@step
def learn(scene: Scene, fresh: bool) -> None:
    state, mean, variance, valid = scene.state, scene.mean, scene.variance, scene.valid
    light, changes, held, window = current_light(state), scene.change, scene.held, scene.window
    count = f32(state.distinct)
    # Without noise, repeats confirm the background, and the first visitor must not outweigh them.
    weight = f32(state.seen) if state.noise <= light.floor * light.floor else count
    rate = (max(ONE / weight, RATE) if fresh else RATE / f32(8)) / max(light.gain, f32(0.25))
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
def remove_ghosts(scene: Scene, width: int, sign: int) -> None:
    state = scene.state
    if state.seen < 2 * WARM_UP:
        for i in range(len(scene.run)):
            if 2 * abs(scene.run[i]) > state.seen:  # outvoted: the first frames were the odd ones
                adopt(scene, i)
    elif state.seen % WARM_UP == 0:
        if sign:  # what has the wrong polarity cannot be a person, so little proof is needed
            _clear_ghosts(scene, width, -sign, WARM_UP, 1 / 3, 0.0)
        # Earlier votes count, because someone may blend in for a while.
        needed = 1 / 2 if sign == 0 and state.seen < SETTLING else 3 / 4
        state.votes = _clear_ghosts(scene, width, sign, 4 * WARM_UP, needed, 0.97 * state.votes)


@step
def _clear_ghosts(
    scene: Scene, width: int, side: int, wait: int, needed: float, votes: float
) -> float:
    """Adopt outliers that have lasted `wait` frames, if they only show that something has left.

    Each edge of the outliers on one `side` (0 for both) votes with the share of its sharpness that
    is in the background rather than the frame. Returns the votes still standing.
    """
    run, mean, value, valid = scene.run, scene.mean, scene.value, scene.valid
    light, lasting = current_light(scene.state), 0
    for i in range(len(run)):
        far = scene.change[i] ** 2 > HELD * HELD * spread_squared(light, scene.variance[i])
        lasting += far & (abs(run[i]) >= wait) & (run[i] * side >= 0)
    if lasting == 0:
        return 0.0
    for i in range(len(run)):
        if abs(run[i]) < 2 or run[i] * side < 0 or not valid[i]:
            continue
        column = i % width
        for j in (i - width, i + width, i - (column > 0), i + (column < width - 1)):
            if 0 <= j < len(run) and run[j] == 0 and valid[j]:
                was, now = light.gain * (mean[i] - mean[j]), value[i] - value[j]
                votes += was * was / max(was * was + now * now, TINY) - needed
    if votes <= 0:
        return votes
    for i in range(len(run)):
        if abs(run[i]) >= wait and run[i] * side >= 0:
            adopt(scene, i)
    return 0.0


@step
def absorb(scene: Scene, time: float, tick: float) -> None:
    """Adopt the pixels that have been held for LIFETIME ticks."""
    state, age = scene.state, scene.age
    ticks = np.floor((time - state.ticked) / tick)
    if state.seen == 1 or ticks < 0:
        state.ticked = time
    elif ticks > 0:
        state.ticked += ticks * tick
        ticks = min(ticks, LIFETIME // 4)  # nobody saw what happened during a silence
        for i in range(len(age)):
            age[i] = min(age[i] + ticks, LIFETIME) if scene.held[i] else age[i] // 2
            if age[i] == LIFETIME:
                adopt(scene, i)
