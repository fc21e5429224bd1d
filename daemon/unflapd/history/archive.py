"""Questions to the history, answered from as few segments as will do."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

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
    row_type,
)
from unflapd.history.segments import OVERVIEW_BUCKETS, Segment, read_folder, read_journal
from unflapd.history.series import Points

_LONGEST_WAIT = 86400.0  # looked through for an alert that is dated back into a span
_NOTABLE_PAUSE = 2.0
_PIECES_AT_ONCE = 48  # each is one input's part of a segment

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
        self, region: str, start: float, end: float, step: float = 0, topics: Collection[str] = ()
    ) -> Trace | None:
        """Detail within `step` seconds may be left out. `topics` are inputs known to exist."""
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
        _gather_points(trace, read, region, start, end, step)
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


def _gather_points(
    trace: Trace, read: _Read, region: str, start: float, end: float, step: float
) -> None:
    pieces: defaultdict[ChannelKey, list[bytes | Points]] = defaultdict(list)  # rows, or overviews
    for segment, entries in read:
        coarse = segment.end - segment.start < step * OVERVIEW_BUCKETS
        overviews = {each.number: each for each in entries if coarse and type(each) is Overview}
        tables: dict[int, Rows] | None = None
        for declared in entries:
            if type(declared) is not Channel:
                continue
            key, known = declared.key, trace.inputs.get(declared.key)
            if known and known.width != declared.width:
                pieces[key].clear()  # its model has changed
            trace.inputs[key] = declared
            if overview := overviews.get(declared.number):
                pieces[key].append(np.frombuffer(overview.points).reshape(-1, 4))
                trace.complete = False
                continue
            tables = segment.rows(region) if tables is None else tables
            if (table := tables.get(declared.width)) is not None:
                pieces[key].append(table[table["input"] == declared.number].tobytes())
    for key, own in pieces.items():
        declared = trace.inputs[key]
        parts = _as_points(declared, own, end)
        # Thin a long span as it is read, or the daemon would stay megabytes larger afterwards.
        # The level of a region that is not timed is worked out from every one of its frames.
        if step > 0 and declared.timed and len(own) > _PIECES_AT_ONCE:
            edges = np.append(np.arange(start, end, step / 2), end)
            parts = (series.summed_up(part, edges) for part in parts)
        trace.points[key] = np.concatenate([series.NO_POINTS, *reversed(list(parts))])


def _as_points(declared: Channel, pieces: list[bytes | Points], until: float) -> Iterator[Points]:
    """From the last piece to the first, since a level is followed up to the next piece."""
    for at in reversed(range(0, len(pieces), _PIECES_AT_ONCE)):
        some = pieces[at : at + _PIECES_AT_ONCE]
        for are_rows, group in reversed([(k, list(g)) for k, g in groupby(some, _is_rows)]):
            if not are_rows:
                points = np.concatenate(group)
            elif len(rows := np.frombuffer(b"".join(map(bytes, group)), row_type(declared.width))):
                points = series.drawn(declared, rows, until)
            else:
                continue
            until = points[0, series.TIME]
            yield points


def _is_rows(piece: bytes | Points) -> bool:
    return isinstance(piece, bytes)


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
