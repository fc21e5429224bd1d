"""`stabilize`: a whole series at once.

With delays, the result is what `TimedDecoder` would decide, with each change dated back to where
it began.
"""

import math
import sys
from datetime import UTC
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unflap.arrays import Floats
from unflap.decoding.offline import viterbi
from unflap.decoding.series import certain_labels
from unflap.decoding.transitions import MAX_STATES, as_floats
from unflap.errors import InputError
from unflap.stabilizing.settings import (
    Markov,
    Settings,
    checked,
    column_of,
    from_logs,
    has_delays,
    name_labels,
    read_rule,
)

_OFF_WORDS = ("off", "false", "no", "0")  # each sorts before its opposite


def stabilize(readings: ArrayLike, times: Any = None, **settings: Unpack[Settings]) -> Any:
    """A stable label for each reading: an array, or a pandas Series if pandas came in.

    `readings` are scores (T,), class probabilities (T, K) or class names (T,), with NaN or None
    where one is missing. `times` are seconds or datetimes, and default to a pandas index of times.
    `on_after` and `off_after` are how long sure readings take to make a change: seconds, "2m" or a
    timedelta, or without times a number of readings. `Settings` lists the rest.
    """
    given = checked(settings)
    pandas = sys.modules.get("pandas")
    if not pandas or not isinstance(readings, pandas.Series | pandas.DataFrame):
        return _stabilize(readings, times, given)
    frame: Any = readings
    if times is None and frame.index.dtype.kind in "mM":
        times = frame.index
    if frame.ndim == 2 and frame.shape[1] > 1:
        given.setdefault("labels", frame.columns.tolist())
    values = frame.to_numpy()
    if values.dtype == object:
        values = frame.to_numpy(object, na_value=None)
    result = _stabilize(values, times, given)
    return pandas.Series(result, frame.index, name=frame.name if frame.ndim == 1 else None)


def _stabilize(readings: ArrayLike, times: Any, given: dict[str, Any]) -> NDArray[Any]:
    table = _as_table(readings, given)
    count, width = table.shape
    labels = name_labels(given, width)
    if "transitions" in given:
        markov = Markov(given, len(labels))
        path = viterbi(markov.costs(table, first=True), markov.transitions)
    else:
        weighing, delays = read_rule(given, labels, width, timed=times is not None)
        timed = times is not None and has_delays(given)
        table = from_logs(table) if given.get("log") else table
        seconds = _durations(times, count) if timed else np.empty(0)
        path = certain_labels(table, seconds, weighing, delays)
    if "labels" not in given:
        return path
    mixed = len(set(map(type, labels))) > 1
    names: NDArray[Any] = np.array(labels, object if mixed else None)[path]
    return names


def _as_table(readings: ArrayLike, given: dict[str, Any]) -> Floats:
    """(T, 1) scores or (T, K) classes. Labels that the readings imply are put into `given`."""
    try:
        values = np.asarray(readings)
    except ValueError:
        raise InputError("readings must all have the same length") from None
    if values.ndim not in (1, 2) or not 0 < math.prod(values.shape[1:]) <= MAX_STATES:
        raise InputError(f"readings must be shaped (T,) or (T, classes), found {values.shape}")
    if values.ndim == 1 and (values.dtype.kind in "OU" or len(given.get("labels", ())) > 2):
        # From the list itself, because among words numpy turns NaN into one.
        items = list(readings) if isinstance(readings, list | tuple) else values.tolist()
        names = {item for item in set(items) if item is not None and item == item}
        if any(isinstance(name, str) for name in names) or len(given.get("labels", ())) > 2:
            return _one_hot(items, names, given)
    if values.dtype == bool and values.ndim == 1:
        given.setdefault("labels", [False, True])
    table = as_floats("readings", values)
    return table if table.ndim == 2 else table[:, np.newaxis]


def _one_hot(items: list[Any], names: set[Any], given: dict[str, Any]) -> Floats:
    if "labels" not in given:
        found = sorted(names, key=str)
        given["labels"] = found * 2 if len(found) == 1 else found  # the decoder needs two
        given["unordered"] = str(found[0]).lower() not in _OFF_WORDS
    labels = given["labels"]
    columns = {name: column_of(name, labels) for name in sorted(names, key=str)}
    rows = np.vstack([np.eye(len(labels)), np.full(len(labels), np.nan)])
    return rows[[columns.get(item, -1) for item in items]]


def _durations(times: Any, count: int) -> Floats:
    """The seconds for which each reading stands. Nothing is known of the time after the last."""
    zoned = getattr(getattr(times, "dtype", None), "tz", None)
    stamps = np.asarray(times, times.dtype.base if zoned else None)  # pandas then gives UTC
    if stamps.shape != (count,):
        raise InputError(f"times must be {count} long, like the readings, found {stamps.shape}")
    seconds = np.zeros(count)
    try:
        if stamps.dtype == object and all(getattr(stamp, "tzinfo", None) for stamp in stamps):
            stamps = np.array([stamp.astimezone(UTC) for stamp in stamps])
        gaps = stamps[1:] - stamps[:-1] if stamps.dtype.kind != "u" else np.diff(stamps * 1.0)
        if gaps.dtype == object and all(hasattr(gap, "total_seconds") for gap in gaps):
            gaps = np.array([gap.total_seconds() for gap in gaps])
        seconds[:-1] = gaps / np.timedelta64(1, "s") if gaps.dtype.kind == "m" else gaps
    except (TypeError, ValueError):
        raise InputError(f"times must be numbers or datetimes, found {stamps[:3]}") from None
    if count and not 0 <= seconds.min() <= seconds.max() < np.inf:
        at = int(np.argmin((seconds >= 0) & (seconds < np.inf)))
        raise InputError(f"times must be in order, but {stamps[at + 1]} follows {stamps[at]}")
    return seconds
