"""What a sender says about a frame beside the observation: `seq`, `ts` and `end`."""

import math
from typing import Annotated, Any

import msgspec

from unflapd.config.limits import MAX_TS_LENGTH
from unflapd.payloads import documents
from unflapd.payloads.messages import UNMARKED, Frames, Mark, Refusal
from unflapd.payloads.refusals import quote
from unflapd.payloads.times import seconds_of

_INT64_LIMIT = 2**63
_Int64 = Annotated[int, msgspec.Meta(ge=-_INT64_LIMIT, le=_INT64_LIMIT - 1)]
_EXPECTED = {
    "seq": "a whole number that fits in 64 bits",
    "ts": f"a finite number or a text of at most {MAX_TS_LENGTH} characters",
    "end": "true or false",
}


def add_mark(frames: Frames, document: Any, time_field: str | None, strict: bool) -> None:
    """Give the frames the mark of the document that they came in, if it has one.

    Unless `strict`, a key of the wrong type is taken to mean something else to the device.
    """
    seq = ts = end = None
    if isinstance(document, dict):
        seq = document.get("seq")
        ts = document.get("ts")
        end = document.get("end")
    if time_field:
        ts = _time_at(document, time_field)

    if seq is not None and not _is_int64(seq):
        seq = _convert("seq", seq, _Int64, strict)
    if ts is not None and not _is_timestamp(ts):
        _refuse_if(strict, "ts", ts)
        ts = None
    if end is not None:
        end = _convert("end", end, bool, strict)
    if seq is None and ts is None and end is None:
        return

    mark = Mark(seq, ts, end is True)
    if frames.marks is None and len(frames.values) == 1:
        frames.marks = [mark]
    else:
        frames.marks = _spread(mark, frames)


def _time_at(document: Any, path: str) -> Any:
    """None if there is no usable time, which is no reason to lose the reading."""
    value = documents.find(document, path)
    if _is_timestamp(value) and seconds_of(value, declared=True) is not None:
        return value
    return None


def _is_int64(value: Any) -> bool:
    return type(value) is int and -_INT64_LIMIT <= value < _INT64_LIMIT


def _is_timestamp(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, str):
        return len(value) <= MAX_TS_LENGTH and value.isprintable()
    return _is_int64(value)


def _convert(key: str, value: Any, wanted_type: Any, strict: bool) -> Any:
    """Take other spellings too, such as `"7"` for 7, or 1 for true. None if it is none of them."""
    try:
        return msgspec.convert(value, wanted_type, strict=False)
    except ValueError:
        _refuse_if(strict, key, value)
        return None


def _refuse_if(strict: bool, key: str, value: Any) -> None:
    if strict:
        raise Refusal("mark", f"{key} must be {_EXPECTED[key]}, found {quote(value)}") from None


def _spread(message_mark: Mark, frames: Frames) -> list[Mark]:
    """A message's `ts` goes to every frame, and its `end` to the last.

    Its `seq` cannot number several frames. What a frame says of itself comes first.
    """
    count = len(frames.values)
    marks = []
    for number, frame_mark in enumerate(frames.marks or [UNMARKED] * count, 1):
        seq = frame_mark.seq
        if seq is None and count == 1:
            seq = message_mark.seq
        ts = frame_mark.ts
        if ts is None:
            ts = message_mark.ts
        end = frame_mark.end or (message_mark.end and number == count)
        marks.append(Mark(seq, ts, end))
    return marks
