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
from unflapd.recordings.splitting import TableRow
from unflapd.recordings.times import is_time

Record = dict[str, Any]

_OPENING = re.compile(r"[\[\s]*(\{|$)")
_INDENTED = re.compile(rb"\s*[\[{]\s*\n")


def is_document(lines: Iterable[str]) -> bool:
    return bool(_records(lines))


def split_records(lines: Iterable[str]) -> Iterator[TableRow]:
    """A header, and then the records, which are numbered from 1 in place of lines."""
    records = list(map(_flattened, _records(lines)))
    names = list(dict.fromkeys(chain.from_iterable(records)))
    yield TableRow(0, names)
    for number, record in enumerate(records, 1):
        yield TableRow(number, [_cell(record.get(name)) for name in names])


def _records(lines: Iterable[str]) -> list[Record]:
    document = _parse(lines)
    if not isinstance(document, dict):
        return _timed_records(document)
    if "frames" in document:  # it is a payload with several frames
        return []
    lists = list(filter(None, map(_timed_records, document.values())))
    if len(lists) != 1:
        return []
    return lists[0]


def _parse(lines: Iterable[str]) -> Any:
    """None unless the text is one JSON value, no longer than a line may be."""
    text = bytearray()
    for line in lines:
        if not text and not _OPENING.match(line):
            return None
        # JSON Lines show on their second line, so a long file of them is not read to its end.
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
    if not isinstance(items, list):
        return []
    if _are_timed(items):
        return items
    # Home Assistant has a list for each entity, and may name it only in its first state.
    records = []
    for states in items:
        if not isinstance(states, list) or not _are_timed(states):
            return []
        for state in states:
            records.append(_entity_of(states[0]) | state)
    return records


def _are_timed(items: list[Any]) -> bool:
    return all(map(_is_timed, items))


def _is_timed(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    if columns.time_key(tuple(record)):
        return True
    return any(isinstance(value, str) and is_time(value) for value in record.values())


def _entity_of(state: Record) -> Record:
    if "entity_id" in state:
        return {"entity_id": state["entity_id"]}
    return {}


def _flattened(record: Record) -> Record:
    """What an inner object holds is named by its path, such as `ENERGY.Power`."""
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            for inner_key, inner_value in value.items():
                flat[f"{key}.{inner_key}"] = inner_value
        else:
            flat[key] = value
    return flat


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str):
        return value
    return msgspec.json.encode(value).decode()
