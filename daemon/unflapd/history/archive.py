"""Questions to the history, answered from as few segments as will do."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from unflap.arrays import Floats
from unflapd.history import series
from unflapd.history.entries import (
    Changed,
    Channel,
    ChannelKey,
    Entry,
    Online,
    Overview,
    Picture,
    Published,
    Refused,
    Restart,
    Rows,
)
from unflapd.history.segments import OVERVIEW_BUCKETS, Segment, read_folder, read_journal
from unflapd.history.series import Points

_LONGEST_WAIT = 86400.0  # looked through for an alert that is dated back into a span
_NOTABLE_PAUSE = 2.0
_NO_EDGES = np.empty(0)

Location = Path | list[bytes]  # a folder, or journals in memory


class Band(NamedTuple):
    start: float
    end: float
    what: str | None  # a state, or the reason for a gap


@dataclass
class Trace:
    """What is known of one region in a span, and just around it."""

    inputs: dict[ChannelKey, Channel] = field(default_factory=dict)  # as last declared
    points: dict[ChannelKey, Points] = field(default_factory=dict)
    complete: bool = True  # every point is one reading
    entries: list[Entry] = field(default_factory=list)
    restarts: list[Restart] = field(default_factory=list)
    outages: list[Band] = field(default_factory=list)

    def states(self, end: float) -> list[Band]:
        """As published, in order."""
        changes: list[tuple[float, str | None]] = []
        for entry in self.entries:
            if isinstance(entry, Published | Changed):
                changes.append((entry.time, entry.state))
            elif isinstance(entry, Channel) and entry.state and not changes:
                changes.append((entry.since, entry.state))
        return runs(changes, end)

    def offline(self, end: float) -> list[Band]:
        changes = [
            (entry.time, None if entry.online else "offline")
            for entry in self.entries
            if isinstance(entry, Online)
        ]
        return [span for span in runs(changes, end) if span.what]


def runs(changes: Sequence[tuple[float, str | None]], end: float) -> list[Band]:
    """From each change to the next that differs."""
    firsts = [next(same) for _, same in groupby(changes, lambda change: change[1])]
    return [
        Band(start, max(start, stop), what)
        for (start, what), (stop, _) in pairwise([*firsts, (end, None)])
    ]


class Archive:
    """One engine's history, as it was when it was opened."""

    def __init__(self, location: Location) -> None:
        self.complaints: dict[str, None] = {}  # about files that were left out
        if isinstance(location, Path):
            self.segments = read_folder(location, self._complain)
        else:
            self.segments = list(filter(None, map(read_journal, location)))

    @classmethod
    def all_in(cls, root: Path) -> dict[Path, Self]:
        """A daemon's, or those of a worker's partitions, by their folders."""
        folders = [root, *sorted(each for each in root.glob("partition-*") if each.is_dir())]
        return {folder: cls(folder) for folder in folders}

    def _complain(self, path: Path, error: Exception) -> None:
        self.complaints[f"skipped {path}: {getattr(error, 'strerror', None) or error}"] = None

    def between(self, start: float, end: float = math.inf) -> list[Segment]:
        return [each for each in self.segments if each.end >= start and each.start <= end]

    def trace(
        self,
        region: str,
        start: float,
        end: float,
        edges: Floats = _NO_EDGES,
        topics: Collection[str] = (),
    ) -> Trace | None:
        """Readings between even `edges` may be summed up. `topics` are inputs known to exist."""
        first = next((at for at, each in enumerate(self.segments) if each.end >= start), None)
        first = len(self.segments) if first is None else first
        earlier, later = self.segments[:first], self.segments[first:]
        inside = [(each, each.entries(region)) for each in later if each.start <= end]
        heard = {
            entry.topic for _, entries in inside for entry in entries if type(entry) is Channel
        }
        read = [*_lead_in(earlier, region, {*topics, *heard}), *inside]
        trace = Trace(entries=[entry for _, entries in read for entry in entries])
        trace.entries += _dated_back(later, region, end)
        if not trace.entries:
            return None
        _gather_points(trace, read, region, end, edges)
        for before, segment in pairwise([earlier[-1] if earlier else None, *later]):
            if segment and (segment.start <= end or (before and before.end <= end)):
                _gather_restarts(trace, before, segment)
        return trace

    def latest(self, count: int) -> list[Entry]:
        """The last alerts, and the last refusals since the first of them."""
        alerts: list[Entry] = []
        refusals: list[Entry] = []
        for segment in reversed(self.segments):
            entries = segment.entries(None)
            alerts[:0] = sorted(alerts_in(entries), key=attrgetter("decided"))
            refusals[:0] = sorted(
                (e for e in entries if type(e) is Refused), key=attrgetter("time")
            )
            if len(alerts) >= count:
                break
        return alerts[-count:] + refusals[-count:]

    def alert(self, region: str, alert_id: str) -> tuple[Published, Segment] | None:
        for segment in reversed(self.segments):
            for entry in reversed(segment.entries(region)):
                if type(entry) is Published and entry.id == alert_id:
                    return entry, segment
        return None

    def picture(self, region: str, alert_id: str) -> Picture | None:
        found = self.alert(region, alert_id)
        pictures = found[1].pictures(region) if found else []
        return next((picture for picture in pictures if picture.alert == alert_id), None)


def alerts_in(entries: Sequence[Entry]) -> list[Published]:
    """Each once: an alert whose write seemed to fail is written again."""
    return list({entry.id: entry for entry in entries if type(entry) is Published}.values())


_Read = list[tuple[Segment, list[Entry]]]


def _lead_in(earlier: list[Segment], region: str, topics: set[str]) -> _Read:
    """The segments that say how things stood when the span began."""
    read: _Read = []
    found = False  # any input, and with it the state
    for segment in reversed(earlier):
        entries = segment.entries(region)
        heard = {entry.topic for entry in entries if type(entry) is Channel}
        if found and not heard & topics:
            continue
        read.append((segment, entries))
        found = found or bool(heard)
        topics -= heard
        if found and not topics:
            break
    return read[::-1]


def _dated_back(later: list[Segment], region: str, end: float) -> list[Entry]:
    for segment in later:
        if end < segment.start < end + _LONGEST_WAIT:
            changes = [each for each in segment.entries(region) if type(each) is Published]
            if changes:
                return [changes[0]]
    return []


def _gather_points(trace: Trace, read: _Read, region: str, end: float, edges: Floats) -> None:
    """Without `edges`, every reading is a point."""
    trace.inputs = {each.key: each for each in trace.entries if type(each) is Channel}
    lines = {key: series.Line(declared, end, edges) for key, declared in trace.inputs.items()}
    step = edges[1] - edges[0] if len(edges) else 0
    for segment, entries in reversed(read):
        coarse = segment.end - segment.start < step * OVERVIEW_BUCKETS
        overviews = {each.number: each for each in entries if coarse and type(each) is Overview}
        tables: dict[int, Rows] | None = None
        for declared in reversed([each for each in entries if type(each) is Channel]):
            if declared.width != trace.inputs[declared.key].width:
                continue  # its model has changed since
            if overview := overviews.get(declared.number):
                lines[declared.key].add_overview(overview)
                continue
            tables = segment.rows(region) if tables is None else tables
            if (table := tables.get(declared.width)) is not None:
                lines[declared.key].add_rows(table[table["input"] == declared.number])
    trace.points = {key: line.points() for key, line in lines.items()}
    trace.complete = all(line.complete for line in lines.values())


def _gather_restarts(trace: Trace, before: Segment | None, segment: Segment) -> None:
    for note in segment.notes():
        if type(note) is not Restart:
            continue
        if note.reason in ("started", "recording") and before:
            reason = "not running" if note.reason == "started" else "not recorded"
            trace.outages.append(Band(before.end, note.time, reason))
        if note.away > _NOTABLE_PAUSE:
            trace.outages.append(Band(note.time - note.away, note.time, "not running"))
        if note.is_news:
            trace.restarts.append(note)
