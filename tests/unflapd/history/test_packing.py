import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unflapd.engine import Channel, row_type
from unflapd.history.packing import pack, unpack

LABELS = ("idle", "active")
NUMBERS = Channel("a", "number", LABELS, timed=True)
EVIDENCE = Channel("a", "evidence", LABELS, timed=False)
FLOATS = ("order", "time", "clock", "waited", "sent", "values")

decimals = st.integers(-(10**18), 10**18).map(lambda whole: whole / 10**6)
times = st.integers(0, 10**6).map(lambda milliseconds: 1.8e9 + milliseconds / 1000)
columns = st.sampled_from([st.floats(), decimals, times]).flatmap(
    lambda values: st.lists(values, min_size=1, max_size=8)
)


def round_trip(channel, rows, alone=True):
    return np.frombuffer(unpack(channel, pack(channel, rows.tobytes(), alone)), rows.dtype)


@given(
    st.fixed_dictionaries(dict.fromkeys(FLOATS, columns)),
    st.sampled_from([0, 1, 31, 32, 100, 4097]),
    st.booleans(),
)
def test_any_numbers_come_back_as_they_were(values, count, alone):
    random = np.random.default_rng(0)
    rows = np.zeros(count, row_type(1))
    for name in FLOATS:
        rows[name] = random.choice(values[name], rows[name].shape)
    rows["flags"] = random.integers(0, 1024, count)
    rows["level"] = random.choice([0, 1, np.nan], count)
    unpacked = round_trip(NUMBERS, rows, alone)
    for name in rows.dtype.names:
        np.testing.assert_array_equal(unpacked[name], rows[name], name)


def test_evidence_is_exact_wherever_it_moved_the_level_and_elsewhere_keeps_its_label():
    random = np.random.default_rng(0)
    rows = np.zeros(5000, row_type(2))
    rows["values"] = random.normal(0, 30, (5000, 2))
    rows["level"] = random.choice([0, 1e-9, 0.4, 1 - 1e-9, 1], 500).repeat(10)
    unpacked = round_trip(EVIDENCE, rows)
    rests = np.isin(rows["level"], [0, 1])
    moved = ~rests | (np.diff(rows["level"], prepend=-1) != 0)
    assert (unpacked["values"][moved] == rows["values"][moved]).all()
    assert np.diff(unpacked["values"]) == pytest.approx(np.diff(rows["values"]), rel=0.01)
    assert (np.isin(unpacked["level"], [0, 1]) == rests).all()
    assert unpacked["level"] == pytest.approx(rows["level"], abs=0.005)


def test_a_day_of_200_zones_at_ten_frames_a_second_fits_the_default_limit():
    random = np.random.default_rng(0)
    rows = np.zeros(700, row_type(2))  # one zone's share of a part
    milliseconds = (100 + random.integers(-2, 3, 700)).cumsum()
    rows["clock"] = milliseconds / 1000
    rows["time"] = (1_800_000_000_000 + milliseconds) / 1000
    rows["sent"] = np.nan
    rows["values"][:, 1] = random.normal(5, 1, 700)
    per_frame = len(pack(EVIDENCE, rows.tobytes(), alone=True)) / len(rows)
    assert per_frame * 200 * 10 * 86400 < 500e6
