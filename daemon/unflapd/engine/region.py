"""A region: its inputs, its decoder, and the state that it has published.

Everything that changes a region is a method here, and marks it for the next checkpoint. A region
decodes in one of two ways:

    by frame   It has one input, whose source is set in frames. Its decoder and its scorer's
               memory are a row of a `pipeline`, so that many regions run in one call.
    timed      Anything else. Its inputs' rates are combined, and go to a `TimedDecoder`.

A region turns timed when it gets a second input or an on/off, and goes back only when the config
changes. Neither that nor a gap ends its sequence: each end would let a change through for half
the price, and that makes false alerts.
"""

import math
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_hexdigest

from unflap.arrays import Box, Floats, Shape
from unflap.decoding.bank import running_costs
from unflap.decoding.timed import PENALTY, Change, Rates, TimedDecoder
from unflap.scorers.base import IDLE
from unflapd.config.duration import say_duration
from unflapd.engine import events
from unflapd.engine.cycle import Cycle
from unflapd.engine.feed import CHANGES, SAMPLES, Feed
from unflapd.engine.inputs import LEAST_PATIENCE, MISSING_PATIENCE, Input, Status
from unflapd.engine.output import Moment, Output, Stamp
from unflapd.engine.pipeline import Pipeline, Pipelines
from unflapd.engine.timers import Timers
from unflapd.messages import UNMARKED, Frames, Mark, Message

DOOR_SETTLES = 30.0  # a sensor that turns on later than this after the door closed saw somebody
LONGEST_INSIDE = 86400.0  # without any sign of them
NEAR_MISS = 0.1  # of the way to a change
_CONFIRMATION = 1.0  # on the clock, which stands still until the retained messages are in
_INSTANT = 0.001


class Context(NamedTuple):
    """What the regions of an engine share."""

    output: Output
    pipelines: Pipelines
    timers: Timers
    waiting: set[str]  # the regions whose level is moving
    peers: dict[str, list[Feed]]  # the sources that name the same regions, by `Feed.naming`


class Challenge(msgspec.Struct, gc=False):
    """A change that is on its way, as far as it takes to explain it."""

    time: float
    topic: str  # of the input that began it
    label: int
    needs: float  # seconds of such readings
    peak: float = 0.0  # how far it has come, from 0 to 1
    peaked: float = 0.0  # the time of that


class StoredRegion(msgspec.Struct, omit_defaults=True, eq=False, gc=False):
    states: str  # `Feed.states`: what the decoder's numbers stand for
    touched: float = 0.0  # the clock when it was last known to exist, apart from its inputs
    # What has been published.
    online: bool | None = None
    online_since: float = 0.0  # or offline
    state: str | None = None
    since: float = 0.0
    reason: str = ""
    episode: str | None = None
    last_alert: str | None = None
    muted_until: float | None = None
    frames: int = 0
    # By frame.
    undecided: list[Stamp | None] = []  # None before the sequence's first evidence
    first_evidence: int | None = None  # the frame that brought it
    # Timed.
    decoder: TimedDecoder | None = None
    challenge: Challenge | None = None
    reported: int = 0  # readings whose decision has gone out, where the source asks for them
    inside_until: float = 0.0  # somebody is behind the closed door
    credited: float = 0.0  # seconds, in all, for readings that queued up
    outage: tuple[float, float] | None = None  # the last one's clock, and `credited` before it


class Region(StoredRegion, kw_only=True, eq=False, gc=False):
    name: str
    feed: Feed  # its first input's, or the one that is expected to name it
    context: Context
    inputs: list[Input] = []
    pipeline: Pipeline | None = None
    row: int = 0
    agree: int = 1
    start: tuple[list[float], int | None] = ([], None)  # a timed sequence's first costs and label
    recheck: float = math.inf  # a clock by which to `update`, as for the end of a mute

    @property
    def labels(self) -> tuple[str, ...]:
        return self.feed.labels

    @property
    def heard(self) -> float:
        return max([self.touched, *(input.heard or 0.0 for input in self.inputs)])

    def current(self) -> list[events.Event]:
        """The events that say how it stands."""
        found = [
            self._appearance(),
            events.Availability(self.name, bool(self.online), self.online_since),
        ]
        return [*found, self._state()] if self.state is not None else found

    # Inputs come and go.

    def appear(self) -> None:
        self._emit(self._appearance())

    def join(self, input: Input, clock: float) -> None:
        if self.inputs:
            self._turn_timed(clock)
        else:
            self.feed, self.states = input.feed, input.feed.states
        self.inputs.append(input)
        input.rates = self.feed.no_rates
        self.agree = max(feed.source.agree or 1 for feed in self._feeds())

    def _feeds(self) -> list[Feed]:
        """Its inputs' sources, and those that are meant to share it but have not spoken yet."""
        own, peers = [self.feed, *(input.feed for input in self.inputs)], self.context.peers
        keys = [self.name, *(key for feed in own for key in feed.naming if "+" in key)]
        return [*(feed for key in dict.fromkeys(keys) for feed in peers.get(key, ())), *own]

    def relies_on(self, input: Input) -> bool:
        """Whether its frames are giving evidence, so that one of another shape is a mistake."""
        self.context.pipelines.run()  # its queued frames may be its first evidence
        return input.live and (input.evidence if self.decoder else self.first_evidence) is not None

    def drop(self, input: Input) -> None:
        """Make room, by an input that does not count."""
        self.inputs.remove(input)

    def reshape(self, input: Input, shape: Shape) -> None:
        """The input's frames have another size, so its scorer starts again."""
        saved = self.pipeline.bank.save(self.row) if self.pipeline else b""
        self._leave_pipeline()
        input.start_afresh(shape)
        if saved:
            self._enter_pipeline().bank.restore(self.row, saved)

    def close(self, time: float, reason: str) -> None:
        """It is being forgotten. Whoever opened an incident for it needs to close that."""
        self.context.pipelines.run()
        if self.state not in (None, IDLE):
            self._announce(IDLE, (time, max(self.frames - 1, 0), None, None), time, reason)
        self._leave_pipeline()
        self.context.waiting.discard(self.name)
        self._emit(events.Forgotten(self.name))
        self.context.output.changed[self.name] = None

    def finish(self, clock: float) -> None:
        """The recording is over. Only observers learn how the open frames would be decided."""
        self._leave_pipeline()
        if self.decoder:
            self.context.output.observe("flushed", self, self.decoder.flush(clock))

    # Readings.

    def take(
        self, input: Input, message: Message, frames: Frames, label: int = 0, away: bool = False
    ) -> None:
        """`label` is the topic's own, if it has one. `away` says that the device is offline."""
        output = self.context.output
        output.changed[self.name] = self
        if frames.marks:
            frames = self._without_duplicates(input, frames, frames.marks)
            if not len(frames.values):
                return
        if output.observers:
            output.observe("heard", self, input, message, frames)
        feed, clock = input.feed, message.clock
        if self.decoder or feed.timed or (frames.on_off and feed.is_switch(frames)):
            self._take_timed(input, message, frames, label, away)
            return
        if frames.costs is not None or not frames.missing:
            input.hear(clock)
        if self.online is not input.live:
            self.update(message.time, clock)
        count = len(frames.values)
        marks = frames.marks or [UNMARKED] * count
        self._queue(frames, [(message.time, mark) for mark in marks], [clock] * count)

    def play(self, frames: Frames, times: list[float]) -> None:
        """Take recorded frames, among which there are no silences or duplicates."""
        self.context.output.changed[self.name] = self
        self.inputs[0].status = Status.LIVE
        self._set_online(True, times[0])
        marks = frames.marks or [UNMARKED] * len(times)
        self._queue(frames, list(zip(times, marks, strict=True)), times)

    def _without_duplicates(self, input: Input, frames: Frames, marks: list[Mark]) -> Frames:
        stats = self.context.output.stats
        kept = range(len(marks)) if frames.costs is not None else input.new_frames(frames, marks)
        for index in kept:
            if (seq := marks[index].seq) is not None and (lost := input.skipped(seq)):
                stats.gaps += 1
                self._emit(events.Gap(self.name, lost))
        if len(kept) == len(marks):
            return frames
        stats.duplicates += len(marks) - len(kept)
        return Frames(frames.values[kept], [marks[index] for index in kept], frames.on_off)

    # Time, and what happens to the inputs meanwhile.

    def update(self, time: float, clock: float, mark: Mark = UNMARKED, credit: float = 0) -> None:
        """Catch up with the inputs and the clock."""
        self.context.output.changed[self.name] = self
        online, self.recheck = False, math.inf
        for input in self.inputs:
            if input.wake <= clock:
                input.weigh(clock)
            if input.status is Status.LIVE and input.silent_at <= clock:
                input.status = Status.WAITING
            online |= input.status is Status.LIVE
        if online and not self.online:
            self._set_online(True, time)
        if self.decoder:
            self._stretch(self.decoder, time, clock, mark, credit)
        if not online:
            self._set_online(False, time)
        if self.muted_until is not None:
            self.recheck = clock + self.muted_until - time
            if self.recheck <= clock + _INSTANT:
                self.mute(None, time, clock)
        self.schedule(clock)

    def wake(self, time: float, clock: float) -> None:
        """Its timer may be early, and must then change nothing."""
        if self._next_moment() <= clock:
            self._look_inside(clock)
            self.update(time, clock)
        else:
            self.schedule(clock)

    def schedule(self, clock: float) -> None:
        wake = self._next_moment()
        if not self.decoder and self.online and self.feed.source.stale_after is None:
            # Frames do not move the timer. Their patience may shrink, but never below the least.
            wake = min(wake, clock + LEAST_PATIENCE)
        self.context.timers.set(self.name, wake)

    def _next_moment(self) -> float:
        moment = min(self.decoder.due, self.recheck) if self.decoder else self.recheck
        for input in self.inputs:
            if input.status is Status.LIVE:
                moment = min(moment, input.wake, input.silent_at)
        return min(moment, self.inside_until or math.inf)

    def hear_of_device(
        self, input: Input, online: bool, vouched: bool, time: float, clock: float
    ) -> None:
        self._look_inside(clock)
        input.vouched = vouched
        if online:
            input.come_back(clock)
        else:
            input.leave(clock)
        self.update(time, clock)

    def resume(self, time: float, clock: float) -> None:
        """The daemon is back, and may have missed the end of an "on" that came at QoS 0."""
        for input in self.inputs:
            if input.lossy and input.live and input.is_on:
                input.doubt(clock + _CONFIRMATION)
                self.context.output.changed[self.name] = self
                self.schedule(clock)
        if self.muted_until is not None:
            self.update(time, clock)

    # By frame.

    def _enter_pipeline(self) -> Pipeline:
        """A new row rests on the published state, since a free start would be a discount."""
        input = self.inputs[0]
        self.pipeline = pipeline = self.context.pipelines.get(input.feed, input.shape)
        self.row = pipeline.admit(self)
        if input.memory is not None:
            pipeline.memory[self.row], input.memory = input.memory, None
        self._reset_row(pipeline)
        return pipeline

    def _reset_row(self, pipeline: Pipeline) -> None:
        if self.state in self.labels:
            pipeline.bank.rest(self.row, self.frames, self.labels.index(self.state))
        else:
            pipeline.bank.reset(self.row, self.frames)

    def _leave_pipeline(self) -> None:
        if pipeline := self.pipeline:
            self.context.pipelines.run()
            if pipeline.memory.shape[1]:
                self.inputs[0].memory = pipeline.memory[self.row : self.row + 1].copy()
            self.context.pipelines.dismiss(pipeline, self.row)
            self.pipeline = None

    def _queue(self, frames: Frames, stamps: list[Stamp], clocks: list[float]) -> None:
        pipeline, pipelines = self.pipeline or self._enter_pipeline(), self.context.pipelines
        if frames.costs is not None and not pipeline.takes(frames):
            pipelines.run()
        self.undecided += stamps
        self.frames += len(stamps)
        pipelines.queued[pipeline] = None
        if pipeline.add(self.row, frames, stamps, clocks):
            pipelines.run()

    @property
    def steady(self) -> bool:
        """Whether `state` is the decoder's last label, so that only a change of that is news."""
        first = self.first_evidence
        return first is not None and first < self.frames - len(self.undecided)

    def note_frame(self, from_last: int, missing: bool, end: bool) -> None:
        """Missing frames alone would come out as idle, for no better reason than a tie."""
        if self.first_evidence is None:
            if missing:
                self.undecided[-from_last] = None
            else:
                self.first_evidence = self.frames - from_last
        if end:
            self.first_evidence = None

    def decide(self, frame: int, label: int, delay: int, forced: bool) -> bool:
        """Take a frame's decision. Returns whether it is a change to announce."""
        state = self.labels[label]
        if self.feed.source.decisions:
            self._emit(events.Decided(self.name, frame, state, delay, forced))
        return state != self.state and self.undecided[frame - self.frames] is not None

    def announce_frame(
        self, frame: int, label: int, delay: int, forced: bool, box: Box | None,
        picture: Floats | None,
    ) -> None:  # fmt: skip
        stamp = self.undecided[frame - self.frames]
        assert stamp
        time, mark = stamp
        decided, _ = self.undecided[frame + delay - self.frames] or stamp
        reason = _lasting(self.feed.phrase(label, False), decided - time)
        moment = time, frame, mark.seq, mark.ts
        self._announce(self.labels[label], moment, decided, reason, delay, forced, box, picture)

    def keep_open(self, count: int) -> None:
        del self.undecided[: len(self.undecided) - count]

    def _hold_open_frames(self, kept: int) -> None:
        """Force all but the newest to the published state, as the lag would."""
        first, state = self.frames - len(self.undecided), self.state
        if self.feed.source.decisions and state is not None:
            for frame in range(first, self.frames - kept):
                self._emit(events.Decided(self.name, frame, state, self.frames - 1 - frame, True))
        self.keep_open(kept)

    # Timed.

    def _turn_timed(self, clock: float, saved: bytes = b"", penalty: float = 0.0) -> None:
        """Go on from the running costs of the row, or of one that was `saved` at `penalty`."""
        if self.decoder:
            return
        if self.pipeline:
            self.context.pipelines.run()
            saved, penalty = self.pipeline.bank.save(self.row), self.feed.model.penalty
        self.decoder = self._resting_decoder()
        labels, label = len(self.labels), self.decoder.label
        stamp = next(filter(None, self.undecided), None)
        simple = saved and self.feed.model.transitions.states == labels
        if simple and stamp and label is not None and self.state and 0 < penalty < math.inf:
            shares = (running_costs(saved, labels) / penalty).clip(0, 1).tolist()
            shares[label] = min(shares[label], 1 - _INSTANT)
            moment = stamp[0], self.frames - len(self.undecided), stamp[1].seq, stamp[1].ts
            self.decoder = TimedDecoder.midway([PENALTY * each for each in shares], label, moment)
        self.start = list(self.decoder.costs), self.decoder.label
        self.decoder.clock, self.reported = clock, self.frames - len(self.undecided)
        self.undecided, self.first_evidence = [], None
        self._leave_pipeline()

    def _resting_decoder(self) -> TimedDecoder:
        if self.state in self.labels:
            return TimedDecoder.start(len(self.labels), self.labels.index(self.state))
        return TimedDecoder.start(len(self.labels), self.feed.rest if self.state is None else None)

    def _take_timed(
        self, input: Input, message: Message, frames: Frames, label: int, away: bool
    ) -> None:
        output, time, clock = self.context.output, message.time, message.clock
        if not self.decoder:
            self._turn_timed(clock)
        count, missing = len(frames.values), frames.costs is None and frames.missing
        if message.retained and not missing and not input.is_news(message, frames, label):
            return
        credit, mark = 0.0, frames.marks[-1] if frames.marks else UNMARKED
        if missing:
            output.stats.missing += count
            input.doubt(clock + MISSING_PATIENCE)
        else:
            costs = None
            if not input.feed.score and input.meter is None:
                costs = input.score(frames, clock)
                output.observe("weighed", self, input, costs)
            self._look_inside(clock)
            side, left = input.side, input.until - clock
            input.read(message, frames, costs, label)
            if away:
                input.leave(clock)
            if input.feed.door and input.until > clock:
                self.inside_until = 0.0
            if message.waited and input.reports == SAMPLES:
                credit = self._credit(message, min(count * (input.interval or 0.0), left))
            elif message.waited and input.side != side:
                credit = self._credit(message, math.inf)
        output.stats.frames += count
        self.frames += count
        self.update(time, clock, mark, credit)
        if mark.end:
            self._end(time, clock)

    def _credit(self, message: Message, wanted: float) -> float:
        """A queued reading has lost its duration. Give it what a change takes, if that has passed.

        The clock stands still throughout an outage, so it tells one outage from the next.
        """
        assert self.decoder
        if self.decoder.due == math.inf:
            return 0.0
        if self.outage is None or self.outage[0] != message.clock:
            self.outage = message.clock, self.credited
        unspent = message.waited - (self.credited - self.outage[1])
        return max(0.0, min(wanted, self.decoder.due - message.clock, unspent))

    def _look_inside(self, clock: float) -> None:
        """Before the inputs change: has one of them seen somebody behind the closed door?"""
        if self.inside_until <= clock:
            self.inside_until = 0.0
        if len(self.inputs) < 2 or (closed := self._doors_closed()) is None:
            return
        for input in self.inputs:
            if input.live and not input.feed.door and input.rates[0]:
                # A flicker that could not have turned the region on is nobody.
                sure = input.feed.pulses or (clock - input.since) >= input.delays[0]
                if sure and (self.inside_until or input.since > closed + DOOR_SETTLES):
                    self.inside_until = clock + LONGEST_INSIDE

    def _doors_closed(self) -> float | None:
        """Since when, if the region has doors and all are known to be closed."""
        doors = [input for input in self.inputs if input.feed.door]
        if doors and all(door.live and door.side == 0 for door in doors):
            return max(door.since for door in doors)
        return None

    def _rates(self, decoder: TimedDecoder) -> Rates:
        inputs = self.inputs
        if len(inputs) == 1 and self.agree == 1:
            return inputs[0].rates if inputs[0].status is Status.LIVE else self.feed.no_rates
        live = [input.rates for input in inputs if input.status is Status.LIVE]
        if not live:
            return self.feed.no_rates
        if not self.feed.binary:
            sums = [
                min(sum(rates), 1 / _INSTANT**3) / len(live) for rates in zip(*live, strict=True)
            ]
            return tuple(each - min(sums) for each in sums)
        # An input that is not there to agree has no opinion.
        agree = self.agree
        ranked = [on - off for on, off in live] + [0.0] * (agree - len(live))
        rate = sorted(ranked)[-agree]
        if rate < 0 and decoder.label and self.inside_until and self._doors_closed() is not None:
            rate = 0.0
        return (rate, 0.0) if rate > 0 else (0.0, -rate)

    def _stretch(
        self, decoder: TimedDecoder, time: float, clock: float, mark: Mark, credit: float
    ) -> None:
        moment = time, max(self.frames - 1, 0), mark.seq, mark.ts
        changes = []
        if credit:
            decoder.credit(credit)
            self.credited += credit
        if decoder.due <= clock:
            changes = self._settle(decoder, decoder.advance(clock), time, bool(credit))
        if (rates := self._rates(decoder)) != decoder.rates:
            self._follow_challenge(decoder, rates, time, clock)
            changes += self._settle(decoder, decoder.push(clock, rates, moment), time, bool(credit))
        informed = self.state is None and any(each.evidence is not None for each in self.inputs)
        if informed and self.online and decoder.label is not None and not decoder.paths:
            self._announce(self.labels[decoder.label], moment, time, "")
        if self.feed.source.decisions:
            opened = (frame for _, frame, _, _ in decoder.open_stamps)
            self._report_readings(min(opened, default=self.frames))
        if self.context.output.observers:
            self.context.output.observe("stretched", self, moment, clock, changes)

    def _follow_challenge(
        self, decoder: TimedDecoder, rates: Rates, time: float, clock: float
    ) -> None:
        label = decoder.label
        if challenge := self.challenge:
            level = decoder.level(clock)
            progress = 1 - level if label == 1 and len(rates) == 2 else level
            if progress > challenge.peak:
                challenge.peak, challenge.peaked = progress, time
        elif label is not None and rates[label]:
            live = [input for input in self.inputs if input.live]
            first = max(live, key=lambda input: input.rates[label])
            self.challenge = Challenge(time, first.topic, rates.index(0.0), 1 / rates[label])

    def _settle(
        self, decoder: TimedDecoder, changes: list[Change], time: float, credited: bool = False
    ) -> list[Change]:
        """Announce what the decoder has decided, or what it has just let fall back."""
        challenge = self.challenge
        for label, moment, _, forced in changes:
            if self.feed.source.decisions:
                self._report_readings(moment[1])
            if self.labels[label] != self.state:
                phrase, cause = self._cause(label)
                reason = _lasting(phrase, time - moment[0])
                if type(cause.meter) is Cycle and label == 0 and self.state is not None:
                    reason = f"finished after {say_duration(moment[0] - self.since)}: {reason}"
                if credited:
                    reason += ", while unflap was away or behind"
                delay = max(self.frames - 1 - moment[1], 0)
                state = self.labels[label]
                self._announce(state, moment, time, reason, delay, forced, None, cause.picture)
        if changes or not decoder.paths:
            self.challenge = None
            if challenge and not changes and challenge.peak >= NEAR_MISS:
                tried = _lasting(
                    self._cause(challenge.label, challenge)[0], challenge.peaked - challenge.time
                )
                reason = f"{tried}; it needs {say_duration(challenge.needs)}"
                self._emit(events.Missed(self.name, challenge.time, challenge.peaked, reason))
        if decoder.due < math.inf:
            self.context.waiting.add(self.name)
        else:
            self.context.waiting.discard(self.name)
        return changes

    def _cause(self, label: int, challenge: Challenge | None = None) -> tuple[str, Input]:
        """What speaks for the label, in words, and the input that does so most."""
        challenge, inputs = challenge or self.challenge, self.inputs
        topic = challenge.topic if challenge else None
        cause = next((input for input in inputs if input.topic == topic), inputs[0])
        phrase, agree = cause.feed.phrase(label, cause.on_off), self.agree
        if len(inputs) == 1 or not self.feed.binary:
            return phrase, cause
        if agree > 1:
            return f"{'' if label else 'fewer than '}{agree} inputs on", cause
        return (f"{cause.topic}: {phrase}" if label else "every input off"), cause

    def _report_readings(self, up_to: int) -> None:
        if self.state is not None:
            for frame in range(self.reported, up_to):
                delay = self.frames - 1 - frame
                self._emit(events.Decided(self.name, frame, self.state, delay, False))
            self.reported = max(self.reported, up_to)

    def _end(self, time: float, clock: float) -> None:
        """The sender says that its sequence is over, so its last reading does not stand."""
        assert self.decoder
        changes = self._settle(self.decoder, self.decoder.flush(clock), time)
        for input in self.inputs:
            input.evidence, input.value, input.rates = None, None, self.feed.no_rates
        self.context.output.observe("flushed", self, changes)
        self.start = list(self.decoder.costs), self.decoder.label
        self.update(time, clock)

    # Commands, and news of an earlier life.

    def mute(self, until: float | None, time: float, clock: float) -> None:
        self.context.pipelines.run()
        self.context.output.changed[self.name] = self
        self.muted_until = until
        self.recheck = math.inf if until is None else clock + until - time
        if self.state is not None:
            self._emit(self._state())
        self.schedule(clock)

    def relearn(self, time: float, clock: float) -> None:
        self.context.pipelines.run()
        if self.pipeline:
            self.pipeline.memory[self.row] = 0
        for input in self.inputs:
            input.relearn()
            input.wake = clock if self.decoder else math.inf
        self.update(time, clock)

    def dispute(self, alert_id: str, time: float) -> None:
        self._emit(events.Disputed(self.name, alert_id, time))

    def adopt(
        self, state: str, since: float, episode: str | None, time: float, clock: float
    ) -> None:
        """Subscribers know it in this state, so that is the one to go on from."""
        self.context.pipelines.run()
        differs = state != self.state
        self.state, self.since, self.episode = state, since, episode or self.episode
        if differs:
            self.reason = ""
            self._restart_decoder()
            for input in self.inputs:  # what it holds is as old as the state that it had
                input.status, input.value = Status.WAITING, None
        self.update(time, clock)

    def recover(self, error: Exception) -> None:
        """After an unexpected error: report it, and go on from the published state."""
        self.context.output.reject(self.inputs[0].topic if self.inputs else "", self.name, error)
        self.context.output.changed[self.name] = self
        self._restart_decoder()
        for input in self.inputs:
            input.evidence, input.rates, input.wake = None, self.feed.no_rates, math.inf

    def _restart_decoder(self) -> None:
        self.undecided, self.first_evidence, self.challenge = [], None, None
        if self.decoder:
            self.decoder = self._resting_decoder()
        elif self.pipeline:
            self._reset_row(self.pipeline)

    def restore(self, saved: bytes, penalty: float, lost_inputs: bool, clock: float) -> None:
        """Go on from the stored fields and the `saved` row. The config may have changed."""
        feed, inputs = self.feed, self.inputs
        self.agree = max(each.source.agree or 1 for each in self._feeds())
        if self.states != feed.states or not inputs:
            self._hold_open_frames(0)
            self.states, self.first_evidence, self.challenge = feed.states, None, None
            self.decoder, saved = None, b""
        if len(inputs) > 1 or any(_stays_timed(self, input, lost_inputs) for input in inputs):
            self._turn_timed(clock, saved, penalty)
            for input in inputs:
                input.weigh(clock)
        elif inputs:
            self.decoder = self.challenge = None
            bank, now = self._enter_pipeline().bank, feed.model.penalty
            if saved and (now == penalty or (0 < penalty < math.inf and now < math.inf)):
                bank.carry(self.row, saved, 1.0 if now == penalty else now / penalty)
            self._hold_open_frames(bank.open_frames(self.row))
        for input in inputs:
            input.was_timed = input.feed.timed
        # New settings take effect at once. The time is not known yet, so a timer does that.
        stale = self.decoder and self._rates(self.decoder) != self.decoder.rates
        if (
            stale
            or self.muted_until is not None
            or bool(self.online) != any(i.live for i in inputs)
        ):
            self.recheck = clock
        if self.decoder and self.decoder.due < math.inf:
            self.context.waiting.add(self.name)
        self.schedule(clock)

    # Events.

    def _emit(self, event: events.Event) -> None:
        self.context.output.events.append(event)

    def _set_online(self, online: bool, time: float) -> None:
        if online is not self.online:
            if self.pipeline:
                self.context.pipelines.run()  # so that its alerts come first
            self.online, self.online_since = online, time
            self._emit(events.Availability(self.name, online, time))

    def _appearance(self) -> events.Event:
        feeds = self._feeds()
        name = next((feed.source.name for feed in feeds if feed.source.name), None)
        kind = next((feed.source.device_class for feed in feeds if feed.source.device_class), None)
        learns = any(feed.learns for feed in feeds)
        return events.Appeared(self.name, self.labels, name, kind, learns)

    def _state(self) -> events.Event:
        assert self.state is not None
        return events.State(
            self.name, self.state, self.since, self.episode, self.reason, self.muted_until
        )

    def _announce(
        self, state: str, moment: Moment, decided: float, reason: str, delay: int = 0,
        forced: bool = False, box: Box | None = None, picture: Floats | None = None,
    ) -> None:  # fmt: skip
        time, frame, seq, ts = moment
        previous, lasted = self.state, None if self.state is None else max(time - self.since, 0.0)
        self.state, self.since, self.reason = state, time, reason
        if previous is not None or state != IDLE:
            # Nobody sees an alert before it is stored, so its id need not survive decoding again.
            # With the time in it, it is new even after a backup has been restored.
            digest = xxh3_64_hexdigest(f"{decided:.3f} {state} {self.name}".encode())
            self.last_alert = alert_id = f"{digest}-{frame}"
            if state != IDLE or self.episode is None:
                self.episode = alert_id
            self.context.output.stats.alerts += 1
            self._emit(
                events.Alert(
                    alert_id, self.episode, self.name, state, previous, frame, Mark(seq, ts), time,
                    delay, forced, box, decided, lasted, reason, decided < (self.muted_until or 0),
                    picture,
                )
            )  # fmt: skip
        self._emit(self._state())


def _lasting(phrase: str, seconds: float) -> str:
    return f"{phrase} for {say_duration(seconds)}" if seconds >= _INSTANT else phrase


def _stays_timed(region: Region, input: Input, lost_inputs: bool) -> bool:
    """For a region's only input."""
    if input.feed.timed:
        return True
    if input.feed.source.tick is not None:
        return False
    unchanged = region.decoder is not None and not input.was_timed and not lost_inputs
    return unchanged or (input.on_off and input.reports == CHANGES)
