"""A region that counts frames. It has one input, and a row in that input's pipeline.

The row has the decoder and the scorer's memory. What it cannot hold is kept here: when each open
frame arrived, and whether the sequence has had any evidence yet. Missing frames alone would come
out as idle, for no better reason than a tie, and must not be announced.
"""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from unflap.arrays import Ints, Shape
from unflap.compiled import kernel
from unflap.decoding.kernels import CHANGED, DECIDED, DELAY, FORCED, FRAME, ROW
from unflap.evidence import NO_LABEL
from unflapd.engine import reasons
from unflapd.engine.context import Context
from unflapd.engine.delivery import Delivery
from unflapd.engine.events import Decided
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import Input
from unflapd.engine.items import Reading
from unflapd.engine.pipeline import Batch, FrameStamp, Pipeline, Pipelines
from unflapd.engine.region import Region, Transition
from unflapd.engine.trace import Flag, FrameRun, Trace, costs_by_label, row_packer
from unflapd.payloads.messages import UNMARKED, Frames

_TRACED_QOS = 1  # it makes no difference to frames


class FrameRegion(Region[Input]):
    __slots__ = ("first_evidence", "pipeline", "pipelines", "row", "run", "undecided")

    def __init__(
        self,
        name: str,
        feeds: list[Feed],
        context: Context,
        clock: float,
        pipelines: "Pipelines[FrameRegion]",
    ) -> None:
        super().__init__(name, feeds, context, clock)
        self.pipelines = pipelines
        self.pipeline: Pipeline[FrameRegion] | None = None  # until it has its input
        self.row = 0
        self.undecided: list[FrameStamp | None] = []  # None before the sequence's first evidence
        self.first_evidence: int | None = None  # the frame that brought it
        self.run: FrameRun | None = None

    # Its input.

    def new_input(self, feed: Feed, topic: str, zone: int, shape: Shape, clock: float) -> Input:
        input = Input(feed, topic, zone, shape)
        input.liveness.is_regular = True
        self._join(input)
        self.pipeline = self.pipelines.get(feed, shape)
        self.row = self.pipeline.admit()
        self.restart(clock)
        return input

    def relies_on(self, input: Input) -> bool:
        self.decode_queued()  # its queued frames may be its first evidence
        return input.counts and self.first_evidence is not None

    def reshape(self, input: Input, shape: Shape) -> None:
        self.decode_queued()
        assert self.pipeline
        saved_decoder = self.pipeline.bank.save(self.row)
        self.pipelines.dismiss(self.pipeline, self.row)
        input.shape = shape
        input.channel = None
        self.run = None
        self.pipeline = self.pipelines.get(input.feed, shape)
        self.row = self.pipeline.admit()
        self.pipeline.bank.restore(self.row, saved_decoder)

    # Frames.

    def take(self, input: Input, delivery: Delivery) -> None:
        self.context.unsaved.add(self.name)
        arrival = delivery.arrival
        frames = delivery.frames
        if type(arrival) is Reading and arrival.times is not None:  # rows of a table
            clocks = arrival.times.tolist()
            marks = frames.marks or [UNMARKED] * len(clocks)
            stamps = list(map(FrameStamp, clocks, marks))
        elif frames.marks:
            frames = self._without_duplicates(input, frames, frames.marks)
            if not frames.marks:
                return
            stamps = [FrameStamp(arrival.time, mark) for mark in frames.marks]
            clocks = [arrival.clock] * len(stamps)
        else:
            stamps = [FrameStamp(arrival.time, UNMARKED)] * len(frames.values)
            clocks = [arrival.clock] * len(stamps)

        if frames.costs is None and frames.missing:  # no sign of life
            if self.online is None:
                self.update(arrival.time, arrival.clock)
        elif input.liveness.hear(arrival.clock) or not self.online:
            input.liveness.offline_since = math.inf  # some devices never say `online`
            input.recheck()
            self.update(arrival.time, arrival.clock)

        pipeline = self.pipeline
        assert pipeline
        if not pipeline.can_queue(frames):
            self.decode_queued()
        trace = self.context.trace
        if trace and trace.keeps_runs and self.run is None:
            self._begin_run(trace, pipeline, frames, arrival.time)
        self.undecided += stamps
        self.frames += len(stamps)
        self.pipelines.queued[pipeline] = None
        is_full = pipeline.queue(self, self.row, frames, stamps, clocks)
        if is_full:
            self.decode_queued()

    def _begin_run(
        self, trace: Trace, pipeline: "Pipeline[FrameRegion]", frames: Frames, time: float
    ) -> None:
        feed = pipeline.feed
        states = feed.model.transitions.states
        start = pipeline.bank.running_costs(self.row).tolist()
        run = FrameRun(self.name, [feed.index], time, start, self.frames)
        frames_are_smaller = math.prod(pipeline.shape) <= states // 2
        if frames.costs is None and (trace.keeps_frames or frames_are_smaller):
            run.holds_frames = True
            run.shape = pipeline.shape
        else:
            run.shape = (states,)
        trace.runs.append(run)
        self.run = run

    def decode_queued(self) -> None:
        decode_queued(self.pipelines, self.context)

    # What happens to it.

    def update(self, time: float, clock: float) -> None:
        check_at = self._check(time, clock)
        self.context.timers.set(self.name, check_at)

    def relearn(self, time: float, clock: float) -> None:
        self.decode_queued()
        self.context.unsaved.add(self.name)
        if self.pipeline:
            self.pipeline.memory[self.row] = 0

    def restart(self, clock: float) -> None:
        self.undecided = []
        self.first_evidence = None
        self.run = None
        if self.pipeline is None:
            return
        label = self.published_label
        if label == NO_LABEL:
            self.pipeline.bank.reset(self.row, self.frames)
        else:
            # Start in the published state; otherwise the first change would cost half the penalty.
            self.pipeline.bank.rest(self.row, self.frames, label)

    def release(self, clock: float) -> None:
        self.decode_queued()
        if self.pipeline:
            self.pipelines.dismiss(self.pipeline, self.row)
            self.pipeline = None

    def step_time(self, seconds: float) -> None:
        super().step_time(seconds)
        for place, stamp in enumerate(self.undecided):
            if stamp is not None:
                self.undecided[place] = FrameStamp(stamp.time + seconds, stamp.mark)

    def force_frames(self, was_open: int, still_open: int) -> None:
        """New settings have no room for the oldest open frames, so force them as the lag would."""
        if self.state is None or not self.feeds[0].source.decisions:
            return
        for delay in reversed(range(still_open, was_open)):
            frame = self.frames - 1 - delay
            self.emit(Decided(self.name, frame, self.state, delay, forced=True))

    # A batch's results.

    @property
    def _is_steady(self) -> bool:
        """Whether the published state is the decoder's last, so that only a change is news."""
        if self.first_evidence is None:
            return False
        first_undecided = self.frames - len(self.undecided)
        return self.first_evidence < first_undecided

    def _note_evidence(self, from_last: int, is_missing: bool, is_end: bool) -> None:
        """Of a frame that has been scored. The last is 1 `from_last`."""
        if self.first_evidence is None:
            if is_missing:
                self.undecided[-from_last] = None
            else:
                self.first_evidence = self.frames - from_last
        if is_end:
            self.first_evidence = None

    def _take_decision(self, batch: "Batch[FrameRegion]", decision: list[int]) -> None:
        row, frame, hidden_state, label, delay, forced, _ = decision
        feed = self.inputs[0].feed
        state = self.labels[label]
        if feed.source.decisions:
            self.emit(Decided(self.name, frame, state, delay, bool(forced)))
        stamp = self.undecided[frame - self.frames]
        if state == self.state or stamp is None:
            return

        deciding_place = frame + delay - self.frames  # counted from the end
        deciding_stamp = self.undecided[deciding_place] or stamp
        reason = reasons.of_frames(feed, label, delay)
        transition = Transition(
            state, stamp.time, frame, stamp.mark, deciding_stamp.time, reason, delay, bool(forced)
        )
        transition.box = feed.model.scorer.box(hidden_state)
        if batch.frames.ndim == 3 and not batch.given_costs:
            transition.picture = batch.frames[batch.places(row)[deciding_place]].copy()
        self.announce(transition)


def decode_queued(pipelines: Pipelines[FrameRegion], context: Context) -> None:
    """Run every batch, and let its regions act on it."""
    while pipelines.queued:
        pipeline = next(iter(pipelines.queued))
        del pipelines.queued[pipeline]
        batch = pipeline.next_batch()
        try:
            pipeline.run(batch)
            _act_on(pipeline, batch, context)
        except Exception as error:
            for region in batch.owners.values():
                region.recover(error, batch.stamps[-1].time, batch.clocks[-1])


def _act_on(pipeline: Pipeline[FrameRegion], batch: Batch[FrameRegion], context: Context) -> None:
    regions = batch.owners
    for place, error in batch.failures:
        region = regions[batch.rows[place]]
        context.reject(region.inputs[0].topic, region.name, batch.stamps[place].time, error)

    stats = context.stats
    forced, changes = _tally(batch.decisions, stats.delays)
    stats.frames += len(batch.rows)
    stats.missing += int(np.count_nonzero(batch.missing))
    stats.forced += int(forced)
    trace = context.trace
    if trace and trace.keeps_series:
        _add_to_series(trace, pipeline.feed, batch)
    if trace and trace.keeps_runs:
        _add_to_runs(batch)

    # Nearly all decisions repeat their region's state, and Python need not see those.
    news = batch.decisions
    if batch.last_frames or not all(region._is_steady for region in regions.values()):
        _note_evidence(batch)
    elif not pipeline.feed.source.decisions:
        news = news[news[:, CHANGED] == 1] if changes else news[:0]
    for decision in news.tolist():
        regions[decision[ROW]]._take_decision(batch, decision)
    for row, region in regions.items():
        decided = len(region.undecided) - pipeline.bank.open_frames(row)
        del region.undecided[:decided]


def _note_evidence(batch: Batch[FrameRegion]) -> None:
    to_come = Counter(batch.rows)
    frames = zip(batch.rows, batch.missing.tolist(), batch.ends.tolist(), strict=True)
    for row, is_missing, is_end in frames:
        batch.owners[row]._note_evidence(to_come[row], is_missing, is_end)
        to_come[row] -= 1


def _add_to_series(trace: Trace, feed: Feed, batch: Batch[FrameRegion]) -> None:
    if feed.reads_scores:
        values = batch.frames.reshape(len(batch.rows), -1)
    else:
        values = costs_by_label(feed, batch.costs)
    pack = row_packer(values.shape[1]).pack
    order = trace.order
    series_by_row = {}
    for row, region in batch.owners.items():
        input = region.inputs[0]
        channel = input.channel or region._channel(input, input.topic, timed=False)
        series_by_row[row] = trace.series[channel]
    columns = batch.rows, batch.stamps, batch.clocks, batch.levels.tolist(), values.tolist()
    for row, stamp, clock, level, numbers in zip(*columns, strict=True):
        flags = _TRACED_QOS
        if stamp.mark.end:
            flags |= Flag.END
        series_by_row[row] += pack(order, stamp.time, clock, 0.0, math.nan, level, flags, *numbers)


def _add_to_runs(batch: Batch[FrameRegion]) -> None:
    times = [stamp.time for stamp in batch.stamps]
    steps = np.column_stack([times, batch.clocks, batch.ends])
    for row, places in _places_by_row(np.array(batch.rows)):
        run = batch.owners[row].run
        if run:
            values = batch.frames if run.holds_frames else batch.costs
            run.values += values[places].tobytes()
            run.steps += steps[places].tobytes()
            run.jpeg |= batch.jpeg
    for row, places in _places_by_row(batch.decisions[:, ROW]):
        run = batch.owners[row].run
        if run:
            decisions = batch.decisions[places]
            decisions = decisions[decisions[:, FRAME] >= run.first_frame]
            run.verdicts += decisions[:, [DECIDED, DELAY, FORCED]].tobytes()


def _places_by_row(rows: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(rows, kind="stable")
    boundaries = np.flatnonzero(np.diff(rows[order])) + 1
    for places in np.split(order, boundaries):
        if len(places):
            yield int(rows[places[0]]), places


@kernel
def _tally(decisions: Ints, delays: Ints) -> tuple[int, int]:
    """Count each delay into `delays`. Returns how many were forced, and how many changed."""
    forced = 0
    changes = 0
    for index in range(len(decisions)):
        delays[decisions[index, DELAY]] += 1
        forced += decisions[index, FORCED]
        changes += decisions[index, CHANGED]
    return forced, changes
