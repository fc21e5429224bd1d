"""The windows of a grid in which `places` looks for an event."""

import numpy as np

from unflap.arrays import Flags, Ints, Shape, describe_shape
from unflap.errors import InputError

SMALLEST_SIDE = 2
LARGEST_SIDE = 4
MAX_PIXELS = 7_000  # a pixel starts up to nine windows, and the decoder takes 65,535 states


def check_grid(shape: Shape) -> None:
    if len(shape) != 2 or min(shape) < SMALLEST_SIDE or shape[0] * shape[1] > MAX_PIXELS:
        raise InputError(
            f"places needs a grid from 2x2 up to {MAX_PIXELS:,} pixels, "
            f"found {describe_shape(shape)}"
        )


def windows(shape: Shape) -> Ints:
    """(windows, 4): top, left, height and width. Sorted by height, then width, then row by row."""
    sides = slice(SMALLEST_SIDE, LARGEST_SIDE + 1)
    height, width, top, left = np.mgrid[sides, sides, : shape[0], : shape[1]]
    fits = (top + height <= shape[0]) & (left + width <= shape[1])
    return np.column_stack([top[fits], left[fits], height[fits], width[fits]])


def is_smallest(boxes: Ints) -> Flags:
    """Which of the windows `boxes` (windows, 4) have the smallest size, which is a speck's."""
    heights = boxes[:, 2]
    widths = boxes[:, 3]
    smallest: Flags = (heights == SMALLEST_SIDE) & (widths == SMALLEST_SIDE)
    return smallest
