"""Reads the history back, as it was when it was opened. The daemon may be writing meanwhile.

All questions are answered in one read transaction. The events in the spool are put into a
temporary table, behind a view that takes the name `events`, so no query has to know of them.
Damaged readings are skipped with a complaint, because the rest is still worth showing.
"""

import contextlib
import math
import sqlite3
import tempfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias, cast

import numpy as np

from unflap import InputError
from unflapd.config import Config
from unflapd.engine import Alert, Channel, Event, Flag, Rejected, Rows, Trace, row_type
from unflapd.history import format1, packing, records, schema, spool
from unflapd.history.corrections import StoredCorrection
from unflapd.history.database import Database
from unflapd.history.recorder import history_folder
from unflapd.history.records import StoredPicture
from unflapd.history.schema import FILE_NAME, KEYS_A_PART, PackedTrace, decompress
from unflapd.sqlite import connect_read_only

Location: TypeAlias = Path | bytes  # a file, or a copy of a database that is in memory

_EVENT = ", ".join(records.EventRow._fields).replace("picture", "picture NOT NULL")
_LONGEST_LOOK = 50_000  # events, back from the newest


class Part(NamedTuple):
    id: int
    start: float
    end: float
    start_clock: float
    end_clock: float
    settings: str | None
    has_snapshot: bool
    is_open: bool

    @property
    def keys(self) -> range:
        """Of its events and its blocks."""
        return range(self.id * KEYS_A_PART, (self.id + 1) * KEYS_A_PART)


class AlertAndNext(NamedTuple):
    alert: Alert
    following: Alert | None  # the region's next one


def without_repeats(rows: Rows) -> Rows:
    """The broker repeats a retained value at every start, even a dead sensor's."""
    fresh_rows: Rows = rows[rows["flags"] & Flag.IGNORED == 0]
    return fresh_rows


class History:
    """Where `region` is None, a method answers for all regions."""

    def __init__(self, location: Location) -> None:
        self.complaints: dict[str, None] = {}  # about what was left out
        self._location = location
        self._name = location if isinstance(location, Path) else "the history"
        self._channels: dict[int, Channel] = {}
        self._spool_content = b""
        self._spooled: list[spool.Piece] = []
        self.parts: list[Part] = []

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as on_failure, self._naming_damage():
            if isinstance(self._location, Path):
                self._spool_content = spool.read(self._location)  # first, or a commit could hide it
                self._connection = connect_read_only(self._location)
            else:
                self._connection = sqlite3.connect(":memory:", isolation_level=None)
                self._connection.deserialize(self._location)
            on_failure.callback(self._connection.close)
            self._execute = self._connection.execute
            self._execute("PRAGMA temp_store = MEMORY")
            self._execute("BEGIN")
            if not schema.has_tables(self._connection, self._name):
                raise InputError(f"{self._name} is still empty")
            self._add_spool()
            self._list_parts()
            on_failure.pop_all()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._connection.close()
        if isinstance(error, sqlite3.Error):
            with self._naming_damage():
                raise error

    @contextlib.contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, PermissionError) as error:
            raise InputError(f"cannot read {self._name}: {error}") from None

    def _add_spool(self) -> None:
        stamp = spool.current_stamp(self._connection)
        self._spooled = list(spool.pieces_after(stamp, self._spool_content))
        events = []
        for piece in self._spooled:
            events += piece.events
        if not events:
            return
        first_key = schema.next_event_key(self._connection)
        self._execute("CREATE TEMP TABLE spooled AS SELECT * FROM main.events LIMIT 0")
        schema.insert_events(self._connection, "spooled", first_key, events)
        self._execute(
            "CREATE TEMP VIEW events AS SELECT * FROM main.events UNION ALL SELECT * FROM spooled"
        )

    def _list_parts(self) -> None:
        latest = self._execute("SELECT time, clock FROM recent ORDER BY id DESC LIMIT 1").fetchone()
        if self._spooled:
            latest = self._spooled[-1].time, self._spooled[-1].clock
        columns = "id, start, end, start_clock, end_clock, settings, has_snapshot, end IS NULL"
        for row in self._execute(f"SELECT {columns} FROM parts"):
            part = Part(*row)
            if part.is_open:
                end, end_clock = latest or (part.start, part.start_clock)
                part = part._replace(end=end, end_clock=end_clock)
            self.parts.append(part)

    def copy_to(self, path: Path) -> None:
        with contextlib.closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)
        spool.path_beside(path).write_bytes(self._spool_content)

    def between(self, start: float, end: float = math.inf) -> list[Part]:
        return [part for part in self.parts if part.end >= start and part.start <= end]

    # Traces.

    def trace(
        self, part: Part, region: str | None, only: Collection[Channel] | None = None
    ) -> Trace:
        """Its series and its notes. `events` has the rest."""
        trace = Trace()
        channels = self.channels(region)
        if only is not None:
            channels = {id: channel for id, channel in channels.items() if channel in only}
        for series, notes in self._packed_traces(part, region, channels):
            trace.notes += map(records.unpack_note, notes)
            for id in series.keys() & channels.keys():
                with self._skipping_damage():
                    trace.series[channels[id]] += packing.unpack(channels[id], series[id])
        return trace

    def last_readings(self, before: Part | None, region: str | None) -> dict[Channel, Rows]:
        """The last row of each series before that part, or else of all. The latest comes last."""
        stop_key = math.inf if before is None else before.keys.start
        last_rows = {}
        for id, channel in self.channels(region).items():
            row = self._last_closed_row(id, channel, stop_key)
            if row is not None:
                last_rows[channel] = row
        for part in self.parts:
            if part.is_open and part.keys.start < stop_key:
                trace = self.trace(part, region)
                for channel in trace.series:
                    rows = without_repeats(trace.rows(channel))
                    if len(rows):
                        last_rows[channel] = rows[-1:].copy()
        in_order = sorted(last_rows, key=lambda channel: last_rows[channel]["time"].item())
        return {channel: last_rows[channel] for channel in in_order}

    def _last_closed_row(self, id: int, channel: Channel, stop_key: float) -> Rows | None:
        newest_first = "SELECT content FROM blocks WHERE channel = ? AND key < ? ORDER BY key DESC"
        for (content,) in self._execute(newest_first, (id, stop_key)):
            with self._skipping_damage():
                rows = np.frombuffer(packing.unpack(channel, content), row_type(channel.width))
                rows = without_repeats(rows)
                if len(rows):
                    return rows[-1:].copy()
        return None

    def channels(self, region: str | None) -> dict[int, Channel]:
        """By their ids."""
        if region is not None:
            return self._select_channels("WHERE region = ?", region)
        if not self._channels:
            self._channels = self._select_channels("")
        return self._channels

    def _select_channels(self, condition: str, *values: object) -> dict[int, Channel]:
        channels = {}
        for id, region, description in self._execute(f"SELECT * FROM channels {condition}", values):
            channels[id] = records.read_channel(region, description)
        return channels

    def count_readings(self, parts: list[Part], region: str | None) -> dict[Channel, int]:
        """The inputs that were heard in these parts, the last at the end."""
        channels = self.channels(region)
        counts: dict[Channel, int] = {}
        for part in parts:
            if part.is_open:
                trace = self.trace(part, region)
                part_counts = [(channel, len(trace.rows(channel))) for channel in trace.series]
            else:
                blocks = self._blocks("count", part, region, channels)
                part_counts = [(channels[id], count) for id, count in blocks]
            for channel, count in part_counts:
                if channel.kind != "level":
                    counts[channel] = counts.pop(channel, 0) + count
        return counts

    def snapshot(self, part: Part) -> dict[str, bytes] | None:
        """The engine's records as they were when the part began."""
        (packed,) = self._execute("SELECT snapshot FROM parts WHERE id = ?", (part.id,)).fetchone()
        snapshot: dict[str, bytes] | None = None
        if packed:
            with self._skipping_damage():
                snapshot = decompress(packed)
        return snapshot

    def _packed_traces(
        self, part: Part, region: str | None, channel_ids: Collection[int]
    ) -> Iterator[PackedTrace]:
        """They may also hold other channels than these."""
        if part.is_open:
            for (content,) in self._execute("SELECT content FROM recent"):
                with self._skipping_damage():
                    yield schema.read_packed_trace(content)
            for piece in self._spooled:
                yield piece.trace
            return
        (packed,) = self._execute("SELECT notes FROM parts WHERE id = ?", (part.id,)).fetchone()
        notes = []
        with self._skipping_damage():
            notes = decompress(packed)
        yield PackedTrace(dict(self._blocks("content", part, region, channel_ids)), notes)

    def _blocks(
        self, column: str, part: Part, region: str | None, channel_ids: Collection[int]
    ) -> list[tuple[int, Any]]:
        """Each block's channel and that column. One region's are looked up, not searched for."""
        query = f"SELECT channel, {column} FROM blocks WHERE"
        if region is None:
            bounds = part.keys.start, part.keys.stop
            return self._execute(f"{query} key >= ? AND key < ?", bounds).fetchall()
        blocks = []
        for id in channel_ids:
            blocks += self._execute(f"{query} key = ?", (part.keys[id],)).fetchall()
        return blocks

    @contextlib.contextmanager
    def _skipping_damage(self) -> Iterator[None]:
        try:
            yield
        except (zlib.error, ValueError):
            self.complaints[f"skipped some readings in {self._name}: they are damaged"] = None

    # Events.

    def events(
        self, parts: list[Part], region: str | None, kind: str | None = None
    ) -> Iterator[Event]:
        """Those of these parts, in order. Restarts are of no region, so ask for their `kind`."""
        for part in parts:
            where = "key >= ? AND key < ?"
            values: list[object] = [part.keys.start, part.keys.stop]
            if region is not None or kind == "restart":
                where += " AND region IS ?"
                values.append(region)
            if kind is not None:
                where += " AND kind = ?"
                values.append(kind)
            yield from self._select(f"{where} ORDER BY key", *values)

    def alerts(self, parts: list[Part], region: str | None) -> Iterator[Alert]:
        return cast(Iterator[Alert], self.events(parts, region, "alert"))

    def standing(self, before: Part, region: str) -> list[Event]:
        """The last events before that part which say how the region and its inputs stood."""
        earlier = "region = ? AND key < ?"
        values = region, before.keys.start
        events: list[Event] = []
        for kinds in ("'alert', 'state'", "'online', 'offline'"):
            events += self._select(
                f"{earlier} AND kind IN ({kinds}) ORDER BY key DESC LIMIT 1", *values
            )
        channels = self.channels(region).values()
        inputs = {(channel.topic, channel.selector) for channel in channels if channel.topic}
        if len(inputs) > 1:  # only then can there be any, and the search is a long one
            lasts = (
                f"SELECT max(key) FROM events WHERE {earlier} AND kind = 'input' GROUP BY subject"
            )
            events += self._select(f"key IN ({lasts})", *values)
        return events

    def last_changes(self, region: str | None) -> Iterator[Event]:
        """Of each region's state, of its availability, and of each of its inputs' health."""
        kinds = "kind IN ('alert', 'state', 'online', 'offline', 'input')"
        alike = "region, subject, kind IN ('alert', 'state')"
        lasts = f"SELECT max(key) FROM events WHERE {kinds} AND (?1 IS NULL OR region = ?1)"
        return self._select(f"key IN ({lasts} GROUP BY {alike})", region)

    def next_alert(self, after: Part, region: str) -> list[Event]:
        """The first after that part, which may be dated back into it."""
        first = "region = ? AND key >= ? AND kind = 'alert' ORDER BY key LIMIT 1"
        return list(self._select(first, region, after.keys.stop))

    def latest(self, count: int) -> tuple[list[Alert], list[Rejected]]:
        """The last alerts and refusals, the newest first."""
        newest = f"SELECT * FROM events ORDER BY key DESC LIMIT {_LONGEST_LOOK}"
        query = f"SELECT {_EVENT} FROM ({newest}) WHERE kind = ? LIMIT ?"
        alerts = map(records.read_event, self._execute(query, ("alert", count)).fetchall())
        refusals = map(records.read_event, self._execute(query, ("refusal", count)).fetchall())
        return cast(list[Alert], list(alerts)), cast(list[Rejected], list(refusals))

    def alert(self, region: str, alert_id: str) -> AlertAndNext | None:
        key = "SELECT key FROM events WHERE region = ?1 AND id = ?2 ORDER BY key DESC LIMIT 1"
        where = f"region = ?1 AND key >= ({key}) AND kind = 'alert' ORDER BY key LIMIT 2"
        alerts = cast(Iterator[Alert], self._select(where, region, alert_id))
        alert = next(alerts, None)
        if alert is None:
            return None
        return AlertAndNext(alert, next(alerts, None))

    def picture(self, region: str, alert_id: str) -> StoredPicture | None:
        query = "SELECT picture, until FROM events WHERE region = ? AND id = ? ORDER BY key DESC"
        row = self._execute(f"{query} LIMIT 1", (region, alert_id)).fetchone()
        if row is None:
            return None
        packed, time = row
        if not packed:
            return None
        return records.unpack_picture(packed, time)

    def _select(self, where: str, *values: object) -> Iterator[Event]:
        rows = self._execute(f"SELECT {_EVENT} FROM events WHERE {where}", values)
        return map(records.read_event, rows)

    # Corrections.

    def stored_corrections(self, region: str | None = None) -> list[StoredCorrection]:
        query = "SELECT * FROM labels WHERE ?1 IS NULL OR region = ?1 ORDER BY rowid"
        return [StoredCorrection(*row) for row in self._execute(query, (region,))]

    def corrections(self, region: str, now: float) -> list[StoredCorrection]:
        """Each with its span and the state that should have been."""
        corrections = []
        for correction in self.stored_corrections(region):
            if correction.alert is None:
                corrections.append(correction)
            elif alerts := self.alert(region, correction.alert):
                corrections.append(correction.spanning(alerts.alert, alerts.following, now))
        return corrections


@contextlib.contextmanager
def open_histories(config: Config) -> Iterator[list[History]]:
    """For a command: a daemon's, or those of a worker's partitions. Having none is an error."""
    root = history_folder(config)
    with contextlib.ExitStack() as stack:
        histories = []
        for folder in (root, *sorted(root.glob("partition-*"))):
            path = folder / FILE_NAME
            complaints: list[str] = []
            if format1.is_in(folder):
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), FILE_NAME)
                complaints = _import_into_copy(folder, path)
            if path.exists():
                history = stack.enter_context(History(path))
                history.complaints.update(dict.fromkeys(complaints))
                histories.append(history)
        if not histories:
            raise InputError(
                f"there is no history in {root}; "
                "pass the daemon's --config, with its state_dir, as the daemon's user"
            )
        yield histories


def _import_into_copy(folder: Path, copy: Path) -> list[str]:
    """Only the daemon imports format 1 for good, since an older one may still be writing it.

    Returns what was left out.
    """
    if (folder / FILE_NAME).exists():
        with History(folder / FILE_NAME) as imported_so_far:
            imported_so_far.copy_to(copy)
    with contextlib.closing(Database(copy, math.inf, math.inf)) as database:
        return format1.copy_into(folder, database)
