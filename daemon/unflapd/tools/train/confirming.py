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
    sequences = []
    for recorded, by_region in _frames_by_region(subject).items():
        for track in recorded.tracks_with(change, by_region):
            if not track.is_labelled:
                continue
            frames = by_region[track.region]
            if track.timed:
                places, stream = _by_time(track, frames, np.maximum.accumulate(times[frames]))
            else:  # its frames are the search's own
                places, stream = _by_frame(track, frames[: track.length])
                by_region[track.region] = frames[track.length :]
            truth = subject.loader.relabel(track, labels)
            seconds = track.seconds if track.timed else None
            whole = Confirmed(truth, places, stream, seconds)
            sequences += [whole.part(span) for span in track.spans]
    return sequences


def _frames_by_region(subject: Subject) -> dict[Recorded, dict[str, Ints]]:
    """Their places among all the search's frames."""
    found: defaultdict[Recorded, dict[str, Ints]] = defaultdict(dict)
    count = 0
    for recorded, region, times in subject.origins:
        earlier = found[recorded].get(region, np.arange(0))
        found[recorded][region] = np.append(earlier, count + np.arange(len(times)))
        count += len(times)
    return found


def _by_frame(track: Track, frames: Ints) -> tuple[Ints, Stream]:
    labels, delays, _ = verdicts(track).T
    return frames, Stream(labels, frames + delays, np.zeros(len(frames)))


def _by_time(track: Track, frames: Ints, times: Floats) -> tuple[Ints, Stream]:
    """`times` are those of the region's `frames`."""
    track.cut_at(times)  # or a long stretch would count in only one of its folds
    assert track.decided is not None
    places = np.searchsorted(times, track.times + _SAME_MOMENT, "right") - 1
    decided = track.times + (track.decided - track.clocks).clip(min=0)
    sent = (np.searchsorted(times, decided + _SAME_MOMENT, "right") - 1).clip(min=0)
    late = (decided - times[sent]).clip(min=0)
    return frames[places.clip(min=0)], Stream(track.verdicts[:, 0], frames[sent], late)
