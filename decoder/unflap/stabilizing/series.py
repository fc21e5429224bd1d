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
from unflap.stabilizing.markov import Markov
from unflap.stabilizing.readings import as_table, check_aligned, from_logs, is_pandas
from unflap.stabilizing.settings import CheckedSettings, Settings
from unflap.stabilizing.times import as_stamps, index_of_times, pauses

_ONE_SERIES = np.empty(0, np.bool_)


def stabilize(readings: ArrayLike, times: Any = None, **settings: Unpack[Settings]) -> Any:
    """A stable label for each reading: an array, or a pandas Series if pandas came in.

    `readings` are scores (T,), class probabilities (T, K) or class names (T,), with NaN or None
    where one is missing. `times` are seconds or datetimes, and default to a pandas index of times.
    `on_after` and `off_after` are how long sure readings take to make a change: seconds, "2m" or a
    timedelta, or without times a number of readings. `Settings` lists the rest.

    Words for off and on count as False and True do. Readings that could mean two things raise
    `InputError`, which names the setting that tells them apart.

    With `transitions`, the readings are likelihoods, and the result is the likeliest path. A
    likelihood of 0 counts as a thousandth of the next lowest; with `log`, -inf is taken literally.
    """
    checked = CheckedSettings.of(settings)
    data: Any = readings
    check_aligned(data, times)
    table = as_table(data, checked)
    if times is None and is_pandas(data):
        times = index_of_times(data)
    seconds = None
    if times is not None:
        seconds = _ordered_pauses(times, len(table))
    labels = named(decode(table, seconds, checked), checked)
    if not is_pandas(data):
        return labels
    name = data.name if data.ndim == 1 else None
    return sys.modules["pandas"].Series(labels, data.index, name=name, copy=False)


def decode(
    table: Floats, seconds: Floats | None, settings: CheckedSettings, opens: Flags = _ONE_SERIES
) -> Ints:
    """Each reading's label, as a number. `opens` marks where each of several series begins."""
    if settings.transitions is not None:
        return _likeliest_paths(table, settings, opens)
    width = table.shape[1]
    delays = settings.delays(width, has_times=seconds is not None)
    weighing = settings.weighing(width)
    if seconds is None or not settings.has_delays:
        seconds = np.empty(0)
    if settings.log:
        table = from_logs(table)
    return certain_labels(table, seconds, weighing, delays, opens)


def _likeliest_paths(table: Floats, settings: CheckedSettings, opens: Flags) -> Ints:
    count, width = table.shape
    markov = Markov(settings, len(settings.labels_for(width)))
    paths = []
    for start, stop in pairwise([0, *np.flatnonzero(opens)[1:], count]):
        costs = markov.costs(table[start:stop], is_start=True)
        paths.append(viterbi(costs, markov.transitions))
    if len(paths) == 1:
        return paths[0]
    return np.concatenate(paths)


def named(path: Ints, settings: CheckedSettings) -> NDArray[Any]:
    """The labels that the path's numbers stand for."""
    labels = settings.labels
    if labels is None:
        return path
    has_mixed_types = len(set(map(type, labels))) > 1
    names: NDArray[Any] = np.array(labels, object if has_mixed_types else None)[path]
    return names


def _ordered_pauses(times: Any, count: int) -> Floats:
    seconds = pauses(as_stamps(times, count))
    if count and not 0 <= seconds.min() <= seconds.max() < np.inf:
        row = int(np.argmin((seconds >= 0) & (seconds < np.inf)))
        earlier, later = np.asarray(times)[row : row + 2]
        raise InputError(
            f"times must be in order, but {later} follows {earlier}; "
            "sort them, or for several ids use unflap.episodes(..., by=)"
        )
    return seconds
