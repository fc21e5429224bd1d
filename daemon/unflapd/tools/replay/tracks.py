"""What the engine saw and decided for each region, kept by watching it.

A timed region's rows are not frames but stretches of time in which its rates were constant. So the
same offline pass and the same figures serve both kinds of region.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflap import Model
from unflap.arrays import Flags, Floats, Ints
from unflap.decoding.bank import running_costs
from unflap.decoding.kernels import DECIDED, DELAY, FORCED, FRAME, ROW
from unflap.decoding.timed import Change, Rates, stretch_costs
from unflapd.engine import Engine
from unflapd.engine.by_frame import ByFrame
from unflapd.engine.output import Moment, Observer, Step
from unflapd.engine.pipeline import Pipeline
from unflapd.engine.region import Region


class Column:
    """An array that grows at its end, without ever being in memory twice."""

    def __init__(self, rows: NDArray[Any] | None = None) -> None:
        self._data = bytearray()
        self._row = np.empty(0)
        if rows is not None:
            self.extend(rows)

    def extend(self, rows: NDArray[Any]) -> None:
        self._row = np.empty((0, *rows.shape[1:]), rows.dtype)
        self._data += np.ascontiguousarray(rows).data

    def array(self) -> NDArray[Any]:
        """A view. Nothing may be added while it lives."""
        return np.frombuffer(self._data, self._row.dtype).reshape(-1, *self._row.shape[1:])


@dataclass(eq=False)
class Track:
    """One region of one recording."""

    region: str  # with a number after it, if an earlier recording had the name
    origin: Region
    model: Model
    keeps_frames: bool = False  # else `values` holds costs, or a timed region's rates
    values: Column = field(default_factory=Column)
    numbers: Column = field(default_factory=Column)  # the frames, where each is one number
    clocks: Column = field(default_factory=Column)
    times: Column = field(default_factory=Column)
    verdicts: Column = field(default_factory=Column)  # rows of label, delay and forced
    stops: list[int] = field(default_factory=list)  # where each sequence ends
    length: int = 0
    first_frame: int = 0  # the region's number for the first
    lead_in: int = 0  # frames that come before the span that was asked for
    has_times: bool = True
    cut_off: bool = True  # its last sequence ends only because the recording does
    truth: Ints | None = None  # places in the recording's label names
    # Where the region is timed.
    start: list[float] | None = None  # the running costs before the first stretch
    readings: Ints | None = None  # each stretch's last reading by its start, and then their count
    end_clock: float = 0.0
    unpublished: int = 0  # stretches at the end that only the end of the recording decided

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

    @property
    def seconds(self) -> Floats:
        """How long each frame stood."""
        clocks = self.clocks.array()
        return np.diff(clocks, append=max(self.end_clock, clocks[-1])).clip(min=0)

    @property
    def end_time(self) -> float:
        return float(self.times.array()[-1] + self.seconds[-1])

    def costs(self) -> Iterator[Floats]:
        values = self.values.array()
        if self.timed:
            return iter([stretch_costs(values, self.seconds)])
        if self.keeps_frames:
            return self.model.costs_in_parts(values, self.clocks.array())
        return iter([values])

    def cut_at(self, moments: Floats) -> None:
        """Cut a timed region's stretches where a label changes, which alters no decision."""
        if not self.timed:
            return
        times, clocks = self.times.array(), self.clocks.array()
        moments = np.setdiff1d(moments[(moments > times[0]) & (moments < self.end_time)], times)
        cut = np.searchsorted(np.maximum.accumulate(times), moments) - 1
        later = clocks[cut] + np.minimum(moments - times[cut], self.seconds[cut])
        self.times = Column(np.insert(times, cut + 1, moments))
        self.clocks = Column(np.insert(clocks, cut + 1, later))
        self.values, self.verdicts = (
            Column(np.insert(rows, cut + 1, rows[cut], axis=0))
            for rows in (self.values.array(), self.verdicts.array())
        )
        assert self.readings is not None
        self.readings = np.insert(self.readings, cut + 1, self.readings[cut])
        if self.truth is not None:
            self.truth = np.insert(self.truth, cut + 1, self.truth[cut])
        self.unpublished += int((cut >= self.length - self.unpublished).sum())
        self.length += len(moments)

    def begin_at(self, time: float) -> None:
        """Count what came earlier as the lead-in."""
        self.cut_at(np.array([time]))
        self.lead_in = max(self.lead_in, int(np.searchsorted(self.times.array(), time)))


class _Stretches:
    """A timed region's sequence so far. A stretch begins where its rates or its state change."""

    def __init__(self, costs: list[float], label: int | None) -> None:
        self._start, self._first = costs, label
        self.moments: list[Moment] = []
        self.clocks: list[float] = []
        self.rates: list[Rates] = []
        self.changes: list[tuple[Change, int]] = []  # each with the stretch that decided it

    def add(self, moment: Moment, clock: float, rates: Rates) -> None:
        self.moments.append(moment)
        self.clocks.append(clock)
        self.rates.append(rates)

    def track(self, region: Region, at_end: list[Change], clock: float) -> Track:
        count = len(self.moments)
        changes = self.changes + [(change, count - 1) for change in at_end]
        stamps = {id(change.stamp) for change, _ in changes}
        places = {id(each): at for at, each in enumerate(self.moments) if id(each) in stamps}
        label = changes[0][0].label if self._first is None and changes else self._first or 0
        labels, delays, forced = [label] * count, [0] * count, [False] * count
        begins = [places.get(id(change.stamp), 0) for change, _ in changes]
        for (change, decided), (begun, stop) in zip(
            changes, pairwise([*begins, count]), strict=True
        ):
            labels[begun:stop] = [change.label] * (stop - begun)
            delays[begun:decided] = range(decided - begun, 0, -1)
            if change.forced:
                forced[begun : decided + 1] = [True] * (decided + 1 - begun)
        return Track(
            region.name,
            region,
            region.feed.model,
            values=Column(np.array(self.rates)),
            clocks=Column(np.array(self.clocks)),
            times=Column(np.array([moment[0] for moment in self.moments])),
            verdicts=Column(np.array([labels, delays, forced], np.int64).T),
            length=count,
            readings=np.array([*(moment[1] for moment in self.moments), region.frames]),
            start=self._start,
            end_clock=clock + region.credited,
            unpublished=count - begins[-1] if at_end else 0,
        )


class Tracker(Observer):
    """An observer for the engine. It keeps frames if asked to, or if costs are far larger."""

    def __init__(self, engine: Engine, keep_frames: bool) -> None:
        self._engine, self._keep_frames = engine, keep_frames
        self._tracks: list[Track] = []
        self._current: dict[Region, Track] = {}
        self._timed: dict[Region, _Stretches] = {}
        self._counted: dict[Region, int] = {}  # readings in a timed region's ended sequences
        self._finishing = False

    def restored(self, time: float) -> None:
        """The engine goes on from a snapshot, so the offline pass must start from its costs too."""
        for region in self._engine.regions.values():
            if decoder := region.decoder:
                region.start = list(decoder.costs), decoder.label
                since = time - (self._engine.clock - decoder.clock)
                self.stretched(region, (since, region.frames, None, None), decoder.clock, [])
            elif type(region.decoding) is ByFrame and region.frames:
                self._carry_on(region, region.decoding, time)

    def _carry_on(self, region: Region, decoding: ByFrame, time: float) -> None:
        """One frame stands for all the earlier ones."""
        pipeline = decoding.pipeline
        states = pipeline.model.transitions.states
        track = self._current[region] = Track(region.name, region, pipeline.model)
        self._tracks.append(track)
        track.first_frame, track.lead_in, track.length = region.frames - 1, 1, 1
        track.values.extend(running_costs(pipeline.bank.save(decoding.row), states)[np.newaxis])
        for column, value in ((track.times, time), (track.clocks, self._engine.clock)):
            column.extend(np.array([value], np.float64))
        if pipeline.shape == ():
            track.numbers.extend(np.array([np.nan]))
        if not decoding.undecided:
            track.verdicts.extend(np.zeros((1, 3), np.int64))

    def finish(self) -> list[Track]:
        """Decide what is still open. A daemon would not have published that yet."""
        self._finishing = True
        self._engine.finish()
        for region in list(self._timed):  # forgotten before the recording ended
            assert region.decoder
            self.flushed(region, region.decoder.flush(region.decoder.clock))
        return [track for track in self._tracks if track.length > track.lead_in]

    def decoded(self, pipeline: Pipeline, step: Step) -> None:
        times = np.array([time for time, _ in step.stamps])
        for row, own in _by_row(step.rows):
            track = self._track(pipeline, row, len(own))
            track.values.extend((step.frames if track.keeps_frames else step.costs)[own])
            if pipeline.shape == ():
                track.numbers.extend(step.frames[own])
            track.clocks.extend(step.clocks[own])
            track.times.extend(times[own])
            track.stops += (track.length + 1 + np.flatnonzero(step.ends[own])).tolist()
            track.length += len(own)
            track.cut_off = not step.ends[own[-1]]
        self._decided(pipeline, step.decisions)

    def ended(self, pipeline: Pipeline, row: int, decisions: Ints) -> None:
        self._decided(pipeline, decisions)
        self._current.pop(pipeline.regions[row], None)

    def stretched(
        self, region: Region, moment: Moment, clock: float, changes: list[Change]
    ) -> None:
        decoder, stretches = region.decoder, self._timed.get(region)
        assert decoder
        if stretches is None:
            stretches = self._timed[region] = _Stretches(*region.start)
        elif decoder.rates is stretches.rates[-1] and not changes:
            return
        if changes:
            stretches.changes += [(change, len(stretches.moments)) for change in changes]
        stretches.add(moment, clock + region.credited, decoder.rates)

    def resumed(self, time: float, clock: float) -> None:
        """The clock has stood still, so only a new stretch can date what follows."""
        for region, stretches in self._timed.items():
            moment = time, max(region.frames - 1, 0), None, None
            stretches.add(moment, clock + region.credited, stretches.rates[-1])

    def flushed(self, region: Region, changes: list[Change]) -> None:
        if (stretches := self._timed.pop(region, None)) is None:
            return
        assert region.decoder
        alive = self._engine.regions.get(region.name) is region
        track = stretches.track(
            region, changes, self._engine.clock if alive else region.decoder.clock
        )
        if not self._finishing:  # its sender ended it
            track.cut_off, track.unpublished = False, 0
        assert track.readings is not None
        if (counted := self._counted.get(region)) != region.frames:
            track.readings = track.readings.clip(min=counted or 0)
            self._tracks.append(track)
        self._counted[region] = region.frames

    def _decided(self, pipeline: Pipeline, decisions: Ints) -> None:
        for row, own in _by_row(decisions[:, ROW]):
            if track := self._current.get(pipeline.regions[row]):
                own = own[decisions[own, FRAME] >= track.first_frame]
                track.verdicts.extend(decisions[own][:, [DECIDED, DELAY, FORCED]])

    def _track(self, pipeline: Pipeline, row: int, count: int) -> Track:
        """The region has already counted the `count` frames that are about to be added."""
        region, model = pipeline.regions[row], pipeline.model
        if region not in self._current:
            smaller = math.prod(pipeline.shape) < model.transitions.states // 2
            track = Track(region.name, region, model, self._keep_frames or smaller)
            track.first_frame = region.frames - count
            self._current[region] = track
            self._tracks.append(track)
        return self._current[region]


def _by_row(rows: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(rows, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(rows[order])) + 1):
        if len(own):
            yield int(rows[own[0]]), own
