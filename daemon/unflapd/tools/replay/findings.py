"""The document behind `replay --html`: the live page's timelines, and what went wrong in them.

The file must zoom without a server and still be small. So each region has one timeline, thinned
coarsely over the whole recording, and left whole around each alert and finding.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.judging.measures import episodes, idle_label, match
from unflapd.config.duration import say_duration
from unflapd.engine import Engine
from unflapd.engine.output import Step
from unflapd.engine.pipeline import Pipeline
from unflapd.history import series, timeline
from unflapd.history.archive import Archive, Band, Trace
from unflapd.history.entries import Channel, NearMiss, Online, Published, Refused
from unflapd.history.recorder import HistoryRecorder, scoring, selector
from unflapd.history.timeline import Document, View
from unflapd.history.writer import MemoryWriter
from unflapd.phrases import counted
from unflapd.tools.replay.comparison import Comparison
from unflapd.tools.replay.player import Player
from unflapd.tools.replay.rerun import undecided

_LISTED, _FINDINGS = 20_000, 2000  # for each region; of each kind
_COARSE_POINTS, _FINE_POINTS = 60_000, 200_000  # shared among the regions
_AROUND = 40  # frames
_PICTURE_VALUES = 2_000_000


class Finding(NamedTuple):
    kind: str
    first: int  # places among the region's frames
    stop: int
    reason: str


class _ReplayRecorder(HistoryRecorder):
    def decoded(self, pipeline: Pipeline, step: Step) -> None:
        """The tracks have the frames already."""


class Findings:
    """Let it `watch` each player, and then ask for the `document`."""

    def __init__(self) -> None:
        self._recorders: list[HistoryRecorder] = []

    def watch(self, player: Player) -> None:
        recorder = _ReplayRecorder(MemoryWriter(everything=True))
        recorder.open(player.engine, 0.0)
        player.listeners.append(recorder.hear)
        self._recorders.append(recorder)

    def document(
        self, title: str, summary: Document, comparison: Comparison, alerts: list[Published]
    ) -> Document:
        recorded: dict[object, tuple[Engine, Archive]] = {}  # by what a region has of its engine
        for recorder in self._recorders:
            recorder.flush()
            both = recorder.engine, Archive(recorder.writer.location())
            recorded.update(dict.fromkeys(recorder.engine.feeds, both))
        by_region = defaultdict(list)
        for alert in alerts:
            by_region[alert.region].append(alert)
        timelines, findings, kinds = [], [], Counter[str]()
        pictures: dict[str, Document] = {}
        room = _PICTURE_VALUES
        for name, own in comparison.regions.items():
            region = own.sequences[0].track.origin
            engine, archive = recorded[region.feed]
            drawing = _Drawing(name, own, by_region[name])
            found = list(drawing.findings())
            for picture in archive.segments[0].pictures(region.name):
                if (room := room - math.prod(picture.thinned)) >= 0:
                    pictures[picture.alert] = timeline.picture_document(picture)
            trace = archive.trace(region.name, 0, drawing.until + 1) or Trace()
            timelines.append(drawing.timeline(trace, engine, found, 1 / len(comparison.regions)))
            for alert in timelines[-1]["alerts"]:
                alert["picture"] = alert["id"] in pictures
            for finding in found:
                kinds[finding.kind] += 1
                if kinds[finding.kind] <= _FINDINGS:
                    findings.append(drawing.describe(finding))
        return {
            "title": title,
            "summary": summary,
            "regions": timelines,
            "pictures": pictures,
            "findings": findings,
        }


class _Drawing:
    """One region's sequences, laid end to end along its times or its frame numbers."""

    def __init__(self, name: str, compared: Comparison, alerts: list[Published]) -> None:
        self._name, self._compared, self._names = name, compared, compared.names
        sequences = compared.sequences
        self._last = last = sequences[-1].track
        self._frames = np.concatenate([s.start + np.arange(len(s.online)) for s in sequences])
        times = np.concatenate([each.track.times.array()[each.at] for each in sequences])
        self.until = end = last.end_time
        self._by_time = compared.timed or (
            last.has_times and times[-1] > times[0] and bool((np.diff(times) >= 0).all())
        )
        if not self._by_time:
            times, end = self._frames.astype(np.float64), self._frames[-1] + 1
            alerts = [self._by_frame(alert) for alert in alerts]
        elif not last.timed:
            end += (times[-1] - times[0]) / (len(times) - 1)
        self._edges: Floats = np.maximum.accumulate(np.append(times, end))
        self._opens = np.zeros(len(times), np.bool_)
        self._opens[np.cumsum([0, *(len(each.online) for each in sequences[:-1])])] = True
        self._online = compared.column("online")
        self._missing = np.isnan(compared.column("margin")) & (not compared.timed)
        self._decided = max(len(times) - undecided(last), 0)
        open_from = self._frames[self._decided] if self._decided < len(times) else math.inf
        self._alerts = [each for each in alerts if last.timed or each.frame < open_from]

    def _by_frame(self, alert: Published) -> Published:
        at = int(np.searchsorted(self._frames, alert.frame))
        decided = alert.frame + int(self._delays[min(at, len(self._frames) - 1)])
        reason = alert.reason.rpartition(" for ")[0] or alert.reason
        reason += f" for {counted(decided + 1 - alert.frame, 'frame')}"
        return msgspec.structs.replace(
            alert, time=float(alert.frame), decided=float(decided), lasted=None, reason=reason
        )

    @cached_property
    def _delays(self) -> Ints:
        delays: Ints = self._compared.column("delay")
        return delays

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

    def timeline(
        self, trace: Trace, engine: Engine, findings: list[Finding], share: float
    ) -> Document:
        """`share` is the region's, of the points in the file."""
        coarse = int(np.clip(_COARSE_POINTS * share, 16, 1500))
        view = self._view(findings, coarse, int(_FINE_POINTS * share))
        kept = (Online, Refused, NearMiss) if self._by_time else ()
        trace.entries = [each for each in trace.entries if type(each) in kept]
        if not self._compared.timed:
            self._trace_frames(trace)
        trace.entries += self._alerts
        trace.restarts.clear()
        drawn = timeline.timeline(self._name, trace, view, engine.feeds, own=self._last.origin.feed)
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

    def _trace_frames(self, trace: Trace) -> None:
        """What the history would have of a region that goes by frame, along this axis."""
        sequences, region = self._compared.sequences, self._last.origin
        feed, labels = region.feed, region.labels
        topic = region.inputs[0].topic if region.inputs else region.name
        channel = Channel(
            self._name, 0, "number" if feed.score else "evidence", len(labels), topic,
            selector(feed), scoring(feed), (), labels, False, None, 0.0,
        )  # fmt: skip
        values = self._compared.column("margin").round(3)
        if feed.score:
            values = np.concatenate([each.track.numbers.array()[each.at] for each in sequences])
        elif len(labels) > 2:
            own = np.array([labels.index(n) if n in labels else np.nan for n in self._names])
            values = np.where(self._missing, np.nan, own[self._compared.column("independent")])
        points = series.points_of(self._edges[:-1], values)
        trace.inputs, trace.points = {channel.key: channel}, {channel.key: points}
        opens = set(np.flatnonzero(self._opens).tolist())
        level, near_misses = timeline.frame_level(channel, feed, points, False, opens)
        if level is not None:
            as_level = msgspec.structs.replace(channel, kind="level")
            trace.inputs[as_level.key], trace.points[as_level.key] = as_level, level.round(3)
        trace.entries += near_misses
