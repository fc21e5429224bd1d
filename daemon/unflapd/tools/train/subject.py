"""What `tune` searches on: the labelled regions of a replay, as examples for the library.

For a timed region with one plain input, those are the readings themselves, so other thresholds can
be tried on them. Several inputs, doors, houses, triggers and meters have rules that only the engine
knows. Those regions are played with all delays set to one unit, which makes their rates the
strength of the combined evidence, and only the delays are tuned on that.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import numpy as np

from unflap import Example, InputError, Model, Scorer
from unflap.arrays import Floats, Ints, Memory
from unflap.decoding.transitions import Transitions
from unflap.evidence import NO_LABEL
from unflap.judging.corrections import Correction
from unflap.judging.timing import Readings, Timing
from unflap.scorers.classes import Classes
from unflap.scorers.score import Score
from unflapd.config import Source
from unflapd.config.source import CYCLE
from unflapd.engine import INSTANT, TimedRun
from unflapd.text import terminal
from unflapd.tools.replay import labelling
from unflapd.tools.replay.loading import Loader
from unflapd.tools.replay.recorded import Recorded
from unflapd.tools.replay.tracks import CorrectedSpan, Track
from unflapd.tools.train.examples import sequences_of

NOTHING_TO_TUNE = 'model = "cycle" learns its own delays, so there is nothing to tune'

_UNIT = 2**-10  # seconds; shorter than any reading that should count


class Origin(NamedTuple):
    """Where an example lies in the recordings."""

    recorded: Recorded
    region: str
    times: Floats  # of its frames


class Subject(NamedTuple):
    loader: Loader
    sources: list[Source]  # of the regions' inputs
    model: Model
    examples: list[Example]
    origins: list[Origin]  # of each example
    timing: Timing | None
    combined: bool  # the examples are combined evidence, so only delays can be tuned
    marks: list[CorrectedSpan]  # only the history has any

    @property
    def source(self) -> Source:
        return self.sources[0]

    @property
    def reached_tracks(self) -> list[Track]:
        """Of all the regions that its sources speak for, labelled or not."""
        tracks = self.loader.tracks
        return [track for track in tracks if any(f.source in self.sources for f in track.feeds)]

    @property
    def corrections(self) -> list[Correction]:
        """The marks, among the frames of all the examples."""
        labels = self.model.scorer.labels
        corrections = []
        offset = 0
        for region, origins in groupby(self.origins, key=lambda origin: origin.region):
            times = np.maximum.accumulate(np.concatenate([origin.times for origin in origins]))
            marks = (mark for mark in self.marks if mark.region == region)
            corrections += [mark.among(times, labels, offset) for mark in marks]
            offset += len(times)
        return corrections


class Scored(Scorer, frozen=True, kw_only=True, tag="scored"):
    """For frames that are `scorer`'s costs already: the history keeps no pixels."""

    scorer: Scorer

    def transitions(self, penalty: float) -> Transitions:
        return self.scorer.transitions(penalty)

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        return frames


def groups_of(loader: Loader, region: str | None, from_history: bool) -> list[list[Track]]:
    """The labelled tracks, in groups that one set of settings can suit."""
    if from_history:
        _label_by_own_decisions(loader)
    groups = defaultdict(list)
    for track in _labelled(loader, region):
        groups[track.model.to_json(), _timing(track) if track.timed else None].append(track)
    return list(groups.values())


def is_tunable(tracks: list[Track]) -> bool:
    return not any(feed.source.model == CYCLE for track in tracks for feed in track.voters)


def sources_of(tracks: Iterable[Track]) -> list[Source]:
    return list({id(feed): feed.source for track in tracks for feed in track.voters}.values())


def subject_of(loader: Loader, tracks: list[Track], from_history: bool) -> Subject:
    """The loader must have kept its frames and items."""
    marks = list(dict.fromkeys(mark for track in tracks for mark in track.corrections))
    sources = sources_of(tracks)
    first = tracks[0]
    model = first.model
    labels = model.scorer.labels
    examples = []
    origins = []
    if not first.timed:
        for track in tracks:
            recorded = loader.recorded[track.trace]
            examples += sequences_of(track, loader.relabel(track, labels))
            origins += [Origin(recorded, track.run.region, track.times[at]) for at in track.spans]
        if not first.holds_frames:
            model = replace(model, scorer=Scored(labels=labels, scorer=model.scorer))
        return Subject(loader, sources, model, examples, origins, None, False, marks)

    if not is_tunable(tracks):
        raise InputError(NOTHING_TO_TUNE)
    timing = _timing(first)
    combined = not all(_is_plain(track, from_history) for track in tracks)
    played = [(loader.recorded[track.trace], track) for track in tracks]
    as_example = _readings
    if combined:
        scorer = Score(threshold=0, scale=2, labels=labels)
        model = Model(scorer if first.feed.binary else Classes(labels=labels), 1.0, 0)
        timing = timing._replace(hysteresis=0.0, samples=False, graded=True)
        played = _with_unit_delays(played)
        as_example = _evidence
    for recorded, track in played:
        example, times = as_example(track, loader.relabel(track, labels))
        examples.append(example)
        origins.append(Origin(recorded, track.run.region, times))
    return Subject(loader, sources, model, examples, origins, timing, combined, marks)


def _label_by_own_decisions(loader: Loader) -> None:
    """What was published may have come from settings that were given up for good reason."""
    for trace, recorded in loader.recorded.items():
        tracks = [track for track in loader.tracks if track.trace is trace]
        recorded.label = labelling.by_own_decisions(tracks, loader.names, loader.start)
        for track in tracks:
            track.truth = None
            recorded.label(track)


def _labelled(loader: Loader, region: str | None) -> list[Track]:
    tracks = [track for track in loader.tracks if region in (None, track.run.region)]
    if not tracks:
        names = terminal.some(track.run.region for track in loader.tracks)
        raise InputError(f"no region is named {region!r}; there are {names}")
    tracks = [track for track in tracks if track.is_labelled]
    if not tracks:
        raise InputError(
            "tuning needs labelled frames, and there are none: give a label column or --intervals, "
            "or mark wrong and missed alerts on the page"
        )
    return tracks


def _is_plain(track: Track, from_history: bool) -> bool:
    """Whether its level follows from one input's readings alone, and those were kept."""
    feed = track.feed
    source = feed.source
    if len(track.feeds) > 1 or feed.pulses or source.change_over or source.by_label or source.house:
        return False
    return feed.reads_scores or not from_history


def _timing(track: Track) -> Timing:
    """Of several inputs, the quickest turns the region on and the slowest lets it go."""
    feed = track.feed
    source = feed.source
    on_after = min(each.on_after for each in track.voters)
    off_after = max(each.off_after for each in track.voters)
    follows = not feed.binary and (source.off_after is None or feed.idle == NO_LABEL)
    return Timing(
        on_after=_as_written(on_after),
        off_after=None if follows else _as_written(off_after),
        hysteresis=source.hysteresis or 0.0,
        samples=feed.reports == "samples",
        graded=source.scale is not None,
        triggers=all(each.pulses for each in track.voters),
    )


def _as_written(delay: float) -> float:
    return 0.0 if delay == INSTANT else delay


def _with_unit_delays(played: list[tuple[Recorded, Track]]) -> list[tuple[Recorded, Track]]:
    regions: dict[Recorded, set[str]] = {}
    for recorded, track in played:
        regions.setdefault(recorded, set()).add(track.run.region)
    again = []
    for recorded, names in regions.items():
        tracks = recorded.tracks_with(_unit_delays, names)
        again += [(recorded, track) for track in tracks if track.is_labelled]
    return again


def _unit_delays(source: Source) -> Source:
    if source.role == "condition":
        return source
    changes: dict[str, Any] = {"penalty": None, "lag": None}
    changes["reports"] = "triggers" if source.reports == "triggers" else "changes"
    for name in ("on_after", "off_after"):
        if getattr(source, name) != math.inf:
            changes[name] = _UNIT
    return msgspec.structs.replace(source, **changes)


def _evidence(track: Track, truth: Ints) -> tuple[Example, Floats]:
    """Strengths for a `Score` around 0, or scores for `Classes`. A last frame marks the end.

    With the time of each frame.
    """
    rates = track.values * _UNIT
    frames = rates[:, 0] - rates[:, 1] if track.feed.binary else -rates
    clocks = np.append(track.clocks, track.end_clock)
    example = Example(track.region, np.r_[frames, frames[-1:]], np.append(truth, truth[-1]), clocks)
    return example, np.append(track.times, track.end_time)


def _readings(track: Track, truth: Ints) -> tuple[Example, Floats]:
    """The readings, with a missing frame wherever only a label or a mark begins, and at the end.

    With the time of each frame.
    """
    assert isinstance(track.run, TimedRun)
    rows = [(time, clock, value, value is None) for time, clock, _, value in track.run.readings]
    marked = np.isin(
        track.times, [end for mark in track.corrections for end in (mark.start, mark.end)]
    )
    for edge in np.flatnonzero((np.diff(truth, prepend=-2) != 0) | marked):
        rows.append((track.times[edge], track.clocks[edge], None, False))
    rows.append((track.end_time, track.end_clock, None, False))
    rows.sort(key=lambda row: row[1])

    times, clocks, values, offline = zip(*rows, strict=True)
    shape = next((value.shape for value in values if value is not None), track.feed.likely_shape)
    blank = np.full(shape, np.nan)
    frames = np.array([blank if value is None else value for value in values])
    labels = truth[(np.searchsorted(track.clocks, clocks, "right") - 1).clip(min=0)]
    example = Readings(track.region, frames, labels, np.array(clocks), np.array(offline))
    return example, np.array(times)
