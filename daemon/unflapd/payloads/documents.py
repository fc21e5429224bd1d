"""JSON as devices write it, and the way to a value inside it."""

import math
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from unflapd.config.limits import MAX_JSON_DEPTH, MAX_MESSAGE_VALUES
from unflapd.payloads.messages import Mark, Refusal
from unflapd.payloads.refusals import check_limit, quote
from unflapd.payloads.text import is_number

ABSENT: Any = object()  # no such key, as opposed to a key whose value is null

_LITERALS = {"true": True, "false": False, "null": None}
_STRINGS = re.compile(r'("(?:[^"\\]++|\\.)*+"?)', re.DOTALL)
_TRAILING_COMMA = re.compile(r",(?=\s*+[\]}])")
_NOT_NUMBERS = ("infinity", "inf", "nan", "none", "ovf", "-null")  # the last is left of -inf

_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_ALL_BUT_BRACKETS_AND_QUOTES = bytes(range(256)).translate(None, b'[]{}"')
_DEPTH_CHANGE = np.zeros(256, np.int8)  # by byte
_DEPTH_CHANGE[list(b"[{")] = 1
_DEPTH_CHANGE[list(b"]}")] = -1

_decode = msgspec.json.Decoder().decode
_decode_huge_floats = msgspec.json.Decoder(float_hook=float).decode


def parse(text: str) -> Any:
    """JSON, in which a bare `nan`, `inf` or `None` is null and a list may end in a comma."""
    if len(text) > MAX_JSON_DEPTH:
        _check_limits(text.encode())
    try:
        return _decode(text)
    except msgspec.DecodeError:
        pass
    try:
        return _decode_huge_floats(_as_strict_json(text))
    except msgspec.DecodeError as error:
        raise Refusal("json", f"cannot read {quote(text)}: {error}") from None


def bare_value(text: str) -> Any:
    """The number, true, false or null that a text spells. Any other text stays as it is."""
    if text in _LITERALS:
        return _LITERALS[text]
    if not is_number(text):
        return text
    if text.lstrip("+-").isdecimal():
        return int(text)
    number = float(text)
    if math.isinf(number):
        return None
    return number


def find(document: Any, path: str) -> Any:
    """The value at a path such as `s.0.v`, or ABSENT. Keys may hold dots and differ in case."""
    if isinstance(document, dict):
        if path in document:
            return document[path]
        return _find_in_object(document, path)
    if isinstance(document, list):
        return _find_in_list(document, path)
    return ABSENT


def get(document: dict[str, Any], key: str) -> Any:
    """The value of a key in any letter case, or ABSENT."""
    if key in document:
        return document[key]
    key = key.casefold()
    for name in document:
        if name.casefold() == key:
            return document[name]
    return ABSENT


def leaves(document: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """The path and value of everything that could be an observation."""
    if isinstance(document, dict):
        for key, value in document.items():
            if path or key not in Mark.__struct_fields__:
                yield from leaves(value, (*path, key))
    elif isinstance(document, list) and document and isinstance(document[0], dict):
        for index, value in enumerate(document):
            yield from leaves(value, (*path, str(index)))
    else:
        yield ".".join(path), document


def _find_in_object(document: dict[str, Any], path: str) -> Any:
    """For `a.b.c`, try the key `a`, then `a.b`, then `a.b.c`."""
    key, dot, rest = path.partition(".")
    while dot:
        value = find(get(document, key), rest)
        if value is not ABSENT:
            return value
        next_part, dot, rest = rest.partition(".")
        key = f"{key}.{next_part}"
    return get(document, key)


def _find_in_list(items: list[Any], path: str) -> Any:
    index, dot, rest = path.partition(".")
    if not index.isdecimal() or int(index) >= len(items):
        return ABSENT
    item = items[int(index)]
    if dot:
        return find(item, rest)
    return item


def _as_strict_json(text: str) -> str:
    # Every other part lies outside the strings. Those are mended together, with a quote between.
    parts = _STRINGS.split(text)
    unquoted = '"'.join(parts[::2]).lower()
    for word in _NOT_NUMBERS:
        unquoted = unquoted.replace(word, "null")
    parts[::2] = _TRAILING_COMMA.sub("", unquoted).split('"')
    return "".join(parts)


def _check_limits(data: bytes) -> None:
    """Refuse before parsing, which would build the values and recurse into them."""
    if len(data) > MAX_MESSAGE_VALUES:
        check_limit(data.count(b","), MAX_MESSAGE_VALUES, "values in a message")
    # On a grid, `replace` finds the brackets five times as fast as `count` does.
    opening_brackets = len(data) - len(data.replace(b"[", b"").replace(b"{", b""))
    if opening_brackets > MAX_JSON_DEPTH:
        check_limit(_depth(data), MAX_JSON_DEPTH, "levels of nested JSON")


def _depth(data: bytes) -> int:
    if b"\\" in data:
        data = _ESCAPE.sub(b"", data)
    outline = data.translate(None, _ALL_BUT_BRACKETS_AND_QUOTES)
    outside_strings = b"".join(outline.split(b'"')[::2])
    changes = _DEPTH_CHANGE.take(np.frombuffer(outside_strings, np.uint8))
    return int(changes.cumsum(dtype=np.int32).max(initial=0))
