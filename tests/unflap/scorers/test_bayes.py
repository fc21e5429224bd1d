import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.unflap.scorers.letters import LETTERS, clean, drawn
from unflap import DecoderBank, Example, InputError
from unflap.judging import running
from unflap.judging.validation import cross_validate
from unflap.training import train

EVERY_LETTER = np.repeat(np.arange(23), 40)


@given(st.integers(2, 256), st.sampled_from([0, 1e-3, 0.5]), st.integers(2, 9), st.integers(0, 99))
def test_the_cost_is_minus_log_of_the_formula(levels, epsilon, classes, seed):
    rng = np.random.default_rng(seed)
    images = rng.integers(0, 256, (40, 3, 4))
    truth = np.r_[np.arange(classes), rng.integers(0, classes, 30 - classes)]
    training = Example("images", images[:30].astype(float), truth)
    model = train("bayes", [training], LETTERS[:classes], levels=levels, epsilon=epsilon)
    steps = images * levels // 256
    expected = np.empty((len(images), classes))
    for label in range(classes):
        prior = (truth == label).mean()
        training_steps = steps[:30][truth == label]
        for index, image_steps in enumerate(steps):
            chances = (training_steps == image_steps).mean(axis=0)
            expected[index, label] = prior * np.prod(chances + epsilon)
    np.testing.assert_allclose(np.exp(-model.costs(images)), expected, rtol=1e-12)


@pytest.mark.parametrize(("levels", "entries"), [(256, 588_800), (5, 11_500), (2, 4_600)])
def test_table_sizes_for_100_pixels_and_23_classes(levels, entries):
    assert (
        len(train("bayes", [drawn(EVERY_LETTER)], LETTERS, levels=levels).scorer.counts) == entries
    )


def test_one_stray_pixel_fails_without_epsilon_and_is_right_with_it():
    images = np.array([clean("R"), clean("R")])
    images[1, 0, 0] = 0
    exact = train("bayes", [drawn(EVERY_LETTER)], LETTERS, epsilon=0)
    forgiving = train("bayes", [drawn(EVERY_LETTER)], LETTERS, epsilon=0.001)
    costs = exact.costs(images)
    assert LETTERS[exact.alone(costs)[0]] == "R"
    assert np.isinf(costs[1]).all()
    assert DecoderBank(exact.transitions, 2).push([0, 0], costs).missing.tolist() == [False, True]
    assert [LETTERS[label] for label in forgiving.alone(forgiving.costs(images))] == ["R", "R"]


def test_on_a_noisy_stream_the_decoder_beats_the_classifier_and_equals_offline():
    rng = np.random.default_rng(1)
    shown = np.repeat(rng.permutation(np.tile(np.arange(23), 20)), 12)
    fresh = np.repeat(rng.permutation(np.tile(np.arange(23), 5)), 12)
    model = train("bayes", [drawn(shown, noise=120)], LETTERS)
    stream = drawn(fresh, seed=2, noise=120)
    costs = model.costs(stream.frames)
    online = running.online([model], [stream])[0].labels
    assert model.transitions.states == 23
    assert (model.alone(costs) == fresh).mean() < 0.85
    assert (online == fresh).mean() > 0.97
    assert (online == model.offline(costs)).all()


def test_the_penalty_rises_where_pixels_repeat_each_other_but_not_for_images_out_of_time():
    truth = np.arange(3000) // 30 % 2
    glow = np.random.default_rng(0).normal(truth, 0.6)[:, None, None] * np.ones((4, 4))

    def penalty(order):
        return train("bayes", [Example("glow", glow[order], truth[order])]).penalty

    assert penalty(np.arange(3000)) > 4 * np.log(29)
    assert penalty(truth.argsort()) == pytest.approx(np.log(2999 / 2), abs=0.01)
    assert penalty(np.random.default_rng(1).permutation(3000)) < 1


def test_real_letters_are_96_percent_right_held_out(reference):
    folder = reference("data/letters")
    named = dict(line.split(":") for line in (folder / "truth.dsv").read_text().split())
    letters, truth = np.unique(list(named.values()), return_inverse=True)
    images = np.array([Image.open(folder / name).convert("L") for name in named], np.float64)
    examples = [Example("letters", images, truth)]
    held_out = cross_validate(lambda some: train("bayes", some, letters.tolist()), examples)
    assert held_out.alone.measures.accuracy >= 0.96


def test_a_missing_pixel_is_left_out_of_the_product():
    images = np.array([[0, 255], [255, 0], [0, 0], [0, np.nan]])
    model = train("bayes", [Example("pairs", images, np.array([0, 1, 1, 0]))], epsilon=0)
    assert np.exp(-model.costs([[0, np.nan]])[0]) == pytest.approx([0.5 * 1, 0.5 * 0.5])


def test_values_that_are_not_bytes_are_cut_over_their_own_range():
    truth = np.arange(40) % 2
    degrees = Example("degrees", np.tile(20.0 + 6 * truth[:, np.newaxis], 4), truth)
    model = train("bayes", [degrees])
    assert model.scorer.span == (20, 26)
    assert model.alone(model.costs([[-np.inf] * 4, [1e300] * 4])).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"levels": 1}, "levels must be from 2 to 256"),
        ({"levels": 257}, "levels must be from 2 to 256"),
        ({"epsilon": -0.1}, "epsilon must be from 0 to 1"),
        ({"span": (5, 5)}, "the width of span"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        train("bayes", [drawn(EVERY_LETTER)], LETTERS, **options)


def test_a_table_past_the_limit_is_refused():
    large = Example("photos", np.random.default_rng(0).random((2, 480, 640)), np.arange(2))
    with pytest.raises(InputError, match="smaller shape or fewer levels"):
        train("bayes", [large], levels=256)
