"""The kernel itself: the steps that each frame takes, and what evidence its peak is.

The evidence of one frame is capped, so that the penalty sets the shortest alert.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32

from unflap.arrays import Floats, Ints, Memory
from unflap.compiled import kernel
from unflap.errors import InputError
from unflap.scorers.background.detection import COARSE, compare, sum_windows, summarise
from unflap.scorers.background.elementwise import every, where
from unflap.scorers.background.ghosts import absorb, remove_ghosts
from unflap.scorers.background.learning import learn, measure_scene
from unflap.scorers.background.light import follow_light
from unflap.scorers.background.scene import (
    HUGE,
    ONE,
    SCRATCH_ROWS,
    SETTLING,
    WARM_UP,
    ZERO,
    Scene,
    open_scene,
    step,
)
from unflap.scorers.background.start import adopt_new_pixels, restart, vet

SURE = f32(3.0)  # the most evidence that one frame gives
# The evidence for each threshold by which a peak is above or below the threshold:
SHARP = f32(40.0)  # above, without noise
SHARP_AGAINST = f32(25.0)  # below, without noise
BLUNT = f32(8.0)  # with noise
EMPTY = f32(0.4)  # the share of the threshold that noise alone reaches
PASSING = 64  # frames: whoever stays for longer is given the benefit of the doubt
TRAIL = f32(0.7)  # the share of its crest below which a passer-by has gone
FADE = f32(0.99)  # of the crest, per frame
MAX_DISTINCT = 1_000_000  # frames: counting further would change nothing, and overflow at last
NO_PEAK = f32(-1)


@kernel
def score_frames(
    frames: Floats,
    width: int,
    rows: Ints,
    times: Floats,
    memory: Memory,
    sign: int,
    jpeg: bool,
    threshold: float,
    absorb_after: float,
    costs: Floats,
) -> None:
    """Fill `costs` (N, 2) for `frames` (N, pixels). `sign` is the polarity, 0 for any."""
    pixels = frames.shape[1]
    scratch = np.zeros((SCRATCH_ROWS, pixels + 2 * width), np.float32)
    energy = scratch[-2]
    columns = scratch[-1]
    for index in range(len(frames)):
        if not 0 <= rows[index] < len(memory):
            raise InputError("rows must be rows of memory")
        scene = open_scene(memory[rows[index]], scratch, pixels)
        frame = frames[index]
        value = scene.value
        valid = scene.valid
        for i in every(pixels):  # here, because a step must not be given NaN
            usable = abs(frame[i]) < HUGE
            value[i] = where(usable, f32(frame[i]), ZERO)
            valid[i] = f32(usable)

        peak = _advance(scene, width, sign, jpeg, f32(threshold), energy, columns)
        if peak >= 0:
            absorb(scene, times[index], absorb_after)
        if peak >= 0 and scene.state.seen > WARM_UP:
            costs[index, 0] = _evidence(scene.state, np.sqrt(peak), pixels < COARSE)
            costs[index, 1] = 0
        else:
            costs[index, 0] = costs[index, 1] = np.nan


@step
def _advance(
    scene: Scene, width: int, sign: int, jpeg: bool, threshold: f32, energy: Memory, columns: Memory
) -> f32:
    """Take in one frame. Returns its highest window energy, or NO_PEAK if it is no evidence."""
    state = scene.state
    count, has_new_pixels, fresh = summarise(scene)
    if count == 0:
        return NO_PEAK

    # Repeated frames say nothing of the noise, unless they go on for so long that there is none.
    young = state.distinct < WARM_UP and state.seen < 4 * WARM_UP
    if state.seen == 0 or state.lost >= 2 * WARM_UP:
        restart(scene)
    doubtful = state.seen < 4 * WARM_UP or (state.seen < SETTLING and state.seen % WARM_UP == 0)
    if fresh and state.seen > 0 and doubtful and not vet(scene, count, young):
        state.lost += 1
        return NO_PEAK
    if state.seen == 0 or has_new_pixels:
        adopt_new_pixels(scene)
    if young or state.seen % 32 == 0:
        measure_scene(scene, sign, jpeg)

    if not follow_light(scene):
        state.lost += 1
        return NO_PEAK
    believable = compare(scene, sign, threshold, energy[width:])
    if believable < count / 2:
        return NO_PEAK
    peak = sum_windows(energy, width, columns, scene.window)

    state.lost = 0
    state.seen += 1
    if fresh and state.distinct < MAX_DISTINCT:
        state.distinct += 1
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
        slope = SHARP if excess > 0 else SHARP_AGAINST
        evidence = slope * excess
    elif coarse and state.stayed < PASSING and TRAIL * state.crest > ONE:
        # On a coarse grid, the fringe of one passer-by lasts until that of the next one comes.
        excess = height - TRAIL * state.crest
        slope = BLUNT if excess > 0 else SHARP_AGAINST
        evidence = slope * excess
    elif excess > 0 or state.seen < 2 * WARM_UP:  # or an early arrival is dated back to the start
        evidence = BLUNT * excess
    else:  # noise can hide someone faint, so a low peak says little unless it is very low
        evidence = excess + BLUNT * min(height - EMPTY, ZERO)
    return min(max(evidence, -SURE), SURE)
