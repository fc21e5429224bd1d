"""Labelled sequences for `train` and `tune`, read exactly as the daemon would read them.

Recordings are played through the engine, so that payloads, zones and silences mean what they mean
live. For a timed region with one plain input, `tune` then gets the readings themselves, and can try
other thresholds on them. Several inputs, doors, triggers and meters have rules that only the engine
knows. Those regions are played with all delays set to one unit, which makes their rates the
strength of the combined evidence, and only the delays are tuned on that.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from unflap import Example, InputError, Model, Scorer, coverage
from unflap.arrays import Floats, Ints, Memory
from unflap.decoding.transitions import Transitions
from unflap.evidence import NO_LABEL
from unflap.judging.tuning import Readings, Timing
from unflap.scorers.base import IDLE, TWO_LABELS
from unflap.scorers.classes import Classes
from unflap.scorers.score import Score
from unflapd import terminal
from unflapd.config import Config, Source
from unflapd.config.source import CYCLE, TIME_SETTINGS, UNTRAINED
from unflapd.engine import INSTANT, TimedRun
from unflapd.recordings import Selection
from unflapd.tools.replay.loading import Loader
from unflapd.tools.replay.tracks import Track
from unflapd.tools.train.confirming import Places

_UNIT = 2**-10  # seconds; shorter than any reading that should count

Load = Callable[[Loader], None]


class Dataset(NamedTuple):
    examples: list[Example]
    labels: tuple[str, ...]
    columns: tuple[str, ...] | None


class Subject(NamedTuple):
    """What `tune` works on."""

    sources: list[Source]  # of the regions' inputs
    model: Model
    examples: list[Example]
    places: list[Places]  # of each example
    timing: Timing | None
    combined: bool  # the examples are combined evidence, so only delays can be tuned
    from_history: bool

    @property
    def source(self) -> Source:
        return self.sources[0]


class _Indifferent(Scorer, frozen=True, kw_only=True, tag="indifferent"):
    """Lets frames through the engine before there is a model."""

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        return np.zeros((len(frames), len(self.labels)))


class Scored(Scorer, frozen=True, kw_only=True, tag="scored"):
    """For frames that are `scorer`'s costs already: the history keeps no pixels."""

    scorer: Scorer

    def transitions(self, penalty: float) -> Transitions:
        return self.scorer.transitions(penalty)

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        return frames


def load_examples(
    config: Config, paths: Sequence[Path], selection: Selection, intervals: Path | None = None
) -> Dataset:
    """For training, in which each reading is a frame. Without paths, the 24 training sequences."""
    if not paths:
        return Dataset(coverage.sequences(coverage.TRAINING), TWO_LABELS, None)
    config = _with(config, _in_frames)
    loader = Loader(config, [Model(_Indifferent(), 0.0, 0)] * len(config.sources), keep_frames=True)
    loader.load_files(paths, selection, intervals)
    if timed := next((track.region for track in loader.tracks if track.timed), None):
        raise InputError(f"{timed!r} has several inputs or needs no training; train on one source")
    labels = _labels_in_use(loader)
    examples = [each for track in loader.tracks for each in _frames(loader, track, labels)]
    return Dataset(examples, labels, loader.columns)


def load_subject(config: Config, load: Load, region: str | None, from_history: bool) -> Subject:
    """`load` plays the recordings or the history into a loader."""
    loader = Loader(config, _models(config), keep_frames=True, keep_items=True)
    load(loader)
    tracks = _chosen(loader, region)
    recorded = [loader.recorded[track.trace] for track in tracks]
    sources = [feed.source for track in tracks for feed in track.run.feeds]
    first = tracks[0]
    model = first.model
    labels = model.scorer.labels
    examples = []
    places = []
    if not first.timed:
        for track, own in zip(tracks, recorded, strict=True):
            examples += _frames(loader, track, labels)
            frames = track.first_frame + np.arange(track.length)
            places += [
                Places(own, track.run.region, track.times[at], frames[at]) for at in track.spans
            ]
        if not first.holds_frames:
            model = replace(model, scorer=Scored(labels=labels, scorer=model.scorer))
        return Subject(sources, model, examples, places, None, False, from_history)

    if any(source.model == CYCLE for source in sources):
        raise InputError('model = "cycle" learns its own delays, so there is nothing to tune')
    timing = _timing(first)
    combined = not all(_is_plain(track, from_history) for track in tracks)
    if combined:
        scorer = Score(threshold=0, scale=2, labels=labels)
        model = Model(scorer if first.feed.binary else Classes(labels=labels), 1.0, 0)
        timing = timing._replace(hysteresis=0.0, samples=False, graded=True)
        config = _with(config, _unit_delays)
        loader = Loader(config, _models(config), keep_frames=True, note=lambda _: None)
        load(loader)
        by_name = {track.region: own for track, own in zip(tracks, recorded, strict=True)}
        tracks = [track for track in loader.tracks if track.region in by_name]
        recorded = [by_name[track.region] for track in tracks]
    for track, own in zip(tracks, recorded, strict=True):
        example, times, frames = (_evidence if combined else _readings)(loader, track)
        examples.append(example)
        places.append(Places(own, track.run.region, times, frames))
    return Subject(sources, model, examples, places, timing, combined, from_history)


def _is_plain(track: Track, from_history: bool) -> bool:
    """Whether its level follows from one input's readings alone, and those were kept."""
    feed = track.feed
    if len(track.run.feeds) > 1 or feed.pulses or feed.source.change_over or feed.source.by_label:
        return False
    return feed.reads_scores or not from_history


def _models(config: Config) -> list[Model]:
    return [source.load_model() for source in config.sources]


def _with(config: Config, changes: Callable[[Source], dict[str, object]]) -> Config:
    sources = tuple(msgspec.structs.replace(each, **changes(each)) for each in config.sources)
    return msgspec.structs.replace(config, sources=sources)


def _in_frames(source: Source) -> dict[str, object]:
    return dict.fromkeys(TIME_SETTINGS) | ({} if source.model in UNTRAINED else {"lag": 0})


def _unit_delays(source: Source) -> dict[str, object]:
    changes: dict[str, object] = {"penalty": None, "lag": None}
    changes["reports"] = "triggers" if source.reports == "triggers" else "changes"
    for name in ("on_after", "off_after"):
        if getattr(source, name) != math.inf:
            changes[name] = _UNIT
    return changes


def _chosen(loader: Loader, region: str | None) -> list[Track]:
    """The labelled tracks, which must be such that one set of settings can suit them all."""
    names = [track.region.partition("#")[0] for track in loader.tracks]
    tracks = [
        track for track, name in zip(loader.tracks, names, strict=True) if region in (None, name)
    ]
    if not tracks:
        raise InputError(f"no region is named {region!r}; there are {terminal.some(names)}")
    tracks = [each for each in tracks if each.truth is not None and (each.truth >= 0).any()]
    if not tracks:
        raise InputError(
            "tuning needs labelled frames, and there are none: give a label column or --intervals, "
            "or mark wrong and missed alerts on the page"
        )
    kinds = {(each.model.to_json(), _timing(each) if each.timed else None) for each in tracks}
    if len(kinds) > 1:
        listed = terminal.some(track.region.partition("#")[0] for track in tracks)
        raise InputError(
            f"these regions have different settings: {listed}; choose one with --region"
        )
    return tracks


def _timing(track: Track) -> Timing:
    """Of several inputs, the quickest turns the region on and the slowest lets it go."""
    feed = track.feed
    source = feed.source
    on_after = min(each.on_after for each in track.run.feeds)
    off_after = max(each.off_after for each in track.run.feeds)
    follows = not feed.binary and (source.off_after is None or feed.idle == NO_LABEL)
    return Timing(
        on_after=0.0 if on_after == INSTANT else on_after,
        off_after=None if follows else 0.0 if off_after == INSTANT else off_after,
        hysteresis=source.hysteresis or 0.0,
        samples=feed.reports == "samples",
        graded=source.scale is not None,
        triggers=all(each.pulses for each in track.run.feeds),
    )


def _truth(loader: Loader, track: Track, labels: Sequence[str]) -> Ints:
    truth = loader.relabel(track, labels)
    truth[: track.lead_in] = -1
    return truth


def _frames(loader: Loader, track: Track, labels: Sequence[str]) -> list[Example]:
    truth = _truth(loader, track, labels)
    examples = []
    for at in track.spans:
        times = track.clocks[at] if track.has_times else None
        examples.append(Example(track.region, track.values[at], truth[at], times))
    return examples


def _evidence(loader: Loader, track: Track) -> tuple[Example, Floats, Ints]:
    """Strengths for a `Score` around 0, or scores for `Classes`. A last frame marks the end.

    With the time and the reading's number for each row, as for `_readings`.
    """
    assert track.readings is not None
    rates = track.values * _UNIT
    frames = rates[:, 0] - rates[:, 1] if track.feed.binary else -rates
    truth = _truth(loader, track, track.feed.labels)
    clocks = np.append(track.clocks, track.end_clock)
    example = Example(track.region, np.r_[frames, frames[-1:]], np.append(truth, truth[-1]), clocks)
    return example, np.append(track.times, track.end_time), track.readings


def _readings(loader: Loader, track: Track) -> tuple[Example, Floats, Ints]:
    """The readings, with a missing frame wherever only the label changes, and one at the end."""
    assert isinstance(track.run, TimedRun)
    assert track.readings is not None
    truth = _truth(loader, track, track.feed.labels)
    edges = np.flatnonzero(np.diff(truth, prepend=-2))
    rows = [
        (time, clock, frame, value, value is None)
        for time, clock, frame, value in track.run.readings
    ]
    rows += [(track.times[at], track.clocks[at], track.readings[at], None, False) for at in edges]
    rows.append((track.end_time, track.end_clock, track.readings[-1], None, False))
    rows.sort(key=lambda row: row[1])

    times, clocks, numbers, values, offline = zip(*rows, strict=True)
    blank = np.full(next((each.shape for each in values if each is not None), ()), np.nan)
    frames = np.array([blank if value is None else value for value in values])
    labels = truth[(np.searchsorted(track.clocks, clocks, "right") - 1).clip(min=0)]
    example = Readings(track.region, frames, labels, np.array(clocks), np.array(offline))
    return example, np.array(times), np.maximum.accumulate(np.array(numbers))


def _labels_in_use(loader: Loader) -> tuple[str, ...]:
    used = {
        loader.names[place]
        for track in loader.tracks
        if track.truth is not None
        for place in np.unique(track.truth[track.truth >= 0]).tolist()
    }
    if used <= {*TWO_LABELS}:
        return TWO_LABELS
    return tuple(sorted(used, key=lambda name: (name != IDLE, name)))
