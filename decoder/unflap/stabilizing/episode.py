"""`episodes`: when each of many series was not off.

The rows are put in order by id and time, and all series are decoded in one call.
"""

import sys
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Flags, Floats, Ints
from unflap.errors import InputError
from unflap.stabilizing.readings import as_stamps, as_table, in_seconds, index_of_times, is_pandas
from unflap.stabilizing.series import decode, named
from unflap.stabilizing.settings import Settings, checked, name_labels, off_label

_OPEN = -1  # in place of the row at which an episode ends


class Episode(NamedTuple):
    start: Any  # the time of its first reading, or without times that reading's number
    end: Any  # the same for the first reading after it; None if it has not ended
    label: Any


class IdEpisode(NamedTuple):
    id: Any
    start: Any
    end: Any
    label: Any


def episodes(
    values: Any,
    times: Any = None,
    *,
    by: Any = None,
    until: Any = None,
    **settings: Unpack[Settings],
) -> Any:
    """The start, end and label of each stretch that `stabilize` would not call off.

    `by` gives each reading's id, and each id is a series of its own. The rows may be in any order.
    With pandas, `times` and `by` may be names of columns or index levels, `by` also a list of
    names, and the result is a DataFrame. Otherwise it is a list of named tuples.

    Each series' last reading stands `until` this time, so that a delay can run out after it.
    """
    given = checked(settings)
    keys = {} if by is None else {"id": by}
    if is_pandas(values):
        values, times, keys = _take_named(values, times, by)
    table = as_table(values, given)
    count, width = table.shape
    ids = _number_ids(keys, count)
    if times is None:
        if until is not None:
            raise InputError("`until` needs times")
        order = _by_id(ids)
        opens = _changes(ids[order])
        seconds = None
    else:
        order, opens, seconds = _in_order_of_time(ids, times, until)
    path = decode(table.take(order, axis=0), seconds, given, opens)

    firsts = np.flatnonzero(opens | _changes(path))
    afters = np.append(np.where(opens[firsts], _OPEN, order[firsts])[1:], _OPEN)[: len(firsts)]
    is_on = path[firsts] != off_label(given, name_labels(given, width), width)
    starts = order[firsts[is_on]]
    ends = afters[is_on]
    labels = named(path[firsts[is_on]], given)
    if is_pandas(values):
        return _as_frame(keys, values.index if times is None else times, starts, ends, labels)
    return _as_list(by, range(count) if times is None else times, starts, ends, labels)


def _take_named(data: Any, times: Any, by: Any) -> tuple[Any, Any, dict[Any, Any]]:
    """The readings, the times and the columns of ids. What is named is no reading."""
    columns = list(data.columns) if data.ndim == 2 else []
    levels = list(data.index.names)

    def take(name: str) -> Any:
        if name in columns:
            columns.remove(name)
            return data[name]
        if name in levels:
            return data.index.get_level_values(name)
        known = [other for other in (*columns, *levels) if other is not None]
        raise InputError(f"no column or level of the index is named {name!r}; there are {known}")

    keys = {}
    if isinstance(by, str):
        keys[by] = take(by)
    elif isinstance(by, list) and by and all(name in columns + levels for name in by):
        keys = {name: take(name) for name in by}
    elif by is not None:
        keys[getattr(by, "name", None) or "id"] = by
    if taken := keys.keys() & Episode._fields:
        raise InputError(f"the result has a column {taken.pop()!r} of its own; rename the ids")

    if isinstance(times, str):
        times = take(times)
    elif times is None:
        others = [level for level in levels if level not in keys]
        if len(others) == 1 < len(levels):
            data = data.set_axis(data.index.get_level_values(others[0]))
        times = index_of_times(data)

    if data.ndim == 2:
        data = data[columns[0]] if len(columns) == 1 else data[columns]
    return data, times, keys


def _number_ids(keys: dict[Any, Any], count: int) -> Ints:
    """Each row's series, numbered as they first appear."""
    ids = np.zeros(count, np.int64)
    for place, key in enumerate(keys.values()):
        if isinstance(key, str) or not hasattr(key, "__len__") or len(key) != count:
            raise InputError(f"`by` must give an id for each of the {count} readings")
        numbers = _factorize(key)
        ids = _factorize(ids * count + numbers) if place else numbers
    return ids


def _by_id(ids: Ints) -> Ints:
    """A stable order. numpy sorts 16 bits at a time by radix, which is several times quicker."""
    bits = int(ids.max(initial=1)).bit_length()
    return np.lexsort([(ids >> shift).astype(np.uint16) for shift in range(0, bits, 16)])


def _factorize(ids: Any) -> Ints:
    numbers: Ints
    if hasattr(ids, "factorize"):  # pandas
        numbers = ids.factorize()[0]
        has_gap = bool((numbers < 0).any())
    else:
        items = ids.tolist() if isinstance(ids, np.ndarray) else ids
        try:
            known = {item: number for number, item in enumerate(dict.fromkeys(items))}
        except TypeError as error:
            raise InputError(f"`by` must hold names, numbers or tuples: {error}") from None
        numbers = np.fromiter(map(known.__getitem__, items), np.int64, len(items))
        has_gap = any(item is None or item != item for item in known)
    if has_gap:
        raise InputError("`by` has a missing id; drop those rows, or give them one")
    return numbers


def _changes(numbers: Ints) -> Flags:
    """Where each run of equal numbers begins."""
    begins = np.ones(len(numbers), np.bool_)
    begins[1:] = numbers[1:] != numbers[:-1]
    return begins


def _in_order_of_time(ids: Ints, times: Any, until: Any) -> tuple[Ints, Flags, Floats]:
    """The rows by id and time, where each id opens, and the seconds for which each row stands."""
    stamps = as_stamps(times, len(ids))
    if not np.isfinite(stamps).all():
        raise InputError("a time is missing; drop those rows")
    order = _by_id(ids)
    opens = _changes(ids[order])
    lasts = np.roll(opens, -1)
    seconds = _gaps(stamps[order], lasts)
    if (seconds < 0).any():
        by_time = np.argsort(stamps, kind="stable")
        order = by_time[_by_id(ids[by_time])]
        seconds = _gaps(stamps[order], lasts)
    if until is not None and len(ids):
        first, limit = as_stamps([next(iter(times)), until], 2)
        seconds[lasts] = in_seconds(limit - first) - in_seconds(stamps[order[lasts]] - stamps[0])
        if not (seconds >= 0).all():
            raise InputError(f"`until` must not be before the last reading, found {until}")
    return order, opens, seconds


def _gaps(stamps: NDArray[Any], lasts: Flags) -> Floats:
    seconds = np.empty(len(stamps))
    seconds[:-1] = in_seconds(stamps[1:] - stamps[:-1])
    seconds[lasts] = 0.0
    return seconds


def _as_frame(
    keys: dict[Any, Any], times: Any, starts: Ints, ends: Ints, labels: NDArray[Any]
) -> Any:
    pandas = sys.modules["pandas"]

    def as_array(column: Any) -> Any:
        return pandas.Index(column, tupleize_cols=False).array

    columns = {name: as_array(key).take(starts) for name, key in keys.items()}
    moments = as_array(times)
    columns["start"] = moments.take(starts)
    if moments.dtype.kind in "iu":
        moments = pandas.array(moments.to_numpy())  # its integers can be missing
    columns["end"] = moments.take(ends, allow_fill=True)
    columns["label"] = labels
    return pandas.DataFrame(columns, copy=False)


def _as_list(by: Any, times: Any, starts: Ints, ends: Ints, labels: NDArray[Any]) -> list[Any]:
    end_times = _pick(times, ends)
    for place in np.flatnonzero(ends == _OPEN).tolist():
        end_times[place] = None
    columns = _pick(times, starts), end_times, labels.tolist()
    if by is None:
        return list(map(Episode, *columns))
    return list(map(IdEpisode, _pick(by, starts), *columns))


def _pick(column: Any, rows: Ints) -> list[Any]:
    """The items as they were given. Only numpy's numbers and words become Python's."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM":
        return list(column[rows])  # tolist would make nanoseconds bare integers
    if hasattr(column, "take"):
        return list(column.take(rows).tolist())
    return [column[row] for row in rows.tolist()]
