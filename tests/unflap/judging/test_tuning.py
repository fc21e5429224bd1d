import numpy as np
import pytest

from unflap import Example, InputError, coverage, load_model
from unflap.judging import running
from unflap.judging.timing import Readings, Timing
from unflap.judging.tuning import DECODER, DELAYS, HYSTERESIS, tune
from unflap.judging.validation import cross_validate
from unflap.training import train


def scores(seed=0, idle=0.3, active=0.7, noise=0.3):
    truth = np.arange(3000) // 50 % 2
    values = np.where(truth, active, idle) + np.random.default_rng(seed).normal(0, noise, 3000)
    return Example("scores", values, truth)


def accuracy(model, example):
    return (running.online([model], [example])[0].labels == example.labels).mean()


def test_tuning_cures_flapping_on_frames_that_it_has_not_seen():
    given = load_model("score").replace(penalty=0.1)
    tuning = tune(given, [scores()])
    assert tuning.untuned.measures.event_f1 < 0.3
    assert tuning.choices[DECODER].held_out.measures.event_f1 > 0.95
    assert accuracy(tuning.model, scores(seed=1)) > 0.95 > accuracy(given, scores(seed=1))


def test_the_chosen_lag_forces_nothing_and_is_not_needlessly_long():
    example = scores(noise=0.2)
    model = tune(load_model("score").replace(penalty=0), [example]).model
    waits = running.online([model.replace(lag=500)], [example])[0].sent - np.arange(3000)
    assert waits.max() < model.lag <= 2 * waits.max()


@pytest.mark.parametrize(("idle", "active"), [(400, 900), (2000, 1200), (1e-5, 3e-5)])
def test_threshold_and_scale_are_found_in_the_readings_units(idle, active):
    def readings(seed):
        return scores(seed, idle, active, noise=abs(active - idle) / 2)

    model = tune(load_model("score"), [readings(0)]).model
    assert min(idle, active) < model.scorer.threshold < max(idle, active)
    assert accuracy(model, readings(1)) > 0.97


def test_a_misplaced_threshold_is_moved():
    model = tune(load_model("coverage").replace(threshold=2), coverage.sequences(range(24))).model
    assert 0.1 < model.scorer.threshold < 0.6


@pytest.mark.slow
@pytest.mark.parametrize("given", [3.5, 1.5])
def test_every_method_finds_the_presence_threshold_between_a_pet_and_a_person(given):
    phase = np.arange(1500) // 30 % 4
    frames = np.random.default_rng(0).normal(21, 0.2, (1500, 8, 8))
    frames[:, 2:5, 2:5] += np.array([0, 1.1, 0, 6])[phase, None, None]
    model = load_model("presence").replace(threshold=given)
    tuning = tune(model, [Example("hall", frames, (phase == 3) * 1)])
    assert tuning.untuned.measures.event_f1 < 0.8
    for choice in tuning.choices.values():
        assert 4 < choice.settings["threshold"] <= 6 * given
        assert choice.held_out.measures.event_f1 > 0.95


def test_every_method_keeps_to_the_limit_on_the_delay():
    free = tune(load_model("score"), [scores()])
    limited = tune(load_model("score"), [scores()], max_delay=2)
    assert free.choices[DECODER].fitted.delay > 2
    assert limited.choices.keys() == {DECODER, HYSTERESIS, DELAYS}
    assert all(choice.in_time and choice.fitted.delay <= 2 for choice in limited.choices.values())


def test_a_limit_that_nothing_meets_is_reported():
    example = scores(noise=0.01)
    late = Example("late", np.roll(example.frames, 10), example.labels)
    tuning = tune(load_model("score"), [late], 1, fixed={"threshold"}, only_frames=True)
    assert not tuning.choices[DECODER].in_time


def test_fixed_settings_are_kept():
    given = load_model("score").replace(penalty=0.123, lag=3)
    model = tune(given, [scores()], fixed={"penalty", "lag", "threshold", "scale"}).model
    assert model.to_json() == given.to_json()


def test_settings_that_tuning_cannot_clearly_better_are_kept():
    given = load_model("score").replace(penalty=2.0, lag=50)
    tuning = tune(given, [scores(noise=0.2)])
    assert tuning.kept
    assert tuning.model is given
    assert tuning.settings == {"penalty": 2.0, "lag": 50, "threshold": 0.5, "scale": 1.0}


def test_pulses_that_need_a_longer_wait_one_way_get_delays_in_seconds():
    truth = np.arange(4000) // 100 % 2
    times = np.arange(4000) * 2.0
    pulses = Example("pulses", truth * (np.arange(4000) % 10 == 0) * 1.0, truth, times)
    tuning = tune(load_model("score"), [pulses])
    assert tuning.settings["on_after"] == 0
    assert 18 < tuning.settings["off_after"] < 200
    assert tuning.choices[DECODER].held_out.measures.event_f1 == 1
    assert "on_after" not in tune(load_model("score"), [pulses], only_frames=True).settings


def test_a_timed_source_is_judged_by_how_long_each_reading_stands():
    visit = [(0, 1, 1), (60, 0, 1), (150, 1, 1), (210, 0, 0), (2000, 1, 0), (2002, 0, 0)]
    times, values, truth = np.array(
        [(t + 4000 * n, *rest) for n in range(10) for t, *rest in visit]
    ).T
    readings = Readings("desk", values * 1.0, truth, times * 1.0)
    tuning = tune(load_model("score"), [readings], timing=Timing())
    assert tuning.untuned.measures.episodes == 30
    assert tuning.untuned.measures.accuracy == pytest.approx(1 - 92 / 4000, abs=0.002)
    assert 2 < tuning.settings["on_after"] <= 60
    assert tuning.settings["off_after"] > 90
    assert tuning.choices[DECODER].held_out.measures.event_f1 == 1
    assert tuning.choices[DECODER].fitted.seconds == tuning.settings["on_after"]


def test_a_baseline_that_wins_is_named():
    """Only a wait tells these bursts from the events, if the decoder may not smooth."""
    truth = np.arange(2000) // 100 % 2
    bursts = Example("bursts", np.maximum(truth, np.arange(2000) % 25 == 10) * 1.0, truth)
    tuning = tune(load_model("score").replace(penalty=0), [bursts], fixed={"penalty"})
    assert tuning.winners == [DELAYS]


def test_remembering_the_place_beats_both_baselines_on_the_same_scores():
    model = train("places", coverage.sequences(coverage.TRAINING))
    assert tune(model, coverage.sequences(coverage.TEST)).winners == [DECODER]


def test_many_labels_are_compared_with_delays_only():
    truth = np.arange(900) // 30 % 3
    example = Example("levels", truth + np.random.default_rng(0).normal(0, 0.4, 900), truth)
    tuning = tune(train("linear", [example], ["low", "middle", "high"]), [example])
    assert tuning.choices.keys() == {DECODER, DELAYS}
    assert tuning.truth.episodes == 30
    assert tuning.choices[DECODER].held_out.measures.accuracy > 0.95


def test_progress_rises_to_one():
    shares = []
    tune(load_model("score"), [scores()], progress=shares.append)
    assert shares == sorted(shares)
    assert shares[-1] == pytest.approx(1)


@pytest.mark.parametrize(("label", "message"), [(-1, "there are none"), (0, "a second label")])
def test_labels_that_teach_nothing_are_refused(label, message):
    with pytest.raises(InputError, match=message):
        tune(load_model("score"), [Example("flat", np.zeros(50), np.full(50, label))])


def test_frames_alone_keep_their_verdict_through_a_missing_frame():
    truth = np.arange(400) // 20 % 2
    example = Example("gaps", np.where(np.arange(400) % 10 == 5, np.nan, truth), truth)
    model = load_model("score")
    for judged in tune(model, [example]), cross_validate(lambda _: model, [example]):
        assert judged.alone.measures == judged.truth
