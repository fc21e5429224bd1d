"""Runs settings that `tune` proposes through the engine, so that its figures are the daemon's.

The search uses the library's kernels, which are fast but know nothing of silences, doors or late
readings. Whatever it picks is replayed here, and laid over the rows that the search was judged on.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from unflap.arrays import Floats, Ints
from unflap.judging.running import Stream
from unflapd.config import Source
from unflapd.engine import TimedRun, Trace
from unflapd.tools.replay.loading import Recorded
from unflapd.tools.replay.rerun import verdicts
from unflapd.tools.replay.tracks import Track, tracks_of

_SAME_MOMENT = 1e-5  # seconds


class Places(NamedTuple):
    """Where an example's rows lie in the recording."""

    recorded: Recorded
    region: str
    times: Floats
    frames: Ints  # the region's number for its last reading by then


class _Changes(NamedTuple):
    labels: Ints
    times: Floats
    frames: Ints
    decided_times: Floats
    decided_frames: Floats  # infinite where a timer decided


def through_engine(examples: Sequence[Places], change: Callable[[Source], Source]) -> Stream:
    """What the engine decides at each of the examples' rows, with its sources changed so."""
    regions = {example.region for example in examples}
    found: dict[tuple[Recorded, str], list[_Changes]] = {}
    for recorded in dict.fromkeys(example.recorded for example in examples):
        trace = recorded.replay(Trace(keeps_series=False, keeps_runs=True), change, regions)
        for track in tracks_of(trace):
            found.setdefault((recorded, track.region), []).append(_changes(track))
    streams = []
    rows = 0
    for example in examples:
        parts = found[example.recorded, example.region]
        changes = _Changes(*map(np.concatenate, zip(*parts, strict=True)))
        labels, sent, late = _laid_over(example, changes)
        streams.append((labels, sent + rows, late))
        rows += len(labels)
    return Stream(*map(np.concatenate, zip(*streams, strict=True)))


def _changes(track: Track) -> _Changes:
    labels, delays, _ = verdicts(track).T
    begins = np.flatnonzero(np.diff(labels, prepend=-1))
    times = np.maximum.accumulate(track.times)
    if not isinstance(track.run, TimedRun):
        decided = begins + delays[begins]
        frames = track.first_frame + np.array([begins, decided])
        return _Changes(labels[begins], times[begins], frames[0], times[decided], frames[1])

    assert track.readings is not None
    decided_at = {0: track.clocks[0]} | {step: clock for _, step, clock, _ in track.run.changes}
    clocks = np.array([decided_at.get(step, track.end_clock) for step in begins.tolist()])
    steps = np.maximum(np.searchsorted(track.clocks, clocks - _SAME_MOMENT) - 1, begins)
    decided_times = times[steps] + clocks - track.clocks[steps]
    by_timer = np.full(len(begins), np.inf)
    return _Changes(labels[begins], times[begins], track.readings[begins], decided_times, by_timer)


def _laid_over(example: Places, changes: _Changes) -> tuple[Ints, Ints, Floats]:
    """Rows are found by their times, and among those of one moment by their frames."""
    times = np.maximum.accumulate(example.times)

    def among_same_moment(moments: Floats, frames: Floats | Ints) -> tuple[Ints, Ints, Ints]:
        first = np.searchsorted(times, moments - _SAME_MOMENT)
        last = np.searchsorted(times, moments + _SAME_MOMENT, "right") - 1
        return first, last, np.searchsorted(example.frames, frames)

    first, last, by_frame = among_same_moment(changes.times, changes.frames)
    begins = np.maximum(np.minimum(by_frame, last), first)
    begins[changes.frames < example.frames[0]] = 0
    first, last, by_frame = among_same_moment(changes.decided_times, changes.decided_frames)
    sent = np.minimum(np.maximum(by_frame, first), last).clip(min=0)
    late = (changes.decided_times - times[sent]).clip(min=0)

    holding = np.searchsorted(np.maximum.accumulate(begins), np.arange(len(times)), "right") - 1
    holding = holding.clip(min=0)
    return changes.labels[holding], sent[holding], late[holding]
