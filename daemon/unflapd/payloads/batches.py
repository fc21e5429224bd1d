"""Several frames in one message."""

import math

import numpy as np

from unflap.arrays import Shape
from unflapd.config.limits import MAX_MESSAGE_FRAMES, MAX_MESSAGE_VALUES
from unflapd.payloads.messages import UNMARKED, Frames, Mark, Refusal
from unflapd.payloads.refusals import over_limit


def check_amount(frames: int, values: int) -> None:
    if frames > MAX_MESSAGE_FRAMES:
        raise over_limit(frames, MAX_MESSAGE_FRAMES, "frames in a message")
    if values > MAX_MESSAGE_VALUES:
        raise over_limit(values, MAX_MESSAGE_VALUES, "values in a message")


def join(parts: list[Frames]) -> Frames:
    """Frames with no observation take the shape of the others."""
    shape = _common_shape(parts)
    arrays = []
    marks: list[Mark] = []
    for part in parts:
        count = len(part.values)
        if shape and is_shapeless(part):
            arrays.append(np.full((count, *shape), np.nan))
        else:
            arrays.append(part.values)
        marks += part.marks or [UNMARKED] * count

    joined = Frames(np.concatenate(arrays))
    joined.on_off = any(part.on_off for part in parts)
    joined.jpeg = any(part.jpeg for part in parts)
    if any(part.marks for part in parts):
        joined.marks = marks
    return joined


def is_shapeless(frames: Frames) -> bool:
    """Whether these are missing readings of a source whose shape is not known."""
    return frames.values.ndim == 1 and all(map(math.isnan, frames.values.tolist()))


def _common_shape(parts: list[Frames]) -> Shape:
    shapes = {part.values.shape[1:] for part in parts if not is_shapeless(part)}
    if len(shapes) > 1:
        raise Refusal("shape", "the frames of one message differ in shape")
    if not shapes:
        return ()
    return shapes.pop()
