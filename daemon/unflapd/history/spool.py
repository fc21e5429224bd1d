"""The newest pieces of the history, in a file beside the database.

An alert should be in the history before it is published, and readings soon after they came. But
the smallest SQLite commit dirties about ten pages of the disk, most of them in the log's index,
and a commit for each alert would wear out an SD card. So pieces are appended to this file, which
dirties one page, and go into the database together. Readers read both.

Each piece is stamped with the commit that it follows. Once the database has moved on, it holds
those pieces, and they are ignored here. So no crash between a commit and the spool's deletion
stores a piece twice, and a reader that reads the spool first and the database second misses none.
"""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeAlias

import msgspec

from unflapd.history.records import EventRow
from unflapd.history.schema import PackedTrace, compress

Stamp: TypeAlias = tuple[int, int]  # the newest part, and its last row in `recent`

_LENGTH_BYTES = 4  # before each piece. Its zlib stream has a checksum


class Piece(NamedTuple):
    """What happened up to a moment, since the piece before."""

    time: float
    clock: float
    trace: PackedTrace
    events: list[EventRow]


_decode = msgspec.msgpack.Decoder(tuple[Stamp, Piece]).decode


def current_stamp(connection: sqlite3.Connection) -> Stamp:
    (part,) = connection.execute("SELECT ifnull(max(id), 0) FROM parts").fetchone()
    (row,) = connection.execute("SELECT ifnull(max(id), 0) FROM recent").fetchone()
    return part, row


def path_beside(database: Path) -> Path:
    return database.with_name(f"{database.name}-spool")


def append(database: Path, stamp: Stamp, piece: Piece) -> None:
    content = compress((stamp, piece))
    descriptor = os.open(path_beside(database), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    with os.fdopen(descriptor, "wb") as file:
        file.write(len(content).to_bytes(_LENGTH_BYTES) + content)


def read(database: Path) -> bytes:
    try:
        return path_beside(database).read_bytes()
    except FileNotFoundError:
        return b""


def delete(database: Path) -> None:
    path_beside(database).unlink(missing_ok=True)


def pieces_after(stamp: Stamp, content: bytes) -> Iterator[Piece]:
    """Up to the first that is damaged, or is still being written."""
    end = 0
    while end < len(content):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(content[end:start])
        try:
            piece_stamp, piece = _decode(zlib.decompress(content[start:end]))
        except (zlib.error, ValueError):
            return
        if piece_stamp == stamp:
            yield piece
