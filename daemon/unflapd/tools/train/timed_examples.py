"""A timed region's track as an example for the library, which knows only one series of frames.

For a region with one plain input, the frames are the readings themselves, so other thresholds can
be tried on them. Several inputs, doors, houses, triggers and meters have rules that only the engine
knows. Those regions are played again with all delays set to one unit, which makes their rates the
strength of the combined evidence, and only the delays are tuned on that.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import msgspec
import numpy as np

from unflap import Example, Model
from unflap.arrays import Floats, Ints
from unflap.judging.timing import Readings
from unflap.scorers.classes import Classes
from unflap.scorers.score import Score
from unflapd.config import Source
from unflapd.engine import TimedRun
from unflapd.tools.replay.loading import Loader
from unflapd.tools.replay.recorded import Recorded
from unflapd.tools.replay.tracks import Track

_UNIT_DELAY = 2**-10  # seconds; shorter than any reading that should count


class _Row(NamedTuple):
    time: float
    clock: float
    value: Floats | None = None
    offline: bool = False


def is_plain(track: Track, from_history: bool) -> bool:
    """Whether its level follows from one input's readings alone, and those were kept."""
    feed = track.feed
    source = feed.source
    if len(track.feeds) > 1 or feed.pulses or source.change_over or source.by_label or source.house:
        return False
    return feed.reads_scores or not from_history


def of_readings(track: Track, truth: Ints) -> tuple[Example, Floats]:
    """The example of a plain track, and the time of each frame.

    A missing frame is put in wherever only a label or a correction begins, and at the end.
    """
    assert isinstance(track.run, TimedRun)
    rows = []
    for time, clock, _, value in track.run.readings:
        rows.append(_Row(time, clock, value, offline=value is None))
    for edge in _edges(track, truth):
        rows.append(_Row(track.times[edge], track.clocks[edge]))
    rows.append(_Row(track.end_time, track.end_clock))
    rows.sort(key=lambda row: row.clock)

    times, clocks, values, offline = zip(*rows, strict=True)
    track_rows = np.searchsorted(track.clocks, clocks, "right") - 1
    labels = truth[track_rows.clip(min=0)]
    frames = _stacked(values, track)
    example = Readings(track.region, frames, labels, np.array(clocks), np.array(offline))
    return example, np.array(times)


def _edges(track: Track, truth: Ints) -> Ints:
    """The rows at which the truth changes, or a corrected span starts or ends."""
    moments = []
    for span in track.corrections:
        moments += [span.start, span.end]
    is_edge = np.isin(track.times, moments)
    is_edge[:1] = True
    is_edge[1:] |= truth[1:] != truth[:-1]
    return np.flatnonzero(is_edge)


def _stacked(values: tuple[Floats | None, ...], track: Track) -> Floats:
    """In one array, with NaN for None."""
    shapes = (value.shape for value in values if value is not None)
    missing = np.full(next(shapes, track.feed.likely_shape), np.nan)
    return np.array([missing if value is None else value for value in values])


def with_unit_delays(loader: Loader, tracks: list[Track]) -> list[tuple[Recorded, Track]]:
    """The same regions, played again for `of_evidence`."""
    regions: defaultdict[Recorded, set[str]] = defaultdict(set)
    for track in tracks:
        regions[loader.recorded[track.trace]].add(track.run.region)
    replayed = []
    for recorded, names in regions.items():
        for track in recorded.tracks_with(_set_unit_delays, names):
            if track.is_labelled:
                replayed.append((recorded, track))
    return replayed


def _set_unit_delays(source: Source) -> Source:
    if source.role == "condition":
        return source
    changes: dict[str, Any] = {"penalty": None, "lag": None}
    if source.reports != "triggers":
        changes["reports"] = "changes"
    for name in ("on_after", "off_after"):
        if getattr(source, name) != math.inf:
            changes[name] = _UNIT_DELAY
    return msgspec.structs.replace(source, **changes)


def of_evidence(track: Track, truth: Ints) -> tuple[Example, Floats]:
    """The example of a track that was played with unit delays, and the time of each frame."""
    cost_rates = track.values * _UNIT_DELAY
    frames = -cost_rates
    if track.feed.binary:
        frames = cost_rates[:, 0] - cost_rates[:, 1]
    # The last frame is repeated at the end, which says how long it stood.
    frames = np.concatenate([frames, frames[-1:]])
    labels = np.append(truth, truth[-1])
    clocks = np.append(track.clocks, track.end_clock)
    times = np.append(track.times, track.end_time)
    return Example(track.region, frames, labels, clocks), times


def evidence_model(track: Track) -> Model:
    """The model that reads the frames of `of_evidence` as they are."""
    labels = track.model.scorer.labels
    if track.feed.binary:
        return Model(Score(threshold=0, scale=2, labels=labels), penalty=1.0, lag=0)
    return Model(Classes(labels=labels), penalty=1.0, lag=0)
