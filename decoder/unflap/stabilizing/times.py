"""Times, as people have them, made into seconds."""

from datetime import UTC, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Floats
from unflap.errors import InputError

ALIKE_TIMES = "times must be all numbers or all datetimes, with a zone for all or for none"
_LAST_EPOCH = 1e11  # seconds; a larger count since 1970 is in a smaller unit
_TICKS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def index_of_times(data: Any) -> Any:
    """A pandas object's index if that holds times, or else None."""
    index = data.index
    if index.nlevels > 1 and any(dtype.kind in "mM" for dtype in index.dtypes):
        raise InputError(
            f"the index has the levels {list(index.names)}, which may hold several series; "
            "name them to unflap.episodes(values, times, by=)"
        )
    if index.dtype.kind in "mM":
        return index
    return None


def as_stamps(times: Any, count: int) -> NDArray[Any]:
    """(T,) times that numpy can subtract: numbers of seconds, datetimes or timedeltas."""
    dtype = getattr(times, "dtype", None)
    if dtype is not None and getattr(dtype, "tz", None):
        stamps = np.asarray(times, dtype.base)  # pandas then gives UTC
    else:
        stamps = np.asarray(times)
    if stamps.shape != (count,):
        raise InputError(f"times must be {count} long, like the readings, found {stamps.shape}")
    if not count:
        return stamps
    if isinstance(stamps[0], str):
        raise InputError(
            f"times must be numbers or datetimes, found the text {str(stamps[0])!r}; "
            "convert them, as pandas.to_datetime does"
        )
    if stamps.dtype == object:
        stamps = _since_the_first(stamps.tolist())
    if stamps.dtype.kind in "mM":
        return stamps
    if stamps.dtype.kind not in "iuf":
        raise InputError(f"times must be numbers or datetimes, found {stamps[:3]}")
    if stamps[0] > _LAST_EPOCH:
        raise InputError(f"times must be in seconds, but {stamps[0]} is in a smaller unit")
    return stamps.astype(np.float64, copy=False)


def _since_the_first(times: list[Any]) -> NDArray[Any]:
    try:
        if all(getattr(time, "tzinfo", None) for time in times):
            times = [time.astimezone(UTC) for time in times]  # or summer time would be ignored
        spans = [time - times[0] for time in times]
        if isinstance(spans[0], timedelta):
            return np.array(spans, "m8[us]")
        return np.array(spans, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{ALIKE_TIMES}, found {times[:3]}") from None


def pauses(stamps: NDArray[Any]) -> Floats:
    """The seconds from each reading to the next. Nothing is known of the time after the last."""
    seconds = np.empty(len(stamps))
    seconds[-1:] = 0.0
    ticks_per_second = _ticks_per_second(stamps)
    if ticks_per_second:  # numpy is several times slower with datetimes than with integers
        ticks = stamps.view(np.int64)
        np.subtract(ticks[1:], ticks[:-1], out=seconds[:-1])
        seconds /= ticks_per_second
    else:
        seconds[:-1] = in_seconds(stamps[1:] - stamps[:-1])
    return seconds


def _ticks_per_second(stamps: NDArray[Any]) -> float | None:
    """For datetimes in a usual unit, of which none is missing."""
    if stamps.dtype.kind not in "mM" or not stamps.dtype.isnative:
        return None
    unit, step = np.datetime_data(stamps.dtype)
    has_missing = stamps.view(np.int64).min(initial=0) == np.iinfo(np.int64).min
    if has_missing or step != 1:
        return None
    return _TICKS_PER_SECOND.get(unit)


def in_seconds(spans: NDArray[Any]) -> Floats:
    """Of differences between stamps."""
    if spans.dtype.kind == "m":
        spans = spans / np.timedelta64(1, "s")
    return spans


def span_in_seconds(span: Any) -> float:
    """Of the difference between two times."""
    if isinstance(span, timedelta):
        return span.total_seconds()
    if isinstance(span, np.timedelta64):
        return float(span / np.timedelta64(1, "s"))
    return float(span)
