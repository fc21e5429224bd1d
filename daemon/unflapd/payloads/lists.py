"""From JSON lists to arrays."""

import struct
from collections.abc import Callable
from functools import lru_cache
from itertools import starmap
from typing import Any

import numpy as np

from unflap.arrays import Floats
from unflapd.payloads import text
from unflapd.payloads.messages import Refusal

_FLOAT = np.dtype(np.float64)


def as_array(value: Any) -> Floats:
    """A number, or lists of numbers to any depth. A number may be text, or null if missing."""
    if isinstance(value, list) and value and value[0] != []:
        try:
            return _pack(value)
        except (struct.error, TypeError):
            pass
    try:
        return np.array(value, _FLOAT)
    except (ValueError, TypeError, OverflowError):
        pass
    numbers = _read_words(value)
    try:
        return np.array(numbers, _FLOAT)
    except ValueError:
        raise Refusal("shape", "the rows of the grid differ in length") from None


def _pack(items: list[Any]) -> Floats:
    """A list or grid of plain numbers, in under half the time that numpy takes."""
    if not isinstance(items[0], list):
        return np.frombuffer(_row_packer(len(items))(*items), _FLOAT)
    width = len(items[0])
    data = b"".join(starmap(_row_packer(width), items))
    return np.ndarray((len(items), width), _FLOAT, data)


@lru_cache(maxsize=64)
def _row_packer(width: int) -> Callable[..., bytes]:
    return struct.Struct(f"{width}d").pack


def _read_words(value: Any) -> Any:
    """Nested lists with their words read, or a refusal that names what is no number."""
    if isinstance(value, list):
        return [_read_words(cell) for cell in value]
    if isinstance(value, dict):
        raise Refusal(
            "field", "the list holds objects, not numbers; set field or select to a path into one"
        )
    if isinstance(value, float):
        return value
    return text.read_number(str(value))
