"""The document behind `replay --html`: the live page's timelines, and what went wrong in them.

The file must zoom without a server and still be small. So each region has one timeline, thinned
coarsely over the whole recording, and left whole around each alert and finding.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

import msgspec
import numpy as np

from unflap.arrays import Flags, Floats, Ints
from unflap.judging.measures import episodes
from unflap.scorers.base import IDLE
from unflapd.engine import (
    Alert,
    Availability,
    Channel,
    Event,
    InputHealth,
    NearMiss,
    Rejected,
    Restart,
    Rows,
    TimedRun,
    Trace,
    row_type,
    thin_grid,
)
from unflapd.history.documents import Document
from unflapd.payloads.messages import Time
from unflapd.replay.differences import by_region
from unflapd.text.phrases import counted
from unflapd.tools.replay import wording
from unflapd.tools.replay.rerun import undecided
from unflapd.tools.replay.result import Result
from unflapd.tools.replay.review import Finding, Review
from unflapd.web.timeline import Drawing, picture_document
from unflapd.web.view import Band, StepFunction, View

_LISTED = 20_000  # of each kind, in each region
_COARSE_POINTS = 60_000  # shared among the regions
_FINE_POINTS = 200_000
_AROUND = 40  # frames
_PICTURE_VALUES = 2_000_000
_MOST_COLUMNS = 32  # more are a grid that was laid out flat


def document(
    title: str, result: Result, notes: Sequence[str], columns: Sequence[str] | None
) -> Document:
    """`columns` are the names that the recording has for the values of a vector."""
    traces = dict.fromkeys(review.track.trace for review in result.reviews.values())
    indexes = {trace: _TraceIndex(trace) for trace in traces}
    pictures = _pictures(result.alerts)
    baseline_alerts = by_region(result.baseline.alerts if result.baseline else [])
    refusals = defaultdict(list)
    for refusal in result.refusals:
        refusals[refusal.region or ""].append(refusal)
    findings = defaultdict(list)
    for finding in _findings(result):
        findings[finding.region].append(finding)

    timelines = []
    for name, review in result.reviews.items():
        share = 1 / len(result.reviews)
        region = _RegionReport(review, indexes[review.track.trace], refusals[name], columns, share)
        refusals[name] = region.refusals
        findings[name] += region.decoder_findings()
        timeline = region.timeline(findings[name])
        timeline["comparisons"] = region.comparisons(result, baseline_alerts[name])
        for alert in timeline["alerts"]:
            alert["picture"] = alert["id"] in pictures
        timelines.append(timeline)

    listed, totals = _listed(findings, refusals)
    return {
        "title": title,
        "headline": wording.headline(result),
        "flawed": wording.is_flawed(result),
        "details": list(wording.details(result)),
        "check": wording.decoder_check(result),
        "notes": notes,
        "summary": result.summary,
        "regions": timelines,
        "pictures": pictures,
        "findings": listed,
        "totals": totals,
    }


def _findings(result: Result) -> Iterator[Finding]:
    yield from result.errors
    for correction, is_mended in result.corrections:
        kind = "mended" if is_mended else "not mended"
        end = min(correction.end, result.coverage.end) if result.coverage else correction.end
        reason = f"you said that {wording.correction(correction)}"
        yield Finding(kind, correction.region, correction.start, end, reason)
    for kind, alert, detail in wording.changes(result):
        placed = alert if result.has_times(alert.region) else _by_frame(alert)
        reason = f"{alert.state} alert: {detail}"
        yield Finding(f"would {kind}", alert.region, placed.time, placed.decided, reason)


def _listed(
    findings: dict[str, list[Finding]], refusals: dict[str, list[Rejected]]
) -> tuple[list[Document], dict[str, Counter[str]]]:
    """The rows of the lists, and how many there really are of each kind in each region."""
    rows = []
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for region, region_findings in findings.items():
        for finding in region_findings:
            totals[region][finding.kind] += 1
            if totals[region][finding.kind] <= _LISTED:
                rows.append(finding._asdict() | {"count": 1})
    for region, region_refusals in refusals.items():
        for refusal in region_refusals:
            totals[region]["refused"] += refusal.count
        for refusal in region_refusals[:_LISTED]:
            finding = Finding("refused", region, refusal.time, refusal.time, refusal.reason)
            rows.append(finding._asdict() | {"count": refusal.count, "topic": refusal.topic})
    return rows, totals


def _pictures(alerts: list[Alert]) -> dict[str, Document]:
    pictures = {}
    room = _PICTURE_VALUES
    for alert in alerts:
        if alert.picture is not None:
            values = thin_grid(alert.picture)
            room -= values.size
            if room < 0:
                break
            shape = alert.picture.shape
            pictures[alert.id] = picture_document(values, shape, alert.box, alert.decided)
    return pictures


class _TraceIndex:
    """A trace by region, without the alerts and refusals, which the result has."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.channels: defaultdict[str, list[Channel]] = defaultdict(list)
        self.events: defaultdict[str, list[Event]] = defaultdict(list)
        for channel in trace.series:
            self.channels[channel.region].append(channel)
        for event in trace.events:
            if isinstance(event, Availability | InputHealth | NearMiss):
                self.events[event.region].append(event)
        self.outages = []
        for _, note in trace.notes:
            if type(note) is Time and note.away:
                self.outages.append(Restart(note.time, "connected", note.away))


class _RegionReport:
    """Draws one region, along its times or its frame numbers."""

    def __init__(
        self,
        review: Review,
        index: _TraceIndex,
        refusals: list[Rejected],
        columns: Sequence[str] | None,
        share: float,
    ) -> None:
        """`share` is the region's, of the points in the file."""
        self._review = review
        self._index = index
        self._compared = review.compared
        self._track = review.track
        self._columns = review.track.model.scorer.columns or columns
        self._decided = max(len(review.online) - undecided(review.track), 0)  # rows
        self._has_evidence = ~np.isnan(review.compared.column("margin"))
        self._is_missing = ~self._has_evidence
        if review.compared.timed:  # its readings stand, so a row without a new one lacks nothing
            self._is_missing[:] = False
        self._is_informed = np.logical_or.accumulate(~self._is_missing)
        self._alerts = review.alerts
        self.refusals = refusals
        if not review.by_time:
            self._alerts = list(map(_by_frame, review.alerts))
            self.refusals = list(map(self._at_next_frame, refusals))
        refused_at = [refusal.time for refusal in self.refusals]
        start = min([review.edges.item(0), *refused_at])
        end = max([review.edges.item(-1), start + 1e-3, *refused_at])
        points = int(np.clip(_COARSE_POINTS * share, 16, 1500))
        bands = max(4 * points, int(_LISTED * share))
        self._rough_view = replace(View.even(start, end, points), listed=bands)
        self._view = replace(self._rough_view, listed=_LISTED)
        self._fine_points = int(_FINE_POINTS * share)

    def _at_next_frame(self, refusal: Rejected) -> Rejected:
        frame = self._track.first_frame + np.searchsorted(self._track.times, refusal.time)
        return msgspec.structs.replace(refusal, time=float(frame))

    def decoder_findings(self) -> Iterator[Finding]:
        review = self._review
        names = self._compared.names
        online = review.online
        offline = self._compared.column("offline")
        forced = self._compared.column("forced")
        for first, stop, _ in episodes((online != offline).astype(np.int64)).tolist():
            difference = f"online says {names[online[first]]} and offline {names[offline[first]]}"
            cause = "it was not forced, which is a bug"
            if forced[first:stop].all():
                lag = counted(self._track.model.lag, "frame")
                cause = f"it was forced when the lag of {lag} ran out"
            yield review.finding("mismatch", first, stop, f"{difference}: {cause}")
        decided = self._decided
        before = online[decided - 1] if decided else 0
        for first, stop, label in episodes(online[decided:], None).tolist():
            if label != before or first:
                reason = f"only the end of the recording made this {names[label]}"
                yield review.finding("undecided", decided + first, decided + stop, reason)

    def timeline(self, findings: list[Finding]) -> Document:
        review = self._review
        online = review.online
        view = self._view
        edges = np.union1d(view.edges, self._times_around(findings))
        drawn = self._draw(replace(view, edges=edges))
        is_decided = np.arange(len(online)) < self._decided
        missing = [band._replace(what="missing") for band in self._bands(online, self._is_missing)]
        return drawn | {
            "region": review.region,
            "axis": "time" if review.by_time else "frame",
            "oldest": view.start,
            "kept": True,
            "labels": self._track.model.scorer.labels,
            "states_name": "Replayed",
            "states": view.bands(self._bands(online, is_decided & self._is_informed)),
            "undecided": view.bands(self._bands(online, ~is_decided & self._is_informed)),
            "gaps": [*drawn["gaps"], *self._rough_view.gaps(missing)],
            "ends": review.edges[:-1][review.opens][1:].tolist(),
        }

    def comparisons(self, result: Result, baseline_alerts: list[Alert]) -> list[Document]:
        """The lanes to hold the replay's against."""
        review = self._review
        alone = self._bands(self._compared.column("independent"), self._has_evidence)
        lanes = [("Readings alone", self._rough_view.bands(alone))]
        if self._compared.figures["mismatches"]:
            offline = self._bands(self._compared.column("offline"), self._is_informed)
            lanes.append(("Offline pass", self._view.bands(offline)))
        if review.is_labelled and not result.coverage:
            truth = self._bands(review.truth, review.truth >= 0)
            lanes.append(("Truth", self._view.bands(truth)))
        baseline = result.baseline
        if baseline:
            name = f"With {PurePath(baseline.config).name}" if baseline.config else "Published"
            lanes.append((name, self._view.bands(self._states_of(baseline_alerts))))
        return [{"name": name, "bands": bands} for name, bands in lanes]

    def _states_of(self, alerts: list[Alert]) -> Iterable[Band]:
        """Both began alike, so either's first alert says in which state."""
        review = self._review
        either = alerts or review.alerts
        names = self._compared.names
        opening = either[0].previous if either else names[review.online[0]]
        if not opening and IDLE in names:
            opening = IDLE
        states = StepFunction()
        states.add(-np.inf, opening)
        for alert in alerts:
            states.add(review.place(alert)[0], alert.state)
        return states.bands(self._view.end)

    def _times_around(self, findings: list[Finding]) -> Floats:
        """Of the readings that are left whole."""
        times = self._review.edges[:-1]
        if self._track.timed:  # one of its rows may last through many readings
            trace = self._index.trace
            channels = self._index.channels[self._track.run.region]
            times = np.unique(np.concatenate([trace.rows(channel)["time"] for channel in channels]))
        moments = [alert.time for alert in self._alerts]
        for finding in findings:
            moments += [finding.start, finding.end]
        rows = np.unique(np.searchsorted(times, moments))[:_LISTED]
        reach = int(np.clip(self._fine_points / max(2 * len(rows), 1), 2, _AROUND))
        near = np.add.outer(rows, np.arange(-reach, reach + 1))
        return np.take(times, near.ravel(), mode="clip")

    def _bands(self, labels: Ints, shown: Flags) -> list[Band]:
        runs = episodes(np.where(shown, labels, -1), -1)
        starts, ends = self._review.edges[runs[:, :2]].T.tolist()
        names = (self._compared.names[label] for label in runs[:, 2].tolist())
        return list(map(Band, starts, ends, names))

    def _draw(self, view: View) -> Document:
        track = self._track
        index = self._index
        region = track.run.region
        drawing = Drawing(region, view, track.feeds, fallback=track.feed)
        frame = self._compared.sequences[0].track.run.first_frame
        columns: list[str] = []
        for channel in index.channels[region]:
            rows = index.trace.rows(channel)
            if not self._review.by_time:
                rows = rows.copy()
                rows["time"] = frame + np.arange(len(rows))
                frame += len(rows)
            drawing.add_rows(channel, rows)
            for name, column_rows in self._readings_by_column(channel, rows):
                drawing.add_rows(Channel(region, "number", (), channel.timed, name), column_rows)
                if channel.kind == "evidence":
                    columns.append(name)
        if self._review.by_time:
            drawing.add_events([*index.outages, *index.events[region]])
        drawing.add_events([*self.refusals, *self._alerts])
        drawn = drawing.document()
        for input in drawn["inputs"]:
            if input["name"] in columns:  # the inputs of one source would share a scale
                input["source"] = input["name"]
        return drawn

    def _readings_by_column(self, channel: Channel, rows: Rows) -> Iterator[tuple[str, Rows]]:
        """Of a vector, whose own lane has only its evidence or its likeliest class."""
        track = self._track
        most_channels = 2 if track.timed else 1  # one input's, and the level's
        if len(self._index.channels[channel.region]) > most_channels:
            return  # the frames of several inputs cannot be told apart
        if channel.kind == "label":
            names: Sequence[str] = channel.labels
            times = rows["time"]
            values = rows["values"]
        elif channel.kind == "evidence" and (vectors := self._vectors(channel)):
            times, values = vectors
            names = self._columns or [f"value {place + 1}" for place in range(values.shape[1])]
        else:
            return
        if len(names) > _MOST_COLUMNS:
            return
        for name, column in zip(names, values.T, strict=False):
            column_rows = np.zeros(len(times), row_type(1))
            column_rows["time"] = times
            column_rows["values"][:, 0] = column
            yield name, column_rows

    def _vectors(self, channel: Channel) -> tuple[Floats, Floats] | None:
        """With their places on the axis. The history keeps none."""
        track = self._track
        if len(channel.shape) != 1 or not track.trace.keeps_frames:
            return None
        if isinstance(track.run, TimedRun):
            times = []
            vectors = []
            for time, _, _, vector in track.run.readings:
                if vector is not None:
                    times.append(time)
                    vectors.append(vector)
            return np.array(times), np.array(vectors)
        if not self._review.by_time:
            return track.first_frame + np.arange(float(track.length)), track.values
        return track.times, track.values


def _by_frame(alert: Alert) -> Alert:
    decided = float(alert.frame + alert.delay)
    return msgspec.structs.replace(alert, time=float(alert.frame), decided=decided, lasted=None)
