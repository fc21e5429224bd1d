"""JSON as devices write it, and the way to a value inside it."""

import math
import re
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
import numpy as np

from unflapd.config.limits import MAX_JSON_DEPTH, MAX_MESSAGE_VALUES, MAX_TS_LENGTH
from unflapd.payloads.messages import Mark, Refusal
from unflapd.payloads.refusals import check_limit, quote
from unflapd.payloads.text import MAX_DIGITS, NUMBER
from unflapd.payloads.times import seconds_of

Int64 = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]

ABSENT: Any = object()
MARKS = {
    "seq": "a whole number that fits in 64 bits",
    "ts": f"a finite number or a text of at most {MAX_TS_LENGTH} characters",
    "end": "true or false",
}

_LITERALS = {"true": True, "false": False, "null": None}
_STRINGS = re.compile(r'("(?:[^"\\]++|\\.)*+"?)', re.DOTALL)
_TRAILING_COMMA = re.compile(r",(?=\s*+[\]}])")
_NOT_NUMBERS = ("infinity", "inf", "nan", "none", "ovf", "-null")
_NESTING = np.zeros(256, np.int8)
_NESTING[list(b"[{")], _NESTING[list(b"]}")] = 1, -1
_decode = msgspec.json.Decoder().decode
_decode_huge_floats = msgspec.json.Decoder(float_hook=float).decode


def parse(text: str) -> Any:
    """JSON, in which a bare `nan`, `inf` or `None` is null and a list may end in a comma."""
    _check_size(text)
    try:
        return _decode(text)
    except msgspec.DecodeError:
        pass
    try:
        return _decode_huge_floats(_mended(text))
    except msgspec.DecodeError as error:
        raise Refusal("json", f"cannot read {quote(text)}: {error}") from None


def bare_value(text: str) -> Any:
    """The number, true, false or null that a text spells. Any other text stays as it is."""
    if text in _LITERALS:
        return _LITERALS[text]
    if len(text) > MAX_DIGITS or not NUMBER.fullmatch(text):
        return text
    if text.lstrip("+-").isdecimal():
        return int(text)
    number = float(text)
    if math.isinf(number):
        return None
    return number


def find(document: Any, path: str) -> Any:
    """The value at a path such as `s.0.v`, or ABSENT. Keys may hold dots and differ in case."""
    if isinstance(document, list):
        index, dot, rest = path.partition(".")
        if not index.isdecimal() or int(index) >= len(document):
            return ABSENT
        return find(document[int(index)], rest) if dot else document[int(index)]
    if not isinstance(document, dict):
        return ABSENT
    if path in document:
        return document[path]
    levels = path.split(".")
    for taken in range(1, len(levels) + 1):
        value = _get(document, ".".join(levels[:taken]))
        if value is not ABSENT and taken < len(levels):
            value = find(value, ".".join(levels[taken:]))
        if value is not ABSENT:
            return value
    return ABSENT


def leaves(document: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The path and value of everything that could be an observation."""
    if isinstance(document, dict):
        for key, value in document.items():
            if path or key not in MARKS:
                yield from leaves(value, (*path, key))
    elif isinstance(document, list) and document and isinstance(document[0], dict):
        for index, value in enumerate(document):
            yield from leaves(value, (*path, str(index)))
    else:
        yield ".".join(path), document


def read_mark(document: dict[str, Any], strict: bool) -> Mark | None:
    """Unless `strict`, a key of the wrong type is taken to mean something else to the device."""
    found = {}
    for key, wanted in MARKS.items():
        if (value := document.get(key)) is None:
            continue
        try:
            found[key] = _mark_value(key, value)
        except ValueError:
            if strict:
                raise Refusal("mark", f"{key} must be {wanted}, found {quote(value)}") from None
    return Mark(**found) if found else None


def read_timed_mark(document: Any, time_field: str, strict: bool) -> Mark | None:
    """A mark whose `ts` is the time at `time_field`. The key `ts` itself is not looked at."""
    keys = {"ts": _time_at(document, time_field)}
    if isinstance(document, dict):
        keys["seq"] = document.get("seq")
        keys["end"] = document.get("end")
    return read_mark(keys, strict)


def _time_at(document: Any, path: str) -> Any:
    """None if there is no usable time, which is no reason to lose the reading."""
    value = find(document, path)
    if value is ABSENT:
        return None
    try:
        ts = _mark_value("ts", value)
    except ValueError:
        return None
    if seconds_of(ts, declared=True) is None:
        return None
    return ts


def _mended(text: str) -> str:
    parts = _STRINGS.split(text)
    unquoted = '"'.join(parts[::2]).lower()
    for word in _NOT_NUMBERS:
        unquoted = unquoted.replace(word, "null")
    parts[::2] = _TRAILING_COMMA.sub("", unquoted).split('"')
    return "".join(parts)


def _mark_value(key: str, value: Any) -> Any:
    if key == "end":
        return msgspec.convert(value, bool, strict=False)
    if key == "seq":
        return msgspec.convert(value, Int64, strict=False)
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, str) and len(value) <= MAX_TS_LENGTH and value.isprintable():
        return value
    return msgspec.convert(value, Int64)


def _get(document: dict[str, Any], key: str) -> Any:
    if key in document:
        return document[key]
    key = key.casefold()
    return next((value for name, value in document.items() if name.casefold() == key), ABSENT)


def _check_size(text: str) -> None:
    if len(text) <= MAX_MESSAGE_VALUES and text.count("[") + text.count("{") <= MAX_JSON_DEPTH:
        return
    check_limit(text.count(","), MAX_MESSAGE_VALUES, "values in a message")
    steps = _NESTING.take(np.frombuffer(_STRINGS.sub("", text).encode(), np.uint8))
    depth = steps[steps != 0].cumsum(dtype=np.int32).max(initial=0)
    check_limit(int(depth), MAX_JSON_DEPTH, "levels of nested JSON")
