import numpy as np

from unflap import coverage, load_model
from unflap.judging import running
from unflap.judging.baselines import delays, hysteresis
from unflap.judging.measures import measure
from unflap.judging.running import MISSING


def delayed(text, *settings, **options):
    verdicts = np.array([MISSING if mark == "?" else int(mark) for mark in text])
    return "".join(map(str, delays(verdicts, *settings, **options).labels))


def test_hysteresis_holds_within_its_band_and_over_missing_frames():
    margin = np.array([0.5, 2, 0, np.nan, -0.5, -2, 0.5])
    assert hysteresis(margin, band=1).labels.tolist() == [0, 1, 1, 1, 1, 0, 0]


def test_hysteresis_gives_the_known_result_on_the_test_sequences():
    examples = coverage.sequences(coverage.TEST)
    _, margin = running.alone(load_model("coverage"), examples)
    stream = hysteresis(margin, band=2 * 0.075, opens=running.Timeline.of(examples).opens)
    measures = measure(np.split(stream.labels, 36), [example.labels for example in examples])
    assert (round(measures.accuracy, 4), measures.flips) == (0.8704, 77)


def test_delays_wait_out_blips_either_way():
    assert delayed("0101110110000", 1, 2) == "0000111111100"


def test_a_missing_frame_neither_counts_nor_ends_the_wait():
    assert delayed("1?1??0", 1, 0) == "001110"


def test_delays_debounce_any_number_of_labels():
    assert delayed("1121222", 1, 1) == "0111122"


def test_a_change_is_dated_back_but_sent_when_the_wait_ends():
    stream = delays(np.array([0, 1, 1, 1, 1]), on=3, off=0, backdate=2)
    assert (stream.labels.tolist(), stream.sent.tolist()) == ([0, 0, 1, 1, 1], [0, 1, 4, 4, 4])


def test_each_sequence_starts_idle():
    assert delayed("1111", 1, 5, opens=np.array([True, False, True, False])) == "0101"


def test_delays_may_count_seconds():
    stream = delays(np.array([1, 0, 1, 0]), 5, 0, backdate=4, seconds=np.array([3.0, 1, 60, 9]))
    assert (stream.labels.tolist(), stream.late[2]) == ([0, 0, 1, 0], 5)
