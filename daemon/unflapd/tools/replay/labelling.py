"""Gives tracks their truth: from a table's column, from intervals, or from marks on the page.

Each way is a `Labeller`. It is kept with its recording, so that a replay with other settings is
labelled just as the first was.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise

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

_Span = tuple[float, float, str | None]  # its start, end and state
_SAME_MOMENT = 1e-6  # seconds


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
    edges = np.array([end.at(origin) for span in spans.spans for end in (span.start, span.end)])

    def label(track: Track) -> None:
        track.cut_at(edges)  # an episode may pass without a reading
        track.truth = spans.labels(track.region, track.times, names, origin)

    return label


def by_corrections(
    history: History, playback: Playback, regions: Iterable[str], names: list[str]
) -> Labeller:
    """Where a region has marks, all that was published and not corrected counts as right."""
    published = {}
    marks = {}
    for region in regions:
        if corrections := history.corrections(region, math.inf):
            published[region] = _published_spans(history, playback, region)
            in_order = sorted(corrections, key=lambda label: label.start)
            marks[region] = [_mark(label, published[region]) for label in in_order]
    return _corrected(published, marks, names, playback.start)


def by_own_decisions(tracks: Iterable[Track], names: list[str], start: float) -> Labeller:
    """For tracks that were labelled `by_corrections`: their decisions replace the published."""
    decided: dict[str, list[_Span]] = {}
    marks: dict[str, list[CorrectedSpan]] = {}
    for track in tracks:
        spans = decided.setdefault(track.run.region, [])
        runs = episodes(verdicts(track)[:, 0], None).tolist()
        ends = np.append(track.times, math.inf).tolist()
        labels = track.model.scorer.labels
        spans += [(ends[first], ends[stop], labels[label]) for first, stop, label in runs]
        marks.setdefault(track.run.region, []).extend(track.corrections)
    return _corrected(decided, marks, names, start)


def _corrected(
    right: Mapping[str, list[_Span]],
    marks: Mapping[str, list[CorrectedSpan]],
    names: list[str],
    start: float,
) -> Labeller:
    def label(track: Track) -> None:
        if region_marks := marks.get(track.run.region):
            corrected = [(mark.start, mark.end, mark.state) for mark in region_marks]
            _lay_spans(track, [*right[track.run.region], *corrected], names)
            began = max(start, track.times.item(0))
            track.corrections = [
                mark for mark in region_marks if mark.end >= began and mark.start <= track.end_time
            ]
        track.begin_at(start)

    return label


def _published_spans(history: History, playback: Playback, region: str) -> list[_Span]:
    parts = playback.parts
    changes: list[tuple[float, str | None]] = []
    for event in (*history.standing(parts[0], region), *history.events(parts, region)):
        if type(event) is Alert:
            changes.append((event.time, event.state))
        elif type(event) is State:
            changes.append((event.since, event.state))
    changes.append((math.inf, None))
    return [(start, end, state) for (start, state), (end, _) in pairwise(changes)]


def _mark(label: StoredCorrection, published: list[_Span]) -> CorrectedSpan:
    """A wrong alert must go altogether, but a miss was drawn by hand.

    Any alert within it mends it, unless it takes in part of an episode that was published. Then
    half of the rest must be covered too.
    """
    state = label.state or IDLE
    share = 1.0
    if label.kind == "missed":
        covered = sum(
            max(min(end, label.end) - max(start, label.start), 0.0)
            for start, end, span_state in published
            if span_state == state
        )
        share = (1 + covered / (label.end - label.start)) / 2 if covered else 0.0
    return CorrectedSpan(label.kind, label.region, label.start, label.end, state, min(share, 1.0))


def _lay_spans(track: Track, spans: list[_Span], names: list[str]) -> None:
    track.cut_at(np.array([span[:2] for span in spans]).ravel())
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
        if name not in labels and name.casefold() not in folded:
            raise InputError(
                f"{track.region} has the label {name!r}; the model's are {', '.join(labels)}"
            )
        places[place] = labels.index(name) if name in labels else folded.index(name.casefold())
    truth = places[track.truth]
    truth[: track.lead_in] = -1
    return truth
