"""How far a frame stands out from the background, and what evidence that is.

A person covers several neighbouring pixels, and noise or a failed read does not. So each pixel's
squared z-score, its energy, is capped, and the frame is judged by the 3x3 window with the most
energy. The evidence of one frame is capped too, so that the penalty sets the shortest alert.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32

from unflap.arrays import Floats, Ints, Memory
from unflap.compiled import kernel
from unflap.errors import InputError
from unflap.scorers.background.learning import (
    LIFETIME,
    SETTLING,
    absorb,
    adopt_unknown,
    learn,
    measure_scene,
    remove_ghosts,
    restart,
    vet,
)
from unflap.scorers.background.light import current_light, follow_light, spread_squared
from unflap.scorers.background.scene import (
    ENOUGH,
    HEADER,
    HELD,
    HUGE,
    ONE,
    OUTLIER,
    STATE,
    WARM_UP,
    ZERO,
    Scene,
    step,
)

# Fewer pixels cannot reach the threshold. Any polarity also sees glints and the edges of shadows.
AREA, AREA_ANY = f32(3.5), f32(4.25)
# The least spread of a darkening with any polarity, as a share of the pixel's brightness.
SHADOW = f32(0.026)
WILD = f32(40.0)  # the z-score beyond which a value may be a failed read
SURE = f32(3.0)  # the most evidence that one frame gives
# Evidence per threshold of difference: for and against without noise, and with noise.
SHARP, SHARP_AGAINST, BLUNT = f32(40.0), f32(25.0), f32(8.0)
EMPTY = f32(0.4)  # the share of the threshold that noise alone reaches
COARSE = 144  # pixels: with fewer, each sees so much that a person may be one or two
PASSING = 64  # frames: whoever stays for longer is given the benefit of the doubt
TRAIL = f32(0.7)  # the share of its crest below which a passer-by has gone
FADE = f32(0.99)  # of the crest, per frame


@kernel
def score_frames(
    frames: Floats, width: int, rows: Ints, times: Floats, memory: Memory,
    sign: int, jpeg: bool, threshold: float, absorb_after: float, costs: Floats,
) -> None:  # fmt: skip
    """Fill `costs` (N, 2) for `frames` (N, pixels). `sign` is the polarity, 0 for any."""
    n = frames.shape[1]
    work = np.zeros((7, n + 2 * width), np.float32)
    for index in range(len(frames)):
        if not 0 <= rows[index] < len(memory):
            raise InputError("rows must be rows of memory")
        own = memory[rows[index]]
        counts = own[HEADER + 2 * n :].view(np.int8)
        state, pixels = own[:HEADER].view(STATE)[0], own[HEADER:]
        scene = Scene(
            state, pixels[:n], pixels[n : 2 * n], counts[:n], counts[n : 2 * n],
            work[0, :n], work[1, :n], work[2, :n], work[3, :n], work[4, :n],
        )  # fmt: skip
        frame, value, valid = frames[index], scene.value, scene.valid
        for i in range(n):
            usable = abs(frame[i]) < HUGE
            value[i], valid[i] = (f32(frame[i]), ONE) if usable else (ZERO, ZERO)
        peak = _advance(scene, width, sign, jpeg, f32(threshold), work[5], work[6])
        if peak >= 0:
            absorb(scene, times[index], absorb_after / LIFETIME)
        if peak >= 0 and state.seen > WARM_UP:
            costs[index, 0], costs[index, 1] = _evidence(state, np.sqrt(peak), n < COARSE), 0
        else:
            costs[index, 0] = costs[index, 1] = np.nan


@step
def _advance(
    scene: Scene, width: int, sign: int, jpeg: bool, threshold: f32, energy: Memory, columns: Memory
) -> f32:
    """Take in one frame. Returns its highest window energy, or -1 if it is no evidence."""
    state = scene.state
    count, unknown, fresh = summarise(scene)
    if count == 0:
        return -ONE
    # Repeated frames say nothing of the noise, unless they go on for so long that there is none.
    young = state.distinct < WARM_UP and state.seen < 4 * WARM_UP
    if state.seen == 0 or state.lost >= 2 * WARM_UP:
        restart(scene)
    doubtful = state.seen < 4 * WARM_UP or (state.seen < SETTLING and state.seen % WARM_UP == 0)
    if fresh and state.seen > 0 and doubtful and not vet(scene, count, young):
        state.lost += 1
        return -ONE
    if state.seen == 0 or unknown:
        adopt_unknown(scene)
    if young or state.seen == 0 or state.seen % 32 == 0:
        measure_scene(scene, sign, jpeg)
    if not follow_light(scene):
        state.lost += 1
        return -ONE
    if compare(scene, sign, threshold, energy[width:]) < count / 2:
        return -ONE
    peak = sum_windows(energy, width, columns, scene.window)
    state.lost, state.seen = 0, state.seen + 1
    state.distinct = min(state.distinct + fresh, ENOUGH)
    learn(scene, fresh)
    remove_ghosts(scene, width, sign)
    return peak


@step
def _evidence(state: Any, height: f32, coarse: bool) -> f32:
    """How much cheaper the frame is with someone there. `height` is its peak, in thresholds."""
    excess = height - ONE
    state.crest = max(height, FADE * state.crest)
    if excess > 0:
        state.stayed = min(state.stayed + 1, 4 * PASSING)
    elif state.stayed < PASSING or height < EMPTY:
        state.stayed //= 2
    if state.noise <= state.floor * state.floor:
        evidence = (SHARP if excess > 0 else SHARP_AGAINST) * excess
    elif coarse and state.stayed < PASSING and TRAIL * state.crest > ONE:
        # On a coarse grid, the fringe of one passer-by lasts until that of the next one comes.
        excess = height - TRAIL * state.crest
        evidence = (BLUNT if excess > 0 else SHARP_AGAINST) * excess
    elif excess > 0 or state.seen < 2 * WARM_UP:  # or an early arrival is dated back to the start
        evidence = BLUNT * excess
    else:  # noise can hide someone faint, so a low peak says little unless it is very low
        evidence = excess + BLUNT * min(height - EMPTY, ZERO)
    return min(max(evidence, -SURE), SURE)


@step
def summarise(scene: Scene) -> tuple[f32, bool, bool]:
    """How many pixels have values, whether any has its first, and whether the frame is new."""
    state, value, valid, variance = scene.state, scene.value, scene.valid, scene.variance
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
def compare(scene: Scene, sign: int, threshold: f32, energy: Memory) -> f32:
    """Give each pixel its change, run and energy. Returns how many pixels are believable."""
    mean, variance, value, valid = scene.mean, scene.variance, scene.value, scene.valid
    light, runs, changes, held = current_light(scene.state), scene.run, scene.change, scene.held
    low, high = scene.state.low, scene.state.high
    # On the coarsest grids a person is a pixel or two, but must then stay for a second frame.
    new_limit = ONE / (AREA if sign else AREA_ANY)
    old_limit = new_limit * max(np.sqrt(f32(COARSE) / f32(len(mean))), ONE)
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
def _rank(value: f32) -> np.int32:
    """An integer that sorts as the value does: only the maximum of integers vectorises."""
    bits = f32(value).view(np.int32)
    return np.int32(bits ^ 0x7FFFFFFF if bits < 0 else bits)


@step
def _unrank(rank: np.int32) -> f32:
    return np.int32(rank ^ 0x7FFFFFFF if rank < 0 else rank).view(np.float32)
