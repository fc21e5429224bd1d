"""What `tune` searches on: a group of labelled regions, as examples for the library.

The library knows only frames that are laid end to end. A subject also remembers where each example
came from, so that the engine can play it again and a user's corrections can be placed in it.
"""

from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from unflap import Example, InputError, Model, Scorer
from unflap.arrays import Floats, Ints, Memory
from unflap.decoding.transitions import Transitions
from unflap.judging.corrections import Correction
from unflap.judging.timing import Timing
from unflapd.config import Source
from unflapd.tools.replay.loading import Loader
from unflapd.tools.replay.recorded import Recorded
from unflapd.tools.replay.tracks import CorrectedSpan, Track
from unflapd.tools.train import timed_examples
from unflapd.tools.train.examples import sequences_of
from unflapd.tools.train.groups import NOTHING_TO_TUNE, is_tunable, timing_of


class Origin(NamedTuple):
    """Where an example lies in the recordings."""

    recorded: Recorded
    region: str
    times: Floats  # of its frames


class Subject(NamedTuple):
    loader: Loader
    sources: list[Source]  # of the regions' inputs
    corrected_spans: list[CorrectedSpan]  # only the history has any
    model: Model
    examples: list[Example]
    origins: list[Origin]  # of each example
    timing: Timing | None = None  # None where the regions count frames
    combined: bool = False  # the examples are combined evidence, so only delays can be tuned

    @property
    def source(self) -> Source:
        return self.sources[0]

    @property
    def reached_tracks(self) -> list[Track]:
        """Of all the regions that its sources speak for, labelled or not."""
        reached = []
        for track in self.loader.tracks:
            if any(feed.source in self.sources for feed in track.feeds):
                reached.append(track)
        return reached

    @property
    def corrections(self) -> list[Correction]:
        """The corrected spans, among the frames of all the examples."""
        labels = self.model.scorer.labels
        corrections = []
        first_frame = 0
        for region, origins in groupby(self.origins, key=lambda origin: origin.region):
            times = np.concatenate([origin.times for origin in origins])
            never_falling = np.maximum.accumulate(times)
            for span in self.corrected_spans:
                if span.region == region:
                    corrections.append(span.among(never_falling, labels, first_frame))
            first_frame += len(times)
        return corrections


class Scored(Scorer, frozen=True, kw_only=True, tag="scored"):
    """For frames that are `scorer`'s costs already: the history keeps no pixels."""

    scorer: Scorer

    def transitions(self, penalty: float) -> Transitions:
        return self.scorer.transitions(penalty)

    def costs(self, frames: Floats, rows: Ints, times: Floats, memory: Memory) -> Floats:
        return frames


def subject_of(loader: Loader, tracks: list[Track], from_history: bool) -> Subject:
    """Of one of `groups_of`. The loader must have kept its frames and items."""
    timing = timing_of(tracks[0])
    if timing is None:
        return _of_frames(loader, tracks)
    if not is_tunable(tracks):
        raise InputError(NOTHING_TO_TUNE)
    if all(timed_examples.is_plain(track, from_history) for track in tracks):
        return _of_readings(loader, tracks, timing)
    return _of_evidence(loader, tracks, timing)


def _of_frames(loader: Loader, tracks: list[Track]) -> Subject:
    model = tracks[0].model
    labels = model.scorer.labels
    if not tracks[0].holds_frames:
        model = replace(model, scorer=Scored(labels=labels, scorer=model.scorer))
    examples = []
    origins = []
    for track in tracks:
        examples += sequences_of(track, loader.relabel(track, labels))
        recorded = loader.recorded[track.trace]
        for rows in track.spans:
            origins.append(Origin(recorded, track.run.region, track.times[rows]))
    return Subject(loader, _sources(tracks), _corrected_spans(tracks), model, examples, origins)


def _of_readings(loader: Loader, tracks: list[Track], timing: Timing) -> Subject:
    model = tracks[0].model
    examples = []
    origins = []
    for track in tracks:
        truth = loader.relabel(track, model.scorer.labels)
        example, times = timed_examples.of_readings(track, truth)
        examples.append(example)
        origins.append(Origin(loader.recorded[track.trace], track.run.region, times))
    spans = _corrected_spans(tracks)
    return Subject(loader, _sources(tracks), spans, model, examples, origins, timing)


def _of_evidence(loader: Loader, tracks: list[Track], timing: Timing) -> Subject:
    model = timed_examples.evidence_model(tracks[0])
    # The engine has applied these to the evidence already.
    timing = timing._replace(hysteresis=0.0, samples=False, graded=True)
    examples = []
    origins = []
    for recorded, track in timed_examples.with_unit_delays(loader, tracks):
        truth = loader.relabel(track, model.scorer.labels)
        example, times = timed_examples.of_evidence(track, truth)
        examples.append(example)
        origins.append(Origin(recorded, track.run.region, times))
    spans = _corrected_spans(tracks)
    return Subject(loader, _sources(tracks), spans, model, examples, origins, timing, combined=True)


def _sources(tracks: list[Track]) -> list[Source]:
    """Once for each feed, however many regions it speaks for."""
    source_of_feed = {}
    for track in tracks:
        for feed in track.voters:
            source_of_feed[id(feed)] = feed.source
    return list(source_of_feed.values())


def _corrected_spans(tracks: list[Track]) -> list[CorrectedSpan]:
    spans: list[CorrectedSpan] = []
    for track in tracks:
        spans += track.corrections
    return list(dict.fromkeys(spans))
