"""Taking into the background what learning leaves out: ghosts, and changes that have lasted."""

import numpy as np

from unflap.scorers.background.light import current_light, spread_squared
from unflap.scorers.background.pixels import HELD
from unflap.scorers.background.region import TINY, WARM_UP, Region, adopt, step

SETTLING = 256  # frames for which a background is as doubtful as what contradicts it
LIFETIME = 100  # ticks in `absorb_after`


@step
def tidy(region: Region, width: int, sign: int) -> None:
    state = region.state
    if state.seen < 2 * WARM_UP:
        for i in range(len(region.run)):
            if 2 * abs(region.run[i]) > state.seen:  # outvoted: the first frames were the odd ones
                adopt(region, i)
    elif state.seen % WARM_UP == 0:
        if sign:  # what has the wrong polarity cannot be a person, so little proof is needed
            _clear_ghosts(region, width, -sign, WARM_UP, 1 / 3, 0.0)
        # Earlier votes count, because someone may blend in for a while.
        needed = 1 / 2 if sign == 0 and state.seen < SETTLING else 3 / 4
        state.votes = _clear_ghosts(region, width, sign, 4 * WARM_UP, needed, 0.97 * state.votes)


@step
def _clear_ghosts(
    region: Region, width: int, side: int, wait: int, needed: float, votes: float
) -> float:
    """Adopt outliers that have lasted `wait` frames, if they only show that something has left.

    Each edge of the outliers on one `side` (0 for both) votes with the share of its sharpness that
    is in the background rather than the frame. Returns the votes still standing.
    """
    run, mean, value, valid = region.run, region.mean, region.value, region.valid
    light, lasting = current_light(region.state), 0
    for i in range(len(run)):
        far = region.change[i] ** 2 > HELD * HELD * spread_squared(light, region.variance[i])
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
            adopt(region, i)
    return 0.0


@step
def grow_old(region: Region, time: float, tick: float) -> None:
    """Adopt the pixels that have been held for LIFETIME ticks."""
    state, age = region.state, region.age
    ticks = np.floor((time - state.ticked) / tick)
    if state.seen == 1 or ticks < 0:
        state.ticked = time
    elif ticks > 0:
        state.ticked += ticks * tick
        ticks = min(ticks, LIFETIME // 4)  # nobody saw what happened during a silence
        for i in range(len(age)):
            age[i] = min(age[i] + ticks, LIFETIME) if region.held[i] else age[i] // 2
            if age[i] == LIFETIME:
                adopt(region, i)
