"""Gives tracks their truth: from a table's column, from intervals, or from corrections.

Each way is a `Labeller`. It is kept with its recording, so that a replay with other settings is
labelled just as the first was.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unflap import InputError
from unflap.arrays import Floats, Ints
from unflap.judging.measures import episodes
from unflap.scorers.base import IDLE
from unflapd.engine import Alert, State
from unflapd.history.corrections import StoredCorrection
from unflapd.history.reading import History
from unflapd.recordings import Intervals
from unflapd.replay.playback import Playback
from unflapd.tools.replay.rerun import verdicts
from unflapd.tools.replay.tracks import CorrectedSpan, Track

Labeller = Callable[[Track], None]

_SAME_MOMENT = 1e-6  # seconds


class _StateSpan(NamedTuple):
    start: float
    end: float
    state: str | None


def by_rows(rows: Mapping[str, list[tuple[Floats, Ints]]], places: Sequence[int]) -> Labeller:
    """`rows` are each region's times and labels, in parts. `places` renumber those labels."""
    renumbered = np.array([*places, -1])

    def label(track: Track) -> None:
        if track.region not in rows:
            return
        times, labels = map(np.concatenate, zip(*rows[track.region], strict=True))
        if track.timed:  # a row's label stands until the next row
            order = np.argsort(times, kind="stable")
            times = times[order]
            labels = labels[order]
            track.cut_at(times[1:][np.diff(labels) != 0])
            labels = labels[np.searchsorted(times, track.times + _SAME_MOMENT) - 1]
        track.truth = renumbered[labels.clip(min=-1)]

    return label


def by_intervals(spans: Intervals, origin: float, names: list[str]) -> Labeller:
    """`origin` is when the recording begins. Any new label is added to `names`."""
    edges = []
    for span in spans.spans:
        edges += [span.start.at(origin), span.end.at(origin)]

    def label(track: Track) -> None:
        track.cut_at(np.array(edges))  # an episode may pass without a reading
        track.truth = spans.labels(track.region, track.times, names, origin)

    return label


def by_corrections(
    history: History, playback: Playback, regions: Iterable[str], names: list[str]
) -> Labeller:
    """Where a region has corrections, all else that was published counts as right."""
    published = {}
    corrections = {}
    for region in regions:
        stored = sorted(history.corrections(region, math.inf), key=lambda one: one.start)
        if stored:
            published[region] = _published_spans(history, playback, region)
            corrections[region] = [_corrected_span(one, published[region]) for one in stored]
    return _corrected(published, corrections, names, playback.start)


def by_own_decisions(tracks: Iterable[Track], names: list[str], start: float) -> Labeller:
    """For tracks that were labelled `by_corrections`: their decisions replace the published."""
    decided: dict[str, list[_StateSpan]] = {}
    corrections: dict[str, list[CorrectedSpan]] = {}
    for track in tracks:
        spans = decided.setdefault(track.run.region, [])
        edges = np.append(track.times, math.inf).tolist()
        labels = track.model.scorer.labels
        for first, stop, label in episodes(verdicts(track)[:, 0], None).tolist():
            spans.append(_StateSpan(edges[first], edges[stop], labels[label]))
        corrections.setdefault(track.run.region, []).extend(track.corrections)
    return _corrected(decided, corrections, names, start)


def _corrected(
    accepted: Mapping[str, list[_StateSpan]],
    corrections: Mapping[str, list[CorrectedSpan]],
    names: list[str],
    start: float,
) -> Labeller:
    """The truth is each region's `accepted` states, with its corrections laid over them."""

    def label(track: Track) -> None:
        region = track.run.region
        if corrections.get(region):
            corrected = [_StateSpan(one.start, one.end, one.state) for one in corrections[region]]
            _lay_spans(track, accepted[region] + corrected, names)
            began = max(start, track.times.item(0))
            track.corrections = []
            for correction in corrections[region]:
                if correction.end >= began and correction.start <= track.end_time:
                    track.corrections.append(correction)
        track.begin_at(start)

    return label


def _published_spans(history: History, playback: Playback, region: str) -> list[_StateSpan]:
    parts = playback.parts
    changes: list[tuple[float, str | None]] = []
    for event in (*history.standing(parts[0], region), *history.events(parts, region)):
        if type(event) is Alert:
            changes.append((event.time, event.state))
        elif type(event) is State:
            changes.append((event.since, event.state))
    changes.append((math.inf, None))
    return [_StateSpan(start, end, state) for (start, state), (end, _) in pairwise(changes)]


def _corrected_span(stored: StoredCorrection, published: list[_StateSpan]) -> CorrectedSpan:
    state = stored.state or IDLE
    share = 1.0  # a wrong alert must go altogether
    if stored.kind == "missed":
        share = _share_that_mends_a_miss(_StateSpan(stored.start, stored.end, state), published)
    return CorrectedSpan(stored.kind, stored.region, stored.start, stored.end, state, share)


def _share_that_mends_a_miss(miss: _StateSpan, published: list[_StateSpan]) -> float:
    """A miss was drawn by hand, so any alert within it mends it.

    But it may take in part of an episode that was published, and would then count as mended
    already. In that case half of the rest must be covered too.
    """
    covered = 0.0
    for span in published:
        if span.state == miss.state:
            covered += max(min(span.end, miss.end) - max(span.start, miss.start), 0.0)
    if not covered:
        return 0.0
    return min((1 + covered / (miss.end - miss.start)) / 2, 1.0)


def _lay_spans(track: Track, spans: list[_StateSpan], names: list[str]) -> None:
    track.cut_at(np.array([(span.start, span.end) for span in spans]).ravel())
    times = np.maximum.accumulate(track.times)
    track.truth = np.full(track.length, -1)
    for start, end, state in spans:  # later ones win
        if state is not None:
            if state not in names:
                names.append(state)
            track.truth[slice(*np.searchsorted(times, [start, end]))] = names.index(state)


def truth_in(track: Track, names: Sequence[str], labels: Sequence[str]) -> Ints:
    """The track's truth, which is among `names`, as places in `labels`. Negative where none."""
    if track.truth is None:
        return np.full(track.length, -1)
    folded = [label.casefold() for label in labels]
    places = np.full(len(names) + 1, -1)
    for place in np.unique(track.truth[track.truth >= 0]).tolist():
        name = names[place]
        if name in labels:
            places[place] = labels.index(name)
        elif name.casefold() in folded:
            places[place] = folded.index(name.casefold())
        else:
            raise InputError(
                f"{track.region} has the label {name!r}; the model's are {', '.join(labels)}. "
                "If a column holds a detector's class and not the truth, add it to --by"
            )
    truth = places[track.truth]
    truth[: track.lead_in] = -1
    return truth
