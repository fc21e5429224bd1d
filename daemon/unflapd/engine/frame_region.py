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
from unflapd.engine.events import Decided
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import Input
from unflapd.engine.items import Arrival, Reading
from unflapd.engine.output import Output
from unflapd.engine.pipeline import Batch, Pipeline, Pipelines, Stamp
from unflapd.engine.region import Region
from unflapd.engine.trace import Flag, FrameRun, Trace, costs_by_label, row_packer
from unflapd.payloads.messages import UNMARKED, Frames


class FrameRegion(Region[Input]):
    __slots__ = ("first_evidence", "pipeline", "pipelines", "row", "run", "undecided")

    def __init__(
        self,
        name: str,
        feeds: list[Feed],
        output: Output,
        clock: float,
        pipelines: "Pipelines[FrameRegion]",
    ) -> None:
        super().__init__(name, feeds, output, clock)
        self.pipelines = pipelines
        self.pipeline: Pipeline[FrameRegion] | None = None  # until it has its input
        self.row = 0
        self.undecided: list[Stamp | None] = []  # None before the sequence's first evidence
        self.first_evidence: int | None = None  # the frame that brought it
        self.run: FrameRun | None = None

    def new_input(self, feed: Feed, topic: str, zone: int, shape: Shape, clock: float) -> Input:
        input = Input(feed, topic, zone, shape)
        input.liveness.is_regular = True
        self._join(input)
        self.pipeline = self.pipelines.get(feed, shape)
        self.row = self.pipeline.admit()
        self.restart(clock)
        return input

    def relies_on(self, input: Input) -> bool:
        self.settle()  # its queued frames may be its first evidence
        return input.counts and self.first_evidence is not None

    def reshape(self, input: Input, shape: Shape) -> None:
        self.settle()
        assert self.pipeline
        saved = self.pipeline.bank.save(self.row)
        self.pipelines.dismiss(self.pipeline, self.row)
        input.shape = shape
        input.channel = self.run = None
        self.pipeline = self.pipelines.get(input.feed, shape)
        self.row = self.pipeline.admit()
        self.pipeline.bank.restore(self.row, saved)

    def take(
        self,
        input: Input,
        arrival: Arrival,
        frames: Frames,
        topic: str,
        label: int,
        offline: bool,
        followed: bool,
    ) -> None:
        self.output.changed.add(self.name)
        time = arrival.time
        clock = arrival.clock
        if type(arrival) is Reading and arrival.times is not None:
            clocks = arrival.times.tolist()
            stamps = list(zip(clocks, frames.marks or [UNMARKED] * len(clocks), strict=True))
        elif frames.marks:
            frames = self._without_duplicates(input, frames, frames.marks)
            if not frames.marks:
                return
            stamps = [(time, mark) for mark in frames.marks]
            clocks = [clock] * len(stamps)
        else:
            stamps = [(time, UNMARKED)] * len(frames.values)
            clocks = [clock] * len(stamps)

        if frames.costs is None and frames.missing:
            if self.online is None:
                self.update(time, clock)
        elif input.liveness.hear(clock) or not self.online:
            input.liveness.offline_since = math.inf  # some devices never say `online`
            input.check_at = -math.inf
            self.update(time, clock)

        pipeline = self.pipeline
        assert pipeline
        if not pipeline.takes(frames):
            self.settle()
        if self.run is None and (trace := self.output.trace) and trace.keeps_runs:
            self._begin_run(trace, pipeline, frames, time)
        self.undecided += stamps
        self.frames += len(stamps)
        self.pipelines.queued[pipeline] = None
        if pipeline.add(self, self.row, frames, stamps, clocks):
            self.settle()

    def update(self, time: float, clock: float) -> None:
        self.output.timers.set(self.name, self._check(time, clock))

    def settle(self) -> None:
        decode_queued(self.pipelines, self.output)

    def relearn(self, time: float, clock: float) -> None:
        self.settle()
        self.output.changed.add(self.name)
        if self.pipeline:
            self.pipeline.memory[self.row] = 0

    def restart(self, clock: float) -> None:
        self.undecided = []
        self.first_evidence = self.run = None
        if self.pipeline is None:
            return
        if self.published_label == NO_LABEL:
            self.pipeline.bank.reset(self.row, self.frames)
        else:  # otherwise the first change would cost half the penalty
            self.pipeline.bank.rest(self.row, self.frames, self.published_label)

    def release(self, clock: float) -> None:
        self.settle()
        if self.pipeline:
            self.pipelines.dismiss(self.pipeline, self.row)
            self.pipeline = None

    def step_time(self, seconds: float) -> None:
        super().step_time(seconds)
        self.undecided = [stamp and (stamp[0] + seconds, stamp[1]) for stamp in self.undecided]

    def force_frames(self, was_open: int, still_open: int) -> None:
        """New settings have no room for the oldest open frames, so force them as the lag would."""
        if self.feeds[0].source.decisions and self.state is not None:
            for delay in range(was_open - 1, still_open - 1, -1):
                self.emit(Decided(self.name, self.frames - 1 - delay, self.state, delay, True))

    def _begin_run(
        self, trace: Trace, pipeline: "Pipeline[FrameRegion]", frames: Frames, time: float
    ) -> None:
        feed = pipeline.feed
        states = feed.model.transitions.states
        start = pipeline.bank.running_costs(self.row).tolist()
        self.run = run = FrameRun(self.name, [feed.index], time, start, self.frames)
        are_smaller = math.prod(pipeline.shape) <= states // 2
        run.holds_frames = frames.costs is None and (trace.keeps_frames or are_smaller)
        run.shape = pipeline.shape if run.holds_frames else (states,)
        trace.runs.append(run)

    # A batch's results.

    @property
    def _is_steady(self) -> bool:
        """Whether the published state is the decoder's last, so that only a change is news."""
        first = self.first_evidence
        return first is not None and first < self.frames - len(self.undecided)

    def _note_frame(self, from_last: int, missing: bool, end: bool) -> None:
        if self.first_evidence is None:
            if missing:
                self.undecided[-from_last] = None
            else:
                self.first_evidence = self.frames - from_last
        if end:
            self.first_evidence = None

    def _decide(self, batch: "Batch[FrameRegion]", decision: list[int]) -> None:
        row, frame, hidden_state, label, delay, forced, _ = decision
        feed = self.inputs[0].feed
        state = self.labels[label]
        if feed.source.decisions:
            self.emit(Decided(self.name, frame, state, delay, bool(forced)))
        stamp = self.undecided[frame - self.frames]
        if state == self.state or stamp is None:
            return
        from_last = frame + delay - self.frames
        decided, _ = self.undecided[from_last] or stamp
        picture = None
        if batch.frames.ndim == 3 and not batch.given_costs:
            picture = batch.frames[batch.places(row)[from_last]].copy()
        reason = reasons.of_frames(feed, label, delay)
        box = feed.model.scorer.box(hidden_state)
        time, mark = stamp
        self.announce(state, time, frame, mark, decided, reason, delay, bool(forced), box, picture)


def decode_queued(pipelines: Pipelines[FrameRegion], output: Output) -> None:
    """Run every batch, and let its regions act on it."""
    while pipelines.queued:
        pipeline = next(iter(pipelines.queued))
        del pipelines.queued[pipeline]
        batch = pipeline.next_batch()
        try:
            pipeline.run(batch)
            _act(pipeline, batch, output)
        except Exception as error:
            for region in batch.owners.values():
                region.recover(error, batch.stamps[-1][0], batch.clocks[-1])


def _act(pipeline: Pipeline[FrameRegion], batch: Batch[FrameRegion], output: Output) -> None:
    regions = batch.owners
    decisions = batch.decisions
    for place, error in batch.failures:
        region = regions[batch.rows[place]]
        output.reject(region.inputs[0].topic, region.name, batch.stamps[place][0], error)
    forced, changes = _tally(decisions, output.stats.delays)
    output.stats.frames += len(batch.rows)
    output.stats.missing += int(np.count_nonzero(batch.missing))
    output.stats.forced += int(forced)
    if (trace := output.trace) and trace.keeps_series:
        _add_to_series(trace, pipeline.feed, batch)
    if trace and trace.keeps_runs:
        _add_to_runs(batch)

    if batch.last_frames or not all(region._is_steady for region in regions.values()):
        to_come = Counter(batch.rows)
        frames = zip(batch.rows, batch.missing.tolist(), batch.ends.tolist(), strict=True)
        for row, missing, end in frames:
            regions[row]._note_frame(to_come[row], missing, end)
            to_come[row] -= 1
    elif not pipeline.feed.source.decisions:  # only a change of label can be news
        decisions = decisions[decisions[:, CHANGED] == 1] if changes else decisions[:0]
    for decision in decisions.tolist():
        regions[decision[ROW]]._decide(batch, decision)
    for row, region in regions.items():
        del region.undecided[: len(region.undecided) - pipeline.bank.open_frames(row)]


def _add_to_series(trace: Trace, feed: Feed, batch: Batch[FrameRegion]) -> None:
    if feed.reads_scores:
        values = batch.frames.reshape(len(batch.rows), -1)
    else:
        values = costs_by_label(feed, batch.costs)
    pack = row_packer(values.shape[1]).pack
    order = trace.order
    series = {}
    for row, region in batch.owners.items():
        input = region.inputs[0]
        series[row] = trace.series[input.channel or region._channel(input, input.topic, False)]
    frames = batch.rows, batch.stamps, batch.clocks, batch.levels.tolist(), values.tolist()
    for row, (time, mark), clock, level, numbers in zip(*frames, strict=True):
        flags = Flag.END | 1 if mark.end else 1
        series[row] += pack(order, time, clock, 0.0, math.nan, level, flags, *numbers)


def _add_to_runs(batch: Batch[FrameRegion]) -> None:
    times = [time for time, _ in batch.stamps]
    steps = np.column_stack([times, batch.clocks, batch.ends])
    for row, places in _by_row(np.array(batch.rows)):
        if run := batch.owners[row].run:
            run.values += (batch.frames if run.holds_frames else batch.costs)[places].tobytes()
            run.steps += steps[places].tobytes()
            run.jpeg |= batch.jpeg
    for row, places in _by_row(batch.decisions[:, ROW]):
        if run := batch.owners[row].run:
            decisions = batch.decisions[places]
            decisions = decisions[decisions[:, FRAME] >= run.first_frame]
            run.verdicts += decisions[:, [DECIDED, DELAY, FORCED]].tobytes()


def _by_row(rows: Ints) -> Iterator[tuple[int, Ints]]:
    order = np.argsort(rows, kind="stable")
    for places in np.split(order, np.flatnonzero(np.diff(rows[order])) + 1):
        if len(places):
            yield int(rows[places[0]]), places


@kernel
def _tally(decisions: Ints, delays: Ints) -> tuple[int, int]:
    """Count each delay into `delays`. Returns how many were forced, and how many changed."""
    forced = changes = 0
    for index in range(len(decisions)):
        delays[decisions[index, DELAY]] += 1
        forced += decisions[index, FORCED]
        changes += decisions[index, CHANGED]
    return forced, changes
