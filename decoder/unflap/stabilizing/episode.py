"""`episodes`: when each of many series was not off.

The rows are put in order by id and time, and all series are decoded in one call. Most rows of a
log only repeat what their sensor said before, so those are dropped first.
"""

import sys
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import NDArray

from unflap.arrays import Flags, Floats, Ints
from unflap.compiled import bare_kernel
from unflap.errors import InputError
from unflap.evidence import Weighing, strength
from unflap.stabilizing.readings import (
    as_stamps,
    as_table,
    check_aligned,
    durations,
    in_seconds,
    index_of_times,
    is_pandas,
)
from unflap.stabilizing.series import decode, named
from unflap.stabilizing.settings import (
    Settings,
    checked,
    has_delays,
    name_labels,
    off_label,
    read_rule,
)

_NO_ROW = -1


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
        stamps = as_stamps(times, count)
        if not np.isfinite(stamps).all():
            raise InputError("a time is missing; drop those rows")
        rows = _without_repeats(ids, stamps, table, given)
        order, opens, seconds = _in_order_of_time(rows, ids, stamps)
        if until is not None and count:
            lasts = np.roll(opens, -1)
            seconds[lasts] = _seconds_until(until, times, stamps[order[lasts]] - stamps[0])
    path = decode(table.take(order, axis=0), seconds, given, opens)

    firsts = np.flatnonzero(opens | _changes(path))
    afters = np.append(np.where(opens[firsts], _NO_ROW, order[firsts])[1:], _NO_ROW)[: len(firsts)]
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

    def is_column(key: Any) -> bool:
        return is_pandas(key) or key in columns + levels

    keys = {}
    if isinstance(by, str):
        keys[by] = take(by)
    elif is_pandas(by) and by.ndim == 2:
        keys = dict(by.items())
    elif isinstance(by, list | tuple) and by and all(map(is_column, by)):
        for key in by:
            column = key if is_pandas(key) else take(key)
            keys[column.name or f"id{len(keys)}"] = column
    elif by is not None:
        keys[getattr(by, "name", None) or "id"] = by
    for column in (times, *keys.values()):
        check_aligned(data, column)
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
        is_table = is_pandas(key) and key.ndim == 2
        if is_table or isinstance(key, str) or not hasattr(key, "__len__") or len(key) != count:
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
        if getattr(ids.dtype, "storage", None) == "python":
            ids = np.asarray(ids)  # pandas would copy its text first, which takes as long again
        numbers = sys.modules["pandas"].factorize(ids)[0]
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


def _without_repeats(ids: Ints, stamps: NDArray[Any], table: Floats, given: dict[str, Any]) -> Ints:
    """The rows that matter. A score stands until the next, so an equal one adds nothing."""
    count, width = table.shape
    if width == 1 and has_delays(given) and not given.get("log"):
        weighing, _ = read_rule(given, name_labels(given, width), width, timed=True)
        clock = stamps.view(np.int64) if stamps.dtype.kind in "mM" else stamps
        is_needed = np.empty(count, np.bool_)
        last_rows = np.full(ids.max(initial=-1) + 1, _NO_ROW)
        strengths = np.full(len(last_rows), np.nan)
        if _mark_news(ids, clock, table, weighing, is_needed, last_rows, strengths):
            is_needed[last_rows] = True  # they say for how long the ones before them stood
            return np.flatnonzero(is_needed)
    return np.arange(count)


@bare_kernel
def _mark_news(
    ids: Ints,
    clock: NDArray[Any],
    scores: Floats,
    weighing: Weighing,
    is_news: Flags,
    last_rows: Ints,
    strengths: Floats,
) -> bool:
    """Mark each score whose strength differs from its id's last. False if a time goes back."""
    for row in range(len(ids)):
        series = ids[row]
        last = last_rows[series]
        if last != _NO_ROW and clock[row] < clock[last]:
            return False
        worth = strength(scores[row, 0], weighing)
        is_news[row] = worth != strengths[series]
        strengths[series] = worth
        last_rows[series] = row
    return True


def _in_order_of_time(rows: Ints, ids: Ints, stamps: NDArray[Any]) -> tuple[Ints, Flags, Floats]:
    """These rows by id and time, where each id opens, and the seconds for which each row stands."""
    order = rows[_by_id(ids[rows])]
    opens = _changes(ids[order])
    lasts = np.roll(opens, -1)
    seconds = durations(stamps[order])
    seconds[lasts] = 0.0
    if (seconds < 0).any():
        by_time = rows[np.argsort(stamps[rows], kind="stable")]
        order = by_time[_by_id(ids[by_time])]
        seconds = durations(stamps[order])
        seconds[lasts] = 0.0
    return order, opens, seconds


def _seconds_until(until: Any, times: Any, offsets: NDArray[Any]) -> Floats:
    """From the moments that lie `offsets` after the first of `times`."""
    first, limit = as_stamps([next(iter(times)), until], 2)
    seconds: Floats = in_seconds(limit - first) - in_seconds(offsets)
    if not (seconds >= 0).all():
        raise InputError(f"`until` must not be before the last reading, found {until}")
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
    for place in np.flatnonzero(ends == _NO_ROW).tolist():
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
