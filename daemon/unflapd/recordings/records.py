"""A file that is one JSON document with a list of records, as web APIs answer, read as a table.

[[{"entity_id": "binary_sensor.hall", "state": "on", "last_changed": "2027-01-04T09:00:00Z"}]]
{"channel": {"id": 9}, "feeds": [{"created_at": "2027-01-04T09:00:00Z", "field1": "1250"}]}

Only records with times count: a detector's list of boxes is one payload, not a series.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import msgspec

from unflap import InputError
from unflapd.recordings import columns
from unflapd.recordings.files import MAX_LINE
from unflapd.recordings.splitting import Row
from unflapd.recordings.times import is_time

Record = dict[str, Any]

_OPENING = re.compile(r"[\[\s]*(\{|$)")
_INDENTED = re.compile(rb"\s*[\[{]\s*\n")


def is_document(lines: Iterable[str]) -> bool:
    return bool(_records(lines))


def split_records(lines: Iterable[str]) -> Iterator[Row]:
    """A header, and then the records, which are numbered from 1 in place of lines."""
    records = [dict(_cells(record)) for record in _records(lines)]
    names = list(dict.fromkeys(chain.from_iterable(records)))
    yield 0, names
    for number, record in enumerate(records, 1):
        yield number, [record.get(name, "") for name in names]


def _records(lines: Iterable[str]) -> list[Record]:
    document = _parse(lines)
    if isinstance(document, dict) and "frames" not in document:  # which is a batch's key
        lists = [records for records in map(_timed_records, document.values()) if records]
        return lists[0] if len(lists) == 1 else []
    return _timed_records(document)


def _parse(lines: Iterable[str]) -> Any:
    """None unless the text is one JSON value, no longer than a line may be."""
    text = bytearray()
    for line in lines:
        if not text and not _OPENING.match(line):
            return None
        is_another_value = line.startswith(("{", "[")) and text[-9:].rstrip().endswith((b"}", b"]"))
        if is_another_value or len(text) > MAX_LINE:
            return None
        text += line.encode()
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        if _INDENTED.match(text):  # so it cannot be JSON Lines either
            raise InputError(f"it is not one whole JSON document: {error}") from None
        return None


def _timed_records(items: Any) -> list[Record]:
    if not isinstance(items, list) or not items:
        return []
    if all(isinstance(item, list) and _are_timed(item) for item in items):
        # Home Assistant has a list for each entity, and may name it only in its first state.
        return [_entity_of(states[0]) | state for states in items for state in states]
    return items if _are_timed(items) else []


def _are_timed(items: list[Any]) -> bool:
    return all(isinstance(item, dict) and _has_time(item) for item in items)


def _has_time(record: Record) -> bool:
    if any(key.lower() in columns.TIME_KEYS for key in record):
        return True
    return any(isinstance(value, str) and is_time(value) for value in record.values())


def _entity_of(state: Record) -> Record:
    return {"entity_id": state["entity_id"]} if "entity_id" in state else {}


def _cells(record: Record) -> Iterator[tuple[str, str]]:
    """What an inner object holds is named by its path, such as `ENERGY.Power`."""
    for key, value in record.items():
        if isinstance(value, dict):
            for inner_key, inner_value in value.items():
                yield f"{key}.{inner_key}", _cell(inner_value)
        else:
            yield key, _cell(value)


def _cell(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
