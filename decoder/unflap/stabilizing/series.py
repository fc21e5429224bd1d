"""`stabilize`: a whole series at once.

With delays, the result is what `TimedDecoder` would decide, with each change dated back to where
it began.
"""

import sys
from itertools import pairwise
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from unflap.arrays import Flags, Floats, Ints
from unflap.decoding.offline import viterbi
from unflap.decoding.series import certain_labels
from unflap.errors import InputError
from unflap.stabilizing.readings import (
    as_stamps,
    as_table,
    check_aligned,
    durations,
    index_of_times,
    is_pandas,
)
from unflap.stabilizing.settings import (
    Markov,
    Settings,
    checked,
    from_logs,
    has_delays,
    name_labels,
    read_rule,
)

_ONE_SERIES = np.empty(0, np.bool_)


def stabilize(readings: ArrayLike, times: Any = None, **settings: Unpack[Settings]) -> Any:
    """A stable label for each reading: an array, or a pandas Series if pandas came in.

    `readings` are scores (T,), class probabilities (T, K) or class names (T,), with NaN or None
    where one is missing. `times` are seconds or datetimes, and default to a pandas index of times.
    `on_after` and `off_after` are how long sure readings take to make a change: seconds, "2m" or a
    timedelta, or without times a number of readings. `Settings` lists the rest.
    """
    given = checked(settings)
    data: Any = readings
    check_aligned(data, times)
    table = as_table(data, given)
    if times is None and is_pandas(data):
        times = index_of_times(data)
    seconds = None if times is None else _ordered_durations(times, len(table))
    labels = named(decode(table, seconds, given), given)
    if not is_pandas(data):
        return labels
    name = data.name if data.ndim == 1 else None
    return sys.modules["pandas"].Series(labels, data.index, name=name, copy=False)


def decode(
    table: Floats, seconds: Floats | None, given: dict[str, Any], opens: Flags = _ONE_SERIES
) -> Ints:
    """Each reading's label, as a number. `opens` marks where each of several series begins."""
    count, width = table.shape
    labels = name_labels(given, width)
    if "transitions" in given:
        markov = Markov(given, len(labels))
        bounds = pairwise([0, *np.flatnonzero(opens)[1:], count])
        costs = (markov.costs(table[start:stop], first=True) for start, stop in bounds)
        paths = [viterbi(series, markov.transitions) for series in costs]
        return paths[0] if len(paths) == 1 else np.concatenate(paths)
    weighing, delays = read_rule(given, labels, width, timed=seconds is not None)
    if seconds is None or not has_delays(given):
        seconds = np.empty(0)
    if given.get("log"):
        table = from_logs(table)
    return certain_labels(table, seconds, weighing, delays, opens)


def named(path: Ints, given: dict[str, Any]) -> NDArray[Any]:
    if "labels" not in given:
        return path
    labels = given["labels"]
    is_mixed = len(set(map(type, labels))) > 1
    names: NDArray[Any] = np.array(labels, object if is_mixed else None)[path]
    return names


def _ordered_durations(times: Any, count: int) -> Floats:
    seconds = durations(as_stamps(times, count))
    if count and not 0 <= seconds.min() <= seconds.max() < np.inf:
        at = int(np.argmin((seconds >= 0) & (seconds < np.inf)))
        earlier, later = np.asarray(times)[at : at + 2]
        raise InputError(
            f"times must be in order, but {later} follows {earlier}; "
            "sort them, or for several ids use unflap.episodes(..., by=)"
        )
    return seconds
