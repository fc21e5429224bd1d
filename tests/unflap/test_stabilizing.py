import math
import pickle
from datetime import UTC, datetime, timedelta
from unittest import mock
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from hypothesis import given, settings
from hypothesis import strategies as st

from unflap import Decoder, InputError, Stabilizer, Transitions, stabilize, viterbi
from unflap.compiled import Kernel

NAN = math.nan
STICKY = [[0.99, 0.01], [0.01, 0.99]]


def digits(text):
    return [NAN if digit == "-" else int(digit) for digit in text]


def text(labels):
    return "".join(str(int(label)) for label in labels)


def from_a_loop(readings, times=None, **options):
    """Each reading's label, from the changes that a `Stabilizer` reports."""
    stabilizer, stamps = Stabilizer(**options), np.array(times or range(len(readings)))
    labels = np.zeros(len(readings), int)
    for reading, time in zip(readings, times or [None] * len(readings), strict=True):
        label = stabilizer.update(reading, time)
        for change in stabilizer.changes:
            labels[stamps >= change.began] = change.label
        assert not stabilizer.changes or label == stabilizer.changes[-1].label
    return labels


@pytest.mark.parametrize(
    ("readings", "options", "expected"),
    [
        ("0110001110001", {}, "0000001110000"),
        ("1000", {}, "0000"),
        ("0111100", {"on_after": 4}, "0111100"),
        ("0111011", {"on_after": 4}, "0000000"),
        ("0111011", {"on_after": 4, "off_after": 4}, "0111111"),
        ("0111000", {"on_after": 4}, "0000000"),
        ("0100100011", {"off_after": 3}, "0111100011"),
        ("0100", {"off_after": 3}, "0111"),
        ("0--1-1--0", {"on_after": 2}, "000111110"),
        ("0101100", {"on_after": 2}, "0001100"),
        ("0110", {"on_after": 0, "off_after": "never"}, "0111"),
        ("0576434", {"threshold": 5, "hysteresis": 1, "on_after": 0}, "0011100"),
        ("9119", {"threshold": 5, "scale": -1, "on_after": 2}, "0110"),
        ("1" * 49, {"on_after": 49}, "1" * 49),
    ],
)
def test_a_change_takes_its_delay_and_is_dated_to_its_start(readings, options, expected):
    assert text(stabilize(digits(readings), **options)) == expected
    assert text(from_a_loop(digits(readings), **options)) == expected


DELAYS = st.sampled_from([0, 1, 2, 3, 5, 0.3, math.inf])


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.sampled_from([0, 1, 0, 1, 0.25, 0.5, 0.75, NAN]), st.integers(1, 3))),
    st.fixed_dictionaries(
        {"on_after": DELAYS, "off_after": DELAYS, "scale": st.sampled_from([None, 1])}
    ),
    st.sampled_from([None, 1, 0.1]),
)
def test_a_series_of_scores_gets_what_the_loop_decides_ties_included(steps, options, unit):
    scores = [score for score, _ in steps]
    times = unit and (np.cumsum([gap for _, gap in steps]) * unit).tolist()
    expected = from_a_loop(scores, times, **options)
    assert np.array_equal(stabilize(scores, times, **options), expected)
    with mock.patch.object(Kernel, "__call__", Kernel.interpret):
        assert np.array_equal(stabilize(scores, times, **options), expected)


@pytest.mark.parametrize("classes", [2, 3, 6])
@pytest.mark.parametrize("options", [{}, {"on_after": 2.5}, {"transitions": "sticky"}], ids=str)
def test_a_series_of_classes_gets_what_the_loop_decides(classes, options):
    rng = np.random.default_rng(classes)
    truth = rng.integers(classes, size=20).repeat(30)
    chances = rng.dirichlet(np.ones(classes), 600) * 0.7 + 0.3 * np.eye(classes)[truth]
    chances[100:103], chances[-10:] = NAN, np.eye(classes)[truth[-1]]
    times = rng.uniform(0.5, 1.5, 600).cumsum().tolist()
    if "transitions" in options:
        options = {"transitions": 0.95 * np.eye(classes) + 0.05 / classes}
    labels = stabilize(chances, times, **options)
    assert np.array_equal(labels, from_a_loop(chances, times, **options))
    assert np.mean(labels == truth) > 0.9


def test_the_loop_changes_when_a_delay_runs_out_without_a_reading():
    room = Stabilizer(off_after="2m", labels=["empty", "occupied"])
    assert (room.label, room.due_in) == ("empty", math.inf)
    assert room.update(True, 1000) == "occupied"
    assert (room.update(False, 1010), room.due_in) == ("occupied", pytest.approx(120))
    room = pickle.loads(pickle.dumps(room))
    assert (room.advance(1129), room.changes) == ("occupied", [])
    assert (room.advance(1130), room.changes) == ("empty", [("empty", 1010)])


SECONDS = [0, 10, 70, 80, 200, 230]
NOON = datetime(2026, 1, 1, 12)
SUMMER_TIME = datetime(2026, 3, 29, 0, 59, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    "times",
    [
        SECONDS,
        np.array(SECONDS, np.uint32),
        np.array(SECONDS) + 1.8e9,
        np.array(SECONDS, "datetime64[s]").astype("datetime64[ms]"),
        [NOON + timedelta(seconds=second) for second in SECONDS],
        [timedelta(seconds=second) for second in SECONDS],
        [(SUMMER_TIME + timedelta(0, s)).astimezone(ZoneInfo("Europe/Berlin")) for s in SECONDS],
        pd.to_datetime(SECONDS, unit="s", utc=True).tz_convert("Asia/Tokyo"),
        pd.Series(pd.to_datetime(SECONDS, unit="s", utc=True)),
    ],
)
@pytest.mark.parametrize("delay", [120, "2 min", timedelta(minutes=2), np.timedelta64(2, "m")])
def test_times_and_delays_may_be_written_in_any_usual_way(times, delay):
    readings = digits("101000")
    assert text(stabilize(readings, times, off_after=delay)) == "111000"
    assert text(map(Stabilizer(off_after=delay).update, readings, times)) == "111100"


@pytest.mark.parametrize("dtype", [float, "Float64", "boolean", "Int64", object])
def test_a_pandas_series_comes_back_as_one_and_its_index_gives_the_times(dtype):
    index = pd.to_datetime(SECONDS, unit="s")
    series = pd.Series([1, 0, 1, 0, 0, None], index, dtype, name="hall")
    expected = pd.Series(["on"] * 3 + ["off"] * 3, index, name="hall")
    pd.testing.assert_series_equal(
        stabilize(series, off_after="2m", labels=["off", "on"]), expected
    )


def test_times_in_milliseconds_are_not_taken_for_seconds():
    with pytest.raises(InputError, match="must be in seconds"):
        stabilize([1, 0], [1.8e12, 1.9e12], off_after="2m")


def test_a_data_frames_columns_name_the_classes():
    table = pd.DataFrame(np.eye(3)[digits("2202221111")], range(5, 15), ["cat", "dog", "fox"])
    assert stabilize(table).to_dict() == {at: "fox" if at < 11 else "dog" for at in range(5, 15)}


@pytest.mark.parametrize(
    "form", [list, pd.Series, lambda words: pd.Series(words, dtype="category")]
)
def test_class_names_are_readings_too(form):
    words = ["sit", "sit", "run", "sit", None, "lie", NAN, "lie", "lie"]
    assert list(stabilize(form(words))) == ["sit"] * 5 + ["lie"] * 4
    stabilizer = Stabilizer(labels=["lie", "run", "sit"])
    assert [stabilizer.update(word) for word in words] == ["sit"] * 8 + ["lie"]


def test_a_series_may_be_empty_all_missing_or_all_one_class():
    assert stabilize([], [], on_after=1).shape == stabilize([], transitions=STICKY).shape == (0,)
    assert text(stabilize([None, NAN])) == "00"
    assert stabilize(["dog", None, "dog"]).tolist() == ["dog"] * 3


def test_class_numbers_need_their_labels_and_flags_come_back_as_flags():
    assert text(stabilize(digits("2202221111"), labels=range(3))) == "2222221111"
    assert stabilize([False, True, True, True]).dtype == bool


TABLE = {"id": [0, 0, 1, 1], "value": [0.1, 0.9, 0.2, 0.8]}


@pytest.mark.parametrize(
    ("readings", "options", "message"),
    [
        (pd.DataFrame(TABLE), {}, "column 'id' .*by="),
        (pd.DataFrame(TABLE), {"scale": 5, "labels": ["off", "on"]}, "column 'id' .*by="),
        (pd.DataFrame({"room": [0, 1], "value": [0.1, 0.9]}), {}, "column 0 .*by="),
        (pd.DataFrame({"room": ["1", "0"], "value": [0.1, 0.9]}), {}, "'1' is not .*by="),
        (pd.DataFrame({"at": pd.to_datetime([1, 2]), "value": [0, 1]}), {}, "column 'at'"),
        (pd.DataFrame({"plug": [1, 2], "watts": [0, 900]}), {}, "found 900.*by="),
        ([(1.8e9, 0.1), (1.9e9, 0.9)], {}, "found 1.9e.09.*ids or times"),
        ([("hall", 0.1), ("yard", 0.9)], {}, "'hall' is not .*by="),
        ([0, 2, 1], {}, "2 could be a score or the number of a class"),
        ([0.0, NAN, 2.0], {"on_after": 1}, "2 could be"),
        (pd.Series([1, -1, None], dtype="Int64"), {}, "-1 could be"),
        (["0.5", "unavailable", "900"], {}, "text, but hold numbers"),
        ([0.5, "unavailable", 900], {}, "text, but hold numbers"),
        (np.array([1, 2], "datetime64[s]"), {}, "numbers or names"),
        ([1j], {}, "numbers or names"),
        ([{"value": 1}], {}, "numbers or names"),
        (pd.Series(1.0, [["a", "b"], pd.to_datetime([1, 2])]), {}, "several series"),
        (pd.Series(1.0, pd.to_datetime([2, 1])), {}, "in order"),
    ],
)
def test_what_could_mean_two_things_is_refused(readings, options, message):
    with pytest.raises(InputError, match=message):
        stabilize(readings, **options)


@pytest.mark.parametrize(
    ("readings", "options", "expected"),
    [
        ([0, 2, 1], {"labels": [0, 1, 2]}, [0, 2, 1]),
        ([0, 2, 1], {"threshold": 0.5}, [0, 1, 1]),
        ([0, 2, 1], {"labels": ["empty", "busy"]}, ["empty", "busy", "busy"]),
        ([1, 2, 1], {"labels": [1, 2]}, [1, 2, 1]),
        ([0.1, 1.0, 0.2], {"labels": [-1, 1]}, [-1, 1, -1]),
        ([-0.2, 1.3, 0.0], {}, [0, 1, 0]),
        ([[-70, -40], [-40, -70]], {"scale": 5}, [1, 0]),
        (["on", "unavailable", "off"], {"labels": ["off", "on"]}, ["on", "on", "off"]),
    ],
)
def test_a_setting_says_what_the_numbers_are(readings, options, expected):
    options |= {"on_after": 0}
    assert stabilize(readings, **options).tolist() == expected
    assert list(map(Stabilizer(**options).update, readings)) == expected


def test_unavailable_and_masked_readings_are_missing():
    words = ["off", "on", "unavailable", "unknown", "on"]
    assert stabilize(words, off_after=1).tolist() == ["off", "on", "on", "on", "on"]
    assert stabilize(["ann", "unknown"], on_after=0).tolist() == ["ann", "unknown"]
    assert text(stabilize(np.ma.array([0, 1, 0], mask=[0, 1, 0]), on_after=0)) == "000"


def test_a_class_named_off_is_off_wherever_it_stands():
    words = ["heat", "OFF", "heat", "cool", "OFF", "OFF", "OFF"]
    assert stabilize(words, on_after=0, off_after=2).tolist()[:4] == [*["heat"] * 3, "cool"]
    chances = pd.DataFrame({"on": [1.0, 0, 1], "off": [0.0, 1, 0]})
    assert stabilize(chances, on_after=0, off_after=2).tolist() == ["on"] * 3


def test_class_numbers_may_stand_for_named_labels():
    names, numbers = ["cat", "dog", "fox"], digits("2202221111")
    assert stabilize(numbers, labels=names).tolist() == ["fox"] * 6 + ["dog"] * 4
    assert list(map(Stabilizer(labels=names).update, numbers)) == ["fox"] * 8 + ["dog"] * 2


def test_the_alphabet_does_not_decide_which_of_two_names_is_off():
    assert stabilize(["dog", "dog", "cat"]).tolist() == ["dog"] * 3
    words = ["empty", "busy", "empty", "empty"]
    with pytest.raises(InputError, match=r"labels=\[off, on\]"):
        stabilize(words, off_after=5)
    assert stabilize(words, off_after=5, labels=["empty", "busy"])[-1] == "busy"
    assert stabilize(["OFF", "ON", "OFF"], off_after=5).tolist() == ["OFF", "ON", "ON"]


def test_off_after_is_for_changes_to_idle():
    words = ["a"] * 2 + ["idle"] * 3 + ["a"] * 2 + ["idle"] * 4
    labels = stabilize(words, labels=["a", "b", "idle"], on_after=2, off_after=4).tolist()
    assert ("idle" in labels[:7], labels[7:]) == (False, ["idle"] * 4)


@pytest.mark.parametrize("seed", range(3))
def test_an_hmmlearn_model_decodes_identically(seed):
    rng = np.random.default_rng(seed)
    model = hmm.GaussianHMM(4)
    model.startprob_ = [0, 0.01, 0.99, 0]
    moves = rng.dirichlet(np.ones(4), 4) * (1 - np.eye(4, k=1)) + 3 * np.eye(4)
    model.transmat_ = moves / moves.sum(axis=1, keepdims=True)
    model.means_, model.covars_ = rng.normal(0, 1, (4, 2)), np.ones((4, 2))
    samples = rng.normal(0, 2, (2000, 2))
    logs, expected = model._compute_log_likelihood(samples), model.predict(samples)
    options = {"start": model.startprob_, "transitions": model.transmat_}
    assert np.array_equal(stabilize(logs, log=True, **options), expected)
    assert np.array_equal(stabilize(np.exp(logs), **options), expected)
    assert np.array_equal(from_a_loop(logs, log=True, **options)[:-50], expected[:-50])


def test_the_start_counts_even_if_the_first_reading_is_missing():
    assert text(stabilize([NAN, 0.45], start=[0.1, 0.9], transitions=STICKY)) == "11"


@pytest.mark.parametrize("options", [{}, {"on_after": 2}, {"transitions": STICKY}], ids=str)
@pytest.mark.parametrize("log", [False, True])
def test_one_hard_frame_does_not_flip_the_state(options, log):
    chances = np.array([[0.9, 0.1]] * 5 + [[0, 1]] + [[0.9, 0.1]] * 5)
    with np.errstate(divide="ignore"):
        labels = stabilize(np.log(chances) if log else chances, log=log, **options)
    # Only a hidden Markov model's log likelihood of -inf is taken literally.
    assert labels.sum() == (log and "transitions" in options)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("form", [np.asarray, np.float32, np.log, lambda table: table.round(2)])
def test_viterbi_refuses_probabilities_in_place_of_costs(classes, form):
    table = form(np.random.default_rng(0).dirichlet(np.ones(classes), 20))
    with pytest.raises(InputError, match=r"probabilities.*unflap\.stabilize"):
        viterbi(table, 1)
    assert np.array_equal(viterbi(table, Transitions.of(0, classes)), table.argmin(axis=1))


@pytest.mark.parametrize("matrix", [STICKY, np.log(STICKY), [[0.9, 0.3], [0.1, 0.7]]], ids=str)
def test_a_transition_matrix_is_refused_as_a_penalty(matrix):
    for call in (lambda: viterbi(np.ones((3, 2)), matrix)), (lambda: Decoder(2, matrix, 4)):
        with pytest.raises(InputError, match="transitions=matrix"):
            call()


@given(st.lists(st.floats(0, 1) | st.sampled_from([0, 1, 0.001, 0.995]), min_size=3))
def test_costs_are_never_taken_for_probabilities(scores):
    chances = np.column_stack([np.subtract(1, scores), scores])
    with np.errstate(divide="ignore"):
        for costs in np.square(chances[:, ::-1]), -np.log(chances):
            for penalty in 0.5, [[0, 1], [1, 0]], -np.log(STICKY):
                assert len(viterbi(costs, penalty)) == len(scores)


@pytest.mark.parametrize(
    ("readings", "times", "options", "message"),
    [
        ([0], None, {"penalty": 1}, "no setting `penalty`; there are labels, on_after"),
        ([0], None, {"on_after": "2m"}, "on_after='2m' needs times"),
        ([0], [0], {"on_after": "soon"}, "on_after must be .* found 'soon'"),
        ([0], None, {"off_after": -1}, "off_after must be 0 or more"),
        ([0], None, {"threshold": NAN}, "threshold must be a finite number"),
        ([0], None, {"scale": 0}, "scale must not be 0"),
        ([0, 0], [2, 1], {"on_after": 1}, "times must be in order"),
        ([0, 0], [2, NAN], {"on_after": 1}, "times must be in order"),
        ([0, 0], ["a", "b"], {"on_after": 1}, "times must be .*numbers or .*datetimes"),
        ([[0, 1]], None, {"labels": "abc"}, "labels must be two or more different names"),
        ([[0, 1]], None, {"labels": [1, 2, 3]}, "3 labels do not fit readings of 2"),
        ([[0, 1]], None, {"threshold": 0.3}, "`threshold` is for scores"),
        ([[0, 1, 0]], None, {"off_after": 3}, "no label is so named"),
        (["on", "of"], None, {"labels": ["off", "on"]}, "'of' is none of the labels"),
        ([[0, 1], [0, 1, 0]], None, {}, "same length|had 2 numbers"),
        ([np.zeros((2, 2))], None, {}, "shape"),
        ([0], None, {"start": [1, 0]}, "`start` needs `transitions`"),
        ([0], None, {"transitions": STICKY, "on_after": 1}, "`on_after` does not go with"),
        ([0], None, {"transitions": [[0, 5], [5, 0]]}, "each row must add up to 1"),
        ([0], None, {"transitions": np.eye(3)}, r"shaped \(2, 2\)"),
        ([7], None, {"transitions": STICKY}, "a score must be a probability"),
        ([0, 2], None, {}, "could be a score or the number of a class"),
        ([[3, 7.5]], None, {}, "Give scale="),
        ([[-1, -2]], None, {"transitions": STICKY}, "set log=True"),
    ],
)
def test_what_is_wrong_is_named(readings, times, options, message):
    with pytest.raises(InputError, match=message):
        stabilize(readings, times, **options)
    with pytest.raises(InputError, match=message):
        list(map(Stabilizer(**options).update, readings, times or [None] * len(readings)))


def test_on_and_off_in_two_spellings_are_not_four_classes():
    with pytest.raises(InputError, match=r"several ways.*str\.lower"):
        stabilize(["on", "off", "ON", "OFF"], off_after=1)


def test_labels_for_scores_cannot_name_off_second():
    with pytest.raises(InputError, match="the name for off comes first"):
        stabilize([False, True, True], labels=["on", "off"])
    assert stabilize(["off", "on"], labels=["on", "off"], on_after=0).tolist() == ["off", "on"]


@pytest.mark.parametrize("words", [("off", "on"), ("OFF", "ON"), ("No", "Yes")])
@pytest.mark.parametrize("options", [{}, {"on_after": 2}, {"off_after": 2}, {"on_after": 5}])
@pytest.mark.parametrize("readings", ["0111011000", "11", "00", "1110"])
def test_words_for_off_and_on_are_decided_as_flags_are(words, options, readings):
    flags = [digit == "1" for digit in readings]
    spoken = [words[flag] for flag in flags]
    assert stabilize(spoken, **options).tolist() == [
        words[flag] for flag in stabilize(flags, **options).tolist()
    ]
    assert list(map(Stabilizer(**options).update, spoken)) == [
        words[label] for label in map(Stabilizer(**options).update, flags)
    ]


def test_other_labels_may_name_the_result_of_a_switch():
    options = {"on_after": 0, "labels": ["empty", "busy"]}
    words = ["on", "unavailable", "off"]
    assert stabilize(words, **options).tolist() == ["busy", "busy", "empty"]
    assert list(map(Stabilizer(**options).update, words)) == ["busy", "busy", "empty"]


def test_a_loop_starts_from_off_wherever_that_stands_among_the_labels():
    assert Stabilizer(labels=["heat", "cool", "off"]).label == "off"


@pytest.mark.parametrize("unit", ["D", "s", "10ms", "ns"])
@pytest.mark.parametrize("place", range(3))
def test_a_missing_datetime_is_refused(unit, place):
    times = np.array(["2026-01-01", "2026-01-02", "2026-01-04"], f"datetime64[{unit}]")
    assert text(stabilize([1, 0, 0], times, off_after="2d")) == "100"
    assert text(stabilize([1, 0, 0], times, off_after="49h")) == "111"
    times[place] = "NaT"
    with pytest.raises(InputError, match="in order"):
        stabilize([1, 0, 0], times, off_after="2d")
