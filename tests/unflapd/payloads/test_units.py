import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import nan

from tests.unflapd.payloads.test_any_bytes import outcome
from tests.unflapd.payloads.test_forms import assert_reads, read
from tests.unflapd.payloads.test_readings import reading, refusal
from unflapd.config import Source
from unflapd.payloads import Reader, units


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("0 W", {}, 0),
        ("21.5°C", {}, 21.5),
        ("21.5 ℃", {}, 21.5),
        ("21.5C", {}, 21.5),
        ("45 %", {}, 45),
        ("45\N{NO-BREAK SPACE}%", {}, 45),
        ("-67 dBm", {}, -67),
        ("\N{MINUS SIGN}67 dBm", {}, -67),
        ("3 µg/m³", {}, 3),
        ("3 ug/m3", {}, 3),
        ("1013 hPa", {}, 1013),
        ("1e3W", {}, 1000),
        ("1e999 W", {}, nan),
        ("1.2kW", {"unit": "kW"}, 1.2),
        ("1.1 kW", {"unit": "W"}, 1100),
        ("1.2 KW", {"unit": "watts"}, 1200),
        ("900 W", {"unit": "kW"}, 0.9),
        ("5 mW", {"unit": "W"}, 0.005),
        ("5 MW", {"unit": "W"}, 5e6),
        ("1.2kW", {"model": "cycle"}, 1200),
        ("900 W", {"model": "cycle", "unit": "kW"}, 0.9),
        ("1.5 mg/m³", {"unit": "µg/m³"}, 1500),
        ("1.2 m", {"unit": "cm"}, 120),
        ("1.5 h", {"unit": "min"}, 90),
        ("1A", {"unit": "A"}, 1),
        ("3 people", {"unit": "people"}, 3),
        ("4 mm H2O", {"unit": "mm H2O"}, 4),
        ("7", {"unit": "kW"}, 7),
        ("4 kW", {"unit": "W", "valid_range": (0, 3000)}, nan),
    ],
)
def test_a_number_is_read_in_the_sources_unit(text, settings, expected):
    document = json.dumps({"v": text})
    assert_reads(reading(text, **settings), [expected])
    assert_reads(reading(document, field="v", **settings), [expected])
    assert_reads(reading(document, select="v", **settings), [expected])


@pytest.mark.parametrize("text", ["1.2 kW", "5 mW", "35 cm", "5 min", "2 mg/m³", "1.2k", "1F"])
def test_a_unit_that_needs_the_setting_is_refused_with_advice_that_works(text):
    reason = str(refusal(json.dumps({"power": text}), field="power"))
    unit = reason.split('set unit = "')[1].split('"')[0]
    assert_reads(reading(text, unit=unit), [float(text.removesuffix(unit))])


def test_no_two_units_that_need_no_setting_differ_only_in_scale():
    bases = [units._UNITS[symbol].base for symbol in units._USUAL]
    assert len(set(bases)) == len(bases)


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("70 °F", {"unit": "°C"}),
        ("1.2 kWh", {"unit": "W"}),
        ("0.5 A", {"model": "cycle"}),
        ("2m", {"unit": "s"}),
        ("3 cats", {"unit": "people"}),
    ],
)
def test_a_unit_of_something_else_is_refused(text, settings):
    assert "cannot be converted" in str(refusal(text, **settings))


@pytest.mark.parametrize("settings", [{}, {"unit": "W"}, {"unit": "h"}])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("12:30", "not a number"),
        ("12:30 h", "not a number"),
        ("2027-01-02", "not a number"),
        ("0x1F", "not a number"),
        ("0xFF", "not a number"),
        ("1e", "unit"),
        ("1F", "unit"),
        ("12 PM", "unit"),
        ("5²", "not a plain number"),
        ("1.2.3", "no separator"),
        ("1.2.3 W", "no separator"),
        ("3 of 5", "not one number with one unit"),
        ("1 h 20 min", "not one number with one unit"),
        ("1 W, 2 W", "not one number with one unit"),
        ("1,234 W", "the comma"),
        ("21,5 °C", "the comma"),
        ("1 234 W", "not a number"),
        ("1\nW", "not a number"),
        ('["1 W", "2 W"]', "not in a list"),
        ("3AbcdEfghIjklMnopQrs", "base64"),
    ],
)
def test_what_only_starts_like_a_number_is_refused(text, cause, settings):
    assert cause in str(refusal(text, **settings))


def test_lists_and_words_stay_as_they_are():
    assert_reads(read("1 2", unit="W"), [[1, 2]])
    assert_reads(read("1 nan", unit="W"), [[1, nan]])
    assert_reads(read("5 on", unit="W"), [[5, 1]])
    assert_reads(reading("5 W", on=("5 W",)), [1])


@given(st.from_regex(r"-?[0-9.,]{1,4}(e-?[0-9]{1,4})? ?[kmµ°]?[WsC%\n\x00 ³]{0,3}", fullmatch=True))
def test_any_number_and_unit_give_frames_or_a_refusal(text):
    for unit in (None, "kW", "min", " "):
        outcome(Reader(Source(unit=unit)).read, text.encode())


def test_a_unit_that_is_spelt_like_a_missing_value_is_read_if_the_source_has_it():
    assert_reads(read("5 nA", unit="nA"), [5])
    assert_reads(read("5 NA"), [[5, nan]])
