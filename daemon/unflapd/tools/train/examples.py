"""Labelled sequences for `train` and `tune`, read exactly as the daemon would read them.

Recordings are played through the engine, so that payloads, zones and silences mean what they mean
live. For a timed region with one plain input, `tune` then gets the readings themselves, and can try
other thresholds on them. Several inputs, doors, triggers and meters have rules that only the engine
knows. Those regions are played with all delays set to one unit, which makes their rates the
strength of the combined evidence, and only the delays are tuned on that.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from unflap import Example, InputError, Model, Scorer, coverage
from unflap.arrays import Floats, Ints, Memory
from unflap.decoding.timed import Change
from unflap.decoding.transitions import Transitions
from unflap.judging.tuning import Readings, Timing
from unflap.scorers.base import IDLE, TWO_LABELS
from unflap.scorers.classes import Classes
from unflap.scorers.score import Score
from unflapd import terminal
from unflapd.config import Config, Source
from unflapd.config.source import CYCLE
from unflapd.engine.feed import CHANGES, SAMPLES
from unflapd.engine.inputs import Input
from unflapd.engine.output import Moment, Observer
from unflapd.engine.region import Region
from unflapd.messages import Frames, Message
from unflapd.recordings import Selection
from unflapd.tools.replay.loading import Loader
from unflapd.tools.replay.tracks import Track

_UNIT = 2**-10  # seconds; shorter than any reading that should count

Load = Callable[[Loader], None]


class Dataset(NamedTuple):
    examples: list[Example]
    labels: tuple[str, ...]
    columns: tuple[str, ...] | None


class Subject(NamedTuple):
    """What `tune` works on."""

    source: Source
    model: Model
    examples: list[Example]
    timing: Timing | None = None
    combined: bool = False  # the examples are combined evidence, so only delays can be tuned
    from_history: bool = False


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
    in_seconds = ("on_after", "off_after", "hysteresis", "reports", "role", "change_over")
    config = _with(config, lambda _: {**dict.fromkeys(in_seconds), "tick": math.inf})
    loader = Loader(config, [Model(_Indifferent(), 0.0, 0)] * len(config.sources), keep_frames=True)
    loader.load_files(paths, selection, intervals)
    if timed := next((track.region for track in loader.tracks if track.timed), None):
        raise InputError(f"{timed!r} has several inputs or needs no training; train on one source")
    labels = _labels_in_use(loader)
    examples = [each for track in loader.tracks for each in _frames(loader, track, labels)]
    return Dataset(examples, labels, loader.columns)


def load_subject(config: Config, load: Load, region: str | None, from_history: bool) -> Subject:
    """`load` plays the recordings or the history into a loader."""
    notes = _Notes()
    loader = Loader(config, _models(config), keep_frames=not from_history, observers=[notes])
    load(loader)
    tracks = _chosen(loader, region)
    origin = tracks[0].origin
    source, model = origin.feed.source, origin.feed.model
    labels = model.scorer.labels
    if not tracks[0].timed:
        examples = [each for track in tracks for each in _frames(loader, track, labels)]
        if not tracks[0].keeps_frames and model.scorer.shape != ():
            model = replace(model, scorer=Scored(labels=labels, scorer=model.scorer))
        return Subject(source, model, examples, from_history=from_history)
    if any(each.feed.source.model == CYCLE for each in origin.inputs):
        raise InputError('model = "cycle" learns its own delays, so there is nothing to tune')
    timing = _timing(origin)
    if all(track.origin not in notes.combined for track in tracks):
        examples = [_readings(loader, track, notes.seen[track.origin]) for track in tracks]
        return Subject(source, model, examples, timing, from_history=from_history)

    config = _with(config, _unit_delays)
    loader = Loader(config, _models(config), note=lambda _: None)
    load(loader)
    names = {track.region for track in tracks}
    examples = [_evidence(loader, track) for track in loader.tracks if track.region in names]
    scorer = (
        Score(threshold=0, scale=2, labels=labels) if origin.feed.binary else Classes(labels=labels)
    )
    timing = timing._replace(hysteresis=0.0, samples=False, graded=True)
    return Subject(source, Model(scorer, 1.0, 0), examples, timing, True, from_history)


def _models(config: Config) -> list[Model]:
    return [source.load_model() for source in config.sources]


def _with(config: Config, changes: Callable[[Source], dict[str, object]]) -> Config:
    sources = tuple(msgspec.structs.replace(each, **changes(each)) for each in config.sources)
    return msgspec.structs.replace(config, sources=sources)


def _unit_delays(source: Source) -> dict[str, object]:
    delays = {name: getattr(source, name) for name in ("on_after", "off_after")}
    changes: dict[str, object] = {"penalty": None, "lag": None, "tick": None}
    changes |= {name: _UNIT for name, delay in delays.items() if delay != math.inf}
    return changes | {"reports": CHANGES if source.reports in (None, SAMPLES) else source.reports}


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
    kinds = {
        (each.origin.feed.model.to_json(), _timing(each.origin) if each.timed else None)
        for each in tracks
    }
    if len(kinds) > 1:
        listed = terminal.some(track.region.partition("#")[0] for track in tracks)
        raise InputError(
            f"these regions have different settings: {listed}; choose one with --region"
        )
    return tracks


def _timing(region: Region) -> Timing:
    """Of several inputs, the quickest turns the region on and the slowest lets it go."""
    first, source = region.inputs[0], region.feed.source
    on_after = min(each.delays[0] for each in region.inputs)
    off_after = max(each.delays[1] for each in region.inputs)
    follows = not region.feed.binary and (source.off_after is None or region.feed.rest is None)
    graded = source.scale is not None or not (source.timed or first.on_off)
    band, samples = source.hysteresis or 0.0, first.reports == SAMPLES
    return Timing(on_after, None if follows else off_after, band, samples, graded)


def _truth(loader: Loader, track: Track, labels: Sequence[str]) -> Ints:
    truth = loader.relabel(track, labels)
    truth[: track.lead_in] = -1
    return truth


def _frames(loader: Loader, track: Track, labels: Sequence[str]) -> list[Example]:
    is_number = not track.keeps_frames and track.model.scorer.shape == ()
    frames = (track.numbers if is_number else track.values).array()
    truth, clocks = _truth(loader, track, labels), track.clocks.array()
    return [
        Example(track.region, frames[at], truth[at], clocks[at] if track.has_times else None)
        for at in track.spans
    ]


def _evidence(loader: Loader, track: Track) -> Example:
    """Strengths for a `Score` around 0, or scores for `Classes`. A last frame marks the end."""
    rates = track.values.array() * _UNIT
    frames = rates[:, 0] - rates[:, 1] if track.origin.feed.binary else -rates
    truth = _truth(loader, track, track.model.scorer.labels)
    clocks = np.append(track.clocks.array(), track.end_clock)
    return Example(track.region, np.r_[frames, frames[-1:]], np.append(truth, truth[-1]), clocks)


class _Seen(NamedTuple):
    clock: float
    frame: Floats | None  # None where the region went offline


class _Notes(Observer):
    """The readings of the timed regions that have one plain input."""

    def __init__(self) -> None:
        self.seen: defaultdict[Region, list[_Seen]] = defaultdict(list)
        self.combined: set[Region] = set()
        self._heard: dict[Region, tuple[float, Floats]] = {}  # they may yet be credited with time
        self._last: dict[Region, Floats] = {}

    def heard(self, region: Region, input: Input, message: Message, frames: Frames) -> None:
        self._keep(region)
        if len(region.inputs) > 1 or input.meter or input.feed.pulses or frames.costs is not None:
            self.combined.add(region)
        elif not frames.missing:
            scorer = input.feed.model.scorer
            sure = frames.on_off and isinstance(scorer, Classes)
            values = frames.values * (scorer.scale if sure else 1.0)  # type: ignore[attr-defined]
            self._heard[region] = message.clock, values

    def stretched(
        self, region: Region, moment: Moment, clock: float, changes: list[Change]
    ) -> None:
        self._keep(region)
        seen, clock = self.seen[region], clock + region.credited
        live = any(each.live for each in region.inputs)
        if seen and live != (seen[-1].frame is not None):
            seen.append(_Seen(clock, self._last[region] if live else None))

    def flushed(self, region: Region, changes: list[Change]) -> None:
        self._keep(region)

    def _keep(self, region: Region) -> None:
        if region.decoder and region in self._heard:
            clock, frames = self._heard.pop(region)
            self._last[region] = frames[-1]
            self.seen[region] += [_Seen(clock + region.credited, frame) for frame in frames]


def _readings(loader: Loader, track: Track, seen: list[_Seen]) -> Readings:
    """The readings, with a missing frame wherever only the label changes, and one at the end."""
    truth, stretches = _truth(loader, track, track.model.scorer.labels), track.clocks.array()
    seen = [each for each in seen if stretches[0] <= each.clock <= track.end_clock]
    blank = np.full(track.origin.inputs[0].shape, np.nan)
    edges = [*stretches[np.flatnonzero(np.diff(truth, prepend=-2))], track.end_clock]
    clocks = np.array([*(each.clock for each in seen), *edges])
    frames = [blank if each.frame is None else each.frame for each in seen] + [blank] * len(edges)
    offline = np.array([each.frame is None for each in seen] + [False] * len(edges))
    order = np.argsort(clocks, kind="stable")
    labels = truth[np.searchsorted(stretches, clocks[order], "right") - 1]
    return Readings(track.region, np.array(frames)[order], labels, clocks[order], offline[order])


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
