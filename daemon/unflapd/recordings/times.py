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
# The years 2000 to 2099, as spreadsheets number their days.
_FIRST_SERIAL = 36526
_LAST_SERIAL = 73051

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
    r"(?:T|(?<![\d:]))(?P<hour>\d\d?):(?P<minute>\d\d?)"
    r"(?::(?P<second>\d\d?)(?:[.,](?P<fraction>\d+))?)?\s*(?P<half_day>[ap]m)?"
    rf"\s*(?P<zone>Z|(?:UTC|GMT)?[-+]\d\d?(?::?\d\d)?|UTC|GMT|{_ABBREVIATIONS})?(?![\d:])"
    r"(?:(?<=[-+]\d{4}) \([^()]*\))?",  # JavaScript adds the zone's name
    re.IGNORECASE,
)
# As in file names, which cannot hold a colon: 2027-01-04_09-00-00 and 20270104090000.
_FILE_NAME = re.compile(
    r"(?P<year>\d{4})(?P<dash>[-_]?)(?P<month>\d\d)(?P=dash)(?P<day>\d\d)[-_T ]?"
    r"(?P<hour>\d\d)(?P<colon>[-_.]?)(?P<minute>\d\d)(?P=colon)(?P<second>\d\d)"
    r"(?:[-_.,](?P<fraction>\d{3,9}))?(?P<zone>Z?)",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.IGNORECASE)
_DATE = re.compile(r"(\d{1,4}|[a-z]{3,9})[-/.\s]+(\w{1,9})[-/.,\s]+(\d{2,4}|\d)", re.IGNORECASE)
_CLEAR_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST_FORMATS = ("%d %m %Y", "%d %m %y")
_MONTH_FIRST_FORMATS = ("%m %d %Y", "%m %d %y")


def is_time(text: str) -> bool:
    """Whether it is a date, a time of day, or both."""
    date_text, clock = _split(text)
    if not date_text:
        return clock is not None
    return bool(_read_date(date_text, day_first=True) or _read_date(date_text, day_first=False))


def has_date(text: str) -> bool:
    date_text, _ = _split(text)
    return bool(date_text)


def has_clock(text: str) -> bool:
    _, clock = _split(text)
    return clock is not None


def is_ambiguous(text: str) -> bool:
    """Whether day and month could be either way round, as in 01/02/2024."""
    date_text, _ = _split(text)
    one_way = _read_date(date_text, day_first=True)
    other_way = _read_date(date_text, day_first=False)
    return bool(one_way and other_way and one_way != other_way)


def day_comes_first(texts: Iterable[str]) -> bool | None:
    """The only order in which every date exists, else the one that keeps them closest.

    None if neither order is better.
    """
    telling = set()  # the dates for which the order matters
    for text in texts:
        date_text, _ = _split(text)
        if _read_date(date_text, day_first=True) != _read_date(date_text, day_first=False):
            telling.add(date_text)
    with_day_first = _misfit(telling, day_first=True)
    with_month_first = _misfit(telling, day_first=False)
    if with_day_first == with_month_first:
        return None
    return with_day_first < with_month_first


def _misfit(date_texts: set[str], day_first: bool) -> tuple[int, timedelta]:
    """How many of the dates do not exist in this order, and how far apart the others lie."""
    dates = list(filter(None, (_read_date(text, day_first) for text in date_texts)))
    impossible = len(date_texts) - len(dates)
    if not dates:
        return impossible, timedelta()
    return impossible, max(dates) - min(dates)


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
        if named["sign"] == "-":
            offset = -offset
        return timezone(offset)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(f"there is no time zone {named[0]!r}") from None


def from_iso(text: str, zone: tzinfo | None = None) -> float | None:
    """None unless it is like 2027-01-04T09:00. Most times are, and need no further look."""
    # Python would also take 2027-01-04_09-00-00, as nine o'clock in the zone -00:00.
    if text[4:5] != "-" or text[13:14] not in ("", ":"):
        return None
    try:
        moment = datetime.fromisoformat(text)
        if zone and not moment.tzinfo:
            moment = moment.replace(tzinfo=zone)
        return moment.timestamp()
    except (ValueError, OverflowError):
        return None


def epoch(text: str, day_first: bool = True, zone: tzinfo | None = None) -> float:
    """Seconds since the epoch; for a time with no date, since midnight.

    `zone` is for a time that gives none itself.
    """
    seconds = from_iso(text, zone)
    if seconds is not None:
        return seconds
    date_text, clock = _split(text)
    if clock and clock["zone"]:
        zone = _zone_after_clock(clock["zone"].upper())
    try:
        seconds = 0.0
        if clock:
            seconds = _since_midnight(clock)
            if not date_text:
                return seconds
        day = _read_date(date_text, day_first)
        if day:
            midnight = datetime(day.year, day.month, day.day, tzinfo=zone)
            return (midnight + timedelta(seconds=seconds)).timestamp()
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{text[:40]!r} is not a date or time; write it like 2024-01-31 14:05:00")


def unambiguous_epoch(text: str, zone: tzinfo | None = None) -> float:
    """As `epoch`, where there are no other dates to tell the day from the month."""
    seconds = from_iso(text, zone)
    if seconds is not None:
        return seconds
    if is_ambiguous(text):
        raise InputError(f"{text} could be day/month or month/day; write it like 2024-01-31")
    date_text, _ = _split(text)
    day_first = _read_date(date_text, day_first=True) is not None
    return epoch(text, day_first, zone)


def guess_year(limit: float, month: str, day: str, clock: str) -> float:
    """A time that has no year, in the last year that puts it no later than a day after `limit`."""
    year = datetime.fromtimestamp(limit).year
    seconds = epoch(f"{day} {month} {year} {clock}")
    if seconds <= limit + DAY:
        return seconds
    return epoch(f"{day} {month} {year - 1} {clock}")


def next_at(time_of_day: float, earliest: float) -> float:
    """The first such moment from `earliest` on: in local time, if that is a date."""
    if earliest < FIRST_EPOCH:
        return time_of_day + DAY * math.ceil((earliest - time_of_day) / DAY)
    after = datetime.fromtimestamp(earliest)
    moment = datetime(after.year, after.month, after.day) + timedelta(seconds=time_of_day)
    if moment < after:
        moment += timedelta(days=1)
    return moment.timestamp()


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
    """As `from_count`, for an array."""
    for _ in range(3):
        counts = np.where((counts >= LAST_EPOCH) & (counts < LAST_COUNT), counts / 1000, counts)
    return counts


def is_serial(days: float) -> bool:
    """Whether a spreadsheet may have written a date as this number."""
    return _FIRST_SERIAL <= days < _LAST_SERIAL


def from_serial(days: float, zone: tzinfo | None) -> float:
    if math.isnan(days):
        return days
    if not is_serial(days):
        raise InputError(f"{days:g} is not a spreadsheet's date")
    origin = datetime(1899, 12, 30, tzinfo=zone)
    return (origin + timedelta(seconds=round(days * DAY, 3))).timestamp()


def _split(text: str) -> tuple[str, re.Match[str] | None]:
    """The date as it is written, or "", and the time of day."""
    stamp = _FILE_NAME.fullmatch(text)
    if stamp:
        parts = stamp.groupdict("0")
        text = "{year}-{month}-{day} {hour}:{minute}:{second}.{fraction}{zone}".format_map(parts)
    clock = _CLOCK.search(text)
    if clock:
        text = text[: clock.start()] + text[clock.end() :]
    return text.strip(" -,_\N{EN DASH}"), clock


def _zone_after_clock(suffix: str) -> tzinfo | None:
    if suffix == "Z":
        return UTC
    if suffix.startswith(("+", "-")):
        return zone_in("UTC" + suffix)
    return zone_in(suffix)


def _since_midnight(clock: re.Match[str]) -> float:
    hour = int(clock["hour"])
    minute = int(clock["minute"])
    second = int(clock["second"] or 0)
    if hour > 24 or minute > 59 or second > 60:
        raise ValueError("no such time of day")
    if clock["half_day"]:
        hour %= 12
        if clock["half_day"].lower() == "pm":
            hour += 12
    fraction = float(f"0.{clock['fraction'] or 0}")
    return _HOUR * hour + 60 * minute + second + fraction


@lru_cache(1024)
def _read_date(text: str, day_first: bool) -> date | None:
    parts = _DATE.fullmatch(_WEEKDAY.sub("", text).strip(" ,."))
    if not parts:
        return None
    formats = _MONTH_FIRST_FORMATS
    if day_first or "." in text:  # nobody writes 01.31.2024
        formats = _DAY_FIRST_FORMATS
    for date_format in (*_CLEAR_FORMATS, *formats):
        with suppress(ValueError):
            return datetime.strptime(" ".join(parts.groups()), date_format).date()
    return None
