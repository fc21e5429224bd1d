"""The decoders beside hmmlearn, librosa and plain Python: `python benchmarks/decoding.py`."""

import functools
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable

import numpy as np
from hmmlearn import _hmmc
from librosa import sequence

import unflap
from unflap.arrays import Floats

PENALTY, LAG = 0.5, 4
ROUNDS = 15
SPELL = 0.005  # seconds for which a short job is repeated, as reading the clock costs time too

Row = tuple[str, float, float]
Job = Callable[[], object]


def measure() -> list[Row]:
    """Each case, with our time and the rival's in nanoseconds per frame."""
    rows = []
    for states, frames in [(2, 200_000), (8, 50_000), (23, 20_000)]:
        for length in (1000, frames):
            case = f"viterbi, constant penalty, K = {states}, {length:,} frames"
            rows.append((case, *offline(noisy_costs(length, states), PENALTY)))
    for states, length in [(23, 1000), (23, 20_000), (256, 300)]:
        matrix = np.random.default_rng(1).uniform(0.1, 1, (states, states)) * (1 - np.eye(states))
        case = f"viterbi, full matrix, K = {states}, {length:,} frames"
        rows.append((case, *offline(noisy_costs(length, states), matrix)))
    rows.append(("viterbi, K = 2, 12 frames", *offline(noisy_costs(12, 2), PENALTY)))
    rows.append(("online, 10,000 regions, K = 2, against unflap.viterbi", *many_regions()))
    rows.append(("Decoder.push, against a plain Python step", *one_region()))
    return rows


def noisy_costs(frames: int, states: int) -> Floats:
    """Squared errors of a noisy one-hot reading, whose true state lasts 20 frames."""
    random = np.random.default_rng(0)
    truth = np.repeat(random.integers(states, size=frames // 20 + 1), 20)[:frames]
    readings = (truth[:, np.newaxis] == np.arange(states)) + random.normal(0, 0.4, (frames, states))
    return np.square(readings - 1) / 2 - np.square(readings) / 2


def race(frames: int, *jobs: Job) -> list[float]:
    """Each job's best CPU time per frame. They take turns, so that a busy spell hits them all."""
    best = [np.inf] * len(jobs)
    for _ in range(ROUNDS):
        for index, job in enumerate(jobs):
            start = time.perf_counter()
            job()  # compiles, and warms the caches
            calls = 1 + int(SPELL / (time.perf_counter() - start))
            start = time.thread_time_ns()
            for _ in range(calls):
                job()
            best[index] = min(best[index], (time.thread_time_ns() - start) / calls / frames)
    return best


def offline(costs: Floats, penalty: float | Floats) -> tuple[float, float]:
    """Our public call, checks included, against the bare kernels of hmmlearn and librosa."""
    states = costs.shape[1]
    matrix = penalty * (1 - np.eye(states))
    hmmlearn = functools.partial(_hmmc.viterbi, np.ones(states), np.exp(-matrix), -costs)
    librosa = functools.partial(sequence._viterbi, -costs, -matrix, np.zeros(states))
    ours = functools.partial(unflap.viterbi, costs, penalty)
    assert np.array_equal(ours(), hmmlearn()[1]) and np.array_equal(ours(), librosa()[0])
    own, *rivals = race(len(costs), ours, hmmlearn, librosa)
    return own, min(rivals)


def many_regions(regions: int = 10_000, frames: int = 20) -> list[float]:
    costs = noisy_costs(regions * frames, 2)
    # Each region starts at another point of the signal, so that they do not all change at once.
    windows = 19 * np.arange(regions) + np.arange(frames)[:, np.newaxis]
    batches = costs[windows]
    bank = unflap.DecoderBank(unflap.Transitions.of(PENALTY, 2), LAG, regions)
    rows = np.random.default_rng(2).permutation(regions)

    def online() -> None:
        for batch in batches:
            bank.push(rows, batch)

    return race(len(costs), online, lambda: unflap.viterbi(costs, PENALTY))


class PlainDecoder:
    """Two states and a fixed delay. It checks nothing, and settles nothing early."""

    def __init__(self) -> None:
        self.totals = (0.0, 0.0)
        self.history: deque[tuple[int, int]] = deque(maxlen=LAG)

    def push(self, costs: list[float]) -> int:
        off, on = self.totals
        self.history.appendleft((0 if off <= on + PENALTY else 1, 0 if off + PENALTY <= on else 1))
        off, on = min(off, on + PENALTY) + costs[0], min(on, off + PENALTY) + costs[1]
        self.totals = off, on
        state = 0 if off <= on else 1
        for came_from in self.history:
            state = came_from[state]
        return state


def one_region(frames: int = 2000) -> list[float]:
    rows = noisy_costs(frames, 2).tolist()
    ours, plain = unflap.Decoder(2, PENALTY, LAG), PlainDecoder()
    return race(frames, lambda: list(map(ours.push, rows)), lambda: list(map(plain.push, rows)))


def daemon_calls() -> dict[str, float]:
    """Nanoseconds for what the daemon does with each batch, which has no rival."""
    bank = unflap.DecoderBank(unflap.Transitions.of(PENALTY, 2), LAG, 20)
    jobs: dict[str, Job] = {}
    for count in (1, 20):
        batch = np.arange(count), noisy_costs(count, 2), np.zeros(count, np.bool_)
        jobs[f"DecoderBank.push, a batch of {count}"] = functools.partial(bank.push, *batch)
    jobs["DecoderBank.save"] = functools.partial(bank.save, 3)
    jobs["DecoderBank.open_frames"] = functools.partial(bank.open_frames, 3)
    times = dict(zip(jobs, race(1, *jobs.values()), strict=True))

    # One idle state and 900 windows under one label, as in a `places` model.
    moves = unflap.Transitions.grouped([1, 900], [0.1, 0.3], [[0.1, 9], [1.3, 9]], [0] + [1] * 900)
    random, frames = np.random.default_rng(3), 600
    costs = random.normal(3, 2.5, (frames, 901))
    costs[:, 0] = 0
    costs[np.arange(frames) % 12 > 7, 450] -= 12
    places, rows = unflap.DecoderBank(moves, LAG), np.zeros(frames, np.int64)
    times["online, 901 states, per frame"] = race(frames, lambda: places.push(rows, costs))[0]
    return times


def first_push() -> dict[str, float]:
    """CPU seconds of a new process's first online frame, imports aside."""
    program = (
        "import time, unflap; start = time.process_time();"
        "unflap.Decoder(2, 0.5, 4).push([0, 1]); print(time.process_time() - start)"
    )
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-c", program], {"NUMBA_CACHE_DIR": cache}
        return {
            start: float(subprocess.check_output(command, env=os.environ | environment))
            for start in ("first push, compiling", "first push, from the cache")
        }


if __name__ == "__main__":
    print(f"{'ns per frame':58}{'unflap':>10}{'rival':>10}")
    for case, ours, rival in measure():
        print(f"{case:58}{ours:10.1f}{rival:10.1f}{rival / ours:8.2f}x")
    for case, nanoseconds in daemon_calls().items():
        print(f"{case:58}{nanoseconds:10.0f} ns")
    for case, seconds in first_push().items():
        print(f"{case:58}{seconds:10.2f} s")
