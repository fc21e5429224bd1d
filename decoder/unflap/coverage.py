"""The coverage benchmark: short sequences of 12x12 frames, each with one event.

An event is a brighter block that lasts 2 to 5 frames. Some of its frames are faint, and some idle
frames hold a bright speck. A sequence depends on its number alone.
"""

from collections.abc import Iterable

import numpy as np

from unflap.arrays import Box, Floats
from unflap.example import Example

TRAINING = range(24)
TEST = range(24, 60)
SIDE = FRAMES = 12

_SEED = 20260218 + 500000
_BACKGROUND, _NOISE, _LIFT = 0.30, 0.30, 0.74 - 0.30
_FAINT_RATE, _FAINT_GAIN, _SPECK_RATE = 0.28, 0.35, 0.14
_PIXEL_DRAWS = 3 * SIDE * SIDE
_WORD = 2**32

# The generator x -> a·x + c reaches its k-th value as a^k·x + c·(1 + a + … + a^(k-1)).
_POWERS = np.cumprod(np.r_[1, np.full(6 + FRAMES * (_PIXEL_DRAWS + 3), 1664525)], dtype=np.uint32)
_OFFSETS = np.cumsum(_POWERS[:-1], dtype=np.uint32) * np.uint32(1013904223)


def sequences(numbers: Iterable[int]) -> list[Example]:
    """`TRAINING`, `TEST`, or fresh ones from 60 up."""
    return [sequence(number) for number in numbers]


def sequence(number: int) -> Example:
    draws = _draws(number)
    start, length = 1 + int(7 * draws[0]), 2 + int(4 * draws[1])
    top, left, height, width = box(number)
    frames, labels = np.empty((FRAMES, SIDE, SIDE)), np.zeros(FRAMES, np.int64)
    labels[start : start + length] = 1
    rest = draws[6:]
    for frame, active in zip(frames, labels, strict=True):
        noise, chance = rest[:_PIXEL_DRAWS].reshape(SIDE, SIDE, 3), rest[_PIXEL_DRAWS]
        rest = rest[_PIXEL_DRAWS + 1 :]
        frame[:] = _BACKGROUND + (noise[..., 0] + noise[..., 1] + noise[..., 2] - 1.5) * _NOISE
        if active:
            gain = _FAINT_GAIN if chance < _FAINT_RATE else 1
            frame[top : top + height, left : left + width] += _LIFT * gain
        elif chance < _SPECK_RATE:
            row, column, rest = int((SIDE - 1) * rest[0]), int((SIDE - 1) * rest[1]), rest[2:]
            frame[row : row + 2, column : column + 2] += _LIFT
    return Example(f"sequence-{number}", frames, labels)


def box(number: int) -> Box:
    """Where the sequence's event is."""
    draws = _draws(number)
    height, width = 2 + int(3 * draws[2]), 2 + int(3 * draws[3])
    return int(draws[4] * (SIDE + 1 - height)), int(draws[5] * (SIDE + 1 - width)), height, width


def _draws(number: int) -> Floats:
    seed = (_SEED + number) % _WORD
    seed = (seed ^ seed >> 16) * 2246822507 % _WORD
    seed = (seed ^ seed >> 13) * 3266489909 % _WORD
    draws: Floats = (_POWERS[1:] * np.uint32(seed ^ seed >> 16) + _OFFSETS) / _WORD
    return draws
