import json
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unflap import Example, InputError, coverage, load_model
from unflap.judging.measures import measure
from unflap.training import train

TRAINING = coverage.sequences(coverage.TRAINING)
TEST = coverage.sequences(coverage.TEST)


def judged(model, examples):
    paths = [model.offline(model.costs(example.frames)) for example in examples]
    return measure(paths, [example.labels for example in examples])


def test_the_coverage_fit_gives_the_published_weights_and_results():
    model = load_model("coverage")
    published = [-1.31422105, 0.72603470, 2.62849115, 1.84811315]
    assert model.scorer.weights == pytest.approx(published, abs=1e-8)
    measures = judged(model, TEST)
    assert (round(measures.accuracy, 4), measures.flips, measures.episodes) == (0.8611, 71, 37)


def test_training_on_the_24_sequences_gives_the_coverage_model():
    trained = train("linear", TRAINING)
    shipped = load_model("coverage")
    assert trained.scorer.weights == pytest.approx(shipped.scorer.weights, abs=1e-11)
    assert (trained.penalty, trained.lag) == (shipped.penalty, shipped.lag)


def test_scores_equal_the_reference(reference):
    expected = json.loads(reference("coverage-expected.json").read_text())
    scorer = load_model("coverage").scorer
    for example, sequence in zip(TEST, expected, strict=True):
        assert scorer.scores(example.frames) == pytest.approx(sequence["scores"], abs=1e-6)


@given(st.integers(3, 9), st.integers(3, 9), st.integers(0, 99))
def test_features_follow_their_definition_on_any_grid(height, width, seed):
    frames = np.random.default_rng(seed).random((3, height, width))
    means = np.lib.stride_tricks.sliding_window_view(frames, (3, 3), (1, 2)).mean(axis=(3, 4))
    expected = [np.ones(3), frames.mean((1, 2)), means.max((1, 2)), (frames > 0.55).mean((1, 2))]
    np.testing.assert_allclose(load_model("coverage").scorer.features(frames).T, expected)


def test_a_dead_pixel_is_ignored_and_the_frame_is_used():
    holed = [replace(example, frames=example.frames.copy()) for example in TEST]
    for example in holed:
        example.frames[:, 5, 5] = np.nan
    assert judged(load_model("coverage"), holed).accuracy > 0.85


@pytest.mark.parametrize("wild", [1e30, -1e30, np.inf, -np.inf])
def test_one_wild_pixel_does_not_change_a_quiet_stream(wild):
    frames = np.full((9, 12, 12), 0.3)
    frames[4, 5, 5] = wild
    model = load_model("coverage")
    assert np.isfinite(model.costs(frames)).all()
    assert not model.offline(model.costs(frames)).any()


@pytest.mark.parametrize(("gain", "offset"), [(8, 20), (255, 0), (1e-3, 0), (5, -40), (1e3, 1e8)])
def test_grids_in_other_units_fit_as_well(gain, offset):
    def converted(examples):
        return [replace(example, frames=example.frames * gain + offset) for example in examples]

    assert judged(train("linear", converted(TRAINING)), converted(TEST)).accuracy > 0.85


def test_a_grid_too_small_for_the_window_is_refused():
    frames = np.random.default_rng(0).random((4, 2, 5))
    with pytest.raises(InputError, match="3x3 or more, found a 2x5 grid"):
        train("linear", [Example("thin", frames, np.arange(4) % 2)])
