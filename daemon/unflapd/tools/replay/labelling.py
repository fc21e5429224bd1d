"""Gives tracks their truth: from a table's column, from intervals, or from marks on the page."""

import math
from collections.abc import Sequence

import numpy as np

from unflap import InputError
from unflap.arrays import Floats, Ints
from unflapd.engine import Alert, State
from unflapd.history.reading import History, Part
from unflapd.recordings import Intervals
from unflapd.tools.replay.tracks import Track


def label_by_rows(track: Track, rows: list[tuple[Floats, Ints]]) -> None:
    """`rows` are a table's times and labels, in parts."""
    times, labels = map(np.concatenate, zip(*rows, strict=True))
    if track.timed:  # a row's label stands until the next row
        order = np.argsort(times, kind="stable")
        times = times[order]
        labels = labels[order]
        track.cut_at(times[1:][np.diff(labels) != 0])
        labels = labels[np.searchsorted(times, track.times + 1e-6) - 1]
    track.truth = np.asarray(labels, np.int64)


def label_by_intervals(tracks: list[Track], spans: Intervals, names: list[str]) -> None:
    """Adds any new label to `names`."""
    origin = min(float(track.times[0]) for track in tracks)
    edges = np.array([end.at(origin) for span in spans.spans for end in (span.start, span.end)])
    for track in tracks:
        track.cut_at(edges)  # an episode may pass without a reading
        track.truth = spans.labels(track.region, track.times, names, origin)


def label_by_marks(track: Track, history: History, parts: list[Part], names: list[str]) -> None:
    """Where a region has marks, all that was published and not corrected counts as right."""
    corrections = history.corrections(track.region, math.inf)
    if not corrections:
        return
    spans: list[tuple[float, float, str | None]] = []
    for event in (*history.standing(parts[0], track.region), *history.events(parts, track.region)):
        if type(event) is Alert:
            spans.append((event.time, math.inf, event.state))
        elif type(event) is State:
            spans.append((event.since, math.inf, event.state))
    spans += [(mark.start, mark.end, mark.state) for mark in corrections]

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
    return places[track.truth]
