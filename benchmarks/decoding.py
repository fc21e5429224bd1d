"""The decoders beside hmmlearn, librosa and plain Python."""

import functools
import time
from collections import deque
from collections.abc import Callable

import numpy as np
import pandas as pd
from hmmlearn import _hmmc, base
from librosa import sequence

import unflap
from unflap.arrays import Floats
from unflap.compiled import compile_now

PENALTY, LAG = 0.5, 4
ROUNDS = 15
SPELL = 0.005  # seconds for which a short job is repeated, as reading the clock costs time too

Row = tuple[str, float, float]
Job = Callable[[], object]


@compile_now()
def measure() -> list[Row]:
    """Each case, with our time and the rival's in nanoseconds per frame."""
    rows = []
    for states, frames in [(2, 200_000), (8, 50_000), (23, 20_000)]:
        for length in (1000, frames):
            case = f"Constant penalty, K = {states}, {length:,} frames"
            rows.append((case, *offline(noisy_costs(length, states), PENALTY)))
    for states, length in [(23, 1000), (23, 20_000), (256, 300)]:
        matrix = np.random.default_rng(1).uniform(0.1, 1, (states, states)) * (1 - np.eye(states))
        case = f"Full matrix, K = {states}, {length:,} frames"
        rows.append((case, *offline(noisy_costs(length, states), matrix)))
    rows.append(("Constant penalty, K = 2, 12 frames", *offline(noisy_costs(12, 2), PENALTY)))
    rows.append(("10,000 regions, K = 2, against `unflap.viterbi`", *many_regions()))
    rows.append(("`Decoder.push`, against a plain Python step", *one_region()))
    return rows


@compile_now()
def front_door() -> list[Row]:
    """`stabilize` and `Stabilizer` against what one would otherwise use, checks included."""
    rows = []
    for frames in (100, 200_000):
        rows.append((f"Scores with times, {frames:,}, against pandas' `rolling`", *delays(frames)))
        for states in (2, 8):
            case = f"{states} classes with `transitions`, {frames:,}, against hmmlearn's `predict`"
            rows.append((case, *markov(frames, states)))
    return [*rows, ("`Stabilizer.update`, against a plain Python debounce", *loop())]


def noisy_scores(frames: int) -> Floats:
    return 0.5 - noisy_costs(frames, 2)[:, 1] / 2 + noisy_costs(frames, 2)[:, 0] / 2


def delays(frames: int) -> list[float]:
    scores = pd.Series(noisy_scores(frames), pd.date_range("2026", periods=frames, freq="s"))
    return race(
        frames,
        lambda: unflap.stabilize(scores, on_after="3s", off_after="3s"),
        lambda: scores.rolling("6s").mean() > 0.5,
    )


class Scored(base.BaseHMM):
    """Its samples are log likelihoods already, so that both sides only decode."""

    def _compute_log_likelihood(self, samples: Floats) -> Floats:
        return samples


def markov(frames: int, states: int) -> list[float]:
    logs, model = -noisy_costs(frames, states), Scored(states)
    start = model.startprob_ = np.full(states, 1 / states)
    moves = model.transmat_ = 0.9 * np.eye(states) + 0.1 / states
    ours = functools.partial(unflap.stabilize, logs, start=start, transitions=moves, log=True)
    assert np.array_equal(ours(), model.predict(logs))
    return race(frames, ours, lambda: model.predict(logs))


class Debounce:
    """Changes once the readings have disagreed for a delay. It checks nothing."""

    def __init__(self, delay: float) -> None:
        self.delay, self.state, self.agreed = delay, False, 0

    def update(self, score: float) -> bool:
        self.agreed = 0 if (score > 0.5) == self.state else self.agreed + 1
        if self.agreed >= self.delay:
            self.state, self.agreed = not self.state, 0
        return self.state


def loop(frames: int = 2000) -> list[float]:
    scores = noisy_scores(frames).tolist()
    ours, plain = unflap.Stabilizer(on_after=3, off_after=3), Debounce(3)
    jobs = (lambda each=each: list(map(each.update, scores)) for each in (ours, plain))
    return race(frames, *jobs)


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
