import numpy as np
import pytest

from unflap import Example
from unflap.training import train


def readings(seed, labels=2):
    """Two columns that follow the label, in unlike units, and one that never changes."""
    rng = np.random.default_rng(seed)
    truth = np.arange(1200) // 50 % labels
    noisy = truth[:, np.newaxis] + rng.normal(0, 0.5, (len(truth), 2))
    frames = np.column_stack([400 + 300 * noisy[:, 0], 1e-4 * noisy[:, 1], np.full(1200, 0.1)])
    return Example("room", frames, truth)


def accuracy(model, example):
    return (model.offline(model.costs(example.frames)) == example.labels).mean()


@pytest.mark.parametrize("labels", [("idle", "active"), ("idle", "some", "many")])
def test_columns_in_any_units_are_learned(labels):
    model = train("linear", [readings(0, len(labels))], labels, ("co2", "damp", "stuck"))
    assert model.scorer.columns == ("co2", "damp", "stuck")
    assert accuracy(model, readings(1, len(labels))) > 0.98


def test_costs_are_minus_log_of_scikit_learns_probabilities():
    linear_model = pytest.importorskip("sklearn.linear_model")
    example = readings(0)
    standard = (example.frames[:, :2] - example.frames[:, :2].mean(0)) / example.frames.std(0)[:2]
    expected = linear_model.LogisticRegression(C=2).fit(standard, example.labels)
    expected = -expected.predict_log_proba(standard)
    unsure = np.ptp(expected, axis=1) < 3
    costs = train("linear", [example]).costs(example.frames)
    assert costs[unsure] == pytest.approx(expected[unsure], abs=0.02)


def test_a_single_number_can_be_the_frame():
    example = readings(0)
    single = Example("co2", example.frames[:, 0].copy(), example.labels)
    assert accuracy(train("linear", [single]), single) > 0.97


def test_missing_values_leave_the_decision_to_the_other_columns():
    training = readings(0)
    fresh = readings(1)
    training.frames[::7, 1] = np.nan
    training.frames[:, 2] = np.nan
    fresh.frames[:, 0] = np.nan
    assert accuracy(train("linear", [training]), fresh) > 0.95


@pytest.mark.parametrize("wild", [1e30, np.inf])
def test_one_wild_reading_spoils_neither_training_nor_a_quiet_stream(wild):
    training = readings(0)
    quiet = np.tile([400, 0, 0.1], (9, 1))
    training.frames[3] = quiet[4] = wild
    model = train("linear", [training])
    assert accuracy(model, readings(1)) > 0.98
    assert not model.offline(model.costs(quiet)).any()


def test_office_occupancy_is_97_percent_right_on_other_days(reference):
    def read(name):
        table = np.loadtxt(
            reference(f"data/office/{name}.txt"), delimiter=",", skiprows=1, usecols=range(2, 8)
        )
        return Example(name, table[:, :5], table[:, 5].astype(int))

    assert accuracy(train("linear", [read("datatraining")]), read("datatest")) >= 0.97
