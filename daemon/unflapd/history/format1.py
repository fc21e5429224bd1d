"""Imports a history of format 1, which was a folder of numbered files and a `labels.json`.

A file is a header and then blocks, each with its length and CRC-32. A journal's blocks are chunks.
A sealed segment has one, which says where its compressed parts are in the bytes that follow.

Each file becomes the part of its number in one transaction, and is deleted once that is on the
disk. So an import can be interrupted at any moment, and takes nothing twice.
"""

import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from unflapd.engine import Channel, Flag, Rows, Trace, row_type
from unflapd.history.corrections import StoredCorrection
from unflapd.history.database import Database, Opening
from unflapd.history.records import EventRow
from unflapd.payloads.messages import Message, Time
from unflapd.text.logs import log

_HEADER = b"unflap history \1"
_BLOCK = struct.Struct("<II")
_NAME = re.compile(r"(\d+)(?:\.journal|-(\d+)-(\d+)\.segment)")
_CORRECTIONS = "labels.json"
_TIMER = 1  # in a row of the level: it changed without a reading. Other flags are as today
_DAMAGE = (ValueError, zlib.error, struct.error, LookupError)

_decode = msgspec.msgpack.decode


@dataclass
class _OldFile:
    """Entries, notes and pictures are lists of fields by position, the first two after a tag."""

    times: list[float] = field(default_factory=list)
    entries: list[list[Any]] = field(default_factory=list)
    notes: list[list[Any]] = field(default_factory=list)
    pictures: list[list[Any]] = field(default_factory=list)
    tables: list[Any] = field(default_factory=list)  # of rows
    snapshot: dict[str, bytes] | None = None


class _CorrectionFile(msgspec.Struct):
    labels: list[StoredCorrection]


def is_in(folder: Path) -> bool:
    return folder.is_dir() and bool(_files(folder))


def move_in(folder: Path, database: Database) -> Iterator[None]:
    """One file for each step. What cannot be read is set aside."""
    for paths, complaint in _import(folder, database):
        if complaint:
            log.warning("left a part of the old history out", reason=complaint)
            for path in paths:
                path.replace(path.with_name(f"damaged-{path.name}"))
        else:
            database.sync()
            for path in paths:
                path.unlink()
        yield


def copy_into(folder: Path, database: Database) -> list[str]:
    """Returns what was left out."""
    try:
        return [complaint for _, complaint in _import(folder, database) if complaint]
    except FileNotFoundError:
        return ["some of the history is left out: the daemon is importing it just now"]


def _import(folder: Path, database: Database) -> Iterator[tuple[list[Path], str]]:
    """Yields the files that it is done with, and a complaint if they could not be read."""
    path = folder / _CORRECTIONS
    try:
        if path.exists():
            stored = msgspec.json.decode(path.read_bytes(), type=_CorrectionFile)
            database.add_corrections(stored.labels)
            yield [path], ""
    except msgspec.DecodeError as error:
        yield [path], f"skipped {path}: {error}"
    for number, paths in sorted(_files(folder).items(), reverse=True):
        try:
            if not database.has_part(number):
                _import_file(number, paths[-1], database)
            yield paths, ""
        except _DAMAGE:
            yield paths, f"skipped {paths[-1]}: it is damaged"


def _files(folder: Path) -> dict[int, list[Path]]:
    """By number. A crash may have left a journal beside its segment, which then comes last."""
    files: dict[int, list[Path]] = {}
    for path in sorted(folder.iterdir(), key=lambda path: len(path.name)):
        if match := _NAME.fullmatch(path.name):
            files.setdefault(int(match[1]), []).append(path)
    return files


def _import_file(number: int, path: Path, database: Database) -> None:
    content = path.read_bytes()
    if not _HEADER.startswith(content[: len(_HEADER)]):
        raise ValueError("not a history file")
    is_journal = path.suffix == ".journal"
    contents = _read_journal(content) if is_journal else _read_segment(path, content)
    if not contents.times:
        return
    trace = Trace()
    events = _event_rows(contents)
    _add_notes(contents, trace)
    _add_series(contents, trace)
    snapshot = contents.snapshot
    settings = snapshot.pop("#settings").decode() if snapshot else None
    _, _, _, start_clock, *_ = contents.notes[0]
    _, _, _, end_clock, *_ = contents.notes[-1]
    opening = Opening(min(contents.times), start_clock, settings, snapshot)
    database.import_part(number, opening, max(contents.times), end_clock, trace, events)


def _blocks(content: bytes) -> Iterator[tuple[bytes, int]]:
    """Each with where it ends, up to the first that was cut off."""
    start = len(_HEADER) + _BLOCK.size
    while start <= len(content):
        length, checksum = _BLOCK.unpack_from(content, start - _BLOCK.size)
        block = content[start : start + length]
        if not block or zlib.crc32(block) != checksum:
            return
        yield block, start + length
        start += length + _BLOCK.size


def _read_journal(content: bytes) -> _OldFile:
    contents = _OldFile()
    for block, _ in _blocks(content):
        time, clock, tables, entries, notes, pictures, snapshot = _decode(block)
        contents.times.append(time)
        contents.entries += entries
        contents.notes += notes
        contents.pictures += pictures
        contents.snapshot = contents.snapshot or snapshot
        contents.tables += [np.frombuffer(rows, _row_type(width)) for width, rows in tables.items()]
    if contents.times:
        contents.notes.append(["tick", 2**32, time, clock])
    return contents


def _read_segment(path: Path, content: bytes) -> _OldFile:
    _, start, end = path.stem.split("-")
    contents = _OldFile([int(start) / 1000, int(end) / 1000])
    index, first = next(_blocks(content), (b"", 0))  # an empty index fails to decode, as damage
    for name, (place, length) in _decode(index).items():
        part = _decode(zlib.decompress(content[first + place : first + place + length]))
        kind = name.partition(" ")[0]
        if kind == "snapshot":
            contents.snapshot = part
        elif kind == "rows":
            for width, planes in part.items():
                # The first byte of every row, then the second, and so on.
                table = np.frombuffer(planes, np.uint8).reshape(_row_type(width).itemsize, -1)
                contents.tables.append(table.T.ravel().view(_row_type(width)))
        else:
            getattr(contents, kind).extend(part)
    return contents


def _row_type(width: int) -> np.dtype[Any]:
    head = [("input", "<u4"), ("order", "<u4"), ("time", "<f8"), ("clock", "<f8")]
    return np.dtype([*head, ("waited", "<f4"), ("flags", "u1"), ("values", "<f8", (width,))])


def _event_rows(contents: _OldFile) -> list[EventRow]:
    pictures = {}
    for _, alert_id, _, *picture in contents.pictures:
        pictures[alert_id] = msgspec.msgpack.encode(picture)
    rows = []
    alert_ids = set()
    for tag, region, *fields in contents.entries:
        if tag == "alert":
            alert = _alert_row(region, fields)
            if alert.id not in alert_ids:  # one whose write seemed to fail was written again
                alert_ids.add(alert.id)
                rows.append(alert._replace(picture=pictures.get(alert.id)))
        elif tag == "state":
            time, state, *_ = fields
            rows.append(EventRow(tag, region, time, state=state))
        elif tag == "online":
            time, is_online, *_ = fields
            rows.append(EventRow("online" if is_online else "offline", region, time))
        elif tag == "near miss":
            time, until, reason, *_ = fields
            rows.append(EventRow(tag, region, time, until, reason=reason))
        elif tag == "refusal":
            time, topic, reason, count = fields
            rows.append(
                EventRow(tag, region or None, time, reason=reason, subject=topic, amount=count)
            )
    for tag, _, time, _, *fields in contents.notes:
        if tag == "restart":
            reason, away, *_ = fields
            rows.append(EventRow(tag, None, time, reason=reason, amount=away))
    return rows


def _alert_row(region: str, fields: list[Any]) -> EventRow:
    id, episode, state, previous, time, decided, lasted, reason = fields[:8]
    forced, muted, frame, _, seq, ts = fields[8:]
    return EventRow(
        "alert",
        region,
        time,
        until=decided,
        state=state,
        reason=reason,
        amount=lasted,
        id=id,
        episode=episode,
        previous=previous,
        muted=muted,
        forced=forced,
        frame=frame,
        seq=seq,
        ts=ts,
    )


def _add_notes(contents: _OldFile, trace: Trace) -> None:
    for tag, order, time, clock, *fields in contents.notes[1:-1]:
        if tag == "message":
            topic, payload, flags, waited = fields
            message = Message(topic, payload, time, clock, bool(flags & Flag.RETAINED), waited)
            message.stale = bool(flags & Flag.STALE)
            trace.notes.append((order, message))
        elif tag == "tick":
            trace.notes.append((order, Time(time, clock)))
        else:
            reason, away, *_ = fields
            if reason in ("connected", "reconnected"):
                trace.notes.append((order, Time(time, clock, connected=True, away=max(away, 0))))


def _channels(contents: _OldFile) -> dict[int, Channel]:
    channels = {}
    for tag, region, *fields in contents.entries:
        if tag == "channel":
            number, kind, _, topic, selector, scoring, shape, labels, timed = fields[:9]
            if kind == "on_off":
                kind = "number"  # it is now a flag of each row
            channels[number] = Channel(
                region, kind, tuple(labels), timed, topic, selector, scoring, tuple(shape)
            )
    return channels


def _by_input(table: Rows) -> list[Rows]:
    if not len(table):
        return []
    table = table[np.argsort(table["input"], kind="stable")]
    return np.split(table, np.flatnonzero(np.diff(table["input"])) + 1)


def _add_series(contents: _OldFile, trace: Trace) -> None:
    channels = _channels(contents)
    for table in contents.tables:
        for old_rows in _by_input(table):
            channel = channels[int(old_rows["input"][0])]
            if channel.kind == "level":
                timers = old_rows[old_rows["flags"] == _TIMER]
                for order, time, clock in timers[["order", "time", "clock"]].tolist():
                    trace.notes.append((order, Time(time, clock)))
            if old_rows["values"].shape[1] != channel.width:
                continue  # the level among more than two labels, which was never shown
            rows = np.empty(len(old_rows), row_type(channel.width))
            for name in ("order", "time", "clock", "waited", "flags", "values"):
                rows[name] = old_rows[name]
            rows["sent"] = np.nan
            rows["level"] = np.nan
            trace.series[channel] += rows.tobytes()
