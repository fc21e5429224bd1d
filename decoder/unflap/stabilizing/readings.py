"""Readings, as people have them, made into numbers.

Almost anything can be cast to floats and decoded, and the result looks plausible. So what could
mean two things is refused here, with the setting that tells them apart.
"""

import math
import re
import sys
from collections.abc import Collection
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Floats
from unflap.decoding.transitions import MAX_STATES, ROUNDED, as_floats
from unflap.errors import InputError
from unflap.stabilizing.settings import CheckedSettings
from unflap.stabilizing.words import SwitchWords, as_switch, column_of, is_missing

_ONE_COLUMN = "pass one column of readings, and for several ids use unflap.episodes(..., by=)"
_KEY_COLUMN = re.compile(r"(.*[ _])?id|time|timestamp|ts", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
_PROBED_ROWS = 32


def is_pandas(data: object) -> bool:
    pandas = sys.modules.get("pandas")  # whoever has one of its objects has imported it
    return pandas is not None and isinstance(data, pandas.Series | pandas.DataFrame)


def check_aligned(data: Any, column: Any) -> None:
    """pandas would pair the rows of two objects by their index, and numpy by their places."""
    if not (is_pandas(data) and is_pandas(column)) or column.index.equals(data.index):
        return
    if len(column) == len(data) and column.index.isin(data.index).all():
        raise InputError(
            "the readings are in another order than their times or ids; sort them alike"
        )


def as_table(readings: Any, settings: CheckedSettings) -> Floats:
    """(T, 1) scores or (T, K) classes. Labels that the readings imply are put into `settings`."""
    values = _from_pandas(readings, settings) if is_pandas(readings) else _as_array(readings)
    width = math.prod(values.shape[1:])
    if values.ndim not in (1, 2) or not 0 < width <= MAX_STATES:
        raise InputError(f"readings must be shaped (T,) or (T, classes), found {values.shape}")
    if values.dtype.kind not in "biufOUT":
        raise InputError(f"readings must be numbers or names, found {values.dtype}")
    if width > 1:
        return _from_rows(values, settings)
    return _from_column(values.ravel(), settings)


class OneReading:
    """`as_table` for a loop, in which the first word must settle what the words are."""

    def __init__(self, settings: CheckedSettings) -> None:
        self._settings = settings
        self._has_many_labels = len(settings.labels or ()) > 2
        self._numbers_name_classes = settings.numbers_name_classes
        self._has_seen_word = False
        self._switch: SwitchWords | None = None

    def as_numbers(self, reading: Any) -> list[float]:
        """A score, or a number for each class. A missing reading is one NaN."""
        if reading is None:
            return [math.nan]
        if isinstance(reading, str) or (self._has_many_labels and np.isscalar(reading)):
            return self._from_name(reading)
        if isinstance(reading, float):
            return [float(reading)]
        if isinstance(reading, (int, np.integer)):
            return self._from_whole_number(int(reading))
        numbers = as_floats("a reading", reading)
        if not numbers.size or numbers.size != max(numbers.shape, default=1):
            raise InputError(f"a reading must be one row of numbers, found shape {numbers.shape}")
        row: list[float] = numbers.ravel().tolist()
        if len(row) > 1 and self._settings.takes_probabilities:
            _check_probability(min(row))
            _check_probability(max(row))
        return row

    def _from_whole_number(self, number: int) -> list[float]:
        if self._numbers_name_classes and number in (self._settings.labels or ()):
            return self._from_name(number)
        if not 0 <= number <= 1 and not self._settings.explains_whole_numbers:
            raise _score_or_class(number)
        return [float(number)]

    def _from_name(self, name: Any) -> list[float]:
        if is_missing(name, self._settings.labels or ()):
            return [math.nan]
        if not self._has_seen_word and isinstance(name, str):
            self._switch = _take_as_switch([name], self._settings)
            self._has_seen_word = self._settings.labels is not None
        if self._switch:
            return [float(column_of(name, list(self._switch)))]
        labels = self._settings.labels or [0, 1]
        numbers = [0.0] * len(labels)
        numbers[column_of(name, labels)] = 1.0
        return numbers


def from_logs(logs: Floats) -> Floats:
    """Probabilities (T, K) from their logarithms, from logits or from log likelihoods."""
    with np.errstate(all="ignore"):
        if logs.shape[1] == 1:
            return np.exp(logs)
        shares = np.exp(logs - np.fmax.reduce(logs, axis=1, keepdims=True))
        chances: Floats = shares / np.nansum(shares, axis=1, keepdims=True)
    return chances


def _from_pandas(data: Any, settings: CheckedSettings) -> NDArray[Any]:
    if data.ndim == 2 and data.shape[1] > 1:
        _check_columns(data)
        settings.labels = settings.labels or data.columns.tolist()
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
            raise InputError(f"the column {name!r} is not a class's probability; {_ONE_COLUMN}")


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


def _from_rows(values: NDArray[Any], settings: CheckedSettings) -> Floats:
    if values.dtype.kind in "OT":
        for cell in values.flat:
            if isinstance(cell, str | date):
                raise InputError(f"{cell!r} is not a class's probability; {_ONE_COLUMN}")
    table = as_floats("readings", values)
    if not table.size or not settings.takes_probabilities:
        return table
    _check_probability(np.fmin.reduce(table, None))
    _check_probability(np.fmax.reduce(table, None))
    # Two ids pass for probabilities, but a class that is certain leaves nothing to the others.
    for place, column in enumerate(table.T):
        if _are_whole(column) and (table[column == 1].sum(axis=1) > 1 + ROUNDED).any():
            raise InputError(
                f"column {place} holds only 0 and 1, like ids; {_ONE_COLUMN}. "
                "If the classes are scored apart, give scale=1"
            )
    return table


def _from_column(values: NDArray[Any], settings: CheckedSettings) -> Floats:
    has_many_labels = len(settings.labels or ()) > 2
    are_flags = values.dtype == bool
    if values.dtype.kind in "OT" or has_many_labels:
        items = values.tolist()
        names = _names_among(items)
        if has_many_labels or any(isinstance(name, str) for name in names):
            return _from_names(items, names, settings)
        are_flags = bool(names) and all(isinstance(name, bool) for name in names)
    if are_flags and not settings.labels:
        settings.labels = [False, True]

    scores = as_floats("readings", values)
    if settings.labels and settings.numbers_name_classes:
        present = scores[~np.isnan(scores)]
        if np.isin(present, settings.labels).all():
            return _from_names(scores.tolist(), set(settings.labels), settings)
    if not settings.explains_whole_numbers and _are_whole(scores):
        beyond_flags = scores[(scores < 0) | (scores > 1)]
        if len(beyond_flags):
            raise _score_or_class(beyond_flags[0])
    return scores[:, np.newaxis]


def _are_whole(numbers: Floats) -> bool:
    first_few = numbers[:_PROBED_ROWS]  # they mostly settle it
    if (np.floor(first_few) < first_few).any():
        return False
    return not (np.floor(numbers) < numbers).any()


def _names_among(items: list[Any]) -> set[Any]:
    try:
        return {item for item in set(items) if item is not None and item == item}
    except TypeError as error:
        raise InputError(f"readings must be numbers or names: {error}") from None


def _from_names(items: list[Any], names: set[Any], settings: CheckedSettings) -> Floats:
    """(T, 1) scores for a switch, or else (T, K) with a 1 for each reading's class."""
    states = [name for name in names if not is_missing(name, settings.labels or ())]
    switch = _take_as_switch(states, settings)
    if switch:
        labels: list[Any] = list(switch)
        rows = np.array([[0.0], [1.0], [np.nan]])
    else:
        if not settings.labels:
            settings.labels = _implied_labels(names, states)
            settings.labels_are_alphabetical = True
        labels = settings.labels
        rows = np.vstack([np.eye(len(labels)), np.full(len(labels), np.nan)])
    row_of = {}
    for name in sorted(names, key=str):
        if not is_missing(name, labels):
            row_of[name] = column_of(name, labels)
    return rows[[row_of.get(item, -1) for item in items]]


def _take_as_switch(states: Collection[Any], settings: CheckedSettings) -> SwitchWords | None:
    """The readings' words for off and on, if they are a switch's. Sets the labels to suit."""
    if settings.transitions is not None:  # its rows and columns go by the labels' order
        return None
    labels = settings.labels
    if labels and len(labels) > 2:
        return None
    switch = as_switch(labels or states)
    if switch:
        settings.labels = list(switch)
        return switch
    # Labels such as "empty" and "occupied" name the result. "idle" beside "busy" names a class.
    if labels and not any(as_switch([label]) for label in labels):
        return as_switch(states)
    return None


def _implied_labels(names: set[Any], states: list[Any]) -> list[Any]:
    if as_switch(states):
        names = set(states)  # beside on and off, "unavailable" is no third state
    else:
        numbers = sorted(filter(_NUMBER.fullmatch, map(str, states)))
        if 2 * len(numbers) > len(states):
            raise InputError(
                f"the readings are text, but hold numbers such as {numbers[0]!r}; convert them, as "
                "pandas.to_numeric(errors='coerce') does, or give labels= if they are classes"
            )
    labels = sorted(names, key=str)
    if len(labels) == 1:
        return labels * 2  # the decoder needs two
    return labels


def _check_probability(number: float) -> None:
    if number < -ROUNDED or number > 1 + ROUNDED:
        raise InputError(
            f"a row must hold the classes' probabilities, found {number:g}. Give scale= for other "
            f"scores, or log=True for logits. If a column holds ids or times, {_ONE_COLUMN}"
        )


def _score_or_class(number: float) -> InputError:
    return InputError(
        f"the reading {number:g} could be a score or the number of a class; give threshold= "
        "for scores, or list the classes, like labels=[0, 1, 2]"
    )
