"""The history's tables, and all that changes them.

The history is a row of *parts*, each a few hours or megabytes long. The oldest go first, whole.
Events get a row each, for anyone to query. Readings are too many for that, and a row in each
input's place would rewrite a page for each of them at every commit. So the open part's readings
are appended to `recent`, all inputs together, and are sorted into `blocks` when it closes.

The upper half of a `key` is the row's part, so a part is a range of rows and needs no index.
"""

import contextlib
import math
import os
import shutil
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

from unflap import InputError
from unflapd.engine import Channel, Rewind, Trace, row_type
from unflapd.history import packing, records
from unflapd.history.corrections import MAX_CORRECTIONS, StoredCorrection
from unflapd.history.records import EventRow, StoredNote

FORMAT_VERSION = 2  # format 1 was a folder of files
FILE_NAME = "history.db"
PART = 2**32  # keys in a part
FIRST_PART = 2**26  # imported parts come before it

_PAGE = 512  # a commit writes each page that it touches whole
_LONGEST_LOG = 2**22
_SPARE_DISK = 2**27  # with less free than this, the history stops growing
_CHECK_SPACING = 10.0
_TRUSTED = 86400.0  # seconds of running, after which the system's time is believed

_SCHEMA = f"""
BEGIN;
CREATE TABLE parts (
    id INTEGER PRIMARY KEY,
    start REAL NOT NULL,
    end REAL,  -- null while it is open
    start_clock REAL NOT NULL,
    end_clock REAL,
    running REAL NOT NULL,  -- seconds that the daemon had run in all, at its start
    settings TEXT,  -- a fingerprint of the sources
    has_snapshot INTEGER NOT NULL,
    notes BLOB,
    snapshot BLOB  -- the engine's records at its start
);
CREATE TABLE recent (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, clock REAL NOT NULL, content BLOB NOT NULL
);
CREATE TABLE channels (
    id INTEGER PRIMARY KEY, region TEXT NOT NULL, description TEXT NOT NULL,
    UNIQUE (region, description)
);
CREATE TABLE blocks (
    key INTEGER PRIMARY KEY, channel INTEGER NOT NULL, count INTEGER NOT NULL, content BLOB NOT NULL
);
CREATE INDEX blocks_by_channel ON blocks (channel);
CREATE TABLE events (
    key INTEGER PRIMARY KEY, kind TEXT NOT NULL, region TEXT, time REAL NOT NULL, until REAL,
    state TEXT, reason TEXT NOT NULL, subject TEXT, amount REAL, id TEXT, episode TEXT,
    previous TEXT, muted INTEGER, forced INTEGER, frame INTEGER, seq INTEGER, ts, picture BLOB
);
CREATE INDEX events_by_region ON events (region);
CREATE TABLE labels (
    id TEXT PRIMARY KEY, region TEXT NOT NULL, kind TEXT NOT NULL, start REAL NOT NULL,
    end REAL NOT NULL, state TEXT, alert TEXT
);
CREATE VIEW alerts AS
    SELECT id, episode, region, state, previous, time, until AS decided, amount AS lasted, reason,
        muted, forced, frame, seq, ts,
        EXISTS (SELECT 1 FROM labels WHERE labels.id = 'wrong-' || events.id) AS wrong
    FROM events WHERE kind = 'alert';
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""
_ADD_EVENT = f"INSERT INTO events VALUES (?{', ?' * len(EventRow._fields)})"

Piece = tuple[dict[int, bytes], list[StoredNote]]  # a row of `recent`: packed rows by channel

_decode_piece = msgspec.msgpack.Decoder(Piece).decode


def compress(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def decompress(content: bytes) -> Any:
    return msgspec.msgpack.decode(zlib.decompress(content))


def read_piece(content: bytes) -> Piece:
    return _decode_piece(zlib.decompress(content))


def check_format(connection: sqlite3.Connection, name: object) -> bool:
    """Whether it has the tables yet."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise InputError(f"{name} has format {version}; upgrade unflap to read it")
    return version > 0


class Database:
    def __init__(self, path: Path | None, keep: float, limit: float) -> None:
        """Keep `keep` seconds in at most `limit` bytes, in memory if there is no `path`."""
        self._path = path
        self._keep = keep
        self._limit = limit
        self._channels: dict[Channel, int] = {}  # that the open part has used
        self._checked_at = -math.inf
        if path:
            os.close(os.open(path, os.O_CREAT, 0o600))
        self._connection = sqlite3.connect(path or ":memory:", isolation_level=None, timeout=1)
        self._execute = self._connection.execute
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise

    def _set_up(self) -> None:
        has_tables = check_format(self._connection, self._path)
        longest_log = int(min(_LONGEST_LOG, self._limit / 16))
        # Only a checkpoint is synced. A power cut loses the last commits, and damages nothing.
        self._connection.executescript(f"""
            PRAGMA page_size = {_PAGE};
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA secure_delete = FAST;
            PRAGMA cache_size = -500;
            PRAGMA wal_autocheckpoint = {longest_log // _PAGE + 1};
            PRAGMA journal_size_limit = {longest_log};
        """)
        if not has_tables:
            self._connection.executescript(_SCHEMA)
        self._file = self._path and self._path.stat()

    def close(self) -> None:
        self._connection.close()

    def copy(self) -> bytes:
        return self._connection.serialize()

    def sync(self) -> None:
        """Put all commits so far on the disk."""
        self._execute("PRAGMA wal_checkpoint")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        if self._path and self._file and not os.path.samestat(self._path.stat(), self._file):
            raise OSError("its file was replaced")
        with self._connection:
            self._execute("BEGIN IMMEDIATE")
            yield

    # The open part.

    def begin_part(
        self, time: float, clock: float, settings: str, snapshot: Mapping[str, bytes] | None
    ) -> None:
        self._check_room()
        with self.transaction():
            self._close_part()
            part = FIRST_PART
            running = 0.0
            last = (
                "SELECT id, running + end_clock - start_clock FROM parts ORDER BY id DESC LIMIT 1"
            )
            for last_part, running in self._execute(last):  # noqa: B007
                part = max(part, last_part + 1)
            self._add_part(part, time, clock, running, settings, snapshot)
            self._expire(time, running)
        self._channels.clear()
        if self._pragma("page_count") * _PAGE > self._limit > self._used:  # the limit was lowered
            self._execute("VACUUM")
            self.sync()

    def append(self, trace: Trace, events: list[EventRow], time: float, clock: float) -> None:
        """The trace's series and notes, up to that moment."""
        self._check_room()
        if abs(time - self._checked_at) >= _CHECK_SPACING:
            self._checked_at = time
            self._check_file()
        series = {}
        with self.transaction():
            for channel, rows in trace.series.items():
                series[self._channel_id(channel)] = packing.pack(channel, rows)
            notes = [records.pack_note(order, note) for order, note in trace.notes]
            piece = compress((series, notes))
            self._execute("INSERT INTO recent VALUES (NULL, ?, ?, ?)", (time, clock, piece))
            self._append_events(events)
            # A part that holds an earlier time must be found by whoever looks for that time.
            rewinds = [note.since for _, note in trace.notes if type(note) is Rewind]
            if rewinds:
                earlier = "UPDATE parts SET start = ?1 WHERE end IS NULL AND start > ?1"
                self._execute(earlier, (min(rewinds),))

    def _check_file(self) -> None:
        """Its own connection has the pages in memory, and would go on writing to a ruin."""
        if self._path:
            address = f"{self._path.absolute().as_uri()}?mode=ro"
            with contextlib.closing(sqlite3.connect(address, uri=True, timeout=1)) as reader:
                for table in ("parts", "recent", "channels", "blocks", "events", "labels"):
                    reader.execute(f"SELECT max(rowid) FROM {table}").fetchone()

    def add_missing(self, alerts: Iterable[EventRow]) -> None:
        """Those of these alerts that it does not have."""
        by_region = defaultdict(list)
        for alert in alerts:
            by_region[alert.region].append(alert)
        latest = "SELECT id FROM events WHERE region = ? AND id NOT NULL ORDER BY key DESC LIMIT ?"
        missing = []
        with self.transaction():
            for region, own in by_region.items():
                known = {id for (id,) in self._execute(latest, (region, 2 * len(own) + 100))}
                missing += [alert for alert in own if alert.id not in known]
            self._append_events(sorted(missing, key=attrgetter("until")))

    def _append_events(self, events: list[EventRow]) -> None:
        (part,) = self._execute("SELECT max(id) FROM parts").fetchone()
        (last_key,) = self._execute("SELECT ifnull(max(key), 0) FROM events").fetchone()
        self._add_events(max(part * PART, last_key + 1), events)

    def _close_part(self) -> None:
        found = self._execute("SELECT id, start, start_clock FROM parts WHERE end IS NULL")
        for part, end, end_clock in found.fetchall():
            pieces = defaultdict(list)
            notes = []
            for time, clock, content in self._execute("SELECT time, clock, content FROM recent"):
                end = max(end, time)
                end_clock = max(end_clock, clock)
                with contextlib.suppress(zlib.error, ValueError):  # damage costs only that piece
                    series, own_notes = read_piece(content)
                    notes += own_notes
                    for channel_id, packed in series.items():
                        pieces[channel_id].append(packed)
            while pieces:
                channel_id, packed_pieces = pieces.popitem()
                described = "SELECT region, description FROM channels WHERE id = ?"
                channel = records.read_channel(*self._execute(described, (channel_id,)).fetchone())
                rows = b"".join([packing.unpack(channel, packed) for packed in packed_pieces])
                self._add_block(part, channel_id, channel, rows)
            self._end_part(part, end, end_clock, notes)
        self._execute("DELETE FROM recent")

    # Imported parts.

    def has_part(self, part: int) -> bool:
        return bool(self._execute("SELECT 1 FROM parts WHERE id = ?", (part,)).fetchone())

    def import_part(
        self,
        part: int,
        span: tuple[float, float],
        clocks: tuple[float, float],
        settings: str | None,
        snapshot: Mapping[str, bytes] | None,
        trace: Trace,
        events: Iterable[EventRow],
    ) -> None:
        """A whole one. They come newest first, and their age is told by their times."""
        later = "SELECT running, start FROM parts WHERE id > ? AND id < ? ORDER BY id LIMIT 1"
        with self.transaction():
            running, start = self._execute(later, (part, FIRST_PART)).fetchone() or (0.0, span[1])
            running -= max(start - span[0], 0.0)
            self._add_part(part, span[0], clocks[0], running, settings, snapshot)
            for channel, rows in trace.series.items():
                self._add_block(part, self._channel_id(channel), channel, rows)
            self._add_events(part * PART, events)
            notes = [records.pack_note(order, note) for order, note in trace.notes]
            self._end_part(part, span[1], clocks[1], notes)

    # Labels.

    def add_corrections(self, labels: Iterable[StoredCorrection]) -> None:
        with self.transaction():
            rows = map(msgspec.structs.astuple, labels)
            self._connection.executemany(
                "INSERT OR IGNORE INTO labels VALUES (?,?,?,?,?,?,?)", rows
            )
            newest = "SELECT rowid FROM labels ORDER BY rowid DESC LIMIT ?"
            self._execute(f"DELETE FROM labels WHERE rowid NOT IN ({newest})", (MAX_CORRECTIONS,))
        self.sync()

    def remove_correction(self, label_id: str) -> None:
        with self.transaction():
            self._execute("DELETE FROM labels WHERE id = ?", (label_id,))
        self.sync()

    # The limits.

    def _check_room(self) -> None:
        """The log cannot begin anew while another program reads, and would grow without end."""
        if self._path is None:
            return
        log = Path(f"{self._path}-wal").stat().st_size
        if self._path.stat().st_size + log > self._limit - largest_part(self._limit) / 2:
            is_held, _, _ = self._execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if is_held:
                raise OSError("it is full, and another program is still reading it")

    def _expire(self, time: float, running: float) -> None:
        """Delete the oldest parts, leaving room for the open one and for the log."""
        room = self._limit - 2 * largest_part(self._limit)
        if self._path and shutil.disk_usage(self._path).free < _SPARE_DISK:
            # The state needs the disk more, so the file must do with the size that it has.
            size = self._pragma("page_count") * _PAGE
            room = min(room, max(size - largest_part(self._limit), 2**20))
        oldest = self._trusted_time(time, running) - self._keep
        closed = "SELECT id, end, running + end_clock - start_clock FROM parts WHERE end NOT NULL"
        last_end = None
        for part, end, ran in self._execute(closed).fetchall():
            if self._used <= room and end >= oldest and ran >= running - self._keep:
                break
            for table in ("events", "blocks"):
                self._execute(f"DELETE FROM {table} WHERE key < ?", ((part + 1) * PART,))
            self._execute("DELETE FROM parts WHERE id = ?", (part,))
            last_end = end
        if last_end is not None:
            self._execute("DELETE FROM labels WHERE end < ?", (min(last_end, time),))
            unused = "NOT EXISTS (SELECT 1 FROM blocks WHERE channel = channels.id)"
            self._execute(f"DELETE FROM channels WHERE {unused}")

    def _trusted_time(self, time: float, running: float) -> float:
        """The time as it follows from a while ago. One start far ahead must not delete it all."""
        earlier = "SELECT start - running FROM parts WHERE running <= ? ORDER BY id DESC LIMIT 1"
        found = self._execute(earlier, (running - min(_TRUSTED, self._keep / 2),)).fetchone()
        return min(time, found[0] + running) if found else 0.0

    @property
    def _used(self) -> int:
        return (self._pragma("page_count") - self._pragma("freelist_count")) * _PAGE

    def _pragma(self, name: str) -> int:
        return int(self._execute(f"PRAGMA {name}").fetchone()[0])

    # Rows.

    def _add_part(
        self,
        part: int,
        time: float,
        clock: float,
        running: float,
        settings: str | None,
        snapshot: Mapping[str, bytes] | None,
    ) -> None:
        packed = None if snapshot is None else compress(snapshot)
        row = part, time, clock, running, settings, packed is not None, packed
        self._execute("INSERT INTO parts VALUES (?, ?, NULL, ?, NULL, ?, ?, ?, NULL, ?)", row)

    def _end_part(self, part: int, time: float, clock: float, notes: list[StoredNote]) -> None:
        ending = "UPDATE parts SET end = ?, end_clock = ?, notes = ? WHERE id = ?"
        self._execute(ending, (time, clock, compress(notes), part))

    def _add_block(
        self, part: int, channel_id: int, channel: Channel, rows: bytes | bytearray
    ) -> None:
        count = len(rows) // row_type(channel.width).itemsize
        row = part * PART + channel_id, channel_id, count, packing.pack(channel, rows, alone=True)
        self._execute("INSERT INTO blocks VALUES (?, ?, ?, ?)", row)

    def _add_events(self, key: int, events: Iterable[EventRow]) -> None:
        rows = [(own_key, *event) for own_key, event in enumerate(events, key)]
        self._connection.executemany(_ADD_EVENT, rows)

    def _channel_id(self, channel: Channel) -> int:
        if channel not in self._channels:
            key = channel.region, records.describe_channel(channel)
            self._execute("INSERT OR IGNORE INTO channels VALUES (NULL, ?, ?)", key)
            found = "SELECT id FROM channels WHERE region = ? AND description = ?"
            self._channels[channel] = self._execute(found, key).fetchone()[0]
        return self._channels[channel]


def largest_part(limit: float) -> float:
    """In bytes of rows, before they are packed."""
    return min(2**23, limit / 8)
