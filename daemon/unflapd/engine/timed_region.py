"""A region that counts seconds: its inputs vote, and the vote moves its level.

It has a clock of its own, `now`, which is the engine's plus all that late readings have been
credited. Delays, triggers and meters follow that clock, so they need not know of lateness.
"""

import math
from collections.abc import Sequence
from typing import Self

from unflap.arrays import Floats, Shape
from unflap.decoding.timed import Change, Rates, TimedDecoder
from unflap.evidence import NO_LABEL, Evidence, side_of, strength
from unflapd.config.duration import say_duration
from unflapd.engine import conditions, reasons, votes
from unflapd.engine.catching_up import catch_up
from unflapd.engine.cycle import Cycle
from unflapd.engine.events import LIVE, Decided, Event, InputHealth, Missed
from unflapd.engine.feed import Feed
from unflapd.engine.hold import Held, Hold
from unflapd.engine.inputs import TimedInput, value_of
from unflapd.engine.items import Arrival
from unflapd.engine.level import NO_CAUSE, Cause, Decision, Level, Outcome
from unflapd.engine.liveness import LONG_ABSENCE
from unflapd.engine.meters import Rise
from unflapd.engine.output import MOST_TURNED, Output
from unflapd.engine.region import Region
from unflapd.engine.trace import Flag, costs_by_label
from unflapd.engine.tracer import Tracer
from unflapd.payloads import seconds_of
from unflapd.payloads.messages import UNMARKED, Frames, Mark


class TimedRegion(Region[TimedInput]):
    __slots__ = (
        *("agree", "ahead", "backlog_until", "guessed", "has_conditions", "held_until", "hold"),
        *("level", "reported", "still", "tracer"),
    )

    def __init__(self, name: str, feeds: list[Feed], output: Output, clock: float) -> None:
        super().__init__(name, feeds, output, clock)
        self.agree = 1
        self.has_conditions = any(feed.is_condition for feed in feeds)
        self.hold: Hold | None = None
        self.held_until = math.inf  # while it is held
        self.still: Rates = (0.0,) * len(self.labels)
        self.level = Level(TimedDecoder.start(len(self.labels), feeds[0].idle))
        self.ahead = max(0.0, -clock)  # of the engine's clock, which a rewind may set below 0
        self.backlog_until = -math.inf  # on the engine's clock, which stands still during a backlog
        self.guessed = False  # the change that is on its way has been credited a guess
        self.reported = 0  # readings whose decision has gone out, where the source asks for them
        self.tracer = output.trace and Tracer(output.trace, name, self.labels)

    # Inputs come and go.

    def new_input(
        self, feed: Feed, topic: str, zone: int, shape: Shape, clock: float
    ) -> TimedInput:
        input = TimedInput(feed, topic, zone, shape)
        input.liveness.is_regular = feed.reports == "samples" or feed.source.by_label
        self._join(input)
        self.agree = max(each.source.agree or 1 for each in self.feeds)
        self.has_conditions |= feed.is_condition
        if self.hold is None and (self.house or any(feed.is_door for feed in self.feeds)):
            self.hold = Hold(self)
        if self.hold and self.house:
            self.hold.house = self.output.houses.setdefault(self.house, {})
            self.hold.house[self.name] = self.hold
        votes.set_delays(self.inputs, self.feeds)
        return input

    @property
    def house(self) -> str | None:
        return next((feed.source.house for feed in self.feeds if feed.source.house), None)

    def whole_house(self) -> Sequence[Self]:
        """The regions of its house, or else only itself."""
        if self.hold and self.hold.house:
            return [hold.room for hold in self.hold.house.values()]  # type: ignore[misc]
        return [self]

    def leave(self) -> None:
        if self.hold and self.hold.house:
            del self.hold.house[self.name]

    def lack(self) -> str:
        return conditions.why_offline(self.inputs, self.feeds) if self.has_conditions else ""

    def relies_on(self, input: TimedInput) -> bool:
        return input.counts and input.evidence is not None

    def reshape(self, input: TimedInput, shape: Shape) -> None:
        input.shape = shape
        input.memory = input.picture = input.channel = None
        input.forget_reading()

    # Readings.

    def take_repeat(self, input: TimedInput, arrival: Arrival, frames: Frames) -> bool:
        """Most readings only repeat the last, and then only the input's liveness moves on.

        Returns whether this one did. Ask only if the input is `repeatable`.
        """
        values = frames.values
        if frames.marks or arrival.waited or arrival.retained or values.shape != (1,):
            return False
        value = values.item()
        if value != input.value:
            if value != value or strength(value, input.feed.weighing) != input.repeatable:
                return False
            input.value = value
        output = self.output
        output.changed.add(self.name)
        output.stats.frames += 1
        self.frames += 1
        liveness = input.liveness
        liveness.lossy = not arrival.qos
        if tracer := self.tracer:
            if tracer.trace.keeps_series:
                self._trace(tracer, input, arrival, frames, input.topic)
            if tracer.trace.keeps_frames:
                now = arrival.clock + self.ahead
                tracer.add_frames(arrival.time, now, self.frames - 1, frames, input.feed)
        if liveness.hear(arrival.clock):
            input.check_at = -math.inf
            self.update(arrival.time, arrival.clock)
        return True

    def take(
        self,
        input: TimedInput,
        arrival: Arrival,
        frames: Frames,
        topic: str,
        label: int,
        offline: bool,
        followed: bool,
    ) -> None:
        self.output.changed.add(self.name)
        if frames.marks is None:
            self._take_part(input, arrival, frames, None, topic, label, offline, followed)
            return
        frames = self._without_duplicates(input, frames, frames.marks)
        parts = _by_own_times(frames, input.feed)
        for place, (part, sent) in enumerate(parts, 1):
            is_followed = followed and place == len(parts)
            self._take_part(input, arrival, part, sent, topic, label, offline, is_followed)

    def _take_part(
        self,
        input: TimedInput,
        arrival: Arrival,
        frames: Frames,
        sent: float | None,
        topic: str,
        label: int,
        offline: bool,
        followed: bool,
    ) -> None:
        """`sent` is the device's time for these frames."""
        output = self.output
        feed = input.feed
        clock = arrival.clock
        dated = arrival.time
        count = len(frames.values)
        flags = Flag.FOLLOWED if followed else 0
        costs = None
        if frames.costs is None and frames.missing:
            if arrival.stale:
                return
            output.stats.missing += count
            input.liveness.hear_missing(clock)
            input.check_at = -math.inf
            flags |= Flag.BLANK
        else:
            if not feed.reads_scores:
                costs = input.score(frames, clock)
            evidence = input.judge(frames, costs)
            if arrival.retained and not self._is_news(input, arrival, frames, evidence, label):
                count = 0
                flags |= Flag.IGNORED
            else:
                may_be_late = sent is not None or arrival.waited or input.outage or input.lateness
                if may_be_late and not arrival.retained:
                    dated = catch_up(self, input, arrival, sent, evidence, count)
                self._read(input, arrival, frames, evidence, topic, label, offline)
        output.stats.frames += count
        self.frames += count

        mark = frames.marks[-1] if frames.marks and count else UNMARKED
        if mark.end or not followed:  # half a message could raise an alert by itself
            self._update(arrival.time, clock, mark, dated)
        if tracer := self.tracer:
            if tracer.trace.keeps_series:
                self._trace(tracer, input, arrival, frames, topic, sent, costs, flags)
            if tracer.trace.keeps_frames and count and not flags & Flag.BLANK:
                tracer.add_frames(dated, clock + self.ahead, self.frames - 1, frames, feed)
        if mark.end:
            self._end_sequence(arrival.time, clock)

    def _is_news(
        self,
        input: TimedInput,
        arrival: Arrival,
        frames: Frames,
        evidence: Evidence | None,
        label: int,
    ) -> bool:
        is_plain = input.feed.binary and not (input.meter or input.feed.pulses)
        is_on = is_plain and evidence is not None and side_of(evidence) == 1
        input.check_at = -math.inf
        return input.is_news(value_of(frames), label, arrival.stale, is_on)

    def _read(
        self,
        input: TimedInput,
        arrival: Arrival,
        frames: Frames,
        evidence: Evidence | None,
        topic: str,
        label: int,
        offline: bool,
    ) -> None:
        now = arrival.clock + self.ahead
        feed = input.feed
        liveness = input.liveness
        had_reading = input.value is not None
        turned = input.read(frames, evidence, label, now, self.level.decoder.rested)
        input.weigh_at = -math.inf
        if liveness.hear(arrival.clock, arrival.waited > 0) or input.health is not LIVE:
            input.check_at = -math.inf
        liveness.lossy = not (arrival.qos or arrival.retained)
        if not offline:
            liveness.offline_since = math.inf
        elif liveness.offline_since == math.inf:  # a bridge may repeat a reading from its cache
            liveness.offline_since = -math.inf
            input.check_at = -math.inf
        if not turned:
            return

        input.outage = 0.0 if arrival.retained else arrival.waited
        if input.lateness:
            input.lateness.overcounted = 0.0
        turned_on = (feed.pulses or input.side == 1) and not (offline or feed.is_condition)
        if turned_on and self.agree == 1:
            for other in self.inputs:
                if other is not input and other.health is not LIVE:
                    other.gave_way = True
        may_be_retained = feed.reports == "changes" and not (
            feed.source.by_label or feed.source.entity
        )
        turned_topics = self.output.turned
        if had_reading and may_be_retained and len(turned_topics) < MOST_TURNED:
            turned_topics[topic] = None

    def _end_sequence(self, time: float, clock: float) -> None:
        """Decide what is open. The last readings do not stand."""
        now = clock + self.ahead
        self._act(self.level.reach(now), time)
        self._act(self.level.flush(), time)
        if self.tracer:
            self.tracer.end_run(self.level.decoder, now, self.frames, was_ended=True)
        for input in self.inputs:
            input.forget_reading()
        self.update(time, clock)

    def _trace(
        self,
        tracer: Tracer,
        input: TimedInput,
        arrival: Arrival,
        frames: Frames,
        topic: str,
        sent: float | None = None,
        costs: Floats | None = None,
        flags: int = 0,
    ) -> None:
        is_shared = len(self.inputs) > 1 or input.feed.source.by_label
        level = math.nan
        if costs is not None:
            costs = costs_by_label(input.feed, costs)
            if not (is_shared or self.level.decoder.paths):
                level = self.level.decoder.label
        channel = self._channel(input, topic, timed=True)
        tracer.add_reading(channel, arrival, frames, costs, sent, level, flags, is_shared)

    # Time.

    def update(self, time: float, clock: float) -> None:
        self._update(time, clock, UNMARKED, time)

    def _update(self, time: float, clock: float, mark: Mark, dated: float) -> None:
        check_at = self._check(time, clock)
        if len(self.inputs) > 1:
            self._report_health(time, clock)
        now = clock + self.ahead
        if self.ahead and (moment := self.next_moment()) - self.ahead <= clock:
            now = max(now, moment)  # its timer has come, however the sums round
        self.decode(time, clock, now, mark, dated)
        if clock < self.backlog_until < check_at:
            check_at = self.backlog_until
        self.output.timers.set(self.name, min(check_at, self.next_moment() - self.ahead))

    def next_moment(self) -> float:
        """When the level or an input next changes by itself, on the region's clock."""
        moment = self.level.decoder.due
        if self.held_until < moment:
            moment = self.held_until
        for input in self.inputs:
            if -math.inf < input.weigh_at < moment:
                moment = input.weigh_at
        return moment

    def _report_health(self, time: float, clock: float) -> None:
        for input in self.inputs:
            if input.health is LIVE:
                input.gave_way = False
            if input.health is not input.reported:
                input.reported = input.health
                self.emit(self._health(input, time, clock))

    def _health(self, input: TimedInput, time: float, clock: float) -> InputHealth:
        return InputHealth(self.name, input.name, input.health, time, input.trouble(clock))

    def decode(self, time: float, clock: float, now: float, mark: Mark, dated: float) -> None:
        """Begin a new stretch at the inputs' present vote. What begins now is dated to `dated`."""
        level = self.level
        decoder = level.decoder
        tracer = self.tracer
        frame = max(self.frames - 1, 0)
        if tracer and not tracer.steps:
            tracer.begin(self.inputs, decoder, dated, now, frame)
        stamp = dated, frame, mark.seq, mark.ts, tracer.steps if tracer else 0
        label_before = decoder.label
        has_moved = decoder.due <= now
        if has_moved:
            self._act(level.reach(now), time)
        for input in self.inputs:
            if input.weigh_at <= now:
                input.weigh(now)
        has_news = self.hold is not None and self.hold.watch(now)

        rates, cause = self._vote(clock, now)
        if rates != decoder.rates or (level.pending and cause != level.pending.cause):
            rested = decoder.rested
            if decoder.paths:
                has_moved = True
                self._act(level.reach(now), time)
                if decoder.rested != rested:  # it was within rounding of its end
                    rates, cause = self._vote(clock, now)
            decoder.clock = max(decoder.clock, now)
            has_moved |= decoder.label == NO_LABEL or rates[decoder.label] > 0
            self._act(level.push(rates, cause, stamp), time)
        if tracer and has_moved:
            tracer.add_stretch(decoder, dated, now, frame)

        if self.state is None and self._has_first_state():
            self.announce(self.labels[decoder.label], dated, frame, mark, time, "")
        if self.feeds[0].source.decisions:
            opened = (open_stamp[1] for open_stamp in decoder.open_stamps)
            self._report_readings(min(opened, default=self.frames))
        if tracer and tracer.trace.keeps_frames:
            tracer.note_inputs(self.inputs, dated, now, frame)
        if self.hold and (has_news or decoder.label != label_before):
            self._tell_house(time, clock, dated)

    def _tell_house(self, time: float, clock: float, dated: float) -> None:
        """A room that is held may have been waiting for this."""
        for room in self.whole_house():
            is_held = room.held_until < math.inf
            if is_held and room is not self and not self.output.stands_still(room.name):
                room._update(time, clock, UNMARKED, dated)

    @property
    def is_behind(self) -> bool:
        """It waits in its past while the present goes on, so its movements only seem recent."""
        return self.output.rewound is None and self.name in self.output.paused

    @property
    def is_occupied(self) -> bool:
        return self.level.decoder.label == 1

    def _has_first_state(self) -> bool:
        decoder = self.level.decoder
        if not self.online or decoder.label == NO_LABEL or decoder.paths:
            return False
        return any(input.evidence is not None for input in self.inputs)

    def _vote(self, clock: float, now: float) -> tuple[Rates, Cause]:
        decoder = self.level.decoder
        idle = self.feeds[0].idle
        is_idle = decoder.label == idle != NO_LABEL
        self.held_until = math.inf
        inputs = self.inputs
        if not inputs or (clock < self.backlog_until and not is_idle):
            return self.still, NO_CAUSE
        if self.has_conditions:
            inputs = conditions.without_conditions(inputs)
            if unmet := conditions.unmet(self.inputs):
                return votes.all_off(inputs, decoder.rested), (idle, unmet)
            if conditions.unheard(self.inputs, self.feeds):
                return self.still, NO_CAUSE
        rates, decider = votes.vote(inputs, self.agree, decoder.rested)
        if rates:
            label = side_of(rates)
            is_clearing = label == idle and not is_idle and self.feeds[0].binary
            if is_clearing and len(self.feeds) > 1 == self.agree:
                rates = votes.no_quicker_than_slowest(rates, inputs, self.feeds)
        else:  # a lone sample that waits for a second one still speaks
            rates = self.still
            label = decider.side if decider and decider.standing is None else NO_LABEL
        if label == NO_LABEL:
            return self.still, NO_CAUSE
        if label == idle and not is_idle and (held := self._held(now)) and now < held.until:
            self.held_until = held.until
            return self.still, NO_CAUSE
        # It takes all inputs to clear a region, and several to agree.
        if decider is None or len(self.inputs) == 1 or label == idle or self.agree > 1:
            return rates, (label, "")
        return rates, (label, decider.name)

    def _held(self, now: float) -> Held | None:
        return self.hold.find(now) if self.hold else None

    def _act(self, result: tuple[list[Change], Outcome | None], time: float) -> None:
        changes, outcome = result
        if changes and self.tracer:
            self.tracer.add_changes(changes)
        if isinstance(outcome, Decision):
            self._announce(outcome, time)
        elif outcome:
            reason = reasons.of_near_miss(self.inputs, self.agree, outcome)
            self.emit(Missed(self.name, outcome.time, outcome.peak_time, reason))

    def _announce(self, decision: Decision, time: float) -> None:
        label, (began, frame, seq, ts, _), forced, account = decision
        if self.feeds[0].source.decisions:
            self._report_readings(frame)
        state = self.labels[label]
        if state == self.state:
            return
        explain = reasons.of_guess if self.guessed else reasons.of_change
        reason = explain(self.inputs, self.agree, account)
        if self.hold and not (label or account.cause[1]):
            reason += reasons.of_release(self._held(self.level.decoder.clock), account)
        cause = self.inputs[0]
        if name := account.cause[1]:
            cause = next((input for input in self.inputs if input.name == name), cause)
        if self.state is not None:
            began = max(began, self.since)
            time = max(time, began)  # an entity's past may come after a topic's present
            if type(cause.meter) is Cycle and not label:
                reason = f"finished after {say_duration(began - self.since)}: {reason}"
                reason += f", since {cause.meter.explain_wait(cause.feed)}"
        mark = UNMARKED if seq is None and ts is None else Mark(seq, ts)
        delay = max(self.frames - 1 - frame, 0)
        self.announce(state, began, frame, mark, time, reason, delay, forced, None, cause.picture)

    def _report_readings(self, up_to: int) -> None:
        if self.state is not None:
            for frame in range(self.reported, up_to):
                self.emit(Decided(self.name, frame, self.state, self.frames - 1 - frame, False))
            self.reported = max(self.reported, up_to)

    # What happens to it.

    def resume(self, time: float, clock: float, away: float) -> None:
        is_affected = self.muted_until is not None
        for input in self.inputs:
            if away > LONG_ABSENCE and input.liveness.lossy and input.feed.reports != "triggers":
                input.liveness.doubt(clock)
                input.check_at = -math.inf
                is_affected = True
            if isinstance(input.meter, Rise) and away > (input.feed.source.change_over or 0.0):
                input.meter.interrupted = is_affected = True
            if input.sightings and input.sightings.began is not None:
                input.sightings.is_whole = False
                is_affected = True
            if input.lateness:
                input.lateness.away = max(input.lateness.away, away)
                is_affected = True
        if is_affected:
            self.update(time, clock)
        if self.tracer and self.tracer.steps:  # or what follows would be dated as if it had not
            frame = max(self.frames - 1, 0)
            self.tracer.add_pause(self.level.decoder, time, clock + self.ahead, frame)

    def step_time(self, seconds: float) -> None:
        super().step_time(seconds)
        self.level.step_time(seconds)

    def age(self, seconds: float) -> None:
        super().age(seconds)
        self.ahead += seconds
        self.backlog_until -= seconds

    def relearn(self, time: float, clock: float) -> None:
        for input in self.inputs:
            input.memory = None
            if isinstance(input.meter, Cycle):
                input.meter.forget(input.feed, self.active)
        if self.hold:
            self.hold.relearn()
        votes.set_delays(self.inputs, self.feeds)
        self.update(time, clock)

    def learnt(self, input: TimedInput) -> list[str]:
        if isinstance(input.meter, Cycle):
            return input.meter.describe(input.feed, self.active)
        return self.hold.describe(input) if self.hold else []

    def explain(self, clock: float) -> str:
        now = clock + self.ahead
        parts = [self._explain_state(now), *reasons.of_condition_waits(self.inputs, now)]
        return "; ".join(filter(None, parts))

    def _explain_state(self, now: float) -> str:
        if self.held_until < math.inf and (held := self._held(now)):
            return reasons.of_hold(held, now)
        if waiting := reasons.of_wait(self.inputs, self.agree, self.level, now):
            return waiting
        if lacking := conditions.unmet(self.inputs) or conditions.unheard(self.inputs, self.feeds):
            return reasons.of_condition(self.inputs, lacking)
        if not self.feeds[0].binary:
            return self.reason
        inputs_on = reasons.of_inputs_on(self.inputs, now)
        if self.is_occupied:
            return inputs_on or self.reason
        if inputs_on:
            return f"{inputs_on}, which is not enough to start it"
        return reasons.of_inputs_off(self.inputs, now) or self.reason

    def restart(self, clock: float) -> None:
        self.release(clock)
        label = self.feeds[0].idle if self.state is None else self.published_label
        self.level = Level(TimedDecoder.start(len(self.labels), label))
        self.reported = self.frames
        for input in self.inputs:
            input.forget_reading()

    def release(self, clock: float) -> None:
        if self.tracer:
            now = clock + self.ahead
            self.tracer.end_run(self.level.decoder, now, self.frames, was_ended=False)

    def due(self) -> float:
        """When the change that is on its way is decided if nothing comes, on the engine's clock."""
        if all(input.feed.reports == "samples" for input in self.inputs):
            return math.inf  # a sample says nothing of the time after the last one
        return self.level.decoder.due - self.ahead

    def current(self, clock: float) -> list[Event]:
        standing = super().current(clock)
        if len(self.inputs) > 1:
            standing += [self._health(input, 0.0, clock) for input in self.inputs]
        return standing


def _by_own_times(frames: Frames, feed: Feed) -> list[tuple[Frames, float | None]]:
    """The frames of a message with their time, or one by one if they have several times."""
    marks = frames.marks or []
    declared = feed.source.time_field is not None
    times = [seconds_of(mark.ts, declared) for mark in marks]
    if len(set(times)) == 1:
        return [(frames, times[0])]
    return [(frames.part(slice(place, place + 1)), sent) for place, sent in enumerate(times)]
