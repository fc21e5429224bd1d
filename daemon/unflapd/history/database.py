"""All that changes the history's tables. `schema` describes them.

It runs in the writer's thread, and lets every error through: the writer then closes it, so nothing
that it holds in memory has to be rolled back.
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
from typing import NamedTuple

import msgspec

from unflapd.engine import Channel, Rewind, Trace, row_type
from unflapd.history import packing, records, schema, spool
from unflapd.history.corrections import MAX_CORRECTIONS, StoredCorrection
from unflapd.history.records import EventRow, StoredNote
from unflapd.history.schema import FIRST_PART, KEYS_A_PART, PackedTrace, compress
from unflapd.history.spool import Piece
from unflapd.sqlite import connect_read_only

_PAGE = 512  # a commit writes each page that it touches whole
_LONGEST_LOG = 2**22
_LARGEST_SPOOL = 2**18  # bytes before compression. Every reader decodes all of it
_COMMIT_SPACING = 900.0
_SPARE_DISK = 2**27  # with less free than this, the history stops growing
_CHECK_SPACING = 10.0
_TRUSTED = 86400.0  # seconds of running, after which the system's time is believed
_EVENT_BYTES = 200


class Opening(NamedTuple):
    """How a part begins."""

    time: float
    clock: float
    settings: str | None  # a fingerprint of the sources
    snapshot: Mapping[str, bytes] | None


def largest_part(limit: float) -> float:
    """In bytes of rows, before they are packed."""
    return min(2**23, limit / 8)


def rough_size(series: Iterable[bytes | bytearray], events: list[EventRow]) -> int:
    """Of a piece, in bytes. Even an empty one takes some room."""
    size = sum(map(len, series)) + _EVENT_BYTES * (len(events) + 1)
    return size + sum(len(event.picture) for event in events if event.picture)


class Database:
    def __init__(self, path: Path | None, retention: float, limit: float) -> None:
        """Hold `retention` seconds in at most `limit` bytes, in memory if there is no `path`."""
        self._path = path
        self._retention = retention
        self._limit = limit
        self._channel_ids: dict[Channel, int] = {}  # that the open part has used
        self._pending: list[Piece] = []  # spooled, and not yet committed
        self._pending_size = 0
        self._committed_at = -math.inf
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
        has_tables = schema.has_tables(self._connection, self._path)
        longest_log = int(min(_LONGEST_LOG, self._limit / 16))
        # With NORMAL, a power cut loses the last commits, and damages nothing.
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
            self._connection.executescript(schema.TABLES)
        self._stamp = spool.current_stamp(self._connection)
        if self._path:
            self._opened_file = self._path.stat()
            for piece in spool.pieces_after(self._stamp, spool.read(self._path)):
                self._pending.append(piece)
                self._pending_size += rough_size(piece.trace.series.values(), piece.events)
            self.commit_spool()
            spool.delete(self._path)  # a torn piece would hide all that were appended behind it

    def close(self) -> None:
        self._connection.close()

    def serialize(self) -> bytes:
        return self._connection.serialize()

    def sync(self) -> None:
        """Put everything so far on the disk."""
        self.commit_spool()
        self._execute("PRAGMA wal_checkpoint")

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self._check_identity()
        with self._connection:
            self._execute("BEGIN IMMEDIATE")
            yield

    # The open part.

    def begin_part(self, opening: Opening) -> None:
        self.commit_spool()
        self._check_room()
        with self.transaction():
            self._close_part()
            newest = self._execute(
                "SELECT id, running + end_clock - start_clock FROM parts ORDER BY id DESC LIMIT 1"
            )
            last_part, running = newest.fetchone() or (0, 0.0)
            self._add_part(max(last_part + 1, FIRST_PART), running, opening)
            self._expire(opening.time, running)
        self._stamp = spool.current_stamp(self._connection)
        self._committed_at = opening.time
        self._channel_ids.clear()
        if self._file_size > self._limit > self._used_size:  # the limit was lowered
            self._execute("VACUUM")
            self.sync()

    def append(self, trace: Trace, events: list[EventRow], time: float, clock: float) -> None:
        """The trace's series and notes, and the events, up to that moment."""
        self._check_identity()
        self._check_room()
        if abs(time - self._checked_at) >= _CHECK_SPACING:
            self._checked_at = time
            self._check_for_damage()
        piece = Piece(time, clock, self._pack(trace), events)
        self._pending_size += rough_size(piece.trace.series.values(), events)
        is_large = self._pending_size > min(_LARGEST_SPOOL, self._limit / 64)
        is_due = abs(time - self._committed_at) >= _COMMIT_SPACING
        rewinds = [note.since for _, note in trace.notes if type(note) is Rewind]
        if self._path is None or is_large or is_due or rewinds:
            self._commit([*self._pending, piece], earliest=min(rewinds, default=math.inf))
        else:
            spool.append(self._path, self._stamp, piece)
            self._pending.append(piece)

    def commit_spool(self) -> None:
        if self._pending:
            self._check_room()
            self._commit(self._pending)

    def add_missing(self, alerts: Iterable[EventRow]) -> None:
        """Those of these alerts that it does not have."""
        self.commit_spool()
        by_region = defaultdict(list)
        for alert in alerts:
            by_region[alert.region].append(alert)
        latest = "SELECT id FROM events WHERE region = ? AND id NOT NULL ORDER BY key DESC LIMIT ?"
        missing = []
        with self.transaction():
            for region, region_alerts in by_region.items():
                rows = self._execute(latest, (region, 2 * len(region_alerts) + 100))
                stored_ids = {id for (id,) in rows}
                missing += [alert for alert in region_alerts if alert.id not in stored_ids]
            self._append_events(sorted(missing, key=attrgetter("until")))

    def _pack(self, trace: Trace) -> PackedTrace:
        if trace.series.keys() - self._channel_ids.keys():
            with self.transaction():  # a reader must know a channel before it meets its readings
                self._add_channels(trace.series)
        series = {}
        for channel, rows in trace.series.items():
            series[self._channel_ids[channel]] = packing.pack(channel, rows)
        return PackedTrace(series, _pack_notes(trace))

    def _commit(self, pieces: list[Piece], earliest: float = math.inf) -> None:
        """As one row of `recent`. `earliest` is the time to which a region was rewound."""
        last = pieces[-1]
        content = compress(self._joined([piece.trace for piece in pieces]))
        events = []
        for piece in pieces:
            events += piece.events
        if self._pending:  # or a power cut could undo the commit, but not the spool's deletion
            self._execute("PRAGMA synchronous = FULL")
        with self.transaction():
            row = last.time, last.clock, content
            self._execute("INSERT INTO recent VALUES (NULL, ?, ?, ?)", row)
            self._append_events(events)
            # A part that holds an earlier time must be found by whoever looks for that time.
            self._execute(
                "UPDATE parts SET start = ?1 WHERE end IS NULL AND start > ?1", (earliest,)
            )
        if self._pending and self._path:
            self._execute("PRAGMA synchronous = NORMAL")
            spool.delete(self._path)
        self._stamp = spool.current_stamp(self._connection)
        self._committed_at = last.time
        self._pending = []
        self._pending_size = 0

    def _joined(self, traces: list[PackedTrace]) -> PackedTrace:
        if len(traces) == 1:
            return traces[0]
        packed_series, notes = _gather(traces)
        series = {}
        for channel_id, channel, rows in self._unpacked(packed_series):
            series[channel_id] = packing.pack(channel, rows)
        return PackedTrace(series, notes)

    def _close_part(self) -> None:
        open_parts = self._execute("SELECT id, start, start_clock FROM parts WHERE end IS NULL")
        for part, start, start_clock in open_parts.fetchall():
            packed_series, notes = _gather(self._recent_traces())
            self._add_blocks(part, self._unpacked(packed_series))
            latest = "SELECT ifnull(max(time), ?), ifnull(max(clock), ?) FROM recent"
            end, end_clock = self._execute(latest, (start, start_clock)).fetchone()
            self._end_part(part, max(start, end), max(start_clock, end_clock), notes)
        self._execute("DELETE FROM recent")

    def _recent_traces(self) -> Iterator[PackedTrace]:
        for (content,) in self._execute("SELECT content FROM recent"):
            with contextlib.suppress(zlib.error, ValueError):  # damage costs only that row
                yield schema.read_packed_trace(content)

    def _unpacked(self, series: dict[int, list[bytes]]) -> Iterator[tuple[int, Channel, bytes]]:
        """Each channel's id, the channel and its rows. It empties `series`, to save memory."""
        in_use = {channel_id: channel for channel, channel_id in self._channel_ids.items()}
        for channel_id in list(series):
            packed_rows = series.pop(channel_id)
            channel = in_use.get(channel_id) or self._stored_channel(channel_id)
            if channel is None:
                continue  # a power cut has undone its commit, and left its readings in the spool
            rows = b"".join([packing.unpack(channel, packed) for packed in packed_rows])
            yield channel_id, channel, rows

    def _stored_channel(self, channel_id: int) -> Channel | None:
        query = "SELECT region, description FROM channels WHERE id = ?"
        described = self._execute(query, (channel_id,)).fetchone()
        if described is None:
            return None
        return records.read_channel(*described)

    # Imported parts.

    def has_part(self, part: int) -> bool:
        return bool(self._execute("SELECT 1 FROM parts WHERE id = ?", (part,)).fetchone())

    def import_part(
        self,
        part: int,
        opening: Opening,
        end: float,
        end_clock: float,
        trace: Trace,
        events: Iterable[EventRow],
    ) -> None:
        """A whole one. They come newest first, and their age is told by their times."""
        query = "SELECT running, start FROM parts WHERE id > ? AND id < ? ORDER BY id LIMIT 1"
        with self.transaction():
            next_part = self._execute(query, (part, FIRST_PART)).fetchone()
            next_running, next_start = next_part or (0.0, end)
            running = next_running - max(next_start - opening.time, 0.0)
            self._add_part(part, running, opening)
            self._add_channels(trace.series)
            ids = map(self._channel_ids.__getitem__, trace.series)
            self._add_blocks(part, zip(ids, trace.series, trace.series.values(), strict=True))
            schema.insert_events(self._connection, "events", part * KEYS_A_PART, events)
            self._end_part(part, end, end_clock, _pack_notes(trace))

    # Corrections. They are somebody's work, so they are synced at once.

    def add_corrections(self, corrections: Iterable[StoredCorrection]) -> None:
        insert = "INSERT OR IGNORE INTO labels VALUES (?, ?, ?, ?, ?, ?, ?)"
        newest = "SELECT rowid FROM labels ORDER BY rowid DESC LIMIT ?"
        with self.transaction():
            self._connection.executemany(insert, map(msgspec.structs.astuple, corrections))
            self._execute(f"DELETE FROM labels WHERE rowid NOT IN ({newest})", (MAX_CORRECTIONS,))
        self.sync()

    def remove_correction(self, correction_id: str) -> None:
        with self.transaction():
            self._execute("DELETE FROM labels WHERE id = ?", (correction_id,))
        self.sync()

    # Trouble with the file.

    def _check_identity(self) -> None:
        if self._path and not os.path.samestat(self._path.stat(), self._opened_file):
            raise OSError("its file was replaced")

    def _check_for_damage(self) -> None:
        """Through a new connection: this one has the pages in memory, and would not notice."""
        if self._path is None:
            return
        with contextlib.closing(connect_read_only(self._path, timeout=1)) as reader:
            for table in ("parts", "recent", "channels", "blocks", "events", "labels"):
                reader.execute(f"SELECT max(rowid) FROM {table}").fetchone()

    # The limits.

    def _check_room(self) -> None:
        """The log cannot begin anew while another program reads, and would grow without end."""
        if self._path is None:
            return
        log_size = Path(f"{self._path}-wal").stat().st_size
        next_commit = 3 * self._pending_size  # at worst, since it writes whole pages
        size = self._path.stat().st_size + log_size + next_commit
        if size > self._limit - largest_part(self._limit) / 2:
            is_held, _, _ = self._execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if is_held:
                raise OSError("it is full, and another program is still reading it")

    def _expire(self, time: float, running: float) -> None:
        """Delete the oldest parts, leaving room for the open one, the log and the spool."""
        room = self._limit - 2 * largest_part(self._limit)
        if self._path and shutil.disk_usage(self._path).free < _SPARE_DISK:
            # The state needs the disk more, so the file must do with the size that it has.
            room = min(room, max(self._file_size - largest_part(self._limit), 2**20))
        oldest_time = self._trusted_time(time, running) - self._retention
        oldest_running = running - self._retention
        closed = "SELECT id, end, running + end_clock - start_clock FROM parts WHERE end NOT NULL"
        deleted_until = None
        for part, end, end_running in self._execute(closed).fetchall():
            if self._used_size <= room and end >= oldest_time and end_running >= oldest_running:
                break
            for table in ("events", "blocks"):
                self._execute(f"DELETE FROM {table} WHERE key < ?", ((part + 1) * KEYS_A_PART,))
            self._execute("DELETE FROM parts WHERE id = ?", (part,))
            deleted_until = end
        if deleted_until is not None:
            self._execute("DELETE FROM labels WHERE end < ?", (min(deleted_until, time),))
            unused = "NOT EXISTS (SELECT 1 FROM blocks WHERE channel = channels.id)"
            self._execute(f"DELETE FROM channels WHERE {unused}")

    def _trusted_time(self, time: float, running: float) -> float:
        """The time as it follows from a while ago. One start far ahead must not delete it all."""
        a_while_ago = running - min(_TRUSTED, self._retention / 2)
        query = "SELECT start - running FROM parts WHERE running <= ? ORDER BY id DESC LIMIT 1"
        for (offset,) in self._execute(query, (a_while_ago,)).fetchall():
            return float(min(time, running + offset))
        return 0.0

    @property
    def _file_size(self) -> int:
        return self._pragma("page_count") * _PAGE

    @property
    def _used_size(self) -> int:
        return self._file_size - self._pragma("freelist_count") * _PAGE

    def _pragma(self, name: str) -> int:
        return int(self._execute(f"PRAGMA {name}").fetchone()[0])

    # Rows.

    def _add_part(self, part: int, running: float, opening: Opening) -> None:
        has_snapshot = opening.snapshot is not None
        snapshot = compress(opening.snapshot) if has_snapshot else None
        row = part, opening.time, opening.clock, running, opening.settings, has_snapshot, snapshot
        self._execute("INSERT INTO parts VALUES (?, ?, NULL, ?, NULL, ?, ?, ?, NULL, ?)", row)

    def _end_part(self, part: int, time: float, clock: float, notes: list[StoredNote]) -> None:
        ending = "UPDATE parts SET end = ?, end_clock = ?, notes = ? WHERE id = ?"
        self._execute(ending, (time, clock, compress(notes), part))

    def _add_blocks(
        self, part: int, series: Iterable[tuple[int, Channel, bytes | bytearray]]
    ) -> None:
        blocks = []
        for channel_id, channel, rows in series:
            key = part * KEYS_A_PART + channel_id
            count = len(rows) // row_type(channel.width).itemsize
            blocks.append((key, channel_id, count, packing.pack(channel, rows, alone=True)))
        schema.insert(self._connection, "blocks", blocks)

    def _append_events(self, events: list[EventRow]) -> None:
        first_key = schema.next_event_key(self._connection)
        schema.insert_events(self._connection, "events", first_key, events)

    def _add_channels(self, channels: Iterable[Channel]) -> None:
        query = "SELECT id FROM channels WHERE region = ? AND description = ?"
        for channel in channels:
            if channel not in self._channel_ids:
                key = channel.region, records.describe_channel(channel)
                self._execute("INSERT OR IGNORE INTO channels VALUES (NULL, ?, ?)", key)
                (self._channel_ids[channel],) = self._execute(query, key).fetchone()


def _pack_notes(trace: Trace) -> list[StoredNote]:
    return [records.pack_note(order, note) for order, note in trace.notes]


def _gather(traces: Iterable[PackedTrace]) -> tuple[dict[int, list[bytes]], list[StoredNote]]:
    """Their packed rows by channel, and their notes."""
    series = defaultdict(list)
    notes = []
    for trace in traces:
        notes += trace.notes
        for channel_id, packed in trace.series.items():
            series[channel_id].append(packed)
    return series, notes
