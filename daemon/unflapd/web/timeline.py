"""Draws one region's trace as the document that the page shows, a piece at a time."""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter, itemgetter
from typing import NamedTuple

import msgspec
import numpy as np

from unflap.arrays import Floats
from unflapd.engine import (
    Alert,
    Availability,
    Channel,
    Event,
    Feed,
    Flag,
    Forgotten,
    Health,
    InputHealth,
    Missed,
    Rejected,
    Restart,
    Rows,
    State,
    Trace,
)
from unflapd.history.corrections import StoredCorrection
from unflapd.history.documents import alert_document, is_worth_listing, refusal_document
from unflapd.history.reading import without_repeats
from unflapd.replay.playback import Sources
from unflapd.text.phrases import counted
from unflapd.web import series
from unflapd.web.outages import Outages
from unflapd.web.series import Line
from unflapd.web.settings import shown_settings
from unflapd.web.view import Changes, Document, Sample, View

_MOST_INPUTS = 64
_ROWS_AT_ONCE = 4096
_LONGEST_RISE = 10_000  # frames of a near miss


class _Input(NamedTuple):
    name: str  # of its lane
    input_name: str  # as the engine's events have it
    channel: Channel
    feed: Feed | None  # None if its source has left the config
    line: Line


class Drawing:
    def __init__(
        self, region: str, view: View, feeds: Sequence[Feed], own: Feed | None = None
    ) -> None:
        """`own` is the source of inputs whose topic leads to none, as with the rows of a table."""
        self._region = region
        self._view = view
        self._sources = Sources(feeds)
        self._own = own
        self._inputs: dict[str, _Input] = {}  # by the name of the lane
        self._switches: set[str] = set()  # inputs that send words for on and off
        self._level: Line | None = None
        self._last_level: Rows | None = None  # is drawn once the next row says where it ends
        self._rise: Rows | None = None  # the frames since the level was last at rest
        self._states = Changes()
        self._offline = Changes()
        self._silences: dict[str, Changes] = {}  # by input
        self._outages = Outages()
        self._alerts = Sample[Alert](view)
        self._near_misses = Sample[Missed](view)
        self._refusals = Sample[Rejected](view)
        self._restarts = Sample[Restart](view)

    def add_series(self, trace: Trace) -> None:
        for channel in trace.series:
            if channel.region == self._region:
                rows = trace.rows(channel)
                for start in range(0, len(rows), _ROWS_AT_ONCE):
                    self.add_rows(channel, rows[start : start + _ROWS_AT_ONCE])

    def add_rows(self, channel: Channel, rows: Rows) -> None:
        rows = without_repeats(rows)
        if not len(rows):
            return
        if channel.kind == "level":
            self._add_stretches(rows)
            return
        input = self._input(channel)
        if (rows["flags"] & Flag.ON_OFF).any():
            self._switches.add(input.name)
        input.line.add(series.reading_points(channel, rows))
        if not channel.timed and len(channel.labels) == 2:
            self._add_frame_levels(input, rows[~np.isnan(rows["level"])])

    def add_events(self, events: Iterable[Event]) -> None:
        """The region's own, and restarts."""
        view = self._view
        for event in events:
            match event:
                case Alert(state=state, previous=previous, time=time, lasted=lasted):
                    if not self._states and previous and lasted:
                        self._states.add(time - lasted, previous)
                    self._states.add(time, state)
                    if view.overlaps(time, event.decided):
                        self._alerts.add(time, event)
                case State(state=state, since=since):
                    self._states.add(since, state)
                case Forgotten(time=time):
                    self._states.add(time, None)
                case Availability(online=online, time=time, reason=reason):
                    self._offline.add(time, None if online else "offline", reason)
                case InputHealth(input=name, health=health, time=time, reason=reason):
                    silences = self._silences.setdefault(name, Changes())
                    silences.add(time, None if health is Health.LIVE else health.value, reason)
                case Missed(time=time, until=until) if view.overlaps(time, until):
                    self._near_misses.add(time, event)
                case Rejected(time=time) if view.overlaps(time, time):
                    self._refusals.add(time, event)
                case Restart():
                    self._add_restart(event)

    def add_outage(self, start: float, now: float) -> None:
        """One that is not over: the daemon has had no broker since `start`."""
        self._outages.add_open(start, now)

    def add_stop(self, time: float) -> None:
        """The daemon is known to have run until then. After a crash, no event says so."""
        self._outages.add(Restart(time, "stopped"))

    @property
    def has_state(self) -> bool:
        return bool(self._states)

    def document(self, now: float = math.inf, marks: Sequence[StoredCorrection] = ()) -> Document:
        """Ends the drawing."""
        view = self._view
        wrong = {mark.alert for mark in marks}
        # A mark that lies in the future could never be brought into view.
        marks = [mark for mark in marks if view.overlaps(mark.start, mark.end) or mark.start > now]
        now = min(now, view.end)
        if self._last_level is not None:
            self._draw_level(series.level_points(self._last_level, now, math.inf))
        inputs = list(self._inputs.values())[-_MOST_INPUTS:]
        feeds = sorted({input.feed for input in inputs if input.feed}, key=attrgetter("index"))
        return {
            "region": self._region,
            "start": view.start,
            "end": view.end,
            "now": now,
            "axis": "time",
            "labels": inputs[-1].channel.labels if inputs else [],
            "timed": any(input.channel.timed for input in inputs),
            "inputs": [self._input_document(input, now) for input in inputs],
            "level": self._level and self._level.document(after=1),
            "settings": [
                {
                    "source": feed.index,
                    "topic": feed.input_name(feed.source.topic),
                    "values": shown_settings(feed),
                }
                for feed in feeds
                if feed.reads_scores or feed.scoring  # or else "what if" could only refuse
            ],
            "states": view.bands(self._states.bands(now)),
            "gaps": self._gaps(now, feeds),
            "alerts": [alert_document(alert, wrong) for alert in self._alerts.items()],
            "near_misses": [
                {"start": miss.time, "end": miss.until, "reason": miss.reason}
                for miss in self._near_misses.items()
            ],
            "refusals": [refusal_document(refusal) for refusal in self._refusals.items()],
            "restarts": [
                {"time": restart.time, "reason": restart.reason}
                for restart in self._restarts.items()
            ],
            "marks": [msgspec.structs.asdict(mark) for mark in marks],
            "totals": {
                "alerts": self._alerts.total,
                "near_misses": self._near_misses.total,
                "refusals": self._refusals.total,
                "restarts": self._restarts.total,
            },
        }

    def _gaps(self, now: float, feeds: list[Feed]) -> list[Document]:
        outages = self._outages.gaps(self._view)
        if feeds and all(feed.source.entity for feed in feeds):
            # Entities need no broker, and catch up from Home Assistant's recorder.
            outages = [gap for gap in outages if gap["reason"] == "not recorded"]
        gaps = self._offline.gaps(self._view, now) + outages
        return sorted(gaps, key=itemgetter("start"))

    def _add_restart(self, restart: Restart) -> None:
        self._outages.add(restart)
        if is_worth_listing(restart) and self._view.overlaps(restart.time, restart.time):
            self._restarts.add(restart.time, restart)

    # Inputs.

    def _input(self, channel: Channel) -> _Input:
        feed = self._sources.find(channel)
        # Each label's topic has a lane of its own. Other topics of one input share one.
        input_name = channel.input_name
        if feed:
            input_name = feed.input_name(feed.source.input_topic(channel.topic))
        name = channel.input_name if feed and feed.source.by_label else input_name
        input = self._inputs.get(name)
        line = Line(self._view.edges)
        if input and (input.channel.kind, input.channel.width) == (channel.kind, channel.width):
            line = input.line  # its model may have changed, but not what a point means
        self._inputs[name] = _Input(name, input_name, channel, feed or self._own, line)
        return self._inputs[name]

    def _input_document(self, input: _Input, now: float) -> Document:
        """Its threshold is today's."""
        name, input_name, channel, feed, line = input
        kind: str = "label" if channel.kind == "evidence" and channel.width > 2 else channel.kind
        if kind == "number" and name in self._switches:
            kind = "on_off"
        threshold = 0.0 if kind == "evidence" else None
        # With `change_over`, the threshold is for the rise and not for the reading.
        if kind == "number" and feed and feed.is_score and not feed.source.change_over:
            threshold = feed.weighing.threshold
        silences = self._silences.get(input_name)
        return line.document() | {
            "name": name,
            "source": feed and feed.index,
            "role": feed and feed.source.role,
            "kind": kind,
            "unit": feed.unit if feed and kind == "number" else "",
            "threshold": threshold,
            "hysteresis": feed.source.hysteresis if feed and threshold is not None else None,
            "invert": bool(feed and feed.source.invert),
            "stepped": channel.timed and not (feed and feed.reports == "triggers"),
            "gaps": silences.gaps(self._view, now) if silences else [],
        }

    # The level.

    def _draw_level(self, points: series.Points) -> None:
        self._level = self._level or Line(self._view.edges)
        self._level.add(points)

    def _add_stretches(self, rows: Rows) -> None:
        if self._last_level is not None:
            rows = np.concatenate([self._last_level, rows])
        self._last_level = rows[-1:].copy()
        if len(rows) > 1:
            self._draw_level(series.level_points(rows[:-1], rows["time"][-1], rows["clock"][-1]))

    def _add_frame_levels(self, input: _Input, rows: Rows) -> None:
        """A near miss is a rise from one end that falls back before it reaches the other."""
        if not len(rows):
            return
        self._draw_level(series.points_of(rows["time"], rows["level"].round(3)))
        if self._rise is not None and self._rise.dtype == rows.dtype:
            rows = np.concatenate([self._rise, rows])
        levels = rows["level"]
        rests = np.flatnonzero((levels == 0) | (levels == 1))
        self._rise = rows[rests[-1] :][-_LONGEST_RISE:].copy() if len(rests) else None
        sequences = np.cumsum(rows["flags"] & Flag.END > 0)
        left, back = rests[:-1], rests[1:]
        falls_back = (back > left + 1) & (levels[left] == levels[back])
        falls_back &= sequences[back - 1] == np.r_[0, sequences][left]
        for first, stop in zip(left[falls_back].tolist(), back[falls_back].tolist(), strict=True):
            start = rows["time"].item(first + 1)
            end = rows["time"].item(stop)
            if input.feed and self._view.overlaps(start, end):
                reason = _shortfall(input.feed, levels[first:stop].tolist())
                self._near_misses.add(start, Missed(self._region, start, end, reason))


def picture_document(
    values: Floats, shape: Sequence[int], box: Sequence[int] | None, time: float
) -> Document:
    """With no more digits than a heat map needs. `shape` is that of the frame before thinning."""
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=1e-30))
    rounded = values.round(5 - math.ceil(math.log10(largest))).tolist()
    return {"values": rounded, "shape": shape, "box": box, "time": time}


def _shortfall(feed: Feed, levels: list[float]) -> str:
    """`levels` begin with the last at rest."""
    distances = [abs(level - levels[0]) for level in levels]
    peak = max(distances)
    frames = distances.index(peak)
    needed = max(math.ceil(min(frames / peak, 1e9)), frames + 1)
    seen = feed.phrase(int(not levels[0]))
    return f"{seen} for {counted(frames, 'frame')}; it needs {needed} like that"
