"""The time that a device puts on a reading, as seconds since 1970."""

from datetime import datetime

from unflapd.payloads.text import NUMBER

FIRST_EPOCH = 1e8  # 1973: anything smaller counts from something else
LAST_EPOCH = 1e11  # the year 5138: anything larger is in a smaller unit
LAST_COUNT = 1e20  # the same year in nanoseconds


def seconds_of(ts: int | float | str | None, declared: bool) -> float | None:
    """Seconds, from an ISO 8601 date or a count since 1970. None for anything else.

    A number before FIRST_EPOCH may be a frame counter or an uptime in any unit. It is taken as
    seconds only if the source has `declared` it a time, with `time_field`.
    """
    if isinstance(ts, str):
        seconds = _from_text(ts.strip())
    elif ts is None or isinstance(ts, bool):
        return None
    else:
        seconds = from_count(ts)
    # Dates are held to the range of counts, so that a result reads as itself again.
    if seconds is None or not 0 <= seconds < LAST_EPOCH:
        return None
    if seconds < FIRST_EPOCH and not declared:
        return None
    return float(seconds)


def from_count(count: float) -> float:
    """Seconds, from a count since the epoch in seconds, milli-, micro- or nanoseconds."""
    while LAST_EPOCH <= count < LAST_COUNT:
        count /= 1000
    return count


def _from_text(text: str) -> float | None:
    if NUMBER.fullmatch(text):
        return from_count(float(text))
    try:
        # Python takes only a capital Z, and a date without a zone as local.
        return datetime.fromisoformat(text.upper()).timestamp()
    except (ValueError, OverflowError, OSError):
        return None
