"""Gives tracks their truth: from a table's column, from intervals, or from marks on the page.

Each way is a `Labeller`. It is kept with its recording, so that a replay with other settings is
labelled just as the first was.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from unflap import InputError
from unflap.arrays import Floats, Ints
from unflapd.engine import Alert, State
from unflapd.history.reading import History
from unflapd.recordings import Intervals
from unflapd.replay.playback import Playback
from unflapd.tools.replay.tracks import Track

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


def by_marks(
    history: History, playback: Playback, regions: Iterable[str], names: list[str]
) -> Labeller:
    """Where a region has marks, all that was published and not corrected counts as right."""
    marked = {region: _marked_spans(history, playback, region) for region in regions}
    start = playback.start

    def label(track: Track) -> None:
        if spans := marked.get(track.region):
            _lay_spans(track, spans, names)
        track.begin_at(start)

    return label


def _marked_spans(history: History, playback: Playback, region: str) -> list[_Span]:
    corrections = history.corrections(region, math.inf)
    if not corrections:
        return []
    parts = playback.parts
    spans: list[_Span] = []
    for event in (*history.standing(parts[0], region), *history.events(parts, region)):
        if type(event) is Alert:
            spans.append((event.time, math.inf, event.state))
        elif type(event) is State:
            spans.append((event.since, math.inf, event.state))
    return spans + [(mark.start, mark.end, mark.state) for mark in corrections]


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
