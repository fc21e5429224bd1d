"""Which columns of a table hold the times, and how to read them."""

import re
from collections.abc import Callable
from datetime import tzinfo
from functools import partial
from itertools import accumulate
from shlex import quote
from typing import NamedTuple

import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.payloads.words import MISSING
from unflapd.recordings import columns, times
from unflapd.recordings.cells import Kind
from unflapd.recordings.sheet import Sheet

_UNITS = {
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "micros", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "seconds", "ts"), 1.0),
    **dict.fromkeys(("min", "minutes"), 60.0),
    **dict.fromkeys(("h", "hours"), 3600.0),
}
_DAY_FIRST = re.compile(r"\bdd[-/.]mm\b", re.IGNORECASE)
_MONTH_FIRST = re.compile(r"(?<![-/.\w])mm[-/.]dd\b", re.IGNORECASE)
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+\d\d", re.IGNORECASE)  # to hours, if a count since 1970
_PROBED_ROWS = 20


class Times(NamedTuple):
    read: Callable[[list[list[str]]], Floats]  # from rows to seconds, NaN where one has none
    is_time_of_day: bool = False


def is_time(sheet: Sheet, at: int) -> bool:
    name = sheet.names[at]
    if columns.fold(name) in columns.TIME_WORDS:
        return sheet.kinds[at] in (Kind.TIME, Kind.NUMBER, Kind.LIST)  # 1,798,790,400,000
    if sheet.kinds[at] is not Kind.NUMBER:
        return sheet.kinds[at] is Kind.TIME
    numbers = _first_numbers(sheet, at)
    for unit in (1, 1e3, 1e6, 1e9):
        if numbers and all(1e9 < number / unit < 5e9 for number in numbers):
            return True  # named or not, a count since the epoch
    # By name alone, t could be a temperature and response_time a reading.
    return rises(sheet, at) and (name == "t" or bool(columns.words(name) & columns.TIME_WORDS))


def rises(sheet: Sheet, at: int) -> bool:
    numbers = _first_numbers(sheet, at)
    return len(set(numbers)) > 1 and numbers == sorted(numbers)


def may_count_days(sheet: Sheet, at: int) -> bool:
    return any(map(times.is_serial, _first_numbers(sheet, at)))


def _first_numbers(sheet: Sheet, at: int) -> list[float]:
    try:
        return [float(cell.replace(",", ".")) for cell in sheet.column(at)[:_PROBED_ROWS]]
    except ValueError:
        return []


def split_unit(option: str) -> tuple[str, float | None]:
    """The column in `--time uptime:ms`, and its unit in seconds."""
    name, _, unit = option.rpartition(":")
    return (name, _UNITS[unit]) if name and unit in _UNITS else (option, None)


def ask_unit(name: str) -> str:
    return f"give --time {quote(name)} for seconds, or --time {quote(name)}:ms"


def chosen_times(sheet: Sheet, at: int, unit: float | None) -> Times:
    """For `--time`. Numbers are seconds, unless the option or the column says otherwise."""
    if sheet.kinds[at] is not Kind.NUMBER:
        return _written(sheet, [at])
    if unit:
        return _scaled(sheet, at, unit)
    return _counted(sheet, at) or _scaled(sheet, at, 1.0)


def find_times(sheet: Sheet, candidates: list[int]) -> Times | None:
    """Of several, the first with no blanks: a database may fill in `last_changed` only at times."""
    candidates = sorted(candidates, key=lambda at: not all(sheet.column(at)))
    written = [at for at in candidates if sheet.kinds[at] is Kind.TIME]
    firsts = {at: next(filter(times.is_time, sheet.column(at)), "") for at in written}
    dates = [at for at in written if times.has_date(firsts[at])]
    clocks = [at for at in written if at not in dates]
    if whole := [at for at in dates if times.has_clock(firsts[at])]:
        return _written(sheet, whole[:1])
    if dates and clocks:
        return _written(sheet, [dates[0], clocks[0]])
    for at in candidates:
        if at not in written and (read := _counted(sheet, at)):
            return read
    return _written(sheet, written[:1]) if written else None


def past_midnight(seconds: Floats, previous: float) -> Floats:
    """Times with no date start again each day. `previous` is the result before these, or NaN."""
    before = seconds[0] if np.isnan(previous) else previous
    steps = np.diff(seconds, prepend=before % times.DAY)
    days = before // times.DAY + np.cumsum(steps < -times.DAY / 2)
    return seconds + days * times.DAY


def past_summer_time(seconds: Floats, previous: float) -> Floats:
    """Rows that run forwards go on doing so through the hour that comes twice."""
    if seconds[-1] < seconds[0] or not times.steps_back(np.diff(seconds, prepend=previous)).any():
        return seconds
    ordered = accumulate(
        seconds.tolist(), lambda last, time: times.second_time_round(time, last), initial=previous
    )
    return np.array(list(ordered)[1:])


def zone_of(sheet: Sheet, places: list[int]) -> tzinfo | None:
    """The zone that stands over these columns, or in a title such as `Time zone: UTC`."""
    titles = [title for title in sheet.titles if re.search(r"time.?zone\W", title, re.IGNORECASE)]
    return times.zone_in(" ".join([*map(sheet.caption, places), *titles]))


def _written(sheet: Sheet, places: list[int]) -> Times:
    def text(cells: list[str]) -> str:
        return " ".join([cells[at].strip() for at in places])

    zone = zone_of(sheet, places)
    day_first = _day_comes_first(sheet, sheet.caption(places[0]), text)

    def seconds(cells: list[str]) -> float:
        if (written := text(cells)).strip().lower() in MISSING:
            return np.nan
        return times.epoch(written, day_first, zone)

    written = filter(times.is_time, map(text, sheet.sample[:_PROBED_ROWS]))
    is_time_of_day = not any(map(times.has_date, written))
    return Times(lambda rows: np.fromiter(map(seconds, rows), np.float64), is_time_of_day)


def _day_comes_first(sheet: Sheet, caption: str, text: Callable[[list[str]], str]) -> bool:
    unclear = next(filter(times.is_ambiguous, map(text, sheet.sample)), None)
    if unclear is None:
        return times.day_comes_first(map(text, sheet.sample)) is not False
    if _DAY_FIRST.search(caption):
        return True
    if _MONTH_FIRST.search(caption):
        return False
    day_first = times.day_comes_first(text(cells) for _, cells in sheet.rows()) is not False
    order = "day/month" if day_first else "month/day"
    sheet.note(f"read dates like {unclear} as {order}; write 2024-01-31 to leave no doubt")
    return day_first


def _counted(sheet: Sheet, at: int) -> Times | None:
    """None if nothing says in what unit."""
    counts = _scaled(sheet, at, 1.0).read
    name = sheet.names[at]
    words = columns.words(sheet.caption(at).replace("\N{MICRO SIGN}", "u"))
    if words & {"delta", "duration", "interval"}:
        return None
    probed = [count for count in counts(sheet.sample[:_PROBED_ROWS]).tolist() if count == count]
    first = probed[0] if probed else 0.0
    if first >= 10 * times.FIRST_EPOCH:
        cells = sheet.column(at)
        if all(map(_ROUNDED.fullmatch, cells)):
            raise InputError(
                f"column {name or at + 1}: times like {cells[0]} have lost their last digits; "
                "in the spreadsheet, format them as whole numbers and save it again"
            )
        return Times(lambda rows: times.from_counts(counts(rows)))
    for word, unit in _UNITS.items():
        if word in words:
            return _scaled(sheet, at, unit)
    # A spreadsheet counts days, with more decimals than a count of seconds has.
    in_days = "date" in columns.fold(name) or any(round(count, 6) != count for count in probed)
    if in_days and times.is_serial(first):
        sheet.note(f"read the numbers in {name} as a spreadsheet's dates")
        from_serial = np.vectorize(partial(times.from_serial, zone=zone_of(sheet, [at])), "d")
        return Times(lambda rows: from_serial(counts(rows)))
    return None


def _scaled(sheet: Sheet, at: int, unit: float) -> Times:
    return Times(lambda rows: sheet.numbers.read_all([cells[at] for cells in rows]) * unit)
