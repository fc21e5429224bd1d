import json
import math
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unflapd.payloads.test_forms import assert_reads, read
from unflap import InputError
from unflapd.payloads import seconds_of
from unflapd.payloads.messages import Mark, Refusal

NOON = 1798891200  # 2027-01-02 12:00 UTC


@pytest.fixture
def two_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    "ts",
    [
        *(NOON * 1000**power for power in range(4)),
        *(str(NOON * 1000**power) for power in range(4)),
        float(NOON),
        f" {NOON}.0 ",
        "2027-01-02T12:00:00Z",
        "2027-01-02t12:00:00.000z",
        "2027-01-02T13:00:00+01:00",
        "20270102T120000Z",
        "2027-01-02T14:00:00",
        "2027-01-02 14:00",
    ],
)
def test_dates_and_counts_give_seconds(ts, declared, two_hours_east):
    seconds = seconds_of(ts, declared)
    assert seconds == NOON
    assert type(seconds) is float


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    "ts",
    [
        *(None, True, -1, 1e20, 10**400, math.nan, math.inf),
        *("", "noon", "12:30", "nan", "1_798_891_200", "02/01/2027", "2027-13-01", "\ud800"),
        *("0001-01-01T00:00:00", "1969-01-01T00:00:00Z", "9999-12-31T23:59:59"),
    ],
)
def test_anything_else_is_no_time(ts, declared):
    assert seconds_of(ts, declared) is None


@pytest.mark.parametrize(
    ("ts", "seconds"), [(0, 0), (12.5, 12.5), ("131", 131), ("1970-01-01T00:02:11Z", 131)]
)
def test_a_small_number_is_seconds_only_if_declared(ts, seconds):
    assert seconds_of(ts, True) == seconds
    assert seconds_of(ts, False) is None


counts = st.floats() | st.integers() | st.integers(0, 10**21)
dates = st.datetimes().map(lambda moment: moment.isoformat())


@given(counts | counts.map(str) | dates | st.text(), st.booleans())
def test_a_result_reads_as_itself(ts, declared):
    seconds = seconds_of(ts, declared)
    assert seconds_of(seconds, declared) == seconds


@pytest.mark.parametrize(
    ("document", "settings", "ts"),
    [
        (
            {"Time": "2027-01-02T12:00:00", "ENERGY": {"Power": 7}},
            {"field": "ENERGY.Power", "time_field": "time"},
            "2027-01-02T12:00:00",
        ),
        (
            {"params": {"ts": NOON + 0.25, "switch:0": {"apower": 7}}},
            {"field": "params.switch:0.apower", "time_field": "params.ts"},
            NOON + 0.25,
        ),
        (
            {"last_seen": NOON * 1000, "v": 7},
            {"select": "v", "time_field": "last_seen"},
            NOON * 1000,
        ),
        ({"score": 7, "ts": 1, "at": 2}, {"time_field": "at"}, 2),
        ([NOON, 7], {"field": "1", "time_field": "0"}, NOON),
    ],
)
def test_time_field_gives_the_frames_ts(document, settings, ts):
    frames = read(json.dumps(document), **settings)
    assert_reads(frames, [7])
    assert frames.marks == [Mark(ts=ts)]


@pytest.mark.parametrize("field", [None, "score"])
@pytest.mark.parametrize(
    "rest",
    [
        *({"at": at} for at in (None, True, -5, 2**70, "soon", "1" * 65, [1], {"s": 1})),
        {},
        {"ts": NOON},
        {"ts": {"no": "time"}},
    ],
)
def test_a_message_without_a_usable_time_is_read_with_none(rest, field):
    frames = read(json.dumps({"score": 7} | rest), field=field, time_field="at")
    assert_reads(frames, [7])
    assert frames.marks is None


def test_a_bare_value_has_no_time():
    assert read("7", time_field="at").marks is None


def test_each_item_has_its_own_time_or_else_the_messages():
    items = [{"v": 1, "at": 10, "seq": 1}, {"v": 2, "at": 20}, {"v": 3, "ts": 30}]
    payload = json.dumps({"frames": items, "at": 40, "end": True})
    frames = read(payload, field="v", time_field="at")
    assert frames.marks == [Mark(1, 10), Mark(None, 20), Mark(None, 40, True)]


def test_a_bad_seq_is_still_refused():
    with pytest.raises(Refusal, match="seq must be"):
        read('{"score": 1, "seq": 1.5}', time_field="at")


def test_raw_bytes_cannot_have_a_time_field():
    with pytest.raises(InputError, match="time_field"):
        read(b"\0", dtype="uint8", shape=(), time_field="at")
