"""The kernel itself: a batch of frames in, their costs out."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy import float32 as f32

from unflap.arrays import Floats, Ints, Memory
from unflap.compiled import kernel
from unflap.errors import InputError
from unflap.scorers.background.light import follow_light
from unflap.scorers.background.pixels import compare, learn, sum_windows, survey
from unflap.scorers.background.region import (
    HEADER,
    HUGE,
    ONE,
    STATE,
    WARM_UP,
    ZERO,
    Region,
    step,
)
from unflap.scorers.background.scene import adopt_unknown, guess_noise, measure_scene, restart
from unflap.scorers.background.tidying import LIFETIME, grow_old, tidy

SURE = f32(3.0)  # the most evidence that one frame gives
# Evidence per threshold of difference: for and against without noise, and with noise.
SHARP, SHARP_AGAINST, BLUNT = f32(40.0), f32(25.0), f32(8.0)
EMPTY = f32(0.4)  # the share of the threshold that noise alone reaches


def _kernel(sources: int) -> Callable[..., None]:
    """numba's cache watches one file and a closure: a checksum in that makes it see the others."""

    @kernel
    def weigh(
        frames: Floats, width: int, rows: Ints, times: Floats, memory: Memory,
        sign: int, threshold: float, absorb_after: float, costs: Floats,
    ) -> None:  # fmt: skip
        """Fill `costs` (N, 2) for `frames` (N, pixels). `sign` is the polarity, 0 for any."""
        _ = sources
        n = frames.shape[1]
        work = np.zeros((7, n + 2 * width), np.float32)
        for index in range(len(frames)):
            if not 0 <= rows[index] < len(memory):
                raise InputError("rows must be rows of memory")
            own = memory[rows[index]]
            counts = own[HEADER + 2 * n :].view(np.int8)
            state, pixels = own[:HEADER].view(STATE)[0], own[HEADER:]
            region = Region(
                state, pixels[:n], pixels[n : 2 * n], counts[:n], counts[n : 2 * n],
                work[0, :n], work[1, :n], work[2, :n], work[3, :n], work[4, :n],
            )  # fmt: skip
            frame, value, valid = frames[index], region.value, region.valid
            for i in range(n):
                usable = abs(frame[i]) < HUGE
                value[i], valid[i] = (f32(frame[i]), ONE) if usable else (ZERO, ZERO)
            known = state.seen >= WARM_UP
            peak = _advance(region, width, sign, f32(threshold), work[5], work[6])
            if peak >= 0:
                grow_old(region, times[index], absorb_after / LIFETIME)
            if peak >= 0 and known:
                costs[index, 0], costs[index, 1] = _evidence(state, peak), 0
            else:
                costs[index, 0] = costs[index, 1] = np.nan

    return weigh


@step
def _advance(
    region: Region, width: int, sign: int, threshold: f32, energy: Memory, columns: Memory
) -> f32:
    """Take in one frame. Returns its highest window energy, or -1 if it is no evidence."""
    state = region.state
    count, unknown, fresh = survey(region)
    if count == 0:
        return -ONE
    # Repeated frames say nothing of the noise, unless they go on for so long that there is none.
    young = state.distinct < WARM_UP and state.seen < 4 * WARM_UP
    noisy = young and fresh and state.seen > 0 and guess_noise(region)
    blank_start = noisy and state.step == HUGE
    if state.seen == 0 or state.lost >= 2 * WARM_UP or blank_start:
        restart(region)
    if state.seen == 0 or unknown:
        adopt_unknown(region)
    if young or state.seen % 32 == 0:
        measure_scene(region, sign)
    if not follow_light(region):
        state.lost += 1
        return -ONE
    if compare(region, sign, threshold, energy[width:]) < count / 2:
        return -ONE
    peak = sum_windows(energy, width, columns, region.window)
    state.lost, state.seen, state.distinct = 0, state.seen + 1, state.distinct + fresh
    learn(region, fresh)
    tidy(region, width, sign)
    return peak


@step
def _evidence(state: Any, peak: f32) -> f32:
    """How much cheaper the frame is with someone there than without."""
    height = np.sqrt(peak)
    excess = height - ONE
    if state.noise <= state.floor * state.floor:
        evidence = (SHARP if excess > 0 else SHARP_AGAINST) * excess
    elif excess > 0 or state.seen < 2 * WARM_UP:  # or an early arrival is dated back to the start
        evidence = BLUNT * excess
    else:  # noise can hide someone faint, so a low peak says little unless it is very low
        evidence = excess + BLUNT * min(height - EMPTY, ZERO)
    return min(max(evidence, -SURE), SURE)


_FILES = sorted(Path(__file__).parent.glob("*.py"))
weigh = _kernel(zlib.crc32(b"".join(file.read_bytes() for file in _FILES)))
