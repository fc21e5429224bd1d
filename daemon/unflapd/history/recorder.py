"""Watches an engine, and notes all that it takes to show its past and to play it again.

A number is kept as it was read, so that any threshold can be tried on it later. A grid or a vector
is kept as its evidence: a cost for each label. Rows are packed as they come and handed over many
at a time, since this runs for every frame. An alert is handed over at once, with all that led up
to it, so that it is in the file before it is published.
"""

import math
import time
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from functools import lru_cache, partial
from typing import Literal

import msgspec
import numpy as np

from unflap.arrays import Floats, Shape
from unflap.decoding.timed import Change, Rates
from unflapd.config import topics
from unflapd.config.source import CLASSES
from unflapd.engine import Engine, events
from unflapd.engine.feed import Feed, fingerprint
from unflapd.engine.inputs import Input
from unflapd.engine.output import Moment, Observer, Step
from unflapd.engine.pipeline import Pipeline
from unflapd.engine.region import Region
from unflapd.history import entries
from unflapd.history.entries import BLANK, END, MORE, ON_OFF, TIMER, JournalChunk, Restart, Tick
from unflapd.history.labels import Label
from unflapd.history.segments import block
from unflapd.history.writer import DiskWriter, MemoryWriter
from unflapd.messages import Frames, Mark, Message

PICTURE_SIDE = 64  # larger grids are thinned
SETTINGS = "#settings"  # in a snapshot: a fingerprint of the sources

_SPACING = 0.05  # seconds between writes that hold no alert, on average
_BURST = 2.0  # seconds' worth of them may come at once, so a quiet house never has one waiting
_RETRY, _UNWRITTEN_ALERTS = 10.0, 1000  # while writes fail
_DRIFT = 0.25  # of the time against the clock, which means that the clock stood still
_SNAPSHOT_SPACING, _SNAPSHOT_REGIONS = 600.0, 2000  # with more regions, one would hold up alerts
_PICTURES_AT_ONCE, _PICTURES_A_SECOND = 2000, 100
_REFUSAL_PERIOD, _REFUSALS_A_PERIOD = 60.0, 30

_Kind = Literal["number", "on_off", "label", "evidence", "level"]
_Course = tuple[Rates, float] | None
_pack_one, _pack_two = entries.row_packer(1).pack, entries.row_packer(2).pack


def keeps_readings(feed: Feed) -> bool:
    """Rather than evidence."""
    return feed.score is not None or feed.source.model == CLASSES


def selector(feed: Feed) -> str:
    return feed.source.select or feed.source.field or ""


@lru_cache(maxsize=64)
def scoring(feed: Feed) -> str:
    """A fingerprint of all that shapes a grid's evidence. Empty if that is not kept in full."""
    source, model = feed.source, feed.model
    if keeps_readings(feed) or model.transitions.states > len(feed.labels):
        return ""
    scorer = model.replace(penalty=0, lag=0).to_json()
    return str(fingerprint([scorer, source.mask, source.valid_range, source.zones]))


class HistoryRecorder(Observer):
    """`open` it on an engine, pass that engine's events to `hear`, and let it `tick`."""

    engine: Engine

    def __init__(self, writer: DiskWriter | MemoryWriter) -> None:
        self.writer = writer
        self._message = Message("", b"", 0.0, math.nan)  # the last one heard
        self._marks: list[Mark] | None = None  # of its frames
        self._time, self._clock, self._heard_until = time.time(), 0.0, 0.0
        self._ticked: Tick | None = None
        self._connected = self._opened = False
        self._flushed = self._began = self._snapshot_at = -math.inf
        self._pictures, self._pictured = float(_PICTURES_AT_ONCE), 0.0
        self._refusals = _Refusals()
        self._alerts: deque[entries.Published] = deque(maxlen=entries.LISTED)
        self.recent = self._alerts, self._refusals.recent
        self._unwritten: deque[entries.Published] = deque(maxlen=_UNWRITTEN_ALERTS)
        self._start_segment()

    def _start_segment(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._levels: dict[Region, _Course] = {}  # as last written
        self._order = self._size = 0
        self._start_chunk()

    def _start_chunk(self) -> None:
        self._rows: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._chunk = JournalChunk()

    # Its owner's calls.

    def open(
        self, engine: Engine, time: float, reason: Literal["started", "reloaded"] = "started"
    ) -> None:
        """Once the engine has been restored, and before its first message."""
        if self._opened:
            self._write(wait=False)
        if self not in engine.observers:
            engine.observers.append(self)
        held = self._chunk.entries  # what restoring has raised
        self.engine, self._opened, self._ticked = engine, True, None
        self._time, self._clock, self._snapshot_at = time, engine.clock, -math.inf
        self._connected &= reason == "reloaded"
        self._begin(Restart(0, time, engine.clock, reason), held)

    def tick(self, time: float, clock: float) -> None:
        """It is now `time`. Call it after each commit, and at least about once a second."""
        self._mind_pause(time, clock)
        self._chunk.entries += self._refusals.counted(time)
        if not 0 <= time - self._flushed < _SPACING:
            self.flush()

    def flush(self, wait: bool = False) -> None:
        """Hand over what has gathered, and begin a new segment if it is time."""
        if not self._opened:
            return
        self._write(wait)
        writer, age = self.writer, abs(self._time - self._began)
        if writer.failed:
            if age > _RETRY:
                self._snapshot_at = -math.inf
                held, self._unwritten = [*self._unwritten], deque(maxlen=_UNWRITTEN_ALERTS)
                self._begin(Restart(0, self._time, self._clock, "recording"), held)
        elif self._size > writer.largest_journal or (self._size and age > writer.longest_journal):
            self._begin(Tick(0, self._time, self._clock))

    def close(self, time: float) -> None:
        if self._opened:
            self._time = time
            self._chunk.entries += self._refusals.counted(math.inf)
            self._note(Restart(self._order, time, self._clock, "stopped"))
            self._write(wait=False)
        self.writer.close()

    def hear(self, batch: list[events.Event]) -> None:
        found, alerted = self._chunk.entries, None
        for event in batch:
            if type(event) is events.Alert:
                found.append(alert := published(event, self._keep_picture(event)))
                self._alerts.append(alert)
                alerted, self._time = event.region, max(self._time, event.decided)
            elif type(event) is events.State:
                if event.region != alerted:
                    found.append(entries.Changed(event.region, event.since, event.state))
            else:
                self._hear_other(event)
        if alerted is not None:
            self.flush(wait=True)

    def _hear_other(self, event: events.Event) -> None:
        found = self._chunk.entries
        match event:
            case events.Availability(region, online, when):
                found.append(entries.Online(region, when or self._time, online))
            case events.Missed(region, when, until, reason):
                found.append(entries.NearMiss(region, when, until, reason))
            case events.Forgotten(region):
                found.append(entries.Changed(region, self._time, None))
            case events.Rejected():
                found += self._refusals.take(event)
            case events.Disputed(region, alert, when):
                self.writer.later(partial(self.writer.labels.add, Label.wrong(region, alert, when)))

    # For the page.

    @property
    def present(self) -> Tick:
        self._catch_up()
        return Tick(self._order, self._time, self._clock)

    @property
    def now(self) -> float:
        return max(self.present.time, time.time())

    def topics(self, name: str) -> set[str]:
        region = self.engine.regions.get(name)
        own = [each.topic for each in region.inputs] if region else []
        return {topic for topic in own if topics.LABEL not in topic}

    # The engine's calls.

    def heard(self, region: Region, input: Input, message: Message, frames: Frames) -> None:
        self._message, self._marks, feed = message, frames.marks, input.feed
        if feed.score is None and feed.source.model != CLASSES:
            if (region.decoder or feed.timed) and frames.costs is None and frames.missing:
                blank = np.full((len(frames.values), len(feed.labels)), np.nan)
                self._add(input, "evidence", blank, BLANK)
            return
        values = frames.values
        number = self._numbers.get((input, message.topic))
        if number is not None and values.shape == (1,) and not frames.marks:
            flags = message.qos | message.retained << 2 | message.stale << 3 | frames.on_off << 4
            self._rows[1] += _pack_one(
                number, self._order, message.time, message.clock, message.waited, flags,
                values.item(0),
            )  # fmt: skip
            self._order += 1
            return
        kind: _Kind = "label" if values.ndim > 1 else "on_off" if frames.on_off else "number"
        width = math.prod(feed.shape or ())  # a bare `nan` stands for a whole missing reading
        table = np.broadcast_to(values.reshape(len(values), -1), (len(values), width))
        self._add(input, kind, table, ON_OFF * frames.on_off)
        if region.decoder and region not in self._levels:  # all that follows may be repeats
            self._add_level(region, message.time, message.clock)

    def weighed(self, region: Region, input: Input, costs: Floats) -> None:
        if not keeps_readings(input.feed):
            self._add(input, "evidence", _by_label(input.feed, costs), 0)

    def decoded(self, pipeline: Pipeline, step: Step) -> None:
        if keeps_readings(pipeline.feed):
            return
        costs = _by_label(pipeline.feed, step.costs)
        width, numbers, order = costs.shape[1], self._numbers, self._order
        regions, rows, pack = pipeline.regions, self._rows[width], entries.row_packer(width).pack
        frames = zip(
            step.rows.tolist(), step.stamps, step.clocks.tolist(), costs.tolist(), strict=True
        )
        for row, (when, mark), clock, own in frames:
            if (number := numbers.get(regions[row])) is None:
                region = regions[row]
                number = self._declare(region, region, region.inputs[0], "evidence", width)
            rows += pack(number, order, when, clock, 0.0, END | 1 if mark.end else 1, *own)
            order += 1
        self._order = order

    def stretched(
        self, region: Region, moment: Moment, clock: float, changes: list[Change]
    ) -> None:
        if changes or _course(region) != self._levels.get(region, False):
            self._add_level(region, moment[0], clock)

    def told(self, message: Message) -> None:
        self._message = message
        self._note(
            entries.Told(
                self._order, message.time, message.clock, message.topic, message.payload[:1024],
                _flags(message), message.waited,
            )
        )  # fmt: skip

    def resumed(self, time: float, clock: float) -> None:
        self._mind_pause(time, clock)
        away = time - self._heard_until
        reason: Literal["connected", "reconnected"]
        reason = "reconnected" if self._connected else "connected"
        self._note(Restart(self._order, time, clock, reason, away))
        self._connected = True
        for region in self.engine.regions.values():
            if region.decoder and region.decoder.paths:  # its level has stood still meanwhile
                self._add_level(region, time, clock)

    # Rows and notes.

    def _add(self, input: Input, kind: _Kind, table: Floats, flags: int) -> None:
        """The rows (N, width) of the message that was just heard."""
        message, width = self._message, table.shape[1]
        if (number := self._numbers.get(key := (input, message.topic))) is None:
            number = self._declare(key, input.region, input, kind, width, message.topic)
        flags |= _flags(message)
        marks = self._marks
        for place, values in enumerate(table.tolist()):
            own = flags | MORE * (place + 1 < len(table)) | END * bool(marks and marks[place].end)
            self._rows[width] += entries.row_packer(width).pack(
                number, self._order, message.time, message.clock, message.waited, own, *values
            )
            self._order += 1

    def _add_level(self, region: Region, time: float, clock: float) -> None:
        decoder = region.decoder
        assert decoder
        self._levels[region] = _course(region)
        if (number := self._numbers.get(region.name)) is None:
            number = self._declare(region.name, region, None, "level", 2)
        level = decoder.level(clock)
        slope = decoder.rates[0] - decoder.rates[1] if decoder.paths else 0.0
        flags = 0 if clock == self._message.clock else TIMER
        self._rows[2] += _pack_two(number, self._order, time, clock, 0.0, flags, level, slope)
        self._order += 1

    def _declare(
        self, key: Hashable, region: Region, input: Input | None, kind: _Kind, width: int,
        topic: str | None = None,
    ) -> int:  # fmt: skip
        number = self._numbers[key] = len(self._numbers)
        what: tuple[str, str, str, Shape] = "", "", "", ()
        if input:
            what = topic or input.topic, selector(input.feed), scoring(input.feed), input.shape
        timed = bool(region.decoder or region.feed.timed or kind == "on_off")
        self._chunk.entries.append(
            entries.Channel(
                region.name, number, kind, width, *what, region.labels, timed, region.state,
                region.since,
            )
        )  # fmt: skip
        return number

    def _note(self, note: entries.AnyNote) -> None:
        self._chunk.notes.append(note)
        self._order += 1

    def _mind_pause(self, time: float, clock: float) -> None:
        """Timers that a replay runs late would be dated after the pause, and not before it."""
        last = self._ticked
        if last is None or clock > last.clock:
            self._heard_until = last.time + clock - last.clock if last else time
            if abs(time - self._heard_until) > _DRIFT:
                self._note(Tick(self._order, self._heard_until, clock))
        self._ticked = Tick(0, time, clock)
        self._time, self._clock = time, clock

    def _keep_picture(self, alert: events.Alert) -> bool:
        """In a storm of alerts, their pictures would be most of the daemon's work."""
        if (picture := alert.picture) is None:
            return False
        earned = abs(alert.decided - self._pictured) * _PICTURES_A_SECOND
        self._pictures = min(self._pictures + earned, _PICTURES_AT_ONCE)
        self._pictured = alert.decided
        if self._pictures < 1:
            return False
        self._pictures -= 1
        self._chunk.pictures.append(_picture_of(alert, picture))
        return True

    # Writing.

    def _catch_up(self) -> None:
        if self._message.clock > self._clock:
            self._time, self._clock = self._message.time, self._message.clock

    def _write(self, wait: bool) -> None:
        chunk = self._chunk
        if self._rows or chunk.entries or chunk.notes:
            self._catch_up()
            chunk.time, chunk.clock, chunk.rows = self._time, self._clock, self._rows
            written = block(chunk)
            self._start_chunk()
            self._size += len(written)
            self._flushed = min(max(self._flushed + _SPACING, self._time - _BURST), self._time)
            self.writer.write(written, wait)
            if self.writer.failed:
                self._unwritten += [e for e in chunk.entries if type(e) is entries.Published]

    def _begin(self, first: entries.AnyNote, held: Sequence[entries.Entry] = ()) -> None:
        self.writer.begin()
        self._start_segment()
        self._began, self._message = self._time, Message("", b"", 0.0, math.nan)
        self._note(first)
        self._chunk.entries += held
        due = abs(self._time - self._snapshot_at) > _SNAPSHOT_SPACING
        if due and len(self.engine.regions) <= _SNAPSHOT_REGIONS:
            self._snapshot_at = self._time
            settings = str(fingerprint(self.engine.config.sources)).encode()
            self._chunk.snapshot = self.engine.snapshot(backgrounds=False) | {SETTINGS: settings}
        self._write(wait=bool(held))
        self._size = 0


class _Refusals:
    """The first of its kind in a period is kept at once, and its repeats are counted."""

    def __init__(self) -> None:
        self._repeats: dict[tuple[str, str], entries.Refused] = {}
        self._began = 0.0
        self.recent: deque[entries.Refused] = deque(maxlen=entries.LISTED)

    def take(self, event: events.Rejected) -> list[entries.Refused]:
        refusal = entries.Refused(event.region or "", event.time, event.topic, event.reason)
        key = event.topic, event.reason
        if not self._repeats:
            self._began = event.time
        if key not in self._repeats:
            if len(self._repeats) < _REFUSALS_A_PERIOD:
                self._repeats[key] = msgspec.structs.replace(refusal, count=0)
                self.recent.append(refusal)
                return [refusal]
            key = "", ""
            self._repeats.setdefault(key, entries.Refused("", 0.0, "", "other refusals", 0))
        self._repeats[key].count += 1
        self._repeats[key].time = event.time
        return []

    def counted(self, time: float) -> list[entries.Refused]:
        if not self._repeats or 0 <= time - self._began < _REFUSAL_PERIOD:
            return []
        repeats, self._repeats = self._repeats, {}
        counted = [refusal for refusal in repeats.values() if refusal.count]
        self.recent += counted
        return counted


def published(alert: events.Alert, picture: bool = False) -> entries.Published:
    return entries.Published(
        alert.region, alert.id, alert.episode, alert.state, alert.previous, alert.time,
        alert.decided, alert.lasted, alert.reason, alert.forced, alert.muted, alert.frame, picture,
        alert.mark.seq, alert.mark.ts,
    )  # fmt: skip


def thin_grid(frame: Floats) -> Floats:
    down, across = frame.shape
    return frame[:: math.ceil(down / PICTURE_SIDE), :: math.ceil(across / PICTURE_SIDE)]


def _picture_of(alert: events.Alert, frame: Floats) -> entries.Picture:
    with np.errstate(over="ignore"):
        thinned = thin_grid(frame).astype("<f4")
    return entries.Picture(
        alert.region, alert.id, alert.decided, frame.shape, thinned.shape, thinned.tobytes(),
        alert.box,
    )  # fmt: skip


def _course(region: Region) -> _Course:
    """What a timed region's level follows: its rates and its credit, or None at rest."""
    decoder = region.decoder
    return (decoder.rates, region.credited) if decoder and decoder.paths else None


def _flags(message: Message) -> int:
    return message.qos | entries.RETAINED * message.retained | entries.STALE * message.stale


def _by_label(feed: Feed, costs: Floats) -> Floats:
    """`places` has nine states for each pixel, so only its margin is kept."""
    if costs.shape[1] == len(feed.labels):
        return costs
    return np.column_stack([feed.model.margin(costs), np.zeros(len(costs))])
