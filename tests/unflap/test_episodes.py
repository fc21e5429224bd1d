import math
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import groupby

import numpy as np
import pandas as pd
import pytest

from unflap import InputError, episodes, stabilize

NOON = pd.Timestamp("2027-01-01 12:00", tz="Asia/Tokyo")


def minutes(*numbers):
    return [pd.NaT if n is None else NOON + pd.Timedelta(minutes=n) for n in numbers]


PLUGS = pd.DataFrame(
    {
        "plug": ["washer", "dryer", "washer", "washer", "dryer", "washer", "washer"],
        "at": minutes(0, 1, 2, 3, 4, 9, 20),
        "watts": [900, 0, 1, 800, 2000, 0, 0],
    }
)
SETTINGS = {"threshold": 10, "off_after": "2m"}
EXPECTED = pd.DataFrame(
    {"plug": ["washer", "dryer"], "start": minutes(0, 4), "end": minutes(9, None), "label": 1}
)


def test_a_list_gives_named_tuples_and_an_open_episode_has_no_end():
    assert episodes([0, 1, 0, 1, 0, 0, 1], off_after=2) == [(1, 4, 1), (6, None, 1)]
    [episode] = episodes([1, 0, 0], [10, 20, 200], by=["a"] * 3, off_after="2m")
    assert episode._asdict() == {"id": "a", "start": 10, "end": 20, "label": 1}


@pytest.mark.parametrize(
    "call",
    [
        lambda: episodes(PLUGS, "at", by="plug", **SETTINGS),
        lambda: episodes(PLUGS.watts, PLUGS["at"], by=PLUGS.plug, **SETTINGS),
        lambda: episodes(PLUGS.set_index("at"), by=["plug"], **SETTINGS),
        lambda: episodes(PLUGS.set_index(["plug", "at"]).watts, by="plug", **SETTINGS),
        lambda: episodes(PLUGS[::-1], "at", by="plug", **SETTINGS),
    ],
)
def test_pandas_gives_a_data_frame_however_the_table_is_laid_out(call):
    pd.testing.assert_frame_equal(call(), EXPECTED)


HOUSES = PLUGS.assign(house=[1, 1, 2, 2, 1, 2, 2])


@pytest.mark.parametrize(
    ("values", "by"),
    [
        (HOUSES, ["house", "plug"]),
        (HOUSES, ("house", "plug")),
        (HOUSES.watts, [HOUSES.house, HOUSES.plug]),
        (HOUSES.watts, HOUSES[["house", "plug"]]),
    ],
)
def test_several_columns_may_make_the_id(values, by):
    result = episodes(values, "at" if values.ndim == 2 else HOUSES["at"], by=by, **SETTINGS)
    assert result[["house", "plug"]].to_numpy().tolist() == [
        [1, "washer"],
        [1, "dryer"],
        [2, "washer"],
    ]


def test_without_times_pandas_gives_the_index():
    result = episodes(pd.Series([0, 1, 0, 1], [10, 20, 30, 40]), on_after=0)
    assert (result.start.tolist(), result.end.tolist()) == ([20, 40], [30, pd.NA])


@pytest.mark.parametrize(
    "moment",
    [
        float,
        lambda seconds: datetime(2027, 1, 1, tzinfo=UTC) + timedelta(0, seconds),
        lambda seconds: np.datetime64("2027-01-01", "ns") + np.timedelta64(seconds, "s"),
        lambda seconds: NOON + pd.Timedelta(seconds=seconds),
    ],
)
@pytest.mark.parametrize("form", [list, np.array, pd.Series])
def test_a_delay_runs_out_after_the_last_reading_only_up_to_until(moment, form):
    times = form([moment(60), moment(0)])
    for until, end in (None, None), (moment(179), None), (moment(180), moment(60)):
        assert episodes([0, 1], times, off_after="2m", until=until) == [(moment(0), end, 1)]


def test_every_class_but_off_makes_episodes():
    words = ["off", "heat", "cool", "off"]
    assert episodes(words, on_after=0) == [(1, 2, "heat"), (2, 3, "cool")]
    assert episodes(["cat", "dog"], on_after=0) == [(0, 1, "cat"), (1, None, "dog")]
    assert episodes([False, True], on_after=0) == [(1, None, True)]


def test_no_readings_give_no_episodes():
    assert episodes([], [], by=[], off_after=1) == episodes([0, 0]) == []
    for table in PLUGS[:0], PLUGS.assign(watts=0):
        result = episodes(table, "at", by="plug", **SETTINGS)
        pd.testing.assert_frame_equal(result, EXPECTED[:0])


@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("width", "settings", "off"),
    [
        (1, {}, 0),
        (1, {"on_after": 3, "off_after": 7}, 0),
        (1, {"off_after": 5, "scale": 1, "hysteresis": 0.2}, 0),
        (1, {"on_after": 4, "off_after": 2, "scale": -1}, 0),
        (1, {"transitions": [[0.8, 0.2], [0.3, 0.7]], "start": [0.9, 0.1]}, 0),
        (3, {"on_after": 2}, None),
        (3, {"on_after": 1, "off_after": 3, "labels": ["a", "idle", "b"]}, "idle"),
    ],
)
def test_each_id_gets_the_runs_of_what_stabilize_gives_it_alone(
    in_order, seed, width, settings, off
):
    random = np.random.default_rng(seed)
    ids = random.geometric(0.15, 300)
    times = random.permutation(300) / 2
    values = random.random(300) if width == 1 else random.dirichlet([0.3] * width, 300)
    values[random.random(300) < 0.1] = math.nan
    if in_order:  # as a log is, with readings that repeat
        times = np.sort(times)
        values = np.round(values * 3) / 3
    expected = []
    for name in dict.fromkeys(ids.tolist()):
        rows = sorted(np.flatnonzero(ids == name), key=times.__getitem__)
        labels = stabilize(values[rows], times[rows], **settings)
        runs = [next(run) for _, run in groupby(zip(labels, times[rows], strict=True), _label)]
        ends = [time for _, time in runs[1:]] + [None]
        for (label, start), end in zip(runs, ends, strict=True):
            if label != off:
                expected.append((name, start, end, label))
    assert episodes(values, times, by=ids, **settings) == expected != []


def test_more_ids_than_fit_in_16_bits_stay_apart():
    ids = np.tile(np.arange(70_000), 2)
    result = episodes(pd.Series(ids == 69_999), by=ids, on_after=2)
    assert result[["id", "start"]].to_numpy().tolist() == [[69_999, 69_999]]


def _label(pair):
    return pair[0]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([0, 1],), {"by": ["a"]}, "an id for each of the 2"),
        (([0, 1],), {"by": "id"}, "an id for each"),
        (([0, 1],), {"by": ["a", None]}, "missing id"),
        (([0, 1],), {"by": pd.Series([1, None])}, "missing id"),
        (([0, 1], [0, math.nan]), {}, "time is missing"),
        (([0, 1], [0, 5]), {"until": 4}, "before the last reading"),
        (([0, 1], [0, 5]), {"until": NOON}, "numbers or .*datetimes"),
        (([0, 1],), {"until": 4}, "needs times"),
        (([0, 1], [NOON, NOON]), {"until": datetime(2028, 1, 1)}, "a zone for all"),
        (([0, 1], pd.Series(["2027-01-01", "2027-01-02"])), {}, "pandas.to_datetime"),
        ((PLUGS.watts.sort_values(), PLUGS["at"]), SETTINGS, "another order"),
        ((PLUGS.watts.tolist(),), {"by": PLUGS[["plug"]], "threshold": 1}, "an id for each"),
        ((PLUGS, "at"), {"by": "plugs"}, "named 'plugs'; there are"),
        ((PLUGS, "at"), {}, "'washer' is not .*by="),
        ((PLUGS.assign(volts=230), "at"), {"by": "plug"}, "pass one column"),
        ((PLUGS.watts,), {"by": PLUGS.plug.rename("label")}, "rename the ids"),
    ],
)
def test_what_is_wrong_is_named(arguments, options, message):
    with pytest.raises(InputError, match=message):
        episodes(*arguments, **options)


def test_lists_need_no_pandas():
    code = "import sys, unflap; unflap.episodes([0, 1], by=[1, 1]); print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
