"""Readings and times, as people have them, made into arrays.

Almost anything can be cast to floats and decoded, and the result looks plausible. So what could
mean two things is refused here, with the setting that tells them apart.
"""

import math
import re
import sys
from datetime import UTC, date, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Floats
from unflap.decoding.transitions import MAX_STATES, as_floats
from unflap.errors import InputError
from unflap.stabilizing.settings import (
    ALIKE_TIMES,
    NO_STATE,
    ONE_COLUMN,
    OPPOSITES,
    ROUNDED,
    check_probability,
    column_of,
    numbers_name_classes,
    says_what_numbers_are,
    score_or_class,
    takes_probabilities,
)

_KEY_COLUMN = re.compile(r"(.*[ _])?id|time|timestamp|ts", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
_PROBED_ROWS = 32
_LAST_EPOCH = 1e11  # seconds; a larger count since 1970 is in a smaller unit


def is_pandas(data: object) -> bool:
    pandas = sys.modules.get("pandas")  # whoever has one of its objects has imported it
    return pandas is not None and isinstance(data, pandas.Series | pandas.DataFrame)


def index_of_times(data: Any) -> Any:
    """A pandas object's, or None."""
    if data.index.nlevels > 1 and any(dtype.kind in "mM" for dtype in data.index.dtypes):
        raise InputError(
            f"the index has the levels {list(data.index.names)}, which may hold several series; "
            "name them to unflap.episodes(values, times, by=)"
        )
    return data.index if data.index.dtype.kind in "mM" else None


def check_aligned(data: Any, column: Any) -> None:
    """pandas would pair the rows of two objects by their index, and numpy by their places."""
    if not (is_pandas(data) and is_pandas(column)) or column.index.equals(data.index):
        return
    if len(column) == len(data) and column.index.isin(data.index).all():
        raise InputError(
            "the readings are in another order than their times or ids; sort them alike"
        )


def as_table(readings: Any, given: dict[str, Any]) -> Floats:
    """(T, 1) scores or (T, K) classes. Labels that the readings imply are put into `given`."""
    values = _from_pandas(readings, given) if is_pandas(readings) else _as_array(readings)
    if values.ndim not in (1, 2) or not 0 < math.prod(values.shape[1:]) <= MAX_STATES:
        raise InputError(f"readings must be shaped (T,) or (T, classes), found {values.shape}")
    if values.dtype.kind not in "biufOUT":
        raise InputError(f"readings must be numbers or names, found {values.dtype}")
    if values.ndim == 2 and values.shape[1] > 1:
        return _from_rows(values, given)
    return _from_column(values.ravel(), given)


def _from_pandas(data: Any, given: dict[str, Any]) -> NDArray[Any]:
    if data.ndim == 2 and data.shape[1] > 1:
        _check_columns(data)
        given.setdefault("labels", data.columns.tolist())
    values: NDArray[Any] = data.to_numpy()
    if values.dtype == object:
        values = data.to_numpy(object, na_value=None)
    return values


def _check_columns(table: Any) -> None:
    """Each column must be a class."""
    if not table.columns.is_unique:
        raise InputError("two columns have the same name, so they cannot be the labels")
    for name, dtype in table.dtypes.items():
        if dtype.kind in "mM" or _KEY_COLUMN.fullmatch(str(name)):
            raise InputError(f"the column {name!r} is not a class's probability; {ONE_COLUMN}")


def _as_array(readings: Any) -> NDArray[Any]:
    if isinstance(readings, np.ma.MaskedArray):
        return np.where(readings.mask, None, readings.data)  # type: ignore[call-overload,no-any-return]
    try:
        values = np.asarray(readings)
    except ValueError:
        raise InputError("readings must all have the same length") from None
    if values.dtype.kind == "U":  # among words, numpy turns NaN and numbers into words
        return np.asarray(readings, object)
    return values


def _from_rows(values: NDArray[Any], given: dict[str, Any]) -> Floats:
    if values.dtype.kind in "OT":
        for cell in values.flat:
            if isinstance(cell, str | date):
                raise InputError(f"{cell!r} is not a class's probability; {ONE_COLUMN}")
    table = as_floats("readings", values)
    if table.size and takes_probabilities(given):
        for extreme in np.fmin.reduce(table, None), np.fmax.reduce(table, None):
            check_probability(extreme)
        # Two ids pass for probabilities, but a class that is certain leaves nothing to the others.
        for at, column in enumerate(table.T):
            if _are_whole(column) and (table[column == 1].sum(axis=1) > 1 + ROUNDED).any():
                raise InputError(
                    f"column {at} holds only 0 and 1, like ids; {ONE_COLUMN}. "
                    "If the classes are scored apart, give scale=1"
                )
    return table


def _from_column(values: NDArray[Any], given: dict[str, Any]) -> Floats:
    has_many_labels = len(given.get("labels", ())) > 2
    if values.dtype.kind in "OT" or has_many_labels:
        items = values.tolist()
        names = _names_among(items)
        if has_many_labels or any(isinstance(name, str) for name in names):
            return _one_hot(items, names, given)
        if names and all(isinstance(name, bool) for name in names):
            given.setdefault("labels", [False, True])
    if values.dtype == bool:
        given.setdefault("labels", [False, True])
    scores = as_floats("readings", values)
    if numbers_name_classes(given) and np.isin(scores[~np.isnan(scores)], given["labels"]).all():
        return _one_hot(scores.tolist(), set(given["labels"]), given)
    if not says_what_numbers_are(given) and _are_whole(scores):
        others = scores[(scores < 0) | (scores > 1)]
        if len(others):
            raise score_or_class(others[0])
    return scores[:, np.newaxis]


def _are_whole(numbers: Floats) -> bool:
    # The first few mostly settle it.
    return not any((np.floor(part) < part).any() for part in (numbers[:_PROBED_ROWS], numbers))


def _names_among(items: list[Any]) -> set[Any]:
    try:
        return {item for item in set(items) if item is not None and item == item}
    except TypeError as error:
        raise InputError(f"readings must be numbers or names: {error}") from None


def _one_hot(items: list[Any], names: set[Any], given: dict[str, Any]) -> Floats:
    if "labels" not in given:
        given["labels"] = _implied_labels(names)
        given["unordered"] = True
    labels = given["labels"]
    states = [name for name in names if name in labels or name not in NO_STATE]
    columns = {name: column_of(name, labels) for name in sorted(states, key=str)}
    rows = np.vstack([np.eye(len(labels)), np.full(len(labels), np.nan)])
    return rows[[columns.get(item, -1) for item in items]]


def _implied_labels(names: set[Any]) -> list[Any]:
    labels = sorted(names, key=str)
    states = [name for name in labels if name not in NO_STATE]
    words = {str(state).lower() for state in states}
    numbers = sorted(filter(_NUMBER.fullmatch, words))
    if words and any(words <= {*pair} for pair in OPPOSITES):
        if len(words) < len(states):
            raise InputError(
                f"the readings spell on or off in several ways, {states}; "
                "make them alike, as str.lower does"
            )
        labels = states  # beside on and off, "unavailable" is no third state
    elif 2 * len(numbers) > len(words):
        raise InputError(
            f"the readings are text, but hold numbers such as {numbers[0]!r}; convert them, as "
            "pandas.to_numeric(errors='coerce') does, or give labels= if they are classes"
        )
    return labels * 2 if len(labels) == 1 else labels  # the decoder needs two


def as_stamps(times: Any, count: int) -> NDArray[Any]:
    """(T,) times that numpy can subtract: numbers of seconds, datetimes or timedeltas."""
    zoned = getattr(getattr(times, "dtype", None), "tz", None)
    stamps = np.asarray(times, times.dtype.base if zoned else None)  # pandas then gives UTC
    if stamps.shape != (count,):
        raise InputError(f"times must be {count} long, like the readings, found {stamps.shape}")
    if count and isinstance(stamps[0], str):
        raise InputError(
            f"times must be numbers or datetimes, found the text {str(stamps[0])!r}; "
            "convert them, as pandas.to_datetime does"
        )
    if stamps.dtype == object and count:
        stamps = _since_the_first(stamps.tolist())
    if stamps.dtype.kind in "mM" or not count:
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
        return np.array(spans, "m8[us]" if isinstance(spans[0], timedelta) else np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{ALIKE_TIMES}, found {times[:3]}") from None


def durations(stamps: NDArray[Any]) -> Floats:
    """The seconds for which each reading stands. Nothing is known of the time after the last."""
    seconds = np.zeros(len(stamps))
    seconds[:-1] = in_seconds(stamps[1:] - stamps[:-1])
    return seconds


def in_seconds(spans: NDArray[Any]) -> Floats:
    """Of differences between stamps."""
    return spans / np.timedelta64(1, "s") if spans.dtype.kind == "m" else spans
