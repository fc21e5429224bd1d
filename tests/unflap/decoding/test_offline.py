import numpy as np
import pytest
from hmmlearn import _hmmc
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unflap.decoding.cases import INF, NAN, ROUNDED, brute_force, cases, matrix_of
from unflap import OfflineDecoder, Transitions, viterbi
from unflap.decoding import kernels


@settings(max_examples=400)
@given(cases(frames=6))
def test_the_path_is_the_cheapest_of_all_and_ties_go_to_the_lowest_state(case):
    assert viterbi(case.costs, case.moves).tolist() == brute_force(
        case.costs, matrix_of(case.moves)
    )


@pytest.mark.parametrize(
    ("sizes", "frames"),
    [
        ([2], 50_000),
        ([23], 5000),
        ([100], 500),
        ([1] * 23, 5000),
        ([1] * 99, 500),
        ([1, 9, 90], 500),
    ],
    ids=lambda value: f"{sum(value)}-in-{len(value)}" if isinstance(value, list) else None,
)
def test_long_sequences_agree_with_hmmlearn(sizes, frames):
    random, groups, states = np.random.default_rng(0), len(sizes), sum(sizes)
    moves = Transitions.grouped(
        sizes, random.uniform(0, 0.2, groups), random.uniform(0.2, 1, (groups, groups))
    )
    costs = random.exponential(size=(frames, states))
    _, expected = _hmmc.viterbi(np.ones(states), np.exp(-matrix_of(moves)), -costs)
    assert np.array_equal(viterbi(costs, moves), expected)


@pytest.mark.parametrize("penalty", [0, 0.5, 3, INF])
@pytest.mark.parametrize("sizes", [[1, 1], [1, 2], [20, 3], [7, 30, 3]])
def test_a_constant_its_matrix_and_its_groups_give_one_path(sizes, penalty):
    groups, states = len(sizes), sum(sizes)
    costs = np.random.default_rng(0).integers(0, 8, (500, states)) / 4
    grouped = Transitions.grouped(sizes, np.zeros(groups), np.full((groups, groups), penalty))
    expected = viterbi(costs, penalty)
    assert np.array_equal(viterbi(costs, grouped), expected)
    assert np.array_equal(viterbi(costs, matrix_of(grouped)), expected)


@pytest.mark.parametrize("sizes", [[2], [23], [1] * 23], ids=["2", "23", "23x23"])
def test_a_kernel_for_one_shape_rounds_exactly_as_the_general_one(sizes):
    random, groups, states = np.random.default_rng(0), len(sizes), sum(sizes)
    moves = Transitions.grouped(sizes, [0.1] * groups, random.integers(1, 9, (groups, groups)) / 10)
    costs = random.integers(0, 11, (5000, states)) / 10
    results = []
    for forward in kernels.offline(states, groups), kernels.offline():
        entry, back = np.zeros(states), np.empty(costs.shape, np.uint16)
        best = forward(moves.bounds, moves.stay, moves.switch, costs, entry, back)
        results.append((best, entry.tobytes(), back.tobytes()))
    assert results[0] == results[1]


@given(cases(ROUNDED), st.lists(st.integers(0, 24)))
def test_pieces_give_the_path_of_everything_so_far(case, cuts):
    decoder, frames = OfflineDecoder(case.moves), 0
    for piece in np.split(case.costs, sorted(cuts)):
        decoder.push(piece)
        frames += len(piece)
        assert np.array_equal(decoder.path(), viterbi(case.costs[:frames], case.moves))


def test_a_matrix_is_indexed_from_then_to():
    costs = [[0, 1], [1, 0], [1, 0], [0, 1]]
    assert viterbi(costs, [[0, 0], [INF, 0]]).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("unusable", [[NAN, 0], [INF, INF], [-INF, 0], [NAN, NAN]])
def test_an_unusable_frame_leaves_no_mark(unusable):
    assert viterbi([[1, 0], unusable, [1, 0]], 0.1).tolist() == [1, 1, 1]


def test_no_frames_give_an_empty_path():
    assert viterbi(np.empty((0, 2)), 1).shape == (0,)


def test_the_last_of_65535_states_can_be_reached():
    costs = np.ones((3, 65_535))
    costs[:, -1] = 0
    assert viterbi(costs, 1).tolist() == [65_534] * 3


def test_costs_may_have_any_layout_and_type_and_are_left_alone():
    costs = np.random.default_rng(0).integers(0, 9, (2, 100)).astype(float)
    before, expected = costs.copy(), viterbi(costs.T.copy(), 3)
    for form in costs.T, costs.T.astype(np.float32), costs.T.astype(int), costs.T.tolist():
        assert np.array_equal(viterbi(form, 3), expected)
    assert np.array_equal(costs, before)
