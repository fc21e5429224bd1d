"""A region that counts seconds: its inputs vote, and the vote moves its level.

Whatever happens, be it a reading, a timer or a command, ends in the same update:

1. check the inputs' health;
2. let the level run up to now at the old rates, which may decide a change;
3. weigh the inputs and take their vote, which gives the rates from here on;
4. set a timer for the next moment at which any of that changes by itself.

Three kinds of time meet here. `time` is the system's, and is only ever shown. `clock` is the
engine's, which timers and health follow. `now` is the region's own clock: the engine's plus all
that late readings have been credited. Delays, triggers and meters follow that one, so they need not
know of lateness.
"""

import math
from collections.abc import Sequence
from typing import Self

import msgspec

from unflap.arrays import Floats, Shape
from unflap.decoding.timed import Rates, TimedDecoder
from unflap.evidence import NO_LABEL, Evidence, side_of, strength
from unflapd.engine import conditions, reasons, votes
from unflapd.engine.catching_up import catch_up
from unflapd.engine.context import Context
from unflapd.engine.cycle import Cycle
from unflapd.engine.delivery import Delivery
from unflapd.engine.events import LIVE, Decided, Event, InputHealth, NearMiss
from unflapd.engine.feed import Feed
from unflapd.engine.hold import Held, Hold
from unflapd.engine.inputs import ON_SIDE, TimedInput
from unflapd.engine.level import NO_CAUSE, Cause, CompletedChange, Level, Outcome, Stamp
from unflapd.engine.liveness import LONG_ABSENCE
from unflapd.engine.meters import Rise
from unflapd.engine.region import Region, Transition
from unflapd.engine.trace import Flag, costs_by_label
from unflapd.engine.tracer import Tracer
from unflapd.payloads.messages import UNMARKED, Mark


class TimedRegion(Region[TimedInput]):
    __slots__ = (
        "agree",
        "ahead",
        "backlog_until",
        "has_conditions",
        "held_until",
        "hold",
        "is_guessing",
        "level",
        "no_rates",
        "reported",
        "tracer",
    )

    def __init__(self, name: str, feeds: list[Feed], context: Context, clock: float) -> None:
        super().__init__(name, feeds, context, clock)
        self.agree = 1
        self.has_conditions = any(feed.is_condition for feed in feeds)
        self.hold: Hold | None = None
        self.held_until = math.inf  # while it is held
        self.no_rates: Rates = (0.0,) * len(self.labels)  # which leave the level where it is
        self.level = Level(TimedDecoder.start(len(self.labels), feeds[0].idle))
        self.ahead = max(0.0, -clock)  # of the engine's clock, which a rewind may set below 0
        self.backlog_until = -math.inf  # on the engine's clock, which stands still during a backlog
        self.is_guessing = False  # it is being put ahead by a guess; see `catching_up`
        self.reported = 0  # readings whose decision has gone out, where the source asks for them
        self.tracer: Tracer | None = None
        if context.trace:
            self.tracer = Tracer(context.trace, name, self.labels)

    # Inputs come and go.

    def new_input(
        self, feed: Feed, topic: str, zone: int, shape: Shape, clock: float
    ) -> TimedInput:
        input = TimedInput(feed, topic, zone, shape)
        input.liveness.is_regular = feed.reports == "samples" or feed.source.by_label
        self._join(input)
        self._follow_settings()
        return input

    def _follow_settings(self) -> None:
        """Some hold for the whole region, whichever of its sources has them."""
        house = None
        has_door = False
        for feed in self.feeds:
            self.agree = max(self.agree, feed.source.agree or 1)
            self.has_conditions |= feed.is_condition
            has_door |= feed.is_door
            house = house or feed.source.house
        if self.hold is None and (house or has_door):
            self.hold = Hold(self)
        if self.hold and house:
            self.hold.house = self.context.houses.setdefault(house, {})
            self.hold.house[self.name] = self.hold
        votes.set_delays(self.inputs, self.feeds)

    def relies_on(self, input: TimedInput) -> bool:
        return input.counts and input.evidence is not None

    def reshape(self, input: TimedInput, shape: Shape) -> None:
        input.shape = shape
        input.memory = None
        input.picture = None
        input.channel = None
        input.forget_reading()

    # Readings.

    def take(self, input: TimedInput, delivery: Delivery) -> None:
        self.context.unsaved.add(self.name)
        marks = delivery.frames.marks
        if marks is not None:
            frames = self._without_duplicates(input, delivery.frames, marks)
            delivery = msgspec.structs.replace(delivery, frames=frames)
            for part in delivery.by_own_times(input.feed):
                self._take_reading(input, part)
        elif input.repeatable is not None and _is_repeat(input, delivery):
            self._take_repeat(input, delivery)
        else:
            self._take_reading(input, delivery)

    def _take_repeat(self, input: TimedInput, delivery: Delivery) -> None:
        """Most readings say what the last did, and then only the input's liveness moves on."""
        arrival = delivery.arrival
        input.value = delivery.frames.values.item()
        input.on_off = delivery.frames.on_off
        input.lateness = None
        input.liveness.lossy = not arrival.qos
        self.context.stats.frames += 1
        self.frames += 1
        if self.tracer:
            self._trace(self.tracer, input, delivery, None, 0, arrival.time)
        if input.liveness.hear(arrival.clock):
            input.recheck()
            self.update(arrival.time, arrival.clock)

    def _take_reading(self, input: TimedInput, delivery: Delivery) -> None:
        arrival = delivery.arrival
        frames = delivery.frames
        count = len(frames.values)
        dated = arrival.time
        costs = None
        flags = 0

        if frames.costs is None and frames.missing:
            if arrival.stale:
                return
            self.context.stats.missing += count
            input.liveness.hear_missing(arrival.clock)
            input.recheck()
            flags = Flag.BLANK
        else:
            if not input.feed.reads_scores:
                costs = input.score(frames, arrival.clock)
            evidence = input.judge(frames, costs)
            if not arrival.retained:
                dated = catch_up(self, input, delivery, evidence)
                self._read(input, delivery, evidence)
            elif input.is_news(delivery, evidence):
                self._read(input, delivery, evidence)
            else:
                count = 0
                flags = Flag.IGNORED
        self.context.stats.frames += count
        self.frames += count

        mark = UNMARKED
        if frames.marks and count:
            mark = frames.marks[-1]
        if mark.end or not delivery.is_followed:
            self._update(arrival.time, arrival.clock, mark, dated)
        if self.tracer:
            self._trace(self.tracer, input, delivery, costs, flags, dated)
        if mark.end:
            self._end_sequence(arrival.time, arrival.clock)

    def _read(self, input: TimedInput, delivery: Delivery, evidence: Evidence | None) -> None:
        feed = input.feed
        now = delivery.arrival.clock + self.ahead
        had_reading = input.value is not None
        has_turned = input.read(delivery, evidence, now, self.level.decoder.rested)
        if not has_turned:
            return
        if had_reading and feed.may_be_retained:
            self.context.note_turned_topic(delivery.topic)

        # A dead radar that was on gives way at the next visit.
        has_turned_on = feed.pulses or input.side == ON_SIDE
        is_enough = self.agree == 1 and not (feed.is_condition or delivery.device_is_offline)
        if has_turned_on and is_enough:
            for other in self.inputs:
                if other is not input and other.health is not LIVE:
                    other.gave_way = True

    def _end_sequence(self, time: float, clock: float) -> None:
        """Decide what is open. The last readings do not stand."""
        now = clock + self.ahead
        self._act_on(self.level.reach(now), time)
        self._act_on(self.level.flush(), time)
        if self.tracer:
            self.tracer.end_run(self.level.decoder, now, self.frames, was_ended=True)
        for input in self.inputs:
            input.forget_reading()
        self.update(time, clock)

    def _trace(
        self,
        tracer: Tracer,
        input: TimedInput,
        delivery: Delivery,
        costs: Floats | None,
        flags: int,
        dated: float,
    ) -> None:
        feed = input.feed
        if tracer.trace.keeps_series:
            is_shared = len(self.inputs) > 1 or feed.source.by_label
            level = math.nan
            if costs is not None:
                costs = costs_by_label(feed, costs)
                if not (is_shared or self.level.decoder.paths):
                    level = self.level.decoder.label
            channel = self._channel(input, delivery.topic, True)
            tracer.add_reading(channel, delivery, costs, level, flags, is_shared)
        if tracer.trace.keeps_frames and not flags & (Flag.BLANK | Flag.IGNORED):
            now = delivery.arrival.clock + self.ahead
            tracer.add_frames(dated, now, self.frames - 1, delivery.frames, feed)

    # The update.

    def update(self, time: float, clock: float) -> None:
        self._update(time, clock, UNMARKED, time)

    def _update(self, time: float, clock: float, mark: Mark, dated: float) -> None:
        wake_at = self._check(time, clock)
        if len(self.inputs) > 1:
            self._report_health(time, clock)

        now = clock + self.ahead
        if self.ahead:
            moment = self.next_moment()
            if moment - self.ahead <= clock:
                now = max(now, moment)  # its timer has come, however the sums round
        self.decode(time, clock, now, mark, dated)

        if clock < self.backlog_until < wake_at:
            wake_at = self.backlog_until
        self.context.timers.set(self.name, min(wake_at, self.next_moment() - self.ahead))

    def next_moment(self) -> float:
        """When the level or an input next changes by itself, on the region's clock."""
        moment = self.level.decoder.due
        if self.held_until < moment:
            moment = self.held_until
        for input in self.inputs:
            if -math.inf < input.weigh_at < moment:
                moment = input.weigh_at
        return moment

    def decode(self, time: float, clock: float, now: float, mark: Mark, dated: float) -> None:
        """Begin a new stretch at the inputs' present vote. What begins now is dated to `dated`."""
        decoder = self.level.decoder
        tracer = self.tracer
        frame = self.last_frame
        label_before = decoder.label
        step = 0
        if tracer:
            if not tracer.steps:
                tracer.begin_run(self.inputs, decoder, dated, now, frame)
            step = tracer.steps

        was_due = decoder.due <= now
        if was_due:
            self._act_on(self.level.reach(now), time)
        for input in self.inputs:
            if input.weigh_at <= now:
                input.weigh(now)
        has_new_sightings = self.hold is not None and self.hold.watch(now)
        stamp = Stamp(dated, frame, mark.seq, mark.ts, step)
        has_new_slope = self._follow_vote(time, clock, now, stamp)
        if tracer and (was_due or has_new_slope):
            tracer.add_stretch(decoder, dated, now, frame)

        if self.state is None and self._has_first_state():
            self.announce(Transition(self.labels[decoder.label], dated, frame, mark, time, ""))
        if self.feeds[0].source.decisions:
            open_frames = [stamp.frame for stamp in decoder.open_stamps]
            self._report_decisions(min(open_frames, default=self.frames))
        if tracer and tracer.trace.keeps_frames:
            tracer.note_inputs(self.inputs, dated, now, frame)
        if self.hold and (has_new_sightings or decoder.label != label_before):
            self._update_held_rooms(time, clock, dated)

    def _follow_vote(self, time: float, clock: float, now: float, stamp: Stamp) -> bool:
        """Give the level the rates that hold from now on. Returns whether that alters its path."""
        level = self.level
        decoder = level.decoder
        rates, cause = self._vote(clock, now)
        has_new_cause = level.pending is not None and cause != level.pending.cause
        if rates == decoder.rates and not has_new_cause:
            return False

        was_moving = bool(decoder.paths)
        if was_moving:
            rested_before = decoder.rested
            self._act_on(level.reach(now), time)
            if decoder.rested != rested_before:  # it was within rounding of its end
                rates, cause = self._vote(clock, now)
        decoder.clock = max(decoder.clock, now)
        will_move = level.would_move(rates)
        self._act_on(level.push(rates, cause, stamp), time)
        return was_moving or will_move

    def _vote(self, clock: float, now: float) -> tuple[Rates, Cause]:
        decoder = self.level.decoder
        idle = self.feeds[0].idle
        is_idle = idle != NO_LABEL and decoder.label == idle
        self.held_until = math.inf
        # Only an idle region follows a backlog, so one outage makes at most one episode.
        waits_for_backlog = clock < self.backlog_until and not is_idle
        if waits_for_backlog or not self.inputs:
            return self.no_rates, NO_CAUSE

        voters = self.inputs
        if self.has_conditions:
            voters = conditions.without_conditions(self.inputs)
            unmet = conditions.unmet(self.inputs)
            if unmet:
                return votes.all_off(voters, decoder.rested), Cause(idle, unmet)
            if conditions.unheard(self.inputs, self.feeds):
                return self.no_rates, NO_CAUSE

        rates, decider = votes.vote(voters, self.agree, decoder.rested)
        if rates:
            label = side_of(rates)
        elif decider and decider.standing is None:  # a lone sample that waits for a second one
            label = decider.side
        else:
            label = NO_LABEL
        if label == NO_LABEL:
            return self.no_rates, NO_CAUSE

        if label == idle and not is_idle:
            held = self._find_hold(now)
            if held and now < held.until:
                self.held_until = held.until
                return self.no_rates, NO_CAUSE
            if rates and len(self.feeds) > 1 and self.agree == 1 and self.feeds[0].binary:
                rates = votes.no_quicker_than_slowest(rates, voters, self.feeds)

        # It takes all inputs to clear a region, and several to agree.
        cause = Cause(label)
        if decider and len(self.inputs) > 1 and label != idle and self.agree == 1:
            cause = Cause(label, decider.name)
        return rates or self.no_rates, cause

    # Events.

    def _act_on(self, outcome: Outcome, time: float) -> None:
        changes, news = outcome
        if changes and self.tracer:
            self.tracer.add_changes(changes)
        if isinstance(news, CompletedChange):
            self._announce_change(news, time)
        elif news:
            reason = reasons.of_near_miss(self.inputs, self.agree, news)
            self.emit(NearMiss(self.name, news.time, news.peak_time, reason))

    def _announce_change(self, change: CompletedChange, time: float) -> None:
        stamp = change.stamp
        if self.feeds[0].source.decisions:
            self._report_decisions(stamp.frame)
        state = self.labels[change.label]
        if state == self.state:
            return

        began = stamp.time
        if self.state is not None:
            began = max(began, self.since)
            time = max(time, began)  # an entity's past may come after a topic's present
        input = self._input_behind(change.account.cause)
        reason = self._reason_for(change, input, began)
        mark = Mark(stamp.seq, stamp.ts)
        delay = max(self.last_frame - stamp.frame, 0)
        transition = Transition(state, began, stamp.frame, mark, time, reason, delay, change.forced)
        transition.picture = input.picture
        self.announce(transition)

    def _input_behind(self, cause: Cause) -> TimedInput:
        """The one that it names, or else the first."""
        if cause.input:
            for input in self.inputs:
                if input.name == cause.input:
                    return input
        return self.inputs[0]

    def _reason_for(self, change: CompletedChange, input: TimedInput, began: float) -> str:
        account = change.account
        if self.is_guessing:
            reason = reasons.of_guess(self.inputs, self.agree, account)
        else:
            reason = reasons.of_change(self.inputs, self.agree, account)
        if change.label != 0:
            return reason
        if self.hold and not account.cause.input:
            reason += reasons.of_release(self.hold.find(self.level.decoder.clock), account)
        if isinstance(input.meter, Cycle) and self.state is not None:
            why_that_wait = input.meter.explain_wait(input.feed)
            reason = reasons.of_finish(began - self.since, reason, why_that_wait)
        return reason

    def _has_first_state(self) -> bool:
        decoder = self.level.decoder
        if not self.online or decoder.label == NO_LABEL or decoder.paths:
            return False
        return any(input.evidence is not None for input in self.inputs)

    def _report_decisions(self, up_to: int) -> None:
        """The readings before this frame belong to the published state."""
        if self.state is None:
            return
        for frame in range(self.reported, up_to):
            self.emit(Decided(self.name, frame, self.state, self.last_frame - frame, False))
        self.reported = max(self.reported, up_to)

    def _report_health(self, time: float, clock: float) -> None:
        for input in self.inputs:
            if input.health is LIVE:
                input.gave_way = False
            if input.health is not input.reported:
                input.reported = input.health
                self.emit(self._health_event(input, time, clock))

    def _health_event(self, input: TimedInput, time: float, clock: float) -> InputHealth:
        return InputHealth(self.name, input.name, input.health, time, input.why_not_live(clock))

    # Its house.

    def whole_house(self) -> Sequence[Self]:
        if self.hold and self.hold.house:
            return [hold.room for hold in self.hold.house.values()]  # type: ignore[misc]
        return [self]

    def leave_house(self) -> None:
        if self.hold and self.hold.house:
            del self.hold.house[self.name]

    @property
    def is_behind(self) -> bool:
        """It waits in its past while the present goes on, so its movements only seem recent."""
        return self.context.rewound is None and self.name in self.context.frozen

    @property
    def is_occupied(self) -> bool:
        return self.level.decoder.label == ON_SIDE

    def _find_hold(self, now: float) -> Held | None:
        if self.hold is None:
            return None
        return self.hold.find(now)

    def _update_held_rooms(self, time: float, clock: float, dated: float) -> None:
        """They may have been waiting for somebody to turn up here."""
        for room in self.whole_house():
            is_held = room.held_until < math.inf
            if is_held and room is not self and not self.context.stands_still(room.name):
                room._update(time, clock, UNMARKED, dated)

    # What happens to it.

    def resume(self, time: float, clock: float, away: float) -> None:
        needs_update = self.muted_until is not None
        for input in self.inputs:
            needs_update |= _resume_input(input, clock, away)
        if needs_update:
            self.update(time, clock)
        if self.tracer and self.tracer.steps:
            now = clock + self.ahead
            self.tracer.add_resumption(self.level.decoder, time, now, self.last_frame)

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

    def restart(self, clock: float) -> None:
        self.release(clock)
        label = self.feeds[0].idle
        if self.state is not None:
            label = self.published_label
        self.level = Level(TimedDecoder.start(len(self.labels), label))
        self.reported = self.frames
        for input in self.inputs:
            input.forget_reading()

    def release(self, clock: float) -> None:
        if self.tracer:
            now = clock + self.ahead
            self.tracer.end_run(self.level.decoder, now, self.frames, was_ended=False)

    # How it stands.

    def decision_due(self) -> float:
        """When the change that is on its way is decided if nothing comes, on the engine's clock."""
        if all(input.feed.reports == "samples" for input in self.inputs):
            return math.inf  # a sample says nothing of the time after the last one
        return self.level.decoder.due - self.ahead

    def current(self, clock: float) -> list[Event]:
        standing = super().current(clock)
        if len(self.inputs) > 1:
            for input in self.inputs:
                standing.append(self._health_event(input, 0.0, clock))
        return standing

    def why_unready(self) -> str:
        if not self.has_conditions:
            return ""
        return conditions.why_unready(self.inputs, self.feeds)

    def describe_learnt(self, input: TimedInput) -> list[str]:
        if isinstance(input.meter, Cycle):
            return input.meter.describe(input.feed, self.active)
        if self.hold:
            return self.hold.describe(input)
        return []

    def explain(self, clock: float) -> str:
        now = clock + self.ahead
        parts = [self._explain_state(now), *reasons.of_condition_waits(self.inputs, now)]
        return "; ".join(filter(None, parts))

    def _explain_state(self, now: float) -> str:
        if self.held_until < math.inf and (held := self._find_hold(now)):
            return reasons.of_hold(held, now)
        wait = reasons.of_wait(self.inputs, self.agree, self.level, now)
        if wait:
            return wait
        condition = conditions.unmet(self.inputs) or conditions.unheard(self.inputs, self.feeds)
        if condition:
            return reasons.of_condition(self.inputs, condition)
        if not self.feeds[0].binary:
            return self.reason
        return reasons.of_inputs(self.inputs, self.is_occupied, now) or self.reason


def _is_repeat(input: TimedInput, delivery: Delivery) -> bool:
    """Whether it is one fresh number, exactly as strong as the standing one."""
    arrival = delivery.arrival
    values = delivery.frames.values
    if arrival.waited or arrival.retained or delivery.is_followed or values.shape != (1,):
        return False
    value = values.item()
    if value == input.value:
        return True
    return not math.isnan(value) and strength(value, input.feed.weighing) == input.repeatable


def _resume_input(input: TimedInput, clock: float, away: float) -> bool:
    """It may have missed something while the daemon was away. Returns whether that matters."""
    feed = input.feed
    matters = False
    if away > LONG_ABSENCE and input.liveness.lossy and feed.reports != "triggers":
        input.liveness.doubt(clock)
        input.recheck()
        matters = True
    if isinstance(input.meter, Rise) and away > (feed.source.change_over or 0.0):
        input.meter.interrupted = True
        matters = True
    if input.sightings and input.sightings.began is not None:
        input.sightings.is_whole = False
        matters = True
    if input.lateness:
        input.lateness.away = max(input.lateness.away, away)
        matters = True
    return matters
