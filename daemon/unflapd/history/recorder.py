"""Cuts an engine's trace into pieces for the writer. It runs on the daemon's loop.

An alert is *kept* in the daemon's state, from the commit that publishes it until the history has
it. So neither a slow disk nor a crash loses one. It is handed over right after that commit: any
sooner, and a crash would leave an alert that nobody was sent. It is then waited for, but only for
a moment, so that as a rule it is in the file before it is published.

Other events are written within a second. Readings wait longer, since a commit writes whole pages.
"""

import math
import secrets
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

import msgspec

from unflapd.config import Config
from unflapd.engine import (
    Alert,
    Disputed,
    Engine,
    Event,
    Rejected,
    Restart,
    State,
    Stepped,
    Trace,
    fingerprint,
)
from unflapd.history.corrections import StoredCorrection
from unflapd.history.database import largest_part
from unflapd.history.records import EventRow, alert_row, event_row, pack_picture
from unflapd.history.writer import Writer
from unflapd.payloads.messages import Time

_KEPT = "#history "  # the keys of alerts in the daemon's state
_MOST_KEPT = 10_000  # alerts
# Seconds between writes.
_NEWS_SPACING = 1.0
_READING_SPACING = 15.0
_QUIET_SPACING = 300.0  # with nothing to write, except that the daemon is still listening
_MOST_FRAMES = 20_000  # in one piece
_LARGEST_BACKLOG = 2**24  # bytes
_EVENT_BYTES = 200
_RETRY = 10.0
_LONGEST_PART = 6 * 3600.0
_SNAPSHOT_SPACING, _SNAPSHOT_REGIONS = 600.0, 2000  # with more regions, one would hold up alerts
_PICTURES_AT_ONCE, _PICTURES_A_SECOND = 2000, 100
_REFUSAL_PERIOD, _REFUSALS_A_PERIOD = 60.0, 30
_IN_MEMORY = 3600.0, 2.0**22  # the limits with the history off: seconds and bytes


def history_folder(config: Config) -> Path:
    return config.state_folder / "history"


class _Kept(NamedTuple):
    alerts: list[EventRow]
    writing: Future[None] | None


class _Write(NamedTuple):
    writing: Future[None]
    size: int
    time: float


class Recorder:
    """Give its `trace` to an engine, `start` it, let it `hear` the events, and let it `tick`.

    With the history off, a little is kept in memory for the page, if there is one.
    """

    engine: Engine

    def __init__(
        self,
        config: Config,
        folder: Path,
        share: float = 1.0,
        keep: Callable[[str, bytes | None], None] = lambda key, value: None,
    ) -> None:
        """`share` is of the size limit. `keep` stores a record with the daemon's next commit."""
        self.trace = Trace()
        self.time = 0.0  # the latest that it knows of
        self._folder = folder
        self._share = share
        self._keep = keep
        self._heard: dict[str, list[EventRow]] = {}  # kept, and not yet handed over
        self._kept: dict[str, _Kept] = {}
        self._kept_alerts = 0
        self._writes: deque[_Write] = deque()
        self._backlog = 0
        self._refusals = _Refusals()
        self._pictures = float(_PICTURES_AT_ONCE)
        self._pictured = 0.0
        self._is_started = self._has_connected = False
        self._written_at = self._part_began = self._snapshot_at = -math.inf
        self._part_size = self._frames = 0
        self._settings = ""  # a fingerprint of the sources
        self._recorded_until = 0.0
        self._configure(config)

    def _configure(self, config: Config, after: Writer | None = None) -> None:
        self._config = config
        self.trace.keeps_series = config.keeps_history or config.http.listen is not None
        keep, limit = _IN_MEMORY
        if config.keeps_history:
            keep, limit = config.history, config.history_limit * self._share
        self._longest_part = min(_LONGEST_PART, keep / 48)
        self._largest_part = largest_part(limit)
        self.writer = Writer(self._folder if config.keeps_history else None, keep, limit, after)

    def restore(self, records: Mapping[str, bytes]) -> None:
        """Take the alerts that an earlier process kept."""
        for key, record in records.items():
            if key.startswith(_KEPT):
                self._kept[key] = _Kept(msgspec.msgpack.decode(record, type=list[EventRow]), None)
                self._kept_alerts += len(self._kept[key].alerts)

    def start(self, engine: Engine, time: float) -> None:
        """Once the engine has been restored, and before its first message."""
        self.engine = engine
        self.time = self._recorded_until = time
        self._is_started = True
        if self.trace.notes:  # a step of the time, which must lie before the snapshot that has it
            self._snapshot_at = time
            self._begin_part(None)
        self._begin_part(Restart(time, "started"))

    def reload(self, engine: Engine, time: float) -> None:
        before = self._config
        config = engine.config
        self.time = time
        self.flush(even_if_empty=True)
        self.engine = engine
        if (config.history, config.history_limit) != (before.history, before.history_limit):
            self._configure(config, after=self.writer)
        self._config = config
        self._begin_part(Restart(time, "reloaded"))

    def hear(self, events: list[Event]) -> None:
        """Before they are committed."""
        kinds = set(map(type, events))
        if Alert in kinds and self.writer.path:
            key = _KEPT + secrets.token_hex(6)
            self._heard[key] = [alert_row(event) for event in events if type(event) is Alert]
            self._keep(key, msgspec.msgpack.encode(self._heard[key]))
        if Stepped in kinds and self._is_started:  # so that no part spans the step
            self.flush(even_if_empty=True)
            step = sum(event.seconds for event in events if type(event) is Stepped)
            self.time += step
            self._begin_part(None)

    def tick(self, time: float) -> None:
        """It is now `time`. Call it after each commit, and at least about once a second."""
        self.time = time
        trace = self.trace
        if self._heard and (writing := self.flush()):
            self.writer.wait_briefly(writing)
        spacing = _READING_SPACING if trace.series else _QUIET_SPACING
        if trace.events or trace.notes or self._refusals.are_due(time):
            spacing = _NEWS_SPACING
        is_large = self.engine.stats.frames - self._frames > _MOST_FRAMES
        if is_large or abs(time - self._written_at) >= spacing:
            self.flush(even_if_empty=spacing == _QUIET_SPACING)
        self._collect()
        age = abs(time - self._part_began)
        if self.writer.failed:
            if age > _RETRY and not self._writes:  # or retries would pile up behind a hung disk
                self.flush()
                self._begin_part(Restart(time, "recording", time - self._recorded_until))
        elif self._part_size > self._largest_part or age > self._longest_part:
            self.flush(even_if_empty=True)
            self._begin_part(None)

    def flush(self, even_if_empty: bool = False) -> Future[None] | None:
        """Hand over what has gathered. Even an empty piece says that its part has lasted so far."""
        piece = self.trace.cut()
        self._frames = self.engine.stats.frames
        if not self.trace.keeps_series:
            return None
        rows = self._event_rows(piece)
        if not (rows or piece.series or piece.notes or even_if_empty):
            return None
        writing = self._write(piece, rows)
        for key, alerts in self._heard.items():
            self._kept[key] = _Kept(alerts, writing)
            self._kept_alerts += len(alerts)
        self._heard.clear()
        return writing

    def wait(self) -> None:
        """Until all is written. For whoever makes history faster than a disk takes it."""
        self.flush()
        self.writer.submit(lambda _: None).result()

    def close(self, time: float, patience: float | None = 2.0) -> None:
        if self._is_started:
            self.time = time
            self._is_started = False
            self.trace.events.append(Restart(time, "stopped"))
            self.flush()
        self.writer.close(patience)

    def _write(self, piece: Trace, rows: list[EventRow]) -> Future[None] | None:
        if self._backlog > _LARGEST_BACKLOG:
            self.writer.fail("the disk is too slow")
        if self.writer.failed:
            return None
        size = sum(map(len, piece.series.values())) + _EVENT_BYTES * (len(rows) + 1)
        size += sum(len(row.picture) for row in rows if row.picture)
        time = self._written_at = self.time
        clock = self.engine.clock
        writing = self.writer.submit(lambda database: database.append(piece, rows, time, clock))
        self._writes.append(_Write(writing, size, time))
        self._backlog += size
        self._part_size += size
        return writing

    def _begin_part(self, restart: Restart | None) -> None:
        engine = self.engine
        time = self._part_began = self.time
        clock = engine.clock
        if not self.trace.keeps_series:
            return
        snapshot = None
        is_due = restart or abs(time - self._snapshot_at) > _SNAPSHOT_SPACING
        if is_due and len(engine.regions) <= _SNAPSHOT_REGIONS:
            snapshot = engine.snapshot(backgrounds=False)
            self._snapshot_at = time
        if restart:
            self._settings = fingerprint(engine.config.sources)
            self.trace.events.append(restart)
        settings = self._settings
        self._part_size = 0
        self.writer.reopen()
        self.writer.submit(lambda database: database.begin_part(time, clock, settings, snapshot))
        if unwritten := [key for key, kept in self._kept.items() if not kept.writing]:
            alerts = [alert for key in unwritten for alert in self._kept[key].alerts]
            writing = self.writer.submit(lambda database: database.add_missing(alerts))
            for key in unwritten:
                self._kept[key] = self._kept[key]._replace(writing=writing)
        self.flush()

    def _collect(self) -> None:
        """See what has been written."""
        while self._writes and self._writes[0].writing.done():
            write = self._writes.popleft()
            self._backlog -= write.size
            if not write.writing.exception():
                self._recorded_until = write.time
        for key, (alerts, writing) in list(self._kept.items()):
            if writing and writing.done() and writing.exception():
                self._kept[key] = _Kept(alerts, None)
            elif writing and writing.done():
                self._release(key)
        while self._kept_alerts > _MOST_KEPT:
            self._release(next(iter(self._kept)))

    def _release(self, key: str) -> None:
        self._kept_alerts -= len(self._kept.pop(key).alerts)
        self._keep(key, None)

    def _event_rows(self, piece: Trace) -> list[EventRow]:
        events = piece.events
        for _, note in piece.notes:
            if type(note) is Time and note.connected:
                reason = "reconnected" if self._has_connected else "connected"
                events.append(Restart(note.time, reason, note.away))
                self._has_connected = True
        rows = []
        alerted = None
        for event in events:
            if type(event) is State and event.region == alerted:
                continue  # its alert says the same
            if type(event) is Rejected and not self._refusals.is_new(event):
                continue
            if type(event) is Disputed:
                self._add_label(StoredCorrection.wrong(event.region, event.alert_id, event.time))
            elif row := event_row(event):
                if type(event) is Alert:
                    alerted = event.region
                    self.time = max(self.time, event.decided)
                    if event.picture is not None and self._may_keep_picture(event.decided):
                        row = row._replace(picture=pack_picture(event.picture, event.box))
                rows.append(row)
        if self._refusals.are_due(self.time) or not self._is_started:
            rows += self._refusals.end_period()
        return rows

    def _add_label(self, label: StoredCorrection) -> None:
        self.writer.submit(lambda database: database.add_corrections([label]))

    def _may_keep_picture(self, time: float) -> bool:
        """In a storm of alerts, their pictures would be most of the daemon's work."""
        earned = abs(time - self._pictured) * _PICTURES_A_SECOND
        self._pictures = min(self._pictures + earned, _PICTURES_AT_ONCE)
        self._pictured = time
        if self._pictures < 1:
            return False
        self._pictures -= 1
        return True


class _Refusals:
    """The first of its kind in a period is kept at once, and its repeats are counted."""

    def __init__(self) -> None:
        self._repeats: dict[tuple[str, str], Rejected] = {}
        self._began = 0.0

    def is_new(self, refusal: Rejected) -> bool:
        key = refusal.topic, refusal.reason
        if not self._repeats:
            self._began = refusal.time
        if key not in self._repeats:
            if len(self._repeats) < _REFUSALS_A_PERIOD:
                self._repeats[key] = msgspec.structs.replace(refusal, count=0)
                return True
            key = "", ""
        so_far = self._repeats.get(key) or Rejected("", "other refusals", count=0)
        count = so_far.count + 1
        self._repeats[key] = msgspec.structs.replace(so_far, time=refusal.time, count=count)
        return False

    def are_due(self, time: float) -> bool:
        return bool(self._repeats) and abs(time - self._began) >= _REFUSAL_PERIOD

    def end_period(self) -> list[EventRow]:
        repeats = [event_row(refusal) for refusal in self._repeats.values() if refusal.count]
        self._repeats = {}
        return list(filter(None, repeats))
