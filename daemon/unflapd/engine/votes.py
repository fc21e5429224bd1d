"""How the inputs of a region that counts seconds make one set of rates.

With two labels the highest rate counts, or the n-th highest where n inputs must agree. So any
input turns the region on, and the slowest to let go decides when it clears. With more labels the
rates are averaged.

The rates depend on `rested`, the label that is already certain, since time against a change counts
back at another pace than it counts up. That label follows from the readings alone, as a timed
decoder forces nothing. So decoding the same rates offline still checks the decoder.
"""

import math
from operator import itemgetter
from typing import TypeAlias

from unflap.decoding.timed import Rates
from unflap.evidence import Delays
from unflapd.config.source import CYCLE
from unflapd.engine.cycle import DEFAULT_WAIT, Cycle
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import OFF, OFF_SIDE, ON_SIDE, TimedInput, cached_rates
from unflapd.engine.power_runs import START

# The rates, or None for no evidence; and the input that decides them.
Vote: TypeAlias = tuple[Rates | None, TimedInput | None]
# How quickly an input would raise the level, and that input. None holds the level where it is.
_Opinion: TypeAlias = tuple[float, TimedInput | None]

_NO_VOTE: Vote = (None, None)
_NO_OPINION: _Opinion = (0.0, None)


def set_delays(inputs: list[TimedInput], feeds: list[Feed]) -> None:
    """Each input's delays depend on the longest among the region's `feeds`."""
    on_delays = []
    off_delays = []
    for feed in feeds:
        if feed.source.model == CYCLE:
            on_delays.append(max(feed.on_after, START))
            off_delays.append(DEFAULT_WAIT)
        elif not feed.is_condition:
            on_delays.append(feed.on_after)
            off_delays.append(feed.off_after)
    # An input that never starts the region must not make the others' flickers add up.
    longest_on = max(filter(math.isfinite, on_delays), default=math.inf)
    longest_off = max(off_delays, default=0.0)

    for input in inputs:
        feed = input.feed
        if isinstance(input.meter, Cycle):
            input.delays = input.meter.delays(feed)
            continue
        delays = Delays.net(feed.on_after, feed.off_after, feed.idle, longest_on, longest_off)
        counts_triggers = feed.pulses and 0 < feed.on_after < math.inf
        if counts_triggers:
            delays = delays._replace(forget_after=feed.off_after)
        input.delays = delays


def vote(inputs: list[TimedInput], agree: int, rested: int) -> Vote:
    if not inputs:
        return _NO_VOTE
    first = inputs[0]
    if len(inputs) == 1 and agree == 1:
        if not first.counts:
            return _NO_VOTE
        return first.rates(rested), first
    if first.feed.binary:
        return _nth_highest(inputs, agree, rested)
    return _mean([input for input in inputs if input.counts], rested)


def all_off(inputs: list[TimedInput], rested: int) -> Rates:
    """As if each input said off. The slowest to let go decides."""
    slowest_fall = math.inf
    for input in inputs:
        rates = cached_rates(OFF, input.delays, rested)
        slowest_fall = min(slowest_fall, rates[ON_SIDE])
    return 0.0, slowest_fall


def no_quicker_than_slowest(rates: Rates, inputs: list[TimedInput], feeds: list[Feed]) -> Rates:
    """For a region that is clearing. Its delay is not lost with the sensor that has it."""
    overruled = {input.feed for input in inputs if input.gave_way and input.is_on}
    longest_delay = 0.0
    for feed in feeds:
        if feed not in overruled and not feed.is_condition and math.isfinite(feed.off_after):
            longest_delay = max(longest_delay, feed.off_after)
    if longest_delay and rates[ON_SIDE] > 1 / longest_delay:
        return 0.0, 1 / longest_delay
    return rates


def _nth_highest(inputs: list[TimedInput], agree: int, rested: int) -> Vote:
    opinions: list[_Opinion] = []
    for input in inputs:
        if input.gave_way and input.is_on:
            continue
        if input.counts:
            opinions.append((_rise(input, rested), input))
        elif input.is_on and rested != OFF_SIDE:  # a drowned leak sensor must not clear the alarm
            opinions.append(_NO_OPINION)
    while len(opinions) < agree:  # an input that is not there cannot agree
        opinions.append(_NO_OPINION)
    opinions.sort(key=itemgetter(0), reverse=True)

    rise, decider = opinions[agree - 1]
    if rise > 0:
        return (rise, 0.0), decider
    if rise < 0:
        return (0.0, -rise), decider
    return None, decider


def _rise(input: TimedInput, rested: int) -> float:
    """How quickly this input alone would raise the level."""
    rates = input.rates(rested)
    can_only_keep = input.delays.on_after == math.inf
    if can_only_keep and rested == OFF_SIDE:
        rates = cached_rates(OFF, input.delays, rested)
    if rates is None:
        return 0.0
    return rates[OFF_SIDE] - rates[ON_SIDE]


def _mean(inputs: list[TimedInput], rested: int) -> Vote:
    """Infinite rates cannot be averaged, so each is a veto, and the fewest vetoes win."""
    all_rates = []
    for input in inputs:
        rates = input.rates(rested)
        if rates:
            all_rates.append(rates)
    if not all_rates:
        return _NO_VOTE

    rates_by_label = list(zip(*all_rates, strict=True))
    fewest_vetoes = min(rates.count(math.inf) for rates in rates_by_label)
    means = []
    for rates in rates_by_label:
        if rates.count(math.inf) > fewest_vetoes:
            means.append(math.inf)
        else:
            means.append(sum(filter(math.isfinite, rates)) / len(inputs))

    best = means.index(min(means))
    rates = tuple(mean - means[best] for mean in means)
    for input in inputs:
        if input.side == best:
            return rates, input
    return rates, None
