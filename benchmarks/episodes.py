"""`unflap.episodes` beside plain pandas, on a log of many plugs."""

import functools
from itertools import product

import numpy as np
import pandas as pd

import unflap
from benchmarks.decoding import Row, race
from unflap.compiled import compile_now

THRESHOLD = 10
OFF_AFTER = pd.Timedelta("2min")
SIZES = [(200, 2), (20_000, 100), (1_000_000, 100), (1_000_000, 100_000)]  # rows, and ids


def plugs(rows: int, ids: int) -> pd.DataFrame:
    """In order of time. Each plug reports about every 30 s, and pauses now and then."""
    random = np.random.default_rng(0)
    plug = random.integers(ids, size=rows)
    milliseconds = np.sort(random.integers(rows // ids * 30_000, size=rows))
    is_running = (milliseconds // 600_000 + plug) % 3 == 0
    return pd.DataFrame(
        {
            "plug": pd.Series(plug).map("plug-{}".format),
            "at": pd.to_datetime(1_800_000_000_000 + milliseconds, unit="ms"),
            "watts": np.where(is_running & (random.random(rows) < 0.8), 900.0, 0.5),
        }
    )


def with_pandas(table: pd.DataFrame) -> pd.DataFrame:
    """With no loop over the ids. It knows only `off_after`, and trusts the order of time."""
    numbers, names = table.plug.factorize()
    rows = pd.DataFrame({"id": numbers, "at": table["at"], "on": table.watts > THRESHOLD})
    plug = rows.groupby("id", sort=False)
    last_time = plug["at"].last()
    runs = rows[rows.on != plug.on.shift(fill_value=False)].sort_values("id", kind="stable")
    run_end = runs.groupby("id")["at"].shift(-1).fillna(runs.id.map(last_time))
    runs = runs[runs.on | (run_end - runs["at"] >= OFF_AFTER)]
    changes = runs[runs.on != runs.groupby("id").on.shift(fill_value=False)]
    ends = changes.groupby("id")["at"].shift(-1)[changes.on]
    starts = changes[changes.on]
    return pd.DataFrame(
        {"plug": names.take(starts.id), "start": starts["at"].array, "end": ends.array, "label": 1}
    )


@compile_now()
def measure() -> list[Row]:
    """Each case, with our time and pandas' in nanoseconds per reading."""
    results = []
    for (rows, ids), dtype in product(SIZES, ("str", "category")):
        table = plugs(rows, ids).astype({"plug": dtype})
        settings = {"threshold": THRESHOLD, "off_after": OFF_AFTER}
        ours = functools.partial(unflap.episodes, table, "at", by="plug", **settings)
        theirs = functools.partial(with_pandas, table)
        pd.testing.assert_frame_equal(ours(), theirs(), check_categorical=False)
        results.append((f"{rows:,} readings of {ids:,} ids, as {dtype}", *race(rows, ours, theirs)))
    return results
