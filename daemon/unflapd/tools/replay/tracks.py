"""What the engine saw and decided for each region, kept by watching it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflap import Model
from unflap.arrays import Flags, Floats, Ints
from unflap.decoding.kernels import DECIDED, DELAY, FORCED, ROW
from unflap.decoding.timed import Change, Rates, stretch_costs
from unflapd.engine.output import Moment, Observer, Step
from unflapd.engine.pipeline import Pipeline
from unflapd.engine.region import Region


class Column:
    """An array that grows at its end, without ever being in memory twice."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._row = np.empty(0)

    def extend(self, rows: NDArray[Any]) -> None:
        self._row = np.empty((0, *rows.shape[1:]), rows.dtype)
        self._data += np.ascontiguousarray(rows).data

    def array(self) -> NDArray[Any]:
        """A view. Nothing may be added while it lives."""
        return np.frombuffer(self._data, self._row.dtype).reshape(-1, *self._row.shape[1:])


@dataclass(eq=False)
class Track:
    """One region of one recording."""

    region: str
    model: Model
    keeps_frames: bool  # else `values` holds costs
    values: Column = field(default_factory=Column)
    clocks: Column = field(default_factory=Column)
    times: Column = field(default_factory=Column)
    verdicts: Column = field(default_factory=Column)  # rows of label, delay and forced
    stops: list[int] = field(default_factory=list)  # where each sequence ends
    length: int = 0
    truth: Ints | None = None  # places in the recording's label names
    # Where the region is timed, a frame is a stretch of time, and `values` holds its costs.
    start: list[float] | None = None  # the running costs before the first
    readings: Ints | None = None  # for each, the number of the region's last reading
    unpublished: int = 0  # frames at the end that only the end of the recording decided

    @property
    def timed(self) -> bool:
        return self.start is not None

    @property
    def spans(self) -> list[slice]:
        """The sequences."""
        return [slice(*ends) for ends in pairwise(sorted({0, *self.stops, self.length}))]

    @property
    def ends(self) -> Flags:
        ends = np.zeros(self.length, np.bool_)
        ends[[span.stop - 1 for span in self.spans]] = True
        return ends

    def costs(self) -> Iterator[Floats]:
        values = self.values.array()
        if self.keeps_frames:
            return self.model.costs_in_parts(values, self.clocks.array())
        return iter([values])


class _Stretches:
    """A timed region's sequence so far. Each reading and each timer starts a stretch."""

    def __init__(self, region: Region) -> None:
        self._start, self._first = region.start
        self._moments: list[Moment] = []
        self._clocks: list[float] = []
        self._rates: list[Rates] = []
        self._changes: list[tuple[Change, int]] = []  # each with the stretch that decided it

    def add(self, region: Region, moment: Moment, clock: float, changes: list[Change]) -> None:
        assert region.decoder
        if changes:
            self._changes += [(change, len(self._moments)) for change in changes]
        self._moments.append(moment)
        self._clocks.append(clock + region.credited)
        self._rates.append(region.decoder.rates)

    def track(self, region: Region, at_end: list[Change]) -> Track:
        assert region.decoder
        count, places = len(self._moments), {id(each): at for at, each in enumerate(self._moments)}
        changes = self._changes + [(change, count - 1) for change in at_end]
        verdicts = np.zeros((count, 3), np.int64)
        label = changes[0][0].label if self._first is None and changes else self._first or 0
        done = 0
        for change, decided in changes:
            begun = places.get(id(change.stamp), 0)
            verdicts[done:begun, 0], label, done = label, change.label, begun
            verdicts[begun:decided, 1] = np.arange(decided - begun, 0, -1)
            verdicts[begun : decided + 1, 2] |= change.forced
        verdicts[done:, 0] = label
        clocks = np.array(self._clocks)
        end = max(region.decoder.clock + region.credited, clocks[-1])
        track = Track(region.name, region.feed.model, False, length=count, start=self._start)
        track.values.extend(stretch_costs(np.array(self._rates), np.diff(clocks, append=end)))
        track.clocks.extend(clocks)
        track.times.extend(np.array([moment[0] for moment in self._moments]))
        track.verdicts.extend(verdicts)
        track.readings = np.array([moment[1] for moment in self._moments])
        track.unpublished = count - places.get(id(at_end[0].stamp), 0) if at_end else 0
        return track


class Tracker(Observer):
    """An observer for the engine. It keeps frames if asked to, or if costs are far larger."""

    def __init__(self, keep_frames: bool) -> None:
        self.tracks: list[Track] = []
        self._keep_frames = keep_frames
        self._current: dict[Region, Track] = {}
        self._timed: dict[Region, _Stretches] = {}

    def decoded(self, pipeline: Pipeline, step: Step) -> None:
        times = np.array([time for time, _ in step.stamps])
        for row, own in _by_row(step.rows):
            track = self._track(pipeline, row)
            track.values.extend((step.frames if track.keeps_frames else step.costs)[own])
            track.clocks.extend(step.clocks[own])
            track.times.extend(times[own])
            track.stops += (track.length + 1 + np.flatnonzero(step.ends[own])).tolist()
            track.length += len(own)
        self._decided(pipeline, step.decisions)

    def ended(self, pipeline: Pipeline, row: int, decisions: Ints) -> None:
        self._decided(pipeline, decisions)
        self._current.pop(pipeline.regions[row], None)

    def stretched(
        self, region: Region, moment: Moment, clock: float, changes: list[Change]
    ) -> None:
        if (stretches := self._timed.get(region)) is None:
            stretches = self._timed[region] = _Stretches(region)
        stretches.add(region, moment, clock, changes)

    def flushed(self, region: Region, changes: list[Change]) -> None:
        if stretches := self._timed.pop(region, None):
            self.tracks.append(stretches.track(region, changes))

    def finish(self) -> None:
        """For the timed regions that were forgotten before the recording ended."""
        for region in list(self._timed):
            assert region.decoder
            self.flushed(region, region.decoder.flush(region.decoder.clock))

    def _decided(self, pipeline: Pipeline, decisions: Ints) -> None:
        verdicts = decisions[:, [DECIDED, DELAY, FORCED]]
        for row, own in _by_row(decisions[:, ROW]):
            self._track(pipeline, row).verdicts.extend(verdicts[own])

    def _track(self, pipeline: Pipeline, row: int) -> Track:
        region, model = pipeline.regions[row], pipeline.model
        if region not in self._current:
            smaller = math.prod(pipeline.shape) < model.transitions.states // 2
            self._current[region] = Track(region.name, model, self._keep_frames or smaller)
            self.tracks.append(self._current[region])
        return self._current[region]


def _by_row(rows: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(rows, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(rows[order])) + 1):
        if len(own):
            yield int(rows[own[0]]), own
