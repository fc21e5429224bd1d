"""Draws one region's trace as the document that the page shows, a piece at a time.

A month of a busy region does not fit into memory, so nothing here holds all that it is given:
readings are thinned as they come, and events are sampled. The live page, "what if" and the report
all draw through it.
"""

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
    NearMiss,
    Rejected,
    Restart,
    Rows,
    State,
    Trace,
)
from unflapd.history.corrections import StoredCorrection
from unflapd.history.documents import Document, alert_document, is_worth_listing, refusal_document
from unflapd.history.reading import without_repeats
from unflapd.replay.playback import Sources
from unflapd.web import series
from unflapd.web.level import LevelLine
from unflapd.web.outages import Outages
from unflapd.web.series import Line
from unflapd.web.settings import shown_settings
from unflapd.web.view import Selection, StepFunction, View

_MOST_INPUTS = 64
_ROWS_AT_ONCE = 4096


class _Input(NamedTuple):
    name: str  # of its lane
    input_name: str  # as the engine's events have it
    channel: Channel
    feed: Feed | None  # None if its source has left the config
    line: Line


class Drawing:
    def __init__(
        self, region: str, view: View, feeds: Sequence[Feed], fallback: Feed | None = None
    ) -> None:
        """`fallback` is the source of inputs whose topic leads to none, such as a table's rows."""
        self._region = region
        self._view = view
        self._sources = Sources(feeds)
        self._fallback = fallback
        self._inputs: dict[str, _Input] = {}  # by the name of the lane
        self._switches: set[str] = set()  # inputs that send words for on and off
        self._level = LevelLine(view)
        self._states = StepFunction()
        self._offline = StepFunction()
        self._silences: dict[str, StepFunction] = {}  # by input
        self._outages = Outages()
        self._alerts = Selection[Alert](view)
        self._near_misses = Selection[NearMiss](view)
        self._refusals = Selection[Rejected](view)
        self._restarts = Selection[Restart](view)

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
            self._level.add_stretches(rows)
            return
        input = self._input(channel)
        if (rows["flags"] & Flag.ON_OFF).any():
            self._switches.add(input.name)
        input.line.add(series.reading_points(channel, rows))
        if not channel.timed and len(channel.labels) == 2:
            for excursion in self._level.add_frames(rows):
                if input.feed:
                    reason = excursion.shortfall(input.feed)
                    miss = NearMiss(self._region, excursion.start, excursion.end, reason)
                    self._near_misses.add(miss.time, miss)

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
                case Availability(online=True, time=time):
                    self._offline.add(time, None)
                case Availability(online=False, time=time, reason=reason):
                    self._offline.add(time, "offline", reason)
                case InputHealth(input=name, health=health, time=time, reason=reason):
                    trouble = None if health is Health.LIVE else health.value
                    self._silences.setdefault(name, StepFunction()).add(time, trouble, reason)
                case NearMiss(time=time, until=until) if view.overlaps(time, until):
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

    def document(
        self, now: float = math.inf, corrections: Sequence[StoredCorrection] = ()
    ) -> Document:
        """Ends the drawing."""
        view = self._view
        wrong_ids = {correction.alert for correction in corrections}
        marks = []
        for correction in corrections:
            # One that lies in the future could never be brought into view.
            if view.overlaps(correction.start, correction.end) or correction.start > now:
                marks.append(msgspec.structs.asdict(correction))
        now = min(now, view.end)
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
            "level": self._level.document(now),
            "settings": _settings_documents(feeds),
            "states": view.bands(self._states.bands(now)),
            "gaps": self._gaps(now, feeds),
            "alerts": [alert_document(alert, wrong_ids) for alert in self._alerts.items()],
            "near_misses": list(map(_near_miss_document, self._near_misses.items())),
            "refusals": [refusal_document(refusal) for refusal in self._refusals.items()],
            "restarts": list(map(_restart_document, self._restarts.items())),
            "marks": marks,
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
        name = input_name
        if feed and feed.source.by_label:
            name = channel.input_name
        input = self._inputs.get(name)
        line = Line(self._view.edges)
        if input and (input.channel.kind, input.channel.width) == (channel.kind, channel.width):
            line = input.line  # its model may have changed, but not what a point means
        self._inputs[name] = _Input(name, input_name, channel, feed or self._fallback, line)
        return self._inputs[name]

    def _input_document(self, input: _Input, now: float) -> Document:
        """Its threshold is today's."""
        channel = input.channel
        feed = input.feed
        kind = self._kind_of_lane(input)
        document: Document = input.line.document() | {
            "name": input.name,
            "source": None,
            "role": None,
            "kind": kind,
            "unit": "",
            "threshold": None,
            "hysteresis": None,
            "invert": False,
            "stepped": channel.timed,
            "gaps": [],
        }
        if kind == "evidence":
            document["threshold"] = 0.0
        if input.input_name in self._silences:
            document["gaps"] = self._silences[input.input_name].gaps(self._view, now)
        if feed is None:
            return document

        document["source"] = feed.index
        document["role"] = feed.source.role
        document["invert"] = bool(feed.source.invert)
        document["stepped"] = channel.timed and feed.reports != "triggers"
        if kind == "number":
            document["unit"] = feed.unit
            # With `change_over`, the threshold is for the rise and not for the reading.
            if feed.is_score and not feed.source.change_over:
                document["threshold"] = feed.weighing.threshold
        if document["threshold"] is not None:
            document["hysteresis"] = feed.source.hysteresis
        return document

    def _kind_of_lane(self, input: _Input) -> str:
        channel = input.channel
        if channel.kind == "evidence" and channel.width > 2:
            return "label"
        if channel.kind == "number" and input.name in self._switches:
            return "on_off"
        return channel.kind


def _settings_documents(feeds: list[Feed]) -> list[Document]:
    documents = []
    for feed in feeds:
        if feed.reads_scores or feed.scoring:  # or else "what if" could only refuse
            topic = feed.input_name(feed.source.topic)
            documents.append({"source": feed.index, "topic": topic, "values": shown_settings(feed)})
    return documents


def _near_miss_document(miss: NearMiss) -> Document:
    return {"start": miss.time, "end": miss.until, "reason": miss.reason}


def _restart_document(restart: Restart) -> Document:
    return {"time": restart.time, "reason": restart.reason}


def picture_document(
    values: Floats, shape: Sequence[int], box: Sequence[int] | None, time: float
) -> Document:
    """With no more digits than a heat map needs. `shape` is that of the frame before thinning."""
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=1e-30))
    rounded = values.round(5 - math.ceil(math.log10(largest))).tolist()
    return {"values": rounded, "shape": shape, "box": box, "time": time}
