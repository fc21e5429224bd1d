"""The times of a table's rows."""

from collections.abc import Callable

import numpy as np

from unflap.arrays import Floats
from unflapd.recordings import times
from unflapd.recordings.columns import fold, words
from unflapd.recordings.tables.cells import MISSING, Kind
from unflapd.recordings.tables.table import Table

ReadTimes = Callable[[list[list[str]]], Floats]

_UNITS = {"ms": 1e-3, "millis": 1e-3, "milliseconds": 1e-3, "us": 1e-6, "micros": 1e-6}
_UNITS |= {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ts": 1}


def find_times(table: Table, candidates: list[int]) -> ReadTimes | None:
    """A function from rows to their times, NaN where a row has none."""
    written = [at for at in candidates if table.kinds[at] is Kind.TIME]
    firsts = {at: next((c for c in table.column(at) if times.is_time(c)), "") for at in written}
    dates = [at for at in written if times.has_date(firsts[at])]
    clocks = [at for at in written if at not in dates]
    if whole := [at for at in dates if ":" in firsts[at]]:
        return _written(table, whole[:1])
    if dates and clocks:
        return _written(table, [dates[0], clocks[0]])
    for at in candidates:
        if at not in written and (read := _counted(table, at)):
            return read
    if written:
        return _written(table, written[:1])
    if candidates:
        name = table.names[candidates[0]]
        table.note(f"ignored the times in {name}, which has no unit; name it {name}_s or {name}_ms")
    return None


def _written(table: Table, places: list[int]) -> ReadTimes:
    def text(cells: list[str]) -> str:
        return " ".join([cells[at].strip() for at in places])

    day_first = times.day_comes_first(map(text, table.sample))
    if unclear := next(filter(times.is_ambiguous, map(text, table.sample)), None):
        day_first = times.day_comes_first(text(cells) for _, cells in table.rows())
        order = "month/day" if day_first is False else "day/month"
        table.note(f"read dates like {unclear} as {order}; write 2024-01-31 to leave no doubt")
    days, previous = 0, 0.0

    def seconds(cells: list[str]) -> float:
        nonlocal days, previous
        if (written := text(cells)).strip().lower() in MISSING:
            return np.nan
        value = times.epoch(written, day_first is not False)
        if 0 <= value < times.DAY:  # a time with no date starts again at midnight
            days += value < previous - times.DAY / 2
            previous = value
            return value + days * times.DAY
        return value

    return lambda rows: np.fromiter(map(seconds, rows), np.float64)


def _counted(table: Table, at: int) -> ReadTimes | None:
    def counts(rows: list[list[str]]) -> Floats:
        return table.numbers.read_all([cells[at] for cells in rows])

    def each(convert: Callable[[float], float]) -> ReadTimes:
        return lambda rows: np.array([n if n != n else convert(n) for n in counts(rows).tolist()])

    name = table.names[at]
    first = next((count for count in counts(table.sample[:20]) if count == count), 0.0)
    unit = next((unit for word, unit in _UNITS.items() if word in words(name)), None)
    if words(name) & {"delta", "duration", "interval"}:
        return None
    if first >= 10 * times.FIRST_EPOCH:
        return each(times.from_count)
    if "date" in fold(name) and times.SERIALS[0] <= first < times.SERIALS[1]:
        return each(times.from_serial)
    return None if unit is None else lambda rows: counts(rows) * unit
