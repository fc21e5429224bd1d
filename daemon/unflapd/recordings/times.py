"""Dates and times as loggers and spreadsheets write them. Without a zone they are local."""

import math
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from unflap import InputError
from unflap.arrays import Floats
from unflapd.payloads.times import FIRST_EPOCH as FIRST_EPOCH
from unflapd.payloads.times import LAST_COUNT
from unflapd.payloads.times import LAST_EPOCH as LAST_EPOCH
from unflapd.payloads.times import from_count as from_count

DAY = 86400
_HOUR = 3600
_DISORDER = 60  # seconds by which the rows of several senders may be out of order
_SERIALS = (36526, 73051)  # the years 2000 to 2099, as spreadsheets number their days

# Several of these stand for more than one zone, and people write CET in summer too.
_ABBREVIATIONS = (
    "[CEW]ES?T|MES?Z|BST|IST|MSK|SAST|[ACEHMNP][SD]T|AK[SD]T|A[CEW][SD]T|NZ[SD]T|JST|KST|HKT|SGT"
)
_ZONE = re.compile(
    r"(?<![a-z])(?:(?:UTC|GMT)(?: ?(?P<sign>[-+]) ?(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
    r"|(?P<place>(?:Africa|America|Asia|Atlantic|Australia|Europe|Indian|Pacific)/[-\w/]+)"
    rf"|(?-i:(?P<abbreviation>{_ABBREVIATIONS})))(?![a-z])",
    re.IGNORECASE,
)
_CLOCK = re.compile(
    r"(?:T|(?<![\d:]))(\d\d?):(\d\d?)(?::(\d\d?)(?:[.,](\d+))?)?\s*([ap]m)?"
    rf"\s*(Z|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?|UTC|GMT|{_ABBREVIATIONS})?(?![\d:])"
    r"(?:(?<=[-+]\d{4}) \([^()]*\))?",  # JavaScript adds the zone's name
    re.IGNORECASE,
)
# As in file names, which cannot hold a colon: 2027-01-04_09-00-00 and 20270104090000.
_FILE_NAME = re.compile(
    r"(\d{4})([-_]?)(\d\d)\2(\d\d)[-_T ]?(\d\d)([-_.]?)(\d\d)\6(\d\d)(?:[-_.,](\d{3,9}))?(Z?)",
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


def zone_in(text: str) -> tzinfo | None:
    """The zone that a heading such as `Time (GMT+01:00)` names. None for the local one."""
    named = _ZONE.search(text)
    if named is None or named["abbreviation"] in time.tzname:
        return None
    if named["abbreviation"]:
        raise InputError(
            f"the times are in {named[0]}, which is not the local zone; "
            "put its full name before the command, like TZ=Europe/Berlin unflap …"
        )
    try:
        if named["place"]:
            return ZoneInfo(named["place"])
        offset = timedelta(hours=int(named["hours"] or 0), minutes=int(named["minutes"] or 0))
        return timezone(-offset if named["sign"] == "-" else offset)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"there is no time zone {named[0]!r}") from None


def epoch(text: str, day_first: bool, zone: tzinfo | None = None) -> float:
    """Seconds since the epoch; for a time with no date, since midnight.

    `zone` is for a time that gives none itself.
    """
    if text[4:5] == "-" and text[13:14] in ":":
        with suppress(ValueError, OverflowError):
            moment = datetime.fromisoformat(text)
            if zone and not moment.tzinfo:
                moment = moment.replace(tzinfo=zone)
            return moment.timestamp()
    written, clock = _split(text)
    if clock and (suffix := (clock[6] or "").upper()):
        zone = UTC if suffix == "Z" else zone_in("UTC" + suffix if suffix[0] in "+-" else suffix)
    with suppress(ValueError, OverflowError):
        seconds = _seconds(clock) if clock else 0.0
        if clock and not written:
            return seconds
        if day := _day(written, day_first):
            midnight = datetime(day.year, day.month, day.day, tzinfo=zone)
            return (midnight + timedelta(seconds=seconds)).timestamp()
    raise InputError(f"{text[:40]!r} is not a date or time; write it like 2024-01-31 14:05:00")


def before(limit: float, month: str, day: str, clock: str) -> float:
    """A time that has no year, in the last year that puts it no later than a day after `limit`."""
    year = datetime.fromtimestamp(limit).year
    seconds = epoch(f"{day} {month} {year} {clock}", True)
    return seconds if seconds <= limit + DAY else epoch(f"{day} {month} {year - 1} {clock}", True)


def next_at(time_of_day: float, earliest: float) -> float:
    """The first such moment from `earliest` on: in local time, if that is a date."""
    if earliest < FIRST_EPOCH:
        return time_of_day + DAY * math.ceil((earliest - time_of_day) / DAY)
    after = datetime.fromtimestamp(earliest)
    moment = datetime(after.year, after.month, after.day) + timedelta(seconds=time_of_day)
    return (moment if moment >= after else moment + timedelta(days=1)).timestamp()


def steps_back(step: Any) -> Any:
    """Whether a step in time, or each of an array, is like that when summer time ends."""
    return (step >= -_HOUR - _DISORDER) & (step < -_DISORDER)


def second_time_round(seconds: float, previous: float) -> float:
    """In the hour that comes twice, a local time that seems to step back is the second one."""
    if FIRST_EPOCH < seconds < LAST_EPOCH and steps_back(seconds - previous):
        return datetime.fromtimestamp(seconds).replace(fold=1).timestamp()
    return seconds


def checked(seconds: float) -> float:
    if not -LAST_EPOCH / 10 < seconds < LAST_EPOCH:
        raise InputError(f"{seconds:g} is not a time in seconds, or a count since 1970")
    return seconds


def from_counts(counts: Floats) -> Floats:
    for _ in range(3):
        counts = np.where((counts >= LAST_EPOCH) & (counts < LAST_COUNT), counts / 1000, counts)
    return counts


def is_serial(days: float) -> bool:
    return _SERIALS[0] <= days < _SERIALS[1]


def from_serial(days: float, zone: tzinfo | None) -> float:
    if math.isnan(days):
        return days
    if not is_serial(days):
        raise InputError(f"{days:g} is not a spreadsheet's date")
    origin = datetime(1899, 12, 30, tzinfo=zone)
    return (origin + timedelta(seconds=round(days * DAY, 3))).timestamp()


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
