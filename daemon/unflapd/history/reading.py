"""Reads the history back, as it was when it was opened. The daemon may be writing meanwhile."""

import contextlib
import math
import sqlite3
import tempfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from unflap import InputError
from unflapd.config import Config
from unflapd.engine import Alert, Channel, Event, Flag, Rejected, Rows, Trace, row_type
from unflapd.history import format1, packing, records
from unflapd.history.corrections import StoredCorrection
from unflapd.history.database import FILE_NAME, PART, Database, check_format, decompress, read_piece
from unflapd.history.recorder import history_folder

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


def without_repeats(rows: Rows) -> Rows:
    """The broker repeats a retained value at every start, even a dead sensor's."""
    news: Rows = rows[rows["flags"] & Flag.IGNORED == 0]
    return news


class History:
    """Where `region` is None, a method answers for all regions."""

    def __init__(self, location: Location) -> None:
        self.complaints: dict[str, None] = {}  # about what was left out
        self._location = location
        self._name = location if isinstance(location, Path) else "the history"
        self._channels: dict[int, Channel] = {}
        self.parts: list[Part] = []

    def __enter__(self) -> Self:
        if isinstance(self._location, Path):
            address = f"{self._location.absolute().as_uri()}?mode=ro"
        else:
            address = ":memory:"
        with contextlib.ExitStack() as failing, self._naming_damage():
            self._connection = sqlite3.connect(address, uri=True, isolation_level=None)
            failing.callback(self._connection.close)
            if isinstance(self._location, bytes):
                self._connection.deserialize(self._location)
            self._execute = self._connection.execute
            self._execute("BEGIN")
            if not check_format(self._connection, self._name):
                raise InputError(f"{self._name} is still empty")
            self._list_parts()
            failing.pop_all()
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
        except sqlite3.Error as error:
            raise InputError(f"cannot read {self._name}: {error}") from None

    def _list_parts(self) -> None:
        latest = self._execute("SELECT time, clock FROM recent ORDER BY id DESC LIMIT 1").fetchone()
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
        for series, notes in self._pieces(part, None if region is None else list(channels)):
            trace.notes += map(records.unpack_note, notes)
            for id in series.keys() & channels.keys():
                with self._skipping_damage():
                    trace.series[channels[id]] += packing.unpack(channels[id], series[id])
        return trace

    def last_readings(self, before: Part | None, region: str | None) -> dict[Channel, Rows]:
        """The last row of each series before that part, or else of all. The latest comes last."""
        stop = math.inf if before is None else before.id * PART
        newest_first = "SELECT content FROM blocks WHERE channel = ? AND key < ? ORDER BY key DESC"
        last = {}
        for id, channel in self.channels(region).items():
            for (content,) in self._execute(newest_first, (id, stop)):
                with self._skipping_damage():
                    rows = np.frombuffer(packing.unpack(channel, content), row_type(channel.width))
                    if len(news := without_repeats(rows)):
                        last[channel] = news[-1:].copy()
                        break
        for part in self.parts:
            if part.is_open and part.id * PART < stop:
                trace = self.trace(part, region)
                for channel in trace.series:
                    if len(news := without_repeats(trace.rows(channel))):
                        last[channel] = news[-1:].copy()
        return dict(sorted(last.items(), key=lambda entry: entry[1]["time"].item()))

    def channels(self, region: str | None) -> dict[int, Channel]:
        if region is not None:
            rows = self._execute("SELECT * FROM channels WHERE region = ?", (region,))
            return {id: records.read_channel(*rest) for id, *rest in rows}
        if not self._channels:
            rows = self._execute("SELECT * FROM channels")
            self._channels = {id: records.read_channel(*rest) for id, *rest in rows}
        return self._channels

    def count_readings(self, parts: list[Part], region: str | None) -> dict[Channel, int]:
        """The inputs that were heard in these parts, the last at the end."""
        channels = self.channels(region)
        counts: dict[Channel, int] = {}
        for part in parts:
            if part.is_open:
                series = self.trace(part, region).series
                own = {
                    each: len(rows) // row_type(each.width).itemsize
                    for each, rows in series.items()
                }
            else:
                blocks = self._blocks("count", part, None if region is None else list(channels))
                own = {channels[id]: count for id, count in blocks}
            for channel, count in own.items():
                if channel.kind != "level":
                    counts[channel] = counts.pop(channel, 0) + count
        return counts

    def snapshot(self, part: Part) -> dict[str, bytes] | None:
        """The engine's records as they were when the part began."""
        (packed,) = self._execute("SELECT snapshot FROM parts WHERE id = ?", (part.id,)).fetchone()
        with self._skipping_damage():
            return packed and decompress(packed)  # type: ignore[no-any-return]
        return None

    def _pieces(self, part: Part, channels: list[int] | None) -> Iterator[Any]:
        if part.is_open:
            for (content,) in self._execute("SELECT content FROM recent"):
                with self._skipping_damage():
                    yield read_piece(content)
            return
        yield dict(self._blocks("content", part, channels)), []
        (notes,) = self._execute("SELECT notes FROM parts WHERE id = ?", (part.id,)).fetchone()
        with self._skipping_damage():
            yield {}, decompress(notes)

    def _blocks(self, column: str, part: Part, channels: list[int] | None) -> list[Any]:
        query = f"SELECT channel, {column} FROM blocks WHERE key BETWEEN ? AND ?"
        first = part.id * PART
        if channels is None:
            return self._execute(query, (first, first + PART - 1)).fetchall()
        return [row for id in channels for row in self._execute(query, (first + id, first + id))]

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
            where = "key BETWEEN ? AND ?"
            values: list[object] = [part.id * PART, (part.id + 1) * PART - 1]
            if region is not None or kind == "restart":
                where += " AND region IS ?"
                values.append(region)
            if kind is not None:
                where += " AND kind = ?"
                values.append(kind)
            yield from self._select(f"{where} ORDER BY key", *values)

    def alerts(self, parts: list[Part], region: str | None) -> Iterator[Alert]:
        return (event for event in self.events(parts, region, "alert") if type(event) is Alert)

    def standing(self, before: Part, region: str) -> list[Event]:
        """The last events before that part which say how the region and its inputs stood."""
        earlier = "region = ? AND key < ?"
        values = region, before.id * PART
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
        return list(self._select(first, region, (after.id + 1) * PART))

    def latest(self, count: int) -> tuple[list[Alert], list[Rejected]]:
        """The last alerts and refusals, the newest first."""
        newest = f"SELECT * FROM events ORDER BY key DESC LIMIT {_LONGEST_LOOK}"
        found: list[Any] = []
        for kind in ("alert", "refusal"):
            query = f"SELECT {_EVENT} FROM ({newest}) WHERE kind = ? LIMIT ?"
            found.append(list(map(records.read_event, self._execute(query, (kind, count)))))
        return found[0], found[1]

    def alert(self, region: str, alert_id: str) -> tuple[Alert, Alert | None] | None:
        """With the region's next one."""
        key = "SELECT key FROM events WHERE region = ?1 AND id = ?2 ORDER BY key DESC LIMIT 1"
        where = f"region = ?1 AND key >= ({key}) AND kind = 'alert' ORDER BY key LIMIT 2"
        found: list[Any] = [*self._select(where, region, alert_id), None]
        return (found[0], found[1]) if found[0] else None

    def picture(self, region: str, alert_id: str) -> tuple[bytes, float] | None:
        """As `records` packs it, and its time."""
        query = "SELECT picture, until FROM events WHERE region = ? AND id = ? ORDER BY key DESC"
        row = self._execute(f"{query} LIMIT 1", (region, alert_id)).fetchone()
        return row if row and row[0] else None

    def _select(self, where: str, *values: object) -> Iterator[Event]:
        rows = self._execute(f"SELECT {_EVENT} FROM events WHERE {where}", values)
        return map(records.read_event, rows)

    # Labels.

    def stored_corrections(self, region: str | None = None) -> list[StoredCorrection]:
        query = "SELECT * FROM labels WHERE ?1 IS NULL OR region = ?1 ORDER BY rowid"
        return [StoredCorrection(*row) for row in self._execute(query, (region,))]

    def corrections(self, region: str, now: float) -> list[StoredCorrection]:
        """The region's labels, each with its span and the state that should have been."""
        spanning = []
        for label in self.stored_corrections(region):
            if label.alert is None:
                spanning.append(label)
            elif found := self.alert(region, label.alert):
                spanning.append(label.spanning(*found, now))
        return spanning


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
                # Only the daemon imports it for good. An older one may still be using it.
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), FILE_NAME)
                if (folder / FILE_NAME).exists():
                    with History(folder / FILE_NAME) as so_far:
                        so_far.copy_to(path)
                with contextlib.closing(Database(path, math.inf, math.inf)) as copy:
                    complaints = format1.copy_into(folder, copy)
            if path.exists():
                histories.append(stack.enter_context(History(path)))
                histories[-1].complaints.update(dict.fromkeys(complaints))
        if not histories:
            raise InputError(
                f"there is no history in {root}; "
                "pass the daemon's --config, with its state_dir, as the daemon's user"
            )
        yield histories
