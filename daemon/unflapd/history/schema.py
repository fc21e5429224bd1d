"""The history's tables, as both the writer and the readers know them.

The history is a row of *parts*, each a few hours or megabytes long. The oldest go first, whole.
Events get a row each, for anyone to query. Readings are too many for that, and a row in each
input's place would rewrite a page for each of them at every commit. So the open part's readings
are appended to `recent`, all inputs together, and are sorted into `blocks` when it closes.

The upper half of a `key` is the row's part, so a part is a range of rows and needs no index.
"""

import sqlite3
import zlib
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from unflap import InputError
from unflapd.history.records import EventRow, StoredNote

FORMAT_VERSION = 2  # format 1 was a folder of files
FILE_NAME = "history.db"
KEYS_A_PART = 2**32
FIRST_PART = 2**26  # imported parts come before it
_BATCH = 50  # rows

TABLES = f"""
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
CREATE TABLE labels (  -- the user's corrections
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


class PackedTrace(NamedTuple):
    """The content of a row of `recent`."""

    series: dict[int, bytes]  # by channel, as `packing` makes them
    notes: list[StoredNote]


_decode_packed_trace = msgspec.msgpack.Decoder(PackedTrace).decode


def compress(value: object) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(value), 1)


def decompress(content: bytes) -> Any:
    return msgspec.msgpack.decode(zlib.decompress(content))


def read_packed_trace(content: bytes) -> PackedTrace:
    return _decode_packed_trace(zlib.decompress(content))


def has_tables(connection: sqlite3.Connection, name: object) -> bool:
    """Raises InputError if they are those of a later release."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise InputError(f"{name} has format {version}; upgrade unflap to read it")
    return version > 0


def next_event_key(connection: sqlite3.Connection) -> int:
    """In the newest part."""
    (part,) = connection.execute("SELECT ifnull(max(id), 0) FROM parts").fetchone()
    (last_key,) = connection.execute("SELECT ifnull(max(key), 0) FROM events").fetchone()
    return int(max(part * KEYS_A_PART, last_key + 1))


def insert_events(
    connection: sqlite3.Connection, table: str, first_key: int, events: Iterable[EventRow]
) -> None:
    rows = [(key, *event) for key, event in enumerate(events, first_key)]
    insert(connection, table, rows)


def insert(connection: sqlite3.Connection, table: str, rows: Sequence[tuple[Any, ...]]) -> None:
    """Many rows to a statement. After each one, a busy daemon may keep the GIL for 5 ms."""
    if not rows:
        return
    whole_batches = len(rows) - len(rows) % _BATCH
    one_row = f"({', '.join('?' * len(rows[0]))})"
    statement = f"INSERT INTO {table} VALUES {', '.join([one_row] * _BATCH)}"
    for start in range(0, whole_batches, _BATCH):
        connection.execute(statement, list(chain.from_iterable(rows[start : start + _BATCH])))
    connection.executemany(f"INSERT INTO {table} VALUES {one_row}", rows[whole_batches:])
