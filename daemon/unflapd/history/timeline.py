"""The documents that the page draws. Their size is bounded, however long the span."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import numpy as np

from unflap.arrays import Floats
from unflap.scorers.base import IDLE
from unflapd.config.duration import write_duration
from unflapd.config.source import CLASSES
from unflapd.engine.feed import TRIGGERS, Feed
from unflapd.history import series
from unflapd.history.archive import Band, Trace, alerts_in
from unflapd.history.entries import LISTED, Channel, NearMiss, Picture, Published, Refused
from unflapd.history.labels import Label, resolved
from unflapd.history.playback import feed_of
from unflapd.history.recorder import keeps_readings, scoring
from unflapd.history.series import LAST, TIME, Points
from unflapd.phrases import counted

Document = dict[str, Any]
Item = TypeVar("Item")

_MOST_INPUTS = 64
_OUTAGES = ("not running", "not recorded")


@dataclass(frozen=True)
class View:
    """A span, and how finely to draw it."""

    start: float
    end: float
    edges: Floats  # of the buckets into which readings are thinned
    shortest: float  # shorter bands are merged
    listed: int = LISTED

    @classmethod
    def even(cls, start: float, end: float, points: int) -> "View":
        return cls(start, end, np.linspace(start, end, points), (end - start) / points)

    def line(self, points: Points, after: int = 0) -> Document:
        points = series.within(points, self.start, self.end, after)
        return series.columns(series.thin(points, self.edges))

    def bands(self, spans: Iterable[Band]) -> list[Document]:
        return [
            {"start": start, "end": end, "state": state, "changes": changes}
            for (start, end, state), changes in self._merged(spans)
        ]

    def gaps(self, *kinds: Iterable[Band]) -> list[Document]:
        merged = sorted(span for spans in kinds for span, _ in self._merged(sorted(spans)))
        return [{"start": start, "end": end, "reason": reason} for start, end, reason in merged]

    def _merged(self, spans: Iterable[Band]) -> list[tuple[Band, int]]:
        """Cut to the view. Neighbours too short to draw become one, which is not idle."""
        inside = [span for span in spans if span.end >= self.start and span.start <= self.end]
        shortest = self.shortest if len(inside) > self.listed else 0
        merged: list[tuple[Band, int]] = []
        open_until = -math.inf
        for start, end, what in inside:
            start, end = max(start, self.start), min(end, self.end)
            if start < open_until and end - start < shortest:
                last, changes = merged[-1]
                what = last.what if what in (IDLE, None) else what
                merged[-1] = Band(last.start, end, what), changes + 1
            else:
                merged.append((Band(start, end, what), 0))
                open_until = start + shortest if end - start < shortest else -math.inf
        return merged

    def spread(self, items: list[Item], time: Callable[[Item], float]) -> list[Item]:
        """At most `listed`, taken evenly over the span, so that a lone one is never left out."""
        items = sorted(items, key=time)
        if len(items) <= self.listed:
            return items
        edges = np.linspace(self.start, self.end, self.listed // 2 + 1)[1:-1]
        buckets = np.searchsorted(edges, [time(item) for item in items])
        first_two = np.append([True, True], buckets[2:] != buckets[:-2])
        return [items[at] for at in np.flatnonzero(first_two).tolist()]


def timeline(
    region: str,
    trace: Trace,
    view: View,
    feeds: Sequence[Feed],
    labels: Sequence[Label] = (),
    now: float = math.inf,
    own: Feed | None = None,
) -> Document:
    """`own` is the source of inputs whose topic leads to none, as with the rows of a table."""
    start, end, now = view.start, view.end, min(now, view.end)
    declared = [each for each in trace.inputs.values() if each.kind != "level"][-_MOST_INPUTS:]
    inputs = [(each, feed_of(each, feeds) or own) for each in declared]
    all_alerts = alerts_in(trace.entries)
    marks = resolved([label for label in labels if label.region == region], all_alerts, now)
    wrong = {mark.alert for mark in marks}
    level, near_misses = _level(trace, inputs)
    alerts = [each for each in all_alerts if each.decided >= start and each.time <= end]
    near_misses = [each for each in near_misses if each.until >= start and each.time <= end]
    refusals = [e for e in trace.entries if type(e) is Refused and start <= e.time <= end]
    restarts = [each for each in trace.restarts if start <= each.time <= end]
    by_time = attrgetter("time")
    used = dict.fromkeys(feed for _, feed in inputs if feed)
    return {
        "region": region,
        "start": start,
        "end": end,
        "axis": "time",
        "labels": declared[-1].labels if declared else [],
        "timed": any(each.timed for each in declared),
        "inputs": [
            describe_input(each, feed, feeds) | view.line(trace.points[each.key])
            for each, feed in inputs
            if each.key in trace.points
        ],
        "level": None if level is None else view.line(level, after=1),
        "settings": [
            {"source": feeds.index(feed), "topic": feed.source.topic, "values": settings(feed)}
            for feed in used
            if keeps_readings(feed) or scoring(feed)  # else "what if" could only refuse
        ],
        "states": view.bands(trace.states(now)),
        "gaps": view.gaps(
            trace.offline(now),
            *([span for span in trace.outages if span.what == reason] for reason in _OUTAGES),
        ),
        "alerts": [alert_document(each, wrong) for each in view.spread(alerts, by_time)],
        "near_misses": [
            {"start": each.time, "end": each.until, "reason": each.reason}
            for each in view.spread(near_misses, by_time)
        ],
        "refusals": [refusal_document(each) for each in view.spread(refusals, by_time)],
        "restarts": [
            {"time": each.time, "reason": each.reason} for each in view.spread(restarts, by_time)
        ],
        "marks": [
            msgspec.structs.asdict(mark)
            for mark in marks
            if mark.end >= start and mark.start <= end
        ],
        "totals": {
            "alerts": len(alerts),
            "near_misses": len(near_misses),
            "refusals": len(refusals),
            "restarts": len(restarts),
        },
    }


def alert_document(alert: Published, wrong: Collection[str | None] = ()) -> Document:
    return msgspec.structs.asdict(alert) | {"wrong": alert.id in wrong}


def refusal_document(refusal: Refused) -> Document:
    return msgspec.structs.asdict(refusal) | {"region": refusal.region or None}


def picture_document(picture: Picture) -> Document:
    """With no more digits than a heat map needs."""
    values = np.frombuffer(picture.values, "<f4").astype(np.float64).reshape(picture.thinned)
    largest = float(np.abs(values[np.isfinite(values)]).max(initial=1e-30))
    rounded = values.round(5 - math.ceil(math.log10(largest))).tolist()
    return {"values": rounded, "shape": picture.shape, "box": picture.box, "time": picture.time}


def describe_input(declared: Channel, feed: Feed | None, feeds: Sequence[Feed]) -> Document:
    """Its threshold is today's. Without a `feed`, its source has left the config."""
    kind = "label" if declared.kind == "evidence" and declared.width > 2 else declared.kind
    source = feed.source if feed else None
    threshold = 0.0 if kind == "evidence" else None
    if feed and feed.score and kind == "number":
        # With `change_over`, the threshold is for the rise and not for the reading.
        threshold = None if feed.source.change_over else feed.score.threshold
    return {
        "name": declared.topic,
        "source": feeds.index(feed) if feed else None,
        "kind": kind,
        "unit": feed.unit if feed and kind == "number" else "",
        "threshold": threshold,
        "hysteresis": source.hysteresis if source and threshold is not None else None,
        "invert": bool(source and source.invert),
        "stepped": declared.timed and not (source and source.reports == TRIGGERS),
    }


def settings(feed: Feed) -> Document:
    """What can be tried on the history. It keeps no grids, so not how they are scored."""
    source, model = feed.source, feed.model
    values: Document = {}
    if source.timed:
        for key in ("on_after", "off_after"):
            delay = getattr(source, key)
            values[key] = None if delay is None else write_duration(delay)
    else:
        values |= {"penalty": float(model.penalty), "lag": model.lag}
    if feed.score:
        values["threshold"] = feed.score.threshold
    if source.timed and source.model != CLASSES:
        values["hysteresis"] = source.hysteresis
    return values


def _level(
    trace: Trace, inputs: list[tuple[Channel, Feed | None]]
) -> tuple[Points | None, list[NearMiss]]:
    """A timed region's are recorded. Those of frames follow from the evidence."""
    near_misses = [entry for entry in trace.entries if type(entry) is NearMiss]
    for key, declared in trace.inputs.items():
        if declared.kind == "level" and len(declared.labels) == 2 and key in trace.points:
            return trace.points[key], near_misses
    if len(inputs) != 1 or not trace.complete:
        return None, near_misses
    ((declared, feed),) = inputs
    points = trace.points.get(declared.key, series.NO_POINTS)
    if not feed or declared.timed or not 0 < len(points) <= series.MOST_FRAMES:
        return None, near_misses
    states = [span.what for span in trace.states(math.inf) if span.start <= points[0, TIME]]
    return frame_level(declared, feed, points, bool(states) and states[-1] == declared.labels[-1])


def frame_level(
    declared: Channel, feed: Feed, points: Points, active: bool, opens: Collection[int] = ()
) -> tuple[Points | None, list[NearMiss]]:
    """With two states the decoder is a level too: the lead of one over the other, within the
    penalty. A near miss is a rise from one end that falls back before it reaches the other.
    """
    model = feed.model
    is_number = declared.kind != "evidence"
    if model.transitions.states != 2 or is_number != bool(feed.score):
        return None, []
    margins = points[:, LAST]
    if is_number:
        margins = series.evidence(model.costs(margins))
    steps = np.nan_to_num(margins / max(2 * model.penalty, 1e-12))
    times = points[:, TIME].tolist()
    levels, near_misses = [], []
    level = rest = float(active)
    left = peak_at = -1  # the frames at which the level left its rest, and was furthest from it
    peak = 0.0
    for frame, step in enumerate(steps.tolist()):
        if frame in opens:  # a sequence starts free
            level, rest, left, peak = 0.5, math.nan, -1, 0.0
        level = min(max(level + step, 0.0), 1.0)
        levels.append(level)
        if 0 < level < 1:
            left = frame if left < 0 else left
            if abs(level - rest) > peak:
                peak, peak_at = abs(level - rest), frame
        else:
            if left >= 0 and level == rest:
                reason = _shortfall(declared, feed, bool(rest), peak_at + 1 - left, peak)
                near_misses.append(NearMiss(declared.region, times[left], times[frame], reason))
            rest, left, peak = level, -1, 0.0
    return series.points_of(points[:, TIME], np.array(levels)), near_misses


def _shortfall(declared: Channel, feed: Feed, active: bool, frames: int, share: float) -> str:
    seen = feed.phrase(int(not active), declared.kind == "on_off")
    needed = max(math.ceil(min(frames / share, 1e9)), frames + 1)
    return f"{seen} for {counted(frames, 'frame')}; it needs {needed} like that"
