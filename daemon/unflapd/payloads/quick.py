"""Short cuts for the plainest messages: ON and OFF, numbers, and one `field` of an object.

Typed decoding checks every value as it parses, and `struct` fills an array several times faster
than numpy walks lists. A short cut returns None for anything else, and the general path reads it.
A property test holds the two to the same results.
"""

import re
import struct
from collections.abc import Callable
from functools import lru_cache
from itertools import starmap, takewhile
from operator import attrgetter
from typing import Annotated, Any, cast

import msgspec
import numpy as np

from unflap.arrays import Shape
from unflapd.config.limits import (
    MAX_FRAME_VALUES,
    MAX_JSON_DEPTH,
    MAX_MESSAGE_FRAMES,
    MAX_TS_LENGTH,
)
from unflapd.payloads import batches
from unflapd.payloads.documents import MARKS, Int64, read_mark
from unflapd.payloads.layout import Layout
from unflapd.payloads.messages import Frames, Mark
from unflapd.payloads.text import MAX_DIGITS
from unflapd.payloads.words import SWITCHES

_Numbers = tuple[float | tuple[float, ...], ...]
_ShortText = Annotated[str, msgspec.Meta(max_length=MAX_TS_LENGTH, pattern=r"^[ -~]*\Z")]
_FLOAT = np.dtype(np.float64)
_MAX_BYTES = 2 * MAX_FRAME_VALUES  # too short to break any limit
_SWITCHES = {
    spelled.encode(): np.frombuffer(np.float64(state).tobytes())  # shared, so read-only
    for word, state in SWITCHES.items()
    for spelled in (word, word.upper(), word.title())
}
_LONGEST_SWITCH = max(map(len, _SWITCHES))


class _Frame(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    pixels: _Numbers | msgspec.UnsetType = msgspec.UNSET
    score: float | msgspec.UnsetType = msgspec.UNSET
    seq: Int64 | None = None
    ts: Int64 | float | _ShortText | None = None
    end: bool | None = None


class _Batch(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    frames: Annotated[list[_Frame], msgspec.Meta(min_length=1, max_length=MAX_MESSAGE_FRAMES)]


_decode = msgspec.json.Decoder(float | _Numbers | _Frame).decode
_decode_batch = msgspec.json.Decoder(_Batch).decode


ShortCut = Callable[[bytes], Frames | None]


def plain_reader(layout: Layout) -> ShortCut:
    """Reads ON and OFF, and numbers under unflap's own keys or none."""
    switches = _SWITCHES if layout.as_sent == () else {}

    def read(payload: bytes) -> Frames | None:
        size = len(payload)
        if size <= _LONGEST_SWITCH and (state := switches.get(payload)) is not None:
            return Frames(state, None, True)
        if size > _MAX_BYTES:
            return None
        try:
            found = _decode(payload)
        except ValueError:
            return _read_batch(payload, layout)
        if type(found) is float:
            return None if size > MAX_DIGITS else Frames(layout.number(found))
        return _read(found, layout)

    return read


def field_reader(path: str, from_value: Callable[[Any], Frames]) -> ShortCut | None:
    """Reads a number, boolean or string at `path`, and skips the other keys unbuilt."""
    first, *inner = path.split(".")
    if first in MARKS or not re.fullmatch(r'[^"\\\x00-\x1f]+', path):  # msgspec cannot name these
        return None
    kind: Any = float | bool | str
    for key in reversed(inner):
        kind = msgspec.defstruct("Level", [("at", kind)], rename={"at": key}, gc=False)
    fields: list[Any] = [("at", kind), *((mark, Any, None) for mark in MARKS)]
    root = msgspec.defstruct("Root", fields, rename={"at": first}, gc=False)
    decode = msgspec.json.Decoder(root).decode
    value_of = attrgetter("at" + ".at" * len(inner))

    def read(payload: bytes) -> Frames | None:
        if len(payload) > 2 * MAX_JSON_DEPTH and _may_break_a_limit(payload):
            return None
        try:
            found: Any = decode(payload)
        except ValueError:
            return None
        frames = from_value(value_of(found))
        if found.seq is None and found.ts is None and found.end is None:
            return frames
        if mark := read_mark(msgspec.structs.asdict(found), strict=False):
            frames.marks = batches.spread(mark, frames)
        return frames

    return read


def from_scalar(value: float | bool, layout: Layout) -> Frames:
    if type(value) is float:
        return Frames(layout.number(value))
    if layout.as_sent == ():
        return Frames(_SWITCHES[b"on" if value else b"off"], None, True)
    return Frames(layout.number(float(value)), None, True)


def _may_break_a_limit(payload: bytes) -> bool:
    return len(payload) > _MAX_BYTES or payload.count(b"{") + payload.count(b"[") > MAX_JSON_DEPTH


def _read_batch(payload: bytes, layout: Layout) -> Frames | None:
    try:
        items = _decode_batch(payload).frames
    except ValueError:
        return None
    parts = list(takewhile(bool, (_read(item, layout) for item in items)))
    return batches.join(cast(list[Frames], parts)) if len(parts) == len(items) else None


def _read(found: Any, layout: Layout) -> Frames | None:
    marks = None
    if type(found) is _Frame:
        if found.seq is not None or found.ts is not None or found.end is not None:
            marks = [Mark(found.seq, found.ts, found.end is True)]
        found = found.score if found.pixels is msgspec.UNSET else found.pixels

    shape: Shape
    if type(found) is float:
        return Frames(layout.number(found), marks)
    if not found or found[0] == ():
        return None
    try:
        if type(found[0]) is float:
            shape, data = (len(found),), _packer(len(found))(*found)
        else:
            shape = (len(found), len(found[0]))
            data = b"".join(starmap(_packer(shape[1]), found))
    except (struct.error, TypeError):  # ragged
        return None
    values = np.ndarray((1, *shape), _FLOAT, data)
    return Frames(values if shape == layout.as_sent else layout.arrange(values), marks)


@lru_cache(maxsize=64)
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}d").pack
