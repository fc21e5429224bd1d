import math

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from unflap.decoding.timed import (
    MAX_OPEN_CHANGES,
    TimedDecoder,
    cheapest_path,
    stretch_costs,
)
from unflap.evidence import NO_LABEL


def push(decoder, clock, rates, stamp=None):
    return decoder.reach(clock) + decoder.push(rates, clock if stamp is None else stamp)


def decode(decoder, stretches, restart=False):
    """The changes that were decided on the way, and the online label of each stretch."""
    changes, clock, first = [], 0.0, decoder.label
    for index, (rates, seconds) in enumerate(stretches):
        changes += push(decoder, clock, rates, index)
        clock += seconds
        if restart:
            decoder = msgspec.msgpack.decode(msgspec.msgpack.encode(decoder), type=TimedDecoder)
    changes += decoder.reach(clock)
    in_all = changes + decoder.flush()
    labels = np.full(
        len(stretches), in_all[0].label if first == NO_LABEL and in_all else max(first, 0)
    )
    for change in in_all:
        labels[change.stamp :] = change.label
    return changes, labels


@st.composite
def traffic(draw):
    labels = draw(st.integers(2, 4))
    rate = st.sampled_from([0.0, 0.01, 0.1, 0.2, 1 / 3, 0.5, 1.0, math.inf])
    stretches = []
    for _ in range(draw(st.integers(1, 30))):
        rates = draw(st.lists(rate, min_size=labels, max_size=labels))
        rates[draw(st.integers(0, labels - 1))] = 0.0
        stretches.append((tuple(rates), draw(st.sampled_from([0, 0.1, 0.7, 1, 2, 3, 5, 60]))))
    return labels, draw(st.sampled_from([0, NO_LABEL])), stretches


@settings(max_examples=300)
@given(traffic())
def test_online_is_a_cheapest_path_with_or_without_restarts(case):
    labels, first, stretches = case
    changes, online = decode(TimedDecoder.start(labels, first), stretches)
    costs = stretch_costs(*map(np.array, zip(*stretches, strict=True)))
    offline = cheapest_path(costs, TimedDecoder.start(labels, first).costs, prefer=online)
    assert online.tolist() == offline.tolist()
    assert decode(TimedDecoder.start(labels, first), stretches, restart=True)[0] == changes


def test_the_offline_check_takes_a_preferred_path_only_in_a_tie():
    start, visit = TimedDecoder.start(2).costs, np.array([1, 0])
    assert cheapest_path(np.array([[1.0, 0], [0, 2]]), start, visit).tolist() == [1, 0]
    assert cheapest_path(np.array([[0.99, 0], [0, 2]]), start, visit).tolist() == [0, 0]


@pytest.mark.parametrize("origin", [0.0, 1.8e9])
def test_a_change_is_due_when_the_level_reaches_the_other_end(origin):
    decoder, on, off = TimedDecoder.start(2), (1 / 5, 0.0), (0.0, 1 / 60)
    for clock, rates in ((10, on), (13, off), (14, on)):
        assert push(decoder, origin + clock, rates) == []
    assert decoder.level == pytest.approx(3 / 5 - 1 / 60)
    assert decoder.due - origin == pytest.approx(16 + 1 / 12)
    (change,) = decoder.reach(origin + 100)
    assert (change.label, change.stamp, decoder.due) == (1, origin + 10, math.inf)


def test_a_long_wait_forces_nothing_and_grows_nothing():
    decoder = TimedDecoder.start(2)
    for second in range(2000):
        assert push(decoder, second, (0.0, 0.5 / 86400) if second % 2 else (1 / 86400, 0.0)) == []
    assert sum(map(len, decoder.paths)) == 1


def test_a_third_label_that_never_loses_cannot_hold_decisions_back_for_ever():
    decoder = TimedDecoder.start(3, NO_LABEL)
    changes = push(decoder, 0, (0.0, 2.0, 0.25))
    for turn in range(1, 4 * MAX_OPEN_CHANGES):
        changes += push(decoder, turn, (2.0, 0.0, 0.5) if turn % 2 else (0.0, 2.0, 0.5))
        assert max(map(len, decoder.paths), default=0) <= MAX_OPEN_CHANGES + 1
    assert any(change.forced for change in changes)
