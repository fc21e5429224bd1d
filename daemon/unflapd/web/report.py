"""The document behind `replay --html`: the live page's timelines, and what went wrong in them.

The file must zoom without a server and still be small. So each region has one timeline, thinned
coarsely over the whole recording, and left whole around each alert and finding.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.judging.measures import episodes, idle_label, match
from unflapd.config.duration import say_duration
from unflapd.engine import (
    Alert,
    Availability,
    Channel,
    Event,
    InputHealth,
    Missed,
    Rejected,
    Restart,
    Trace,
    thin_grid,
)
from unflapd.messages import Time
from unflapd.phrases import counted
from unflapd.tools.replay.comparison import Comparison
from unflapd.tools.replay.rerun import undecided
from unflapd.web.timeline import Drawing, picture_document
from unflapd.web.view import Band, Document, View

_LISTED, _FINDINGS = 20_000, 2000  # for each region; of each kind
_COARSE_POINTS, _FINE_POINTS = 60_000, 200_000  # shared among the regions
_AROUND = 40  # frames
_PICTURE_VALUES = 2_000_000


class Finding(NamedTuple):
    kind: str
    first: int  # places among the region's frames
    stop: int
    reason: str


def document(
    title: str, summary: Document, comparison: Comparison, alerts: list[Alert]
) -> Document:
    by_region = defaultdict(list)
    for alert in alerts:
        by_region[alert.region].append(alert)
    traces = dict.fromkeys(sequence.track.trace for sequence in comparison.sequences)
    contents = {trace: _Contents(trace) for trace in traces}
    pictures = _pictures(alerts)
    timelines = []
    findings = []
    kinds = Counter[str]()
    for name, own in comparison.regions.items():
        region = _Region(name, own, by_region[name])
        found = list(region.findings())
        share = 1 / len(comparison.regions)
        timelines.append(region.timeline(contents[own.sequences[0].track.trace], found, share))
        for alert in timelines[-1]["alerts"]:
            alert["picture"] = alert["id"] in pictures
        for finding in found:
            kinds[finding.kind] += 1
            if kinds[finding.kind] <= _FINDINGS:
                findings.append(region.describe(finding))
    return {
        "title": title,
        "summary": summary,
        "regions": timelines,
        "pictures": pictures,
        "findings": findings,
    }


def _pictures(alerts: list[Alert]) -> dict[str, Document]:
    pictures = {}
    room = _PICTURE_VALUES
    for alert in alerts:
        if alert.picture is not None:
            values = thin_grid(alert.picture)
            room -= values.size
            if room < 0:
                break
            about = alert.picture.shape, alert.box, alert.decided
            pictures[alert.id] = picture_document(values, *about)
    return pictures


class _Contents:
    """A trace by region. Its alerts are left out, since the caller has named and counted those."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.channels: defaultdict[str, list[Channel]] = defaultdict(list)
        self.events: defaultdict[str | None, list[Event]] = defaultdict(list)
        for channel in trace.series:
            self.channels[channel.region].append(channel)
        for event in trace.events:
            if isinstance(event, Availability | InputHealth | Missed | Rejected):
                self.events[event.region].append(event)
        self.outages = [
            Restart(note.time, "connected", note.away)
            for _, note in trace.notes
            if type(note) is Time and note.away
        ]


class _Region:
    """One region's sequences, laid end to end along its times or its frame numbers."""

    def __init__(self, name: str, compared: Comparison, alerts: list[Alert]) -> None:
        self._name, self._compared, self._names = name, compared, compared.names
        sequences = compared.sequences
        self._last = last = sequences[-1].track
        self._frames = np.concatenate([s.start + np.arange(len(s.online)) for s in sequences])
        times = np.concatenate([each.track.times[each.at] for each in sequences])
        end = last.end_time
        self._by_time = compared.timed or (
            last.has_times and times[-1] > times[0] and bool((np.diff(times) >= 0).all())
        )
        if not self._by_time:
            times, end = self._frames.astype(np.float64), self._frames[-1] + 1
            alerts = list(map(_by_frame, alerts))
        elif not last.timed:
            end += (times[-1] - times[0]) / (len(times) - 1)
        self._edges: Floats = np.maximum.accumulate(np.append(times, end))
        self._opens = np.zeros(len(times), np.bool_)
        self._opens[np.cumsum([0, *(len(each.online) for each in sequences[:-1])])] = True
        self._online = compared.column("online")
        self._missing = np.isnan(compared.column("margin")) & (not compared.timed)
        self._decided = max(len(times) - undecided(last), 0)
        self._alerts = alerts

    def findings(self) -> Iterator[Finding]:
        yield from self._against_truth()
        offline, forced = map(self._compared.column, ("offline", "forced"))
        for first, stop, _ in episodes((self._online != offline).astype(np.int64)).tolist():
            said = f"online says {self._names[self._online[first]]}"
            said += f" and offline {self._names[offline[first]]}"
            cause = "it was not forced, which is a bug"
            if forced[first:stop].all():
                lag = counted(self._last.model.lag, "frame")
                cause = f"it was forced when the lag of {lag} ran out"
            yield Finding("mismatch", first, stop, f"{said}: {cause}")
        before = self._online[self._decided - 1] if self._decided else 0
        for first, stop, label in episodes(self._online[self._decided :], None).tolist():
            if label != before or first:
                reason = f"only the end of the recording made this {self._names[label]}"
                yield Finding("undecided", self._decided + first, self._decided + stop, reason)

    def _against_truth(self) -> Iterator[Finding]:
        truth, idle = self._compared.column("truth"), idle_label(self._names)
        if not len(labelled := np.flatnonzero(truth >= 0)):
            return
        opens = np.diff(np.cumsum(self._opens)[labelled], prepend=-1) > 0
        true, found = (episodes(labels[labelled], idle, opens) for labels in (truth, self._online))
        ours, theirs = match(found, true).T
        for kind, runs, matched, words in (
            ("missed", true, theirs, "labelled {} for {}, with no alert of its own"),
            ("false", found, ours, "{} for {}, with no labelled episode of its own"),
        ):
            for start, end, label in np.delete(runs, matched, axis=0).tolist():
                first, stop = int(labelled[start]), int(labelled[end - 1]) + 1
                lasted = counted(stop - first, "frame")
                if self._by_time:
                    lasted = say_duration(self._edges[stop] - self._edges[first])
                yield Finding(kind, first, stop, words.format(self._names[label], lasted))

    def describe(self, finding: Finding) -> Document:
        kind, first, stop, reason = finding
        start, end = self._edges[[first, stop]].tolist()
        frame = None if self._last.timed else int(self._frames[first])
        where = {"region": self._name, "start": start, "end": end, "frame": frame}
        return {"kind": kind, **where, "reason": reason}

    def timeline(self, contents: _Contents, findings: list[Finding], share: float) -> Document:
        """`share` is the region's, of the points in the file."""
        coarse = int(np.clip(_COARSE_POINTS * share, 16, 1500))
        view = self._view(findings, coarse, int(_FINE_POINTS * share))
        drawn = self._draw(contents, view)
        drawn["near_misses"] = drawn["near_misses"][:: len(drawn["near_misses"]) // coarse + 1]
        places = np.arange(len(self._online))
        decided, informed = places < self._decided, np.logical_or.accumulate(~self._missing)
        truth, alone = map(self._compared.column, ("truth", "independent"))
        rough = View(view.start, view.end, view.edges, (view.end - view.start) / coarse, 4 * coarse)
        missing = (Band(*band[:2], "missing") for band in self._bands(self._online, self._missing))
        return drawn | {
            "axis": "time" if self._by_time else "frame",
            "oldest": view.start,
            "kept": True,
            "labels": self._last.model.scorer.labels,
            "states": view.bands(self._bands(self._online, decided & informed)),
            "undecided": view.bands(self._bands(self._online, ~decided & informed)),
            "offline": view.bands(self._bands(self._compared.column("offline"), informed)),
            "truth": view.bands(self._bands(truth, truth >= 0)) or None,
            "alone": rough.bands(self._bands(alone, ~np.isnan(self._compared.column("margin")))),
            "gaps": [*drawn["gaps"], *rough.gaps(missing)],
            "ends": self._edges[:-1][self._opens][1:].tolist(),
        }

    def _view(self, findings: list[Finding], coarse: int, fine: int) -> View:
        times = self._edges[:-1]
        moments = np.searchsorted(times, [alert.time for alert in self._alerts]).tolist()
        moments += [end for finding in findings for end in (finding.first, finding.stop)]
        reach = int(np.clip(fine / max(2 * len(moments), 1), 2, _AROUND))
        near = np.add.outer(moments[:_LISTED], np.arange(-reach, reach + 1)).astype(np.int64)
        start, end = float(self._edges[0]), float(max(self._edges[-1], self._edges[0] + 1e-3))
        whole = times[near.clip(0, len(times) - 1)]
        return View(start, end, np.union1d(np.linspace(start, end, coarse), whole), 0, _LISTED)

    def _bands(self, labels: Ints, shown: Flags) -> list[Band]:
        runs = episodes(np.where(shown, labels, -1), -1)
        starts, ends = self._edges[runs[:, :2]].T.tolist()
        return list(map(Band, starts, ends, (self._names[label] for label in runs[:, 2].tolist())))

    def _draw(self, contents: _Contents, view: View) -> Document:
        run = self._last.run
        drawing = Drawing(run.region, view, self._last.feeds, own=self._last.feed)
        frame = self._compared.sequences[0].track.run.first_frame
        for channel in contents.channels[run.region]:
            rows = contents.trace.rows(channel)
            if not self._by_time:
                rows = rows.copy()
                rows["time"] = frame + np.arange(len(rows))
                frame += len(rows)
            drawing.add_rows(channel, rows)
        if self._by_time:
            drawing.add_events([*contents.outages, *contents.events[run.region]])
        drawing.add_events(self._alerts)
        return drawing.document() | {"region": self._name}


def _by_frame(alert: Alert) -> Alert:
    decided = float(alert.frame + alert.delay)
    return msgspec.structs.replace(alert, time=float(alert.frame), decided=decided, lasted=None)
