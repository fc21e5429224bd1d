import numpy as np
import pytest

from tests.unflap.decoding.cases import INF, NAN
from unflap import Decoder, DecoderBank, InputError, OfflineDecoder, Transitions, viterbi
from unflap.decoding.kernels import BEST

PAIR = Transitions.of(1, 2)


@pytest.mark.parametrize(
    ("costs", "penalty", "message"),
    [
        ([0, 1], 1, r"costs must be shaped \(frames, states\), found \(2,\)"),
        ([[0, 1], [0]], 1, "costs must hold only numbers, in rows of one length"),
        ([["a", "b"]], 1, "costs must hold only numbers"),
        ([[]], 1, "states must be .* found 0"),
        (np.zeros((1, 65_536)), 1, "states must be .* to 65535, found 65536"),
        ([[0, 1]], -1, "penalty must be 0 or more, found -1"),
        ([[0, 1]], NAN, "penalty must be 0 or more, found nan"),
        ([[0, 1]], None, "penalty must be 0 or more, found None"),
        ([[0, 1]], "high", "penalty must hold only numbers"),
        ([[0, 1]], np.zeros((3, 3)), r"a \(2, 2\) matrix, found \(3, 3\)"),
        ([[0, 1]], [[0, NAN], [1, 0]], "NaN or -inf"),
        ([[0, 1]], [[0, -INF], [1, 0]], "NaN or -inf"),
        ([[0, 1]], [[INF, INF], [1, 0]], "no next state"),
        ([[0, 1, 2]], PAIR, "penalty is for 2 states, not 3"),
    ],
)
def test_viterbi_names_what_is_wrong(costs, penalty, message):
    with pytest.raises(InputError, match=message):
        viterbi(costs, penalty)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([2, 0], [0, 0], np.ones((2, 2))), "sizes must be whole numbers from 1 up"),
        (([1.5], [0], [[1]]), "sizes must be whole numbers"),
        (([1, 2], [0], np.ones((2, 2))), r"3 states in 2 groups do not fit stay \(1,\)"),
        (([2], [0], [[1]], [0, 1, 1]), r"labels \(3,\)"),
        (([2], [0], [[1]], [1, 0]), "the first state's label must be 0, found 1"),
        (([2], [2], [[1]]), "must not cost less than staying"),
    ],
)
def test_groups_must_fit_together(arguments, message):
    with pytest.raises(InputError, match=message):
        Transitions.grouped(*arguments)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Decoder(2, 1, -1), "lag must be .* from 0 to 4096, found -1"),
        (lambda: Decoder(2, 1, 4097), "lag must be .* found 4097"),
        (lambda: Decoder(2, 1, 1.5), "lag must be a whole number"),
        (lambda: Decoder(2.5, 1, 1), "states must be a whole number .* found 2.5"),
        (lambda: Decoder(2, 1, 1).push(0.7), r"costs must be 2 numbers, found shape \(\)"),
        (lambda: Decoder(2, 1, 1).push(["on", "off"]), "costs must hold only numbers"),
        (lambda: DecoderBank(PAIR, 1, -1), "regions must be 0 or more, found -1"),
        (lambda: OfflineDecoder(PAIR).push([0, 1]), r"shaped \(frames, 2\), found \(2,\)"),
        (lambda: OfflineDecoder(PAIR).push([[0, 1, 2]]), r"found \(1, 3\)"),
    ],
)
def test_decoders_name_what_is_wrong(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("push", ([0, 2], np.zeros((2, 2))), "rows must be from 0 to 1, found 2"),
        ("push", ([0, -1], np.zeros((2, 2))), "found -1"),
        ("push", ([0, 1], np.zeros((2, 3))), r"costs \(2, 3\)"),
        ("push", ([0], np.zeros((2, 2))), r"rows \(1,\)"),
        ("push", ([0, 1], np.zeros((2, 2)), [True]), r"ends \(1,\)"),
        ("flush", (2,), "found 2"),
        ("save", (-1,), "found -1"),
        ("reset", (-1,), "found -1"),
        ("restore", (2, DecoderBank(PAIR, 2).save(0)), "found 2"),
        ("restore", (0, b""), "saved state"),
        ("restore", (0, DecoderBank(PAIR, 2).save(0) + b"x"), "saved state"),
        ("restore", (0, DecoderBank(Transitions.of(1, 3), 2).save(0)), "other states"),
    ],
)
def test_a_refused_call_leaves_the_bank_as_it_was(method, arguments, message):
    bank = DecoderBank(PAIR, lag=2, regions=2)
    bank.push([0, 1], [[0, 0.5], [0.5, 0]])
    before = bank.save(0), bank.save(1)
    with pytest.raises(InputError, match=message):
        getattr(bank, method)(*arguments)
    assert (bank.save(0), bank.save(1)) == before


def test_a_saved_state_that_does_not_fit_or_is_damaged_is_refused():
    bank = DecoderBank(PAIR, lag=2)
    bank.push([0, 0], np.zeros((2, 2)))
    with pytest.raises(InputError, match="longer lag"):
        DecoderBank(PAIR, lag=1).restore(0, bank.save(0))
    for word in BEST, -1:  # the last word holds the backpointers
        words = np.frombuffer(bank.save(0), np.int64).copy()
        words[word] = 2
        with pytest.raises(InputError, match="damaged"):
            bank.restore(0, words.tobytes())
