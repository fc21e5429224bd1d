"""A trace's runs as arrays, to compare with an offline pass and with labels.

A timed region's rows are not frames but stretches of time in which its rates were constant. So the
same offline pass and the same figures serve both kinds of region.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unflap import Model
from unflap.arrays import Flags, Floats, Ints
from unflap.decoding.timed import TimedDecoder, cheapest_path, stretch_costs
from unflap.judging.corrections import Correction, Corrections
from unflapd.engine import Feed, FrameRun, TimedRun, Trace


class CorrectedSpan(NamedTuple):
    """A correction from the page: from `start` to `end`, the region should have had this state."""

    kind: str  # wrong or missed
    region: str
    start: float
    end: float
    state: str
    share: float  # of the span that must have the state, for it to be mended

    def among(self, times: Floats, labels: Sequence[str], offset: int = 0) -> Correction:
        """In rows that begin at these times, the first of which has the number `offset`."""
        first, stop = np.searchsorted(times, [self.start, self.end]).tolist()
        return Correction(offset + first, offset + stop, labels.index(self.state), self.share)


@dataclass(eq=False)
class Track:
    """One region of one recording."""

    region: str  # with a number after it, if an earlier recording had the name
    run: FrameRun | TimedRun
    trace: Trace
    values: Floats  # frames, their costs, or a timed region's rates
    times: Floats
    clocks: Floats
    verdicts: Ints  # rows of label, delay and forced, up to the last that was decided
    stops: list[int] = field(default_factory=list)  # where each sequence ends
    first_frame: int = 0  # the region's number for the first
    lead_in: int = 0  # rows that come before the span that was asked for
    has_times: bool = True
    cut_off: bool = True  # its last sequence ends only because the recording does
    truth: Ints | None = None  # places in the recording's label names
    corrections: list[CorrectedSpan] = field(default_factory=list)  # those within its span
    # Where the region is timed.
    readings: Ints | None = None  # each stretch's last reading by its start, and then their count
    decided: Floats | None = None  # the clock at which each stretch's label was certain
    end_clock: float = 0.0
    unpublished: int = 0  # stretches at the end that only the end of the recording decided

    @property
    def feeds(self) -> list[Feed]:
        """Of its inputs."""
        return [self.trace.feeds[place] for place in self.run.sources]

    @property
    def voters(self) -> list[Feed]:
        """Those whose delays count, which a condition's do not. It may have heard no other yet."""
        return [feed for feed in self.feeds if not feed.is_condition] or self.feeds

    @property
    def feed(self) -> Feed:
        return self.voters[0]

    @property
    def model(self) -> Model:
        return self.feed.model.for_jpeg if self.run.jpeg else self.feed.model

    @property
    def timed(self) -> bool:
        return isinstance(self.run, TimedRun)

    @property
    def holds_frames(self) -> bool:
        return isinstance(self.run, FrameRun) and self.run.holds_frames

    @property
    def is_labelled(self) -> bool:
        return self.truth is not None and bool((self.truth >= 0).any())

    @property
    def length(self) -> int:
        return len(self.times)

    @property
    def spans(self) -> list[slice]:
        """The sequences."""
        return [slice(*ends) for ends in pairwise(sorted({0, *self.stops, self.length}))]

    @property
    def ends(self) -> Flags:
        ends = np.zeros(self.length, np.bool_)
        ends[[span.stop - 1 for span in self.spans]] = True
        return ends

    @property
    def seconds(self) -> Floats:
        """How long each row stood."""
        return np.diff(self.clocks, append=max(self.end_clock, self.clocks[-1])).clip(min=0)

    @property
    def end_time(self) -> float:
        return float(self.times[-1] + self.seconds[-1])

    def costs(self) -> Iterator[Floats]:
        if self.timed:
            yield stretch_costs(self.values, self.seconds)
            return
        first = 0
        if any(self.run.start):  # the first row stands for all earlier frames
            yield np.array([self.run.start])
            first = 1
        if self.holds_frames:
            yield from self.model.costs_in_parts(self.values[first:], self.clocks[first:])
        else:
            yield self.values[first:]

    def mended(self) -> list[tuple[CorrectedSpan, bool]]:
        """Each of its corrections, and whether it has the state that the correction asks for."""
        if not self.corrections:
            return []
        times = np.maximum.accumulate(self.times[: len(self.verdicts)])
        in_rows = [span.among(times, self.model.scorer.labels) for span in self.corrections]
        judged = Corrections(in_rows, np.arange(self.length), self.seconds)
        is_mended = judged.mended(self.verdicts[:, 0]).tolist()
        return list(zip(self.corrections, is_mended, strict=True))

    def cut_at(self, moments: Floats) -> None:
        """Cut a timed region's stretches where a label changes, which alters no decision."""
        if self.readings is None or self.decided is None:
            return
        times = self.times
        moments = np.setdiff1d(moments[(moments > times[0]) & (moments < self.end_time)], times)
        cut = np.searchsorted(np.maximum.accumulate(times), moments) - 1
        later = self.clocks[cut] + np.minimum(moments - times[cut], self.seconds[cut])
        self.unpublished += int((cut >= self.length - self.unpublished).sum())
        self.times = np.insert(times, cut + 1, moments)
        self.clocks = np.insert(self.clocks, cut + 1, later)
        self.values = np.insert(self.values, cut + 1, self.values[cut], axis=0)
        self.verdicts = np.insert(self.verdicts, cut + 1, self.verdicts[cut], axis=0)
        self.readings = np.insert(self.readings, cut + 1, self.readings[cut])
        self.decided = np.insert(self.decided, cut + 1, self.decided[cut])
        if self.truth is not None:
            self.truth = np.insert(self.truth, cut + 1, self.truth[cut])

    def begin_at(self, time: float) -> None:
        """Count what came earlier as the lead-in."""
        self.cut_at(np.array([time]))
        self.lead_in = max(self.lead_in, int(np.searchsorted(self.times, time)))


def tracks_of(trace: Trace) -> list[Track]:
    tracks = []
    for run in filter(has_frames, trace.runs):
        if isinstance(run, FrameRun):
            tracks.append(_of_frames(run, trace))
        else:
            tracks.append(_of_stretches(run, trace))
    return tracks


def has_frames(run: FrameRun | TimedRun) -> bool:
    if isinstance(run, FrameRun):
        return bool(run.steps)
    return bool(run.sources) and run.end_frame > run.first_frame


def _of_frames(run: FrameRun, trace: Trace) -> Track:
    values = np.frombuffer(run.values).reshape(-1, *run.shape)
    steps = np.frombuffer(run.steps).reshape(-1, 3)
    verdicts = np.frombuffer(run.verdicts, np.int64).reshape(-1, 3)
    lead_in = int(any(run.start))
    if lead_in:  # it goes on from earlier frames, and one row stands for them all
        values = np.concatenate([np.full((1, *run.shape), np.nan), values])
        steps = np.vstack([steps[0] * [1, 1, 0], steps])
        verdicts = np.vstack([np.zeros(3, np.int64), verdicts])
    times, clocks, ends = np.ascontiguousarray(steps.T)
    track = Track(run.region, run, trace, values, times, clocks, verdicts, lead_in=lead_in)
    track.stops = (np.flatnonzero(ends) + 1).tolist()
    track.first_frame = run.first_frame - lead_in
    track.cut_off = not ends[-1]
    return track


def _of_stretches(run: TimedRun, trace: Trace) -> Track:
    # The columns are the time, the clock, the last reading's number, and a rate for each label.
    steps = np.frombuffer(run.steps).reshape(-1, 3 + len(run.start))
    verdicts, decided = _verdicts(run, steps[:, 1])
    # A run opens at rest. If its first reading ends that at once, it must not count as a flip.
    first = 0
    if len(steps) > 1 and steps[0, 1] == steps[1, 1] and not steps[0, 3:].any():
        first = 1
    steps = steps[first:]
    verdicts = verdicts[first:]
    decided = decided[first:]

    times, clocks, frames = np.ascontiguousarray(steps[:, :3].T)
    track = Track(run.region, run, trace, steps[:, 3:], times, clocks, verdicts)
    track.readings = np.append(frames, run.end_frame).astype(np.int64).clip(min=run.first_frame)
    track.decided = decided
    track.end_clock = run.end_clock
    track.cut_off = not run.was_ended
    if run.first_open is not None:
        _decide_open_stretches(track, decided, max(run.first_open - first, 0))
    return track


def _decide_open_stretches(track: Track, decided: Floats, first_open: int) -> None:
    """The end of the recording decides for the label that leads there."""
    labels = track.verdicts[:, 0]
    start = track.run.start
    if first_open:
        start = TimedDecoder.start(len(start), labels.item(first_open - 1)).costs
    ending = cheapest_path(next(track.costs())[first_open:], start, labels[first_open:])
    if ending[-1] != labels[-1]:
        labels[first_open:] = ending
        decided[first_open:] = track.end_clock
        track.unpublished = track.length - first_open


def _verdicts(run: TimedRun, clocks: Floats) -> tuple[Ints, Floats]:
    """For each stretch, with the clock of its decision. A delay is a number of stretches."""
    verdicts = np.zeros((len(clocks), 3), np.int64)
    if not run.changes:
        verdicts[:, 0] = max(run.label, 0)
        return verdicts, clocks.copy()
    labels, begins, decided, forced = map(np.array, zip(*run.changes, strict=True))
    begins = np.maximum.accumulate(begins)
    steps = np.arange(len(clocks))
    change = np.searchsorted(begins, steps, "right") - 1  # the one that holds; -1 before the first
    decided_in = np.searchsorted(clocks, decided - 1e-9)[change]
    waits = np.where(change >= 0, decided_in - steps, -1)
    opening_label = run.label if run.label >= 0 else labels[0]
    verdicts[:, 0] = np.append(labels, opening_label)[change]  # -1 picks what is appended
    verdicts[:, 1] = waits.clip(min=0)
    verdicts[:, 2] = forced[change] & (waits >= 0)
    return verdicts, np.append(decided, clocks[0])[change]
