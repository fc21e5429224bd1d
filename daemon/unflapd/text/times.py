"""Moments as text."""

from datetime import UTC, datetime
from functools import lru_cache


@lru_cache(maxsize=64)  # a batch's frames share their time
def timestamp(time: float) -> str:
    """For programs: "2026-03-01T08:15:00.250Z"."""
    written = datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")
    return written.removesuffix("+00:00") + "Z"


def local_time(time: float) -> str:
    """For people, in this machine's zone: "2026-03-01 09:15:00"."""
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"
