"""The coverage benchmark: short sequences of 12x12 frames, each with one event.

An event is a brighter block that lasts 2 to 5 frames. About 28% of its frames are faint, and 14% of
the idle frames hold a bright speck. A sequence depends on its number alone: the random numbers come
from a generator that is written out here, so that no version of numpy can change them.
"""

from collections.abc import Iterable

import numpy as np

from unflap.arrays import Box, Floats
from unflap.example import Example

TRAINING = range(24)
TEST = range(24, 60)
SIDE = 12
FRAMES = 12

_SEED = 20260218 + 500000
_BACKGROUND = 0.30
_NOISE = 0.30
_LIFT = 0.74 - _BACKGROUND  # of an event or a speck
_FAINT_RATE = 0.28
_FAINT_GAIN = 0.35
_SPECK_RATE = 0.14

_EVENT_DRAWS = 6  # its start, length, height, width, top and left
_PIXEL_DRAWS = 3 * SIDE * SIDE
_MOST_DRAWS = _EVENT_DRAWS + FRAMES * (_PIXEL_DRAWS + 3)
_WORD = 2**32

# The generator x -> a·x + c reaches its k-th value as a^k·x + c·(1 + a + … + a^(k-1)).
_POWERS = np.cumprod(np.r_[1, np.full(_MOST_DRAWS, 1664525)], dtype=np.uint32)
_OFFSETS = np.cumsum(_POWERS[:-1], dtype=np.uint32) * np.uint32(1013904223)


def sequences(numbers: Iterable[int]) -> list[Example]:
    """`TRAINING`, `TEST`, or fresh ones from 60 up."""
    return [sequence(number) for number in numbers]


def sequence(number: int) -> Example:
    draws = _draws(number)
    start = 1 + int(7 * draws[0])
    length = 2 + int(4 * draws[1])
    top, left, height, width = box(number)
    frames = np.empty((FRAMES, SIDE, SIDE))
    truth = np.zeros(FRAMES, np.int64)
    truth[start : start + length] = 1
    unused = draws[_EVENT_DRAWS:]
    for frame, is_active in zip(frames, truth, strict=True):
        noise = unused[:_PIXEL_DRAWS].reshape(SIDE, SIDE, 3)
        chance = unused[_PIXEL_DRAWS]
        unused = unused[_PIXEL_DRAWS + 1 :]
        frame[:] = _BACKGROUND + (noise[..., 0] + noise[..., 1] + noise[..., 2] - 1.5) * _NOISE
        if is_active:
            gain = _FAINT_GAIN if chance < _FAINT_RATE else 1
            frame[top : top + height, left : left + width] += _LIFT * gain
        elif chance < _SPECK_RATE:
            row = int((SIDE - 1) * unused[0])
            column = int((SIDE - 1) * unused[1])
            unused = unused[2:]
            frame[row : row + 2, column : column + 2] += _LIFT
    return Example(f"sequence-{number}", frames, truth)


def box(number: int) -> Box:
    """Where the sequence's event is."""
    draws = _draws(number)
    height = 2 + int(3 * draws[2])
    width = 2 + int(3 * draws[3])
    top = int(draws[4] * (SIDE + 1 - height))
    left = int(draws[5] * (SIDE + 1 - width))
    return top, left, height, width


def _draws(number: int) -> Floats:
    """From 0 up to 1. The seed is hashed, or neighbouring sequences would start alike."""
    seed = (_SEED + number) % _WORD
    seed = (seed ^ (seed >> 16)) * 2246822507 % _WORD
    seed = (seed ^ (seed >> 13)) * 3266489909 % _WORD
    seed ^= seed >> 16
    draws: Floats = (_POWERS[1:] * np.uint32(seed) + _OFFSETS) / _WORD
    return draws
