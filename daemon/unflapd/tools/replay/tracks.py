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
from unflapd.engine.pipeline import Pipeline, Step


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


class Tracker:
    """An observer for the engine. It keeps frames if asked to, or if costs are far larger."""

    def __init__(self, keep_frames: bool) -> None:
        self.tracks: list[Track] = []
        self._keep_frames = keep_frames
        self._current: dict[tuple[str, float, str], Track] = {}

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
        track = self._track(pipeline, row)
        track.stops.append(track.length)

    def _decided(self, pipeline: Pipeline, decisions: Ints) -> None:
        verdicts = decisions[:, [DECIDED, DELAY, FORCED]]
        for row, own in _by_row(decisions[:, ROW]):
            self._track(pipeline, row).verdicts.extend(verdicts[own])

    def _track(self, pipeline: Pipeline, row: int) -> Track:
        region, model = pipeline.regions[row], pipeline.model
        key = region.name, region.born, pipeline.key
        if key not in self._current:
            smaller = math.prod(pipeline.layout.shape) < model.transitions.states // 2
            self._current[key] = Track(region.name, model, self._keep_frames or smaller)
            self.tracks.append(self._current[key])
        return self._current[key]


def _by_row(rows: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(rows, kind="stable")
    for own in np.split(order, np.flatnonzero(np.diff(rows[order])) + 1):
        if len(own):
            yield int(rows[own[0]]), own
