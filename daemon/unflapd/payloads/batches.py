"""Several frames in one message."""

import math

import numpy as np

from unflapd.config.limits import MAX_MESSAGE_FRAMES, MAX_MESSAGE_VALUES
from unflapd.payloads.messages import Frames, Mark, Refusal
from unflapd.payloads.refusals import check_limit

NO_MARK = Mark()


def check_amount(frames: int, values: int) -> None:
    check_limit(frames, MAX_MESSAGE_FRAMES, "frames in a message")
    check_limit(values, MAX_MESSAGE_VALUES, "values in a message")


def join(parts: list[Frames]) -> Frames:
    """Frames with no observation take the shape of the others."""
    blank = [part.values.ndim == 1 and all(map(math.isnan, part.values.tolist())) for part in parts]
    seen = [part for part, is_blank in zip(parts, blank, strict=True) if not is_blank]
    shape, *others = {part.values.shape[1:] for part in seen} or {()}
    if others:
        raise Refusal("shape", "the frames of one message differ in shape")
    values = [
        np.full((len(part.values), *shape), np.nan) if is_blank else part.values
        for part, is_blank in zip(parts, blank, strict=True)
    ]
    marks = [mark for part in parts for mark in _marks(part)]
    return Frames(
        np.concatenate(values),
        marks if any(part.marks for part in parts) else None,
        on_off=any(part.on_off for part in parts),
        jpeg=any(part.jpeg for part in parts),
    )


def spread(mark: Mark, frames: Frames) -> list[Mark]:
    """Of several frames, a message's `ts` is each one's, `end` the last one's, `seq` nobody's."""
    count = len(frames.values)
    return [
        Mark(
            mark.seq if own.seq is None and count == 1 else own.seq,
            mark.ts if own.ts is None else own.ts,
            own.end or (mark.end and number == count),
        )
        for number, own in enumerate(_marks(frames), 1)
    ]


def _marks(frames: Frames) -> list[Mark]:
    return frames.marks or [NO_MARK] * len(frames.values)
