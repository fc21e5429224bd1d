"""Kernels give the same results interpreted and compiled, and compile only when that pays."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from hypothesis import given, settings

from tests.unflap.decoding.cases import ROUNDED, cases, online
from unflap import DecoderBank, Example, Transitions, coverage, load_model, viterbi
from unflap.compiled import (
    bare_kernel,
    compile_now,
    kernel,
    never_compile,
    on_stack,
    reset_compiling,
)
from unflap.judging import running
from unflap.training import train


def both(work):
    """What `work` returns compiled, and interpreted."""
    reset_compiling()
    with compile_now():
        compiled = work()
    never_compile()
    return compiled, work()


def test_the_switches_choose_the_form_whatever_was_compiled_before():
    @kernel
    def first(values):
        return values[0]

    def is_interpreted(size):
        return isinstance(first(np.ones(size)), np.float64)  # numba returns Python's float

    assert is_interpreted(3)
    assert not is_interpreted(100_000)
    assert not is_interpreted(3)
    reset_compiling()
    assert is_interpreted(3)
    with compile_now():
        assert not is_interpreted(3)
        never_compile()
        assert is_interpreted(100_000)


@settings(max_examples=200)
@given(cases(ROUNDED))
def test_decoding_is_the_same_to_the_bit(case):
    def decode():
        bank = DecoderBank(case.moves, case.lag)
        released = bank.push(np.zeros(len(case.costs)), case.costs)
        return (
            online(case).tolist(),
            (released.decisions.tolist(), released.missing.tolist(), bank.save(0)),
            bank.flush(0).tolist(),
            viterbi(case.costs, case.moves).tolist(),
        )

    compiled, interpreted = both(decode)
    assert compiled == interpreted


def test_interpreted_backpointers_reach_past_sixteen_bits():
    def decode():
        bank = DecoderBank(Transitions.of(5, 2000), lag=40)
        bank.push([0] * 36, np.random.default_rng(0).uniform(0, 0.1, (36, 2000)))
        return bank.flush(0).tolist()

    compiled, interpreted = both(decode)
    assert len(compiled) == 36
    assert compiled == interpreted


@pytest.mark.parametrize(
    ("scorer", "pixels"),
    [
        ("linear", np.s_[:]),
        ("linear", np.s_[5]),
        ("bayes", ...),
        ("places", ...),
    ],
    ids=["linear grid", "linear vector", "bayes", "places"],
)
def test_trained_scorers_give_the_same_costs_and_margins_to_the_bit(scorer, pixels):
    def view(example):
        return Example(example.name, example.frames[:, pixels].copy(), example.labels)

    model = train(scorer, [view(example) for example in coverage.sequences(range(8))])
    frames = view(coverage.sequence(41)).frames
    frames[1], frames[2, 3], frames[3, 4], frames[4, 5] = np.nan, np.nan, np.inf, -1e300

    def score():
        costs = model.costs(frames)
        return costs, *model.judge(costs)

    for compiled, interpreted in zip(*both(score), strict=True):
        np.testing.assert_array_equal(compiled, interpreted)


@pytest.mark.parametrize("polarity", ["higher", "any"])
@pytest.mark.parametrize("seed", range(2))
def test_presence_gives_the_same_costs(seed, polarity):
    model = load_model("presence").replace(polarity=polarity, absorb_after=6)
    frames = np.random.default_rng(seed).normal(np.linspace(20, 24, 7), 0.25, (200, 6, 7))
    frames[30:50, 2:5, 2:4] += 4
    frames[100:, 1:4, 1:4] += 5
    frames[70:] *= 1.3
    frames[3], frames[20], frames[25, 1], frames[:, 5, 5] = 0, np.nan, 85, np.nan
    example = Example("room", frames, np.zeros(200, int))
    compiled, interpreted = both(lambda: running.online([model], [example])[0])
    assert np.count_nonzero(np.diff(compiled.labels)) == 4
    assert np.array_equal(compiled.labels, interpreted.labels)
    assert np.array_equal(compiled.sent, interpreted.sent)
    np.testing.assert_array_equal(*both(lambda: model.costs(frames)))


def test_numba_still_honours_the_option_that_turns_off_reference_counting():
    with compile_now(), pytest.raises(Exception, match="NRT"):
        bare_kernel(lambda: np.zeros(3).sum())()


def test_numba_still_makes_arrays_on_the_stack():
    @bare_kernel
    def squares(count):
        values = on_stack(count, np.uint16)
        for index in range(len(values)):
            values[index] = index * index
        return values[count - 1], values.shape, values.strides

    with compile_now():
        assert squares(20) == (361, (20,), (2,))
    assert squares.compiled


def run(script, **environment):
    """The words that a fresh Python prints."""
    command = [sys.executable, "-W", "error", "-c", textwrap.dedent(script)]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


def test_small_work_loads_neither_numba_nor_the_daemon():
    script = """
        import sys, unflap
        model = unflap.load_model("score")
        print(*model.offline(model.costs([0, 0, 1, 1, 1])))
        print(*{"numba", "llvmlite", "pandas", "unflapd"} & sys.modules.keys())
    """
    assert run(script) == list("00111")


def test_without_numba_large_work_and_grids_still_run():
    script = """
        import sys
        sys.modules["numba"] = None
        import numpy as np, unflap, unflap.compiled
        print(unflap.viterbi(np.tile([1, 0], (20_000, 1)), 1).sum())
        frames = np.random.default_rng(0).normal(21, 0.3, (30, 8, 8))
        frames[20:, 2:5, 2:5] += 5
        model = unflap.load_model("presence")
        with unflap.compiled.compile_now():
            print(model.alone(model.costs(frames)).sum())
    """
    assert run(script) == ["20000", "10"]


@pytest.fixture
def module(tmp_path):
    """A folder with a module whose kernel calls a part in another one."""
    (tmp_path / "parts.py").write_text(
        "from unflap.compiled import inlined\n@inlined\ndef scaled(x):\n    return 2 * x\n"
    )
    (tmp_path / "sums.py").write_text(
        "from parts import scaled\nfrom unflap.compiled import kernel\n"
        "@kernel\ndef first(values):\n    return scaled(values[0])\n"
    )
    return tmp_path


def run_beside(module, script, **environment):
    head = f"import sys; sys.path.insert(0, {str(module)!r}); import numpy as np, sums\n"
    return run(head + textwrap.dedent(script), PYTHONDONTWRITEBYTECODE="1", **environment)


LARGE_CALL = "print(sums.first(np.ones(100_000)), sums.first.compiled)"


def test_steady_load_compiles_in_a_thread_while_calls_go_on(module):
    script = """
        import threading
        values, meanwhile = np.ones(3), 0
        while not sums.first.compiled:
            assert sums.first(values) == 2
            meanwhile += threading.active_count() > 1
        print(meanwhile > 10, sums.first(values))
    """
    assert run_beside(module, script) == ["True", "2.0"]


def test_an_event_loop_does_not_wait_for_the_compiler_over_one_large_batch(module):
    script = f"import asyncio\nasync def main(): {LARGE_CALL}\nasyncio.run(main())"
    assert run_beside(module, script) == ["2.0", "False"]


@pytest.mark.slow
def test_the_cache_notices_a_changed_part_in_another_file_and_may_be_damaged(module):
    cache = {"NUMBA_CACHE_DIR": str(module / "cache")}
    assert run_beside(module, LARGE_CALL, **cache) == ["2.0", "True"]
    (module / "parts.py").write_text((module / "parts.py").read_text().replace("2", "3"))
    assert run_beside(module, LARGE_CALL, **cache) == ["3.0", "True"]
    files = list(module.glob("cache/*/*"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:20])
    assert run_beside(module, LARGE_CALL, **cache) == ["3.0", "True"]


def test_a_cache_that_has_nowhere_to_go_stops_nothing(module):
    blocked = module / "__pycache__"
    blocked.touch()  # not even root can make a folder of this
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert run_beside(module, LARGE_CALL, **places) == ["2.0", "True"]


@pytest.mark.slow
def test_a_cache_on_a_full_disk_stops_nothing(module):
    script = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50))\n" + LARGE_CALL
    assert run_beside(module, script) == ["2.0", "True"]
