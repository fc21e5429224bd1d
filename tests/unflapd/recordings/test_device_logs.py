"""Real logs, each against a reading of its own that is written for just that file."""

import json
from datetime import datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.unflapd.recordings.reading import read


def test_a_time_and_a_quoted_list(reference):
    path = reference("data/logs/amg8833.csv")
    rows = [line.split('"') for line in path.read_text().splitlines()]
    got = read(path)
    assert_array_equal(got.values, np.reshape([json.loads(row[1]) for row in rows], (364, 8, 8)))
    assert got.times == [float(row[0]) for row in rows]


def test_pixels_among_other_columns_between_a_title_and_a_footer(reference):
    path = reference("data/logs/d6t-4x4.csv")
    pixels = np.loadtxt(path.read_text().splitlines()[2:-1], delimiter=",", usecols=range(1, 17))
    got = read(path)
    assert_array_equal(got.values, pixels.reshape(93, 4, 4))
    assert got.times[-1] == datetime(2016, 5, 23, 22, 41, 9).timestamp()


def test_a_column_for_each_of_768_pixels(reference):
    path = reference("data/logs/mlx90640.csv")
    pixels = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(2, 770))
    assert_array_equal(read(path).values, pixels.reshape(120, 24, 32))


def test_json_lines_in_a_text_file(reference):
    path = reference("data/logs/htpa-32x32.txt")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    got = read(path)
    assert_array_equal(got.values, [line["data"] for line in lines])
    assert got.times == [line["Timestamp"] for line in lines]


@pytest.mark.parametrize(("name", "rows"), [("datatraining.txt", 8143), ("datatest.txt", 2665)])
def test_row_names_under_a_short_header(reference, name, rows):
    path = reference(f"data/office/{name}")
    table = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(2, 8))
    got = read(path, label="Occupancy")
    assert got.columns == ("Temperature", "Humidity", "Light", "CO2", "HumidityRatio")
    assert_array_equal(got.values, table[:, :5])
    assert got.labels == ["active" if x else "idle" for x in table[:, 5]]
    assert len(got.times) == rows
