import pytest
from numpy import nan

from tests.unflapd.payloads.test_forms import assert_reads
from tests.unflapd.payloads.test_readings import PERSON, reading, refusal


@pytest.mark.parametrize(
    ("payload", "select", "expected"),
    [
        *((number, "@ > `10`", 1) for number in ("42", "10.5", "+42", "042", "1e2", " 42\r\n\0")),
        *((number, "@ > `10`", 0) for number in ("10", "-42", ".5", "0")),
        ("-3.5", "abs(@)", 3.5),
        ("9007199254740993", "@ == `9007199254740993`", 1),
        ("true", "@ == `true`", 1),
        ("false", "!@", 1),
        ("null", "@ == `null`", 1),
        ("null", "not_null(@, `7`)", 7),
    ],
)
def test_a_bare_value_reaches_select_as_json(payload, select, expected):
    assert_reads(reading(payload, select=select), [expected])


@pytest.mark.parametrize(
    "payload", ["open", "ON", "True", '"42"', '\ufeff "true"', "1_000", "12:30", "1,2", "1" * 50]
)
def test_a_word_or_a_json_string_stays_text(payload):
    assert_reads(reading(payload, select="type(@) == 'string'"), [1])


@pytest.mark.parametrize("payload", ["null", "nan", "unavailable", "1e999"])
@pytest.mark.parametrize("select", ["@ > `10`", "abs(@)", PERSON + " || `0`"])
def test_no_reading_stays_a_missing_reading(payload, select):
    assert_reads(reading(payload, select=select), [nan])


@pytest.mark.parametrize(
    ("payload", "select", "cause"),
    [
        ("open", "@ > `10`", "it compares the text 'open' with the number 10"),
        ('[{"p": 1}, {"p": "x"}]', "[?p > `0.5`]", "it compares the text 'x' with the number 0.5"),
        ('[{"p": 1}, {"p": "x"}]', "max_by(@, &p)", "it compares the number 1 with the text 'x'"),
        ("open", "abs(@)", "abs() takes a number, but met the text 'open'"),
        ("true", "abs(@)", "abs() takes a number, but met true"),
        ('{"a": {"b": 1}}', "abs(a)", "abs() takes a number, but met an object"),
        ('{"a": 1}', "abs(&a)", "abs() takes a number, but met an expression"),
        ('[1, "x"]', "sum(@)", "sum() takes a list of numbers, but met the text 'x'"),
        ("42", "length(@)", "length() takes text or a list or an object, but met the number 42"),
        (
            "open",
            "contains(@, `1`)",
            "contains() cannot work with the text 'open' and the number 1",
        ),
        ("[1, 2]", "@[::0]", "the step of a slice cannot be 0"),
    ],
)
def test_a_failure_names_its_cause_and_the_value(payload, select, cause):
    refused = refusal(payload, select=select)
    assert refused.kind == "select"
    assert str(refused) == f"select {select!r} failed: {cause}"


def test_a_number_in_quotes_gets_advice_that_works():
    assert "to_number" in str(refusal('{"p": "42"}', select="p > `10`"))
    assert_reads(reading('{"p": "42"}', select="to_number(p) > `10`"), [1])
    assert "`10`" in str(refusal("42", select="@ > '5'"))


def test_a_function_that_meets_null_counts_as_a_message_without_the_reading():
    refused = refusal('{"battery": 90}', select="abs(power)")
    assert refused.kind == "field"
    assert str(refused).endswith("abs() takes a number, but met null")
