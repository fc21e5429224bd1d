"""Which columns of a table hold the times, and how to read them."""

import re
from collections.abc import Callable
from datetime import tzinfo
from functools import partial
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
_ZONE_TITLE = re.compile(r"time.?zone\W", re.IGNORECASE)
_PROBED_ROWS = 20


class Times(NamedTuple):
    read: Callable[[list[list[str]]], Floats]  # from rows to seconds, NaN where one has none
    is_time_of_day: bool = False


def is_time(sheet: Sheet, column: int) -> bool:
    name = sheet.names[column]
    kind = sheet.kinds[column]
    if columns.normalize(name) in columns.TIME_WORDS:
        return kind in (Kind.TIME, Kind.NUMBER, Kind.LIST)  # 1,798,790,400,000 looks like a list
    if kind is not Kind.NUMBER:
        return kind is Kind.TIME
    numbers = _first_numbers(sheet, column)
    for per_second in (1, 1e3, 1e6, 1e9):
        if numbers and all(1e9 < number / per_second < 5e9 for number in numbers):
            return True  # named or not, a count since the epoch
    # By name alone, t could be a temperature and response_time a reading.
    hints_at_time = name == "t" or bool(columns.words(name) & columns.TIME_WORDS)
    return hints_at_time and rises(sheet, column)


def rises(sheet: Sheet, column: int) -> bool:
    numbers = _first_numbers(sheet, column)
    return len(set(numbers)) > 1 and numbers == sorted(numbers)


def may_count_days(sheet: Sheet, column: int) -> bool:
    return any(map(times.is_serial, _first_numbers(sheet, column)))


def _first_numbers(sheet: Sheet, column: int) -> list[float]:
    try:
        return [float(cell.replace(",", ".")) for cell in sheet.column(column)[:_PROBED_ROWS]]
    except ValueError:
        return []


def split_unit(option: str) -> tuple[str, float | None]:
    """The column in `--time uptime:ms`, and its unit in seconds."""
    name, _, unit = option.rpartition(":")
    if name and unit in _UNITS:
        return name, _UNITS[unit]
    return option, None


def ask_unit(name: str) -> str:
    return f"give --time {quote(name)} for seconds, or --time {quote(name)}:ms"


def chosen_times(sheet: Sheet, column: int, unit: float | None) -> Times:
    """For `--time`. Numbers are seconds, unless the option or the column says otherwise."""
    if sheet.kinds[column] is not Kind.NUMBER:
        return _written(sheet, [column])
    if unit:
        return _scaled(sheet, column, unit)
    return _counted(sheet, column) or _scaled(sheet, column, 1.0)


def find_times(sheet: Sheet, candidates: list[int]) -> Times | None:
    """A date with its time is best, then the two apart, then a count, then either alone."""
    # Those with blanks come last: a database may fill in `last_changed` only at times.
    candidates = sorted(candidates, key=lambda column: not all(sheet.column(column)))
    written = []
    dates = []
    clocks = []
    counts = []
    for column in candidates:
        if sheet.kinds[column] is not Kind.TIME:
            counts.append(column)
            continue
        written.append(column)
        example = next(filter(times.is_time, sheet.column(column)), "")
        if not times.has_date(example):
            clocks.append(column)
        elif times.has_clock(example):
            return _written(sheet, [column])
        else:
            dates.append(column)

    if dates and clocks:
        return _written(sheet, [dates[0], clocks[0]])
    for column in counts:
        counted = _counted(sheet, column)
        if counted:
            return counted
    if written:
        return _written(sheet, written[:1])
    return None


def past_midnight(seconds: Floats, previous: float) -> Floats:
    """Times with no date start again each day. `previous` is the result before these, or NaN."""
    if np.isnan(previous):
        previous = seconds[0]
    steps = np.diff(seconds, prepend=previous % times.DAY)
    days = previous // times.DAY + np.cumsum(steps < -times.DAY / 2)
    return seconds + days * times.DAY


def past_summer_time(seconds: Floats, previous: float) -> Floats:
    """Rows that run forwards go on doing so through the hour that comes twice."""
    is_newest_first = seconds[-1] < seconds[0]
    if is_newest_first or not times.steps_back(np.diff(seconds, prepend=previous)).any():
        return seconds
    ordered = []
    for time in seconds.tolist():
        previous = times.second_time_round(time, previous)
        ordered.append(previous)
    return np.array(ordered)


def zone_of(sheet: Sheet, time_columns: list[int]) -> tzinfo | None:
    """The zone that stands over these columns, or in a title such as `Time zone: UTC`."""
    captions = map(sheet.caption, time_columns)
    titles = filter(_ZONE_TITLE.search, sheet.titles)
    return times.zone_in(" ".join([*captions, *titles]))


def _written(sheet: Sheet, time_columns: list[int]) -> Times:
    """Dates or times as text: in one column, or the date in one and the time in a second."""

    def text_of(cells: list[str]) -> str:
        text = cells[time_columns[0]].strip()
        if len(time_columns) > 1:
            text += " " + cells[time_columns[1]].strip()
        return text

    zone = zone_of(sheet, time_columns)
    day_first = _day_comes_first(sheet, sheet.caption(time_columns[0]), text_of)

    def seconds_of(cells: list[str]) -> float:
        text = text_of(cells)
        if text.strip().lower() in MISSING:
            return np.nan
        return times.epoch(text, day_first, zone)

    def read(rows: list[list[str]]) -> Floats:
        return np.fromiter(map(seconds_of, rows), np.float64)

    examples = filter(times.is_time, map(text_of, sheet.sample[:_PROBED_ROWS]))
    return Times(read, is_time_of_day=not any(map(times.has_date, examples)))


def _day_comes_first(sheet: Sheet, caption: str, text_of: Callable[[list[str]], str]) -> bool:
    """Day first, unless the dates or the caption say otherwise."""
    texts = list(map(text_of, sheet.sample))
    ambiguous = next(filter(times.is_ambiguous, texts), None)
    if ambiguous is None:
        return times.day_comes_first(texts) is not False
    if _DAY_FIRST.search(caption):
        return True
    if _MONTH_FIRST.search(caption):
        return False
    all_texts = (text_of(row.cells) for row in sheet.rows())
    day_first = times.day_comes_first(all_texts) is not False
    order = "day/month" if day_first else "month/day"
    sheet.note(f"read dates like {ambiguous} as {order}; write 2024-01-31 to leave no doubt")
    return day_first


def _counted(sheet: Sheet, column: int) -> Times | None:
    """Times as numbers. None if nothing says in what unit."""
    name = sheet.names[column]
    words = columns.words(sheet.caption(column).replace("\N{MICRO SIGN}", "u"))
    if words & {"delta", "duration", "interval"}:
        return None
    read_counts = _scaled(sheet, column, 1.0).read
    probed = read_counts(sheet.sample[:_PROBED_ROWS])
    examples = probed[~np.isnan(probed)].tolist() or [0.0]

    if examples[0] >= 10 * times.FIRST_EPOCH:
        cells = sheet.column(column)
        if all(map(_ROUNDED.fullmatch, cells)):
            raise InputError(
                f"column {name or column + 1}: times like {cells[0]} have lost their last digits; "
                "in the spreadsheet, format them as whole numbers and save it again"
            )
        return Times(lambda rows: times.from_counts(read_counts(rows)))
    for word, unit in _UNITS.items():
        if word in words:
            return _scaled(sheet, column, unit)

    # A spreadsheet counts days, with more decimals than a count of seconds has.
    has_many_decimals = any(round(count, 6) != count for count in examples)
    counts_days = has_many_decimals or "date" in columns.normalize(name)
    if counts_days and times.is_serial(examples[0]):
        sheet.note(f"read the numbers in {name} as a spreadsheet's dates")
        from_serial = np.vectorize(partial(times.from_serial, zone=zone_of(sheet, [column])), "d")
        return Times(lambda rows: from_serial(read_counts(rows)))
    return None


def _scaled(sheet: Sheet, column: int, unit: float) -> Times:
    def read(rows: list[list[str]]) -> Floats:
        return sheet.numbers.read_all([cells[column] for cells in rows]) * unit

    return Times(read)
