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
from unflap.stabilizing.readings import as_table, check_aligned, is_pandas
from unflap.stabilizing.series import decode, named
from unflap.stabilizing.settings import CheckedSettings, Settings
from unflap.stabilizing.times import as_stamps, in_seconds, index_of_times, pauses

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
    checked = CheckedSettings.of(settings)
    id_columns = {} if by is None else {"id": by}
    if is_pandas(values):
        values, times, id_columns = _take_named(values, times, by)
    table = as_table(values, checked)
    count, width = table.shape
    ids = _number_ids(id_columns, count)
    if times is None:
        if until is not None:
            raise InputError("`until` needs times")
        order = _by_id(ids)
        opens = _run_starts(ids[order])
        seconds = None
    else:
        stamps = as_stamps(times, count)
        if not np.isfinite(stamps).all():
            raise InputError("a time is missing; drop those rows")
        rows = _without_repeats(ids, stamps, table, checked)
        order, opens, seconds = _in_order_of_time(rows, ids, stamps)
        if until is not None and count:
            is_last = np.roll(opens, -1)
            seconds[is_last] = _seconds_until(until, times, stamps[order[is_last]] - stamps[0])
    path = decode(table.take(order, axis=0), seconds, checked, opens)

    # A run ends with the first row of the next, unless that belongs to another series.
    run_starts = np.flatnonzero(opens | _run_starts(path))
    first_rows = order[run_starts]
    next_rows = np.full(len(run_starts), _NO_ROW)
    next_rows[:-1] = np.where(opens[run_starts], _NO_ROW, first_rows)[1:]
    is_on = path[run_starts] != checked.off_label(width)
    starts = first_rows[is_on]
    ends = next_rows[is_on]
    labels = named(path[run_starts[is_on]], checked)

    if times is None:
        times = values.index if is_pandas(values) else range(count)
    if is_pandas(values):
        return _as_frame(id_columns, times, starts, ends, labels)
    return _as_list(by, times, starts, ends, labels)


class _NamedColumns:
    """The columns and index levels of a pandas object. A column that is taken is no reading."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self.columns = list(data.columns) if data.ndim == 2 else []
        self.levels = list(data.index.names)

    def is_column(self, key: Any) -> bool:
        return is_pandas(key) or key in self.columns + self.levels

    def take(self, name: str) -> Any:
        if name in self.columns:
            self.columns.remove(name)
            return self._data[name]
        if name in self.levels:
            return self._data.index.get_level_values(name)
        names = [other for other in self.columns + self.levels if other is not None]
        raise InputError(f"no column or level of the index is named {name!r}; there are {names}")

    def take_ids(self, by: Any) -> dict[Any, Any]:
        """The columns of ids, by the names that they get in the result."""
        if by is None:
            return {}
        if isinstance(by, str):
            return {by: self.take(by)}
        if is_pandas(by) and by.ndim == 2:
            return dict(by.items())
        if isinstance(by, list | tuple) and by and all(map(self.is_column, by)):
            id_columns: dict[Any, Any] = {}
            for key in by:
                column = key if is_pandas(key) else self.take(key)
                id_columns[column.name or f"id{len(id_columns)}"] = column
            return id_columns
        return {getattr(by, "name", None) or "id": by}


def _take_named(data: Any, times: Any, by: Any) -> tuple[Any, Any, dict[Any, Any]]:
    """The readings, the times and the columns of ids in a pandas object."""
    table = _NamedColumns(data)
    id_columns = table.take_ids(by)
    for column in (times, *id_columns.values()):
        check_aligned(data, column)
    clashes = id_columns.keys() & Episode._fields
    if clashes:
        raise InputError(f"the result has a column {clashes.pop()!r} of its own; rename the ids")

    if isinstance(times, str):
        times = table.take(times)
    elif times is None:
        other_levels = [level for level in table.levels if level not in id_columns]
        if len(table.levels) > 1 and len(other_levels) == 1:
            data = data.set_axis(data.index.get_level_values(other_levels[0]))
        times = index_of_times(data)

    if len(table.columns) == 1:
        data = data[table.columns[0]]
    elif data.ndim == 2:
        data = data[table.columns]
    return data, times, id_columns


def _number_ids(id_columns: dict[Any, Any], count: int) -> Ints:
    """Each row's series, numbered as they first appear."""
    ids = np.zeros(count, np.int64)
    for place, column in enumerate(id_columns.values()):
        is_table = is_pandas(column) and column.ndim == 2
        is_column = hasattr(column, "__len__") and not is_table and not isinstance(column, str)
        if not is_column or len(column) != count:
            raise InputError(f"`by` must give an id for each of the {count} readings")
        numbers = _factorize(column)
        if place > 0:
            numbers = _factorize(ids * count + numbers)
        ids = numbers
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
        has_missing = bool((numbers < 0).any())
    else:
        items = ids.tolist() if isinstance(ids, np.ndarray) else ids
        try:
            number_of = {item: number for number, item in enumerate(dict.fromkeys(items))}
        except TypeError as error:
            raise InputError(f"`by` must hold names, numbers or tuples: {error}") from None
        numbers = np.fromiter(map(number_of.__getitem__, items), np.int64, len(items))
        has_missing = any(item is None or item != item for item in number_of)
    if has_missing:
        raise InputError("`by` has a missing id; drop those rows, or give them one")
    return numbers


def _run_starts(numbers: Ints) -> Flags:
    """Where each run of equal numbers begins."""
    begins = np.ones(len(numbers), np.bool_)
    begins[1:] = numbers[1:] != numbers[:-1]
    return begins


def _without_repeats(
    ids: Ints, stamps: NDArray[Any], table: Floats, settings: CheckedSettings
) -> Ints:
    """The rows that matter. A score stands until the next, so an equal one adds nothing."""
    count, width = table.shape
    if width > 1 or not settings.has_delays or settings.log:
        return np.arange(count)
    if stamps.dtype.kind in "mM":
        stamps = stamps.view(np.int64)
    weighing = settings.weighing(width)
    is_needed = np.empty(count, np.bool_)
    last_rows = np.full(ids.max(initial=-1) + 1, _NO_ROW)
    strengths = np.full(len(last_rows), np.nan)
    is_in_order = _mark_news(ids, stamps, table, weighing, is_needed, last_rows, strengths)
    if not is_in_order:
        return np.arange(count)
    is_needed[last_rows] = True  # they say for how long the ones before them stood
    return np.flatnonzero(is_needed)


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
        row_strength = strength(scores[row, 0], weighing)
        is_news[row] = row_strength != strengths[series]
        strengths[series] = row_strength
        last_rows[series] = row
    return True


def _in_order_of_time(rows: Ints, ids: Ints, stamps: NDArray[Any]) -> tuple[Ints, Flags, Floats]:
    """These rows by id and time, where each id opens, and the seconds for which each row stands."""
    order = rows[_by_id(ids[rows])]
    opens = _run_starts(ids[order])
    is_last = np.roll(opens, -1)
    seconds = pauses(stamps[order])
    seconds[is_last] = 0.0
    if (seconds < 0).any():
        by_time = rows[np.argsort(stamps[rows], kind="stable")]
        order = by_time[_by_id(ids[by_time])]
        seconds = pauses(stamps[order])
        seconds[is_last] = 0.0
    return order, opens, seconds


def _seconds_until(until: Any, times: Any, offsets: NDArray[Any]) -> Floats:
    """From the moments that lie `offsets` after the first of `times`."""
    first, limit = as_stamps([next(iter(times)), until], 2)
    seconds: Floats = in_seconds(limit - first) - in_seconds(offsets)
    if not (seconds >= 0).all():
        raise InputError(f"`until` must not be before the last reading, found {until}")
    return seconds


def _as_frame(
    id_columns: dict[Any, Any], times: Any, starts: Ints, ends: Ints, labels: NDArray[Any]
) -> Any:
    pandas = sys.modules["pandas"]

    def as_array(column: Any) -> Any:
        return pandas.Index(column, tupleize_cols=False).array

    columns = {name: as_array(ids).take(starts) for name, ids in id_columns.items()}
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
