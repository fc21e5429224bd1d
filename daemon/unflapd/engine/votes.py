"""How the inputs of a region that counts seconds make one set of rates.

With two labels the highest rate counts, or the n-th highest where n inputs must agree. So any
input turns the region on, and the slowest to let go decides when it clears. With more labels the
rates are averaged.
"""

import math
from operator import itemgetter

from unflap.decoding.timed import Rates
from unflap.evidence import Delays
from unflapd.config.source import CYCLE
from unflapd.engine.cycle import PATIENCE, Cycle
from unflapd.engine.feed import Feed
from unflapd.engine.inputs import OFF, TimedInput, cached_rates
from unflapd.engine.runs import START

Vote = tuple[Rates | None, TimedInput | None]  # None is no evidence; the input that decides it

_NO_VOTE: Vote = (None, None)


def set_delays(inputs: list[TimedInput], feeds: list[Feed]) -> None:
    """Each input's delays depend on the longest among the region's `feeds`."""
    on_delays = []
    off_delays = []
    for feed in feeds:
        if feed.is_condition:
            continue
        is_cycle = feed.source.model == CYCLE
        on_delays.append(max(feed.on_after, START) if is_cycle else feed.on_after)
        off_delays.append(PATIENCE if is_cycle else feed.off_after)
    # An input that never starts the region must not make the others' flickers add up.
    longest_on = max(filter(math.isfinite, on_delays), default=math.inf)
    longest_off = max(off_delays, default=0.0)
    for input in inputs:
        feed = input.feed
        if isinstance(input.meter, Cycle):
            input.delays = input.meter.delays(feed)
            continue
        delays = Delays.net(feed.on_after, feed.off_after, feed.idle, longest_on, longest_off)
        if feed.pulses and 0 < feed.on_after < math.inf:  # it counts triggers
            delays = delays._replace(forget_after=feed.off_after)
        input.delays = delays


def vote(inputs: list[TimedInput], agree: int, rested: int) -> Vote:
    if not inputs:
        return _NO_VOTE
    first = inputs[0]
    if len(inputs) == 1 == agree:
        return (first.rates(rested), first) if first.counts else _NO_VOTE
    if first.feed.binary:
        return _nth_highest(inputs, agree, rested)
    return _mean([input for input in inputs if input.counts], rested)


def all_off(inputs: list[TimedInput], rested: int) -> Rates:
    """As if each input said off. The slowest to let go decides."""
    falls = [cached_rates(OFF, input.delays, rested)[1] for input in inputs]
    return 0.0, min(falls, default=math.inf)


def no_quicker_than_slowest(rates: Rates, inputs: list[TimedInput], feeds: list[Feed]) -> Rates:
    """For a region that is clearing. Its delay is not lost with the sensor that has it."""
    gone = {input.feed for input in inputs if input.gave_way and input.is_on}
    delays = [feed.off_after for feed in feeds if feed not in gone and not feed.is_condition]
    slowest = max(filter(math.isfinite, delays), default=0.0)
    return (0.0, 1 / slowest) if slowest and rates[1] > 1 / slowest else rates


def _nth_highest(inputs: list[TimedInput], agree: int, rested: int) -> Vote:
    opinions: list[tuple[float, TimedInput | None]] = []
    for input in inputs:
        if input.gave_way and input.is_on:
            continue
        if not input.counts:
            if input.is_on and rested:  # a drowned leak sensor must not clear the alarm
                opinions.append((0.0, None))
            continue
        rates = input.rates(rested)
        if not rested and input.delays.on_after == math.inf:
            rates = cached_rates(OFF, input.delays, rested)
        opinions.append((rates[0] - rates[1] if rates else 0.0, input))
    if len(opinions) < agree:  # an input that is not there to agree has no opinion
        opinions += [(0.0, None)] * (agree - len(opinions))
    opinions.sort(key=itemgetter(0), reverse=True)
    rise, decider = opinions[agree - 1]
    if not rise:
        return None, decider
    return ((rise, 0.0) if rise > 0 else (0.0, -rise)), decider


def _mean(inputs: list[TimedInput], rested: int) -> Vote:
    """Infinite rates cannot be averaged, so they vote."""
    opinions = [rates for input in inputs if (rates := input.rates(rested))]
    if not opinions:
        return _NO_VOTE
    by_label = list(zip(*opinions, strict=True))
    fewest_vetoes = min(rates.count(math.inf) for rates in by_label)
    means = []
    for rates in by_label:
        if rates.count(math.inf) > fewest_vetoes:
            means.append(math.inf)
        else:
            means.append(sum(filter(math.isfinite, rates)) / len(inputs))
    best = means.index(min(means))
    decider = next((input for input in inputs if input.side == best), None)
    return tuple(mean - means[best] for mean in means), decider
