"""Mending a background that is wrong.

Held pixels do not learn, so a wrong background cannot mend itself. Three rules overwrite pixels
outright. The first frames are outvoted by those that follow. A ghost, which is the place that
something has left, is recognised by its outline. And whatever has stood out for `absorb_after` is
taken in.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32

from unflap.scorers.background.elementwise import add_up, every, maximum, minimum, where
from unflap.scorers.background.light import current_light, spread_squared
from unflap.scorers.background.scene import HELD, SETTLING, TINY, WARM_UP, ZERO, Scene, adopt, step

LIFETIME = 100  # ticks in `absorb_after`


@step
def remove_ghosts(scene: Scene, width: int, sign: int) -> None:
    state = scene.state
    if state.seen < 2 * WARM_UP:
        for i in every(len(scene.run)):
            outvoted = 2 * abs(f32(scene.run[i])) > state.seen
            adopt(scene, i, outvoted)
    elif state.seen % WARM_UP == 0:
        if sign:  # what has the wrong polarity cannot be a person, so little proof is needed
            _clear_ghosts(scene, width, -sign, WARM_UP, 1 / 3, 0.0)
        needed = 1 / 2 if sign == 0 and state.seen < SETTLING else 3 / 4
        # Earlier votes count, because someone may blend in for a while.
        state.votes = _clear_ghosts(scene, width, sign, 4 * WARM_UP, needed, 0.97 * state.votes)


@step
def _clear_ghosts(
    scene: Scene, width: int, side: int, wait: int, needed: float, votes: float
) -> float:
    """Adopt outliers that have lasted `wait` frames, if they only show that something has left.

    Each edge of the outliers on one `side` (0 for both) votes with the share of its sharpness that
    is in the background rather than the frame, less the share `needed`. Returns the votes still
    standing.
    """
    pixels = len(scene.run)
    light = current_light(scene.state)
    suspects = ZERO
    for i in every(pixels):
        far = scene.change[i] ** 2 > HELD * HELD * spread_squared(light, scene.variance[i])
        suspects = add_up(suspects, f32(far & _has_lasted(scene.run[i], side, wait)))
    if suspects == 0:
        return 0.0

    for i in every(pixels - width):
        votes = add_up(votes, _vote(scene, i, i + width, side, needed))
    for i in every(pixels - 1):
        in_one_row = (i + 1) % width > 0
        votes = add_up(votes, where(in_one_row, _vote(scene, i, i + 1, side, needed), ZERO))
    if votes <= 0:
        return votes

    for i in every(pixels):
        adopt(scene, i, _has_lasted(scene.run[i], side, wait))
    return 0.0


@step
def _has_lasted(run: Any, side: int, frames: int) -> Any:
    return (abs(run) >= frames) & (run * side >= 0)


@step
def _vote(scene: Scene, i: Any, j: Any, side: int, needed: float) -> Any:
    """The vote of two neighbours. It is 0 unless the edge of the outliers runs between them."""
    leaves = _has_lasted(scene.run[i], side, 2) & (scene.run[j] == 0)
    enters = _has_lasted(scene.run[j], side, 2) & (scene.run[i] == 0)
    is_edge = (leaves | enters) & (scene.valid[i] * scene.valid[j] > 0)
    in_background = (scene.state.gain * (scene.mean[i] - scene.mean[j])) ** 2
    in_frame = (scene.value[i] - scene.value[j]) ** 2
    share = in_background / maximum(in_background + in_frame, TINY)
    return where(is_edge, share - f32(needed), ZERO)


@step
def absorb(scene: Scene, time: float, absorb_after: float) -> None:
    """Adopt the pixels that have been held for `absorb_after` seconds."""
    state = scene.state
    tick = absorb_after / LIFETIME
    ticks = np.floor((time - state.ticked) / tick)
    if state.seen == 1 or ticks < 0:
        state.ticked = time
    elif ticks > 0:
        state.ticked += ticks * tick
        ticks = min(ticks, LIFETIME // 4)  # nobody saw what happened during a gap
        for i in every(len(scene.age)):
            age = scene.age[i]
            age = where(scene.held[i] != 0, minimum(age + int(ticks), LIFETIME), age // 2)
            scene.age[i] = age
            adopt(scene, i, age == LIFETIME)
