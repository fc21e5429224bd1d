"""JSON Lines: a frame on each line, with its region and label."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from shlex import quote
from typing import Any, NamedTuple

import msgspec

from unflap import InputError
from unflapd.config.topics import named_levels
from unflapd.payloads import documents
from unflapd.payloads.messages import Frames, Message, Refusal
from unflapd.payloads.picking import OBSERVATION_KEYS
from unflapd.payloads.reader import parse
from unflapd.recordings import columns, times
from unflapd.recordings.capture import is_capture, parse_lines, read_capture
from unflapd.recordings.cells import is_class
from unflapd.recordings.files import RecordingFile, error_at
from unflapd.recordings.items import Gatherer, Item
from unflapd.recordings.logs import is_message, read_json_log
from unflapd.recordings.time_columns import ask_unit, split_unit

_LINES_AT_ONCE = 32  # each may be megabytes long


class _Keys(NamedTuple):
    """How a line spells the keys that matter."""

    region: tuple[str, ...]
    topic: str | None  # whose named levels those fill
    label: str | None
    time: str | None
    is_detection: bool  # its label may be a detector's class
    values: tuple[str, ...]  # the selected columns, if the line has them


def read_json_lines(recording: RecordingFile) -> Iterator[Item]:
    parsed = _parse(recording, enumerate(recording.lines(), 1))
    if first := next(parsed, None):
        parsed = chain([first], parsed)
        if is_capture(first[1]):
            yield from read_capture(recording.path, chain.from_iterable(_capture_lines(recording)))
        elif is_message(first[1]):
            yield from read_json_log(recording, parsed)
        else:
            yield from _Lines(recording).read(parsed)


def with_columns(recording: RecordingFile, messages: Iterator[Item]) -> Iterator[Item]:
    """Messages whose JSON objects hold the keys of `--columns` as their observation."""
    lines = _Lines(recording)
    for item in messages:
        if isinstance(item, Message) and item.payload.lstrip().startswith(b"{"):
            with suppress(Refusal):  # the engine refuses it again, and reports it
                document = parse(item.payload)
                item.payload = msgspec.json.encode(lines.picked(document))
        yield item


def _capture_lines(recording: RecordingFile) -> Iterator[Iterable[tuple[int, Any]]]:
    """Many at a time, where they are as unflap writes them."""
    lines = recording.lines()
    first = 1
    while batch := list(islice(lines, _LINES_AT_ONCE)):
        if parsed := parse_lines(batch):
            yield enumerate(parsed, first)
        else:
            yield _parse(recording, enumerate(batch, first))
        first += len(batch)


def _parse(recording: RecordingFile, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        if not (text := line.strip()):
            continue
        try:
            yield number, documents.parse(text)
        except Refusal as refusal:
            if line.endswith("\n"):
                cause = (
                    f"{refusal}; each line must be one whole JSON value, as `jq -c` writes them, "
                    "or else the file one list of records with times"
                )
                raise error_at(recording.path, number, cause) from None
            recording.note(f"skipped line {number}, which is cut off")


class _Lines:
    def __init__(self, recording: RecordingFile) -> None:
        self._recording = recording
        self._keys = lru_cache(64)(self._find_keys)
        self._labelled = False
        self._time_key, self._time_unit = split_unit(recording.selection.time or "")

    def read(self, parsed: Iterator[tuple[int, Any]]) -> Iterator[Item]:
        recording, gatherer = self._recording, Gatherer()
        unnamed = recording.region
        topics: set[str] = set()

        def chunks() -> Iterator[Item]:
            for chunk in gatherer.take():
                yield chunk._replace(is_topic=chunk.region in topics)

        for number, document in parsed:
            try:
                line = document if isinstance(document, dict) else {}
                keys = self._keys(tuple(line))
                frames = self._frames(document)
                names = [line[key] for key in keys.region]
                if keys.is_detection and is_class(str(line[keys.label])):
                    names.append(line[keys.label])
                    recording.note(f"took {keys.label} for the detector's class: a region for each")
                    keys = keys._replace(label=None)
                if any(isinstance(name, list | dict) for name in names):
                    raise InputError("region must be a name")
                written = tuple("" if name is None else str(name).strip() for name in names)
                place = recording.place(written, keys.topic) if any(written) else unnamed
                if keys.topic and any(written):
                    topics.add(place)
                gatherer.add(
                    place,
                    frames,
                    self._labels(line, keys, len(frames.values)),
                    self._time(line[keys.time], keys.time) if keys.time else math.nan,
                )
            except InputError as error:
                raise error_at(recording.path, number, error) from None
            if gatherer.full:
                yield from chunks()
        yield from chunks()
        if recording.selection.label and not self._labelled:
            raise InputError(f"no line has the key {recording.selection.label!r}")

    def _find_keys(self, names: tuple[str, ...]) -> _Keys:
        def key(wanted: tuple[str, ...]) -> str | None:
            at = columns.named(names, wanted)
            return None if at is None else names[at]

        label = self._recording.selection.label
        wanted = self._recording.selection.columns
        values: tuple[str, ...] = ()
        if wanted:
            try:
                values = tuple(names[at] for at in columns.select(names, wanted))
            except InputError:
                # They may be paths into the line, or a model's names for a plain `values`.
                values = () if key((*columns.OBSERVATION_NAMES, "data", "frames")) else wanted
        region, topic = self._region_keys(names)
        found = key((columns.fold(label),) if label else columns.LABEL_NAMES)
        if found in region:
            found = None
        if found in values:
            raise InputError(f"{found} holds the labels; leave it out of --columns")
        is_detection = bool(found and not (label or topic) and key(columns.CONFIDENCE_NAMES))
        time = key((columns.fold(self._time_key),) if self._time_key else columns.TIME_KEYS)
        return _Keys(region, topic, found, time, is_detection, values)

    def _region_keys(self, names: tuple[str, ...]) -> tuple[tuple[str, ...], str | None]:
        selection = self._recording.selection
        if not names:
            return (), None
        if selection.by is not None:
            return tuple(names[columns.find(names, name)] for name in selection.by), None
        region = columns.named(names, columns.REGION_NAMES)
        levels = columns.filling(names, named_levels(selection.topic or ""))
        if levels and region in (None, *levels):
            return tuple(names[at] for at in levels), selection.topic
        if region is not None:
            return (names[region],), None
        if (sender := columns.named(names, columns.SENDER_NAMES)) is not None:
            self._recording.note(
                f"took all lines for one region; --by {quote(names[sender])} parts them"
            )
        return (), None

    def picked(self, document: Any) -> Any:
        """The document with the selected keys as its observation, if it has them all."""
        if not self._recording.selection.columns or not isinstance(document, dict):
            return document
        names = self._keys(tuple(document)).values
        row = [documents.find(document, name) for name in names]
        if not row or documents.ABSENT in row:
            return document
        self._recording.columns = names
        rest = {
            key: value for key, value in document.items() if key.lower() not in OBSERVATION_KEYS
        }
        return rest | ({"score": row[0]} if len(row) == 1 else {"values": row})

    def _frames(self, document: Any) -> Frames:
        try:
            return self._recording.reader.from_document(self.picked(document))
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
            name = self._recording.selection.label or "label"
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
        return [self._recording.label(str(x) if x is not None else "") for x in written]

    def _time(self, written: Any, key: str) -> float:
        with suppress(ValueError, TypeError, OverflowError):
            count = float(written)
            if self._time_unit:
                return count * self._time_unit
            if key == "ts" or self._time_key or count >= times.FIRST_EPOCH:
                return times.from_count(count)
        if isinstance(written, str) and not times.is_ambiguous(written):
            with suppress(InputError):
                return times.epoch(written, times.day_comes_first([written]) is not False)
        if written is not None:
            self._recording.time_advice = (
                f"ignored times in {key} that are neither ISO dates nor counts since 1970; "
                + ask_unit(key)
            )
            self._recording.note(self._recording.time_advice)
        return math.nan
