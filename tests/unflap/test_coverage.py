"""The coverage benchmark's published figures."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from unflap import DecoderBank, coverage, load_model
from unflap.decoding.kernels import CHANGED, DECIDED, DELAY, FORCED, FRAME, ROW
from unflap.judging.measures import measure
from unflap.scorers.linear import LinearGrid

TEST = coverage.sequences(coverage.TEST)
TRUTH = [example.labels for example in TEST]


@pytest.fixture(scope="module")
def model():
    return load_model("coverage")


@pytest.fixture(scope="module")
def costs(model):
    return np.array([model.costs(example.frames) for example in TEST])


def text(labels):
    return "".join(map(str, np.asarray(labels, int)))


def online(model, costs):
    """The decisions, in order of sequence and frame, with each sequence in a fresh region."""
    rows, frames = np.indices(costs.shape[:2]).reshape(2, -1)
    bank = DecoderBank(model.transitions, model.lag, len(costs))
    decisions = bank.push(rows, costs.reshape(-1, 2), frames == frames.max()).decisions
    assert np.array_equal(decisions[:, [ROW, FRAME]].T, [rows, frames])
    return decisions


def drawn_one_by_one(number):
    """The generator as defined, without jumping ahead."""
    x = (20260218 + 500000 + number) % 2**32
    x = (x ^ x >> 16) * 2246822507 % 2**32
    x = (x ^ x >> 13) * 3266489909 % 2**32
    x ^= x >> 16

    def draw():
        nonlocal x
        x = (1664525 * x + 1013904223) % 2**32
        return x / 2**32

    start, length, height, width = (
        least + math.floor(choices * draw()) for least, choices in [(1, 7), (2, 4), (2, 3), (2, 3)]
    )
    top, left = math.floor(draw() * (13 - height)), math.floor(draw() * (13 - width))
    frames, labels = [], [int(start <= frame < start + length) for frame in range(12)]
    for label in labels:
        frame = np.reshape(
            [0.3 + (draw() + draw() + draw() - 1.5) * 0.3 for _ in range(144)], (12, 12)
        )
        if label:
            gain = 0.35 if draw() < 0.28 else 1
            frame[top : top + height, left : left + width] += (0.74 - 0.30) * gain
        elif draw() < 0.14:
            row, column = math.floor(11 * draw()), math.floor(11 * draw())
            frame[row : row + 2, column : column + 2] += 0.74 - 0.30
        frames.append(frame)
    return np.array(frames), labels, (top, left, height, width)


@pytest.mark.parametrize("numbers", [range(60), [60, 999, 2**32 + 5]], ids=["named", "fresh"])
def test_sequences_follow_their_definition_to_the_bit(numbers):
    for number in numbers:
        frames, labels, box = drawn_one_by_one(number)
        example = coverage.sequence(number)
        assert np.array_equal(example.frames, frames)
        assert (example.labels.tolist(), coverage.box(number)) == (labels, box)


def test_the_test_sequences_hold_432_frames_129_active_and_71_flips():
    assert (len(coverage.TRAINING), len(TEST), np.size(TRUTH), np.sum(TRUTH)) == (24, 36, 432, 129)
    truth, silence = measure(TRUTH, TRUTH), measure(list(np.zeros_like(TRUTH)), TRUTH)
    assert (truth.flips, truth.episodes) == (71, 36)
    assert (round(silence.accuracy, 4), silence.flips) == (0.7014, 0)


def test_fitting_again_gives_the_shipped_weights(model):
    fitted = LinearGrid.fit(coverage.sequences(coverage.TRAINING))
    for field in fitted.__struct_fields__:
        assert getattr(model.scorer, field) == pytest.approx(getattr(fitted, field), abs=1e-11)
    published = [-1.31422105, 0.72603470, 2.62849115, 1.84811315]
    assert model.scorer.weights == pytest.approx(published, abs=1e-8)
    assert (model.penalty, model.lag) == (0.15, 4)


@pytest.mark.parametrize(
    ("penalty", "accuracy", "flips", "by_lag"),
    [
        (0, 0.8634, 99, "0/0"),
        (0.05, 0.8657, 86, "1/7 0/0"),
        (0.15, 0.8611, 71, "8/22 0/1 0/0"),
        (0.40, 0.8472, 45, "32/65 8/14 2/3 0/0"),
        (1.00, 0.7801, 21, "38/139 17/57 5/25 1/9 0/2 0/0"),
        (4.00, 0.7014, 1, "11/299 9/249 7/203 5/158 3/116 1/84 0/61 0/42 0/27 0/15 0/6 0/0"),
    ],
)
def test_each_penalty_gives_its_figures_at_every_lag(
    model, costs, penalty, accuracy, flips, by_lag
):
    paths = list(map(model.replace(penalty=penalty).offline, costs))
    found = measure(paths, TRUTH)
    assert (round(found.accuracy, 4), found.flips) == (accuracy, flips)
    counts = []
    for lag in range(12):
        decisions = online(model.replace(penalty=penalty, lag=lag), costs)
        differs, forced = decisions[:, DECIDED] != np.concatenate(paths), decisions[:, FORCED] == 1
        assert not (differs & ~forced).any()
        counts.append(f"{differs.sum()}/{forced.sum()}")
    assert counts == (by_lag.split() + ["0/0"] * 12)[:12]


def test_the_defaults_decide_nearly_every_frame_on_arrival(model, costs):
    decisions = online(model, costs)
    delays = decisions[:, DELAY]
    assert round(np.mean(delays == 0), 3) == 0.949
    assert (round(delays.mean(), 3), delays.max()) == (0.053, 2)
    assert decisions[:, CHANGED].sum() == 72
    found = measure(list(decisions[:, DECIDED].reshape(36, 12)), TRUTH)
    assert (found.episodes, found.matched, round(found.event_f1, 4)) == (37, 29, 0.7945)


def test_the_18th_sequence_loses_its_false_alarm_but_keeps_its_gap(model, costs):
    assert text(TRUTH[17]) == "000111110000"
    assert text(model.alone(costs[17])) == "000101100010"
    assert text(model.offline(costs[17])) == "000101100000"


def test_every_sequence_score_and_path_equals_the_reference(model, costs):
    expected = json.loads(Path(__file__).with_name("coverage-expected.json").read_text())
    assert [sequence["number"] for sequence in expected] == list(coverage.TEST)
    for sequence, example, table in zip(expected, TEST, costs, strict=True):
        assert text(example.labels) == sequence["labels"]
        assert list(coverage.box(sequence["number"])) == sequence["box"]
        assert example.frames[0, 0, 0] == sequence["first_pixel"]
        assert model.scorer.scores(example.frames) == pytest.approx(sequence["scores"], abs=1e-8)
        assert len(sequence["offline"]) == 6
        for penalty, path in sequence["offline"].items():
            assert text(model.replace(penalty=float(penalty)).offline(table)) == path
