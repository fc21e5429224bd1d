import csv
import io
import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from tests.unflapd.recordings.reading import read
from unflap import InputError

nan = np.nan
PLAIN = """\
time,temp,co2,label
2024-01-13 10:00:00,21.5,980,idle
2024-01-13 10:01:00,-0.25,1250.5,active
2024-01-13 10:02:00,22,1300,idle
"""
HEADER, BODY = PLAIN.split("\n", 1)
GERMAN = PLAIN.replace(",", ";").replace(".", ",")
START = datetime(2024, 1, 13, 10).timestamp()
SAVED_AS = {
    "plain": PLAIN,
    "Windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old Mac": PLAIN.replace("\n", "\r"),
    "no last line end": PLAIN.strip(),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", " | "),
    "spaces": PLAIN.replace(" ", "T").replace(",", "   "),
    "decimal commas": GERMAN,
    "decimal commas and spaces": GERMAN.replace(" ", "T").replace(";", " "),
    "thousands points": GERMAN.replace("1250", "1.250").replace("1300", "1.300"),
    "thousands spaces": GERMAN.replace("1250", "1\u00a0250").replace("1300", "1\u00a0300"),
    "thousands commas": PLAIN.replace("1250.5", '"1,250.5"').replace("1300", '"1,300"'),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', PLAIN),
    "declared separator": "sep=;\n" + GERMAN,
    "titles": "Export of 2024-01-14,,,\nRows,3,,\n,,,\n" + PLAIN,
    "comments": f"# by logger 2\n# {HEADER}\n" + BODY.replace("active\n", "active\n# 12\n"),
    "two header rows": "When,,What,\n" + PLAIN,
    "units": f"{HEADER}\n,°C,ppm,\n{BODY}",
    "empty rows": PLAIN.replace("\n", "\n\n,,,\n  \n"),
    "trailing separators": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "totals": PLAIN + "Total,43.25,3530.5,\n",
    "padded banner": PLAIN + "2024-01-13 10:03:00 END OF FILE,,,\n",
    "two logs joined": PLAIN.replace("active\n", f"active\n{HEADER}\n"),
    "cut off": PLAIN + "2024-01-13 10:03:00,2",
    "R": HEADER + "".join(f'\n"{7 + n}",{row}' for n, row in enumerate(BODY.splitlines())),
    "pandas": f",{HEADER}" + "".join(f"\n{n},{row}" for n, row in enumerate(BODY.splitlines())),
    "capitals": PLAIN.upper(),
    "flags": PLAIN.replace("idle", "FALSE").replace("active", "On"),
    "numbered labels": PLAIN.replace("idle", "0").replace("active", "1.0"),
    "day first": PLAIN.replace("2024-01-13", "13/01/2024"),
    "month first": PLAIN.replace("2024-01-13", "1/13/24").replace(":00,", ":00 AM,"),
    "dotted dates": PLAIN.replace("2024-01-13", "13.01.2024"),
    "month names": PLAIN.replace("2024-01-13", "13 Jan 2024"),
    "date apart": "date," + PLAIN.replace(" ", ","),
    "dashed times": PLAIN.replace(":", "-"),
    "times as in file names": PLAIN.replace("2024-01-13 ", "20240113_").replace(":", ""),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(saved, form):
    got = read(saved(SAVED_AS[form]))
    assert_array_equal(got.values, [[21.5, 980], [-0.25, 1250.5], [22, 1300]])
    assert got.labels == ["idle", "active", "idle"]
    assert got.times == [START, START + 60, START + 120]
    assert [name.lower() for name in got.columns] == ["temp", "co2"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.5\n0.25\n", [0.5, 0.25]),
        ("score\n0,5\n0,25\n", [0.5, 0.25]),
        ("a,b\n0,5\n7,25\n", [[0, 5], [7, 25]]),
        ("a;b\n1,234;2\n5,678;3\n", [[1.234, 2], [5.678, 3]]),
        ("a,b\n1.5,\nNA,2.5\nnan,inf\n", [[1.5, nan], [nan, 2.5], [nan, nan]]),
        ("battery,score\n90,0.5\n89,0.25\n", [0.5, 0.25]),
        ("0,1,2,3\n5,5,5,5\n", [[5, 5, 5, 5]]),
        ("1700000000,0.5\n1700000001,0.25\n", [0.5, 0.25]),
        ("1700000000,[1.5, 2]\n1700000001,[3, 4]\n", [[1.5, 2], [3, 4]]),
        ('1700000000 "[1.5, 2]"\n1700000001 "[3, 4]"\n1700000002 "[5, ', [[1.5, 2], [3, 4]]),
        ("5,3.5\n1.5,2.5,3.5\n4.5,5.5,6.5\n", [[1.5, 2.5, 3.5], [4.5, 5.5, 6.5]]),
        ('x,note\n1.5,"two\nlines"\n2.5\n', [1.5, 2.5]),
        ("t,response_time\n21.5,30\n21.25,20\n", [[21.5, 30], [21.25, 20]]),
        ("10:00:01.123 -> 21.5,22\n10:00:01.223 -> 21,23\n", [[21.5, 22], [21, 23]]),
        ("door\nON\noff\n", [1, 0]),
    ],
)
def test_the_values_are_found_without_options(saved, text, values):
    assert_array_equal(read(saved(text)).values, values)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no frames"),
        ("a,b\n", "no rows of numbers"),
        ("0,5\n0,25\n", "one number or two"),
        ('a,b\n"1,234",2\n"5,678",3\n', "line 2: column a: 1,234 could be 1234 or 1.234"),
        ("ts,score\n1700000000,0,5\n1700000001,0,25\n", "header names 2 columns"),
        ("score\nabout 3\n0.5\n0.25\n", "line 2: 'about 3'"),
        ("a,b\n1.5,2\n2.5,#DIV/0!\n", "line 3: column b: '#DIV/0!'"),
        ("a,b\n1.5,21 °C\n2.5,22 °C\n", "line 2: column b: '21 °C'"),
        ("a,b,c\n1,2,3.5\n1,2\n1,2,3.5\n", "line 3: expected 3 cells, found 2"),
        ("a,b,c\n" + "1,2,3.5\n" * 5 + "1,2\n1,2\n", "line 7: expected 3 cells"),
        ('a,note\n1.5,ok\n2.5,"oops\n3.5,ok\n4.5,ok\n', "quotation mark on line 3"),
        ("region,score\na/b,0.5\na#b,1\n", "line 3: 'a/b' and 'a#b' would both be the region"),
        ("label,score\n0.5,0.5\n", "line 2: a label must be a name or a whole number"),
        ("score,Score\n0.5,0.5\n", "choose with --columns"),
        (PLAIN.replace("10:01", "10:71"), "line 3: '2024-01-13 10:71:00' is not a date"),
        (PLAIN.encode("utf-16"), "--encoding"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(saved, text, cause):
    with pytest.raises(InputError, match=rf"log\.csv.*{re.escape(cause)}"):
        read(saved(text))


def wide(names):
    return ",".join(names) + "\n" + ",".join(f"{at}.5" for at in range(len(names))) + "\n"


def test_numbered_columns_are_a_grid_in_the_order_of_their_numbers(saved):
    names = ["ambient", *sorted(f"T{n}" for n in range(1, 17)), "check"]
    got = read(saved(wide(names)))
    assert_array_equal(got.values[0].flat, [names.index(f"T{n}") + 0.5 for n in range(1, 17)])
    assert got.values.shape == (1, 4, 4)
    assert "left out ambient, check" in got.notes


def test_nine_named_readings_are_a_vector_unless_shape_says_otherwise(saved):
    path = saved(wide("abcdefghi"))
    assert read(path).values.shape == (1, 9)
    assert read(path, shape=(3, 3)).values.shape == (1, 3, 3)


def test_two_grids_need_a_choice(saved):
    path = saved(wide([f"{side}{n}" for side in "LR" for n in range(9)]))
    with pytest.raises(InputError, match=r"L0\.\.L8 or R0\.\.R8; choose with --columns"):
        read(path)
    for choice in (("R0..R8",), ("r*",), ("10..18",)):
        assert_array_equal(read(path, columns=choice).values.flat, np.arange(9, 18) + 0.5)


def test_columns_come_in_the_order_asked_for(saved):
    assert read(saved(PLAIN), columns=("CO2", "temp")).values[0].tolist() == [980, 21.5]
    with pytest.raises(InputError, match="no column is named 'tmp'; there are time, temp, co2"):
        read(saved(PLAIN), columns=("tmp",))


def test_labels_never_become_part_of_the_observation(saved):
    path = saved("light,occupied\n4.5,0\n400,1\n")
    assert read(path, label="Occupied").columns == ("light",)
    with pytest.raises(InputError, match="choose with --columns, or give --label occupied"):
        read(path)
    with pytest.raises(InputError, match="holds the labels"):
        read(path, label="occupied", columns=("*",))


@pytest.mark.parametrize("name", ["Region", "Sensor ID"])
def test_interleaved_regions_keep_their_own_rows(saved, name):
    got = read(saved(f"{name},score,label\nhall,0.1,cat\nyard,0.2,\nHall ,0.3,Cat\nTotal,0.6,\n"))
    assert got.regions == ["hall", "hall", "yard"]
    assert got.values.tolist() == [0.1, 0.3, 0.2]
    assert got.labels == ["cat", "cat", None]


@pytest.mark.parametrize(
    ("name", "first", "second", "step"),
    [
        ("when", "01/02/2024 23:59", "01/03/2024 00:00", 60),
        ("when", "01/02/2024 23:59", "02/02/2024 00:00", 60),
        ("when", "23:59:59.5", "00:00:01", 1.5),
        ("when", "2024-01-13T10:00:00Z", "2024/1/13 12:00:30 +02:00", 30),
        ("stamp", "1700000000000", "1700000000250", 0.25),
        ("time_ms", "1000", "1250", 0.25),
        ("time", "45304.375", "45304.3750115741", 1),
        ("date", "45304.5", "45304.75", 6 * 3600),
    ],
)
def test_times_are_the_right_distance_apart(saved, name, first, second, step):
    got = read(saved(f"{name},x\n{first},0.5\n{second},0.5\n"))
    assert np.diff(got.times).tolist() == [step]


def test_a_zone_is_honoured_and_a_time_with_no_unit_is_not_guessed(saved):
    got = read(saved("time,x\n13 Jan 2024 5:00 PM UTC,0.5\n"))
    assert got.times == [datetime(2024, 1, 13, 17, tzinfo=UTC).timestamp()]
    got = read(saved("time,x\n100,0.5\n250,0.5\n"))
    assert (got.times, got.columns) == ([], ("x",))
    assert "no unit" in got.notes


def test_a_long_table_streams_and_learns_its_decimal_mark_late(saved):
    rows = "".join(f"{n % 7};1\n" for n in range(300_000))
    fractions = []
    got = read(saved(f"a;b\n{rows}0,5;1.250\n"), columns=("a", "b"), progress=fractions.append)
    assert got.values[-1].tolist() == [0.5, 1250]
    assert_array_equal(got.values[:-1, 0], np.arange(300_000) % 7)
    assert max(len(chunk.frames.values) for chunk in got.chunks) < 10_000
    assert fractions == sorted(fractions)
    assert 0 < fractions[0] < fractions[-1] == 1


@settings(max_examples=150)
@given(
    values=st.integers(1, 5).flatmap(
        lambda width: st.lists(
            st.lists(st.floats(-1e8, 1e8), min_size=width, max_size=width), min_size=1, max_size=8
        )
    ),
    marks=st.sampled_from([",.", "\t.", ";,", " .", "|."]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_numbers_are_written_are_read_back(tmp_path_factory, values, marks, quoting):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=marks[0], quoting=quoting)
    writer.writerow([*"abcde"[: len(values[0])], "label"])
    writer.writerows([*(repr(x).replace(".", marks[1]) for x in row), "idle"] for row in values)
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    path.write_bytes(text.getvalue().encode())
    assert read(path).values.reshape(len(values), -1).tolist() == values


PIECES = [*',;\t "\n\n\n#[]{}-', "1", "0.5", "1,5", "x", "label", "region", "time", "nan", "ON"]
PIECES += ["2024-01-13", "10:00", "1e999", "1700000000", "\0", "date", "ts", "²"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from(["", PLAIN]))
def test_any_text_gives_frames_or_a_refusal(tmp_path_factory, pieces, start):
    path = tmp_path_factory.getbasetemp() / "noise.csv"
    path.write_text(start + "".join(pieces), "utf-8")
    with suppress(InputError):
        assert not np.isinf(read(path).values).any()


def test_a_last_line_that_is_cut_off_does_not_move_times_of_day(saved):
    rows = "".join(f"{hour:02}:00:00,{hour}.5\n" for hour in range(1, 23))
    table = read(saved(f"time,watts\n{rows}23:00:00,1e"))
    assert "cut off" in table.notes
    assert table.times == [3600 * hour for hour in range(1, 23)]
