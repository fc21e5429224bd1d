"""Dates and times as loggers and spreadsheets write them. Without a zone they are local."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from unflap import InputError

DAY = 86400
FIRST_EPOCH = 1e8  # 1973: anything smaller counts from something else
SERIALS = (36526, 73051)  # the years 2000 to 2099, as spreadsheets number their days

_CLOCK = re.compile(
    r"(?:T|(?<![\d:]))(\d\d?):(\d\d?)(?::(\d\d?)(?:[.,](\d+))?)?\s*([ap]m)?"
    r"\s*(Z|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?|UTC|GMT)?(?![\d:])",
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
        if text[4:5] == "-":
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


def from_count(count: float) -> float:
    """Seconds, from a count since the epoch in seconds, milli-, micro- or nanoseconds."""
    while 1000 * FIRST_EPOCH <= count < 1e20:
        count /= 1000
    return count


def from_serial(days: float) -> float:
    if not SERIALS[0] <= days < SERIALS[1]:
        raise InputError(f"{days:g} is not a spreadsheet's date")
    return (datetime(1899, 12, 30) + timedelta(seconds=round(days * DAY, 3))).timestamp()


def _split(text: str) -> tuple[str, re.Match[str] | None]:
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
