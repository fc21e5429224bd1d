"""JSON Lines: a frame on each line, with its region and label."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from unflap import InputError
from unflapd.messages import Frames, Refusal
from unflapd.payloads import documents
from unflapd.recordings import columns, times
from unflapd.recordings.capture import is_capture, read_capture
from unflapd.recordings.grouping import Gatherer
from unflapd.recordings.items import Item
from unflapd.recordings.reading import Reading, error_at
from unflapd.recordings.text import read_lines

_TIME_KEYS = ("ts", "timestamp", "time", "datetime", "date")


class _Keys(NamedTuple):
    """How a line spells the keys that matter."""

    region: str | None
    label: str | None
    time: str | None
    values: tuple[str, ...]  # the selected columns, if the line has them


def read_json_lines(reading: Reading) -> Iterator[Item]:
    parsed = _parse(reading)
    if first := next(parsed, None):
        if is_capture(first[1]):
            yield from read_capture(reading.path, chain([first], parsed))
        else:
            yield from _Lines(reading).read(chain([first], parsed))


def _parse(reading: Reading) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(read_lines(reading.path, reading.progress), 1):
        # Files that were joined each bring their byte-order mark.
        if not (text := line.lstrip("\ufeff").strip()):
            continue
        try:
            yield number, documents.parse(text)
        except Refusal as refusal:
            if line.endswith("\n"):
                cause = f"{refusal}; each line must be one whole JSON value"
                raise error_at(reading.path, number, cause) from None
            reading.note(f"skipped line {number}, which is cut off")


class _Lines:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._keys = lru_cache(64)(self._find_keys)
        self._labelled = False

    def read(self, parsed: Iterator[tuple[int, Any]]) -> Iterator[Item]:
        reading, gatherer = self._reading, Gatherer()
        unnamed = reading.region
        for number, document in parsed:
            try:
                line = document if isinstance(document, dict) else {}
                keys = self._keys(tuple(line))
                frames = self._frames(document, keys)
                region = line.get(keys.region)
                if isinstance(region, list | dict):
                    raise InputError("region must be a name")
                gatherer.add(
                    unnamed if region in (None, "") else str(region),
                    frames,
                    self._labels(line, keys, len(frames.values)),
                    self._time(line[keys.time], keys.time) if keys.time else math.nan,
                )
            except InputError as error:
                raise error_at(reading.path, number, error) from None
            if gatherer.full:
                yield from gatherer.take()
        yield from gatherer.take()
        if reading.selection.label and not self._labelled:
            raise InputError(f"no line has the key {reading.selection.label!r}")

    def _find_keys(self, names: tuple[str, ...]) -> _Keys:
        def key(wanted: tuple[str, ...]) -> str | None:
            at = columns.named(names, wanted)
            return None if at is None else names[at]

        label, wanted = self._reading.selection
        values: tuple[str, ...] = ()
        if wanted:
            try:
                values = tuple(names[at] for at in columns.select(names, wanted))
            except InputError:
                # They may be paths into the line, or a model's names for a plain `values`.
                values = () if key((*columns.OBSERVATION_NAMES, "data", "frames")) else wanted
        found = key((columns.fold(label),) if label else columns.LABEL_NAMES)
        if found in values:
            raise InputError(f"{found} holds the labels; leave it out of --columns")
        return _Keys(key(columns.REGION_NAMES), found, key(_TIME_KEYS), values)

    def _frames(self, document: Any, keys: _Keys) -> Frames:
        reading = self._reading
        if keys.values and isinstance(document, dict):
            row = [documents.find(document, name) for name in keys.values]
            if documents.ABSENT not in row:
                reading.columns = keys.values
                marks = {key: document[key] for key in documents.MARKS if key in document}
                alone = len(row) == 1
                document = {**marks, "score": row[0]} if alone else {**marks, "values": row}
        try:
            return reading.reader.from_document(document)
        except Refusal as refusal:
            if refusal.kind != "field":
                raise
            raise InputError(f"{refusal} (--set field=KEY), or give --columns") from None

    def _labels(self, line: dict[str, Any], keys: _Keys, count: int) -> list[int] | None:
        if keys.label:
            written = line[keys.label]
            if not isinstance(written, list):
                written = [written] * count
        else:
            items = line.get("frames")
            name = self._reading.selection.label or "label"
            if not isinstance(items, list):
                return None
            written = [item.get(name) if isinstance(item, dict) else None for item in items]
            if all(label is None for label in written):
                return None
        if len(written) != count:
            raise InputError(f"found {len(written)} labels for {count} frames")
        if any(isinstance(label, list | dict) for label in written):
            raise InputError("a label must be a name or a whole number")
        self._labelled = True
        return [self._reading.label(str(x) if x is not None else "") for x in written]

    def _time(self, written: Any, key: str) -> float:
        with suppress(ValueError, TypeError, OverflowError):
            count = float(written)
            if key == "ts" or count >= times.FIRST_EPOCH:
                return times.from_count(count)
        if isinstance(written, str) and not times.is_ambiguous(written):
            with suppress(InputError):
                return times.epoch(written, times.day_comes_first([written]) is not False)
        if written is not None:
            self._reading.note(
                f"ignored times in {key} that are neither ISO dates nor epoch seconds"
            )
        return math.nan
