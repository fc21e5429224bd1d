"""Decoding a region in seconds: its inputs' rates become one, and that goes to a `TimedDecoder`.

With two labels the highest rate counts, or the n-th highest where n inputs must agree. So any
input turns the region on, and the slowest to let go decides when it clears. With more labels the
rates are averaged.

A door adds what no sensor in the room can know: whoever was seen after it closed is still there.
"""

import math
from typing import TYPE_CHECKING, Self

import msgspec

from unflap.decoding.bank import running_costs
from unflap.decoding.timed import PENALTY, Change, Rates, TimedDecoder
from unflapd.config.duration import say_duration
from unflapd.engine.by_frame import StoredRow
from unflapd.engine.cycle import Cycle
from unflapd.engine.events import Decided, Missed
from unflapd.engine.feed import SAMPLES, lasting
from unflapd.engine.inputs import PULSE, Input, Status
from unflapd.engine.output import Moment
from unflapd.messages import Frames, Mark, Message

if TYPE_CHECKING:
    from unflapd.engine.region import Region

DOOR_SETTLES = 30.0  # a sensor that turns on later than this after the door closed saw somebody
LONGEST_INSIDE = 86400.0  # without any sign of them
NEAR_MISS = 0.1  # of the way to a change
_NEARLY = 0.999


class Challenge(msgspec.Struct, gc=False):
    """A change that is on its way, as far as it takes to explain it."""

    time: float
    topic: str  # of the input that began it
    label: int
    needs: float  # seconds of such readings
    peak: float = 0.0  # how far it has come, from 0 to 1
    peaked: float = 0.0  # the time of that


class Outage(msgspec.Struct, gc=False):
    clock: float
    length: float
    spent: float  # on its readings


class ByTime(msgspec.Struct, omit_defaults=True, gc=False):
    """It is stored as it is, so its methods are handed their region."""

    decoder: TimedDecoder
    reported: int = 0  # readings whose decision has gone out, where the source asks for them
    challenge: Challenge | None = None
    overtaken: Moment | None = None  # when the decoder's label began, if that is not announced yet
    inside_until: float = 0.0  # somebody is behind the closed door
    credited: float = 0.0  # seconds, in all, for readings that queued up
    outage: Outage | None = None  # the last in which one of its readings was queued

    @classmethod
    def begin(cls, region: "Region", clock: float, row: StoredRow | None = None) -> Self:
        """At rest on the published state, or as far from it as a `row` had come."""
        labels, state = region.labels, region.state
        known = labels.index(state) if state in labels else None
        decoder = TimedDecoder.start(len(labels), region.feed.rest if state is None else known)
        first_open = region.frames - len(row.undecided if row else ())
        stamp = next(filter(None, row.undecided), None) if row else None
        plain = region.feed.model.transitions.states == len(labels)
        if row and stamp and plain and known is not None and 0 < row.penalty < math.inf:
            shares = (running_costs(row.decoder, len(labels)) / row.penalty).clip(0, 1)
            shares[known] = min(shares[known], _NEARLY)
            moment = stamp[0], first_open, stamp[1].seq, stamp[1].ts
            decoder = TimedDecoder.midway((PENALTY * shares).tolist(), known, moment)
        decoder.clock = clock
        return cls(decoder, first_open)

    @property
    def due(self) -> float:
        return min(self.decoder.due, self.inside_until or math.inf)

    # From the inputs to the decoder.

    def read(
        self, region: "Region", input: Input, message: Message, frames: Frames, label: int
    ) -> bool:
        """Hand an input its reading. Returns whether the stretch that it ends was credited."""
        feed, clock, costs = input.feed, message.clock, None
        if not feed.score and input.meter is None:
            costs = input.score(frames, clock)
            region.context.output.observe("weighed", region, input, costs)
        self.look_inside(region.inputs, clock)
        side, began, left = input.side, input.since, input.until - clock
        input.read(message, frames, costs, label)
        if feed.door and clock < input.until < math.inf:  # it has moved
            self.inside_until = 0.0
        if not (message.waited or self.outage):
            return False
        if feed.pulses or input.reports == SAMPLES:  # these have a usual duration
            usual = PULSE if feed.pulses else len(frames.values) * (input.interval or 0.0)
            return bool(message.waited) and self._credit(message, clock, min(usual, left))
        return input.side != side and self._credit(message, began, math.inf)

    def rates(self, region: "Region") -> Rates:
        inputs, agree, no_rates = region.inputs, region.agree, region.feed.no_rates
        if len(inputs) == 1 == agree:
            return inputs[0].rates if inputs[0].status is Status.LIVE else no_rates
        live = [input.rates for input in inputs if input.status is Status.LIVE]
        if not live:
            return no_rates
        if not region.feed.binary:
            return _mean(live)
        # An input that is not there to agree has no opinion.
        rate = sorted([on - off for on, off in live] + [0.0] * (agree - len(live)))[-agree]
        if rate < 0 and self.inside_until and self.decoder.label and _closed(inputs) is not None:
            return no_rates
        return (rate, 0.0) if rate > 0 else (0.0, -rate)

    def look_inside(self, inputs: list[Input], clock: float) -> None:
        """Before the inputs change: has one of them seen somebody behind the closed door?"""
        if self.inside_until <= clock:
            self.inside_until = 0.0
        if len(inputs) < 2 or (closed := _closed(inputs)) is None:
            return
        for input in inputs:
            if input.sees_somebody(clock) and (
                self.inside_until or input.since > closed + DOOR_SETTLES
            ):
                self.inside_until = clock + LONGEST_INSIDE

    def _credit(self, message: Message, began: float, wanted: float) -> bool:
        """Give a stretch that began or ends with a queued reading up to `wanted` more seconds.

        Its duration is lost, so it gets what a change takes, if the outage had room for that.
        The clock stands still throughout an outage, and so tells one outage from the next.
        """
        outage, clock = self.outage, message.clock
        if message.waited:
            spent = outage.spent if outage and outage.clock == clock else 0.0
            outage = self.outage = Outage(clock, message.waited, spent)
        if not outage or outage.clock not in (began, clock) or self.decoder.due == math.inf:
            return False
        seconds = max(0.0, min(wanted, self.decoder.due - clock, outage.length - outage.spent))
        self.decoder.credit(seconds)
        outage.spent += seconds
        self.credited += seconds
        return seconds > 0

    def stretch(self, region: "Region", time: float, clock: float, mark: Mark, late: bool) -> None:
        """Start a new stretch, at the inputs' present rates. `late` says that one was credited."""
        decoder, output = self.decoder, region.context.output
        moment = time, max(region.frames - 1, 0), mark.seq, mark.ts
        changes = []
        if decoder.due <= clock:
            changes = self._settle(region, decoder.advance(clock), time, late)
        if (rates := self.rates(region)) != decoder.rates:
            self._follow_challenge(region, rates, time, clock)
            changes += self._settle(region, decoder.push(clock, rates, moment), time, late)
        if region.state is None and region.online and decoder.label is not None:
            informed = any(input.evidence is not None for input in region.inputs)
            if informed and not decoder.paths:
                region.announce(region.labels[decoder.label], moment, time, "")
        if region.feed.source.decisions:
            opened = (frame for _, frame, _, _ in decoder.open_stamps)
            self._report_readings(region, min(opened, default=region.frames))
        if output.observers:
            output.observe("stretched", region, moment, clock, changes)

    def end(self, region: "Region", time: float, clock: float) -> list[Change]:
        return self._settle(region, self.decoder.flush(clock), time, late=False)

    # From the decoder to events.

    def _follow_challenge(self, region: "Region", rates: Rates, time: float, clock: float) -> None:
        label = self.decoder.label
        if challenge := self.challenge:
            level = self.decoder.level(clock)
            progress = 1 - level if label == 1 and len(rates) == 2 else level
            if progress > challenge.peak:
                challenge.peak, challenge.peaked = progress, time
        elif label is not None and rates[label]:
            live = (input for input in region.inputs if input.live)
            first = max(live, key=lambda input: input.rates[label])
            self.challenge = Challenge(time, first.topic, rates.index(0.0), 1 / rates[label])

    def _settle(
        self, region: "Region", changes: list[Change], time: float, late: bool
    ) -> list[Change]:
        """Announce what the decoder has decided, or what it has just let fall back."""
        decoder, challenge = self.decoder, self.challenge
        # Among three labels, one can be decided when the next is already ahead of it. Nobody
        # needs an alert for a state that is over, so it waits until it leads again.
        if changes:
            self.overtaken = changes[-1].stamp
        if self.overtaken and decoder.label is not None and not decoder.costs[decoder.label]:
            forced = bool(changes) and changes[-1].forced
            self._announce(region, decoder.label, self.overtaken, time, forced, late)
            self.overtaken = None
        if changes or not decoder.paths:
            self.challenge = None
        if challenge and not (changes or decoder.paths) and challenge.peak >= NEAR_MISS:
            phrase, _ = _cause(region, challenge.label, challenge)
            tried = lasting(phrase, challenge.peaked - challenge.time)
            reason = f"{tried}; it needs {say_duration(challenge.needs)}"
            region.emit(Missed(region.name, challenge.time, challenge.peaked, reason))
        if decoder.due < math.inf:
            region.context.waiting.add(region.name)
        else:
            region.context.waiting.discard(region.name)
        return changes

    def _announce(
        self, region: "Region", label: int, moment: Moment, time: float, forced: bool, late: bool
    ) -> None:
        began, frame, _, _ = moment
        if region.feed.source.decisions:
            self._report_readings(region, frame)
        if (state := region.labels[label]) == region.state:
            return
        phrase, cause = _cause(region, label, self.challenge)
        reason = lasting(phrase, time - began)
        if type(cause.meter) is Cycle and not label and region.state is not None:
            reason = f"finished after {say_duration(max(began - region.since, 0))}: {reason}"
        if late:
            reason += ", while unflap was away or behind"
        delay = max(region.frames - 1 - frame, 0)
        region.announce(state, moment, time, reason, delay, forced, None, cause.picture)

    def _report_readings(self, region: "Region", up_to: int) -> None:
        if region.state is not None:
            for frame in range(self.reported, up_to):
                delay = region.frames - 1 - frame
                region.emit(Decided(region.name, frame, region.state, delay, False))
            self.reported = max(self.reported, up_to)


def _mean(inputs: list[Rates]) -> Rates:
    """Infinite rates cannot be averaged, so they vote."""
    votes = [rates.count(math.inf) for rates in zip(*inputs, strict=True)]
    means = [
        sum(filter(math.isfinite, rates)) / len(inputs) if against == min(votes) else math.inf
        for rates, against in zip(zip(*inputs, strict=True), votes, strict=True)
    ]
    return tuple(mean - min(means) for mean in means)


def _closed(inputs: list[Input]) -> float | None:
    """Since when, if there are doors and all are known to be closed."""
    doors = [input for input in inputs if input.feed.door]
    if doors and all(door.live and door.side == 0 for door in doors):
        return max(door.since for door in doors)
    return None


def _cause(region: "Region", label: int, challenge: Challenge | None) -> tuple[str, Input]:
    """What speaks for the label, in words, and the input that began to."""
    inputs, topic = region.inputs, challenge.topic if challenge else None
    cause = next((input for input in inputs if input.topic == topic), inputs[0])
    phrase = cause.feed.phrase(label, cause.on_off)
    if len(inputs) == 1 or not region.feed.binary:
        return phrase, cause
    if region.agree > 1:
        return f"{'' if label else 'fewer than '}{region.agree} inputs on", cause
    return (f"{cause.topic}: {phrase}" if label else "every input off"), cause
