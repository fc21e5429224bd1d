"""Dates and times as loggers and spreadsheets write them. Without a zone they are local."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import lru_cache

import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.payloads.times import FIRST_EPOCH as FIRST_EPOCH
from unflapd.payloads.times import LAST_COUNT
from unflapd.payloads.times import LAST_EPOCH as LAST_EPOCH
from unflapd.payloads.times import from_count as from_count

DAY = 86400
SERIALS = (36526, 73051)  # the years 2000 to 2099, as spreadsheets number their days

_CLOCK = re.compile(
    r"(?:T|(?<![\d:]))(\d\d?):(\d\d?)(?::(\d\d?)(?:[.,](\d+))?)?\s*([ap]m)?"
    r"\s*(Z|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?|UTC|GMT)?(?![\d:])",
    re.IGNORECASE,
)
# As in file names, which cannot hold a colon: 2027-01-04_09-00-00 and 20270104_090000.
_FILE_NAME = re.compile(
    r"(\d{4})([-_]?)(\d\d)\2(\d\d)[-_T ](\d\d)([-_.]?)(\d\d)\6(\d\d)(?:[-_.,](\d{3,9}))?(Z?)",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.IGNORECASE)
_DATE = re.compile(r"(\d{1,4}|[a-z]{3,9})[-/.\s]+(\w{1,9})[-/.,\s]+(\d{2,4}|\d)", re.IGNORECASE)
_PLAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_BY_ORDER = {True: ("%d %m %Y", "%d %m %y"), False: ("%m %d %Y", "%m %d %y")}


def is_time(text: str) -> bool:
    day, clock = _split(text)
    return bool(_day(day, True) or _day(day, False)) if day else clock is not None


def has_date(text: str) -> bool:
    return bool(_split(text)[0])


def has_clock(text: str) -> bool:
    return _split(text)[1] is not None


def is_ambiguous(text: str) -> bool:
    """Whether day and month could be either way round, as in 01/02/2024."""
    day = _split(text)[0]
    first, second = _day(day, True), _day(day, False)
    return bool(first and second and first != second)


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """The only order in which every date exists, else the one that keeps them closest."""
    days = {_split(text)[0] for text in texts}
    days = {day for day in days if _day(day, True) != _day(day, False)}
    spans = {}
    for order in (True, False):
        read = [when for day in days if (when := _day(day, order))]
        spans[order] = (len(days) - len(read), max(read) - min(read) if read else timedelta())
    return None if spans[True] == spans[False] else spans[True] < spans[False]


def epoch(text: str, day_first: bool) -> float:
    """Seconds since the epoch; for a time with no date, since midnight."""
    with suppress(ValueError, OverflowError):
        if text[4:5] == "-" and text[13:14] in ":":
            with suppress(ValueError):
                return datetime.fromisoformat(text).timestamp()
        written, clock = _split(text)
        seconds = _seconds(clock) if clock else 0.0
        if clock and not written:
            return seconds
        if day := _day(written, day_first):
            zone = ((clock and clock[6]) or "").upper()
            offset = zone and (zone.lstrip("UTCGM") or "Z")
            midnight = datetime.combine(day, time.fromisoformat(f"00:00{offset}"))
            return (midnight + timedelta(seconds=seconds)).timestamp()
    raise InputError(f"{text[:40]!r} is not a date or time; write it like 2024-01-31 14:05:00")


def before(limit: float, month: str, day: str, clock: str) -> float:
    """A time that has no year, in the last year that puts it no later than a day after `limit`."""
    year = datetime.fromtimestamp(limit).year
    seconds = epoch(f"{day} {month} {year} {clock}", True)
    return seconds if seconds <= limit + DAY else epoch(f"{day} {month} {year - 1} {clock}", True)


def checked(seconds: float) -> float:
    if not -LAST_EPOCH / 10 < seconds < LAST_EPOCH:
        raise InputError(f"{seconds:g} is not a time in seconds, or a count since 1970")
    return seconds


def from_counts(counts: Floats) -> Floats:
    for _ in range(3):
        counts = np.where((counts >= LAST_EPOCH) & (counts < LAST_COUNT), counts / 1000, counts)
    return counts


def from_serial(days: float) -> float:
    if math.isnan(days):
        return days
    if not SERIALS[0] <= days < SERIALS[1]:
        raise InputError(f"{days:g} is not a spreadsheet's date")
    return (datetime(1899, 12, 30) + timedelta(seconds=round(days * DAY, 3))).timestamp()


def _split(text: str) -> tuple[str, re.Match[str] | None]:
    if stamp := _FILE_NAME.fullmatch(text):
        text = stamp.expand(r"\1-\3-\4 \5:\7:\8.") + (stamp[9] or "0") + stamp[10]
    if clock := _CLOCK.search(text):
        text = text[: clock.start()] + text[clock.end() :]
    return text.strip(" -,_\N{EN DASH}"), clock


def _seconds(clock: re.Match[str]) -> float:
    hour, minute, second = int(clock[1]), int(clock[2]), int(clock[3] or 0)
    if hour > 24 or minute > 59 or second > 60:
        raise ValueError
    if clock[5]:
        hour = hour % 12 + 12 * (clock[5].lower() == "pm")
    return 3600 * hour + 60 * minute + second + float(f"0.{clock[4] or 0}")


@lru_cache(1024)
def _day(text: str, day_first: bool) -> date | None:
    if parts := _DATE.fullmatch(_WEEKDAY.sub("", text).strip(" ,.")):
        dotted = "." in text  # nobody writes 01.31.2024
        for spelling in (*_PLAIN, *_BY_ORDER[day_first or dotted]):
            with suppress(ValueError):
                return datetime.strptime(" ".join(parts.groups()), spelling).date()
    return None
