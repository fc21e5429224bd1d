"""A short cut for the plainest JSON: numbers, under unflap's own keys or none.

Typed decoding checks every value as it parses, and `struct` fills an array several times faster
than numpy walks lists. Anything else is left to the general path.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from itertools import starmap, takewhile
from typing import Annotated, Any, cast

import msgspec
import numpy as np

from unflap.arrays import Shape
from unflapd.limits import MAX_FRAME_VALUES, MAX_MESSAGE_FRAMES, MAX_TS_LENGTH
from unflapd.messages import Frames, Mark
from unflapd.payloads import batches
from unflapd.payloads.documents import Int64
from unflapd.payloads.layout import Layout
from unflapd.payloads.text import MAX_DIGITS, SWITCHES

_Numbers = tuple[float | tuple[float, ...], ...]
_ShortText = Annotated[str, msgspec.Meta(max_length=MAX_TS_LENGTH, pattern=r"^[ -~]*\Z")]
_FLOAT = np.dtype(np.float64)
_MAX_BYTES = 2 * MAX_FRAME_VALUES  # too short to break any limit
_SWITCHES = {
    spelled.encode(): float(state)
    for word, state in SWITCHES.items()
    for spelled in (word, word.upper())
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


def read_plain(payload: bytes, layout: Layout) -> Frames | None:
    size = len(payload)
    if size > _MAX_BYTES:
        return None
    if size <= _LONGEST_SWITCH and (state := _SWITCHES.get(payload)) is not None:
        return _read(state, layout, on_off=True)
    try:
        found = _decode(payload)
    except ValueError:
        return _read_batch(payload, layout)
    return None if size > MAX_DIGITS and type(found) is float else _read(found, layout)


def _read_batch(payload: bytes, layout: Layout) -> Frames | None:
    try:
        items = _decode_batch(payload).frames
    except ValueError:
        return None
    parts = list(takewhile(bool, (_read(item, layout) for item in items)))
    return batches.join(cast(list[Frames], parts)) if len(parts) == len(items) else None


def _read(found: Any, layout: Layout, on_off: bool = False) -> Frames | None:
    marks = None
    if type(found) is _Frame:
        if found.seq is not None or found.ts is not None or found.end is not None:
            marks = [Mark(found.seq, found.ts, found.end is True)]
        found = found.score if found.pixels is msgspec.UNSET else found.pixels

    shape: Shape
    if type(found) is float:
        shape, values = (), np.array((found,))
    elif not found or found[0] == ():
        return None
    else:
        try:
            if type(found[0]) is float:
                shape, data = (len(found),), _packer(len(found))(*found)
            else:
                shape = (len(found), len(found[0]))
                data = b"".join(starmap(_packer(shape[1]), found))
        except (struct.error, TypeError):  # ragged
            return None
        values = np.ndarray((1, *shape), _FLOAT, data)
    return Frames(values if shape == layout.as_sent else layout.arrange(values), marks, on_off)


@lru_cache(maxsize=64)
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}d").pack
