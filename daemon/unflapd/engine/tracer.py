"""Writes what happens in one timed region into a trace."""

import math

import numpy as np

from unflap.arrays import Floats
from unflap.decoding.timed import Change, TimedDecoder
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import TimedInput
from unflapd.engine.items import Arrival
from unflapd.engine.trace import Channel, Flag, TimedRun, Trace, row_packer
from unflapd.payloads.messages import Frames

_pack_number = row_packer(1).pack
_pack_level = row_packer(2).pack


class Tracer:
    __slots__ = ("_counted", "_level", "_run", "_standing", "steps", "trace")

    def __init__(self, trace: Trace, region: str, labels: tuple[str, ...]) -> None:
        self.trace = trace
        self.steps = 0  # of the present run
        self._counted = 0  # readings before it
        self._level = Channel(region, "level", labels, timed=True)
        self._run: TimedRun | None = None
        self._standing: Floats | None = None  # the last frame

    def add_reading(
        self,
        channel: Channel,
        arrival: Arrival,
        frames: Frames,
        costs: Floats | None,
        sent: float | None,
        level: float,
        flags: int,
        is_shared: bool,
    ) -> None:
        trace = self.trace
        order = trace.next_order() if is_shared else trace.order
        sent = math.nan if sent is None else sent
        head = order, arrival.time, arrival.clock, arrival.waited, sent, level
        flags |= arrival.qos | arrival.retained << 2 | arrival.stale << 3 | frames.on_off << 4
        marks = frames.marks
        count = len(frames.values)
        if count == 1 and channel.kind == "number" and not marks:
            trace.series[channel] += _pack_number(*head, flags, frames.values.item(0))
            return
        if flags & Flag.BLANK:  # a bare `nan` stands for a whole missing reading
            table = np.full((count, channel.width), np.nan)
        else:
            table = frames.values.reshape(count, -1) if costs is None else costs
        pack = row_packer(channel.width).pack
        for place, values in enumerate(table.tolist()):
            row_flags = flags if place + 1 == count else flags | Flag.MORE
            if marks and marks[place].end:
                row_flags |= Flag.END
            trace.series[channel] += pack(*head, row_flags, *values)

    def begin(
        self, inputs: list[TimedInput], decoder: TimedDecoder, time: float, now: float, frame: int
    ) -> None:
        if self.trace.keeps_runs:
            sources = [input.feed.index for input in inputs]
            costs = list(decoder.costs)
            self._run = TimedRun(self._level.region, sources, time, costs, self._counted)
            self._run.label = decoder.label
            self.trace.runs.append(self._run)
        # It may have been stored in the middle of a stretch.
        under_way = now - decoder.clock if decoder.paths else 0.0
        self.steps = 1
        if self._run:
            self._run.steps.extend((time - under_way, now - under_way, frame, *decoder.rates))
        self._add_level(decoder, time, now)

    def add_stretch(self, decoder: TimedDecoder, time: float, now: float, frame: int) -> None:
        """The decoder has reached `now`, and has the rates from there on."""
        self.steps += 1
        if self._run:
            self._run.steps.fromlist([time, now, frame, *decoder.rates])
        self._add_level(decoder, time, now)

    def add_pause(self, decoder: TimedDecoder, time: float, now: float, frame: int) -> None:
        """The clock has stood still, and goes on at `time`."""
        if self._run or decoder.paths:
            self.add_stretch(decoder, time, now, frame)

    def _add_level(self, decoder: TimedDecoder, time: float, now: float) -> None:
        if not self.trace.keeps_series or len(decoder.rates) != 2:
            return
        level = decoder.level
        slope = 0.0
        if decoder.paths:
            slope = decoder.rates[0] - decoder.rates[1]
            level += slope * (now - decoder.clock) if now > decoder.clock else 0.0
        row = _pack_level(0, time, now, 0.0, math.nan, math.nan, 0, level, slope)
        self.trace.series[self._level] += row

    def add_changes(self, changes: list[Change]) -> None:
        if self._run:
            for label, stamp, clock, forced in changes:
                self._run.changes.append((label, stamp[4] if stamp else 0, clock, forced))

    def add_frames(self, time: float, now: float, last: int, frames: Frames, feed: Feed) -> None:
        """`last` is the region's number for the last of them."""
        if self._run:
            values = frames.values if frames.costs is None else frames.costs
            if frames.on_off and not feed.is_score:  # a word is sure, whatever the scale
                values = values * feed.weighing.scale
            for number, frame in enumerate(values, last + 1 - len(values)):
                self._run.readings.append((time, now, number, frame))
            self._run.jpeg |= frames.jpeg
            self._standing = values[-1]

    def note_inputs(self, inputs: list[TimedInput], time: float, now: float, frame: int) -> None:
        if (run := self._run) is None:
            return
        if len(inputs) > len(run.sources):
            run.sources = [input.feed.index for input in inputs]
        counts = any(input.counts for input in inputs)
        if run.readings and counts != (run.readings[-1][3] is not None):
            run.readings.append((time, now, frame, self._standing if counts else None))

    def end_run(self, decoder: TimedDecoder, now: float, frames: int, was_ended: bool) -> None:
        if run := self._run:
            run.end_clock = now
            run.end_frame = frames
            run.was_ended = was_ended
            opened = (stamp[4] if stamp else 0 for stamp in decoder.open_stamps)
            run.first_open = min(opened, default=None)
        self._run = None
        self.steps = 0
        self._counted = frames
