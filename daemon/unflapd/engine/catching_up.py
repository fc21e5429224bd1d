"""Before a reading that comes late, its region is put ahead by the time that the last one stood.

`Lateness` says how long that was. Readings that queued up without their times cannot say. An idle
region gives them the benefit of the doubt, since an alarm must not be lost. Any other region waits
for the last of them. So one outage makes at most one episode.
"""

from collections.abc import Sequence
from typing import Protocol, Self

from unflap.evidence import Evidence, side_of
from unflapd.engine.delivery import Delivery
from unflapd.engine.feed import INSTANT
from unflapd.engine.inputs import ON_SIDE, PULSE, TimedInput, side_or_none
from unflapd.engine.items import Arrival
from unflapd.engine.lateness import Lateness
from unflapd.engine.level import Level
from unflapd.engine.meters import Nearest, Rise
from unflapd.engine.sightings import SAME_MOVEMENT
from unflapd.payloads.messages import UNMARKED, Mark

_NEXT_MOVEMENT = SAME_MOVEMENT + 1.0
_ROUNDING = 1e-9  # a moment at the very end of the credit is within it


class Clocked(Protocol):
    """A region that has a clock of its own."""

    inputs: list[TimedInput]
    level: Level
    ahead: float
    backlog_until: float
    is_guessing: bool

    def whole_house(self) -> Sequence[Self]: ...
    def next_moment(self) -> float: ...
    def decode(self, time: float, clock: float, now: float, mark: Mark, dated: float) -> None: ...
    def update(self, time: float, clock: float) -> None: ...


def catch_up(
    region: Clocked, input: TimedInput, delivery: Delivery, evidence: Evidence | None
) -> float:
    """Let the standing reading have had its time. Returns the time of the new one."""
    arrival = delivery.arrival
    if delivery.sent is not None:
        return _credit(region, input, delivery)
    if arrival.waited:
        _begin_backlog(region, input, arrival, evidence)
    if (arrival.waited or input.outage) and _reports_states(input):
        _give_benefit_of_doubt(region, input, arrival, evidence)
    if arrival.waited:
        return _credit(region, input, delivery)
    input.lateness = None
    return arrival.time


def _credit(region: Clocked, input: TimedInput, delivery: Delivery) -> float:
    """Put the region ahead by what `Lateness` allows. Returns the time of the new reading."""
    arrival = delivery.arrival
    if input.lateness is None:
        input.lateness = Lateness(ahead=region.ahead)
    lateness = input.lateness
    pause = 0.0
    if input.liveness.heard is not None:
        pause = arrival.clock - input.liveness.heard
    guess = _guess_spacing(input, len(delivery.frames.values))
    credit = lateness.credit(delivery.sent, arrival.waited, pause, region.ahead, guess)
    dated = lateness.date(arrival.time)
    if input.meter:  # it needs the readings' spacing even where they say the same
        lateness.overcounted = 0.0

    if credit and input.counts:
        if delivery.sent is None:
            _put_ahead_by_guess(region, credit, arrival)
        else:
            _put_house_ahead(region, credit, arrival, dated)
    lateness.ahead = region.ahead
    return dated


# Readings that queued up without their times.


def _guess_spacing(input: TimedInput, frames: int) -> float:
    """Seconds since the reading before. Only triggers and samples allow a guess."""
    if input.feed.pulses:
        return PULSE
    if input.feed.reports == "samples":
        return frames * input.liveness.last_pause
    return 0.0


def _reports_states(input: TimedInput) -> bool:
    """Whether each of its readings stands by itself until the next."""
    feed = input.feed
    if feed.pulses or feed.reports == "samples":
        return False
    return not isinstance(input.meter, Rise | Nearest)


def _begin_backlog(
    region: Clocked, input: TimedInput, arrival: Arrival, evidence: Evidence | None
) -> None:
    feed = input.feed
    region.backlog_until = arrival.clock + INSTANT
    if side_or_none(evidence) == ON_SIDE and not feed.is_condition:
        _let_conditions_begin(region, arrival)
        _keep_order_of_movements(region, input, arrival)
    has_no_spacing = not (feed.pulses or feed.reports == "samples")
    outlasts_span = arrival.waited > (feed.source.change_over or 0.0)
    if isinstance(input.meter, Rise) and has_no_spacing and outlasts_span:
        input.meter.interrupted = True


def _give_benefit_of_doubt(
    region: Clocked, input: TimedInput, arrival: Arrival, evidence: Evidence | None
) -> None:
    """An "on" that began or ends in an outage counts, if it could have lasted long enough."""
    decoder = region.level.decoder
    idle = input.feed.idle
    ends = evidence is not None and side_of(evidence) != input.side
    was_starting = decoder.label == idle and input.side != idle
    if ends and was_starting:
        to_go = decoder.due - (arrival.clock + region.ahead)
        if to_go <= max(arrival.waited, input.outage):
            _put_ahead_by_guess(region, to_go, arrival)


def _let_conditions_begin(region: Clocked, arrival: Arrival) -> None:
    """One that turned on earlier in the outage may have had its `on_after` by now."""
    for input in region.inputs:
        if input.feed.is_condition and input.side == ON_SIDE and not input.is_met:
            to_go = input.weigh_at - (arrival.clock + region.ahead)
            if to_go <= input.outage:
                _put_ahead_by_guess(region, to_go, arrival)


def _keep_order_of_movements(region: Clocked, input: TimedInput, arrival: Arrival) -> None:
    """At one moment, a walk through the house would look like one movement in all its rooms."""
    is_movement = not input.is_on and len(region.whole_house()) > 1
    if is_movement and arrival.waited > _NEXT_MOVEMENT:
        _put_house_ahead(region, _NEXT_MOVEMENT, arrival, None)


# Putting regions ahead.


def _put_ahead_by_guess(region: Clocked, seconds: float, arrival: Arrival) -> None:
    region.is_guessing = True
    _put_ahead([region], seconds, arrival, None)
    region.is_guessing = False


def _put_house_ahead(
    region: Clocked, seconds: float, arrival: Arrival, dated: float | None
) -> None:
    """The rooms of a house go ahead together, or their movements would lose their order."""
    rooms = region.whole_house()
    _put_ahead(rooms, seconds, arrival, dated)
    for room in rooms:
        if room is not region:
            room.update(arrival.time, arrival.clock)


def _put_ahead(
    regions: Sequence[Clocked], seconds: float, arrival: Arrival, dated: float | None
) -> None:
    """Up to a reading that was taken at `dated`, if that is known.

    What comes due on the way is decoded in order, as the timers would have had it.
    """
    clock = arrival.clock
    left = seconds + _ROUNDING
    while True:
        first = min(regions, key=lambda region: region.next_moment() - region.ahead)
        moment = first.next_moment()
        wait = max(moment - first.ahead - clock, 0.0)
        for region in regions:
            region.ahead += min(wait, left)
        if wait > left:
            return
        left -= wait
        then = arrival.time
        if dated is not None:
            then = dated - left
        first.decode(arrival.time, clock, moment, UNMARKED, then)
