"""Before a reading that comes late, its region is put ahead by the time that the last one stood.

`Lateness` says how long that was. Readings that queued up without their times cannot say. An idle
region gives them the benefit of the doubt, since an alarm must not be lost. Any other region waits
for the last of them. So one outage makes at most one episode.
"""

from collections.abc import Sequence
from typing import Protocol, Self

from unflap.evidence import Evidence, side_of
from unflapd.engine.feed import INSTANT
from unflapd.engine.inputs import PULSE, TimedInput
from unflapd.engine.items import Arrival
from unflapd.engine.lateness import Lateness
from unflapd.engine.level import Level
from unflapd.engine.meters import Rise
from unflapd.engine.sightings import SAME_MOVEMENT
from unflapd.payloads.messages import UNMARKED, Mark

_NEXT_MOVEMENT = SAME_MOVEMENT + 1.0


class Clocked(Protocol):
    """A region that has a clock of its own."""

    inputs: list[TimedInput]
    level: Level
    ahead: float
    backlog_until: float
    guessed: bool

    def whole_house(self) -> Sequence[Self]: ...
    def next_moment(self) -> float: ...
    def decode(self, time: float, clock: float, now: float, mark: Mark, dated: float) -> None: ...
    def update(self, time: float, clock: float) -> None: ...


def catch_up(
    region: Clocked,
    input: TimedInput,
    arrival: Arrival,
    sent: float | None,
    evidence: Evidence | None,
    count: int,
) -> float:
    """Let the standing reading have had its time. Returns the time of the new one."""
    feed = input.feed
    is_untimed = sent is None and arrival.waited > 0
    if is_untimed:
        region.backlog_until = arrival.clock + INSTANT
    is_on = evidence is not None and side_of(evidence) == 1
    if is_untimed and is_on and not feed.is_condition:
        _let_conditions_begin(region, arrival)
        _keep_order_of_movements(region, input, arrival)
    guess = 0.0
    if feed.pulses:
        guess = PULSE
    elif feed.reports == "samples":
        guess = count * input.liveness.last_pause
    elif isinstance(input.meter, Rise):
        input.meter.interrupted |= is_untimed and arrival.waited > feed.source.change_over  # type: ignore[operator]
    elif sent is None and (is_untimed or input.outage) and not feed.source.by_label:
        _give_benefit_of_doubt(region, input, arrival, evidence)
    if sent is None and not arrival.waited:
        input.lateness = None
        return arrival.time

    lateness = input.lateness = input.lateness or Lateness(ahead=region.ahead)
    heard = input.liveness.heard
    pause = 0.0 if heard is None else arrival.clock - heard
    credit = lateness.credit(sent, arrival.waited, pause, region.ahead, guess)
    dated = lateness.date(arrival.time)
    if input.meter:  # it needs the readings' spacing even where they say the same
        lateness.overcounted = 0.0
    if credit and input.counts and sent is None:
        _put_ahead_by_guess(region, credit, arrival)
    elif credit and input.counts:
        _put_house_ahead(region, credit, arrival, dated)
    lateness.ahead = region.ahead
    return dated


def _give_benefit_of_doubt(
    region: Clocked, input: TimedInput, arrival: Arrival, evidence: Evidence | None
) -> None:
    """An "on" that began or ends in an outage counts, if it could have lasted long enough."""
    decoder = region.level.decoder
    idle = input.feed.idle
    ends = evidence is not None and side_of(evidence) != input.side
    if ends and decoder.label == idle != input.side:
        to_go = decoder.due - (arrival.clock + region.ahead)
        if to_go <= max(arrival.waited, input.outage):
            _put_ahead_by_guess(region, to_go, arrival)


def _let_conditions_begin(region: Clocked, arrival: Arrival) -> None:
    """One that turned on earlier in the outage may have had its `on_after` by now."""
    for input in region.inputs:
        if input.feed.is_condition and input.side == 1 and not input.is_met:
            to_go = input.weigh_at - (arrival.clock + region.ahead)
            if to_go <= input.outage:
                _put_ahead_by_guess(region, to_go, arrival)


def _keep_order_of_movements(region: Clocked, input: TimedInput, arrival: Arrival) -> None:
    """At one moment, a walk through the house would look like one movement in all its rooms."""
    is_movement = not input.is_on and len(region.whole_house()) > 1
    if is_movement and arrival.waited > _NEXT_MOVEMENT:
        _put_house_ahead(region, _NEXT_MOVEMENT, arrival, None)


def _put_ahead_by_guess(region: Clocked, seconds: float, arrival: Arrival) -> None:
    region.guessed = True
    _put_ahead([region], seconds, arrival, None)
    region.guessed = False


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
    """Up to a reading that was taken at `dated`, if that is known."""
    clock = arrival.clock
    left = seconds + 1e-9
    while True:
        first = min(regions, key=lambda region: region.next_moment() - region.ahead)
        moment = first.next_moment()
        wait = max(moment - first.ahead - clock, 0.0)
        for region in regions:
            region.ahead += min(wait, left)
        if wait > left:
            return
        left -= wait
        then = arrival.time if dated is None else dated - left
        first.decode(arrival.time, clock, moment, UNMARKED, then)
