import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.unflapd.recordings.reading import read
from unflap import InputError
from unflapd.payloads.messages import Mark


@pytest.fixture
def lines(saved):
    return lambda *documents: saved("".join(json.dumps(x) + "\n" for x in documents), "log.jsonl")


def test_lines_are_gathered_by_region_with_their_labels_times_and_marks(lines):
    got = read(
        lines(
            {"region": "a", "score": 0.1, "label": 0, "ts": 1_700_000_000_500},
            {"Region": "b", "Score": 0.2, "LABEL": "Cooking"},
            {"region": "a", "score": None, "label": True, "seq": 4, "end": True},
            {"region": "a", "score": 0.4},
        )
    )
    assert got.regions == ["a", "a", "a", "b"]
    assert_array_equal(got.values, [0.1, np.nan, 0.4, 0.2])
    assert got.labels == ["idle", "active", None, "Cooking"]
    assert got.times == [1_700_000_000.5] * 3
    assert got.chunks[0].frames.marks[1] == Mark(seq=4, end=True)


def test_several_frames_on_a_line_take_its_label_or_their_own(lines):
    got = read(
        lines(
            {"frames": [0.1, 0.2], "label": 1},
            {"frames": [0.3, 0.4], "label": [0, 1]},
            {"frames": [{"score": 0.5, "label": 0}, {"score": 0.6}]},
        )
    )
    assert got.labels == ["active", "active", "idle", "active", "idle", None]


def test_keys_can_be_chosen_like_columns(lines):
    path = lines({"t1": 1, "t2": 2, "air": {"co2": 400}, "busy": "yes"})
    got = read(path, columns=("t*",), label="busy")
    assert (got.values.tolist(), got.columns, got.labels) == ([[1, 2]], ("t1", "t2"), ["active"])
    assert read(path, columns=("air.co2", "t1")).values.tolist() == [[400, 1]]
    with pytest.raises(InputError, match="--columns"):
        read(path)
    with pytest.raises(InputError, match="no line has the key 'bsy'"):
        read(path, columns=("t1",), label="bsy")


def test_a_file_from_windows_that_is_cut_off_still_opens(saved):
    got = read(
        saved('\ufeff{"pixels": null}\r\n\r\n{"pixels": [[1, 2], [3, NaN]]}\r\n{"pix', "x.txt")
    )
    assert_array_equal(got.values, [np.full((2, 2), np.nan), [[1, 2], [3, np.nan]]])
    assert got.notes == "skipped line 4, which is cut off"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"score": ', "one whole JSON value"),
        ('{"values": [1, 2]}', "found 2 values after a number"),
        ('{"score": 1, "region": "a\\u0007"}', "control character"),
        ('{"score": 1, "label": [0, 1]}', "2 labels for 1 frames"),
        ("[" * 100_000, "nested"),
    ],
    ids=range(5),
)
def test_a_bad_line_is_named(saved, line, cause):
    with pytest.raises(InputError, match=f"x.jsonl, line 2: .*{cause}"):
        read(saved(f'{{"score": 1}}\n{line}\n{{"score": 1}}\n', "x.jsonl"))


def test_a_long_file_comes_in_bounded_chunks(lines):
    got = read(lines(*({"score": n} for n in range(20_000))))
    assert got.values.tolist() == list(range(20_000))
    assert len(got.chunks) > 1
