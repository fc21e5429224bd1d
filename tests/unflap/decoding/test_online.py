import copy
import itertools
import pickle

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unflap.decoding.cases import (
    INF,
    NAN,
    ROUNDED,
    Case,
    by_the_rule,
    cases,
    changes,
    online,
    squared,
    table,
)
from unflap import Decision, Decoder, DecoderBank, Transitions, viterbi
from unflap.decoding.kernels import CHANGED, DECIDED, DELAY, FORCED, FRAME, ROW, STATE


def offline_labels(case):
    paths = [viterbi(costs, case.moves) for costs in case.sequences]
    return case.moves.labels[np.concatenate(paths)]


def stream(scores, penalty, lag):
    ends = np.arange(len(scores)) == len(scores) - 1
    return Case(Transitions.of(penalty, 2), squared(scores), ends, lag)


@settings(max_examples=400)
@given(cases())
def test_frames_are_settled_and_forced_by_the_rule(case):
    decisions = online(case)
    assert decisions[:, [FRAME, DECIDED, DELAY, FORCED]].tolist() == by_the_rule(case)
    assert np.array_equal(case.moves.labels[decisions[:, STATE]], decisions[:, DECIDED])
    assert np.array_equal(decisions[:, CHANGED], np.diff(decisions[:, DECIDED], prepend=0) != 0)


@settings(max_examples=400)
@given(cases(ROUNDED))
def test_an_unforced_decision_equals_offline(case):
    decisions = online(case)
    settled = decisions[:, FORCED] == 0
    assert np.array_equal(decisions[settled, DECIDED], offline_labels(case)[settled])
    assert (decisions[:, DELAY] <= case.lag).all()
    assert (decisions[~settled, DELAY] == case.lag).all()


@settings(max_examples=400)
@given(cases(ROUNDED, labels=2))
def test_two_labels_never_change_more_often_than_offline(case):
    ours, offline = online(case)[:, DECIDED], offline_labels(case)
    assert changes(ours) <= changes(offline)
    for start, stop in itertools.pairwise([0, *np.flatnonzero(case.ends) + 1]):
        previous = ours[start - 1] if start else 0
        assert changes(ours[start:stop], previous) <= changes(offline[start:stop], previous)


@pytest.mark.heavy
def test_hovering_scores_do_not_flap():
    scores = np.random.default_rng(0).normal(0.5, 0.05, 3000)
    case = stream(scores, penalty=1, lag=8)
    textbook = [viterbi(case.costs[: frame + 9], 1)[frame] for frame in range(len(scores))]
    outputs = scores > 0.5, textbook, online(case)[:, DECIDED], offline_labels(case)
    assert [np.count_nonzero(np.diff(labels)) for labels in outputs] == [1497, 89, 4, 3]
    assert [changes(labels) for labels in outputs] == [1498, 90, 4, 4]  # counted from idle


@pytest.mark.parametrize(("score", "frames"), [(1, 3), (0.9, 3), (0.7, 6), (0.6, 11)])
def test_weaker_evidence_takes_longer_to_alert_whatever_the_lag(score, frames):
    for lag in 0, 2, 8, 100:
        decisions = online(stream([0] * 5 + [score] * 30, penalty=1, lag=lag))
        (onset,) = decisions[decisions[:, CHANGED] == 1]
        assert onset[FRAME] + onset[DELAY] == 4 + frames
        assert onset[FRAME] == max(5, 4 + frames - lag)


def test_states_that_share_a_label_settle_without_agreeing_on_the_state():
    moves = Transitions.of(1, 3, labels=[0, 1, 1])
    (decision,) = DecoderBank(moves, lag=4).push([0], [[5, 0, 0]]).decisions
    assert decision[[DECIDED, DELAY, FORCED]].tolist() == [1, 0, 0]


def test_the_held_label_carries_over_the_end_of_a_sequence():
    decoder = Decoder(states=2, penalty=1, lag=0)
    assert decoder.push([5, 0]) == [Decision(0, 1, 0, False)]
    assert decoder.flush() == []
    assert decoder.push([0, 0.1]) == [Decision(1, 1, 0, True)]


def test_unusable_frames_are_reported_as_missing():
    bank = DecoderBank(Transitions.of(INF, 2), lag=4)
    costs = [[0, INF], [NAN, 0], [INF, INF], [INF, 0], [-INF, 0], [1, 1]]
    assert bank.push([0] * 6, costs).missing.tolist() == [False, True, True, True, True, False]


@given(cases(ROUNDED))
def test_one_region_decoder_gives_what_the_bank_gives(case):
    decoder, decisions = Decoder(case.moves.states, case.moves, case.lag), []
    for costs in case.sequences:
        decisions += [decision for row in costs for decision in decoder.push(row)]
        decisions += decoder.flush()
    bank, expected = DecoderBank(case.moves, case.lag), []
    for costs in case.sequences:
        expected += [*bank.push([0] * len(costs), costs).decisions, *bank.flush(0)]
    assert decisions == [tuple(row[[FRAME, DECIDED, DELAY, FORCED]]) for row in expected]
    offline = offline_labels(case)
    assert all(forced or state == offline[frame] for frame, state, _, forced in decisions)
    assert [decision.frame for decision in decisions] == list(range(len(offline)))


@given(cases(ROUNDED), st.data())
def test_batching_and_interleaving_never_change_a_decision(case, data):
    count = len(case.costs)
    others = [table(data.draw, ROUNDED, *case.costs.shape) for _ in range(2)]
    regions = [case._replace(costs=costs) for costs in [case.costs, *others]]
    rows = np.array(data.draw(st.permutations([0, 1, 2] * count)))
    costs, ends = np.empty((len(rows), case.moves.states)), np.empty(len(rows), bool)
    for row, region in enumerate(regions):
        costs[rows == row], ends[rows == row] = region.costs, region.ends
    cuts = sorted(data.draw(st.lists(st.integers(0, len(rows)))))
    bank, released = DecoderBank(case.moves, case.lag, regions=0), []
    for batch in np.split(np.arange(len(rows)), cuts):
        bank.grow(rows[batch].max(initial=-1) + 1)
        released.append(bank.push(rows[batch], costs[batch], ends[batch]).decisions)
    decisions = np.concatenate(released)
    for row, region in enumerate(regions):
        assert np.array_equal(decisions[decisions[:, ROW] == row, 1:], online(region)[:, 1:])


@given(cases(ROUNDED))
def test_a_restart_after_every_frame_never_changes_a_decision(case):
    saved, released = DecoderBank(case.moves, case.lag).save(0), []
    for frame, (costs, end) in enumerate(zip(case.costs, case.ends, strict=True)):
        bank = DecoderBank(case.moves, case.lag)
        bank.push([0, 0], case.costs[[0, -1]])  # what the row held before must not matter
        bank.restore(0, saved)
        released += bank.push([0], [costs], [end]).decisions.tolist()
        assert bank.open_frames(0) == frame + 1 - len(released)
        saved = bank.save(0)
    assert released == online(case).tolist()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_goes_on_by_itself(clone):
    decoder = Decoder(states=2, penalty=1, lag=4)
    decoder.push([0.5, 0])
    assert [decision.state for decision in clone(decoder).push([5, 0])] == [1, 1]
    assert clone(decoder).flush() == decoder.flush() == [Decision(0, 1, 0, False)]


def test_reset_keeps_only_the_given_count_and_label():
    bank = DecoderBank(Transitions.of(1, 2), lag=1)
    bank.push([0], [[0, 0.5]])
    bank.reset(0, frames=70, label=1)
    assert bank.push([0, 0], [[0, 0], [0, 0]]).decisions.tolist() == [[0, 70, 1, 1, 1, 1, 0]]
    bank.reset(0)
    assert not any(bank.save(0))


@pytest.mark.heavy
def test_one_batch_can_release_the_longest_lag_of_every_region():
    regions, lag = 30, 4096
    bank, rows = DecoderBank(Transitions.of(1, 2), lag, regions), np.arange(regions)
    assert not len(bank.push([0] * lag, np.zeros((lag, 2))).decisions)
    for row in rows:
        bank.restore(row, bank.save(0))
    decisions = bank.push(rows, np.tile([5.0, 0.0], (regions, 1))).decisions
    assert decisions[:, DECIDED].tolist() == [1] * regions * (lag + 1)


@pytest.mark.heavy
def test_ten_million_frames_leave_memory_flat_and_the_result_exact():
    # Were the offset to pile up, float64 would soon be too coarse for the scores.
    block = np.random.default_rng(0).integers(0, 9, (100_000, 2)) / 8
    block[-1] = 0, 9  # every block ends settled in the same state
    expected = viterbi(np.tile(block, (2, 1)), 0.75).reshape(2, -1)
    bank, rows = DecoderBank(Transitions.of(0.75, 2), lag=200), np.zeros(len(block), int)
    process, memory = psutil.Process(), []
    for turn in range(100):
        decisions = bank.push(rows, block + 2.0**40).decisions
        assert np.array_equal(decisions[:, DECIDED], expected[min(turn, 1)])
        assert not decisions[:, FORCED].any()
        memory.append(process.memory_info().rss)
    assert decisions[-1, FRAME] == 10_000_000 - 1
    assert memory[-1] - memory[9] < 8_000_000  # less than a byte for each frame between


@pytest.mark.parametrize(("lag", "gain"), [(8, 1), (8, 2), (2, 1), (0, 2)])
def test_a_carried_region_keeps_its_newest_open_frames_and_scales_its_costs(lag, gain):
    old = DecoderBank(Transitions.of(1, 2), lag=8)
    old.rest(0, frames=10, label=1)
    old.push([0] * 5, [[0, 0.125]] * 5)
    new = DecoderBank(Transitions.of(gain, 2), lag)
    new.carry(0, old.save(0), gain)
    assert new.running_costs(0).tolist() == [0.375 * gain, 0]
    decisions = new.flush(0)
    assert decisions[:, FRAME].tolist() == list(range(15 - min(lag, 5), 15))
    assert decisions[:, DECIDED].all()
