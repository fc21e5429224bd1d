"""Cuts an engine's trace into pieces for the writer. It runs on the daemon's loop.

An alert is handed over right after the commit that publishes it: any sooner, and a crash would
leave an alert that nobody was sent. It is then waited for, but only for a moment, so that as a
rule it is in the file before it is published. `unwritten` covers the exceptions.

Other events are written within a second. Readings wait longer, because many of them compress
better together.

Ages are taken without their sign, since the system's time may be set back.
"""

import math
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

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
from unflapd.history.database import Opening, largest_part, rough_size
from unflapd.history.records import EventRow, alert_row, event_row, pack_picture, refusal_row
from unflapd.history.throttling import PictureAllowance, RefusalCounter
from unflapd.history.unwritten import StoreRecord, UnwrittenAlerts
from unflapd.history.writer import Writer
from unflapd.payloads.messages import Time

# Seconds between pieces.
_EVENT_SPACING = 1.0
_READING_SPACING = 15.0
_QUIET_SPACING = 60.0  # with nothing to write, except that the daemon is still listening

_MOST_FRAMES = 20_000  # in one piece
_LARGEST_BACKLOG = 2**26  # bytes: enough for 100,000 regions that all speak at once
_RETRY_SPACING = 10.0
_LONGEST_PART = 6 * 3600.0
_FEWEST_PARTS = 48  # so that deleting the oldest takes little of the history
_SNAPSHOT_SPACING = 600.0
_MOST_SNAPSHOT_REGIONS = 2000  # with more, taking one would hold up alerts
# The limits with the history off.
_SECONDS_IN_MEMORY = 3600.0
_BYTES_IN_MEMORY = 2.0**22


def history_folder(config: Config) -> Path:
    return config.state_folder / "history"


class _Write(NamedTuple):
    writing: Future[None]
    size: int
    time: float


class Recorder:
    """Give its `trace` to an engine, `start` it, let it `hear` the events, and let it `tick`.

    With the history off, a little is held in memory for the page, if there is one.
    """

    engine: Engine

    def __init__(
        self,
        config: Config,
        folder: Path,
        share: float = 1.0,
        keep: StoreRecord = lambda key, value: None,
    ) -> None:
        """`share` is of the size limit. `keep` stores a record with the daemon's next commit."""
        self.trace = Trace()
        self.time = 0.0  # the latest that it knows of
        self._folder = folder
        self._share = share
        self._unwritten = UnwrittenAlerts(keep)
        self._refusals = RefusalCounter()
        self._pictures = PictureAllowance()
        self._is_started = False
        self._has_connected = False
        self._settings = ""  # a fingerprint of the sources

        self._writes: deque[_Write] = deque()  # under way
        self._backlog = 0  # their bytes
        self._recorded_until = 0.0  # the time of the last one that succeeded
        self._written_at = -math.inf
        self._frames_at_flush = 0
        self._part_began = -math.inf
        self._part_size = 0
        self._snapshot_at = -math.inf
        self._configure(config)

    def _configure(self, config: Config, after: Writer | None = None) -> None:
        self._config = config
        self.trace.keeps_series = config.keeps_history or config.http.listen is not None
        if config.keeps_history:
            folder = self._folder
            retention: float = config.history
            limit = config.history_limit * self._share
        else:
            folder = None
            retention = _SECONDS_IN_MEMORY
            limit = _BYTES_IN_MEMORY
        self._longest_part = min(_LONGEST_PART, retention / _FEWEST_PARTS)
        self._largest_part = largest_part(limit)
        self.writer = Writer(folder, retention, limit, after)

    def restore(self, records: Mapping[str, bytes]) -> None:
        """Take the alerts that an earlier process left unwritten."""
        self._unwritten.restore(records)

    def start(self, engine: Engine, time: float) -> None:
        """Once the engine has been restored, and before its first message."""
        self.engine = engine
        self.time = time
        self._recorded_until = time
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
            self._unwritten.add([alert_row(event) for event in events if type(event) is Alert])
        if Stepped in kinds and self._is_started:  # so that no part spans the step
            self.flush(even_if_empty=True)
            self.time += sum(event.seconds for event in events if type(event) is Stepped)
            self._begin_part(None)

    def tick(self, time: float) -> None:
        """It is now `time`. Call it after each commit, and at least about once a second."""
        self.time = time
        if self._unwritten.has_new:
            writing = self.flush()
            if writing:
                self.writer.wait_briefly(writing)
        if self._is_flush_due():
            self.flush(even_if_empty=self._is_quiet())
        self._collect_writes()

        part_age = abs(time - self._part_began)
        if self.writer.failed:
            # Only once no write is under way, or retries would pile up behind a hung disk.
            if part_age > _RETRY_SPACING and not self._writes:
                self.flush()
                self._begin_part(Restart(time, "recording", time - self._recorded_until))
        elif self._part_size > self._largest_part or part_age > self._longest_part:
            self.flush(even_if_empty=True)
            self._begin_part(None)

    def flush(self, even_if_empty: bool = False) -> Future[None] | None:
        """Hand over what has gathered. Even an empty piece says that its part has lasted so far."""
        trace = self.trace.cut()
        self._frames_at_flush = self.engine.stats.frames
        if not self.trace.keeps_series:
            return None
        rows = self._event_rows(trace)
        if not (rows or trace.series or trace.notes or even_if_empty):
            return None
        writing = self._write(trace, rows)
        self._unwritten.hand_over(writing)
        return writing

    def wait(self) -> None:
        """Until all is written. For whoever makes history faster than a disk takes it."""
        self.flush()
        self.writer.submit(lambda _: None).result()

    def close(self, time: float, patience: float | None = 2.0) -> None:
        """Wait for the writer for at most `patience` seconds."""
        if self._is_started:
            self.time = time
            self._is_started = False
            self.trace.events.append(Restart(time, "stopped"))
            self.flush()
        self.writer.close(patience)

    def _has_events(self) -> bool:
        return bool(self.trace.events or self.trace.notes) or self._refusals.is_due(self.time)

    def _is_quiet(self) -> bool:
        return not (self.trace.series or self._has_events())

    def _is_flush_due(self) -> bool:
        if self.engine.stats.frames - self._frames_at_flush > _MOST_FRAMES:
            return True
        waited = abs(self.time - self._written_at)
        if self._has_events():
            return waited >= _EVENT_SPACING
        if self.trace.series:
            return waited >= _READING_SPACING
        return waited >= _QUIET_SPACING

    def _write(self, trace: Trace, rows: list[EventRow]) -> Future[None] | None:
        if self._backlog > _LARGEST_BACKLOG:
            self.writer.fail("the disk is too slow")
        if self.writer.failed:
            return None
        size = rough_size(trace.series.values(), rows)
        time = self.time
        clock = self.engine.clock
        writing = self.writer.submit(lambda database: database.append(trace, rows, time, clock))
        self._writes.append(_Write(writing, size, time))
        self._written_at = time
        self._backlog += size
        self._part_size += size
        return writing

    def _collect_writes(self) -> None:
        while self._writes and self._writes[0].writing.done():
            write = self._writes.popleft()
            self._backlog -= write.size
            if not write.writing.exception():
                self._recorded_until = write.time
        self._unwritten.release_written()

    def _begin_part(self, restart: Restart | None) -> None:
        engine = self.engine
        self._part_began = self.time
        if not self.trace.keeps_series:
            return
        snapshot = None
        wants_snapshot = restart or abs(self.time - self._snapshot_at) > _SNAPSHOT_SPACING
        if wants_snapshot and len(engine.regions) <= _MOST_SNAPSHOT_REGIONS:
            snapshot = engine.snapshot(backgrounds=False)
            self._snapshot_at = self.time
        if restart:
            self._settings = fingerprint(engine.config.sources)
            self.trace.events.append(restart)
        opening = Opening(self.time, engine.clock, self._settings, snapshot)
        self._part_size = 0
        self.writer.reopen()
        self.writer.submit(lambda database: database.begin_part(opening))
        self._unwritten.retry(self._add_missing)
        self.flush()

    def _add_missing(self, alerts: list[EventRow]) -> Future[None]:
        return self.writer.submit(lambda database: database.add_missing(alerts))

    def _event_rows(self, trace: Trace) -> list[EventRow]:
        rows = []
        alerted_region = None
        for event in trace.events + self._connections(trace):
            if type(event) is Alert:
                alerted_region = event.region
                self.time = max(self.time, event.decided)
                rows.append(self._alert_row(event))
            elif type(event) is State and event.region == alerted_region:
                continue  # its alert says the same
            elif type(event) is Rejected:
                if self._refusals.admit(event):
                    rows.append(refusal_row(event))
            elif type(event) is Disputed:
                self._mark_wrong(event)
            elif row := event_row(event):
                rows.append(row)
        if self._refusals.is_due(self.time) or not self._is_started:
            rows += map(refusal_row, self._refusals.end_period())
        return rows

    def _connections(self, trace: Trace) -> list[Event]:
        """The engine only notes them, but they are listed like restarts."""
        restarts: list[Event] = []
        for _, note in trace.notes:
            if type(note) is Time and note.connected:
                reason = "reconnected" if self._has_connected else "connected"
                restarts.append(Restart(note.time, reason, note.away))
                self._has_connected = True
        return restarts

    def _alert_row(self, alert: Alert) -> EventRow:
        row = alert_row(alert)
        if alert.picture is not None and self._pictures.take(alert.decided):
            return row._replace(picture=pack_picture(alert.picture, alert.box))
        return row

    def _mark_wrong(self, dispute: Disputed) -> None:
        correction = StoredCorrection.wrong(dispute.region, dispute.alert_id, dispute.time)
        self.writer.submit(lambda database: database.add_corrections([correction]))
