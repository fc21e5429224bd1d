"""Writes what happens in one timed region into a trace."""

import math

import numpy as np

from unflap.arrays import Floats
from unflap.decoding.timed import Change, TimedDecoder
from unflapd.engine.delivery import Delivery
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import TimedInput
from unflapd.engine.level import Stamp
from unflapd.engine.trace import Channel, Flag, TimedRun, Trace, row_packer
from unflapd.payloads.messages import Frames

_pack_number = row_packer(1).pack
_pack_level = row_packer(2).pack


class Tracer:
    __slots__ = ("_first_frame", "_last_frame", "_level_channel", "_run", "steps", "trace")

    def __init__(self, trace: Trace, region: str, labels: tuple[str, ...]) -> None:
        self.trace = trace
        self.steps = 0  # of the present run; 0 until it has begun
        self._first_frame = 0  # the region's number for the present run's first reading
        self._level_channel = Channel(region, "level", labels, timed=True)
        self._run: TimedRun | None = None  # if the trace keeps runs
        self._last_frame: Floats | None = None  # if it keeps frames

    # Series.

    def add_reading(
        self,
        channel: Channel,
        delivery: Delivery,
        costs: Floats | None,
        level: float,
        flags: int,
        is_shared: bool,
    ) -> None:
        """A region `is_shared` by several series, whose rows must be played back in their order."""
        trace = self.trace
        arrival = delivery.arrival
        frames = delivery.frames
        order = trace.next_order() if is_shared else trace.order
        sent = math.nan if delivery.sent is None else delivery.sent
        head = order, arrival.time, arrival.clock, arrival.waited, sent, level
        flags |= _flags_of(delivery)
        count = len(frames.values)
        if count == 1 and channel.kind == "number" and not frames.marks:
            trace.series[channel] += _pack_number(*head, flags, frames.values.item(0))
            return

        if flags & Flag.BLANK:  # a bare `nan` stands for a whole missing reading
            table = np.full((count, channel.width), np.nan)
        elif costs is None:
            table = frames.values.reshape(count, -1)
        else:
            table = costs
        pack = row_packer(channel.width).pack
        for place, values in enumerate(table.tolist()):
            row_flags = flags
            if place < count - 1:
                row_flags |= Flag.MORE
            if frames.marks and frames.marks[place].end:
                row_flags |= Flag.END
            trace.series[channel] += pack(*head, row_flags, *values)

    def _add_level(self, decoder: TimedDecoder, time: float, now: float) -> None:
        if not self.trace.keeps_series or len(decoder.rates) != 2:
            return
        level = decoder.level
        slope = 0.0
        if decoder.paths:
            slope = decoder.rates[0] - decoder.rates[1]
            if now > decoder.clock:
                level += slope * (now - decoder.clock)
        row = _pack_level(0, time, now, 0.0, math.nan, math.nan, 0, level, slope)
        self.trace.series[self._level_channel] += row

    # Runs.

    def begin_run(
        self, inputs: list[TimedInput], decoder: TimedDecoder, time: float, now: float, frame: int
    ) -> None:
        self.steps = 1
        if self.trace.keeps_runs:
            region = self._level_channel.region
            run = TimedRun(
                region, _sources_of(inputs), time, list(decoder.costs), self._first_frame
            )
            run.label = decoder.label
            under_way = 0.0
            if decoder.paths:  # it was stored in the middle of a stretch
                under_way = now - decoder.clock
            run.steps.extend((time - under_way, now - under_way, frame, *decoder.rates))
            self.trace.runs.append(run)
            self._run = run
        self._add_level(decoder, time, now)

    def add_stretch(self, decoder: TimedDecoder, time: float, now: float, frame: int) -> None:
        """The decoder has reached `now`, and has the rates from there on."""
        self.steps += 1
        if self._run:
            self._run.steps.fromlist([time, now, frame, *decoder.rates])
        self._add_level(decoder, time, now)

    def add_resumption(self, decoder: TimedDecoder, time: float, now: float, frame: int) -> None:
        """The clock has stood still. Without a step here, what follows would be dated too early."""
        if self._run or decoder.paths:
            self.add_stretch(decoder, time, now, frame)

    def add_changes(self, changes: list[Change]) -> None:
        if self._run is None:
            return
        for change in changes:
            step = _step_of(change.stamp)
            self._run.changes.append((change.label, step, change.clock, change.forced))

    def add_frames(self, time: float, now: float, last: int, frames: Frames, feed: Feed) -> None:
        """`last` is the region's number for the last of them."""
        if self._run is None:
            return
        values = frames.values if frames.costs is None else frames.costs
        if frames.on_off and not feed.is_score:  # a word is sure, whatever the scale
            values = values * feed.weighing.scale
        first = last + 1 - len(values)
        for number, frame in enumerate(values, first):
            self._run.readings.append((time, now, number, frame))
        self._run.jpeg |= frames.jpeg
        self._last_frame = values[-1]

    def note_inputs(self, inputs: list[TimedInput], time: float, now: float, frame: int) -> None:
        """Note when an input joins, and when the last frame ceases to count or counts again."""
        run = self._run
        if run is None:
            return
        if len(inputs) > len(run.sources):
            run.sources = _sources_of(inputs)
        if not run.readings:
            return
        *_, standing = run.readings[-1]
        counts = any(input.counts for input in inputs)
        if counts and standing is None:
            run.readings.append((time, now, frame, self._last_frame))
        elif not counts and standing is not None:
            run.readings.append((time, now, frame, None))

    def end_run(self, decoder: TimedDecoder, now: float, frames: int, was_ended: bool) -> None:
        run = self._run
        if run:
            run.end_clock = now
            run.end_frame = frames
            run.was_ended = was_ended
            run.first_open = min(map(_step_of, decoder.open_stamps), default=None)
        self._run = None
        self.steps = 0
        self._first_frame = frames


def _flags_of(delivery: Delivery) -> int:
    arrival = delivery.arrival
    flags = arrival.qos
    if arrival.retained:
        flags |= Flag.RETAINED
    if arrival.stale:
        flags |= Flag.STALE
    if delivery.frames.on_off:
        flags |= Flag.ON_OFF
    if delivery.is_followed:
        flags |= Flag.FOLLOWED
    return flags


def _sources_of(inputs: list[TimedInput]) -> list[int]:
    return [input.feed.index for input in inputs]


def _step_of(stamp: Stamp | None) -> int:
    if stamp is None:
        return 0
    return stamp.step
