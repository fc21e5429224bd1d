"""Runs settings that `tune` proposes through the engine, so that its figures are the daemon's.

The search uses the library's kernels, which are fast but know nothing of silences, doors or late
readings. Whatever it picks is replayed and labelled here just as `unflap replay` would do it. Each
row of the result is then placed among the search's frames, which give it its fold.
"""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from unflap.arrays import Floats, Ints
from unflap.judging.running import Stream
from unflap.judging.trial import Confirmed
from unflapd.config import Source
from unflapd.tools.replay.recorded import Recorded
from unflapd.tools.replay.rerun import verdicts
from unflapd.tools.replay.tracks import Track
from unflapd.tools.train.subject import Subject

_SAME_MOMENT = 1e-5  # seconds


def through_engine(subject: Subject, change: Callable[[Source], Source]) -> list[Confirmed]:
    """What the engine decides in each sequence, with its sources changed so."""
    labels = subject.model.scorer.labels
    times = np.concatenate([origin.times for origin in subject.origins])
    sequences: list[Confirmed] = []
    for recorded, frames_of_region in _frames_by_region(subject).items():
        for track in recorded.tracks_with(change, frames_of_region):
            if not track.is_labelled:
                continue
            frames = frames_of_region[track.region]
            if track.timed:
                places, stream = _by_time(track, frames, np.maximum.accumulate(times[frames]))
                seconds = track.seconds
            else:  # its rows are the search's own frames
                places = frames[: track.length]
                frames_of_region[track.region] = frames[track.length :]
                stream = _by_frame(track, places)
                seconds = None
            truth = subject.loader.relabel(track, labels)
            whole = Confirmed(truth, places, stream, seconds)
            sequences += map(whole.part, track.spans)
    return sequences


def _frames_by_region(subject: Subject) -> dict[Recorded, dict[str, Ints]]:
    """The numbers that each region's frames have among all the search's frames."""
    by_recording: defaultdict[Recorded, dict[str, Ints]] = defaultdict(dict)
    first_frame = 0
    for recorded, region, times in subject.origins:
        frames_of_region = by_recording[recorded]
        earlier_frames = frames_of_region.get(region, np.arange(0))
        frames_of_region[region] = np.append(earlier_frames, first_frame + np.arange(len(times)))
        first_frame += len(times)
    return by_recording


def _by_frame(track: Track, frames: Ints) -> Stream:
    labels, delays, _ = verdicts(track).T
    return Stream(labels, sent=frames + delays, late=np.zeros(len(frames)))


def _by_time(track: Track, frames: Ints, times: Floats) -> tuple[Ints, Stream]:
    """The frame in which each row begins, and the decisions. `times` are those of `frames`."""
    track.cut_at(times)  # or a long stretch would count in only one of its folds
    assert track.decided is not None
    waits = (track.decided - track.clocks).clip(min=0)
    decision_times = track.times + waits
    begun_in = _latest_by(times, track.times)
    decided_in = _latest_by(times, decision_times)
    late = (decision_times - times[decided_in]).clip(min=0)
    return frames[begun_in], Stream(track.verdicts[:, 0], frames[decided_in], late)


def _latest_by(times: Floats, moments: Floats) -> Ints:
    """For each moment, the index of the last time that is not after it, or else 0."""
    indexes: Ints = np.searchsorted(times, moments + _SAME_MOMENT, "right") - 1
    return indexes.clip(min=0)
