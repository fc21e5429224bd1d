from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unflap import Example, InputError, Model, coverage, viterbi
from unflap.judging import running
from unflap.judging.measures import measure
from unflap.scorers.places import FIRST_WINDOW
from unflap.training import train

TRAINING = coverage.sequences(coverage.TRAINING)
TEST = coverage.sequences(coverage.TEST)


@pytest.fixture(scope="module")
def model():
    return train("places", TRAINING)


def accuracy(model, examples):
    decided = running.online([model], examples)[0].labels
    return (decided == np.concatenate([example.labels for example in examples])).mean()


def noise(*shape):
    return np.random.default_rng(0).normal(0.3, 0.15, shape)


def test_it_is_975_in_1000_right_on_the_test_sequences_and_on_fresh_ones(model):
    assert accuracy(model, TEST) >= 0.975
    assert accuracy(model, coverage.sequences(range(60, 1060))) >= 0.975


def test_online_equals_offline_at_the_default_lag(model):
    offline = [model.offline(model.costs(example.frames)) for example in TEST]
    assert (running.online([model], TEST)[0].labels == np.concatenate(offline)).all()


def test_boxes_are_on_the_true_block(model):
    def cells(top, left, height, width):
        return {(top + row, left + column) for row in range(height) for column in range(width)}

    overlaps = []
    for number, example in zip(coverage.TEST, TEST, strict=True):
        true = cells(*coverage.box(number))
        for state in viterbi(model.costs(example.frames), model.transitions)[example.labels == 1]:
            box = model.scorer.box(state)
            if box:
                overlaps.append(len(cells(*box) & true) / len(cells(*box) | true))
    assert len(overlaps) > 115
    assert np.mean(overlaps) > 0.95


def test_it_learns_the_generators_strengths_from_frame_labels(model):
    assert model.scorer.lifts == pytest.approx((0.35 * 0.44 / 0.15, 0.44 / 0.15), rel=0.1)
    assert model.scorer.speck == pytest.approx(0.14, abs=0.04)
    assert model.transitions.states - FIRST_WINDOW == 900
    assert len(model.transitions.stay) == 4  # groups, which is what keeps a step linear


@given(st.integers(2, 7), st.integers(2, 7))
def test_window_costs_are_the_mixtures_likelihood_ratio_on_any_grid(model, height, width):
    size = height * width
    scorer = msgspec.structs.replace(
        model.scorer, shape=(height, width), centre=(0.0,) * size, spread=(1.0,) * size
    )
    z = np.random.default_rng(size).uniform(-2, 4, (height, width))
    z[1, 1] = np.nan
    costs = Model(scorer, 1, 2).costs([z])[0]
    for state in range(FIRST_WINDOW, len(costs)):
        top, left, rows, columns = scorer.box(state)
        inside = z[top : top + rows, left : left + columns]
        faint, strong = (np.nansum(lift * inside - lift**2 / 2) for lift in scorer.lifts)
        exact = np.logaddexp(faint + np.log(scorer.faint), strong + np.log(1 - scorer.faint))
        assert -costs[state] == pytest.approx(exact, abs=0.06)


@pytest.mark.parametrize(("length", "missing"), [(1, 0), (4, 0), (4, 1)])
def test_the_start_of_a_sequence_is_no_excuse_for_an_alert(model, length, missing):
    sequences = noise(200, length, 12, 12)
    sequences[:, :missing] = np.nan
    assert sum(model.offline(model.costs(frames)).any() for frames in sequences) <= 2


def test_frames_alone_weigh_all_windows_against_idle_fairly(model):
    alone = [model.alone(model.costs(example.frames)) for example in TEST]
    assert 0.87 < measure(alone, [example.labels for example in TEST]).accuracy < 0.95


def test_one_wild_pixel_is_taken_for_a_speck(model):
    frames = noise(9, 12, 12)
    frames[4, 5, 5] = 1e30
    assert not model.offline(model.costs(frames)).any()


def test_an_event_that_moves_is_learned_and_stays_one_episode(model):
    frames = noise(600, 12, 12)
    truth = (np.arange(600) // 10 % 3 == 1).astype(int)
    for index in np.flatnonzero(truth):
        frames[index, 4:7, index % 10 : index % 10 + 3] += 0.44
    walking = train("places", [Example("walks", frames, truth)])
    assert walking.scorer.move > 10 * model.scorer.move
    measures = measure([walking.offline(walking.costs(frames))], [truth])
    assert (measures.episodes, measures.matched) == (20, 20)


def test_dips_on_an_uneven_background_with_bad_pixels_are_learned():
    def as_distances(example):
        frames = 2000 + 50 * np.arange(12) - 400 * example.frames
        frames[:, 0, 0] = np.nan
        frames[0, 3, 3] = 1e30
        return replace(example, frames=frames)

    model = train("places", list(map(as_distances, TRAINING)))
    assert max(model.scorer.lifts) < 0
    assert accuracy(model, list(map(as_distances, TEST))) > 0.95


def test_frames_without_noise_can_be_learned():
    truth = np.arange(60) // 5 % 2
    frames = np.zeros((60, 6, 6))
    frames[truth == 1, 2:4, 2:5] = 1
    example = Example("drawn", frames, truth)
    assert accuracy(train("places", [example]), [example]) == 1


@pytest.mark.parametrize("shape", [(5,), (1, 8), (100, 100)])
def test_frames_that_are_no_small_grid_are_refused(shape):
    with pytest.raises(InputError, match="places needs a grid"):
        train("places", [Example("odd", noise(4, *shape), np.arange(4) % 2)])
