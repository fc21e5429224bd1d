"""JSON Lines: a frame on each line, with its region, truth and time."""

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
from unflapd.recordings import capture, columns, logs, times
from unflapd.recordings.files import error_at
from unflapd.recordings.items import Gatherer, Item
from unflapd.recordings.recording_file import RecordingFile
from unflapd.recordings.time_columns import ask_unit, split_unit
from unflapd.recordings.truth import is_class

_LINES_AT_ONCE = 32  # each may be megabytes long

NumberedDocuments = Iterator[tuple[int, Any]]


class _Keys(NamedTuple):
    """How a line spells the keys that matter."""

    region: tuple[str, ...]
    topic: str | None  # whose named levels those fill
    truth: str | None
    time: str | None
    is_detection: bool  # its `label` may be a detector's class
    values: tuple[str, ...]  # the selected columns, if the line has them


def read_json_lines(recording: RecordingFile) -> Iterator[Item]:
    parsed = _parse(recording, enumerate(recording.lines(), 1))
    first = next(parsed, None)
    if first is None:
        return
    _, document = first
    if capture.is_capture(document):
        yield from capture.read_capture(recording.path, _parse_capture(recording))
    elif logs.is_message(document):
        yield from logs.read_json_log(recording, chain([first], parsed))
    else:
        yield from _LineReader(recording).read(chain([first], parsed))


def with_columns(recording: RecordingFile, items: Iterator[Item]) -> Iterator[Item]:
    """Messages whose JSON objects hold the keys of `--columns` as their observation."""
    line_reader = _LineReader(recording)
    for item in items:
        if isinstance(item, Message) and item.payload.lstrip().startswith(b"{"):
            with suppress(Refusal):  # the engine refuses it again, and reports it
                document = parse(item.payload)
                item.payload = msgspec.json.encode(line_reader.with_selected_keys(document))
        yield item


def _parse_capture(recording: RecordingFile) -> NumberedDocuments:
    """Many lines at a time, where they are as unflap writes them."""
    lines = recording.lines()
    first_number = 1
    while batch := list(islice(lines, _LINES_AT_ONCE)):
        parsed = capture.parse_lines(batch)
        if parsed:
            yield from enumerate(parsed, first_number)
        else:
            yield from _parse(recording, enumerate(batch, first_number))
        first_number += len(batch)


def _parse(recording: RecordingFile, lines: Iterable[tuple[int, str]]) -> NumberedDocuments:
    for number, line in lines:
        text = line.strip()
        if not text:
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


class _LineReader:
    def __init__(self, recording: RecordingFile) -> None:
        self._recording = recording
        self._selection = recording.selection
        self._file_region = recording.region
        self._keys_of = lru_cache(64)(self._find_keys)
        self._gatherer = Gatherer()
        self._topics: set[str] = set()  # the destinations that are topics
        self._has_truth = False
        self._time_key, self._time_unit = split_unit(self._selection.time or "")

    def read(self, parsed: Iterable[tuple[int, Any]]) -> Iterator[Item]:
        for number, document in parsed:
            try:
                self._add(document)
            except InputError as error:
                raise error_at(self._recording.path, number, error) from None
            if self._gatherer.is_full:
                yield from self._take_chunks()
        yield from self._take_chunks()
        if self._selection.label and not self._has_truth:
            raise InputError(f"no line has the key {self._selection.label!r}")

    def with_selected_keys(self, document: Any) -> Any:
        """The document with the keys of `--columns` as its observation, if it has them all."""
        if not self._selection.columns or not isinstance(document, dict):
            return document
        names = self._keys_of(tuple(document)).values
        row = [documents.find(document, name) for name in names]
        if not row or documents.ABSENT in row:
            return document
        self._recording.columns = names

        rewritten = {}
        for key, value in document.items():
            if key.lower() not in OBSERVATION_KEYS:
                rewritten[key] = value
        if len(row) == 1:
            rewritten["score"] = row[0]
        else:
            rewritten["values"] = row
        return rewritten

    def _take_chunks(self) -> Iterator[Item]:
        for chunk in self._gatherer.take():
            yield chunk._replace(is_topic=chunk.region in self._topics)

    def _add(self, document: Any) -> None:
        line = document if isinstance(document, dict) else {}
        keys = self._keys_of(tuple(line))
        frames = self._read_frames(document)
        if keys.truth and keys.is_detection and is_class(str(line[keys.truth])):
            self._recording.note(f"took {keys.truth} for the detector's class: a region for each")
            keys = keys._replace(region=(*keys.region, keys.truth), truth=None)
        destination = self._destination(line, keys)
        truth = self._read_truth(line, keys, len(frames.values))
        time = math.nan
        if keys.time:
            time = self._read_time(line[keys.time], keys.time)
        self._gatherer.add(destination, frames, truth, time)

    # Which key is which.

    def _find_keys(self, names: tuple[str, ...]) -> _Keys:
        values = self._find_value_keys(names)
        region, topic = self._find_region_keys(names)

        if self._selection.label:
            truth = columns.key_named(names, [columns.normalize(self._selection.label)])
        else:
            truth = columns.key_named(names, columns.TRUTH_NAMES)
        if truth in region:
            truth = None
        if truth in values:
            raise InputError(f"{truth} holds the labels; leave it out of --columns")
        is_detection = False
        if truth and not self._selection.label and not topic:
            is_detection = columns.named(names, columns.CONFIDENCE_NAMES) is not None

        if self._time_key:
            time = columns.key_named(names, [columns.normalize(self._time_key)])
        else:
            time = columns.time_key(names)
        return _Keys(region, topic, truth, time, is_detection, values)

    def _find_value_keys(self, names: tuple[str, ...]) -> tuple[str, ...]:
        wanted = self._selection.columns
        if not wanted:
            return ()
        try:
            return _keys_at(names, columns.select(names, wanted))
        except InputError:
            if columns.key_named(names, (*OBSERVATION_KEYS, "frames")):
                return ()  # they are a model's names for what a plain `values` holds
            return wanted  # they may be paths into the line

    def _find_region_keys(self, names: tuple[str, ...]) -> tuple[tuple[str, ...], str | None]:
        """The keys, and the topic whose named levels they fill, if they do."""
        if not names:
            return (), None
        if self._selection.by is not None:
            chosen = [columns.find(names, name) for name in self._selection.by]
            return _keys_at(names, chosen), None
        topic = self._selection.topic
        region = columns.named(names, columns.REGION_NAMES)
        for_topic = columns.all_named(names, named_levels(topic or ""))
        if for_topic and (region is None or region in for_topic):
            return _keys_at(names, for_topic), topic
        if region is not None:
            return (names[region],), None
        sender = columns.key_named(names, columns.SENDER_NAMES)
        if sender:
            self._recording.note(f"took all lines for one region; --by {quote(sender)} parts them")
        return (), None

    # What the keys hold.

    def _read_frames(self, document: Any) -> Frames:
        try:
            return self._recording.reader.from_document(self.with_selected_keys(document))
        except Refusal as refusal:
            if refusal.kind != "field":
                raise
            raise InputError(f"{refusal} (--set field=KEY), or give --columns") from None

    def _destination(self, line: dict[str, Any], keys: _Keys) -> str:
        names = []
        for key in keys.region:
            names.append(_as_cell(line[key], "region must be a name"))
        if not any(names):
            return self._file_region
        destination = self._recording.destination(tuple(names), keys.topic)
        if keys.topic:
            self._topics.add(destination)
        return destination

    def _read_truth(self, line: dict[str, Any], keys: _Keys, count: int) -> list[int] | None:
        """A line of several frames has one label, a list of them, or one in each frame."""
        if keys.truth is None:
            labels = self._labels_in_frames(line)
            if labels is None:
                return None
        elif isinstance(line[keys.truth], list):
            labels = line[keys.truth]
        else:
            labels = [line[keys.truth]] * count
        if len(labels) != count:
            raise InputError(f"found {len(labels)} labels for {count} frames")

        self._has_truth = True
        indices = []
        for label in labels:
            written = _as_cell(label, "a label must be a name or a whole number")
            indices.append(self._recording.label_index(written))
        return indices

    def _labels_in_frames(self, line: dict[str, Any]) -> list[Any] | None:
        items = line.get("frames")
        if not isinstance(items, list):
            return None
        key = self._selection.label or "label"
        labels = [item.get(key) if isinstance(item, dict) else None for item in items]
        if labels.count(None) == len(labels):
            return None
        return labels

    def _read_time(self, written: Any, key: str) -> float:
        if written is None:
            return math.nan
        try:
            count = float(written)
        except (ValueError, TypeError, OverflowError):
            pass
        else:
            if self._time_unit:
                return count * self._time_unit
            # A small number under `time` may be in any unit. Under `ts`, it is seconds.
            if key == "ts" or self._time_key or count >= times.FIRST_EPOCH:
                return times.from_count(count)
        if isinstance(written, str):
            try:
                return times.unambiguous_epoch(written)
            except InputError:
                pass
        self._recording.time_advice = (
            f"ignored times in {key} that are neither ISO dates nor counts since 1970; "
            + ask_unit(key)
        )
        self._recording.note(self._recording.time_advice)
        return math.nan


def _keys_at(names: tuple[str, ...], indices: list[int]) -> tuple[str, ...]:
    return tuple(names[index] for index in indices)


def _as_cell(value: Any, if_nested: str) -> str:
    if value is None:
        return ""
    if isinstance(value, (list, dict)):
        raise InputError(if_nested)
    return str(value).strip()
