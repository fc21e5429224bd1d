"""Random traffic from one to three inputs, against rules that are worked out here."""

from itertools import accumulate, pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unflapd.engine.bench import EPOCH, Bench, message, source
from tests.unflapd.engine.test_restarts import three_ways
from unflapd.engine import Alert

# Roots of primes, so that no sum of pauses equals a delay and the cheapest path has no tie.
PAUSES = st.sampled_from([0.1 * 2**0.5, 3**0.5, 2 * 5**0.5, 9 * 7**0.5])
DELAYS = st.sampled_from([1, 3, 10, 30])
VALUES = st.sampled_from([0.0, 0.2, 0.45, 0.58, 0.9, 1.0])
SETTLED = 10_000


def traffic(inputs):
    return st.lists(st.tuples(PAUSES, st.integers(0, inputs - 1), VALUES), min_size=1, max_size=30)


@st.composite
def rooms(draw):
    delays = draw(st.lists(st.tuples(DELAYS, DELAYS), min_size=1, max_size=3))
    return delays, draw(st.integers(1, len(delays))), draw(traffic(len(delays)))


def bench_for(delays, agree, **more):
    return Bench(
        *(
            source(
                topic=f"in/{n}",
                region="r",
                on_after=f"{on}s",
                off_after=f"{off}s",
                agree=agree,
                **more,
            )
            for n, (on, off) in enumerate(delays)
        )
    )


def messages_of(script):
    clocks = accumulate(pause for pause, _, _ in script)
    return [
        message(value, clock, f"in/{n}")
        for clock, (_, n, value) in zip(clocks, script, strict=True)
    ]


def alerts_of(bench, messages):
    bench.events = bench.engine.process(messages)
    bench.clock = messages[-1].clock
    return bench.wait(SETTLED).of(Alert)


def by_the_rules(delays, agree, script):
    """The alerts of the manual's level, each with the message that it is dated to."""
    longest_on, longest_off = map(max, zip(*delays, strict=True))
    messages = messages_of(script)
    ends = [each.clock for each in messages[1:]] + [messages[-1].clock + SETTLED]
    strengths, alerts = {}, []
    level = active = 0
    for each, end, (_, n, value) in zip(messages, ends, script, strict=True):
        strengths[n] = 2 * value - 1
        rates = [0] * max(agree - len(strengths), 0)
        for place, strength in strengths.items():
            on, off = delays[place]
            if strength > 0:
                rates.append(strength / (min(on, longest_off) if active else on))
            else:
                rates.append(strength / (off if active else min(off, longest_on)))
        if level == active:
            left = each.time
        rate = sorted(rates)[-agree]
        if active and agree == 1:
            rate = max(rate, -1 / longest_off)
        level += rate * (end - each.clock)
        level = min(max(level, 0), 1)
        level = round(level) if abs(level - round(level)) < 1e-9 else level
        if level == 1 - active:
            active = 1 - active
            alerts.append((("idle", "active")[active], left))
    return alerts


@settings(max_examples=300)
@given(rooms())
def test_the_engine_follows_the_rules_of_the_manual(room):
    delays, agree, script = room
    alerts = alerts_of(bench_for(delays, agree, scale=1.0), messages_of(script))
    assert [(alert.state, alert.time) for alert in alerts] == by_the_rules(*room)


@settings(max_examples=100)
@given(rooms(), st.data())
def test_cutting_a_stretch_in_two_changes_nothing(room, data):
    delays, agree, script = room
    messages, cut = messages_of(script), []
    for each, following in pairwise(messages):
        share = data.draw(st.floats(0, 0.99))
        clock = each.clock + share * (following.clock - each.clock)
        cut += [each, message(each.payload, clock, each.topic)]
    whole, halves = (
        [(alert.state, alert.time, round(alert.decided, 4)) for alert in alerts_of(bench, sent)]
        for sent in (messages, [*cut, messages[-1]])
        for bench in [bench_for(delays, agree, scale=1.0)]
    )
    assert whole == halves


@settings(max_examples=100)
@given(
    rooms(),
    st.lists(st.sampled_from(["changes", "samples", "triggers", "door"]), min_size=3, max_size=3),
)
def test_batches_and_restarts_change_nothing_in_a_room(room, kinds):
    delays, agree, script = room
    sources = [
        source(
            topic=f"in/{n}", region="r", on_after=f"{on // 3}s", off_after=f"{off}s", agree=agree,
            **({"role": "door"} if kinds[n] == "door" else {"reports": kinds[n]}),
        )
        for n, (on, off) in enumerate(delays)
    ]  # fmt: skip
    script = [(round(3 * pause) / 2, n, value) for pause, n, value in script]
    whole, stepwise, restarted = three_ways(lambda: Bench(*sources), messages_of(script))
    assert whole == stepwise == restarted


@settings(max_examples=200)
@given(traffic(3), DELAYS)
def test_without_an_on_delay_it_is_exactly_an_off_delay(script, delay):
    messages, on, expected, clears = messages_of(script), {}, [], None
    for each, (_, n, value) in zip(messages, script, strict=True):
        if clears is not None and clears <= each.clock:
            expected, clears = [*expected, ("idle", clears)], None
        active, on[n] = bool(expected) and expected[-1][0] == "active", value > 0.5
        if any(on.values()):
            expected, clears = expected + [("active", each.clock)] * (not active), None
        elif active and clears is None:
            clears = each.clock + delay
    expected += [("idle", clears)] * (clears is not None)
    alerts = alerts_of(bench_for([(0, delay)] * 3, 1), messages)
    assert [alert.state for alert in alerts] == [state for state, _ in expected]
    assert np.allclose([each.decided - EPOCH for each in alerts], [at for _, at in expected])


@settings(max_examples=200)
@given(traffic(1), st.sampled_from([0.0, 0.1, 0.35]))
def test_a_band_without_delays_is_exactly_hysteresis(script, band):
    messages, state, expected = messages_of(script), "idle", []
    for each, (_, _, value) in zip(messages, script, strict=True):
        wanted = "active" if value > 0.5 + band else "idle" if value < 0.5 - band else state
        expected, state = expected + [(wanted, each.time)] * (wanted != state), wanted
    alerts = alerts_of(bench_for([(0, 0)], 1, hysteresis=band), messages)
    assert [(alert.state, alert.decided) for alert in alerts] == expected
